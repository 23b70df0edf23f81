//! The keys that one group owns.
//!
//! ```text
//! log     group 'e' index         an entry, without the bodies of its chunks
//!         group 'v' | 'p' | 'a'   the vote, the last purged entry, the last applied entry
//!         group 'x'               the end of the log when the replica was erased
//! state   group generation key    the machine's records; a snapshot arrives in the other generation
//! chunks  group load number       a chunk
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use openraft::type_config::alias::StoredMembershipOf;
use serde::{Deserialize, Serialize};

use super::{LogId, Types};
use crate::ids::GroupId;
use crate::message::{Chunk, ChunkId};
use crate::storage::{Family, Key, Op, Storage, Urgency, View, key, record};

/// How far the state has come. It is written in the same batch as the state.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Applied {
    pub log_id: Option<LogId>,
    pub membership: StoredMembershipOf<Types>,
    pub generation: u8,
}

pub struct Keyspace {
    pub storage: Arc<Storage>,
    pub group: GroupId,
    generation: AtomicU8,
    alone: AtomicBool,
    pub(super) snapshots_out: AtomicUsize,
    pub(super) snapshot_in: AtomicBool,
}

impl Keyspace {
    pub fn open(storage: Arc<Storage>, group: GroupId) -> Arc<Self> {
        let keys = Self {
            storage,
            group,
            generation: 0.into(),
            alone: true.into(),
            snapshots_out: 0.into(),
            snapshot_in: false.into(),
        };
        keys.adopt(&keys.applied(&keys.storage.view()));
        Arc::new(keys)
    }

    /// Whether the group has no other member.
    pub fn is_alone(&self) -> bool {
        self.alone.load(SeqCst)
    }

    pub(super) fn is_sending_snapshot(&self) -> bool {
        self.snapshots_out.load(SeqCst) > 0
    }

    pub(super) fn adopt(&self, applied: &Applied) {
        self.generation.store(applied.generation, SeqCst);
        self.alone.store(applied.membership.nodes().count() <= 1, SeqCst);
    }

    pub(super) fn applied(&self, view: &View) -> Applied {
        view.get(Family::Log, &self.within(b"a")).map(|bytes| record::decode(&bytes)).unwrap_or_default()
    }

    pub(super) fn put_applied(&self, applied: &Applied) -> Op {
        Op::Put(Family::Log, self.within(b"a"), record::encode(applied))
    }

    /// Deletes the replica. Its vote stays, and so does the end of its log: if the group comes back to this node,
    /// a voter that slept through the move must not be elected on the strength of an empty log.
    pub async fn erase(&self, last: Option<LogId>) {
        let whole = |family| Op::DeleteRange(family, self.within(&[]), self.end());
        let mut ops = Vec::from([Family::State, Family::Chunks, Family::Scratch].map(whole));
        ops.push(Op::DeleteRange(Family::Log, self.within(&[]), self.within(b"v")));
        if last > self.erased_at() {
            ops.push(Op::Put(Family::Log, self.within(b"x"), record::encode(&last)));
        }
        self.storage.written(ops, Urgency::Sync).await;
    }

    pub fn erased_at(&self) -> Option<LogId> {
        self.storage.get(Family::Log, &self.within(b"x")).and_then(|bytes| record::decode(&bytes))
    }

    /// How far the stored state has come, if there is any.
    pub fn last_applied(&self) -> Option<LogId> {
        self.applied(&self.storage.view()).log_id
    }

    /// A key of this group, in any family.
    pub fn within(&self, rest: &[u8]) -> Key {
        key(&[&self.group.0.to_be_bytes(), rest])
    }

    pub(super) fn entry_key(&self, index: u64) -> Key {
        let mut key = self.within(b"e");
        key.extend_from_slice(&index.to_be_bytes());
        key
    }

    /// The key after all of this group's.
    pub(super) fn end(&self) -> Key {
        key(&[&(self.group.0 + 1).to_be_bytes()])
    }

    pub(super) fn generation(&self) -> u8 {
        self.generation.load(SeqCst)
    }

    pub(super) fn state_key_in(&self, generation: u8, rest: &[u8]) -> Key {
        key(&[&self.group.0.to_be_bytes(), &[generation], rest])
    }

    pub fn state_key(&self, rest: &[u8]) -> Key {
        self.state_key_in(self.generation(), rest)
    }

    pub fn put(&self, key: &[u8], value: Bytes) -> Op {
        Op::Put(Family::State, self.state_key(key), value)
    }

    pub fn delete(&self, key: &[u8]) -> Op {
        Op::Delete(Family::State, self.state_key(key))
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.storage.get(Family::State, &self.state_key(key))
    }

    /// Visits the machine's records from `start` up to but excluding `end`, while `visit` returns true.
    pub fn scan(&self, start: &[u8], end: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) {
        let (start, end, prefix) = (self.state_key(start), self.state_key(end), self.state_key(&[]).len());
        self.storage.view().scan(Family::State, &start, &end, |key, value| visit(&key[prefix..], value));
    }

    pub fn chunk_key(&self, id: ChunkId) -> Key {
        key(&[&self.group.0.to_be_bytes(), &id.load.to_be_bytes(), &id.number.to_be_bytes()])
    }

    pub fn chunk(&self, id: ChunkId) -> Option<Chunk> {
        self.storage.get(Family::Chunks, &self.chunk_key(id)).map(Chunk::from)
    }
}
