//! Packets. `mqtt_proto` reads and writes them, and those of 3.1.1 are treated as MQTT 5's without properties.
//!
//! Only PUBLISH and the acknowledgements are framed here, so that a message costs no allocation.

use mqtt_proto::v5::{self, DisconnectReasonCode as Reason, ErrorV5, PacketType, PublishProperties};
use mqtt_proto::{Encodable, PollHeader, Protocol, v3};

use crate::error::{Code, Error};
use crate::message::Reader;
use crate::message::mqtt::{check_topic, is_disallowed, put_length};

/// Of any packet but PUBLISH. A will and a password may each take 64 KiB.
pub const MAX_CONTROL_BYTES: usize = 256 << 10;
pub const MAX_PROPERTY_BYTES: usize = 64 << 10;
/// The most that a length can say.
pub const MAX_REMAINING_BYTES: usize = (1 << 28) - 1;

pub const PUBLISH: u8 = 0x30;
pub const PUBREL: u8 = 0x62;
pub const SUBACK: u8 = 0x90;
pub const UNSUBACK: u8 = 0xB0;
pub const PINGRESP: [u8; 2] = [0xD0, 0];

/// Reason codes of acknowledgements.
pub mod code {
    pub const SUCCESS: u8 = 0;
    pub const NO_MATCHING_SUBSCRIBERS: u8 = 0x10;
    pub const NO_SUBSCRIPTION: u8 = 0x11;
    /// Also the first of the failures.
    pub const UNSPECIFIED: u8 = 0x80;
    pub const REFUSED: u8 = 0x83;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const FILTER_INVALID: u8 = 0x8F;
    pub const ID_NOT_FOUND: u8 = 0x92;
    pub const QUOTA_EXCEEDED: u8 = 0x97;
}

/// Why a connection ends.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: Reason,
    pub text: String,
}

impl Fault {
    pub fn new(reason: Reason, text: impl Into<String>) -> Self {
        Self { reason, text: text.into() }
    }

    pub fn protocol(text: impl Into<String>) -> Self {
        Self::new(Reason::ProtocolError, text)
    }

    fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::new(Reason::MalformedPacket, format!("cannot decode a packet: {cause}"))
    }
}

impl From<Error> for Fault {
    fn from(Error { code, text }: Error) -> Self {
        let reason = match code {
            Code::AccessRefused => Reason::NotAuthorized,
            Code::ConnectionForced if text.ends_with("'shutdown'") => Reason::ServerShuttingDown,
            Code::ConnectionForced if text == "credential expired" => Reason::MaximumConnectTime,
            Code::ConnectionForced => Reason::AdministrativeAction,
            Code::ResourceError => Reason::QuotaExceeded,
            Code::SyntaxError => Reason::MalformedPacket,
            _ => Reason::ImplementationSpecificError,
        };
        Self { reason, text }
    }
}

impl From<ErrorV5> for Fault {
    fn from(error: ErrorV5) -> Self {
        let reason = match error {
            _ if error.is_eof() => return Self::malformed("a field runs past its end"),
            ErrorV5::Common(mqtt_proto::Error::InvalidProtocol(..)) => Reason::ProtocolError,
            ErrorV5::Common(mqtt_proto::Error::InvalidTopicFilter(_)) => Reason::TopicFilterInvalid,
            ErrorV5::Common(mqtt_proto::Error::InvalidTopicName(_)) => Reason::TopicNameInvalid,
            ErrorV5::InvalidPayloadFormat => Reason::PayloadFormatInvalid,
            ErrorV5::DuplicatedProperty(_) | ErrorV5::InvalidResponseTopic => Reason::ProtocolError,
            _ => Reason::MalformedPacket,
        };
        Self { reason, ..Self::malformed(error) }
    }
}

#[derive(Debug, PartialEq)]
pub struct Publish<'a> {
    pub qos: u8,
    pub retain: bool,
    /// 0 at QoS 0.
    pub id: u16,
    /// It has been checked, and is empty only beside an alias.
    pub topic: &'a str,
    pub alias: Option<u16>,
    /// Unless there are none but the alias.
    pub properties: Option<Box<PublishProperties>>,
    pub payload: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    Puback = 0x40,
    Pubrec = 0x50,
    Pubrel = PUBREL as isize,
    Pubcomp = 0x70,
}

/// What a client may send after CONNECT.
#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    /// With the packet id and the reason code.
    Ack(Ack, u16, u8),
    Subscribe(v5::Subscribe),
    Unsubscribe(v5::Unsubscribe),
    Ping,
    Disconnect(v5::Disconnect),
}

/// A variable byte integer, and the bytes that it takes. `None` if it goes on beyond `bytes`.
#[inline]
fn read_length(bytes: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    let mut length = 0;
    for (place, byte) in bytes.iter().take(4).enumerate() {
        length |= usize::from(byte & 0x7F) << (7 * place);
        if *byte < 0x80 {
            return Ok(Some((length, place + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(Fault::malformed("a length has more than four bytes")) }
}

/// The lengths of the fixed header and of the whole packet, once its start tells them.
#[inline]
pub fn measure(start: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    Ok(read_length(start.get(1..).unwrap_or_default())?.map(|(length, bytes)| (1 + bytes, 1 + bytes + length)))
}

fn body_of(packet: &[u8]) -> Result<&[u8], Fault> {
    let whole = measure(packet)?.filter(|(_, length)| *length == packet.len());
    Ok(&packet[whole.ok_or_else(|| Fault::malformed("its length is wrong"))?.0..])
}

fn decode_with<H: PollHeader>(first: u8, body: &[u8]) -> Result<H::Packet, Fault>
where
    ErrorV5: From<H::Error>,
{
    let (header, mut read) = (H::new_with(first, body.len() as u32, 0).map_err(ErrorV5::from)?, 0);
    let packet = match header.build_empty_packet() {
        Some(packet) => packet,
        None => header.decode_buffer(body, &mut read).map_err(ErrorV5::from)?,
    };
    if read == body.len() { Ok(packet) } else { Err(Fault::malformed("bytes are left after its last field")) }
}

/// The version that a CONNECT asks for, if it is one that is known.
pub fn version(packet: &[u8]) -> Option<Protocol> {
    Protocol::decode(body_of(packet).ok()?, &mut 0).ok()
}

/// A session of 3.1.1 that is not clean never expires.
pub fn decode_connect(packet: &[u8], is_v5: bool) -> Result<v5::Connect, Fault> {
    let (body, unexpected) = (body_of(packet)?, || Fault::protocol("the first packet is not CONNECT"));
    if is_v5 {
        let v5::Packet::Connect(connect) = decode_with::<v5::Header>(packet[0], body)? else {
            return Err(unexpected());
        };
        return Ok(connect);
    }
    let v3::Packet::Connect(connect) = decode_with::<v3::Header>(packet[0], body)? else { return Err(unexpected()) };
    let v3::Connect { protocol, clean_session, keep_alive, client_id, last_will, username, password } = connect;
    let last_will = last_will.map(|v3::LastWill { qos, retain, topic_name, message: payload }| v5::LastWill {
        qos,
        retain,
        topic_name,
        payload,
        properties: Default::default(),
    });
    let session_expiry_interval = (!clean_session).then_some(u32::MAX);
    let properties = v5::ConnectProperties { session_expiry_interval, ..Default::default() };
    Ok(v5::Connect {
        protocol,
        clean_start: clean_session,
        keep_alive,
        properties,
        client_id,
        last_will,
        username,
        password,
    })
}

impl<'a> Packet<'a> {
    /// Takes one whole packet.
    #[inline]
    pub fn decode(packet: &'a [u8], is_v5: bool) -> Result<Self, Fault> {
        let (body, first) = (body_of(packet)?, packet[0]);
        match first >> 4 {
            3 => Publish::decode(first, body, is_v5).map(Self::Publish),
            4..=8 | 10 | 12 | 14 if is_v5 => Self::of_v5(decode_with::<v5::Header>(first, body)?),
            4..=8 | 10 | 12 | 14 => Self::of_v3(decode_with::<v3::Header>(first, body)?),
            other => Err(Fault::protocol(format!("a packet of type {other} is not expected here"))),
        }
    }

    fn of_v5(packet: v5::Packet) -> Result<Self, Fault> {
        Ok(match packet {
            v5::Packet::Puback(ack) => Self::Ack(Ack::Puback, ack.pid.value(), ack.reason_code as u8),
            v5::Packet::Pubrec(ack) => Self::Ack(Ack::Pubrec, ack.pid.value(), ack.reason_code as u8),
            v5::Packet::Pubrel(ack) => Self::Ack(Ack::Pubrel, ack.pid.value(), ack.reason_code as u8),
            v5::Packet::Pubcomp(ack) => Self::Ack(Ack::Pubcomp, ack.pid.value(), ack.reason_code as u8),
            v5::Packet::Subscribe(subscribe) => Self::Subscribe(subscribe),
            v5::Packet::Unsubscribe(unsubscribe) => Self::Unsubscribe(unsubscribe),
            v5::Packet::Pingreq => Self::Ping,
            v5::Packet::Disconnect(disconnect) => Self::Disconnect(disconnect),
            _ => return Err(Fault::protocol("only a server sends this packet")),
        })
    }

    fn of_v3(packet: v3::Packet) -> Result<Self, Fault> {
        Ok(match packet {
            v3::Packet::Puback(id) => Self::Ack(Ack::Puback, id.value(), code::SUCCESS),
            v3::Packet::Pubrec(id) => Self::Ack(Ack::Pubrec, id.value(), code::SUCCESS),
            v3::Packet::Pubrel(id) => Self::Ack(Ack::Pubrel, id.value(), code::SUCCESS),
            v3::Packet::Pubcomp(id) => Self::Ack(Ack::Pubcomp, id.value(), code::SUCCESS),
            v3::Packet::Subscribe(v3::Subscribe { pid, topics }) => {
                let options =
                    |qos| v5::SubscriptionOptions { retain_as_published: false, ..v5::SubscriptionOptions::new(qos) };
                Self::Subscribe(v5::Subscribe::new(
                    pid,
                    topics.into_iter().map(|(it, qos)| (it, options(qos))).collect(),
                ))
            }
            v3::Packet::Unsubscribe(v3::Unsubscribe { pid, topics }) => {
                Self::Unsubscribe(v5::Unsubscribe::new(pid, topics))
            }
            v3::Packet::Pingreq => Self::Ping,
            v3::Packet::Disconnect => Self::Disconnect(v5::Disconnect::new_normal()),
            _ => return Err(Fault::protocol("only a server sends this packet")),
        })
    }
}

impl<'a> Publish<'a> {
    #[inline]
    fn decode(first: u8, body: &'a [u8], is_v5: bool) -> Result<Self, Fault> {
        let (mut reader, qos) = (Reader(body), first >> 1 & 3);
        let topic = reader.u16().and_then(|length| reader.take(length.into())).map_err(Fault::malformed)?;
        let topic = str::from_utf8(topic).map_err(|_| Fault::malformed("the topic is not UTF-8"))?;
        let id = if qos > 0 { reader.u16().map_err(Fault::malformed)? } else { 0 };
        if qos == 3 || qos > 0 && id == 0 {
            return Err(Fault::malformed(format_args!("PUBLISH has QoS {qos} and packet id {id}")));
        }
        let mut publish =
            Self { qos, retain: first & 1 == 1, id, topic, alias: None, properties: None, payload: reader.0 };
        match publish.payload {
            _ if !is_v5 => {}
            [0, payload @ ..] => publish.payload = payload,
            _ => publish.take_properties()?,
        }
        if !(topic.is_empty() && publish.alias.is_some()) {
            check_topic(topic).map_err(|error| Fault::new(Reason::TopicNameInvalid, error.text))?;
        }
        Ok(publish)
    }

    fn take_properties(&mut self) -> Result<(), Fault> {
        if read_length(self.payload)?.is_some_and(|(length, _)| length > MAX_PROPERTY_BYTES) {
            return Err(Fault::new(
                Reason::PacketTooLarge,
                format!("the properties exceed {MAX_PROPERTY_BYTES} bytes"),
            ));
        }
        let mut read = 0;
        let mut properties = PublishProperties::decode(self.payload, &mut read, PacketType::Publish)?;
        (self.payload, self.alias) = (&self.payload[read..], properties.topic_alias.take());
        if properties.subscription_id.is_some() {
            return Err(Fault::protocol("a client's PUBLISH has a subscription identifier"));
        }
        if properties.payload_is_utf8 == Some(true) && str::from_utf8(self.payload).is_err() {
            return Err(ErrorV5::InvalidPayloadFormat.into());
        }
        self.properties = (properties != PublishProperties::default()).then(|| properties.into());
        Ok(())
    }
}

/// What a client has said it can take.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub is_v5: bool,
    pub max_packet: u32,
    /// It wants reasons in words with acknowledgements.
    pub wants_reasons: bool,
}

impl Dialect {
    /// The text, if it fits beside this many other bytes. A client may hang up on a control character.
    fn reason(self, text: &str, beside: usize) -> Option<std::sync::Arc<str>> {
        let text = text[..text.floor_char_boundary(1000)].replace(is_disallowed, " ");
        (text.len() + beside + 16 <= self.max_packet as usize).then(|| text.into())
    }

    #[inline]
    pub fn put_ack(self, out: &mut Vec<u8>, kind: Ack, id: u16, code: u8) {
        let [high, low] = id.to_be_bytes();
        match self.is_v5 && code != code::SUCCESS {
            true => out.extend_from_slice(&[kind as u8, 3, high, low, code]),
            false => out.extend_from_slice(&[kind as u8, 2, high, low]),
        }
    }

    /// SUBACK or UNSUBACK. The library would write 3 for the failure code of 3.1.1.
    pub fn put_codes(self, out: &mut Vec<u8>, first: u8, id: u16, codes: &[u8], reason: Option<&str>) {
        let mut body = id.to_be_bytes().to_vec();
        if self.is_v5 {
            let reason_string = reason.filter(|_| self.wants_reasons).and_then(|text| self.reason(text, codes.len()));
            let properties = v5::SubackProperties { reason_string, user_properties: Vec::new() };
            properties.encode(&mut body).expect("a vector takes anything");
            body.extend_from_slice(codes);
        } else if first == SUBACK {
            body.extend(codes.iter().map(|code| code::UNSPECIFIED.min(*code)));
        }
        out.push(first);
        put_length(out, body.len());
        out.extend_from_slice(&body);
    }

    pub fn put_connack(self, out: &mut Vec<u8>, mut connack: v5::Connack) {
        use v3::ConnectReturnCode as Old;
        use v5::ConnectReasonCode as New;
        connack.properties.reason_string = connack.properties.reason_string.and_then(|text| self.reason(&text, 0));
        let code = match connack.reason_code {
            _ if self.is_v5 => return put(out, v5::Packet::Connack(connack).encode()),
            New::Success => Old::Accepted,
            New::UnsupportedProtocolVersion => Old::UnacceptableProtocolVersion,
            New::ClientIdentifierNotValid => Old::IdentifierRejected,
            New::ServerUnavailable => Old::ServerUnavailable,
            New::BadUserNameOrPassword => Old::BadUserNameOrPassword,
            New::NotAuthorized | New::QuotaExceeded => Old::NotAuthorized,
            // A packet that breaks the rules gets no answer [MQTT-3.1.4-1].
            _ => return,
        };
        put(out, v3::Packet::Connack(v3::Connack { session_present: connack.session_present, code }).encode());
    }

    /// In 3.1.1 a server just hangs up.
    pub fn put_disconnect(self, out: &mut Vec<u8>, Fault { reason, text }: &Fault) {
        if self.is_v5 {
            let properties = v5::DisconnectProperties { reason_string: self.reason(text, 0), ..Default::default() };
            put(out, v5::Packet::Disconnect(v5::Disconnect { reason_code: *reason, properties }).encode());
        }
    }
}

fn put(out: &mut Vec<u8>, encoded: Result<mqtt_proto::VarBytes, mqtt_proto::Error>) {
    out.extend_from_slice(encoded.expect("the packet is short").as_ref());
}

#[cfg(test)]
mod tests {
    use mqtt_proto::{Pid, QosPid};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_publish_is_read_as_the_library_writes_it_and_damage_is_survived() {
        let mut random = StdRng::seed_from_u64(10);
        for _ in 0..5000 {
            let (id, payload) = (random.random_range(1..=u16::MAX), vec![b'x'; random.random_range(0..300)]);
            let qos = QosPid::Level2(Pid::try_from(id).unwrap());
            let mut sent = v5::Publish::new(qos, "a/b".try_into().unwrap(), payload.clone().into());
            sent.properties.content_type = random.random_bool(0.5).then(|| "text".into());
            let properties = sent.properties.content_type.is_some().then(|| sent.properties.clone().into());
            let mut bytes = v5::Packet::Publish(sent).encode().unwrap().as_ref().to_vec();
            let expected =
                Publish { qos: 2, retain: false, id, topic: "a/b", alias: None, properties, payload: &payload };
            assert_eq!(Packet::decode(&bytes, true), Ok(Packet::Publish(expected)));
            assert!(Packet::decode(&bytes[..random.random_range(0..bytes.len())], true).is_err());

            for _ in 0..3 {
                let place = random.random_range(0..bytes.len().min(16));
                bytes[place] = random.random();
                _ = Packet::decode(&bytes, random.random());
                _ = decode_connect(&bytes, random.random());
            }
        }
    }
}
