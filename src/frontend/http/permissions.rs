//! `/api/permissions` and `/api/topic-permissions`.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;

use super::Started;
use super::listing::Listing;
use super::login::Admin;
use super::reply::{Refusal, Result, parse};
use crate::definitions::entries::{PermissionEntry, TopicPermissionEntry};
use crate::definitions::export;
use crate::ids::Name;
use crate::topology::{Command, Vhost};

pub fn routes() -> Router<Started> {
    let lists = ["", "/vhosts/{vhost}", "/users/{user}"].into_iter().fold(Router::new(), |routes, prefix| {
        routes
            .route(&format!("{prefix}/permissions"), get(list))
            .route(&format!("{prefix}/topic-permissions"), get(list_topics))
    });
    lists
        .route("/permissions/{vhost}/{user}", get(show).put(put).delete(delete))
        .route("/topic-permissions/{vhost}/{user}", get(show_topics).put(put_topic).delete(delete_topics))
        .route("/topic-permissions/{vhost}/{user}/{exchange}", get(show_topics).delete(delete_topics))
}

#[derive(Deserialize)]
struct Scope {
    vhost: Option<Name>,
    user: Option<Name>,
    exchange: Option<Name>,
}

impl Scope {
    fn vhosts<'a>(&self, caller: &'a Admin) -> Result<Vec<&'a Vhost>> {
        self.user.as_ref().map(|user| caller.topology.user(user)).transpose()?;
        caller.vhosts(self.vhost.as_ref())
    }

    fn has_user(&self, user: &Name) -> bool {
        self.user.iter().all(|own| own == user)
    }

    fn topics(&self, caller: &Admin) -> Result<Vec<Value>> {
        let all = self.vhosts(caller)?.into_iter().flat_map(|vhost| vhost.topic_permissions.values());
        let chosen =
            all.filter(|each| self.has_user(&each.user) && self.exchange.iter().all(|own| *own == each.exchange));
        Ok(chosen.map(export::topic_permission).collect())
    }
}

async fn list(caller: Admin, listing: Listing, Path(scope): Path<Scope>) -> Result<Response> {
    let all = scope.vhosts(&caller)?.into_iter().flat_map(|vhost| vhost.permissions.values());
    let chosen = all.filter(|each| scope.has_user(&each.user)).collect();
    listing.answer(chosen, |each| &each.user, |each| export::permission(each))
}

async fn show(caller: Admin, Path((vhost, user)): Path<(Name, Name)>) -> Result<Json<Value>> {
    caller.vhost(&vhost)?.permissions.get(&user).map(export::permission).map(Json).ok_or_else(Refusal::not_found)
}

async fn put(caller: Admin, Path((vhost, user)): Path<(Name, Name)>, body: Bytes) -> Result<StatusCode> {
    let new = !caller.vhost(&vhost).is_ok_and(|vhost| vhost.permissions.contains_key(&user));
    caller.change(parse::<PermissionEntry>(&body)?.command(vhost, user)?, new).await
}

async fn delete(caller: Admin, Path((vhost, user)): Path<(Name, Name)>) -> Result<StatusCode> {
    caller.change(Command::DeletePermission { vhost, user }, false).await
}

async fn list_topics(caller: Admin, listing: Listing, Path(scope): Path<Scope>) -> Result<Response> {
    listing.answer(scope.topics(&caller)?, |each| each["user"].as_str().unwrap_or_default(), Value::clone)
}

async fn show_topics(caller: Admin, Path(scope): Path<Scope>) -> Result<Json<Vec<Value>>> {
    Some(scope.topics(&caller)?).filter(|found| !found.is_empty()).map(Json).ok_or_else(Refusal::not_found)
}

async fn put_topic(caller: Admin, Path((vhost, user)): Path<(Name, Name)>, body: Bytes) -> Result<StatusCode> {
    let entry: TopicPermissionEntry = parse(&body)?;
    let key = (user.clone(), entry.exchange.clone());
    let new = !caller.vhost(&vhost).is_ok_and(|vhost| vhost.topic_permissions.contains_key(&key));
    caller.change(entry.command(vhost, user)?, new).await
}

async fn delete_topics(caller: Admin, Path(Scope { vhost, user, exchange }): Path<Scope>) -> Result<StatusCode> {
    let (vhost, user) = vhost.zip(user).ok_or_else(Refusal::not_found)?;
    caller.change(Command::DeleteTopicPermissions { vhost, user, exchange }, false).await
}
