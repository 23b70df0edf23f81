//! Where shards and queues go. This is only the plan: each shard's leader moves its replicas to match.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{Draft, Record};
use super::{QueueDef, ShardKind, Topology};
use crate::error::{Result, refusal};
use crate::ids::{ClientId, GroupId, Name, NodeId, QueueId, ShardId};

const REPLICAS: usize = 3;
/// Enough to spread evenly over one, two, three or six nodes.
const MIN_REPLICATED_SHARDS: usize = 6;
const SHARDS_PER_NODE: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardDef {
    pub id: ShardId,
    pub kind: ShardKind,
    /// The nodes that should be its voters.
    pub replicas: Vec<NodeId>,
    /// Nodes that may still be members. They keep their data until the plan is carried out.
    pub leaving: Vec<NodeId>,
    /// The replica that should lead it.
    pub leader: NodeId,
    /// Its first voters, until they have elected a leader. The first of them founds the group.
    pub founders: Option<Vec<NodeId>>,
    /// Counts the changes of `replicas`.
    pub version: u32,
    /// The voters are `replicas`.
    pub placed: bool,
}

impl ShardDef {
    pub fn is_on(&self, node: NodeId) -> bool {
        self.replicas.contains(&node) || self.leaving.contains(&node)
    }

    /// Whether it may have no other copy than this node's, or cannot be founded without it.
    pub fn depends_on(&self, node: NodeId) -> bool {
        match (&self.founders, self.kind) {
            (Some(founders), _) => founders[0] == node || founders.len() == 2 && founders[1] == node,
            (None, ShardKind::Replicated) => false,
            (None, _) => *self.leaving.first().unwrap_or(&self.replicas[0]) == node,
        }
    }

    pub(super) fn plan(&mut self, replicas: Vec<NodeId>) {
        if replicas != self.replicas {
            self.leaving.append(&mut self.replicas);
            self.leaving.retain(|node| !replicas.contains(node));
            (self.replicas, self.version, self.placed) = (replicas, self.version + 1, false);
        }
    }
}

impl Topology {
    /// Whether the cluster's first replicated shards exist, so that it can take clients.
    pub fn is_formed(&self) -> bool {
        self.open_shards().count() >= MIN_REPLICATED_SHARDS
    }

    /// The number of nodes that it was formed with.
    pub fn founders(&self) -> usize {
        self.counters.founders as usize
    }

    fn open_shards(&self) -> impl Iterator<Item = &ShardDef> {
        self.shards.values().filter(|shard| shard.kind == ShardKind::Replicated && shard.founders.is_none())
    }

    /// The shard that keeps MQTT's sessions and retained messages. It changes only if that shard is lost for good.
    pub fn shelf_shard(&self) -> ShardId {
        self.shards.values().find(|shard| shard.kind == ShardKind::Replicated).map(|shard| shard.id).unwrap_or_default()
    }

    pub fn has_deleted_shard(&self, shard: ShardId) -> bool {
        shard.0 <= self.counters.shards && !self.shards.contains_key(&shard)
    }

    /// The durable shards that a node has, or is about to have.
    pub fn replicas_on(&self, node: NodeId) -> usize {
        self.shards.values().filter(|shard| shard.kind != ShardKind::Transient && shard.is_on(node)).count()
    }

    pub fn queues_in(&self, shard: ShardId) -> Vec<Arc<QueueDef>> {
        self.queues.values().filter(|queue| queue.target.shard == shard).cloned().collect()
    }

    /// Picks the shard for a queue that `client` declares. It stays there for good.
    pub(super) fn place(
        &self,
        kind: ShardKind,
        queue: QueueId,
        client: ClientId,
        client_local: bool,
    ) -> Result<ShardId> {
        let cut_off = || refusal!(ConnectionForced, "this node was cut off from its cluster");
        let (node, stay) = self.node_of(client.incarnation()).ok_or_else(cut_off)?;
        let mut choices: Vec<_> = match kind {
            ShardKind::Transient => vec![stay.transient],
            ShardKind::OneCopy if node.draining => self
                .nodes
                .values()
                .filter(|node| !node.draining && node.stay.is_some())
                .map(|node| node.one_copy)
                .collect(),
            ShardKind::OneCopy => vec![node.one_copy],
            ShardKind::Replicated => {
                let near = self.open_shards().filter(|shard| client_local && shard.leader == node.id);
                near.map(|shard| shard.id).collect()
            }
        };
        if choices.is_empty() && kind == ShardKind::Replicated {
            choices.extend(self.open_shards().map(|shard| shard.id));
        }
        let choice = choices.get(queue.0 as usize % choices.len().max(1));
        choice.copied().ok_or_else(|| refusal!(InternalError, "no node can take the queue now"))
    }
}

/// How many of something each node has.
type Load = BTreeMap<NodeId, usize>;

fn least_loaded(load: &Load, eligible: impl Fn(&NodeId) -> bool) -> Option<NodeId> {
    load.iter().filter(|(node, _)| eligible(node)).min_by_key(|(_, load)| **load).map(|(node, _)| *node)
}

/// The zones of the nodes that name one. Any other node is a zone of its own.
struct Zones(BTreeMap<NodeId, Name>);

impl Zones {
    /// How many of `others` would fail together with `node`.
    fn shared<'a>(&self, node: NodeId, others: impl IntoIterator<Item = &'a NodeId>) -> usize {
        self.0.get(&node).map_or(0, |zone| others.into_iter().filter(|other| self.0.get(other) == Some(zone)).count())
    }

    /// The best node for one more replica.
    fn next(&self, replicas: &[NodeId], load: &Load) -> Option<NodeId> {
        let free = load.keys().copied().filter(|node| !replicas.contains(node));
        free.min_by_key(|node| (self.shared(*node, replicas), load[node]))
    }

    fn fill(&self, replicas: &mut Vec<NodeId>, load: &mut Load) {
        while replicas.len() < REPLICAS
            && let Some(node) = self.next(replicas, load)
        {
            replicas.push(node);
            load.entry(node).and_modify(|load| *load += 1);
        }
    }

    /// The replica to replace, and by whom: to reach another zone, or else to even the load.
    fn best_move(&self, replicas: &[NodeId], load: &Load) -> Option<(usize, NodeId)> {
        let moves = replicas.iter().enumerate().flat_map(|(place, from)| {
            load.keys().rev().filter(|to| !replicas.contains(to)).map(move |to| {
                let shared = |node| self.shared(node, replicas.iter().filter(|other| *other != from)) as isize;
                ((shared(*from) - shared(*to), load[from] as isize - load[to] as isize), (place, *to))
            })
        });
        moves.max_by_key(|(gain, _)| *gain).filter(|(gain, _)| *gain > (0, 1)).map(|(_, best)| best)
    }

    /// Moves as few replicas as part those of a shard, and make the load even.
    fn spread(&self, shards: &mut [Vec<NodeId>], load: &mut Load) {
        for replicas in shards.iter_mut() {
            replicas.retain(|node| load.get_mut(node).map(|load| *load += 1).is_some());
        }
        shards.iter_mut().for_each(|replicas| self.fill(replicas, load));
        // One move for each shard in each round, so that a shard rarely has two replicas to copy at once.
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for replicas in shards.iter_mut() {
                if let Some((place, to)) = self.best_move(replicas, load) {
                    load.entry(std::mem::replace(&mut replicas[place], to)).and_modify(|load| *load -= 1);
                    load.entry(to).and_modify(|load| *load += 1);
                    moved = true;
                }
            }
        }
    }
}

/// Gives each shard one of its choices, and no node twice where that can be avoided: a bipartite matching.
fn match_leaders(choices: &[Vec<NodeId>]) -> Vec<NodeId> {
    fn seat(
        shard: usize,
        choices: &[Vec<NodeId>],
        seats: &mut BTreeMap<NodeId, usize>,
        asked: &mut Vec<NodeId>,
    ) -> bool {
        let free = choices[shard].iter().find(|node| !seats.contains_key(node));
        let vacated = |node: &&NodeId| {
            !asked.contains(node) && {
                asked.push(**node);
                seat(seats[node], choices, seats, asked)
            }
        };
        let node = free.or_else(|| choices[shard].iter().find(vacated));
        node.map(|node| seats.insert(*node, shard)).is_some()
    }
    let (mut seats, mut leaders) = (BTreeMap::new(), Vec::from_iter(choices.iter().map(|choices| choices[0])));
    (0..choices.len()).for_each(|shard| _ = seat(shard, choices, &mut seats, &mut Vec::new()));
    seats.into_iter().for_each(|(node, shard)| leaders[shard] = node);
    leaders
}

impl Draft {
    pub(super) fn add_shard(&mut self, kind: ShardKind, replicas: Vec<NodeId>) -> ShardId {
        let (id, placed) = (GroupId(self.count(|counters| counters.shards += 1).shards), kind == ShardKind::Transient);
        let (leader, founders) = (replicas[0], (!placed).then(|| replicas.clone()));
        self.put(Record::Shard(ShardDef {
            id,
            kind,
            replicas,
            leaving: Vec::new(),
            leader,
            founders,
            version: 0,
            placed,
        }));
        id
    }

    /// Spreads votes, replicas and leaders over the nodes that are not draining.
    pub(super) fn plan(&mut self) {
        self.plan_voters();
        let none: Load = self.nodes.values().filter(|node| !node.draining).map(|node| (node.id, 0)).collect();
        let of_kind = |kind| self.shards.values().filter(|shard| shard.kind == kind).cloned().collect::<Vec<_>>();
        let (one_copy, replicated) = (of_kind(ShardKind::OneCopy), of_kind(ShardKind::Replicated));

        let mut hosted = none.clone();
        one_copy
            .iter()
            .flat_map(|shard| &shard.replicas)
            .for_each(|node| _ = hosted.entry(*node).and_modify(|load| *load += 1));
        for mut shard in one_copy.into_iter().filter(|shard| shard.replicas.iter().all(|node| !none.contains_key(node)))
        {
            let running = least_loaded(&hosted, |node| self.nodes[node].stay.is_some());
            shard.leader = running.or_else(|| least_loaded(&hosted, |_| true)).expect("one node is never draining");
            shard.plan(vec![shard.leader]);
            hosted.entry(shard.leader).and_modify(|load| *load += 1);
            self.put(Record::Shard(shard));
        }
        if replicated.is_empty() && self.nodes.len() < self.founders() {
            return;
        }

        let (mut load, mut led) = (none.clone(), none.clone());
        let mut plans: Vec<_> = replicated.iter().map(|shard| shard.replicas.clone()).collect();
        let zones = Zones(self.nodes.values().filter_map(|node| Some((node.id, node.zone.clone()?))).collect());
        zones.spread(&mut plans, &mut load);
        // In rounds that give each node one lead, the oldest shards first, since they hold the queues that exist.
        let mut leaders = Vec::new();
        for (before, plans) in replicated.chunks(none.len()).zip(plans.chunks(none.len())) {
            let choices = before.iter().zip(plans).map(|(before, replicas)| {
                let mut choices = replicas.clone();
                choices.sort_by_key(|node| (led[node], *node != before.leader));
                choices
            });
            for leader in match_leaders(&choices.collect::<Vec<_>>()) {
                led.entry(leader).and_modify(|led| *led += 1);
                leaders.push(leader);
            }
        }
        for ((before, replicas), leader) in replicated.iter().zip(plans).zip(leaders) {
            let mut shard = ShardDef { leader, ..before.clone() };
            shard.plan(replicas);
            if shard != *before {
                self.put(Record::Shard(shard));
            }
        }
        for _ in replicated.len()..MIN_REPLICATED_SHARDS.max(none.len() * SHARDS_PER_NODE) {
            let leader = least_loaded(&led, |_| true).expect("one node is never draining");
            let mut replicas = vec![leader];
            [&mut led, &mut load]
                .into_iter()
                .for_each(|counts| _ = counts.entry(leader).and_modify(|count| *count += 1));
            zones.fill(&mut replicas, &mut load);
            self.add_shard(ShardKind::Replicated, replicas);
        }
    }

    pub(super) fn placed(&mut self, shard: ShardId, version: u32) {
        if let Some(shard) = self.shards.get(&shard).filter(|shard| shard.version == version && !shard.placed) {
            self.put(Record::Shard(ShardDef { leaving: Vec::new(), founders: None, placed: true, ..shard.clone() }));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;
    use crate::auth::User;
    use crate::topology::{Command, Membership};

    fn after(topology: &Topology, command: Membership) -> Topology {
        topology.after(Command::Membership(command)).map_or_else(|_| topology.clone(), |(after, _)| after)
    }

    #[test]
    fn replicas_and_leaders_stay_even_as_nodes_come_and_go() {
        let mut random = StdRng::seed_from_u64(9);
        for _ in 0..30 {
            let mut topology = after(&Topology::default(), Membership::Found { user: User::guest(), nodes: 1 });
            for step in 1..40 {
                let known = topology.nodes.keys().copied().choose(&mut random).unwrap_or(0);
                let name = format!("node-{}", random.random_range(0..8)).into();
                let command = match random.random_range(0..4) {
                    0 if step > 1 => Membership::Drain { node: known, draining: random.random() },
                    1 if step > 1 => Membership::Remove { node: known, force: true },
                    _ => Membership::Join { node: step, name, address: String::new(), zone: None },
                };
                topology = after(&topology, command);
                for shard in topology.shards.clone().values().filter(|_| random.random_bool(0.7)) {
                    topology = after(&topology, Membership::Placed { shard: shard.id, version: shard.version });
                }

                let nodes: Vec<_> = topology.nodes.values().filter(|node| !node.draining).collect();
                let shards: Vec<_> =
                    topology.shards.values().filter(|shard| shard.kind == ShardKind::Replicated).collect();
                for shard in topology.shards.values() {
                    let wanted = if shard.kind == ShardKind::Replicated { nodes.len().min(REPLICAS) } else { 1 };
                    assert_eq!(nodes.iter().filter(|node| shard.replicas.contains(&node.id)).count(), wanted);
                    assert!(shard.replicas.len() == wanted && shard.replicas.contains(&shard.leader));
                }
                let spread = |count: &dyn Fn(&ShardDef, NodeId) -> bool| {
                    let counts = nodes.iter().map(|node| shards.iter().filter(|shard| count(shard, node.id)).count());
                    counts.clone().max().unwrap() - counts.min().unwrap()
                };
                assert!(spread(&|shard, node| shard.replicas.contains(&node)) <= 2);
                assert!(spread(&|shard, node| shard.leader == node) <= 2);
                assert!(nodes.iter().all(|node| topology.shards[&node.one_copy].replicas == [node.id]));
                assert_eq!(nodes.iter().filter(|node| node.voter).count(), nodes.len().min(5));
            }
        }
    }

    #[test]
    fn a_shard_spans_the_zones_and_no_zone_of_three_has_half_of_the_votes() {
        let mut random = StdRng::seed_from_u64(10);
        for round in 0..30 {
            let mut topology = after(&Topology::default(), Membership::Found { user: User::guest(), nodes: 1 });
            for step in 1..30 {
                let known = topology.nodes.values().choose(&mut random).map(|node| (node.id, node.name.clone()));
                let (address, zone) = (String::new(), Some(random.random_range(0..2 + round % 3).to_string().into()));
                let command = match (random.random_range(0..5), known) {
                    (0, Some((node, _))) => Membership::Drain { node, draining: random.random() },
                    (1, Some((node, name))) => Membership::Register { node, name, address, zone },
                    _ => Membership::Join {
                        node: step,
                        name: random.random_range(0..9).to_string().into(),
                        address,
                        zone,
                    },
                };
                topology = after(&topology, command);

                let nodes: Vec<_> = topology.nodes.values().filter(|node| !node.draining).collect();
                let zones: BTreeSet<_> = nodes.iter().map(|node| &node.zone).collect();
                for shard in topology.shards.values().filter(|shard| shard.kind == ShardKind::Replicated) {
                    let spanned: BTreeSet<_> = shard.replicas.iter().map(|node| &topology.nodes[node].zone).collect();
                    assert_eq!(shard.replicas.len(), nodes.len().min(REPLICAS));
                    assert_eq!(spanned.len(), zones.len().min(REPLICAS));
                }
                let voters: Vec<_> = nodes.iter().filter(|node| node.voter).map(|node| &node.zone).collect();
                let most = zones.iter().map(|zone| voters.iter().filter(|voter| *voter == zone).count()).max().unwrap();
                assert!(voters.len() >= nodes.len().min(3) && (zones.len() < 3 || most * 2 < voters.len()));
            }
        }
    }
}
