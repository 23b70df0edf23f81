//! From the protocol header, through SASL, to `open`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp_types::definitions::{AmqpError, Fields, MIN_MAX_FRAME_SIZE};
use fe2o3_amqp_types::performatives::{Close, Open};
use fe2o3_amqp_types::primitives::{Array, Symbol};
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse};
use serde::Serialize;
use tokio::io::AsyncReadExt;

use super::codec::{AMQP, Frame, HEADER, OPEN, SASL, SASL_HEADER, put_frame};
use super::connection::{Connection, Terms};
use super::fault::{Fault, fault};
use crate::broker::{Broker, Contact, Credentials, Origin, Principal};
use crate::error::Code;
use crate::frontend::handshake::{self, FRAME_MAX, hang_up, log_refusal, read_frame, write};
use crate::frontend::identity;
use crate::frontend::line::Pulse;
use crate::frontend::transport::Socket;
use crate::message::amqp10::to_table;

const PROTOCOL: &str = "AMQP 1-0";
const MIN_IDLE_MILLIS: u32 = 100;

type Failure = handshake::Failure<Fault>;

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Close(fault)
    }
}

/// Whether a protocol header is one of AMQP 1.0's.
pub fn speaks(header: &[u8; 8]) -> bool {
    matches!(header, [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, 0, 0])
}

pub async fn open(
    socket: &mut Socket,
    header: [u8; 8],
    origin: Origin,
    broker: &Arc<Broker>,
) -> Option<Box<Connection>> {
    let peer = origin.peer;
    let failure = match log_in(socket, header, &origin, broker).await {
        Ok((principal, mechanism)) => match connect(socket, principal, mechanism, origin, broker).await {
            Ok(connection) => return Some(connection),
            Err(failure) => failure,
        },
        Err(Failure::Close(fault)) => Failure::HangUp(fault.text),
        Err(failure) => failure,
    };
    match failure {
        Failure::Gone => {}
        Failure::HangUp(why) => log_refusal(peer, &why),
        Failure::Close(fault) => {
            // A refused login has its audit line.
            if fault.is(AmqpError::DecodeError) || fault.is(AmqpError::InvalidField) {
                log_refusal(peer, &fault.text);
            }
            let (mut open, mut frames) = (our_open(broker), Vec::new());
            // It tells Qpid's clients to wait for the reason.
            open.properties.get_or_insert_default().insert("amqp:connection-establishment-failed".into(), true.into());
            put_frame(&mut frames, AMQP, 0, &open);
            put_frame(&mut frames, AMQP, 0, &Close { error: Some(fault.encodable()) });
            write(socket, &frames).await.ok()?;
        }
    }
    hang_up(socket).await;
    None
}

async fn send(socket: &mut Socket, kind: u8, performative: impl Serialize) -> io::Result<()> {
    let mut frame = Vec::new();
    put_frame(&mut frame, kind, 0, &performative);
    write(socket, &frame).await
}

async fn receive<'a>(socket: &mut Socket, kind: u8, buffer: &'a mut Vec<u8>) -> Result<Frame<'a>, Failure> {
    let measure = |head: &[u8]| Frame::split(&mut &*head, FRAME_MAX).map(|_| Frame::length(head));
    loop {
        read_frame(socket, buffer, 4, measure).await?;
        if buffer.len() != usize::from(buffer[4]) * 4 {
            break;
        }
    }
    let frame = Frame::split(&mut &buffer[..], FRAME_MAX)?.filter(|frame| frame.kind == kind);
    Ok(frame.ok_or_else(|| fault!(AmqpError::DecodeError, "expected a frame of type {kind}"))?)
}

fn symbols<'a>(names: impl IntoIterator<Item = &'a str>) -> Array<Symbol> {
    Array(names.into_iter().map(Symbol::from).collect())
}

async fn log_in(
    socket: &mut Socket,
    header: [u8; 8],
    origin: &Origin,
    broker: &Broker,
) -> Result<(Principal, Symbol), Failure> {
    let (mut greeting, mut buffer) = (SASL_HEADER.to_vec(), Vec::new());
    if header != *SASL_HEADER {
        write(socket, &greeting).await?;
        return Err(Failure::HangUp("an AMQP 1.0 client must begin with SASL".into()));
    }
    let certified = origin.tls.as_ref().is_some_and(|tls| tls.subject.is_some());
    let offered = symbols(["PLAIN", "ANONYMOUS"].into_iter().chain(certified.then_some("EXTERNAL")));
    put_frame(&mut greeting, SASL, 0, &SaslMechanisms { sasl_server_mechanisms: offered });
    write(socket, &greeting).await?;

    let SaslInit { mechanism, initial_response, .. } = receive(socket, SASL, &mut buffer).await?.decode()?;
    let response = match initial_response {
        None if mechanism.0 == "PLAIN" => {
            send(socket, SASL, SaslChallenge { challenge: Default::default() }).await?;
            receive(socket, SASL, &mut buffer).await?.decode::<SaslResponse>()?.response
        }
        response => response.unwrap_or_default(),
    };
    let principal = match Credentials::of_sasl(&mechanism.0, &response) {
        // A refused login has its audit line.
        Some(credentials) => broker.log_in(PROTOCOL, credentials, origin).await.ok_or(Failure::Gone),
        None => Err(Failure::HangUp(format!("unknown mechanism {:.40}, or a malformed response to it", mechanism.0))),
    };
    let code = if principal.is_ok() { SaslCode::Ok } else { SaslCode::Auth };
    send(socket, SASL, SaslOutcome { code, additional_data: None }).await?;
    Ok((principal?, mechanism))
}

fn our_open(broker: &Broker) -> Open {
    let (settings, cluster) = (&broker.settings, broker.topology.current().cluster_name().to_string());
    let properties = identity(&cluster).into_iter().chain([("node", &*broker.name)]);
    Open {
        properties: Some(properties.map(|(name, text)| (name.into(), text.into())).collect::<Fields>()),
        container_id: cluster.clone(),
        hostname: None,
        max_frame_size: settings.frame_max.into(),
        channel_max: settings.channel_max.saturating_sub(1).into(),
        // Half of the real limit, as the specification advises.
        idle_time_out: Some(u32::from(settings.heartbeat_seconds) * 500).filter(|millis| *millis > 0),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: Some(symbols(["ANONYMOUS-RELAY", "LINK_PAIR_V1_0"])),
        desired_capabilities: None,
    }
}

async fn connect(
    socket: &mut Socket,
    principal: Principal,
    mechanism: Symbol,
    origin: Origin,
    broker: &Arc<Broker>,
) -> Result<Box<Connection>, Failure> {
    let (settings, mut header, mut buffer) = (&broker.settings, [0; 8], Vec::new());
    socket.read_exact(&mut header).await?;
    write(socket, HEADER).await?;
    if header != *HEADER {
        return Err(Failure::HangUp(format!("unknown protocol header {} after SASL", header.escape_ascii())));
    }
    let frame = receive(socket, AMQP, &mut buffer).await?;
    if frame.performative.descriptor() != Some(OPEN) {
        return Err(fault!(AmqpError::DecodeError, "expected open").into());
    }
    let open: Open = frame.decode()?;
    let (frame_max, idle) = (open.max_frame_size.0 as usize, open.idle_time_out.filter(|millis| *millis > 0));
    if frame_max < MIN_MAX_FRAME_SIZE {
        return Err(fault!(AmqpError::InvalidField, "max-frame-size {frame_max} is below {MIN_MAX_FRAME_SIZE}").into());
    }
    if let Some(idle) = idle.filter(|millis| *millis < MIN_IDLE_MILLIS) {
        return Err(fault!(AmqpError::InvalidField, "idle-time-out {idle} ms is below {MIN_IDLE_MILLIS} ms").into());
    }
    let properties =
        frame.performative.fields::<10>().and_then(|[.., properties]| to_table(properties)).map_err(Fault::from)?;
    let properties = properties.view().without(&["container_id"]).string("container_id", &open.container_id).finish();

    let vhost = open.hostname.as_deref().and_then(|host| host.strip_prefix("vhost:")).unwrap_or("/");
    let channel_max = open.channel_max.0.min(settings.channel_max.saturating_sub(1));
    let contact = Contact {
        protocol: PROTOCOL.into(),
        origin,
        mechanism: mechanism.0.into(),
        properties,
        heartbeat: settings.heartbeat_seconds,
        frame_max: settings.frame_max,
        channel_max: settings.channel_max,
    };
    let condition = match broker.topology.current().vhosts.get(vhost) {
        None => AmqpError::NotFound,
        Some(vhost) if !principal.may_enter(vhost) => AmqpError::UnauthorizedAccess,
        Some(_) => AmqpError::ResourceLimitExceeded,
    };
    let client = broker.connect(principal, vhost, contact).await.map_err(|error| match error.code {
        Code::NotAllowed => Fault { condition: condition.into(), text: error.text },
        _ => error.into(),
    })?;
    send(socket, AMQP, our_open(broker)).await?;
    let pulse = Pulse {
        beat: idle.map(|millis| Duration::from_millis(millis.into()) / 2),
        patience: Some(Duration::from_secs(settings.heartbeat_seconds.into())).filter(|time| !time.is_zero()),
    };
    Ok(Box::new(Connection::new(client, pulse, Terms { frame_max, channel_max })))
}
