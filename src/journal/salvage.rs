//! A group whose log may have holes, for a repair.

use openraft::type_config::alias::VoteOf;
use openraft::{EntryPayload, Membership, StoredMembership};

use super::keyspace::Applied;
use super::{Entry, Keyspace, LogId, Proposal, Types};
use crate::ids::GroupId;
use crate::storage::{Family, Op, Storage, Urgency, record};

/// The groups that have anything stored.
pub fn stored_groups(storage: &Storage) -> Vec<GroupId> {
    let first_from = |from: u32| {
        let mut found = Vec::new();
        for family in [Family::Log, Family::State, Family::Chunks] {
            storage.view().scan(family, &from.to_be_bytes(), &[u8::MAX], |key, _| {
                found.extend(key.first_chunk().copied().map(u32::from_be_bytes));
                false
            });
        }
        found.into_iter().min()
    };
    std::iter::successors(first_from(0), |group| first_from(group + 1)).map(GroupId).collect()
}

impl Keyspace {
    /// The entries that are left, in order and without bodies. Raft's own have no proposal.
    pub fn entries_left(&self) -> impl Iterator<Item = (u64, Option<Proposal>)> {
        let first_from = |index: u64| {
            let mut found = None;
            self.storage.view().scan(Family::Log, &self.entry_key(index), &self.entry_key(u64::MAX), |_, value| {
                found = Some(record::decode::<Entry>(value));
                false
            });
            found
        };
        let entries = std::iter::successors(first_from(0), move |entry| first_from(entry.log_id.index + 1));
        entries.map(|entry| match entry.payload {
            EntryPayload::Normal(proposal) => (entry.log_id.index, Some(proposal)),
            _ => (entry.log_id.index, None),
        })
    }

    /// Drops the log, and makes this node the only member of a group that has applied `index` entries.
    pub async fn restart_log_at(&self, index: u64) {
        let (node, log_id) = (self.storage.node_id(), LogId::new(1.into(), index));
        let alone = StoredMembership::new(Some(log_id), Membership::new_with_defaults(vec![[node].into()], []));
        let ops = vec![
            Op::DeleteRange(Family::Log, self.within(&[]), self.end()),
            Op::Put(Family::Log, self.within(b"v"), record::encode(&VoteOf::<Types>::new_committed(2, node))),
            Op::Put(Family::Log, self.within(b"p"), record::encode(&log_id)),
            self.put_applied(&Applied { log_id: Some(log_id), membership: alone, generation: self.generation() }),
        ];
        self.storage.written(ops, Urgency::Now).await;
    }
}
