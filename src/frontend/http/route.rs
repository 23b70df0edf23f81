//! Where a message would go. The router itself answers, and nothing is published.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::exchanges::from_path;
use super::login::Caller;
use super::reply::{Refusal, Result, parse};
use crate::blocking::aside;
use crate::broker::Directives;
use crate::definitions::Object;
use crate::ids::Name;
use crate::message::{Properties, json};
use crate::topology::{Envelope, Hop, Route, Target};

/// Of queues, and of steps.
const MAX_LISTED: usize = 1000;
const MAX_KEY_BYTES: usize = 255;

pub fn routes() -> Router<Started> {
    Router::new().route("/exchanges/{vhost}/{name}/route", get(trace))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sample {
    routing_key: String,
    /// JSON, as in a publish.
    properties: String,
}

async fn trace(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    sample: std::result::Result<Query<Sample>, QueryRejection>,
) -> Result<Json<Value>> {
    let vhost = caller.vhost(&vhost)?;
    let exchange = vhost.exchange(&from_path(name))?;
    let Query(Sample { routing_key, properties }) = sample?;
    if routing_key.len() > MAX_KEY_BYTES {
        return Err(Refusal::bad_request(format!("routing_key may have at most {MAX_KEY_BYTES} bytes")));
    }
    let properties = json::properties_from_json(&parse::<Object>(properties.as_bytes())?.0)?;
    let headers = Properties::parse(&properties).map_err(|why| Refusal::bad_request(why.to_string()))?.headers;
    let keys = [&[&*routing_key], &Directives::read(headers)?.copies[..]].concat();

    let queue = |target: &Target| &caller.topology.queues[&target.queue].name;
    let (mut route, mut steps) = (Route::default(), Vec::new());
    let note = |source: &Name, hop: Hop<'_>| {
        if steps.len() < MAX_LISTED {
            let (destination, kind) = match hop {
                Hop::Queue(target) => (queue(&target), "queue"),
                Hop::Exchange(name) | Hop::Alternate(name) => (name, "exchange"),
            };
            let alternate = matches!(hop, Hop::Alternate(_));
            steps.push(json!({ "source": source, "destination": destination, "destination_type": kind, "alternate": alternate }));
        }
    };
    let message = Envelope { keys: &keys, headers, properties: &properties };
    aside(vhost.queues.len() << 6, || vhost.trace(exchange, &message, &mut route, note));
    let mut queues = Vec::from_iter(route.targets.iter().take(MAX_LISTED).map(queue));
    queues.sort_unstable();
    Ok(Json(json!({ "queue_count": route.targets.len(), "queues": queues, "steps": steps })))
}
