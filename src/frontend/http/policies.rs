//! `/api/policies` and `/api/operator-policies`.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::Value;

use super::Started;
use super::listing::Listing;
use super::login::Caller;
use super::reply::{Result, parse};
use crate::auth::Role;
use crate::definitions::entries::PolicyEntry;
use crate::definitions::export;
use crate::ids::Name;
use crate::topology::{Command, PolicyKind, Vhost};

type Kind = Extension<PolicyKind>;

pub fn routes() -> Router<Started> {
    let of_kind = |prefix: &str, kind: PolicyKind| {
        Router::new()
            .route(prefix, get(list))
            .route(&format!("{prefix}/{{vhost}}"), get(list))
            .route(&format!("{prefix}/{{vhost}}/{{name}}"), get(show).put(put).delete(delete))
            .layer(Extension(kind))
    };
    of_kind("/policies", PolicyKind::User).merge(of_kind("/operator-policies", PolicyKind::Operator))
}

async fn list(caller: Caller, Extension(kind): Kind, listing: Listing, only: Option<Path<Name>>) -> Result<Response> {
    let policies = caller.vhosts(only.as_deref())?.into_iter().flat_map(|vhost| vhost.policies(kind));
    listing.answer(policies.collect(), |policy| &policy.name, |policy| export::policy(policy))
}

async fn show(caller: Caller, Extension(kind): Kind, Path((vhost, name)): Path<(Name, Name)>) -> Result<Json<Value>> {
    Ok(Json(export::policy(caller.vhost(&vhost)?.policy(kind, &name)?)))
}

fn vhost_to_change<'a>(caller: &'a Caller, kind: PolicyKind, vhost: &str) -> Result<&'a Vhost> {
    caller.require(if kind == PolicyKind::Operator { Role::Administrator } else { Role::Policymaker })?;
    caller.vhost(vhost)
}

async fn put(
    caller: Caller,
    Extension(kind): Kind,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Bytes,
) -> Result<StatusCode> {
    let new = vhost_to_change(&caller, kind, &vhost)?.policy(kind, &name).is_err();
    caller.change(parse::<PolicyEntry>(&body)?.command((vhost, kind, name))?, new).await
}

async fn delete(caller: Caller, Extension(kind): Kind, Path((vhost, name)): Path<(Name, Name)>) -> Result<StatusCode> {
    vhost_to_change(&caller, kind, &vhost)?;
    caller.change(Command::DeletePolicy { vhost, kind, name }, false).await
}
