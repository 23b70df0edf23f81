//! Writing a PUBLISH.

use std::borrow::Cow;

use mqtt_proto::v5::PropertyId;

use super::codec::{MAX_REMAINING_BYTES, PUBLISH};
use super::connection::Connection;
use super::subscriptions::Grant;
use crate::frontend::output::SPLICE_BYTES;
use crate::ids::SessionId;
use crate::message::Chunk;
use crate::message::mqtt::{View, put_length};
use crate::queue::MessageId;
use crate::shard::wall_clock;

pub struct Outgoing<'a> {
    pub view: &'a View<'a>,
    /// It holds the message.
    pub chunk: &'a Chunk,
    pub topic: &'a str,
    pub grant: Grant,
    pub retain: bool,
    pub dup: bool,
    pub id: u16,
    pub properties: Cow<'a, [u8]>,
}

impl Connection {
    /// Returns false if the packet is larger than the client takes [MQTT-3.1.2-25].
    #[inline]
    pub fn send(
        &mut self,
        outgoing: Outgoing<'_>,
        settles: Option<(SessionId, u64)>,
        message: Option<(MessageId, bool)>,
    ) -> bool {
        let Outgoing { view, chunk, topic, grant: Grant { qos, identifiers, .. }, retain, dup, id, properties } =
            outgoing;
        let body = view.payload();
        let (aliases, is_v5, mut added) = (&mut self.outbound.aliases, self.dialect.is_v5, Vec::new());
        let known = aliases.iter().position(|each| **each == *topic);
        let alias = known.or((aliases.len() < self.terms.aliases.into()).then_some(aliases.len()));
        if is_v5 {
            for seconds in view.expiry(wall_clock).into_iter() {
                added.push(PropertyId::MessageExpiryInterval as u8);
                added.extend(seconds.to_be_bytes());
            }
            for place in alias.into_iter() {
                added.push(PropertyId::TopicAlias as u8);
                added.extend((place as u16 + 1).to_be_bytes());
            }
            for identifier in identifiers {
                added.push(PropertyId::SubscriptionIdentifier as u8);
                put_length(&mut added, identifier as usize);
            }
        }
        let (named, property_bytes) = (if known.is_some() { "" } else { topic }, properties.len() + added.len());
        let with_length = |bytes| bytes + mqtt_proto::var_int_len(bytes).unwrap_or(4);
        let head = 2 + named.len() + if qos > 0 { 2 } else { 0 } + if is_v5 { with_length(property_bytes) } else { 0 };
        if head + body.len() > MAX_REMAINING_BYTES
            || 1 + with_length(head + body.len()) > self.dialect.max_packet as usize
        {
            return false;
        }
        aliases.extend((known.is_none() && alias.is_some()).then(|| topic.into()));

        let out = self.line.out.tail();
        out.push(PUBLISH | u8::from(dup) << 3 | qos << 1 | u8::from(retain));
        put_length(out, head + body.len());
        out.extend_from_slice(&(named.len() as u16).to_be_bytes());
        out.extend_from_slice(named.as_bytes());
        if qos > 0 {
            out.extend_from_slice(&id.to_be_bytes());
            self.outbound.flights.begin(id, qos, settles, message);
        }
        if is_v5 {
            put_length(out, property_bytes);
            out.extend_from_slice(&added);
            out.extend_from_slice(&properties);
        }
        match body.len() {
            ..SPLICE_BYTES => out.extend_from_slice(body),
            _ => self.line.out.splice(chunk.bytes().slice_ref(body)),
        }
        true
    }
}
