//! The leader of each group moves its members, and the lead itself, to where the topology plans them.
//!
//! Growing, rebalancing, draining and replacing a node are all this one membership change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::{ChangeMembers, EmptyNode, ServerState};
use tokio::time::{sleep, timeout};

use super::Node;
use crate::ids::{GroupId, NodeId};
use crate::journal::{Group, Term};
use crate::topology::{Command, Membership, Topology};

/// A replica this close to its leader can vote, or take over, without holding up the group.
const CLOSE_ENTRIES: u64 = 64;
const BUSY: Duration = Duration::from_millis(10);
const IDLE: Duration = Duration::from_millis(250);
/// Each change of leader makes consumers start again, so the lead moves for balance no more often than this.
const TRANSFER_EVERY: Duration = Duration::from_secs(3);

struct Plan {
    voters: BTreeSet<NodeId>,
    members: BTreeSet<NodeId>,
    leader: Option<NodeId>,
    /// To report once it is carried out.
    version: Option<u32>,
}

impl Plan {
    fn of(group: GroupId, topology: &Topology) -> Option<Self> {
        if group == GroupId::TOPOLOGY {
            let voters: BTreeSet<_> = topology.nodes.values().filter(|node| node.voter).map(|node| node.id).collect();
            let members = topology.nodes.keys().copied().collect();
            return (!voters.is_empty()).then_some(Self { voters, members, leader: None, version: None });
        }
        let shard = topology.shards.get(&group)?;
        let voters: BTreeSet<_> = shard.replicas.iter().copied().collect();
        Some(Self {
            members: voters.clone(),
            voters,
            leader: Some(shard.leader),
            version: (!shard.placed).then_some(shard.version),
        })
    }
}

impl Node {
    /// Runs until the group stops.
    pub(super) async fn tend(self: Arc<Self>, group: Group) -> anyhow::Result<()> {
        let (mut stopping, mut replanned) = (self.stopping.subscribe(), self.shards.replanned.subscribe());
        let mut transferred = None;
        loop {
            let term = group.lead().await?;
            let pause = tokio::select! {
                biased;
                () = group.deposed(term) => BUSY,
                busy = self.step(&group, term, &mut transferred) => match busy {
                    Ok(false) => IDLE,
                    Ok(true) => BUSY,
                    Err(error) => {
                        tracing::debug!("group {} could not follow its plan: {error}", group.keys.group.0);
                        IDLE
                    }
                },
            };
            tokio::select! {
                () = sleep(pause) => {}
                _ = stopping.changed() => {}
                _ = replanned.changed() => {}
            }
        }
    }

    /// The voters that could take over at once, the best first.
    fn successors(&self, group: &Group) -> Vec<NodeId> {
        let mut progress = Vec::from_iter(group.progress());
        progress.retain(|(node, replica)| {
            *node != self.cluster.node
                && replica.voter
                && replica.answers
                && replica.lag <= CLOSE_ENTRIES
                && self.cluster.is_willing(*node)
        });
        // Different groups prefer different nodes.
        let turn = group.keys.group.0 as usize % progress.len().max(1);
        progress.rotate_left(turn);
        progress.into_iter().map(|(node, _)| node).collect()
    }

    /// Whether this node leads a group that another could.
    pub(super) fn can_hand_over(&self) -> bool {
        let groups = self.topology.current().shards.keys().copied().chain([GroupId::TOPOLOGY]).collect::<Vec<_>>();
        let mut groups = groups.into_iter().filter_map(|id| self.cluster.group(id).ok());
        groups.any(|group| group.status().state == ServerState::Leader && !self.successors(&group).is_empty())
    }

    /// Returns whether there is more to do.
    async fn step(&self, group: &Group, term: Term, transferred: &mut Option<Instant>) -> anyhow::Result<bool> {
        let (id, own, raft) = (group.keys.group, self.cluster.node, &group.raft);
        let Some(plan) = Plan::of(id, &self.topology.current()) else { return Ok(false) };
        let (successors, stopping) = (self.successors(group), *self.stopping.borrow());
        let transfer = async |to| {
            raft.trigger().transfer_leader(to).await?;
            _ = timeout(Duration::from_secs(1), group.deposed(term)).await;
            Ok(true)
        };
        if stopping {
            return if let Some(to) = successors.first() { transfer(*to).await } else { Ok(true) };
        }
        // Without a lease the plan may be out of date, and so may this node's knowledge of the queues.
        if id != GroupId::TOPOLOGY && !self.cluster.lease.is_valid() {
            return match successors.first().filter(|_| self.broker.get().is_some()) {
                Some(to) => transfer(*to).await,
                None => Ok(true),
            };
        }

        let membership = group.status().membership_config;
        let (members, voters): (BTreeSet<_>, BTreeSet<_>) =
            (membership.nodes().map(|(node, _)| *node).collect(), membership.voter_ids().collect());
        if let Some(new) = plan.members.difference(&members).next() {
            raft.add_learner(*new, EmptyNode::default(), false).await?;
            return Ok(true);
        }
        // The leader keeps its vote until it has handed over.
        let wanted: BTreeSet<_> = plan.voters.iter().copied().chain([own]).collect();
        if voters != wanted || membership.get_joint_config().len() > 1 {
            let progress = group.progress();
            let close = |node: &NodeId| {
                progress.get(node).is_some_and(|replica| replica.answers && replica.lag <= CLOSE_ENTRIES)
            };
            // A vote moves only to a node that is ready for it, and never leaves fewer voters than planned.
            let mut next: BTreeSet<_> =
                wanted.iter().copied().filter(|node| voters.contains(node) || close(node)).collect();
            let spare = voters.iter().filter(|node| !wanted.contains(node) && close(node));
            next.extend(spare.take(wanted.len() - next.len()).collect::<Vec<_>>());
            let movable = next == wanted || next.len() >= voters.len() && next != voters;
            if movable && next.iter().filter(|node| close(node)).count() * 2 > next.len() {
                raft.change_membership(ChangeMembers::ReplaceAllVoters(next), true).await?;
            }
            return Ok(true);
        }
        if !plan.voters.contains(&own) {
            let to = plan.leader.filter(|leader| successors.contains(leader)).or(successors.first().copied());
            return if let Some(to) = to { transfer(to).await } else { Ok(true) };
        }
        if members != plan.members {
            raft.change_membership(ChangeMembers::RemoveNodes(&members - &plan.members), false).await?;
            return Ok(true);
        }
        if let Some(version) = plan.version {
            // A write shows that this node still leads, and that the membership before it is committed.
            raft.write_blank().await?;
            self.topology.propose(&Command::Membership(Membership::Placed { shard: id, version })).await?;
        }
        match plan
            .leader
            .filter(|leader| successors.contains(leader) && transferred.is_none_or(|at| at.elapsed() > TRANSFER_EVERY))
        {
            Some(leader) => {
                *transferred = Some(Instant::now());
                transfer(leader).await
            }
            None => Ok(false),
        }
    }
}
