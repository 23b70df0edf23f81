//! `/api/exchanges`.

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::Caller;
use super::queues::Conditions;
use super::reply::{Result, parse};
use crate::definitions::entries::ExchangeEntry;
use crate::definitions::export;
use crate::ids::Name;
use crate::topology::{Command, ExchangeDef, Vhost};

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/exchanges", get(list))
        .route("/exchanges/{vhost}", get(list))
        .route("/exchanges/{vhost}/{name}", get(show).put(put).delete(delete))
}

/// A path cannot hold the default exchange's empty name.
pub fn from_path(name: Name) -> Name {
    if &*name == "amq.default" { Name::default() } else { name }
}

fn describe(def: &ExchangeDef) -> Value {
    let mut exchange = export::exchange(def);
    if let Some(policy) = def.policy.as_ref().and_then(|effective| effective.policy.as_ref()) {
        exchange["policy"] = json!(policy);
    }
    if let Some(alternate) = def.alternate() {
        exchange["alternate_exchange"] = json!(alternate);
    }
    exchange
}

async fn list(caller: Caller, listing: Listing, only: Option<Path<Name>>) -> Result<Response> {
    let exchanges = caller.vhosts(only.as_deref())?.into_iter().flat_map(Vhost::sorted_exchanges);
    listing.answer(exchanges.collect(), |exchange| &exchange.def.name, |exchange| describe(&exchange.def))
}

async fn show(caller: Caller, listing: Listing, Path((vhost, name)): Path<(Name, Name)>) -> Result<Json<Value>> {
    Ok(Json(listing.columns_of(describe(&caller.vhost(&vhost)?.exchange(&from_path(name))?.def))))
}

async fn put(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, body: Bytes) -> Result<StatusCode> {
    let (name, exchanges) = (from_path(name), &caller.vhost(&vhost)?.exchanges);
    let new = !exchanges.contains_key(&name);
    caller.change_if_permitted(parse::<ExchangeEntry>(&body)?.command(vhost, name)?, new).await
}

async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Conditions { if_unused, .. }): Query<Conditions>,
) -> Result<StatusCode> {
    let name = caller.vhost(&vhost)?.exchange(&from_path(name))?.def.name.clone();
    caller.change_if_permitted(Command::DeleteExchange { vhost, name, if_unused }, false).await
}
