//! From the protocol header to `connection.open-ok`, and the farewell after an error.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncReadExt;

use super::codec::{FRAME_OVERHEAD, Frame, HEARTBEAT, Long, METHOD, Method, PROTOCOL_HEADER, put_method};
use super::connection::{Connection, Fault, Terms};
use crate::broker::{Broker, Contact, Credentials, Origin};
use crate::error::{Code, Error, refusal};
use crate::frontend::handshake::{self, FRAME_MAX, farewell, log_refusal, read_frame, write};
use crate::frontend::identity;
use crate::frontend::transport::Socket;
use crate::message::{Table, TableBuilder, TableRef};

const PROTOCOL: &str = "AMQP 0-9-1";
const MIN_FRAME_MAX: u32 = 4096;

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

type Failure = handshake::Failure<Fault>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Close(error.into())
    }
}

pub async fn open(
    socket: &mut Socket,
    header: [u8; 8],
    origin: Origin,
    broker: &Arc<Broker>,
) -> Option<Box<Connection>> {
    let peer = origin.peer;
    match negotiate(socket, header, origin, broker).await {
        Ok(connection) => return Some(connection),
        Err(Failure::Gone) => {}
        Err(Failure::HangUp(why)) => log_refusal(peer, &why),
        Err(Failure::Close(fault)) => {
            // A refused login has its audit line.
            if ![Code::AccessRefused, Code::NotAllowed].contains(&fault.error.code) {
                log_refusal(peer, &fault.error.to_string());
            }
            let mut close = Vec::new();
            fault.put_close(&mut close, 0);
            write(socket, &close).await.ok()?;
            farewell(socket, await_close_ok).await;
        }
    }
    None
}

/// The input may be past making sense of, so it is only searched.
pub async fn await_close_ok(socket: &mut Socket) -> io::Result<()> {
    let (mut close_ok, mut seen) = (Vec::new(), Vec::with_capacity(16 << 10));
    put_method(&mut close_ok, 0, &Method::ConnectionCloseOk);
    while socket.read_buf(&mut seen).await? > 0 && !seen.windows(close_ok.len()).any(|bytes| bytes == close_ok) {
        // A close that crossed ours: the class and method of connection.close, behind a frame's start.
        if seen.windows(11).any(|bytes| bytes[..5] == close_ok[..5] && bytes[7..] == [0, 10, 0, 50]) {
            write(socket, &close_ok).await?;
            seen.clear();
        }
        seen.drain(..seen.len().saturating_sub(close_ok.len()));
    }
    Ok(())
}

fn server_properties(broker: &Broker) -> Table {
    let capabilities = CAPABILITIES.iter().fold(TableBuilder::default(), |table, name| table.bool(name, true));
    let start = TableBuilder::default().table("capabilities", &capabilities.finish());
    let cluster = broker.topology.current().cluster_name();
    identity(&cluster).into_iter().fold(start, |table, (name, text)| table.string(name, text)).finish()
}

async fn send(socket: &mut Socket, method: Method<'_>) -> io::Result<()> {
    let mut frame = Vec::new();
    put_method(&mut frame, 0, &method);
    write(socket, &frame).await
}

async fn receive<'a>(socket: &mut Socket, buffer: &'a mut Vec<u8>) -> Result<Method<'a>, Failure> {
    let measure = |head: &[u8]| Ok(Frame::split(&mut &*head, FRAME_MAX).map(|_| Frame::length(head))?);
    loop {
        read_frame::<Fault>(socket, buffer, FRAME_OVERHEAD - 1, measure).await?;
        if buffer[0] != HEARTBEAT {
            break;
        }
    }
    match Frame::split(&mut &buffer[..], FRAME_MAX)? {
        Some(Frame { kind: METHOD, channel: 0, payload }) => match Method::decode(payload) {
            Ok(Method::ConnectionClose { .. }) => Err(Failure::Gone),
            method => Ok(method.map_err(|cause| refusal!(FrameError, "cannot decode a method: {cause}"))?),
        },
        _ => Err(refusal!(UnexpectedFrame, "expected a connection method, since the connection is not open").into()),
    }
}

fn unexpected(method: &Method<'_>, expected: &str) -> Failure {
    Failure::HangUp(format!("expected {expected}, got {}", method.name()))
}

fn credentials<'a>(mechanism: &str, response: &'a [u8]) -> Option<Credentials<'a>> {
    if mechanism != "AMQPLAIN" {
        return Credentials::of_sasl(mechanism, response);
    }
    let table = TableRef::parse(response).ok()?;
    Some(Credentials::Password(table.get("LOGIN")?.as_str()?, table.get("PASSWORD")?.as_bytes()?))
}

async fn negotiate(
    socket: &mut Socket,
    header: [u8; 8],
    origin: Origin,
    broker: &Arc<Broker>,
) -> Result<Box<Connection>, Failure> {
    let (settings, mut buffer) = (&broker.settings, Vec::new());
    // The second is what py-amqp sent for years.
    if header != *PROTOCOL_HEADER && header != *b"AMQP\x01\x01\x00\x09" {
        write(socket, PROTOCOL_HEADER).await?;
        return Err(Failure::HangUp(format!("unknown protocol header {}", header.escape_ascii())));
    }
    let certified = origin.tls.as_ref().is_some_and(|tls| tls.subject.is_some());
    let mechanisms = Long(if certified { b"PLAIN AMQPLAIN ANONYMOUS EXTERNAL" } else { b"PLAIN AMQPLAIN ANONYMOUS" });
    let (properties, locales) = (server_properties(broker), Long(b"en_US"));
    send(socket, Method::ConnectionStart { major: 0, minor: 9, properties: properties.view(), mechanisms, locales })
        .await?;

    let (properties, mechanism, response) = match receive(socket, &mut buffer).await? {
        Method::ConnectionStartOk { properties, mechanism, response, .. } => (properties, mechanism, response.0),
        other => return Err(unexpected(&other, "connection.start_ok")),
    };
    let capabilities = properties.get("capabilities").and_then(|field| field.as_table()).unwrap_or_default();
    let can = |name| capabilities.get(name).and_then(|field| field.as_bool()) == Some(true);
    let credentials = credentials(mechanism, response)
        .ok_or_else(|| Failure::HangUp(format!("unknown mechanism {mechanism}, or a malformed response to it")))?;
    let principal = broker.log_in(PROTOCOL, credentials, &origin).await.ok_or_else(|| {
        match can("authentication_failure_close") {
            true => refusal!(
                AccessRefused,
                "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
            )
            .into(),
            false => Failure::Gone,
        }
    })?;
    let (hears_of_cancels, hears_of_blocks) = (can("consumer_cancel_notify"), can("connection.blocked"));
    let literal_qos = properties.get("product").and_then(|field| field.as_str()) == Some("py-amqp");
    let (mechanism, properties) = (mechanism.into(), properties.into());

    let (channel_max, frame_max, heartbeat) = (settings.channel_max, settings.frame_max, settings.heartbeat_seconds);
    send(socket, Method::ConnectionTune { channel_max, frame_max, heartbeat }).await?;
    let (channel_max, frame_max, heartbeat) = match receive(socket, &mut buffer).await? {
        Method::ConnectionTuneOk { channel_max, frame_max, heartbeat } => (channel_max, frame_max, heartbeat),
        other => return Err(unexpected(&other, "connection.tune_ok")),
    };
    if !(MIN_FRAME_MAX..=settings.frame_max).contains(&frame_max) {
        return Err(Failure::HangUp(format!(
            "frame_max {frame_max} is not from {MIN_FRAME_MAX} to {}",
            settings.frame_max
        )));
    }
    if !(1..=settings.channel_max).contains(&channel_max) {
        return Err(Failure::HangUp(format!("channel_max {channel_max} is not from 1 to {}", settings.channel_max)));
    }

    let open = receive(socket, &mut buffer).await?;
    let Method::ConnectionOpen { vhost, .. } = open else { return Err(unexpected(&open, "connection.open")) };
    tracing::debug!(peer = %origin.peer, "user {:?} connects to vhost {vhost:?}", principal.name);
    let contact =
        Contact { protocol: PROTOCOL.into(), origin, mechanism, properties, heartbeat, frame_max, channel_max };
    let client = broker.connect(principal, vhost, contact).await;
    let client = client.map_err(|error| Failure::Close(Fault { error, method: open.id() }))?;
    send(socket, Method::ConnectionOpenOk { reserved: "" }).await?;
    let terms =
        Terms { channel_max, frame_max: frame_max as usize, heartbeat, hears_of_cancels, hears_of_blocks, literal_qos };
    Ok(Box::new(Connection::new(client, terms)))
}
