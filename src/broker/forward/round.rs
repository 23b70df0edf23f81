//! Routes messages of a spool by one version of the topology.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use rangemap::RangeMap;
use smallvec::SmallVec;

use super::flights::{Course, Flights};
use super::held::Held;
use crate::broker::directives::Directives;
use crate::broker::packer::{Class, Packer};
use crate::broker::session::resolve_reply_address;
use crate::ids::{QueueId, ShardId, VhostId};
use crate::message::{Message, cycle};
use crate::queue::{Config, Delivery, Sender, Shards};
use crate::shard::Forwarded;
use crate::shard::protocol::Append;
use crate::topology::{DecidedBy, Envelope, Exchange, Route, Topology, Vhost};

const SECONDS_BETWEEN_WARNINGS: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Routed,
    Held,
    Dropped,
    /// Left out of at least one queue, where it would have gone round for ever.
    Cyclic,
}

pub struct Round<'a> {
    topology: &'a Topology,
    source: QueueId,
    vhost: VhostId,
    /// `None` for delayed messages, and once the source is deleted.
    config: Option<Config>,
    route: Route,
    packer: Packer,
    groups: BTreeMap<Course, Forwarded>,
    warned: [bool; 4],
}

impl<'a> Round<'a> {
    pub fn new(topology: &'a Topology, source: QueueId, vhost: VhostId) -> Self {
        let config = topology.queues.get(&source).map(|queue| queue.config());
        let (route, packer, groups, warned) = Default::default();
        Self { topology, source, vhost, config, route, packer, groups, warned }
    }

    fn vhost(&self) -> Option<&'a Vhost> {
        let declared = self.topology.queues.get(&self.source).and_then(|queue| self.topology.vhosts.get(&queue.vhost));
        declared.or_else(|| self.topology.vhost_by_id(self.vhost))
    }

    pub fn route(&mut self, delivery: &Delivery, served: &RangeMap<u32, Shards>, flights: &Flights, held: &mut Held) {
        let (&Delivery { ref chunk, ref indexes, first, sender, .. }, vhost) = (delivery, self.vhost());
        for ((index, id), message) in indexes.clone().zip(first..).zip(chunk.messages(indexes.clone())) {
            let (fate, exchange) = self.find_targets(vhost, sender, &message);
            self.warn(fate, vhost, &message);
            let (mut course, served) = (Course::default(), served.get(&index));
            self.route.targets.retain(|target| {
                let wanted = served.is_none_or(|served| !served.contains(&target.shard));
                let late = flights.is_late(target.shard);
                let shards = if late { &mut course.owed } else { &mut course.awaited };
                shards.extend((wanted && shards.last() != Some(&target.shard)).then_some(target.shard));
                wanted && !late
            });
            if let Some(exchange) = exchange.filter(|_| !self.route.targets.is_empty()) {
                let message = Message { exchange: exchange.def.name.as_bytes(), ..message };
                self.packer.add(&message, Class::of(&message, sender), &self.route.targets, false);
            }
            held.owe(&course.owed, id);
            if fate == Fate::Held {
                let key = exchange.map(|_| message.routing_key);
                let by_address = exchange.is_none() || self.route.decided_by != DecidedBy::Message;
                held.lack_route(id, by_address.then_some((message.exchange, key)));
            }
            course.held = fate == Fate::Held || !course.owed.is_empty();
            let group = self.groups.entry(course).or_insert_with_key(|course| Forwarded {
                held: course.held.then(|| course.awaited.clone()),
                ..Forwarded::default()
            });
            group.ids.insert(id..id + 1);
            group.bytes += chunk.stored_bytes(index..index + 1);
            group.dropped += u64::from(fate == Fate::Dropped);
            group.cyclic += u64::from(fate == Fate::Cyclic && group.held.is_none());
        }
    }

    /// Whether a message with this address still has no route. With no key, the exchange's existence is news enough.
    pub fn would_hold(&mut self, exchange: &[u8], key: Option<&[u8]>) -> bool {
        let message = Message { exchange, routing_key: key.unwrap_or_default(), properties: &[0, 0], body: &[] };
        let (fate, exchange) = self.find_targets(self.vhost(), Sender::Delay, &message);
        fate == Fate::Held && (key.is_some() || exchange.is_none())
    }

    /// Leaves the targets in `self.route`.
    fn find_targets(
        &mut self,
        vhost: Option<&'a Vhost>,
        sender: Sender,
        message: &Message<'_>,
    ) -> (Fate, Option<&'a Exchange>) {
        self.route.targets.clear();
        let Some(vhost) = vhost else {
            let deleted = self.topology.has_deleted(QueueId::delays(self.vhost));
            return (if deleted { Fate::Dropped } else { Fate::Held }, None);
        };
        // A policy may have put right the exchange that a held letter was addressed to.
        let current = self.config.as_ref().and_then(|config| config.dead_letter_exchange.as_deref());
        let exchange = vhost.exchanges.get(&*String::from_utf8_lossy(message.exchange));
        let Some(exchange) = exchange.or_else(|| vhost.exchanges.get(current?)) else {
            return (if current.is_some() { Fate::Held } else { Fate::Dropped }, None);
        };
        let headers = message.read_properties().headers;
        let Directives { copies, .. } = Directives::read(headers).unwrap_or_default();
        let key = String::from_utf8_lossy(message.routing_key);
        let copies = copies.into_iter().filter(|_| sender != Sender::DeadLetter { rekeyed: true });
        let keys: SmallVec<[&str; 4]> = std::iter::once(&*key).chain(copies).collect();
        vhost.route(exchange, &Envelope { keys: &keys, headers, properties: message.properties }, &mut self.route);
        if keys.len() > 1 {
            self.route.decided_by = DecidedBy::Message;
        }
        if exchange.def.name.is_empty() {
            let replies = keys.iter().filter_map(|key| resolve_reply_address(key, self.topology));
            replies.for_each(|target| self.route.add(target));
        }
        let routed = self.route.targets.len();
        if sender.is_dead_letter() {
            for visited in cycle(headers).filter_map(|name| vhost.queues.get(name)) {
                self.route.targets.retain(|target| *target != visited.target);
            }
        }
        let fate = match routed {
            0 if self.config.as_ref().is_some_and(|config| config.holds_unroutable) => Fate::Held,
            0 => Fate::Dropped,
            _ if self.route.targets.len() < routed => Fate::Cyclic,
            _ => Fate::Routed,
        };
        (fate, Some(exchange))
    }

    fn warn(&mut self, fate: Fate, vhost: Option<&Vhost>, message: &Message<'_>) {
        static LAST: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
        let what = match fate {
            Fate::Routed => return,
            Fate::Held => "are held until their exchange exists and routes them",
            Fate::Dropped => "are dropped, because they are routed nowhere",
            Fate::Cyclic => "are dropped, because they go round in a cycle that no client takes part in",
        };
        let Some(vhost) = vhost.filter(|_| !std::mem::replace(&mut self.warned[fate as usize], true)) else { return };
        let period = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / SECONDS_BETWEEN_WARNINGS;
        if LAST[fate as usize].swap(period, Relaxed) != period {
            let (exchange, key) =
                (String::from_utf8_lossy(message.exchange), String::from_utf8_lossy(message.routing_key));
            let subject = match &self.config {
                Some(config) => format!("dead letters of queue {:?}", config.name),
                None if self.source.is_delays() => "delayed messages".into(),
                None => "dead letters of a deleted queue".into(),
            };
            tracing::warn!(vhost = ?vhost.def.name, ?exchange, ?key, "{subject} {what}");
        }
    }

    pub fn finish(self) -> (BTreeMap<ShardId, Vec<Append>>, BTreeMap<Course, Forwarded>) {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        self.packer.finish().for_each(|(append, source)| batches.entry(source.shard).or_default().push(append));
        (batches, self.groups)
    }
}
