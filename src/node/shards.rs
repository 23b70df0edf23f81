//! Runs the shards that the topology puts on this node, and tells them what changes in it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Node;
use super::recover::go_on_alone;
use crate::cluster::Network;
use crate::ids::{GroupId, Incarnation, QueueId, ShardId};
use crate::journal::{Group, Keyspace, LogId};
use crate::shard::{self, Handle, ShardMachine, Surroundings};
use crate::topology::{Applied, Change, Record, Removal, ShardDef, ShardKind};

#[derive(Default)]
pub struct Shards {
    /// Those that this node leads now.
    pub leading: watch::Sender<BTreeMap<ShardId, Handle>>,
    /// Marks each change of nodes or shards in the topology.
    pub replanned: watch::Sender<()>,
    /// The number of each peer's latest link to a shard. Requests that trickle in on an earlier one are dropped.
    pub accepted: Arc<Mutex<HashMap<(ShardId, Incarnation), u64>>>,
}

impl Shards {
    fn leaders(&self) -> Vec<Handle> {
        self.leading.borrow().values().cloned().collect()
    }

    pub async fn flush(&self) {
        futures_util::future::join_all(self.leaders().iter().map(Handle::flush)).await;
    }
}

struct Hosted {
    keys: Arc<Keyspace>,
    group: Option<Group>,
    /// Dropping it ends them.
    tasks: JoinSet<()>,
}

impl Node {
    /// Returns only if a shard cannot be started. The shards outlive it, so that they can hand over and flush.
    pub(super) async fn host_shards(self: &Arc<Self>) -> anyhow::Result<()> {
        tokio::spawn(self.clone().keep_hosting()).await?
    }

    async fn keep_hosting(self: Arc<Self>) -> anyhow::Result<()> {
        let (mut replanned, mut hosted) = (self.shards.replanned.subscribe(), BTreeMap::new());
        let mut leftovers = self.find_leftovers();
        loop {
            let (topology, own) = (self.topology.current(), self.cluster.node);
            for def in topology.shards.values().filter(|def| def.is_on(own)) {
                if let Entry::Vacant(place) = hosted.entry(def.id) {
                    leftovers.remove(&def.id);
                    place.insert(self.start_shard(def).await?);
                }
            }
            let stranded =
                Vec::from_iter(hosted.iter().filter(|(_, shard)| self.is_stranded(shard)).map(|(id, _)| *id));
            let ended = hosted.extract_if(.., |id, _| !self.is_planned_here(*id) || stranded.contains(id));
            for (id, Hosted { keys, group, mut tasks }) in ended.collect::<Vec<_>>() {
                tasks.shutdown().await;
                self.set_leading(id, None);
                self.cluster.remove_group(id);
                let Some(group) = group else {
                    keys.erase(None).await;
                    continue;
                };
                leftovers.insert(id, (keys.clone(), group.stop().await));
                if stranded.contains(&id) {
                    tracing::warn!("shard {} was moving to a node that is lost, so it goes on from here", id.0);
                    go_on_alone(keys).await?;
                }
            }
            if !stranded.is_empty() {
                continue;
            }
            if leftovers.is_empty() {
                replanned.changed().await?;
                continue;
            }
            // A shard may have come back while this node's topology was behind, and its leader may count on what the
            // replica has stored. It has stopped answering, so a topology that is read from now on settles that.
            let catch_up = async {
                while self.catch_up_with_topology().await.is_none() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::select! {
                () = catch_up => {}
                _ = replanned.changed() => continue,
            }
            for (id, (keys, last)) in std::mem::take(&mut leftovers) {
                if !self.is_planned_here(id) {
                    keys.erase(last).await;
                }
            }
        }
    }

    fn is_planned_here(&self, shard: ShardId) -> bool {
        self.topology.current().shards.get(&shard).is_some_and(|def| def.is_on(self.cluster.node))
    }

    /// A one-copy shard has two voters while it moves, and so no majority once its destination is lost for good.
    fn is_stranded(&self, shard: &Hosted) -> bool {
        let (topology, own) = (self.topology.current(), self.cluster.node);
        let def = topology.shards.get(&shard.keys.group);
        let source = def.is_some_and(|def| def.kind == ShardKind::OneCopy && def.depends_on(own));
        shard.group.as_ref().filter(|_| source).is_some_and(|group| {
            let others = Vec::from_iter(group.status().membership_config.voter_ids().filter(|voter| *voter != own));
            !others.is_empty() && others.iter().all(|voter| topology.removed.contains_key(voter))
        })
    }

    /// Applies every change that was committed before the call. `None` if no leader has a majority now.
    pub(super) async fn catch_up_with_topology(&self) -> Option<()> {
        let group = &self.topology.group;
        let index = self.cluster.confirm_leader(group.status().current_leader?, GroupId::TOPOLOGY).await.ok()?;
        group.await_applied(index).await.ok()
    }

    /// The last process may have ended between learning that a shard had moved away, and erasing it.
    fn find_leftovers(&self) -> BTreeMap<ShardId, (Arc<Keyspace>, Option<LogId>)> {
        let last = self.topology.current().shards.keys().next_back().map_or(0, |last| last.0);
        let stored = |id| {
            let keys = Keyspace::open(self.storage.clone(), id);
            keys.last_applied().map(|applied| (id, (keys, Some(applied))))
        };
        (1..=last).map(GroupId).filter(|id| !self.is_planned_here(*id)).filter_map(stored).collect()
    }

    async fn start_shard(self: &Arc<Self>, def: &ShardDef) -> anyhow::Result<Hosted> {
        let (keys, mut tasks, mut group) = (Keyspace::open(self.storage.clone(), def.id), JoinSet::new(), None);
        if def.kind != ShardKind::Transient {
            let (machine, network) = (Box::<ShardMachine>::default(), Network::new(self.cluster.clone(), def.id));
            let group = group
                .insert(Group::start(keys.clone(), machine, network, self.settings.replica_log_entries.into()).await?);
            self.cluster.add_group(group.clone());
            if let Some(founders) = def.founders.as_ref().filter(|founders| founders[0] == self.cluster.node) {
                group.found(founders.iter().copied().collect()).await?;
            }
            let tend = self.clone().tend(group.clone());
            tasks.spawn(async move { _ = tend.await });
        }
        let (node, id, topology) = (self.clone(), def.id, self.topology.clone());
        let forwarding = self.clone();
        let forward = Arc::new(move |spool| forwarding.broker.get().expect("shards wait for it").forward(spool));
        let surroundings = Surroundings {
            keys: keys.clone(),
            group: group.clone(),
            topology,
            cache_bytes: self.budget.cache,
            forward,
        };
        tasks.spawn(async move {
            // Raft may elect this node at once, but its queues must not run by an old copy of the topology.
            node.shards.replanned.subscribe().wait_for(|()| node.broker.get().is_some()).await.ok();
            shard::run(surroundings, |handle| node.set_leading(id, handle)).await;
        });
        Ok(Hosted { keys, group, tasks })
    }

    fn set_leading(&self, shard: ShardId, handle: Option<Handle>) {
        let term = handle.as_ref().map(Handle::term);
        self.shards.leading.send_modify(|leading| match handle {
            Some(handle) => _ = leading.insert(shard, handle),
            None => _ = leading.remove(&shard),
        });
        self.cluster.announce(shard, term);
    }

    pub(super) async fn follow_topology(self: Arc<Self>, mut news: mpsc::UnboundedReceiver<Applied>) {
        while let Some(applied) = news.recv().await {
            let replanned = match &applied {
                Applied::Changes(changes) => self.pass_on(changes),
                Applied::Loaded => {
                    self.broker.get().inspect(|broker| broker.follow_load());
                    self.shards.leaders().iter().for_each(Handle::reconcile);
                    true
                }
            };
            if replanned {
                let topology = self.topology.current();
                self.learn_addresses();
                self.shards.accepted.lock().retain(|(_, node), _| !topology.has_ended(*node));
                self.shards.leaders().iter().for_each(Handle::nodes_changed);
                self.shards.replanned.send_replace(());
                self.removed.send_if_modified(|removed| {
                    topology.removed.contains_key(&self.cluster.node) && !std::mem::replace(removed, true)
                });
            }
        }
    }

    /// Returns whether nodes or shards have changed.
    fn pass_on(&self, changes: &[Change]) -> bool {
        let mut replanned = false;
        // First, so that the clients of a deleted vhost hear of that, and not of each queue.
        self.broker.get().inspect(|broker| broker.follow(changes));
        for change @ (Change::Put(record) | Change::Remove(record)) in changes.iter().rev() {
            match (change, record) {
                (Change::Remove(_), Record::Vhost(vhost)) => {
                    self.shards.leaders().iter().for_each(|handle| handle.queue_changed(QueueId::delays(vhost.id)));
                }
                (_, Record::Queue(queue)) => {
                    if let Some(handle) = self.shards.leading.borrow().get(&queue.target.shard) {
                        handle.queue_changed(queue.target.queue);
                    }
                }
                (_, Record::Removal(Removal { name, lost_queues: count @ 1.., lost_names, .. })) => {
                    tracing::warn!("{name} had the only copy of {count} queues, which are now empty: {lost_names:?}");
                }
                (_, Record::Node(_) | Record::Shard(_)) => replanned = true,
                _ => {}
            }
        }
        replanned
    }
}
