//! Routes messages of a spool by one version of the topology.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use smallvec::SmallVec;

use crate::broker::directives::{BLIND_COPIES, Directives};
use crate::broker::packer::{Class, Packer};
use crate::broker::session::resolve_reply_address;
use crate::ids::{QueueId, ShardId, VhostId};
use crate::message::{Message, Property, cycle};
use crate::queue::{Config, Delivery, Sender, parse_expiration};
use crate::shard::Forwarded;
use crate::shard::protocol::Append;
use crate::topology::{Envelope, Route, Topology, Vhost};

const SECONDS_BETWEEN_WARNINGS: u64 = 10;

type Shards = SmallVec<[ShardId; 2]>;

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
    /// By the shards that must store them first, so that one that is down holds up only its own.
    groups: BTreeMap<Shards, Forwarded>,
    warned: [bool; 4],
}

impl<'a> Round<'a> {
    pub fn new(topology: &'a Topology, source: QueueId, vhost: VhostId) -> Self {
        let config = topology.queues.get(&source).map(|queue| queue.config());
        let (route, packer, groups, warned) = Default::default();
        Self { topology, source, vhost, config, route, packer, groups, warned }
    }

    pub fn route(&mut self, delivery: &Delivery, held: &mut Vec<Delivery>) {
        let (Delivery { chunk, indexes, first, sender, .. }, mut holding) = (delivery, false);
        let declared = self.topology.queues.get(&self.source).and_then(|queue| self.topology.vhosts.get(&queue.vhost));
        let vhost = declared.or_else(|| self.topology.vhost_by_id(self.vhost));
        for ((index, id), message) in indexes.clone().zip(*first..).zip(chunk.messages(indexes.clone())) {
            self.route.targets.clear();
            let fate = match vhost {
                Some(vhost) => self.publish(vhost, *sender, message),
                None if self.topology.has_deleted(QueueId::delays(self.vhost)) => Fate::Dropped,
                None => Fate::Held,
            };
            self.warn(fate, vhost, &message);
            let was_holding = std::mem::replace(&mut holding, fate == Fate::Held);
            if holding {
                match held.last_mut().filter(|_| was_holding) {
                    Some(last) => last.indexes.end += 1,
                    None => held.push(Delivery { indexes: index..index + 1, first: id, ..delivery.clone() }),
                }
                continue;
            }
            let mut shards: Shards = self.route.targets.iter().map(|target| target.shard).collect();
            shards.dedup();
            let group = self.groups.entry(shards).or_default();
            group.ids.insert(id..id + 1);
            group.bytes += chunk.stored_bytes(index..index + 1);
            group.dropped += u64::from(fate == Fate::Dropped);
            group.cyclic += u64::from(fate == Fate::Cyclic);
        }
    }

    fn publish(&mut self, vhost: &Vhost, sender: Sender, message: Message<'_>) -> Fate {
        // A policy may have put right the exchange that a held letter was addressed to.
        let current = self.config.as_ref().and_then(|config| config.dead_letter_exchange.as_deref());
        let exchange = vhost.exchanges.get(&*String::from_utf8_lossy(message.exchange));
        let Some(exchange) = exchange.or_else(|| vhost.exchanges.get(current?)) else {
            return if current.is_some() { Fate::Held } else { Fate::Dropped };
        };
        let properties = message.read_properties();
        let Directives { copies, blind, .. } = Directives::read(properties.headers).unwrap_or_default();
        let key = String::from_utf8_lossy(message.routing_key);
        let copies = copies.into_iter().filter(|_| sender != Sender::DeadLetter { rekeyed: true });
        let keys: SmallVec<[&str; 4]> = std::iter::once(&*key).chain(copies).collect();
        let envelope = Envelope { keys: &keys, headers: properties.headers, properties: message.properties };
        vhost.route(exchange, &envelope, &mut self.route);
        if exchange.def.name.is_empty() {
            let replies = keys.iter().filter_map(|key| resolve_reply_address(key, self.topology));
            replies.for_each(|target| self.route.add(target));
        }
        let routed = self.route.targets.len();
        if routed == 0 {
            let holds = self.config.as_ref().is_some_and(|config| config.holds_unroutable);
            return if holds { Fate::Held } else { Fate::Dropped };
        }
        if sender.is_dead_letter() {
            for visited in cycle(properties.headers).filter_map(|name| vhost.queues.get(name)) {
                self.route.targets.retain(|target| *target != visited.target);
            }
        }
        let revealed = blind.then(|| {
            let headers = properties.headers.without(&[BLIND_COPIES]);
            message.properties_with(&[(Property::Headers, Some(headers.view().entries()))])
        });
        let (exchange, encoded) = (exchange.def.name.as_bytes(), revealed.as_deref().unwrap_or(message.properties));
        let expiration = properties.expiration.and_then(|text| parse_expiration(text).ok());
        let class = Class { persistent: properties.persistent, priority: properties.priority, expiration, sender };
        self.packer.add(&Message { exchange, properties: encoded, ..message }, class, &self.route.targets, false);
        if self.route.targets.len() < routed { Fate::Cyclic } else { Fate::Routed }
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

    pub fn finish(self) -> (BTreeMap<ShardId, Vec<Append>>, BTreeMap<Shards, Forwarded>) {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        self.packer.finish().for_each(|(append, source)| batches.entry(source.shard).or_default().push(append));
        (batches, self.groups)
    }
}
