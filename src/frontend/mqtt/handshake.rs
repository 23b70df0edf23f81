//! CONNECT: the login, the claim of the client id, and CONNACK.

use std::sync::Arc;

use base64::prelude::*;
use mqtt_proto::Protocol;
use mqtt_proto::v5::{self, ConnectReasonCode as Verdict, PublishProperties};
use tokio::io::AsyncReadExt;

use super::codec::{self, Dialect, Fault, MAX_CONTROL_BYTES, MAX_PROPERTY_BYTES};
use super::connection::{Connection, MAX_ALIASES, RECEIVE_MAXIMUM, Terms, max_packet};
use super::publishing::check_size;
use crate::broker::{Broker, Client, Contact, Origin, Will};
use crate::error::{Code, Error};
use crate::frontend::handshake::{deadline, hang_up, in_time, log_refusal, write};
use crate::frontend::transport::Socket;
use crate::ids::Name;
use crate::message::TableBuilder;
use crate::message::mqtt::{self, Publication};

/// The name of the session's queue holds it.
const MAX_CLIENT_ID_BYTES: usize = 230;

struct Refusal(Verdict, String);

impl From<Fault> for Refusal {
    fn from(Fault { reason, text }: Fault) -> Self {
        Self(Verdict::from_u8(reason as u8).unwrap_or(Verdict::MalformedPacket), text)
    }
}

impl From<Error> for Refusal {
    fn from(Error { code, text }: Error) -> Self {
        let verdict = match code {
            Code::NotAllowed if text.ends_with("is reached") => Verdict::QuotaExceeded,
            // As RabbitMQ does, since the vhost is a part of the name.
            Code::NotAllowed if text.ends_with("not found") => Verdict::BadUserNameOrPassword,
            Code::NotAllowed | Code::AccessRefused => Verdict::NotAuthorized,
            _ => Verdict::ServerUnavailable,
        };
        Self(verdict, text)
    }
}

/// It reads no further than the packet, since a client need not wait for CONNACK.
async fn read_connect(socket: &mut Socket) -> Option<Vec<u8>> {
    let mut packet = vec![socket.read_u8().await.ok().filter(|first| *first == 0x10)?];
    let (start, length) = loop {
        packet.push(socket.read_u8().await.ok()?);
        if let Some(lengths) = codec::measure(&packet).ok()? {
            break lengths;
        }
    };
    let rest = (length <= MAX_CONTROL_BYTES).then_some((length - start) as u64)?;
    (socket.take(rest).read_to_end(&mut packet).await.ok()? as u64 == rest).then_some(packet)
}

pub async fn open(socket: &mut Socket, origin: Origin, broker: &Arc<Broker>) -> Option<Box<Connection>> {
    let peer = origin.peer;
    let packet = in_time(deadline(broker), peer, read_connect(socket)).await?;
    let version = codec::version(&packet);
    let mut dialect = Dialect { is_v5: version == Some(Protocol::V500), max_packet: u32::MAX, wants_reasons: true };
    let outcome = match version.map(|_| codec::decode_connect(&packet, dialect.is_v5)) {
        None => Err(Refusal(Verdict::UnsupportedProtocolVersion, "the protocol is not MQTT 3.1, 3.1.1 or 5".into())),
        Some(Err(fault)) => Err(fault.into()),
        Some(Ok(connect)) => {
            dialect.max_packet = connect.properties.max_packet_size.unwrap_or(u32::MAX);
            dialect.wants_reasons = connect.properties.request_problem_info != Some(false);
            accept(connect, dialect, origin, socket.is_web(), broker).await
        }
    };
    let Refusal(verdict, text) = match outcome {
        Ok(connection) => return Some(connection),
        Err(refusal) => refusal,
    };
    if verdict != Verdict::BadUserNameOrPassword {
        log_refusal(peer, &text);
    }
    let (mut connack, mut out) = (v5::Connack::new(false, verdict), Vec::new());
    connack.properties.reason_string = Some(text.into());
    dialect.put_connack(&mut out, connack);
    write(socket, &out).await.ok()?;
    hang_up(socket).await;
    None
}

fn will_of(will: v5::LastWill, broker: &Broker) -> Result<Box<Will>, Refusal> {
    let v5::LastWill { qos, retain, topic_name, payload, properties } = will;
    check_size(&payload, broker)?;
    mqtt::check_topic(&topic_name).map_err(|error| Refusal(Verdict::TopicNameInvalid, error.text))?;
    let (qos, delay_seconds) = (qos as u8, properties.delay_interval.unwrap_or(0));
    let properties = PublishProperties {
        payload_is_utf8: properties.payload_is_utf8,
        message_expiry_interval: properties.message_expiry_interval,
        response_topic: properties.response_topic,
        correlation_data: properties.correlation_data,
        user_properties: properties.user_properties,
        content_type: properties.content_type,
        ..PublishProperties::default()
    };
    let trial =
        Publication { topic: &topic_name, qos, retain, properties: Some(&properties), ..Publication::default() };
    trial.translate(|| 0).map_err(|error| Refusal(Verdict::ImplementationSpecificError, error.text))?;
    let properties = mqtt::encode(&properties);
    if properties.len() > MAX_PROPERTY_BYTES {
        return Err(Refusal(
            Verdict::PacketTooLarge,
            format!("the will's properties exceed {MAX_PROPERTY_BYTES} bytes"),
        ));
    }
    Ok(Will { topic: (*topic_name).into(), qos, retain, properties: properties.into(), payload, delay_seconds }.into())
}

fn client_id_of(connect: &v5::Connect) -> Result<Name, Refusal> {
    let why = match &*connect.client_id {
        "" if connect.clean_start || connect.protocol == Protocol::V500 => {
            return Ok(format!("auto-{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 15]>())).into());
        }
        "" => "a session that is kept needs a client id".into(),
        id if id.len() > MAX_CLIENT_ID_BYTES => format!("the client id is longer than {MAX_CLIENT_ID_BYTES} bytes"),
        id if id.contains(char::is_control) => "the client id has a control character".into(),
        _ => return Ok(connect.client_id.clone()),
    };
    Err(Refusal(Verdict::ClientIdentifierNotValid, why))
}

async fn log_in(
    connect: &v5::Connect,
    client_id: &str,
    origin: Origin,
    is_web: bool,
    broker: &Arc<Broker>,
) -> Result<Client, Refusal> {
    let version = match connect.protocol {
        Protocol::V310 => "3-1",
        Protocol::V311 => "3-1-1",
        Protocol::V500 => "5-0",
    };
    let protocol = format!("{}MQTT {version}", if is_web { "Web " } else { "" });
    let login =
        broker.log_in_device(&protocol, (connect.username.as_deref(), connect.password.as_deref()), &origin).await;
    let (principal, vhost) =
        login.ok_or_else(|| Refusal(Verdict::BadUserNameOrPassword, "the login was refused".into()))?;
    let contact = Contact {
        protocol: protocol.into(),
        origin,
        mechanism: "none".into(),
        properties: TableBuilder::default().string("client_id", client_id).finish(),
        heartbeat: connect.keep_alive,
        frame_max: 0,
        channel_max: 0,
    };
    Ok(broker.connect(principal, vhost, contact).await?)
}

async fn accept(
    mut connect: v5::Connect,
    dialect: Dialect,
    origin: Origin,
    is_web: bool,
    broker: &Arc<Broker>,
) -> Result<Box<Connection>, Refusal> {
    let will = connect.last_will.take().map(|will| will_of(will, broker)).transpose()?;
    let (asked, client_id) = (&connect.properties, client_id_of(&connect)?);
    if asked.auth_method.is_some() {
        return Err(Refusal(Verdict::BadAuthMethod, "enhanced authentication is not offered".into()));
    }
    if asked.receive_max == Some(0) || asked.max_packet_size == Some(0) {
        return Err(Refusal(Verdict::ProtocolError, "Receive Maximum and Maximum Packet Size cannot be 0".into()));
    }
    let mut client = log_in(&connect, &client_id, origin, is_web, broker).await?;
    let wanted_expiry = asked.session_expiry_interval.unwrap_or(0);
    let expiry = wanted_expiry.min(broker.settings.mqtt_max_session_expiry_seconds);
    let resumed = client.claim(client_id.clone(), connect.clean_start, expiry, will).await?;

    let mut connack = v5::Connack::new(resumed.is_some() && connect.protocol != Protocol::V310, Verdict::Success);
    connack.properties = v5::ConnackProperties {
        session_expiry_interval: (expiry != wanted_expiry).then_some(expiry),
        receive_max: Some(RECEIVE_MAXIMUM),
        max_packet_size: Some(max_packet(broker) as u32),
        assigned_client_id: connect.client_id.is_empty().then(|| client_id.clone()),
        topic_alias_max: Some(MAX_ALIASES),
        ..Default::default()
    };
    let terms = Terms {
        client_id,
        window: asked.receive_max.unwrap_or(u16::MAX).min(RECEIVE_MAXIMUM),
        aliases: asked.topic_alias_max.unwrap_or(0).min(MAX_ALIASES),
    };
    let mut connection = Connection::new(client, dialect, terms, connect.keep_alive);
    dialect.put_connack(connection.line.out.tail(), connack);
    resumed.into_iter().for_each(|resumed| connection.resume_session(resumed));
    Ok(connection)
}
