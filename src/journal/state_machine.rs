//! Applies committed entries, and stores the result without an fsync of its own.
//!
//! That is safe because every write goes through one write-ahead log in order: a purge of the Raft log cannot
//! outlive the applies before it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, StoredMembership};

use super::keyspace::Applied;
use super::snapshot::{self, Builder};
use super::{Image, Keyspace, LogId, Proposal, Types};
use crate::storage::{Op, Urgency};

/// What a group's entries mean. It runs on every replica, so it must be deterministic.
pub trait Machine: Send + Sync + 'static {
    /// Reads the stored records: at start, and after a snapshot has replaced them.
    fn load(&mut self, keys: &Keyspace);

    /// Adds the entry's writes to `ops`, and returns the answer for its proposer.
    fn apply(&mut self, index: u64, proposal: Proposal, keys: &Keyspace, ops: &mut Vec<Op>) -> Bytes;
}

pub struct StateMachine {
    keys: Arc<Keyspace>,
    machine: Box<dyn Machine>,
    applied: Applied,
}

impl StateMachine {
    pub(super) fn open(keys: Arc<Keyspace>, mut machine: Box<dyn Machine>) -> Self {
        machine.load(&keys);
        Self { applied: keys.applied(&keys.storage.view()), keys, machine }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.log_id, self.applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut ops, mut answers) = (Vec::new(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.log_id = Some(entry.log_id);
            let answer = match entry.payload {
                EntryPayload::Blank => Bytes::new(),
                EntryPayload::Normal(proposal) => {
                    self.machine.apply(entry.log_id.index, proposal, &self.keys, &mut ops)
                }
                EntryPayload::Membership(membership) => {
                    self.applied.membership = StoredMembership::new(self.applied.log_id, membership);
                    self.keys.adopt(&self.applied);
                    Bytes::new()
                }
            };
            answers.extend(responder.map(|responder| (responder, answer)));
        }
        ops.push(self.keys.put_applied(&self.applied));
        // Before the answers, so that a proposer can queue up behind these writes to learn when they are readable.
        self.keys.storage.write(ops, Urgency::Lazy);
        answers.into_iter().for_each(|(responder, answer)| responder.send(answer));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder(self.keys.clone())
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        self.applied = snapshot::install(&self.keys, meta, image).await?;
        self.machine.load(&self.keys);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        Ok(Some(snapshot::take(&self.keys).await).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
