//! Makes one surviving data directory a cluster of its own, when a majority is lost for good.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;

use crate::cluster::{Cluster, Network};
use crate::ids::{GroupId, Name, ShardId};
use crate::journal::{Group, Keyspace, take_over};
use crate::shard::{ShardMachine, forget_runs_without_chunks};
use crate::storage::{Damage, Directory, Storage, Urgency};
use crate::topology::{Command, Membership, ShardKind, Topology};

/// What a stopped node's disk holds. Nothing is changed before [`Survivor::recover`].
pub struct Survivor {
    storage: Arc<Storage>,
    shards: BTreeSet<ShardId>,
    pub other_nodes: Vec<Name>,
    /// Durable queues that it has a copy of.
    pub kept_queues: usize,
    /// Durable queues that it has no copy of.
    pub lost_queues: Vec<String>,
}

impl Survivor {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        ensure!(Directory::exists(path), "{} is not a data directory", path.display());
        let storage = Storage::open_offline(Directory::inspect(path)?).map_err(|error| match error.is::<Damage>() {
            true => error.context("it is damaged, so use another node's, or `leveret repair --alone`"),
            false => error,
        })?;
        let (topology, node) =
            (Topology::stored(&Keyspace::open(storage.clone(), GroupId::TOPOLOGY)), storage.node_id());
        ensure!(topology.nodes.contains_key(&node), "{} is not that of a member of a cluster", path.display());
        let held = |shard: &&ShardId| Keyspace::open(storage.clone(), **shard).last_applied().is_some();
        let shards: BTreeSet<_> = topology.shards.keys().filter(held).copied().collect();
        let durable = topology.queues.values().filter(|queue| queue.target.kind != ShardKind::Transient);
        let (kept, lost): (Vec<_>, Vec<_>) = durable.partition(|queue| shards.contains(&queue.target.shard));
        Ok(Self {
            other_nodes: topology
                .nodes
                .values()
                .filter(|other| other.id != node)
                .map(|other| other.name.clone())
                .collect(),
            kept_queues: kept.len(),
            lost_queues: lost.iter().map(ToString::to_string).collect(),
            storage,
            shards,
        })
    }

    /// It can be run again if it is interrupted.
    pub async fn recover(&self) -> anyhow::Result<()> {
        // First, so that the old nodes are refused from here on, should any come back.
        self.storage
            .directory
            .update(|identity| (identity.cluster, identity.removed) = (rand::random_range(1..1 << 53), false))?;
        for &shard in &self.shards {
            go_on_alone(Keyspace::open(self.storage.clone(), shard)).await?;
        }
        let command =
            Command::Membership(Membership::Recover { node: self.storage.node_id(), shards: self.shards.clone() });
        Ok(take_over(Keyspace::open(self.storage.clone(), GroupId::TOPOLOGY), Some(command.into_payload())).await?)
    }

    pub async fn close(&self) {
        self.storage.close().await;
    }
}

/// Makes a stopped replica the only member of its shard.
pub(super) async fn go_on_alone(keys: Arc<Keyspace>) -> anyhow::Result<()> {
    let (storage, shard) = (&keys.storage, keys.group);
    let alone = Cluster::new(storage.node_id(), 0, Ipv4Addr::LOCALHOST.into(), String::new(), None, Duration::ZERO);
    take_over(keys.clone(), None).await?;
    let group = Group::start(keys.clone(), Box::<ShardMachine>::default(), Network::new(alone, shard), 0).await?;
    group.lead().await?;
    group.raft.write_blank().await?;
    group.stop().await;
    storage.written(forget_runs_without_chunks(&keys), Urgency::Sync).await;
    Ok(())
}
