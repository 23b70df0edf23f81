//! This node's copy of the topology, kept by its Raft group, and the way to change it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::machine::{Applied, Shared, TopologyMachine};
use super::tickets::Tickets;
use super::{Command, Topology};
use crate::cluster::{Cluster, Network};
use crate::error::{Result, refusal};
use crate::ids::{GroupId, Incarnation, NodeId};
use crate::journal::{Group, Keyspace};
use crate::storage::{Storage, record};

const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(20);

pub struct Replica {
    shared: Arc<Shared>,
    /// A topology that every node with a lease has applied.
    settled: ArcSwap<(u64, Arc<Topology>)>,
    tickets: Tickets,
    pub group: Group,
    pub cluster: Arc<Cluster>,
}

impl Replica {
    pub async fn start(
        storage: Arc<Storage>,
        cluster: Arc<Cluster>,
        entries_kept: u64,
    ) -> anyhow::Result<(Arc<Self>, mpsc::UnboundedReceiver<Applied>)> {
        let shared = Arc::<Shared>::default();
        // Bounded by the pace of the log: an item costs an fsync to make, and the reader never waits.
        let (news, receiver) = mpsc::unbounded_channel();
        let (keys, machine) =
            (Keyspace::open(storage, GroupId::TOPOLOGY), Box::new(TopologyMachine::new(shared.clone(), news)));
        let group = Group::start(keys, machine, Network::new(cluster.clone(), GroupId::TOPOLOGY), entries_kept).await?;
        cluster.add_group(group.clone());
        let tickets = Tickets::new(cluster.node);
        let replica = Arc::new(Self { shared, settled: ArcSwap::default(), tickets, group, cluster });
        tokio::spawn(replica.clone().keep_settled());
        Ok((replica, receiver))
    }

    pub fn current(&self) -> Arc<Topology> {
        self.shared.current.load_full()
    }

    /// Marks each change.
    pub fn watch(&self) -> watch::Receiver<u64> {
        self.shared.changed.subscribe()
    }

    pub async fn wait_until(&self, holds: impl Fn(&Topology) -> bool) {
        _ = self.watch().wait_for(|_| holds(&self.shared.current.load())).await;
    }

    /// Whether a command has to wait for anything. One that is refused, or changes nothing, is answered from this
    /// copy if every other node would answer the same.
    pub fn would_change(&self, command: &Command) -> Result<bool> {
        let (current, settled) = (self.shared.current.load(), self.settled.load());
        let changes = current.after(command.clone()).map(|(_, changes)| !changes.is_empty());
        if Arc::ptr_eq(&current, &settled.1) || current.has_same_subject(&settled.1, command) {
            changes
        } else {
            Ok(true)
        }
    }

    /// Returns once no node has a queue that this one lacks already.
    pub async fn await_absence(&self, vhost: &str, queue: &str) {
        let settled = self.settled.load().1.clone();
        let had = settled.vhosts.get(vhost).is_some_and(|vhost| vhost.queues.contains_key(queue));
        if had || settled.newest_queue() < self.current().newest_queue() {
            self.settle().await;
        }
    }

    /// Whether a node that is gone still has its claims.
    pub fn expects_release(&self) -> bool {
        self.current().nodes.values().any(|node| node.stay.is_some() && self.cluster.is_gone(node.id))
    }

    /// Waits until the nodes that are gone have lost their claims, or are back. Their clients connect again sooner
    /// than that, and most libraries give up for good when they are refused what they held.
    pub async fn await_release(&self) {
        let release = async {
            while self.expects_release() {
                sleep(RETRY).await;
            }
        };
        _ = timeout(3 * self.cluster.lease.node_timeout, release).await;
        self.settle().await;
    }

    /// Returns once the change is durable, and every later publish on any node obeys it.
    pub async fn change(&self, command: Command) -> Result<()> {
        let change = async {
            self.cluster.lease.wait().await;
            let outcome = match self.shared.current.load().after(command.clone()).map(|(_, changes)| changes.is_empty())
            {
                Ok(false) => self.propose(&command).await,
                answered => answered.map(drop),
            };
            self.settle().await;
            outcome
        };
        let late = |_| refusal!(InternalError, "the cluster has no majority, so the change may or may not take effect");
        timeout(PATIENCE, change).await.map_err(late)?
    }

    /// Returns once this node has applied the command, however long that takes. Other nodes may be behind.
    pub async fn propose(&self, command: &Command) -> Result<()> {
        let stopped = |error| refusal!(InternalError, "the topology has stopped: {error}");
        let drawn = self.tickets.draw();
        let payload = record::encode(&(Some(drawn.ticket), command));
        loop {
            let (leader, term) = self.group.leader().await.map_err(stopped)?;
            tokio::select! {
                biased;
                written = self.cluster.write(leader, GroupId::TOPOLOGY, term, payload.clone()) => match written {
                    Ok((index, answer)) => {
                        if leader != self.cluster.node {
                            self.group.await_applied(index).await.map_err(stopped)?;
                        }
                        return record::decode(&answer);
                    }
                    Err(_) => sleep(RETRY).await,
                },
                // The entry may be committed all the same. Then its ticket gets the repeat the first answer.
                () = self.group.superseded(term) => {}
            }
        }
    }

    /// Waits until every node with a lease has applied what this node has. A lease that was granted without it
    /// was asked for before now, so that takes one lease at most.
    async fn settle(&self) {
        let topology = self.current();
        let index = self.group.applied_index().max(topology.index);
        let others = topology.nodes.values().filter(|node| node.id != self.cluster.node);
        let waits: Vec<_> =
            others.filter_map(|node| Some(self.await_node(node.id, node.stay?.incarnation, index))).collect();
        if !waits.is_empty() {
            _ = timeout(self.cluster.lease.duration(), join_all(waits)).await;
        }
        self.settled.rcu(|known| if known.0 > index { known.clone() } else { Arc::new((index, topology.clone())) });
    }

    async fn await_node(&self, node: NodeId, incarnation: Incarnation, index: u64) {
        let applied = async {
            while self.cluster.await_applied(node, GroupId::TOPOLOGY, index).await.is_err() {
                sleep(5 * RETRY).await;
            }
        };
        tokio::select! {
            () = applied => {}
            () = self.wait_until(|topology| topology.has_ended(incarnation)) => {}
        }
    }

    /// Follows the changes that other nodes make, so that a redeclare rarely has to ask.
    async fn keep_settled(self: Arc<Self>) {
        let mut changed = self.watch();
        loop {
            sleep(5 * RETRY).await;
            if !Arc::ptr_eq(&self.current(), &self.settled.load().1) {
                self.settle().await;
            }
            _ = changed.changed().await;
        }
    }
}
