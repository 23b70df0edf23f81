//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::{Admin, Caller, Policymaker};
use super::reply::{Refusal, Result, parse};
use crate::auth::Role;
use crate::definitions::entries::{OPERATOR_POLICY, ParameterEntry, VHOST_LIMITS};
use crate::definitions::export;
use crate::ids::Name;
use crate::shovel;
use crate::topology::{CLUSTER_NAME, Command, Limited, PolicyKind, ShovelChange};

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/parameters", get(list))
        .route("/parameters/{component}", get(list))
        .route("/parameters/{component}/{vhost}", get(list))
        .route("/parameters/{component}/{vhost}/{name}", get(show).put(put).delete(delete))
        .route("/global-parameters", get(list_global))
        .route("/global-parameters/{name}", get(show_global).put(put_global).delete(delete_global))
        .route("/cluster-name", get(cluster_name).put(name_cluster))
}

#[derive(Deserialize)]
struct Scope {
    component: Option<Name>,
    vhost: Option<Name>,
}

fn find(caller: &Caller, Scope { component, vhost }: Scope) -> Result<Vec<Value>> {
    let all = caller.vhosts(vhost.as_ref())?.into_iter().flat_map(|vhost| export::parameters(&caller.topology, vhost));
    Ok(all.filter(|each| component.iter().all(|component| each["component"] == **component)).collect())
}

fn find_one(caller: &Caller, (component, vhost, name): &(Name, Name, Name)) -> Result<Value> {
    let all = find(caller, Scope { component: Some(component.clone()), vhost: Some(vhost.clone()) })?;
    all.into_iter().find(|each| each["name"] == **name).ok_or_else(Refusal::not_found)
}

/// These cap what a policymaker may ask for, so they are not a policymaker's to change.
fn check_may_change(caller: &Caller, component: &str) -> Result<()> {
    if [VHOST_LIMITS, OPERATOR_POLICY].contains(&component) { caller.require(Role::Administrator) } else { Ok(()) }
}

async fn list(caller: Policymaker, listing: Listing, Path(scope): Path<Scope>) -> Result<Response> {
    listing.answer_with(find(&caller, scope)?)
}

async fn show(caller: Policymaker, Path(path): Path<(Name, Name, Name)>) -> Result<Json<Value>> {
    find_one(&caller, &path).map(Json)
}

async fn put(caller: Policymaker, Path(path): Path<(Name, Name, Name)>, body: Bytes) -> Result<StatusCode> {
    let (new, (component, vhost, name)) = (find_one(&caller, &path).is_err(), path);
    caller.vhost(&vhost)?;
    check_may_change(&caller, &component)?;
    let mut entry = parse::<ParameterEntry>(&body)?;
    entry.user = caller.stored_user().cloned();
    if *component == *shovel::COMPONENT {
        let may_enter = |vhost: &str| caller.topology.vhost(vhost).is_ok_and(|vhost| caller.principal.may_enter(vhost));
        let checked = shovel::Definition::parse(entry.value.clone())
            .and_then(|shovel| shovel.check_rights(entry.user.as_deref(), caller.is(Role::Administrator), may_enter));
        checked.map_err(|why| Refusal::bad_request(format!("{why:#}")))?;
    }
    caller.change(entry.command(vhost, &component, name)?, new).await
}

async fn delete(caller: Policymaker, Path(path): Path<(Name, Name, Name)>) -> Result<StatusCode> {
    check_may_change(&caller, &path.0)?;
    find_one(&caller, &path)?;
    let (component, vhost, name) = path;
    let subject = Limited::Vhost(vhost.clone());
    let lift = |(name, _): (&str, _)| Command::SetLimit { subject: subject.clone(), name: name.into(), value: None };
    let command = match &*component {
        VHOST_LIMITS => Command::all(caller.topology.limits(&subject)?.map(lift)),
        shovel::COMPONENT => Command::Shovel((vhost, name), ShovelChange::Delete),
        _ => Command::DeletePolicy { vhost, kind: PolicyKind::Operator, name },
    };
    caller.change(command, false).await
}

async fn list_global(caller: Policymaker, listing: Listing) -> Result<Response> {
    listing.answer_with(caller.topology.parameters.values().map(export::global_parameter))
}

async fn show_global(caller: Policymaker, Path(name): Path<Name>) -> Result<Json<Value>> {
    Ok(Json(export::global_parameter(caller.topology.parameter(&name)?)))
}

async fn put_global(caller: Policymaker, Path(name): Path<Name>, body: Bytes) -> Result<StatusCode> {
    let new = caller.topology.parameter(&name).is_err();
    caller.change(parse::<ParameterEntry>(&body)?.global_command(name)?, new).await
}

async fn delete_global(caller: Policymaker, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.change(Command::DeleteParameter(name), false).await
}

async fn cluster_name(caller: Caller) -> Json<Value> {
    Json(json!({ "name": caller.topology.cluster_name() }))
}

async fn name_cluster(caller: Admin, body: Bytes) -> Result<StatusCode> {
    let name = parse::<Value>(&body)?.get("name").cloned().unwrap_or_default();
    caller.change(ParameterEntry::of(name).global_command(CLUSTER_NAME.into())?, false).await
}
