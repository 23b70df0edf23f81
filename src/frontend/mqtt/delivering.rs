//! The messages that a client is sent, within its Receive Maximum.

use std::borrow::Cow;
use std::collections::VecDeque;

use mqtt_proto::v5::UserProperty;

use super::connection::{Connection, OWN};
use super::flights::{Flights, packet_id};
use super::greeting::Greetings;
use super::outgoing::Outgoing;
use super::subscriptions::{Grant, Work};
use crate::address::{self, PREFIX};
use crate::broker::Source;
use crate::error::Result;
use crate::ids::SessionId;
use crate::message::mqtt::{self, EXCHANGE, View};
use crate::message::{Message, TableRef};
use crate::queue::{Delivery, Outcome};
use crate::shard::wall_clock;

/// A delivery, less the messages that have been sent.
struct Parcel {
    session: SessionId,
    tag: u64,
    delivery: Delivery,
}

#[derive(Default)]
pub struct Outbound {
    /// The consumers' prefetch limits and windows bound it.
    pending: VecDeque<Parcel>,
    pub flights: Flights,
    pub greetings: Option<Box<Greetings>>,
    pub aliases: Vec<Box<str>>,
}

impl Outbound {
    pub fn add(&mut self, session: SessionId, tag: u64, delivery: Delivery) {
        self.pending.push_back(Parcel { session, tag, delivery });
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

    pub fn has_room(&self, qos: u8) -> bool {
        qos == 0 || self.outbound.flights.count() < self.terms.window.into()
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
    pub fn properties_of<'a>(&self, view: &View<'a>) -> Cow<'a, [u8]> {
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
        if !self.has_room(qos) || qos > 0 && is_own && self.outbound.flights.has(packet_id(first)) {
            return Ok(false);
        }
        if is_own && qos == 2 && delivery.redelivered && self.outbound.flights.was_delivered(first) {
            return settle(self, Outcome::Ack).map(|()| true);
        }
        let id = match qos {
            0 => 0,
            _ if is_own => packet_id(first),
            _ => self.outbound.flights.free_id(),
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

    /// Gives back what a consumer that has ended was delivered, and the client has not been sent.
    pub fn return_unsent(&mut self, session: SessionId) {
        for Parcel { tag, delivery, .. } in self.outbound.pending.iter().filter(|parcel| parcel.session == session) {
            let tags = *tag..tag + delivery.indexes.len() as u64;
            _ = self.line.client.session(session).settle_range(tags, Outcome::Undo, TableRef::default());
        }
        self.outbound.pending.retain(|parcel| parcel.session != session);
    }
}
