//! `/api/vhosts`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::reply::{Refusal, Result, created, parse};
use crate::broker::Broker;
use crate::topology::{Command, VhostDef};

pub fn routes() -> Router<Started> {
    Router::new().route("/vhosts", get(list)).route("/vhosts/{name}", get(show).put(put).delete(delete))
}

fn describe(VhostDef { name, description, tags, .. }: &VhostDef) -> Value {
    let metadata = json!({ "description": description, "tags": tags, "default_queue_type": "classic" });
    json!({
        "name": name, "description": description, "tags": tags, "default_queue_type": "classic",
        "metadata": metadata, "tracing": false,
    })
}

async fn list(Extension(broker): Extension<Arc<Broker>>) -> Json<Value> {
    Json(broker.topology.current().vhosts.values().map(|vhost| describe(&vhost.def)).collect())
}

async fn show(Extension(broker): Extension<Arc<Broker>>, Path(name): Path<String>) -> Result<Json<Value>> {
    Ok(Json(describe(&broker.topology.current().vhost(&name)?.def)))
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "tags as a list, or as one string with commas")]
enum Tags {
    Listed(Vec<String>),
    Joined(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    description: Option<String>,
    tags: Option<Tags>,
    tracing: Option<bool>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
}

async fn put(Extension(broker): Extension<Arc<Broker>>, Path(name): Path<String>, body: Bytes) -> Result<StatusCode> {
    let Settings { description, tags, tracing, default_queue_type } = parse(&body)?;
    if name.len() > 255 {
        return Err(Refusal::bad_request("a vhost's name has at most 255 bytes"));
    }
    if tracing == Some(true) {
        return Err(Refusal::bad_request("tracing is not supported"));
    }
    // Both mean what every durable queue without a type already is: replicated.
    if let Some(other) = default_queue_type.filter(|kind| !["", "undefined", "classic", "quorum"].contains(&&**kind)) {
        return Err(Refusal::bad_request(format!("default_queue_type '{other}' is not supported")));
    }
    let current = broker.topology.current().vhosts.get(&*name).map(|vhost| vhost.def.clone());
    let mut def = current.as_deref().cloned().unwrap_or(VhostDef { name: name.into(), ..VhostDef::default() });
    def.description = description.unwrap_or(def.description);
    def.tags = match tags {
        Some(Tags::Listed(tags)) => tags,
        Some(Tags::Joined(tags)) => {
            tags.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect()
        }
        None => def.tags,
    };
    broker.change(Command::PutVhost(def)).await?;
    Ok(created(current.is_none()))
}

async fn delete(Extension(broker): Extension<Arc<Broker>>, Path(name): Path<String>) -> Result<StatusCode> {
    broker.change(Command::DeleteVhost(name.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}
