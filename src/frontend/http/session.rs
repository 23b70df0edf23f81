//! `/api/session`: a cookie that stands for a password, so that a browser does not have to keep that.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use base64::prelude::*;
use cookie::{Cookie, SameSite, time};
use sha2::{Digest as _, Sha256};
use tokio::time::timeout;

use super::Started;
use super::login::{Caller, Client, is_cross_site, log_in};
use super::reply::{Refusal, Result};
use crate::broker::{Broker, Origin, Principal};
use crate::ids::Name;
use crate::shard::wall_clock;
use crate::topology::{Command, Digest, Login};

const NAME: &str = "leveret_session";
/// Only a request with this header is logged in by its cookie. No page of another origin can make a browser send it.
pub const BY_COOKIE: &str = "x-leveret-session";
const SECRET_BYTES: usize = 32;
/// The console can do without a session, and is wanted at once when nodes have just failed.
const PATIENCE: Duration = Duration::from_secs(8);

pub fn routes() -> Router<Started> {
    Router::new().route("/session", post(open).delete(close))
}

/// A cookie holds a secret, and then the user's name.
fn read(value: &str) -> Option<(Name, Digest)> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(value).ok()?;
    let (secret, user) = bytes.split_at_checked(SECRET_BYTES)?;
    Some((str::from_utf8(user).ok()?.into(), Sha256::digest(secret).into()))
}

fn presented(headers: &HeaderMap) -> impl Iterator<Item = (Name, Digest)> {
    let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.filter(|cookie| cookie.name() == NAME).filter_map(|cookie| read(cookie.value()))
}

pub fn resume(broker: &Broker, headers: &HeaderMap, origin: &Origin) -> Option<Principal> {
    let (topology, now) = (broker.topology.current(), wall_clock());
    let is_open = |(user, digest): &(Name, Digest)| topology.login(user, *digest).is_some_and(|it| it.expires > now);
    let (name, _) = presented(headers).find(is_open)?;
    (origin.admits(&name) && !is_cross_site(headers)).then(|| Principal::new(name, None))
}

/// Without a path it holds for the API alone, below whatever prefix a proxy has given that.
fn set_cookie(value: String, seconds: u32, is_secure: bool) -> [(HeaderName, String); 1] {
    let cookie = Cookie::build((NAME, value)).http_only(true).same_site(SameSite::Strict).secure(is_secure);
    [(SET_COOKIE, cookie.max_age(time::Duration::seconds(seconds.into())).to_string())]
}

async fn open(
    caller: Caller,
    Extension(client): Extension<Arc<Client>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let (broker, origin) = (&caller.broker, client.origin_of(&headers)?);
    // Checked again, so that a cookie cannot renew itself, and so that the check is not older than the hash below.
    let principal = log_in(broker, &headers, &origin).await.flatten().ok_or_else(Refusal::not_logged_in)?;
    let stored = caller.topology.users.get(&principal.name).filter(|_| principal.token.is_none());
    let password = stored.and_then(|user| user.password.clone());
    let password =
        password.ok_or_else(|| Refusal::bad_request("a token gets no session: send it with each request"))?;
    let unstored = || Refusal::unavailable("a session cannot be stored without the cluster's majority");
    if !broker.check_lease() {
        return Err(unstored());
    }
    let (secret, now, seconds) =
        (rand::random::<[u8; SECRET_BYTES]>(), wall_clock(), broker.settings.login_timeout_seconds);
    let value = BASE64_URL_SAFE_NO_PAD.encode([&secret, principal.name.as_bytes()].concat());
    let login =
        Login { user: principal.name, digest: Sha256::digest(secret).into(), expires: now + u64::from(seconds) * 1000 };
    timeout(PATIENCE, broker.change(Command::OpenLogin { login, password, now })).await.map_err(|_| unstored())??;
    let is_secure = origin.tls.is_some() || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    Ok((StatusCode::NO_CONTENT, set_cookie(value, seconds, is_secure)))
}

/// The browser forgets the cookie even if the cluster cannot.
async fn close(caller: Caller, headers: HeaderMap) -> impl IntoResponse {
    let own = presented(&headers).filter(|(user, digest)| caller.topology.login(user, *digest).is_some());
    let closings = Vec::from_iter(own.map(|(user, digest)| Command::CloseLogin { user, digest }));
    let closed = match closings.is_empty() {
        true => Ok(StatusCode::NO_CONTENT),
        false => caller.change(Command::all(closings), false).await,
    };
    (set_cookie(String::new(), 0, false), closed)
}
