//! The packet ids of the messages that a client has been sent, and its acknowledgements of them.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use rangemap::RangeSet;

use super::codec::{Ack, Fault, code};
use super::connection::Connection;
use crate::broker::Exchanges;
use crate::ids::SessionId;
use crate::queue::{MessageId, Outcome};

/// Messages of the session's own queue get the packet ids up to this one, and all others those above it.
const OWN_IDS: u16 = 1 << 15;
const MAX_DELIVERED_RANGES: usize = 64;

/// It follows from the message, so that a redelivery has the same one even after its node has died [MQTT-4.4.0-1].
pub fn packet_id(message: MessageId) -> u16 {
    (message % u64::from(OWN_IDS)) as u16 + 1
}

/// A message that the client has yet to acknowledge.
#[derive(Clone, Copy)]
struct Flight {
    awaited: Ack,
    /// The session and the delivery tag that its end settles.
    settles: Option<(SessionId, u64)>,
    /// Its id in the session's own queue, and whether that was on disk when it was delivered.
    message: Option<(MessageId, bool)>,
}

#[derive(Default)]
pub struct Flights {
    by_id: HashMap<u16, Flight>,
    /// QoS 2 messages of the own queue that the client has had. A failover may bring them again.
    delivered: RangeSet<MessageId>,
    last_id: u16,
}

impl Flights {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub fn has(&self, id: u16) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn was_delivered(&self, message: MessageId) -> bool {
        self.delivered.contains(&message)
    }

    #[inline]
    pub fn begin(&mut self, id: u16, qos: u8, settles: Option<(SessionId, u64)>, message: Option<(MessageId, bool)>) {
        self.by_id.insert(id, Flight { awaited: if qos == 1 { Ack::Puback } else { Ack::Pubrec }, settles, message });
    }

    /// Whether the client has yet to acknowledge a message of this session.
    pub fn awaits(&self, session: SessionId) -> bool {
        self.by_id.values().any(|flight| flight.settles.is_some_and(|(own, _)| own == session))
    }

    /// Call once the sessions have closed, which makes every message's id durable.
    pub fn unfinished(&mut self) -> Exchanges {
        let mut released = Vec::new();
        for (id, flight) in self.by_id.iter().filter(|(_, flight)| flight.awaited == Ack::Pubcomp) {
            self.delivered.extend(flight.message.map(|(message, _)| message..message + 1));
            released.push(*id);
        }
        released.sort_unstable();
        Exchanges { received: Vec::new(), released, delivered: self.delivered.iter().cloned().collect() }
    }

    pub fn free_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id.max(OWN_IDS).checked_add(1).unwrap_or(OWN_IDS + 1);
            if !self.by_id.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }
}

impl Connection {
    /// At QoS 2 the queue keeps a message until PUBCOMP, since some clients hand it over only at PUBREL.
    #[inline]
    pub fn acknowledged(&mut self, kind: Ack, id: u16, code: u8) -> Result<(), Fault> {
        let (Flights { by_id: flights, delivered, .. }, refused) =
            (&mut self.outbound.flights, code >= code::UNSPECIFIED);
        if kind == Ack::Pubrec && !refused {
            let flight = flights.get_mut(&id).filter(|flight| flight.awaited != Ack::Puback);
            let code = if flight.is_some() { code::SUCCESS } else { code::ID_NOT_FOUND };
            flight.into_iter().for_each(|flight| flight.awaited = Ack::Pubcomp);
            self.dialect.put_ack(self.line.out.tail(), Ack::Pubrel, id, code);
            return Ok(());
        }
        // It may be for a message of an earlier connection.
        let Entry::Occupied(flight) = flights.entry(id) else { return Ok(()) };
        if flight.get().awaited != kind {
            return Ok(());
        }
        let Flight { settles, message, .. } = flight.remove();
        if flights.is_empty() {
            flights.shrink_to(8);
        }
        if let (Ack::Pubcomp, Some((message, true))) = (kind, message) {
            delivered.insert(message..message + 1);
            if let Some(oldest) = delivered.first().cloned().filter(|_| delivered.len() > MAX_DELIVERED_RANGES) {
                delivered.remove(oldest);
            }
        }
        if let Some((session, tag)) = settles {
            let outcome = if refused && kind != Ack::Pubcomp { Outcome::Reject } else { Outcome::Ack };
            self.line.client.session(session).settle(tag, false, outcome)?;
        }
        Ok(())
    }

    /// Goes on with the QoS 2 deliveries that an earlier connection left half done.
    pub fn release_again(&mut self, released: &[u16], delivered: Vec<Range<MessageId>>) {
        self.outbound.flights.delivered.extend(delivered);
        for &id in released {
            self.outbound.flights.by_id.insert(id, Flight { awaited: Ack::Pubcomp, settles: None, message: None });
            self.dialect.put_ack(self.line.out.tail(), Ack::Pubrel, id, code::SUCCESS);
        }
    }
}
