//! Gathers the figures of many queues, with one call to each shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Broker;
use crate::ids::{QueueId, ShardId};
use crate::shard::Figures;
use crate::shard::protocol::{Answer, Call};
use crate::topology::Target;

/// The queues of a shard that takes longer are shown as down.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Census {
    pub figures: HashMap<QueueId, Figures>,
    answered: BTreeSet<ShardId>,
}

impl Census {
    pub fn has(&self, shard: ShardId) -> bool {
        self.answered.contains(&shard)
    }

    /// `None` if its shard did not answer.
    pub fn of(&self, target: Target) -> Option<Figures> {
        self.has(target.shard).then(|| self.figures.get(&target.queue).cloned().unwrap_or_default())
    }
}

impl Broker {
    pub async fn census_of_queues(&self, queues: impl IntoIterator<Item = Target>) -> Census {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        queues.into_iter().for_each(|target| shards.entry(target.shard).or_default().push(target.queue));
        self.count(shards.into_iter().map(|(shard, queues)| (shard, Some(queues.into()))).collect()).await
    }

    pub async fn census_of_shards(&self, wanted: impl Fn(ShardId) -> bool) -> Census {
        let shards = self.topology.current().shards.keys().copied().filter(|shard| wanted(*shard)).collect::<Vec<_>>();
        self.count(shards.into_iter().map(|shard| (shard, None)).collect()).await
    }

    async fn count(&self, mut shards: Vec<(ShardId, Option<Arc<[QueueId]>>)>) -> Census {
        // Or every total would take the whole of the patience for as long as one node is away.
        let topology = self.topology.current();
        let is_here = |node| topology.nodes.get(node).is_some_and(|node| node.stay.is_some());
        shards.retain(|(shard, _)| {
            topology.shards.get(shard).is_none_or(|shard| shard.replicas.iter().chain(&shard.leaving).any(is_here))
        });
        let ask = async |(shard, only)| (shard, timeout(PATIENCE, self.link(shard).call(Call::Census(only))).await);
        let mut census = Census::default();
        for (shard, answer) in join_all(shards.into_iter().map(ask)).await {
            if let Ok(Answer::Census(figures)) = answer {
                census.figures.extend(figures);
                census.answered.insert(shard);
            }
        }
        census
    }
}
