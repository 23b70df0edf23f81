//! `/api/bindings`, and the bindings of one queue or exchange.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::header::LOCATION;
use axum::http::{HeaderName, StatusCode};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::Started;
use super::exchanges::from_path;
use super::listing::Listing;
use super::login::Caller;
use super::reply::{Refusal, Result, parse};
use crate::definitions::entries::BindingEntry;
use crate::definitions::export;
use crate::ids::Name;
use crate::message::Table;
use crate::topology::{Binding, Command, Destination, Endpoint, QueueDef, Vhost};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub fn routes() -> Router<Started> {
    let between = "/bindings/{vhost}/e/{source}/{kind}/{destination}";
    Router::new()
        .route("/bindings", get(list))
        .route("/bindings/{vhost}", get(list))
        .route("/queues/{vhost}/{name}/bindings", get(of_queue))
        .route("/exchanges/{vhost}/{name}/bindings/source", get(from_exchange))
        .route("/exchanges/{vhost}/{name}/bindings/destination", get(to_exchange))
        .route(between, get(list_between).post(post))
        .route(&format!("{between}/{{key}}"), get(show).delete(delete))
}

/// Tells apart the bindings between two ends: the routing key, and a hash of the arguments if there are any.
fn properties_key(key: &str, arguments: &Table) -> String {
    let key = utf8_percent_encode(key, ENCODED).to_string().replace("%20", "+");
    let hash = xxhash_rust::xxh3::xxh3_64(arguments.view().sorted().view().entries()).to_be_bytes();
    match *arguments == Table::default() {
        true if key.is_empty() => "~".into(),
        true => key,
        false => format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(hash)),
    }
}

/// Every queue has one from the default exchange.
fn implicit(queue: &Arc<QueueDef>) -> Arc<Binding> {
    let (destination, vhost) = (Destination::Queue(queue.target), queue.vhost.clone());
    Binding { key: queue.name.clone(), destination, arguments: Table::default(), source: Name::default(), vhost }.into()
}

fn describe(caller: &Caller, binding: &Binding) -> Value {
    let mut described = export::binding(&caller.topology, binding);
    described["properties_key"] = properties_key(&binding.key, &binding.arguments).into();
    described
}

fn answer(caller: &Caller, listing: &Listing, bindings: impl IntoIterator<Item = Arc<Binding>>) -> Result<Response> {
    listing.answer(bindings.into_iter().collect(), |binding| &binding.key, |binding| describe(caller, binding))
}

fn from(vhost: &Vhost, source: &str) -> Result<Vec<Arc<Binding>>> {
    Ok(match source {
        "" => vhost.sorted_queues().into_iter().map(implicit).collect(),
        _ => vhost.exchange(source)?.bindings().cloned().collect(),
    })
}

fn to(vhost: &Vhost, end: &Endpoint) -> Result<Vec<Arc<Binding>>> {
    match end {
        Endpoint::Exchange(name) => {
            Ok(vhost.bindings_to(&Destination::Exchange(vhost.exchange(name)?.def.name.clone())))
        }
        Endpoint::Queue(name) => {
            let queue = vhost.queues.get(name).ok_or_else(Refusal::not_found)?;
            Ok([implicit(queue)].into_iter().chain(vhost.bindings_to(&Destination::Queue(queue.target))).collect())
        }
    }
}

async fn list(caller: Caller, listing: Listing, only: Option<Path<Name>>) -> Result<Response> {
    let mut all = Vec::new();
    for vhost in caller.vhosts(only.as_deref())? {
        for exchange in vhost.sorted_exchanges() {
            all.extend(crate::blocking::aside(vhost.queues.len() << 8, || from(vhost, &exchange.def.name))?);
        }
    }
    answer(&caller, &listing, all)
}

async fn of_queue(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> Result<Response> {
    answer(&caller, &listing, to(caller.vhost(&vhost)?, &Endpoint::Queue(name))?)
}

async fn from_exchange(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> Result<Response> {
    answer(&caller, &listing, from(caller.vhost(&vhost)?, &from_path(name))?)
}

async fn to_exchange(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> Result<Response> {
    answer(&caller, &listing, to(caller.vhost(&vhost)?, &Endpoint::Exchange(from_path(name)))?)
}

#[derive(Deserialize)]
struct Between {
    vhost: Name,
    source: Name,
    kind: String,
    destination: Name,
    key: Option<String>,
}

impl Between {
    fn ends(&self) -> Result<(Name, Endpoint)> {
        let to = match &*self.kind {
            "q" => Endpoint::Queue(self.destination.clone()),
            "e" => Endpoint::Exchange(from_path(self.destination.clone())),
            _ => return Err(Refusal::not_found()),
        };
        Ok((from_path(self.source.clone()), to))
    }

    fn all(&self, caller: &Caller) -> Result<Vec<Arc<Binding>>> {
        let (vhost, (source, end)) = (caller.vhost(&self.vhost)?, self.ends()?);
        vhost.exchange(&source)?;
        Ok(to(vhost, &end)?.into_iter().filter(|binding| binding.source == source).collect())
    }

    /// Some tools encode the properties key once more for the path, and others take it as encoded already.
    fn one(&self, caller: &Caller) -> Result<Arc<Binding>> {
        let (given, all) = (self.key.as_deref().unwrap_or_default(), self.all(caller)?);
        let key = |binding: &Binding| properties_key(&binding.key, &binding.arguments);
        let exact = all.iter().find(|each| key(each) == given);
        let decoded = || all.iter().find(|each| percent_decode_str(&key(each)).decode_utf8_lossy() == given);
        exact.or_else(decoded).cloned().ok_or_else(Refusal::not_found)
    }
}

async fn list_between(caller: Caller, listing: Listing, Path(between): Path<Between>) -> Result<Response> {
    answer(&caller, &listing, between.all(&caller)?)
}

async fn post(
    caller: Caller,
    Path(between): Path<Between>,
    body: Bytes,
) -> Result<(StatusCode, [(HeaderName, String); 1])> {
    caller.vhost(&between.vhost)?;
    let (source, to) = between.ends()?;
    let command = parse::<BindingEntry>(&body)?.command(between.vhost, source, to, caller.client())?;
    let Command::Bind { key, arguments, .. } = &command else { unreachable!("a binding's command binds") };
    let location = [&*between.destination, &properties_key(key, arguments)]
        .map(|part| utf8_percent_encode(part, ENCODED).to_string());
    Ok((caller.change_if_permitted(command, true).await?, [(LOCATION, location.join("/"))]))
}

async fn show(caller: Caller, Path(between): Path<Between>) -> Result<Json<Value>> {
    Ok(Json(describe(&caller, &*between.one(&caller)?)))
}

async fn delete(caller: Caller, Path(between): Path<Between>) -> Result<StatusCode> {
    let (Binding { key, arguments, vhost, .. }, (source, to)) =
        (Binding::clone(&*between.one(&caller)?), between.ends()?);
    let command = Command::Bind { bound: false, vhost, source, to, key, arguments, client: caller.client() };
    caller.change_if_permitted(command, false).await
}
