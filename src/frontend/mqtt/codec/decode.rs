//! Reading what a client sends.

use mqtt_proto::v5::{self, DisconnectReasonCode as Reason, ErrorV5, PacketType, PublishProperties};
use mqtt_proto::{PollHeader, Protocol, v3};

use super::{Ack, Fault, MAX_PROPERTY_BYTES, code};
use crate::message::Reader;
use crate::message::mqtt::check_topic;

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
