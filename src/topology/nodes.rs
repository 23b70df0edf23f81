//! Nodes: how they join, come and go, and leave for good.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::commands::DEFAULT_VHOST;
use super::records::{Draft, Record};
use super::{Destination, QueueDef, ShardDef, ShardKind, Target, Topology, VhostDef};
use crate::auth::{Permission, User};
use crate::error::{Result, refusal, refuse};
use crate::ids::{Incarnation, Name, NodeId, QueueId, ShardId, Zone};

/// More voters would slow every change, and add little safety.
const MAX_VOTERS: usize = 5;
const LOST_NAMES_KEPT: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDef {
    pub id: NodeId,
    pub name: Name,
    pub address: String,
    pub zone: Zone,
    /// `None` while the node is stopped, or given up for dead.
    pub stay: Option<Stay>,
    pub one_copy: ShardId,
    pub draining: bool,
    /// It votes in the topology's group.
    pub voter: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stay {
    pub incarnation: Incarnation,
    pub transient: ShardId,
}

/// A node that has left for good. Its id is never taken back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub id: NodeId,
    pub name: Name,
    /// The queues whose only copy went with it, and that were made anew, empty. Only the first few are named.
    pub lost_queues: u64,
    pub lost_names: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Membership {
    /// Creates the default vhost and the first user, once. Replicated shards wait for this many nodes.
    Found {
        user: User,
        nodes: u32,
    },
    /// A node that brings a known name and a new id has lost its disk, and replaces its old self.
    Join {
        node: NodeId,
        name: Name,
        address: String,
        zone: Zone,
    },
    /// Starts a new incarnation of a node, which ends its last.
    Register {
        node: NodeId,
        name: Name,
        address: String,
        zone: Zone,
    },
    /// The node has stopped, or has been silent for too long.
    End(Incarnation),
    Drain {
        node: NodeId,
        draining: bool,
    },
    /// Without `force`, it is refused if that would lose a queue.
    Remove {
        node: NodeId,
        force: bool,
    },
    /// A shard's voters are now those of this version of its plan.
    Placed {
        shard: ShardId,
        version: u32,
    },
    /// Only this node is left, with the data of these shards.
    Recover {
        node: NodeId,
        shards: BTreeSet<ShardId>,
    },
}

impl Topology {
    pub fn is_founded(&self) -> bool {
        self.counters.founders > 0
    }

    pub fn node_of(&self, incarnation: Incarnation) -> Option<(&NodeDef, Stay)> {
        self.nodes.values().find_map(|node| Some((node, node.stay.filter(|stay| stay.incarnation == incarnation)?)))
    }

    pub fn has_ended(&self, incarnation: Incarnation) -> bool {
        incarnation.0 <= self.counters.incarnations && self.node_of(incarnation).is_none()
    }

    fn node(&self, id: NodeId) -> Result<NodeDef> {
        self.nodes.get(&id).cloned().ok_or_else(|| refusal!(NotFound, "the node is not in the cluster"))
    }

    /// The shards that cannot outlive a node.
    fn only_on(&self, node: NodeId) -> Vec<ShardDef> {
        self.shards
            .values()
            .filter(|shard| shard.kind != ShardKind::Transient && shard.depends_on(node))
            .cloned()
            .collect()
    }

    pub fn queues_only_on(&self, node: NodeId) -> usize {
        self.only_on(node).iter().map(|shard| self.queues_in(shard.id).len()).sum()
    }

    fn check_not_last(&self, node: &NodeDef) -> Result<()> {
        if self.nodes.values().all(|other| other.id == node.id || other.draining) {
            refuse!(PreconditionFailed, "no other node can take the queues of {}", node.name);
        }
        Ok(())
    }
}

impl Draft {
    pub(super) fn membership(&mut self, command: Membership) -> Result<()> {
        match command {
            Membership::Found { .. } if self.is_founded() => {}
            Membership::Found { user, nodes } => {
                self.count(|counters| counters.founders = nodes);
                let permission = Permission::full(DEFAULT_VHOST.into(), user.name.clone());
                self.put(Record::User(user.into()));
                self.put_vhost(VhostDef {
                    name: DEFAULT_VHOST.into(),
                    description: "Default virtual host".into(),
                    ..VhostDef::default()
                });
                self.put(Record::Permission(permission.into()));
            }
            Membership::Join { node, .. } if self.removed.contains_key(&node) => {
                refuse!(NotFound, "the node has been removed")
            }
            Membership::Join { node, .. } if self.nodes.contains_key(&node) => {}
            Membership::Join { node: id, name, address, zone } => {
                let former = self.nodes.values().find(|known| known.name == name).cloned();
                let one_copy = self.add_shard(ShardKind::OneCopy, vec![id]);
                self.put(Record::Node(NodeDef {
                    id,
                    name,
                    address,
                    zone,
                    stay: None,
                    one_copy,
                    draining: false,
                    voter: false,
                }));
                former.into_iter().for_each(|former| self.remove_node(former, Some(id)));
                self.plan();
            }
            Membership::Register { node, name, address, zone } => {
                self.register(self.node(node)?, name, address, zone)?
            }
            Membership::End(incarnation) => {
                self.node_of(incarnation).map(|(node, _)| node.clone()).into_iter().for_each(|node| self.end(&node));
            }
            Membership::Drain { node, draining } => {
                let mut node = NodeDef { draining, ..self.node(node)? };
                if draining {
                    self.check_not_last(&node)?;
                } else if self.shards.get(&node.one_copy).is_none_or(|shard| shard.replicas != [node.id]) {
                    node.one_copy = self.add_shard(ShardKind::OneCopy, vec![node.id]);
                }
                self.put(Record::Node(node));
                self.plan();
            }
            Membership::Remove { node, force } => {
                let node = self.node(node)?;
                self.check_removable(&node, force)?;
                self.remove_node(node, None);
                self.plan();
            }
            Membership::Placed { shard, version } => self.placed(shard, version),
            Membership::Recover { node, shards } => self.recover(self.node(node)?, &shards),
        }
        Ok(())
    }

    fn register(&mut self, node: NodeDef, name: Name, address: String, zone: Zone) -> Result<()> {
        if self.nodes.values().any(|other| other.name == name && other.id != node.id) {
            refuse!(PreconditionFailed, "another node of the cluster is named {name}");
        }
        self.end(&node);
        if self.nodes.values().all(|node| node.stay.is_none()) {
            let before = (**self).clone();
            for vhost in before.vhosts.values() {
                let mut transient: Vec<_> =
                    vhost.exchanges.values().map(|exchange| &exchange.def).filter(|def| !def.durable).collect();
                transient.sort_by_key(|def| &def.name);
                transient.into_iter().for_each(|def| self.drop_exchange(def.clone()));
            }
        }
        let incarnation = Incarnation(self.count(|counters| counters.incarnations += 1).incarnations);
        let stay = Some(Stay { incarnation, transient: self.add_shard(ShardKind::Transient, vec![node.id]) });
        let has_moved = zone != node.zone;
        self.put(Record::Node(NodeDef { name, address, zone, stay, ..node }));
        if has_moved {
            self.plan();
        }
        Ok(())
    }

    /// Ends a node's incarnation, and with it the queues that are exclusive or not durable.
    fn end(&mut self, node: &NodeDef) {
        let Some(Stay { transient, .. }) = node.stay else { return };
        self.queues_in(transient).iter().for_each(|queue| self.delete_queue(queue.target.queue));
        self.remove(Record::Shard(self.shards[&transient].clone()));
        self.put(Record::Node(NodeDef { stay: None, ..node.clone() }));
    }

    fn check_removable(&self, node: &NodeDef, force: bool) -> Result<()> {
        self.check_not_last(node)?;
        let name = &node.name;
        if node.stay.is_some() && !(node.draining && self.replicas_on(node.id) == 0) {
            refuse!(PreconditionFailed, "{name} is running: drain it first");
        }
        let lost = self.queues_only_on(node.id);
        if lost > 0 && !force {
            refuse!(
                PreconditionFailed,
                "{name} has the only copy of {lost} queues: start and drain it, or force its removal and lose their messages"
            );
        }
        Ok(())
    }

    fn remove_node(&mut self, node: NodeDef, heir: Option<NodeId>) {
        self.end(&node);
        self.remove(Record::Node(node.clone()));
        let lost = self.only_on(node.id);
        for mut shard in self.shards.values().filter(|shard| shard.is_on(node.id)).cloned().collect::<Vec<_>>() {
            // Its place goes to its heir, so that no other replica has to move.
            let replicas =
                shard.replicas.iter().filter_map(|each| if *each == node.id { heir } else { Some(*each) }).collect();
            shard.plan(replicas);
            shard.leaving.retain(|each| *each != node.id);
            shard.leader = heir.filter(|_| shard.leader == node.id).unwrap_or(shard.leader);
            self.put(Record::Shard(shard));
        }
        let heir = heir.or_else(|| self.nodes.values().find(|node| !node.draining).map(|node| node.id));
        self.lose(&node, &lost, heir.expect("the last node is never removed"));
    }

    /// Drops shards whose data is gone, and makes their queues anew, so that bindings and publishers go on.
    fn lose(&mut self, node: &NodeDef, shards: &[ShardDef], heir: NodeId) {
        let mut removal = Removal { id: node.id, name: node.name.clone(), lost_queues: 0, lost_names: Vec::new() };
        for shard in shards {
            let queues = self.queues_in(shard.id);
            removal.lost_queues += queues.len() as u64;
            removal
                .lost_names
                .extend(queues.iter().take(LOST_NAMES_KEPT - removal.lost_names.len()).map(ToString::to_string));
            if !queues.is_empty() {
                let new = if shard.kind == ShardKind::OneCopy {
                    self.nodes[&heir].one_copy
                } else {
                    self.add_shard(shard.kind, vec![heir])
                };
                queues.iter().for_each(|queue| self.recreate(queue, new));
            }
            self.remove(Record::Shard(shard.clone()));
        }
        self.put(Record::Removal(removal));
    }

    /// It gets a new id, so that an acknowledgement for the old queue cannot settle a new message.
    fn recreate(&mut self, old: &std::sync::Arc<QueueDef>, shard: ShardId) {
        let bindings = self.vhosts[&old.vhost].bindings_to(&Destination::Queue(old.target));
        bindings.iter().for_each(|binding| self.remove(Record::Binding(binding.clone())));
        self.remove(Record::Queue(old.clone()));
        let target = Target { shard, queue: QueueId(self.count(|counters| counters.queues += 1).queues), ..old.target };
        self.put(Record::Queue(QueueDef { target, ..(**old).clone() }.into()));
        for binding in bindings {
            self.put(Record::Binding(
                super::Binding { destination: Destination::Queue(target), ..(*binding).clone() }.into(),
            ));
        }
    }

    fn recover(&mut self, mut node: NodeDef, held: &BTreeSet<ShardId>) {
        for shard in self.shards.values().filter(|shard| held.contains(&shard.id)).cloned().collect::<Vec<_>>() {
            let (replicas, version) = (vec![node.id], shard.version + 1);
            self.put(Record::Shard(ShardDef {
                leader: node.id,
                replicas,
                leaving: Vec::new(),
                founders: None,
                version,
                placed: true,
                ..shard
            }));
        }
        let missing =
            self.shards.values().filter(|shard| shard.kind != ShardKind::Transient && !held.contains(&shard.id));
        let mut missing: Vec<_> = missing.cloned().collect();
        if !held.contains(&node.one_copy) {
            node.one_copy = self.add_shard(ShardKind::OneCopy, vec![node.id]);
        }
        self.put(Record::Node(NodeDef { draining: false, ..node.clone() }));
        for other in self.nodes.values().filter(|other| other.id != node.id).cloned().collect::<Vec<_>>() {
            self.end(&other);
            self.remove(Record::Node(other.clone()));
            let lost: Vec<_> = missing.extract_if(.., |shard| shard.is_on(other.id)).collect();
            self.lose(&other, &lost, node.id);
        }
        self.count(|counters| counters.founders = 1);
        self.plan();
    }

    /// Draining nodes give up their votes, and the others keep theirs. Zones take turns.
    pub(super) fn plan_voters(&mut self) {
        let mut nodes: Vec<_> = self.nodes.values().cloned().collect();
        nodes.sort_by_key(|node| (node.draining, !node.voter, node.stay.is_none()));
        let (mut zones, mut voters) = (BTreeMap::new(), Vec::new());
        for node in nodes.iter().filter(|node| !node.draining) {
            let turn =
                node.zone.as_ref().map_or(1, |zone| *zones.entry(zone).and_modify(|turn| *turn += 1).or_insert(1));
            voters.push((turn, node.id));
        }
        voters.sort_by_key(|(turn, _)| *turn);
        voters.truncate(MAX_VOTERS);
        // Given three zones, none may hold half of the votes. The last voter's turn is the most that one holds.
        let can_lose_a_zone = voters.get(2).is_some_and(|(turn, _)| *turn == 1);
        while can_lose_a_zone && voters[voters.len() - 1].0 * 2 >= voters.len() {
            voters.pop();
        }
        for node in nodes {
            let voter = voters.iter().any(|(_, id)| *id == node.id);
            if voter != node.voter {
                self.put(Record::Node(NodeDef { voter, ..node }));
            }
        }
    }
}
