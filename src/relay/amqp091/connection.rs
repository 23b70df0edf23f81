//! A connection with one channel, and what a source or a target declares on it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::parsing::parse_field_table;
use lapin::types::{FieldTable, ShortString};
use lapin::uri::{AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{AsyncTcpStream, Channel, ConnectionProperties, ErrorKind, ExchangeKind, Queue};
use parking_lot::Mutex;

use super::pipe::{Pipe, Pipes, Valve};
use crate::message::{Table, put_long};
use crate::relay::fault::will_pass;
use crate::relay::{Address, CLOSE_PATIENCE, Fault, Kind, Login, Peer, Socket, in_time};

#[derive(Clone, Default)]
pub struct Exchange {
    pub name: String,
    pub kind: String,
    pub durable: bool,
    pub passive: bool,
    pub arguments: Table,
}

impl Exchange {
    pub fn existing(name: String) -> Self {
        Self { name, kind: "direct".into(), passive: true, ..Self::default() }
    }
}

/// How a queue comes to be.
#[derive(Clone, Default)]
pub enum Presence {
    #[default]
    Existing,
    Declared {
        durable: bool,
        arguments: Table,
    },
    /// One that exists is taken as it is. Otherwise a durable one is declared.
    IfMissing(Table),
    /// The broker names it, and deletes it with the connection.
    Exclusive(Table),
}

pub struct Connection {
    pub(super) inner: lapin::Connection,
    pub(super) channel: Channel,
    pub(super) valve: Cutting,
    pub(super) patience: Duration,
}

/// Cuts the connection when it is dropped.
pub(super) struct Cutting(pub Arc<Valve>);

impl Drop for Cutting {
    fn drop(&mut self) {
        self.0.cut();
    }
}

/// Says which kind of fault it is.
pub(super) fn explain(error: lapin::Error) -> Error {
    let (kind, text) = match error.kind() {
        ErrorKind::ProtocolError(refusal) => {
            let (code, text) = (refusal.get_id(), refusal.get_message().as_str());
            let kind = match code {
                _ if will_pass(text) => Kind::Connection,
                403 | 530 => Kind::Authentication,
                404..=406 | 503 | 540 => Kind::Configuration,
                _ => Kind::Connection,
            };
            (kind, format!("the broker answered {code} {text}"))
        }
        ErrorKind::IOError(cause) if cause.kind() == io::ErrorKind::FileTooLarge => {
            (Kind::Unmovable, cause.to_string())
        }
        ErrorKind::IOError(cause) => (Kind::of_io(cause), format!("the connection was lost: {cause}")),
        ErrorKind::InvalidProtocolVersion(_) => (Kind::Configuration, "the broker does not speak AMQP 0-9-1".into()),
        ErrorKind::AuthProviderError(why) => (Kind::Authentication, why.clone()),
        // Its text would quote the input.
        ErrorKind::ParsingError(_) => (Kind::Unmovable, "a frame cannot be read: a property may not be UTF-8".into()),
        _ => (Kind::Connection, error.to_string()),
    };
    kind.fault(text).into()
}

pub(super) fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name).map_err(|_| Kind::Configuration.fault("a name has more than 255 bytes").into())
}

pub(super) fn fields(table: &Table) -> Result<FieldTable> {
    let mut encoded = Vec::new();
    put_long(&mut encoded, table.view().entries());
    let parsed = parse_field_table(&encoded[..]).map(|(_, fields)| fields);
    parsed.map_err(|_| Kind::Configuration.fault("the arguments nest too deeply").into())
}

impl Connection {
    /// `name` is what the broker shows for the connection.
    pub async fn open(peer: &Peer, name: &str) -> Result<Self> {
        peer.reach(|address| Self::dial(peer, address, name)).await
    }

    async fn dial(peer: &Peer, address: &Address, name: &str) -> Result<Self> {
        let socket = address.dial().await?;
        let socket: Box<dyn Socket> = match peer.security.as_ref().map(|security| security.connector(address)) {
            Some((tls, host)) => Box::new(tls.connect(host.to_owned().try_into()?, socket).await?),
            None => Box::new(socket),
        };
        Self::over(socket, peer, name).await
    }

    /// Logs in on a socket that is open already.
    pub async fn over(socket: Box<dyn Socket>, peer: &Peer, name: &str) -> Result<Self> {
        let mut uri = AMQPUri { vhost: short(&peer.vhost)?.into(), ..AMQPUri::default() };
        if let Login::Plain(username, password) | Login::AmqPlain(username, password) = peer.login.clone() {
            uri.authority.userinfo = AMQPUserInfo { username, password };
        }
        uri.query.heartbeat = Some(peer.heartbeat_seconds).filter(|seconds| *seconds > 0);
        uri.query.auth_mechanism = Some(match peer.login {
            Login::Plain(..) => SASLMechanism::Plain,
            Login::AmqPlain(..) => SASLMechanism::AMQPlain,
            Login::External => SASLMechanism::External,
            Login::Anonymous => SASLMechanism::Anonymous,
        });
        let valve = Cutting(Arc::default());
        let pipe = Mutex::new(Some(Pipe::new(socket, valve.0.clone())));
        let connect = async move |_, _| {
            let pipe = pipe.lock().take().ok_or(io::Error::from(io::ErrorKind::NotConnected));
            Ok(AsyncTcpStream::Plain(pipe?))
        };
        let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), Pipes(Tokio::current())));
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let open = async {
            let inner = lapin::Connection::connector(uri, runtime, connect, properties).await?;
            Ok((inner.create_channel().await?, inner))
        };
        let (channel, inner) = in_time(peer.patience, open).await?.map_err(|error: lapin::Error| {
            let (is_hang_up, error) = (error.is_io_error(), explain(error));
            if Fault::of(&error).kind == Kind::Unmovable {
                return anyhow!("the peer does not speak AMQP 0-9-1");
            }
            // Lapin tries a mechanism that is not offered, and then RabbitMQ just hangs up.
            if is_hang_up && matches!(peer.login, Login::External) && !Fault::of(&error).is_permanent {
                return Fault::suspected("the broker hung up at the login, and may not offer EXTERNAL").into();
            }
            error
        })?;
        Ok(Self { inner, channel, valve, patience: peer.patience })
    }

    pub(super) async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        in_time(self.patience, call).await?.map_err(explain)
    }

    pub(super) async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        let Exchange { name, kind, durable, passive, arguments } = exchange;
        let options = ExchangeDeclareOptions { passive: *passive, durable: *durable, ..Default::default() };
        let kind = ExchangeKind::Custom(short(kind)?.into());
        self.call(self.channel.exchange_declare(short(name)?, kind, options, fields(arguments)?)).await
    }

    pub(super) async fn declare_queue(&mut self, name: &str, presence: &Presence) -> Result<Queue> {
        let lasting = |durable| QueueDeclareOptions { durable, ..Default::default() };
        let (options, arguments) = match presence {
            Presence::Existing => (QueueDeclareOptions { passive: true, ..Default::default() }, FieldTable::default()),
            Presence::Declared { durable, arguments } => (lasting(*durable), fields(arguments)?),
            Presence::Exclusive(arguments) => {
                (QueueDeclareOptions { exclusive: true, ..Default::default() }, fields(arguments)?)
            }
            Presence::IfMissing(arguments) => match self.find_queue(name).await? {
                Some(found) => return Ok(found),
                None => (lasting(true), fields(arguments)?),
            },
        };
        self.call(self.channel.queue_declare(short(name)?, options, arguments)).await
    }

    pub async fn find_queue(&mut self, name: &str) -> Result<Option<Queue>> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let is_absent = |error: &lapin::Error| matches!(error.kind(), ErrorKind::ProtocolError(it) if it.get_id() == 404 && !will_pass(it.get_message().as_str()));
        match in_time(self.patience, self.channel.queue_declare(short(name)?, passive, FieldTable::default())).await? {
            Err(error) if is_absent(&error) => {
                self.channel = self.call(self.inner.create_channel()).await.context("cannot open a channel")?;
                Ok(None)
            }
            outcome => outcome.map(Some).map_err(explain),
        }
    }

    /// Says goodbye, to keep a warning out of the broker's log.
    pub async fn close(self) {
        _ = in_time(CLOSE_PATIENCE, self.inner.close(200, "done".into())).await;
    }
}

pub(super) fn lost() -> Error {
    anyhow!("the connection was lost")
}
