//! The login that every API request passes, and what each user tag may see.
//!
//! A handler gets the broker only from a [`Caller`], so none can skip the login. One that takes an [`Admin`], a
//! [`Monitor`] or a [`Policymaker`] is not run for anybody else. Every request that changes something is audited here.

use std::ops::Deref;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, USER_AGENT, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use tokio::sync::Notify;

use super::reply::{Refusal, Result};
use super::{Started, session};
use crate::auth::{Role, audit};
use crate::broker::{Broker, Credentials, Origin, Principal};
use crate::frontend::transport::is_forwarded;
use crate::ids::{ClientId, Name};
use crate::topology::{Command, Topology, Vhost};

pub const PROTOCOL: &str = "HTTP";

pub struct Client {
    pub origin: Origin,
    pub unannounced: bool,
    /// Told of each request that passes the login. From the first on, the connection is not evicted.
    pub logged_in: Notify,
}

impl Client {
    pub fn origin_of(&self, headers: &HeaderMap) -> Result<Origin> {
        if self.unannounced {
            return Err(Refusal::bad_request("a balancer in proxy_from must begin with a PROXY header"));
        }
        Ok(Origin { is_local: self.origin.is_local && !is_relayed(headers), ..self.origin.clone() })
    }
}

/// A user with any management tag.
#[derive(Clone)]
pub struct Caller {
    pub broker: Arc<Broker>,
    pub principal: Principal,
    /// As it was when the request began.
    pub topology: Arc<Topology>,
}

impl Caller {
    pub fn is(&self, role: Role) -> bool {
        self.principal.has_role(&self.topology, role)
    }

    pub fn require(&self, role: Role) -> Result<()> {
        let noun = if role == Role::Monitoring { "monitor" } else { role.tag() };
        self.is(role).then_some(()).ok_or_else(|| Refusal::not_authorised(&format!("Not {noun} user")))
    }

    /// Seeing needs no more than this. Changing or reading messages also needs a permission, even of an administrator.
    fn sees(&self, vhost: &Vhost) -> bool {
        self.principal.may_enter(vhost) || self.is(Role::Administrator)
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost> {
        let vhost = Some(self.topology.vhost(name)?).filter(|vhost| self.sees(vhost));
        vhost.ok_or_else(|| Refusal::not_authorised("User not authorised to access virtual host"))
    }

    /// The one that the path names, or all that the caller sees.
    pub fn vhosts(&self, only: Option<&Name>) -> Result<Vec<&Vhost>> {
        match only {
            Some(name) => Ok(vec![self.vhost(name)?]),
            None => Ok(self.topology.vhosts.values().filter(|vhost| self.sees(vhost)).collect()),
        }
    }

    /// A monitor sees the totals of every vhost, but not what is in them.
    pub fn monitors(&self, vhost: &Vhost) -> bool {
        self.sees(vhost) || self.is(Role::Monitoring)
    }

    pub fn stored_user(&self) -> Option<&Name> {
        self.principal.token.is_none().then_some(&self.principal.name)
    }

    pub fn client(&self) -> ClientId {
        ClientId::of_api(self.broker.incarnation())
    }

    /// Makes a change that the caller's tags allow. `created` decides between 201 and 204.
    pub async fn change(&self, command: Command, created: bool) -> Result<StatusCode> {
        self.broker.change(command).await?;
        Ok(if created { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
    }

    /// Like [`Self::change`], for one that needs the same permissions as over AMQP.
    pub async fn change_if_permitted(&self, command: Command, created: bool) -> Result<StatusCode> {
        self.principal.check_command(&self.topology, &command)?;
        self.change(command, created).await
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(Refusal::not_logged_in)
    }
}

macro_rules! roles {
    ($($name:ident: $role:ident,)+) => {$(
        pub struct $name(Caller);

        impl Deref for $name {
            type Target = Caller;

            fn deref(&self) -> &Caller {
                &self.0
            }
        }

        impl<S: Sync> FromRequestParts<S> for $name {
            type Rejection = Refusal;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                let caller = Caller::from_request_parts(parts, state).await?;
                caller.require(Role::$role).map(|()| Self(caller))
            }
        }
    )+};
}

roles! {
    Admin: Administrator,
    Monitor: Monitoring,
    Policymaker: Policymaker,
}

/// `None` if the request brings no credentials.
pub async fn log_in(broker: &Broker, headers: &HeaderMap, origin: &Origin) -> Option<Option<Principal>> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let basic = BASE64_STANDARD.decode(value.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let credentials = match scheme.to_ascii_lowercase().as_str() {
        "basic" => {
            basic.as_ref()?.split_once(':').map(|(name, secret)| Credentials::Password(name, secret.as_bytes()))?
        }
        "bearer" => Credentials::Token(value.trim().as_bytes()),
        _ => return None,
    };
    Some(broker.log_in(PROTOCOL, credentials, origin).await)
}

/// Browsers send `Sec-Fetch-Site` only over TLS and to loopback. Elsewhere `Origin` has to tell.
pub fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let page = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        let mut hosts = [HOST.as_str(), "x-forwarded-host"].into_iter().filter_map(|name| headers.get(name));
        !page.is_some_and(|(_, page)| hosts.any(|host| host == page))
    })
}

/// A reverse proxy on this machine brings clients from anywhere. So does a browser here, for any site that points its
/// own name at loopback.
fn is_relayed(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_named = match url::Url::parse(&format!("http://{}", text(HOST))) {
        Ok(url) => url.domain().is_some_and(|name| name.rsplit('.').next() != Some("localhost")),
        Err(_) => true,
    };
    is_forwarded(headers) || is_named && (headers.contains_key(ORIGIN) || text(USER_AGENT).starts_with("Mozilla/"))
}

pub async fn require(
    State(broker): State<Started>,
    Extension(client): Extension<Arc<Client>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let broker = broker.get().ok_or_else(Refusal::starting)?.clone();
    let (headers, origin) = (request.headers(), client.origin_of(request.headers())?);
    // A page that asks for its cookie is not logged in by a password that the browser remembers, nor asked for one.
    let principal = match headers.contains_key(session::BY_COOKIE) {
        true => Some(session::resume(&broker, headers, &origin)),
        false => log_in(&broker, headers, &origin).await,
    };
    let Some(principal) = principal else {
        return Ok(
            ([(WWW_AUTHENTICATE, "Basic realm=\"RabbitMQ Management\"")], Refusal::not_logged_in()).into_response()
        );
    };
    let caller = Caller {
        principal: principal.ok_or_else(Refusal::not_logged_in)?,
        topology: broker.topology.current(),
        broker,
    };
    client.logged_in.notify_one();
    let (user, peer, method) = (caller.principal.name.clone(), origin.peer, request.method().clone());
    caller.require(Role::Management).inspect_err(|refusal| {
        audit!("login refused", protocol = PROTOCOL, %peer, user = &*user, reason = refusal.reason);
    })?;
    let (path, is_cross_site) = (request.uri().path().to_owned(), is_cross_site(headers));
    request.extensions_mut().insert(caller);
    if method.is_safe() {
        return Ok(next.run(request).await);
    }
    // A browser sends a remembered login with a form of any other site.
    if is_cross_site {
        return Err(Refusal::not_authorised("a page of another site cannot make changes"));
    }
    // In a task of its own, so that hanging up cannot keep a change out of the audit.
    let change = tokio::spawn(async move {
        let response = next.run(request).await;
        let publishes = path.starts_with("/api/exchanges/") && path.ends_with("/publish") && method == "POST";
        // The second changes nothing either, and has a password in its path.
        if !publishes && !path.starts_with("/api/auth/hash_password/") {
            audit!("change", %peer, user = &*user, %method, path, status = response.status().as_u16());
        }
        response
    });
    change.await.map_err(|_| Refusal::unavailable("the node is stopping"))
}
