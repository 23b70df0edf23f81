//! FluxMQ's `POST /publish`. It needs the permissions of any publisher, and no management tag.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::{Extension, Json};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::login::{self, Client};
use super::publish::read_body;
use super::reply::{Refusal, Result};
use crate::broker::Credentials;
use crate::error::{Code, Error};
use crate::message::mqtt::{Publication, check_topic};
use crate::shard::wall_clock;
use crate::topology::DEFAULT_VHOST;

pub const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    topic: String,
    payload: Option<String>,
    qos: Option<u8>,
    retain: Option<bool>,
}

#[derive(Deserialize)]
pub struct Options {
    vhost: Option<String>,
}

fn forbidden(reason: impl Into<String>) -> Refusal {
    Refusal { status: StatusCode::FORBIDDEN, error: "forbidden", reason: reason.into() }
}

fn refusal(error: Error) -> Refusal {
    match error.code {
        Code::AccessRefused | Code::NotAllowed => forbidden(error.text),
        _ => error.into(),
    }
}

pub async fn publish(
    State(broker): State<Started>,
    Extension(client): Extension<Arc<Client>>,
    Query(options): Query<Options>,
    request: Request,
) -> Result<Json<Value>> {
    let broker = broker.get().ok_or_else(Refusal::starting)?;
    let (headers, origin) = (request.headers(), client.origin_of(request.headers())?);
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let principal = match text("x-fluxmq-username").zip(text(AUTHORIZATION.as_str())) {
        Some((user, secret)) if !secret.starts_with("Basic ") => {
            let secret = secret.strip_prefix("Bearer ").unwrap_or(secret).as_bytes();
            broker.log_in(login::PROTOCOL, Credentials::Password(user, secret), &origin).await
        }
        _ => login::log_in(broker, headers, &origin).await.flatten(),
    };
    let principal = principal.ok_or_else(Refusal::not_logged_in)?;
    client.logged_in.notify_one();
    if login::is_cross_site(headers) {
        return Err(forbidden("a page of another site cannot publish"));
    }

    let body = read_body(request, &broker.settings).await.map_err(|refusal| match refusal.status {
        StatusCode::PAYLOAD_TOO_LARGE => Refusal::bad_request(format!("the body exceeds {MAX_BODY_BYTES} bytes")),
        _ => refusal,
    })?;
    let Body { topic, payload, qos, retain } = crate::definitions::parse(&body, |_| {})?;
    let bad = |field: &str, why: &str| Refusal::bad_request(format!("{field}: {why}"));
    check_topic(&topic).map_err(|error| bad("topic", &error.text))?;
    let qos = Some(qos.unwrap_or(0)).filter(|qos| *qos <= 2).ok_or_else(|| bad("qos", "expected 0, 1 or 2"))?;
    let payload = BASE64_STANDARD.decode(payload.unwrap_or_default()).map_err(|_| bad("payload", "expected base64"))?;
    if payload.len() as u64 > broker.settings.max_message_size.0 {
        return Err(bad("payload", "it is larger than max_message_size"));
    }
    let publication =
        Publication { topic: &topic, qos, retain: retain == Some(true), payload: &payload, ..Publication::default() };
    let message = publication.translate(wall_clock)?.chunk();
    broker.publish(principal, options.vhost.as_deref().unwrap_or(DEFAULT_VHOST), message).await.map_err(refusal)?;
    Ok(Json(json!({ "status": "ok" })))
}
