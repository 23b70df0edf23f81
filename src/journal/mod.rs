//! Raft groups over the node's storage. The topology is one, and each durable shard is another.

mod keyspace;
mod log;
mod snapshot;
mod solitary;
mod state_machine;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::ClientWriteResult;
use openraft::type_config::alias::{EntryOf, LogIdOf};
use openraft::{Config, EmptyNode, RaftNetworkFactory, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};

pub use keyspace::Keyspace;
pub use snapshot::Image;
pub use solitary::Solitary;
pub use state_machine::Machine;

use crate::ids::NodeId;
use crate::message::{Chunk, ChunkId};

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = Bytes,
        NodeId = NodeId,
        Node = EmptyNode,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, NodeId>,
        Responder<T> = Responder<T>,
);

pub type Raft = openraft::Raft<Types, state_machine::StateMachine>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Term = u64;

/// Entries that stay in the log for a replica that is behind. They are small, since chunks are stored apart.
const ENTRIES_KEPT: u64 = 100_000;
const ENTRIES_PER_PURGE: u64 = 5_000;

/// The content of a log entry.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Proposal {
    /// For the group's [`Machine`].
    pub payload: Bytes,
    /// Stored once, under their own keys, where queues read them. A body is absent where it is not needed: in the
    /// log's own records, when applying, and once a later committed entry has freed it.
    pub chunks: Vec<(ChunkId, Option<Chunk>)>,
}

impl Proposal {
    pub fn size(&self) -> usize {
        self.payload.len() + self.chunks.iter().flat_map(|(_, chunk)| chunk).map(Chunk::size).sum::<usize>()
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.size())
    }
}

/// Reports on a write from within Raft's own tasks, which saves waking one more.
pub struct Responder<T> {
    committed: Option<Box<dyn FnOnce() + Send>>,
    completed: Box<dyn FnOnce(T) + Send>,
}

impl<T: Send + 'static> openraft::raft::responder::Responder<Types, T> for Responder<T> {
    fn on_commit(&mut self, _: LogId) {
        if let Some(committed) = self.committed.take() {
            committed();
        }
    }

    fn on_complete(self, result: T) {
        (self.completed)(result);
    }
}

/// This node's replica of a Raft group.
#[derive(Clone)]
pub struct Group {
    pub raft: Raft,
    pub keys: Arc<Keyspace>,
}

impl Group {
    pub async fn start<N>(keys: Arc<Keyspace>, machine: Box<dyn Machine>, network: N) -> anyhow::Result<Self>
    where
        N: RaftNetworkFactory<Types, Network: openraft::network::NetSnapshot<Types, SnapshotData = Image>>,
    {
        let config = Config {
            heartbeat_interval: 100,
            election_timeout_min: 350,
            election_timeout_max: 700,
            enable_pre_vote: Some(true),
            quorum_loss_probe_interval: Some(2000),
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            api_channel_size: Some(1024),
            notification_channel_size: Some(1024),
            ..Config::default()
        };
        let log = log::Log::open(keys.clone());
        let machine = state_machine::StateMachine::open(keys.clone(), machine);
        let raft =
            Raft::new(keys.storage.node_id(), Arc::new(config.validate()?), network, log.clone(), machine).await?;
        let group = Self { raft, keys };
        tokio::spawn(group.clone().keep_log_short(log));
        Ok(group)
    }

    /// Makes this node the group's only member, unless the group has members already.
    pub async fn found(&self) -> anyhow::Result<()> {
        if !self.raft.is_initialized().await? {
            self.raft.initialize(std::collections::BTreeSet::from([*self.raft.node_id()])).await?;
        }
        Ok(())
    }

    /// Waits until this node leads the group. Fails once the group has stopped.
    pub async fn lead(&self) -> anyhow::Result<Term> {
        let mut metrics = self.raft.server_metrics();
        let metrics = metrics.wait_until(|metrics| metrics.state == ServerState::Leader).await?;
        Ok(metrics.vote.leader_id.term)
    }

    /// Waits until this node is no longer the leader of `term`.
    pub async fn deposed(&self, term: Term) {
        let mut metrics = self.raft.server_metrics();
        _ = metrics
            .wait_until(|now| {
                now.vote.leader_id.term > term || now.vote.leader_id.term == term && now.state != ServerState::Leader
            })
            .await;
    }

    /// Appends an entry, if this node is still the leader of `term`. `completed` learns whether it was applied;
    /// if it was not, it may still be committed under another leader.
    pub async fn propose(
        &self,
        term: Term,
        proposal: Proposal,
        committed: impl FnOnce() + Send + 'static,
        completed: impl FnOnce(bool) + Send + 'static,
    ) -> anyhow::Result<()> {
        let completed = Box::new(|result: ClientWriteResult<Types>| completed(result.is_ok()));
        let responder = Responder { committed: Some(Box::new(committed)), completed };
        Ok(self.raft.write(proposal).with_leader(term).responder(responder).await?)
    }

    async fn keep_log_short(self, log: log::Log) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            log.release_memory();
            let metrics = self.raft.data_metrics();
            let [applied, snapshot, purged] = {
                let metrics = metrics.borrow_watched();
                [metrics.last_applied, metrics.snapshot, metrics.purged].map(|id| id.map_or(0, |id| id.index))
            };
            let kept = if self.keys.is_alone() { 0 } else { ENTRIES_KEPT };
            if snapshot > purged + kept && !self.keys.is_sending_snapshot() {
                self.raft.trigger().purge_log(snapshot - kept).await?;
            }
            if applied > snapshot + ENTRIES_PER_PURGE {
                self.raft.trigger().snapshot().await?;
            }
        }
    }
}
