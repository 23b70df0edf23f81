//! `/api/vhost-limits` and `/api/user-limits`.

use axum::Router;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::{get, put};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::{Admin, Caller};
use super::reply::{Result, parse};
use crate::auth::Role;
use crate::definitions::{entries, export};
use crate::ids::Name;
use crate::topology::Limited;

pub fn routes() -> Router<Started> {
    let set = |kind: fn(Name) -> Limited| {
        let handler = move |caller, method, path, body| set(caller, method, kind, path, body);
        put(handler).delete(handler)
    };
    Router::new()
        .route("/vhost-limits", get(of_vhosts))
        .route("/vhost-limits/{vhost}", get(of_vhosts))
        .route("/vhost-limits/{vhost}/{limit}", set(Limited::Vhost))
        .route("/user-limits", get(of_users))
        .route("/user-limits/{user}", get(of_users))
        .route("/user-limits/{user}/{limit}", set(Limited::User))
}

fn describe(caller: &Caller, key: &str, name: &Name, kind: fn(Name) -> Limited) -> Option<Value> {
    let limits = export::limits(&caller.topology, &kind(name.clone()));
    (!limits.is_empty()).then(|| json!({ key: name, "value": limits }))
}

async fn of_vhosts(caller: Caller, listing: Listing, only: Option<Path<Name>>) -> Result<Response> {
    let vhosts = match only.as_deref() {
        Some(name) if caller.is(Role::Monitoring) => vec![caller.topology.vhost(name)?],
        Some(name) => vec![caller.vhost(name)?],
        None => caller.topology.vhosts.values().filter(|vhost| caller.monitors(vhost)).collect(),
    };
    listing
        .answer_with(vhosts.into_iter().filter_map(|vhost| describe(&caller, "vhost", &vhost.def.name, Limited::Vhost)))
}

async fn of_users(caller: Caller, listing: Listing, only: Option<Path<Name>>) -> Result<Response> {
    if let Some(name) = only.as_deref().filter(|name| **name != caller.principal.name) {
        caller.require(Role::Monitoring)?;
        caller.topology.user(name)?;
    }
    let only = only.as_deref().or((!caller.is(Role::Monitoring)).then_some(&caller.principal.name));
    let users = caller.topology.users.keys().filter(|name| only.is_none_or(|only| only == *name));
    listing.answer_with(users.filter_map(|name| describe(&caller, "user", name, Limited::User)))
}

async fn set(
    caller: Admin,
    method: Method,
    kind: fn(Name) -> Limited,
    Path((subject, limit)): Path<(Name, Name)>,
    body: Bytes,
) -> Result<StatusCode> {
    #[derive(Deserialize)]
    struct Limit {
        value: Value,
    }
    let value = if method == Method::PUT { parse::<Limit>(&body)?.value } else { json!(-1) };
    caller.change(entries::limit(&kind(subject), &limit, &value)?, false).await
}
