//! The topology of a lone node, from records and log entries of which any may be missing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;

use super::machine::Entry;
use super::records::{Change, Draft, Record};
use super::{Counters, Destination, NodeDef, QueueDef, ShardDef, ShardKind, Target, Topology, VhostDef};
use crate::ids::{Name, NodeId, QueueId, ShardId};
use crate::journal::Keyspace;
use crate::queue::Config;
use crate::storage::{Family, Op, record};

/// The vhost for messages whose queue is not known.
pub const LOST_AND_FOUND: &str = "lost+found";

pub struct Salvage {
    records: BTreeMap<Bytes, Record>,
}

pub struct Rebuilt {
    pub topology: Topology,
    /// Replace the stored records.
    pub writes: Vec<Op>,
    pub lost_bindings: usize,
    /// Those of a cluster, by vhost and name. They would send a member's old messages a second time.
    pub shovels_left_out: Vec<(Name, Name)>,
}

impl Salvage {
    /// An unbroken log says everything. Otherwise it can only continue the stored records, if those fit together.
    pub fn read(keys: &Keyspace) -> Self {
        let (mut records, mut next) = (BTreeMap::new(), 0);
        let applied = keys.last_applied().map(|id| id.index);
        let unbroken = keys.entries_left().zip(0..).take_while(|((index, _), place)| index == place).count() as u64;
        if unbroken <= applied.unwrap_or(0) || applied.is_none() && keys.entries_left().count() as u64 > unbroken {
            keys.scan(&[], &[u8::MAX], |key, value| {
                records.insert(Bytes::copy_from_slice(key), record::decode(value));
                true
            });
            next = applied.map_or(u64::MAX, |index| index + 1);
        }
        let Some(mut topology) = whole(&records) else { return Self { records } };
        let mut tickets = HashSet::new();
        let rest = keys.entries_left().filter(|(index, _)| *index >= next).zip(0..);
        for ((_, proposal), _) in rest.take_while(|((index, _), place)| index - next == *place) {
            let entry: Option<Entry> = proposal.map(|proposal| record::decode(&proposal.payload));
            let new = entry.filter(|(ticket, _)| ticket.is_none_or(|ticket| tickets.insert(ticket)));
            let after = new.and_then(|(_, command)| topology.after(command).ok());
            let Some((after, changes)) = after else { continue };
            topology = after;
            store(changes, &mut records);
        }
        Self { records }
    }

    pub fn nodes(&self) -> Vec<Name> {
        let name = |record: &Record| if let Record::Node(node) = record { Some(node.name.clone()) } else { None };
        self.records.values().filter_map(name).collect()
    }

    pub fn last_queue(&self) -> u64 {
        self.counters().queues
    }

    /// The stored counters may be older than the other records.
    fn counters(&self) -> Counters {
        self.records.values().fold(Counters::default(), |known, record| {
            let (queues, shards) = match record {
                Record::Counters(counters) => return *counters,
                Record::Shard(shard) => (0, shard.id.0),
                Record::Vhost(vhost) => (vhost.id.0, 0),
                Record::Queue(queue) => (queue.target.queue.0, queue.target.shard.0),
                _ => (0, 0),
            };
            Counters { queues: known.queues.max(queues), shards: known.shards.max(shards), ..known }
        })
    }

    /// `stored` has the queues that have messages. Those that the records do not name go to [`LOST_AND_FOUND`].
    /// Ids up to `last_queue` and `last_shard` may be in use.
    pub fn rebuild(
        self,
        keys: &Keyspace,
        stored: &BTreeMap<QueueId, ShardId>,
        (last_queue, last_shard): (QueueId, ShardId),
    ) -> Rebuilt {
        let (node, mut draft, mut lost_bindings) = (keys.storage.node_id(), Draft::of(&Topology::default()), 0);
        let known = self.counters();
        let (queues, shards) = (known.queues.max(last_queue.0), known.shards.max(last_shard.0));
        draft.count(|counters| *counters = Counters { queues, shards, founders: 1, ..known });
        let (mut transient, mut shovels_left_out, clustered) = (BTreeSet::new(), Vec::new(), self.nodes().len() > 1);
        for record in self.records.into_values() {
            match &record {
                Record::Counters(_) | Record::Node(_) | Record::Removal(_) | Record::Login(_) => {}
                Record::Shovel(shovel) if clustered => shovels_left_out.push(shovel.key.clone()),
                Record::Shard(shard) => draft.hold(node, shard.id, shard.kind),
                Record::Vhost(vhost) => {
                    // For its standard exchanges.
                    draft.put_vhost(VhostDef::clone(vhost));
                    draft.put(record);
                }
                Record::Queue(queue) if !queue.durable => _ = transient.insert(Destination::Queue(queue.target)),
                Record::Binding(binding) if transient.contains(&binding.destination) => {}
                _ => {
                    if let Record::Queue(queue) = &record {
                        draft.hold(node, queue.target.shard, queue.target.kind);
                    }
                    record.vhost().into_iter().for_each(|vhost| draft.need_vhost(vhost));
                    if draft.fits(&record) { draft.put(record) } else { lost_bindings += 1 }
                }
            }
        }
        for (&queue, &shard) in stored {
            draft.hold(node, shard, ShardKind::Replicated);
            if !queue.is_spool() && !queue.owner().is_delays() && !draft.queues.contains_key(&queue.owner()) {
                draft.adopt(queue.owner(), shard);
            }
        }
        draft.add_lone_node(node);

        let ((topology, changes), mut records) = (draft.finish(), BTreeMap::new());
        store(changes, &mut records);
        let wipe = Op::DeleteRange(Family::State, keys.within(&[]), keys.within(&[u8::MAX]));
        let puts = records.iter().map(|(key, record)| keys.put(key, record::encode(record)));
        Rebuilt { topology, writes: std::iter::once(wipe).chain(puts).collect(), lost_bindings, shovels_left_out }
    }
}

fn store(changes: Vec<Change>, records: &mut BTreeMap<Bytes, Record>) {
    for change in changes {
        match change {
            Change::Put(record) => records.insert(record.key(), record),
            Change::Remove(record) => records.remove(&record.key()),
        };
    }
}

/// `None` if some record lacks another.
fn whole(records: &BTreeMap<Bytes, Record>) -> Option<Topology> {
    let mut topology = Topology::default();
    for record in records.values() {
        topology.fits(record).then(|| topology.put(record.clone()))?;
    }
    let has_shards = |node: &NodeDef| {
        topology.shards.contains_key(&node.one_copy)
            && node.stay.is_none_or(|stay| topology.shards.contains_key(&stay.transient))
    };
    (records.is_empty() || topology.is_founded() && topology.nodes.values().all(has_shards)).then_some(topology)
}

impl Record {
    fn vhost(&self) -> Option<&Name> {
        match self {
            Self::Exchange(exchange) => Some(&exchange.vhost),
            Self::Queue(queue) => Some(&queue.vhost),
            Self::Binding(binding) => Some(&binding.vhost),
            Self::Policy(policy) => Some(&policy.vhost),
            Self::Shovel(shovel) => Some(&shovel.key.0),
            _ => None,
        }
    }
}

impl Topology {
    /// Whether what a record depends on is there.
    fn fits(&self, record: &Record) -> bool {
        let Some(vhost) = record.vhost() else { return true };
        self.vhosts.get(vhost).is_some_and(|vhost| match record {
            Record::Binding(binding) => {
                let leads_somewhere = match &binding.destination {
                    Destination::Queue(target) => self.queues.contains_key(&target.queue),
                    Destination::Exchange(name) => vhost.exchanges.contains_key(name),
                };
                leads_somewhere && vhost.exchanges.get(&binding.source).is_some_and(|from| from.check(binding).is_ok())
            }
            // A queue that was deleted may be back, beside a later one of its name.
            Record::Queue(queue) => !vhost.queues.contains_key(&queue.name),
            _ => true,
        })
    }
}

impl Draft {
    fn hold(&mut self, node: NodeId, id: ShardId, kind: ShardKind) {
        if kind != ShardKind::Transient && !self.shards.contains_key(&id) {
            let (replicas, leaving) = (vec![node], Vec::new());
            let shard =
                ShardDef { id, kind, replicas, leaving, leader: node, founders: None, version: 0, placed: true };
            self.put(Record::Shard(shard));
        }
    }

    fn need_vhost(&mut self, name: &str) {
        if !self.vhosts.contains_key(name) {
            self.put_vhost(VhostDef { name: name.into(), ..VhostDef::default() });
        }
    }

    fn adopt(&mut self, queue: QueueId, shard: ShardId) {
        self.need_vhost(LOST_AND_FOUND);
        let target =
            Target { shard, kind: self.shards[&shard].kind, priorities: Config::default().priorities(), queue };
        self.put(Record::Queue(
            QueueDef {
                vhost: LOST_AND_FOUND.into(),
                name: format!("queue-{}", queue.0).into(),
                target,
                durable: true,
                auto_delete: false,
                owner: None,
                arguments: Default::default(),
                policy: None,
            }
            .into(),
        ));
    }

    /// It gives its name and its address when it starts.
    fn add_lone_node(&mut self, id: NodeId) {
        let held = self.shards.values().find(|shard| shard.kind == ShardKind::OneCopy).map(|shard| shard.id);
        let one_copy = held.unwrap_or_else(|| self.add_shard(ShardKind::OneCopy, vec![id]));
        let (name, address) = (Name::from(""), String::new());
        self.put(Record::Node(NodeDef {
            id,
            name,
            address,
            zone: None,
            stay: None,
            one_copy,
            draining: false,
            voter: true,
        }));
        self.plan();
    }
}
