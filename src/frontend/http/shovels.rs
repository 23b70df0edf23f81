//! `/api/shovels`. Shovels are defined through `/api/parameters`.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::Started;
use super::listing::Listing;
use super::login::{Caller, Monitor, Policymaker};
use super::reply::{Refusal, Result};
use crate::broker::reports::ShovelReport;
use crate::ids::Name;
use crate::shard::wall_clock;
use crate::shovel::{COMPONENT, Definition};
use crate::topology::{Command, ShovelChange, ShovelDef, ShovelKey};

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/shovels", get(list))
        .route("/shovels/{vhost}", get(list))
        .route("/shovels/vhost/{vhost}/{name}", get(show).delete(remove))
        .route("/shovels/vhost/{vhost}/{name}/restart", delete(restart))
}

/// One that no node runs at the moment is starting.
fn status(caller: &Caller, def: &ShovelDef, report: Option<&ShovelReport>) -> Value {
    let unclaimed = ShovelReport { since: wall_clock(), ..ShovelReport::default() };
    let ShovelReport { state, reason, since, forwarded, pending, remaining, .. } = report.unwrap_or(&unclaimed);
    let since = OffsetDateTime::from_unix_timestamp((since / 1000) as i64).unwrap_or(OffsetDateTime::UNIX_EPOCH);
    let (hour, minute, second) = since.to_hms();
    let mut status = json!({
        "name": def.key.1, "vhost": def.key.0, "type": "dynamic", "state": state,
        "node": def.holder.and_then(|holder| caller.topology.node_of(holder)).map(|(node, _)| &node.name),
        "timestamp": format!("{} {hour}:{minute:02}:{second:02}", since.date()),
        "forwarded": forwarded, "pending": pending, "remaining_unacked": remaining.unwrap_or(0),
        "remaining": remaining.map_or("unlimited".into(), Value::from),
    });
    if let Some(reason) = reason {
        status["reason"] = reason.clone().into();
    }
    for (key, value) in Definition::parse(def.value.json()).iter().flat_map(Definition::describe) {
        status[key.replace('-', "_")] = value;
    }
    status
}

async fn reports(caller: &Caller) -> BTreeMap<ShovelKey, ShovelReport> {
    let all = if caller.topology.shovels.is_empty() { Vec::new() } else { caller.broker.shovel_reports().await };
    all.into_iter().map(|report| (report.key.clone(), report)).collect()
}

fn find<'a>(caller: &'a Caller, key: &ShovelKey) -> Result<&'a ShovelDef> {
    caller.vhost(&key.0)?;
    caller.topology.shovels.get(key).ok_or_else(Refusal::not_found)
}

async fn list(caller: Monitor, listing: Listing, vhost: Option<Path<Name>>) -> Result<Response> {
    let (vhosts, reports) = (caller.vhosts(vhost.as_deref())?, reports(&caller).await);
    let shovels = vhosts.into_iter().flat_map(|vhost| caller.topology.shovels_in(&vhost.def.name));
    listing.answer_with(shovels.map(|def| status(&caller, def, reports.get(&def.key))))
}

/// RabbitMQ answers with the parameter here. A monitor gets it without the logins.
async fn show(caller: Monitor, Path(key): Path<ShovelKey>) -> Result<Json<Value>> {
    let def = find(&caller, &key)?;
    let (mut shown, mut value) = (status(&caller, def, reports(&caller).await.get(&key)), def.value.json());
    (value["src-uri"], value["dest-uri"]) = (shown["src_uri"].clone(), shown["dest_uri"].clone());
    (shown["component"], shown["value"]) = (COMPONENT.into(), value);
    Ok(Json(shown))
}

async fn remove(caller: Policymaker, Path(key): Path<ShovelKey>) -> Result<StatusCode> {
    find(&caller, &key)?;
    caller.change(Command::Shovel(key, ShovelChange::Delete), false).await
}

async fn restart(caller: Monitor, Path(key): Path<ShovelKey>) -> Result<StatusCode> {
    find(&caller, &key)?;
    caller.change(Command::Shovel(key, ShovelChange::Restart), false).await
}
