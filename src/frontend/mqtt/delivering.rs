//! The messages that a client is sent, within its Receive Maximum, and its acknowledgements of them.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use mqtt_proto::v5::{PropertyId, UserProperty};
use rangemap::RangeSet;

use super::codec::{Ack, Fault, MAX_REMAINING_BYTES, PUBLISH, code};
use super::connection::{Connection, OWN};
use super::subscribing::{Grant, Work};
use crate::address::{self, PREFIX};
use crate::broker::{Exchanges, RetainedPage, Source};
use crate::error::Result;
use crate::frontend::output::SPLICE_BYTES;
use crate::ids::{Name, SessionId};
use crate::message::mqtt::{self, EXCHANGE, View, put_length};
use crate::message::{Chunk, Message, TableRef};
use crate::queue::{Delivery, MessageId, Outcome};
use crate::shard::shelf::ShelfKey;
use crate::shard::wall_clock;

/// Messages of the session's own queue get the packet ids up to this one, and all others those above it.
const OWN_IDS: u16 = 1 << 15;
/// More retained messages are read only while less than this waits for the socket.
const GREETING_BYTES: usize = 64 << 10;
const MAX_DELIVERED_RANGES: usize = 64;

/// It follows from the message, so that a redelivery has the same one even after its node has died [MQTT-4.4.0-1].
fn packet_id(message: MessageId) -> u16 {
    (message % u64::from(OWN_IDS)) as u16 + 1
}

/// A delivery, less the messages that have been sent.
struct Parcel {
    session: SessionId,
    tag: u64,
    delivery: Delivery,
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

/// Sending the retained messages of new subscriptions. Other messages wait, since they are newer.
#[derive(Default)]
struct Greetings {
    waiting: BTreeSet<Name>,
    current: Option<Name>,
    reading: bool,
    /// With the index of the first message that has not been sent.
    page: Option<(Chunk, u32)>,
    next: Option<ShelfKey>,
}

#[derive(Default)]
pub struct Outbound {
    /// The consumers' prefetch limits and windows bound it.
    pending: VecDeque<Parcel>,
    flights: HashMap<u16, Flight>,
    greetings: Option<Box<Greetings>>,
    /// QoS 2 messages of the own queue that the client has had. A failover may bring them again.
    delivered: RangeSet<MessageId>,
    aliases: Vec<Box<str>>,
    last_id: u16,
}

/// A PUBLISH that is about to be written.
struct Outgoing<'a> {
    view: &'a View<'a>,
    /// It holds the message.
    chunk: &'a Chunk,
    topic: &'a str,
    grant: Grant,
    retain: bool,
    dup: bool,
    id: u16,
    properties: Cow<'a, [u8]>,
}

impl Outbound {
    pub fn add(&mut self, session: SessionId, tag: u64, delivery: Delivery) {
        self.pending.push_back(Parcel { session, tag, delivery });
    }

    pub fn greet(&mut self, filter: Name) {
        self.greetings.get_or_insert_default().waiting.insert(filter);
    }

    pub fn cancel_greeting(&mut self, filter: &str) {
        self.greetings.iter_mut().for_each(|greetings| _ = greetings.waiting.remove(filter));
    }

    pub fn add_retained(&mut self, RetainedPage { messages, next }: RetainedPage) {
        if let Some(greetings) = &mut self.greetings {
            (greetings.page, greetings.next, greetings.reading) = (Some((messages, 0)), next, false);
        }
    }

    /// Whether the client has yet to acknowledge a message of this session.
    pub fn awaits(&self, session: SessionId) -> bool {
        self.flights.values().any(|flight| flight.settles.is_some_and(|(own, _)| own == session))
    }

    /// Call once the sessions have closed, which makes every message's id durable.
    ///
    /// Only a message of the own queue comes again under its packet id. The id of any other is released even without
    /// a PUBREC, since a client that kept it would take a later message for a repeat, and drop it.
    pub fn unfinished(&mut self) -> Exchanges {
        let mut released = Vec::new();
        let is_over = |flight: &Flight| {
            flight.awaited == Ack::Pubcomp || flight.awaited == Ack::Pubrec && flight.message.is_none()
        };
        for (id, flight) in self.flights.iter().filter(|(_, flight)| is_over(flight)) {
            self.delivered.extend(flight.message.map(|(message, _)| message..message + 1));
            released.push(*id);
        }
        released.sort_unstable();
        Exchanges { received: Vec::new(), released, delivered: self.delivered.iter().cloned().collect() }
    }

    fn free_id(&mut self) -> u16 {
        if self.last_id == 0 {
            // A client may remember ids from a connection whose node has died.
            self.last_id = rand::random_range(OWN_IDS..=u16::MAX);
        }
        loop {
            self.last_id = self.last_id.checked_add(1).unwrap_or(OWN_IDS + 1);
            if !self.flights.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }
}

/// FluxMQ's user properties take the place of any of those names.
fn with_position(properties: &[u8], Work { queue, group, .. }: &Work, offset: u64) -> Vec<u8> {
    let position = [
        ("message-id", format!("{queue}:{offset}")),
        ("group-id", group.to_string()),
        ("queue", queue.to_string()),
        ("offset", offset.to_string()),
    ];
    let mut properties = mqtt::decode(properties);
    properties.user_properties.retain(|each| position.iter().all(|(name, _)| *each.name != **name));
    properties
        .user_properties
        .extend(position.map(|(name, value)| UserProperty { name: name.into(), value: value.into() }));
    mqtt::encode(&properties)
}

/// One that the subscription's filter matches, however the message came to the queue.
fn put_queue_topic(topic: &mut String, queue: &str, message: &Message<'_>) {
    let key = String::from_utf8_lossy(address::key_of(message.exchange, message.routing_key));
    topic.extend([PREFIX, queue, if key.is_empty() { "" } else { "/" }]);
    topic.extend(key.chars().map(mqtt::topic_letter));
}

impl Connection {
    /// Sends what the client has room for.
    #[inline]
    pub fn pump(&mut self) {
        if self.outbound.pending.is_empty() && self.outbound.greetings.is_none() {
            return;
        }
        let (before, mut topic) = (self.line.out.added(), String::new());
        let sent =
            self.send_greetings(&mut topic).and_then(|done| if done { self.send_pending(&mut topic) } else { Ok(()) });
        sent.unwrap_or_else(|error| self.line.fail(error));
        self.line.delivered_bytes += self.line.out.added() - before;
        if self.line.out.is_empty() {
            // No write will follow messages that nobody wanted.
            self.widen_windows();
        }
    }

    /// Call when the socket has taken everything.
    pub fn widen_windows(&mut self) {
        let pending = &self.outbound.pending;
        self.line.client.sent(|session| pending.iter().all(|parcel| parcel.session != session));
    }

    fn has_room(&self, qos: u8) -> bool {
        qos == 0 || self.outbound.flights.len() < self.terms.window.into()
    }

    /// Returns whether all have been sent.
    fn send_greetings(&mut self, topic: &mut String) -> Result<bool> {
        let Some(mut greetings) = self.outbound.greetings.take() else { return Ok(true) };
        while !greetings.reading {
            let subscription = greetings.current.as_ref().and_then(|filter| self.subscriptions.own(filter)).cloned();
            if let Some((subscription, (chunk, start))) = subscription.as_ref().zip(greetings.page.as_mut()) {
                for message in chunk.messages(*start..chunk.count()) {
                    let (view, mut grant) = (View::of(message), Grant::default().with(subscription));
                    grant.qos = grant.qos.min(view.qos());
                    if !self.has_room(grant.qos) {
                        break;
                    }
                    *start += 1;
                    if subscription.no_local && view.extras().publisher == Some(&self.terms.client_id) {
                        continue;
                    }
                    topic.clear();
                    view.put_topic(topic);
                    let (id, properties) =
                        (if grant.qos > 0 { self.outbound.free_id() } else { 0 }, self.properties_of(&view));
                    let outgoing =
                        Outgoing { view: &view, chunk, topic, grant, retain: true, dup: false, id, properties };
                    self.send(outgoing, None, None);
                }
                if *start < chunk.count() {
                    break;
                }
            }
            greetings.page = None;
            if subscription.is_none() || greetings.next.is_none() {
                (greetings.current, greetings.next) = (None, None);
                if greetings.waiting.is_empty() {
                    return Ok(true);
                }
            }
            if self.line.out.added() > GREETING_BYTES {
                break;
            }
            greetings.current = greetings.current.take().or_else(|| greetings.waiting.pop_first());
            self.line.client.find_retained(greetings.current.clone().unwrap_or_default(), greetings.next.take())?;
            greetings.reading = true;
        }
        self.outbound.greetings = Some(greetings);
        Ok(false)
    }

    fn send_pending(&mut self, topic: &mut String) -> Result<()> {
        while let Some(mut parcel) = self.outbound.pending.pop_front() {
            let chunk = parcel.delivery.chunk.clone();
            for message in chunk.messages(parcel.delivery.indexes.clone()) {
                topic.clear();
                if !self.offer(&parcel, message, topic)? {
                    self.outbound.pending.push_front(parcel);
                    return Ok(());
                }
                parcel.tag += 1;
                parcel.delivery.first += 1;
                parcel.delivery.indexes.start += 1;
            }
        }
        self.outbound.pending.shrink_to_fit();
        Ok(())
    }

    /// Writes the topic, and finds out how the client wants the message, if at all. A binding matches more than its
    /// filter does, and a queue may hold messages from before an UNSUBSCRIBE.
    #[inline]
    fn grant(
        &mut self,
        session: SessionId,
        message: &Message<'_>,
        view: &View<'_>,
        topic: &mut String,
    ) -> Option<Grant> {
        let feed = self.subscriptions.feeds.iter().find(|feed| feed.session == session);
        if let Some((feed, work)) = feed.and_then(|feed| Some((feed, feed.work.as_ref()?))) {
            // A worker acknowledges every message, whatever its publisher asked for.
            put_queue_topic(topic, &work.queue, message);
            return Some(Grant::default().with(&feed.subscription));
        }
        view.put_topic(topic);
        let is_routed_by_topic = message.exchange == EXCHANGE.as_bytes();
        let grant = match feed.map(|feed| (&feed.subscription, Source::of(&feed.subscription.filter))) {
            Some((_, Source::Shared(filter))) if is_routed_by_topic && !mqtt::matches(filter, topic) => None,
            Some((subscription, _)) => Some(Grant::default().with(subscription)),
            None => (self.subscriptions.grant(topic, view.extras().publisher == Some(&self.terms.client_id)))
                .or_else(|| (!is_routed_by_topic).then(|| Grant { qos: 1, ..Grant::default() })),
        };
        let grant = grant.filter(|_| view.expires().is_none_or(|expires| expires > wall_clock()))?;
        Some(Grant { qos: grant.qos.min(view.qos()), ..grant })
    }

    #[inline]
    fn properties_of<'a>(&self, view: &View<'a>) -> Cow<'a, [u8]> {
        if self.dialect.is_v5 { view.properties() } else { Cow::default() }
    }

    /// Sends or settles the first message of a parcel. Returns false if it has to wait.
    #[inline]
    fn offer(
        &mut self,
        Parcel { session, tag, delivery }: &Parcel,
        message: Message<'_>,
        topic: &mut String,
    ) -> Result<bool> {
        let (view, session, tag, first) = (View::of(message), *session, *tag, delivery.first);
        let settle =
            |connection: &mut Self, outcome| connection.line.client.session(session).settle(tag, false, outcome);
        let Some(grant) = self.grant(session, &message, &view, topic) else {
            return settle(self, Outcome::Ack).map(|()| true);
        };
        let (qos, is_own) = (grant.qos, session == OWN);
        if !self.has_room(qos) || qos > 0 && is_own && self.outbound.flights.contains_key(&packet_id(first)) {
            return Ok(false);
        }
        if is_own && qos == 2 && delivery.redelivered && self.outbound.delivered.contains(&first) {
            return settle(self, Outcome::Ack).map(|()| true);
        }
        let id = match qos {
            0 => 0,
            _ if is_own => packet_id(first),
            _ => self.outbound.free_id(),
        };
        let (mut properties, offset, is_v5) =
            (self.properties_of(&view), delivery.offset().unwrap_or(first), self.dialect.is_v5);
        let work = self.subscriptions.feed(session).and_then(|feed| feed.work.as_ref()).filter(|_| is_v5);
        let by_topic = work.is_some_and(|work| work.unsettled.is_some());
        if let Some(work) = work {
            properties = with_position(&properties, work, offset).into();
        }
        let (retain, dup) = (grant.retain_as_published && view.extras().retain, delivery.redelivered && qos > 0);
        let outgoing = Outgoing { view: &view, chunk: &delivery.chunk, topic, grant, retain, dup, id, properties };
        if !self.send(outgoing, (!by_topic).then_some((session, tag)), is_own.then_some((first, delivery.committed))) {
            // As in RabbitMQ, one that is too large for the client is dead-lettered.
            settle(self, Outcome::Reject)?;
        } else if by_topic {
            let work = self.subscriptions.feed(session).and_then(|feed| feed.work.as_mut()?.unsettled.as_mut());
            work.into_iter().for_each(|unsettled| _ = unsettled.insert(offset, tag));
        } else if qos == 0 {
            settle(self, Outcome::Ack)?;
        }
        Ok(true)
    }

    /// Returns false if the packet is larger than the client takes [MQTT-3.1.2-25].
    #[inline]
    fn send(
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
            let awaited = if qos == 1 { Ack::Puback } else { Ack::Pubrec };
            self.outbound.flights.insert(id, Flight { awaited, settles, message });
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

    /// At QoS 2 the queue keeps a message until PUBCOMP, since some clients hand it over only at PUBREL.
    #[inline]
    pub fn acknowledged(&mut self, kind: Ack, id: u16, code: u8) -> Result<(), Fault> {
        let (Outbound { flights, delivered, .. }, refused) = (&mut self.outbound, code >= code::UNSPECIFIED);
        if kind == Ack::Pubrec && !refused {
            let flight = flights.get_mut(&id).filter(|flight| flight.awaited != Ack::Puback);
            let code = if flight.is_some() { code::SUCCESS } else { code::ID_NOT_FOUND };
            flight.into_iter().for_each(|flight| flight.awaited = Ack::Pubcomp);
            self.dialect.put_ack(self.line.out.tail(), Ack::Pubrel, id, code);
            return Ok(());
        }
        // It may be for a message of an earlier connection.
        let std::collections::hash_map::Entry::Occupied(flight) = flights.entry(id) else { return Ok(()) };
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
        self.outbound.delivered.extend(delivered);
        for &id in released {
            self.outbound.flights.insert(id, Flight { awaited: Ack::Pubcomp, settles: None, message: None });
            self.dialect.put_ack(self.line.out.tail(), Ack::Pubrel, id, code::SUCCESS);
        }
    }

    /// A shared message that this client has received must not go to another.
    pub fn settle_released(&mut self) {
        let released = self.outbound.flights.values().filter(|flight| flight.awaited == Ack::Pubcomp);
        for (session, tag) in released.filter_map(|flight| flight.settles).filter(|(session, _)| *session != OWN) {
            _ = self.line.client.session(session).settle(tag, false, Outcome::Ack);
        }
    }

    /// Gives back what a consumer that has ended was delivered, and the client has not been sent.
    pub fn return_unsent(&mut self, session: SessionId) {
        for Parcel { tag, delivery, .. } in self.outbound.pending.iter().filter(|parcel| parcel.session == session) {
            let tags = *tag..tag + delivery.indexes.len() as u64;
            _ = self.line.client.session(session).settle_range(tags, Outcome::Undo, TableRef::default());
        }
        self.outbound.pending.retain(|parcel| parcel.session != session);
    }
}
