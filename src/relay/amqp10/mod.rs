//! AMQP 1.0, through `fe2o3-amqp`. Messages are converted as the broker converts them.

mod source;
mod target;

use anyhow::{Error, Result, anyhow};
use fe2o3_amqp::connection::{ConnectionHandle, ConnectionStopReason, OpenError};
use fe2o3_amqp::link::SessionStopReason;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::{BeginError, SessionHandle};
use fe2o3_amqp_types::definitions::{self, AmqpError, ErrorCondition};
use fe2o3_amqp_types::messaging::{Body, Message};
use fe2o3_amqp_types::sasl::SaslCode;
use serde_amqp::lazy::LazyValue;

pub use source::Receiver;
pub use target::Sender;

use super::{Address, CLOSE_PATIENCE, Fault, Kind, Login, Peer};

/// Its body stays encoded.
type Whole = Message<Body<LazyValue>>;

struct Session {
    connection: ConnectionHandle<()>,
    handle: SessionHandle<()>,
}

/// `absence` is what it means that something was not found: the vhost, or an address.
fn refusal(error: &definitions::Error, absence: Kind) -> Error {
    let text = error.description.as_deref().unwrap_or_default();
    let (kind, name) = match &error.condition {
        ErrorCondition::AmqpError(condition) => (
            match condition {
                _ if super::fault::will_pass(text) => Kind::Connection,
                AmqpError::UnauthorizedAccess => Kind::Authentication,
                AmqpError::NotFound | AmqpError::NotAllowed => absence,
                AmqpError::InvalidField
                | AmqpError::NotImplemented
                | AmqpError::PreconditionFailed
                | AmqpError::ResourceLocked => Kind::Configuration,
                _ => Kind::Connection,
            },
            condition.to_string(),
        ),
        other => (Kind::Connection, format!("{other:?}")),
    };
    kind.fault(format!("the broker answered {name}: {text}")).into()
}

fn of_connection(reason: &ConnectionStopReason) -> Error {
    match reason {
        ConnectionStopReason::RemoteClosedWithError(error) => refusal(error, Kind::Authentication),
        _ => anyhow!("the connection was lost"),
    }
}

fn of_session(reason: &SessionStopReason) -> Error {
    match reason {
        SessionStopReason::RemoteEndedWithError(error) => refusal(error, Kind::Configuration),
        SessionStopReason::ConnectionStopped(reason) => of_connection(reason),
        _ => anyhow!("the session has ended"),
    }
}

fn of_opening(error: OpenError) -> Error {
    match error {
        // RabbitMQ refuses a vhost with a close in place of its open. The library reports only that its answer failed.
        OpenError::TransportError(fe2o3_amqp::transport::Error::Io(_)) => {
            Fault::suspected("the broker hung up after the login, and may refuse the vhost").into()
        }
        OpenError::Io(error) => error.into(),
        OpenError::SaslError { code: SaslCode::SysTemp, .. } => anyhow!("the broker cannot check logins now"),
        OpenError::SaslError { .. } => Kind::Authentication.fault("the broker refused the login").into(),
        // The library's answer to a mechanism that the broker does not offer.
        OpenError::NotImplemented(why) => {
            Kind::Authentication.fault(format!("the broker refused the mechanism: {}", why.unwrap_or_default())).into()
        }
        OpenError::ProtocolHeaderMismatch(_) => Kind::Configuration.fault("the broker does not speak AMQP 1.0").into(),
        OpenError::RemoteClosedWithError(error) => refusal(&error, Kind::Authentication),
        other => anyhow!("{other}"),
    }
}

impl Session {
    async fn open(peer: &Peer, name: &str) -> Result<Self> {
        peer.reach(|address| Self::dial(peer, address, name)).await
    }

    async fn dial(peer: &Peer, address: &Address, name: &str) -> Result<Self> {
        let login = match peer.login.clone() {
            Login::Plain(username, password) | Login::AmqPlain(username, password) => {
                SaslProfile::Plain { username, password }
            }
            Login::External => SaslProfile::External,
            Login::Anonymous => SaslProfile::Anonymous,
        };
        // RabbitMQ's way to choose a vhost.
        let host = if peer.vhost == "/" { address.host.clone() } else { format!("vhost:{}", peer.vhost) };
        let mut builder = fe2o3_amqp::Connection::builder()
            .container_id(unique(name))
            .hostname(&*host)
            .max_frame_size(128 << 10)
            .sasl_profile(login);
        if peer.heartbeat_seconds > 0 {
            // The library asks the broker for half of it.
            builder = builder.idle_time_out(u32::from(peer.heartbeat_seconds) * 2000);
        }
        let socket = address.dial().await?;
        let opened = match peer.security.as_ref().map(|security| security.connector(address)) {
            Some((tls, domain)) => {
                let builder = builder.rustls_connector(tls).scheme("amqps").domain(domain);
                builder.alt_tls_establishment(true).open_with_stream(socket).await
            }
            None => builder.open_with_stream(socket).await,
        };
        let mut connection = opened.map_err(of_opening)?;
        let handle = fe2o3_amqp::Session::begin(&mut connection).await.map_err(|error| match error {
            BeginError::ConnectionStopped(reason) => of_connection(&reason),
            BeginError::RemoteEndedWithError(error) => refusal(&error, Kind::Authentication),
            other => anyhow!("{other}"),
        })?;
        Ok(Self { connection, handle })
    }

    async fn close(mut self) {
        let goodbye = async {
            _ = self.handle.end().await;
            _ = self.connection.close().await;
        };
        _ = tokio::time::timeout(CLOSE_PATIENCE, goodbye).await;
    }
}

/// Some brokers end a container or a link when another of its name arrives.
fn unique(name: &str) -> String {
    format!("{name} {:08x}", rand::random::<u32>())
}
