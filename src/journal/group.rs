//! This node's replica of a Raft group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::network::NetSnapshot;
use openraft::raft::ClientWriteResult;
use openraft::{Config, Instant as _, RaftNetworkFactory, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use super::log::Log;
use super::state_machine::StateMachine;
use super::{Image, Keyspace, LogId, Machine, Proposal, Raft, Responder, Term, Types};
use crate::ids::NodeId;

const ENTRIES_PER_PURGE: u64 = 5_000;

/// How a replica keeps up, as its leader sees it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub voter: bool,
    /// In entries.
    pub lag: u64,
    /// It has stored part of the log, and answered lately.
    pub answers: bool,
}

#[derive(Clone)]
pub struct Group {
    pub raft: Raft,
    pub keys: Arc<Keyspace>,
}

impl Group {
    /// `entries_kept` stay in the log for a replica that is behind. They are small, since chunks are stored apart.
    pub async fn start<N>(
        keys: Arc<Keyspace>,
        machine: Box<dyn Machine>,
        network: N,
        entries_kept: u64,
    ) -> anyhow::Result<Self>
    where
        N: RaftNetworkFactory<Types, Network: NetSnapshot<Types, SnapshotData = Image>>,
    {
        let config = Config {
            heartbeat_interval: 100,
            heartbeat_min_interval: Some(50),
            election_timeout_min: 350,
            election_timeout_max: 700,
            enable_pre_vote: Some(true),
            quorum_loss_probe_interval: Some(2000),
            backoff: Some("100ms".into()),
            broadcast_submitted_on_append: Some(true),
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            api_channel_size: Some(1024),
            notification_channel_size: Some(1024),
            ..Config::default()
        };
        let (log, machine) = (Log::open(keys.clone()), StateMachine::open(keys.clone(), machine));
        let raft =
            Raft::new(keys.storage.node_id(), Arc::new(config.validate()?), network, log.clone(), machine).await?;
        let group = Self { raft, keys };
        tokio::spawn(group.clone().keep_log_short(log, entries_kept));
        Ok(group)
    }

    /// Gives the group its first voters, unless it has had some. Only one node may ever do so.
    pub async fn found(&self, voters: BTreeSet<NodeId>) -> anyhow::Result<()> {
        if !self.raft.is_initialized().await? {
            self.raft.initialize(voters).await?;
        }
        Ok(())
    }

    /// Returns the end of its log once that is stored, so that the replica can be started again, or erased.
    pub async fn stop(&self) -> Option<LogId> {
        _ = self.raft.shutdown().await;
        self.keys.storage.written(Vec::new(), crate::storage::Urgency::Sync).await;
        self.last_log_id()
    }

    pub fn status(&self) -> RaftServerMetrics<Types> {
        self.raft.server_metrics().borrow_watched().clone()
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        self.raft.data_metrics().borrow_watched().last_log
    }

    pub fn applied_index(&self) -> u64 {
        self.raft.data_metrics().borrow_watched().last_applied.map_or(0, |id| id.index)
    }

    /// What a leader has said is committed, since this node started.
    pub fn committed_index(&self) -> Option<u64> {
        self.raft.data_metrics().borrow_watched().cluster_committed.map(|id| id.index)
    }

    pub async fn await_applied(&self, index: u64) -> anyhow::Result<()> {
        self.raft.data_metrics().wait_until(|now| now.last_applied.map_or(0, |id| id.index) >= index).await?;
        Ok(())
    }

    /// Empty unless this node leads.
    pub fn progress(&self) -> BTreeMap<NodeId, Progress> {
        let metrics = self.raft.data_metrics().borrow_watched().clone();
        let (last, own) = (metrics.last_log.map_or(0, |id| id.index), self.raft.node_id());
        let voters: Vec<_> = self.raft.voter_ids().collect();
        let heard = |node| metrics.heartbeat.as_ref()?.get(node)?.as_ref().map(|at| at.elapsed());
        let progress = metrics.replication.iter().flatten().map(|(node, matched)| {
            let answers =
                node == own || matched.is_some() && heard(node).is_some_and(|ago| ago < Duration::from_millis(500));
            (
                *node,
                Progress {
                    voter: voters.contains(node),
                    lag: last.saturating_sub(matched.map_or(0, |id| id.index)),
                    answers,
                },
            )
        });
        progress.collect()
    }

    /// Waits until the group has a leader, as far as this node knows. Fails once the group has stopped.
    pub async fn leader(&self) -> anyhow::Result<(NodeId, Term)> {
        let status = self.raft.server_metrics().wait_until(|now| now.current_leader.is_some()).await?;
        Ok((status.vote.leader_id.voted_for, status.vote.leader_id.term))
    }

    /// Waits until a later term has begun.
    pub async fn superseded(&self, term: Term) {
        _ = self.raft.server_metrics().wait_until(|now| now.vote.leader_id.term > term).await;
    }

    /// Waits until this node leads the group. Fails once the group has stopped.
    pub async fn lead(&self) -> anyhow::Result<Term> {
        Ok(self.raft.server_metrics().wait_until(|now| now.state == ServerState::Leader).await?.vote.leader_id.term)
    }

    /// Waits until this node is no longer the leader of `term`.
    pub async fn deposed(&self, term: Term) {
        let ended = |now: &RaftServerMetrics<Types>| {
            (now.vote.leader_id.term, now.state != ServerState::Leader) > (term, false)
        };
        _ = self.raft.server_metrics().wait_until(ended).await;
    }

    /// Appends an entry, if this node is still the leader of `term`. `completed` gets its index and the machine's
    /// answer. An entry that fails may still be committed under another leader.
    pub async fn propose(
        &self,
        term: Term,
        mut proposal: Proposal,
        committed: impl Fn() + Send + Sync + 'static,
        completed: impl FnOnce(Option<(u64, Bytes)>) + Send + 'static,
    ) -> anyhow::Result<()> {
        let completed = Box::new(|result: ClientWriteResult<Types>| {
            completed(result.ok().map(|done| (done.log_id.index, done.data)))
        });
        proposal.committed = Some(Arc::new(committed));
        let responder = Responder { committed: proposal.committed.clone(), completed };
        Ok(self.raft.write(proposal).with_leader(term).responder(responder).await?)
    }

    /// Like [`Self::propose`], and waits.
    pub async fn write(&self, term: Term, payload: Bytes) -> anyhow::Result<(u64, Bytes)> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.propose(term, Proposal::new(payload, Vec::new()), || {}, |outcome| _ = sender.send(outcome)).await?;
        receiver.await?.ok_or_else(|| anyhow::anyhow!("this node does not lead a majority"))
    }

    async fn keep_log_short(self, log: Log, entries_kept: u64) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            log.release_memory();
            let metrics = self.raft.data_metrics().borrow_watched().clone();
            let [applied, snapshot, purged] =
                [metrics.last_applied, metrics.snapshot, metrics.purged].map(|id| id.map_or(0, |id| id.index));
            // A replica that is working through the log keeps what it needs, however long that takes.
            let needed = self.progress().values().filter(|replica| replica.answers).map(|replica| replica.lag).max();
            let kept = if self.keys.is_alone() { 0 } else { entries_kept.max(needed.unwrap_or(0)) };
            if snapshot > purged + kept && !self.keys.is_sending_snapshot() {
                self.raft.trigger().purge_log(snapshot - kept).await?;
            }
            if applied > snapshot + ENTRIES_PER_PURGE.min(entries_kept) {
                self.raft.trigger().snapshot().await?;
            }
            self.raft.metrics().borrow_watched().running_state.clone()?;
        }
    }
}
