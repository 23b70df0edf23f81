//! A node whose data directory is damaged replaces itself, once its peers have shown that they can do without it.
//!
//! Until then it changes nothing and answers no peer, so that nodes which are damaged together neither give up what
//! only they have, nor take each other for a new cluster.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use super::host::Call;
use super::{Node, joining};
use crate::cluster::Cluster;
use crate::ids::{Name, NodeId};
use crate::settings::Settings;
use crate::storage::{Damage, Directory, Identity, start_over};
use crate::topology::{ShardDef, ShardKind};

const RETRY: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(3);
/// In a damaged copy that holds nothing which the cluster lacks.
const DISPENSABLE: &str = "dispensable";
/// Damaged copies that may hold the only copy of messages. A disk that has made this many needs an operator.
const MAX_PRECIOUS_COPIES: usize = 3;

/// The number of one-copy queues that go with the damaged node, or why it must wait.
pub type Leave = Result<usize, String>;

/// Starts the process over on an empty database, and so returns only if it fails.
pub async fn rebuild(settings: &Settings, damage: Damage) -> Result<()> {
    let (directory, shown) = (Directory::inspect(&settings.data_dir)?, settings.data_dir.display());
    let (old, mut new) = (directory.identity(), Identity::blank());
    let (cluster, name) = joining::cluster_of(settings, new.id, old.cluster)?;
    let mut peers = joining::listed_peers(settings);
    peers.retain(|peer| *peer != cluster.address);
    if peers.is_empty() {
        bail!(
            "the data directory {shown} is damaged: {damage}. To salvage what can be read, run `leveret repair \
             --data-dir {shown}`. A member of a cluster rebuilds itself instead, if it is started with --peers"
        );
    }
    tracing::error!("the data directory {shown} is damaged, so this node asks its peers to rebuild it: {damage}");
    let precious = directory.damaged_copies()?.iter().filter(|(_, copy)| !copy.join(DISPENSABLE).exists()).count();
    ensure!(
        precious < MAX_PRECIOUS_COPIES,
        "{shown} holds {precious} damaged copies already: replace the disk, or move them away to let the node rebuild"
    );

    let call = Call::Rebuild { node: old.id, name };
    let lost_queues = loop {
        match ask(&cluster, &peers, &call).await {
            Ok(lost_queues) => break lost_queues,
            Err(why) => cluster.warn(format!(
                "waiting to rebuild, because {why}. If a majority is lost for good, see `leveret cluster recover` and \
                 `leveret repair`"
            )),
        }
        sleep(RETRY).await;
    };
    if directory.has_data() {
        set_aside(&directory, lost_queues, settings.disk_free_limit.0).context("cannot set the database aside")?;
    }
    // With its cluster's id, it can only join that cluster, and never found another.
    new.cluster = cluster.id();
    directory.update(|identity| *identity = new)?;
    Err(start_over()).context("start this node again, and it rebuilds from its peers")
}

async fn ask(cluster: &Arc<Cluster>, peers: &[String], call: &Call) -> Leave {
    let mut answer = Err("no member of its cluster answers".into());
    for member in join_all(peers.iter().map(|peer| cluster.greet(peer))).await.into_iter().flatten() {
        if member.cluster != 0 && answer.is_err() {
            cluster.set_id(member.cluster);
            cluster.learn_address(member.node, &member.address, true);
            answer = cluster.member(member.node, call).await.unwrap_or(answer);
        }
    }
    answer
}

fn set_aside(directory: &Directory, lost_queues: usize, disk_free_limit: u64) -> Result<()> {
    let (earlier, aside) = (directory.damaged_copies()?, directory.set_aside()?);
    for (_, copy) in earlier.iter().filter(|(_, copy)| copy.join(DISPENSABLE).exists()) {
        fs::remove_dir_all(copy)?;
    }
    let (shown, disk) = (aside.display(), rustix::fs::statvfs(&aside)?);
    if lost_queues > 0 {
        tracing::error!(
            "rebuilding from the peers. {lost_queues} one-copy queues come back empty: their messages are only in \
             {shown}, which `leveret repair --alone --data-dir {shown}` turns into a node of its own"
        );
    } else if disk.f_bavail * disk.f_frsize < size_of(&aside)? + disk_free_limit {
        fs::remove_dir_all(&aside)?;
        tracing::warn!("rebuilding from the peers. The damaged database was deleted, since two would not fit");
    } else {
        fs::write(aside.join(DISPENSABLE), "")?;
        tracing::warn!("rebuilding from the peers. The damaged database is in {shown}, which can be deleted");
    }
    Ok(())
}

fn size_of(path: &Path) -> std::io::Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| size_of(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}

impl Node {
    /// The damaged node runs no replica. So a group that confirms its leader has a majority without it, and that
    /// leader has every entry that was ever committed.
    pub(super) async fn allow_rebuild(&self, id: NodeId, name: Name) -> Leave {
        let caught_up = timeout(PATIENCE, self.catch_up_with_topology()).await.ok().flatten();
        caught_up.ok_or("the cluster has no majority without this node")?;
        let topology = self.topology.current();
        let Some(node) = topology.nodes.values().find(|node| node.id == id || node.name == name) else { return Ok(0) };
        let confirm = async |shard: &ShardDef| {
            let refusal = || format!("shard {} has no majority without this node", shard.id.0);
            let leader = self.cluster.leader_of(shard.id).ok_or_else(refusal)?;
            self.cluster.confirm_leader(leader, shard.id).await.map_err(|_| refusal())
        };
        // One that is still being founded has no queues.
        let own = topology.shards.values().filter(|shard| shard.is_on(node.id) && shard.founders.is_none());
        try_join_all(own.filter(|shard| shard.kind == ShardKind::Replicated).map(confirm)).await?;
        Ok(topology.queues_only_on(node.id))
    }
}
