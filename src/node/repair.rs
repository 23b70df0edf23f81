//! Makes a lone node of whatever can be read in a damaged data directory.
//!
//! The result is built beside the original, which is only read, and at the end moved aside.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::ids::{GroupId, Name, QueueId};
use crate::journal::{Keyspace, stored_groups};
use crate::shard::{Messages, replay, salvage};
use crate::storage::{Directory, Remains, Storage, Urgency};
use crate::topology::{Rebuilt, Salvage, Topology};

pub struct Report {
    /// How many parts of each file could not be read.
    pub holes: BTreeMap<String, usize>,
    /// The end of the write-ahead log is gone, and with it the counts of what it held.
    pub lost_newest_writes: bool,
    pub queues: BTreeMap<String, Messages>,
    /// Those of a cluster that this node had no replica of.
    pub queues_elsewhere: Vec<String>,
    pub lost_bindings: usize,
    pub shovels_left_out: Vec<(Name, Name)>,
    pub has_users: bool,
    pub original: PathBuf,
}

/// A member of a cluster is repaired only if it is to be `alone` from now on.
pub async fn repair(path: &Path, alone: bool) -> Result<Report> {
    let (directory, work) = (Directory::inspect(path)?, path.join("repairing"));
    ensure!(directory.has_data(), "{} holds no database to repair", path.display());
    _ = fs::remove_dir_all(&work);
    let storage = Storage::open_offline(Directory::open(&work)?)?;
    let report = rebuild(&directory, &storage, alone).await;
    storage.close().await;
    let report = report.and_then(|report| {
        storage
            .directory
            .update(|identity| (identity.cluster, identity.starts) = (rand::random_range(1..1 << 53), 1))?;
        Ok(Report { original: directory.replace_with(&storage.directory)?, ..report })
    });
    _ = fs::remove_dir_all(&work);
    report
}

async fn rebuild(damaged: &Directory, storage: &std::sync::Arc<Storage>, alone: bool) -> Result<Report> {
    let mut remains = Remains::read(damaged)?;
    remains.copy_to(storage).await;
    let keys = |group| Keyspace::open(storage.clone(), group);
    let definitions = Salvage::read(&keys(GroupId::TOPOLOGY));
    let nodes = definitions.nodes();
    ensure!(
        alone || nodes.len() <= 1,
        "nothing was changed: this is a member of the cluster {nodes:?}, and rebuilds itself from its peers when it is \
         started. Pass --alone to make it a cluster of its own, which they will refuse"
    );

    let (mut held, mut last_load, mut found) = (stored_groups(storage), 0, Vec::new());
    held.retain(|group| *group != GroupId::TOPOLOGY);
    let mut last_queue = definitions.last_queue();
    for &shard in &held {
        last_queue = last_queue.max(replay(&keys(shard)).await);
    }
    for &shard in &held {
        last_queue += 1;
        let salvaged = salvage(&keys(shard), QueueId(last_queue)).await;
        last_load = last_load.max(salvaged.last_load);
        found.extend(salvaged.queues.into_iter().map(|(queue, messages)| (queue, shard, messages)));
    }
    let stored = found.iter().filter(|(.., messages)| messages.kept > 0).map(|(queue, shard, _)| (*queue, *shard));
    let last = (QueueId(last_queue), held.last().copied().unwrap_or_default());
    let Rebuilt { topology, writes, lost_bindings, shovels_left_out } =
        definitions.rebuild(&keys(GroupId::TOPOLOGY), &stored.collect(), last);
    storage.written(writes, Urgency::Now).await;

    let durable = topology.queues.values().filter(|queue| keys(queue.target.shard).last_applied().is_none());
    let queues_elsewhere = durable.filter(|_| nodes.len() > 1).map(ToString::to_string).collect();
    for &shard in held.iter().filter(|shard| !topology.shards.contains_key(*shard)) {
        keys(shard).erase(None).await;
    }
    let founded = topology.shards.values().filter(|shard| shard.founders.is_none()).map(|shard| shard.id);
    for group in founded.chain([GroupId::TOPOLOGY]) {
        // A load is named by its place in the log, and must not take the name of one that has chunks.
        keys(group).restart_log_at(last_load + 1).await;
    }
    Ok(Report {
        lost_newest_writes: remains.lost_newest_writes(),
        holes: remains.holes,
        queues: by_name(&topology, found.into_iter().map(|(queue, _, messages)| (queue, messages))),
        queues_elsewhere,
        lost_bindings,
        shovels_left_out,
        has_users: !topology.users.is_empty(),
        original: PathBuf::new(),
    })
}

/// Dead letters that are on their way count with the queue that holds them.
fn by_name(topology: &Topology, queues: impl Iterator<Item = (QueueId, Messages)>) -> BTreeMap<String, Messages> {
    let mut named = BTreeMap::<String, Messages>::new();
    for (queue, Messages { mut kept, mut lost }) in queues {
        let delays =
            || Some(format!("delayed in vhost '{}'", topology.vhost_by_id(queue.owner().delays_of()?)?.def.name));
        let name = topology.queues.get(&queue.owner()).map(ToString::to_string).or_else(delays);
        if name.is_none() && !queue.is_spool() {
            (kept, lost) = (0, kept + lost);
        }
        let total = named.entry(name.unwrap_or_else(|| "queues that are gone".into())).or_default();
        (total.kept, total.lost) = (total.kept + kept, total.lost + lost);
    }
    named
}
