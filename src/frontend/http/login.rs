//! The login that every API request passes. Handlers get the broker from it, so none can skip it.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;

use super::Started;
use super::reply::Refusal;

fn credentials(request: &Request) -> Option<(String, String)> {
    let (scheme, encoded) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (name, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((name.into(), password.into()))
}

pub async fn require(
    State(broker): State<Started>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(broker) = broker.get() else { return Refusal::unavailable("the node is starting").into_response() };
    let refusal = Refusal::not_authorized("Not_Authorized");
    let Some((name, password)) = credentials(&request) else {
        return ([(WWW_AUTHENTICATE, "Basic realm=\"RabbitMQ Management\"")], refusal).into_response();
    };
    match broker.authenticate(&name, password.as_bytes(), peer.ip()) {
        Ok(user) if user.is_administrator() => {
            request.extensions_mut().insert(broker.clone());
            next.run(request).await
        }
        Ok(_) => Refusal::not_authorized("Not administrator user").into_response(),
        Err(why) => {
            tracing::warn!(%peer, "HTTP login refused for user {name:?}: {why}");
            refusal.into_response()
        }
    }
}
