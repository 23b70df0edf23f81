//! Publishing and getting messages over the management API.

use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::exchanges::from_path;
use super::login::Caller;
use super::queues::find;
use super::reply::{Refusal, Result, json_bytes, parse, write_list};
use crate::auth::Right;
use crate::blocking::aside;
use crate::definitions::Object;
use crate::error::Code;
use crate::ids::Name;
use crate::message::{Message, json};
use crate::queue::Outcome;
use crate::settings::Settings;

/// RabbitMQ's limit.
const MAX_BODY_BYTES: usize = 20_000_000;
/// A longer body waits for room in the node's memory, and then must not keep others waiting for long.
const LARGE_BYTES: usize = 1 << 20;
/// A body may take as long as this many handshakes, so one setting allows for slow links.
const BODY_HANDSHAKES: u32 = 6;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/exchanges/{vhost}/{name}/publish", post(publish).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
        .route("/queues/{vhost}/{name}/get", post(get))
}

#[derive(Deserialize)]
struct Publication {
    routing_key: String,
    payload: String,
    payload_encoding: Option<String>,
    #[serde(default)]
    properties: Object,
}

/// Its client keeps a socket and memory meanwhile, so a body has a limited time to arrive.
pub async fn read_body(request: Request, settings: &Settings) -> Result<Bytes> {
    let patience = BODY_HANDSHAKES * Duration::from_secs(settings.handshake_timeout_seconds.into());
    let refusal = |status, reason| Refusal { status, ..Refusal::bad_request(reason) };
    let late = |_| refusal(StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive in {patience:?}"));
    let body = tokio::time::timeout(patience, Bytes::from_request(request, &())).await.map_err(late)?;
    body.map_err(|why| refusal(why.status(), why.body_text()))
}

async fn publish(caller: Caller, Path((vhost, name)): Path<(Name, Name)>, request: Request) -> Result<Json<Value>> {
    let size = request.body().size_hint().upper().unwrap_or(u64::MAX).min(MAX_BODY_BYTES as u64) as usize;
    let _room = if size > LARGE_BYTES { Some(caller.broker.admit_upload(size).await) } else { None };
    let body = read_body(request, &caller.broker.settings).await?;
    let exchange = &caller.vhost(&vhost)?.exchange(&from_path(name))?.def.name;
    let Publication { routing_key, payload, payload_encoding, properties } = aside(body.len(), || parse(&body))?;
    let body = match payload_encoding.as_deref() {
        None | Some("string") => payload.into_bytes(),
        Some("base64") => BASE64_STANDARD.decode(payload).map_err(|_| Refusal::bad_request("payload is not base64"))?,
        Some(_) => return Err(Refusal::bad_request("payload_encoding must be string or base64")),
    };
    let (properties, settings) = (json::properties_from_json(&properties.0)?, &caller.broker.settings);
    // A consumer gets the properties in one frame, behind 20 bytes of its own.
    let sizes = [
        ("routing_key", routing_key.len(), 255),
        ("properties", properties.len(), settings.frame_max as usize - 20),
        ("payload", body.len(), settings.max_message_size.0 as usize),
    ];
    if let Some((field, _, most)) = sizes.into_iter().find(|(_, size, most)| size > most) {
        return Err(Refusal::bad_request(format!("{field} may have at most {most} bytes")));
    }
    let message = Message {
        exchange: exchange.as_bytes(),
        routing_key: routing_key.as_bytes(),
        properties: &properties,
        body: &body,
    };
    let routed = caller.broker.publish(caller.principal.clone(), &vhost, [message].into_iter().collect()).await;
    let routed = routed.map_err(|error| match error.code {
        Code::NotAllowed => Refusal::not_authorised(&error.text),
        Code::AccessRefused => Refusal::bad_request(format!("403 {error}")),
        _ => error.into(),
    })?;
    Ok(Json(json!({ "routed": routed })))
}

#[derive(Deserialize)]
struct Wanted {
    count: Value,
    ackmode: String,
    encoding: Option<String>,
    truncate: Option<Value>,
}

fn whole_number(field: &str, value: &Value) -> Result<u64> {
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    number.ok_or_else(|| Refusal::bad_request(format!("{field} must be a whole number")))
}

/// A body is text where it is UTF-8, unless `base64` is asked for. At most `truncate` bytes of it are shown.
pub fn describe_message(message: &Message<'_>, base64: bool, truncate: usize) -> Value {
    let body = &message.body[..message.body.len().min(truncate)];
    let text = str::from_utf8(body).ok().filter(|_| !base64);
    json!({
        "exchange": String::from_utf8_lossy(message.exchange), "routing_key": String::from_utf8_lossy(message.routing_key),
        "properties": json::properties_to_json(message.properties), "payload_bytes": message.body.len(),
        "payload": text.map_or_else(|| BASE64_STANDARD.encode(body), String::from),
        "payload_encoding": if text.is_some() { "string" } else { "base64" },
    })
}

async fn get(caller: Caller, Path(path): Path<(Name, Name)>, body: Bytes) -> Result<Response> {
    let (queue, Wanted { count, ackmode, encoding, truncate }) = (find(&caller, Right::Read, &path)?, parse(&body)?);
    let outcome = match &*ackmode {
        // Looking at a message must not bring it nearer to its delivery limit.
        "ack_requeue_true" | "reject_requeue_true" => Outcome::Undo,
        "ack_requeue_false" => Outcome::Ack,
        "reject_requeue_false" => Outcome::Reject,
        _ => {
            return Err(Refusal::bad_request(
                "ackmode must be ack_requeue_ or reject_requeue_, and then true or false",
            ));
        }
    };
    let base64 = match encoding.as_deref() {
        None | Some("auto") => false,
        Some("base64") => true,
        Some(_) => return Err(Refusal::bad_request("encoding must be auto or base64")),
    };
    let truncate =
        truncate.map(|bytes| whole_number("truncate", &bytes)).transpose()?.map_or(usize::MAX, |bytes| bytes as usize);
    let (count, principal) = (whole_number("count", &count)?, caller.principal.clone());
    let deliveries = caller.broker.get(principal, (&queue.vhost, &queue.name), count, outcome).await?;
    let described = deliveries.iter().flat_map(|delivery| {
        delivery.chunk.all().map(|message| {
            let mut shown = describe_message(&message, base64, truncate);
            (shown["redelivered"], shown["message_count"]) = (delivery.redelivered.into(), delivery.remaining.into());
            shown
        })
    });
    let (bytes, mut body) = (deliveries.iter().map(|delivery| delivery.chunk.size()).sum::<usize>(), Vec::new());
    aside(bytes << 4, || write_list(&mut body, described));
    Ok(json_bytes(body))
}
