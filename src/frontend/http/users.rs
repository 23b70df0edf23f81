//! `/api/users`.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::Admin;
use super::reply::{Result, parse};
use crate::auth::{Hashing, PasswordHash};
use crate::definitions::entries::UserEntry;
use crate::definitions::export;
use crate::ids::Name;
use crate::topology::Command;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/users", get(|caller, listing| list(caller, listing, false)))
        .route("/users/without-permissions", get(|caller, listing| list(caller, listing, true)))
        .route("/users/bulk-delete", post(delete_many))
        .route("/users/{user}", get(show).put(put).delete(delete))
        .route("/auth/hash_password/{password}", get(hash))
}

async fn list(caller: Admin, listing: Listing, without_permissions: bool) -> Result<Response> {
    let topology = &caller.topology;
    let vhosts = topology.vhosts.values().filter(|_| without_permissions);
    let permitted: foldhash::HashSet<_> = vhosts.flat_map(|vhost| vhost.permissions.keys()).collect();
    let users = topology.users.values().filter(|user| !permitted.contains(&user.name)).collect();
    listing.answer(users, |user| &user.name, |user| export::user(topology, user))
}

async fn show(caller: Admin, Path(name): Path<Name>) -> Result<Json<Value>> {
    Ok(Json(export::user(&caller.topology, caller.topology.user(&name)?)))
}

async fn put(caller: Admin, Path(name): Path<Name>, body: Bytes) -> Result<StatusCode> {
    let new = caller.topology.user(&name).is_err();
    caller.change(parse::<UserEntry>(&body)?.command(name, &caller.broker).await?, new).await
}

async fn delete(caller: Admin, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.change(Command::DeleteUser(name), false).await
}

async fn delete_many(caller: Admin, body: Bytes) -> Result<StatusCode> {
    #[derive(Deserialize)]
    struct Chosen {
        users: std::collections::BTreeSet<Name>,
    }
    let known = parse::<Chosen>(&body)?.users.into_iter().filter(|name| caller.topology.users.contains_key(name));
    caller.change(Command::all(known.map(Command::DeleteUser)), false).await
}

/// In the form that RabbitMQ reads too, since it is meant for a definitions file.
async fn hash(_: Admin, Path(password): Path<String>) -> Json<Value> {
    Json(json!({ "ok": PasswordHash::new(Hashing::Sha256, password.as_bytes()).export() }))
}
