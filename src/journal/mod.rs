//! Raft groups over the node's storage. The topology is one, and each durable shard is another.

mod group;
mod keyspace;
mod log;
mod salvage;
mod snapshot;
mod state_machine;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
pub use group::{Group, Progress};
pub use keyspace::Keyspace;
pub use log::take_over;
use openraft::EmptyNode;
use openraft::type_config::alias::{EntryOf, LogIdOf};
pub use salvage::stored_groups;
use serde::{Deserialize, Serialize};
pub use snapshot::{Image, Incoming, Page};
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

/// The content of a log entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Proposal {
    /// For the group's [`Machine`].
    pub payload: Bytes,
    /// Stored once, under their own keys, where queues read them. A body is absent where it is not needed: in the
    /// log's own records, when applying, and once a later committed entry has freed it.
    pub chunks: Vec<(ChunkId, Option<Chunk>)>,
    /// Tells the proposer, perhaps twice, that the entry is committed. In a group of one the writer's thread does
    /// so at the fsync, which saves a confirm the way through Raft.
    #[serde(skip)]
    committed: Option<Committed>,
}

type Committed = Arc<dyn Fn() + Send + Sync>;

impl Proposal {
    pub fn new(payload: Bytes, chunks: Vec<(ChunkId, Option<Chunk>)>) -> Self {
        Self { payload, chunks, committed: None }
    }

    pub fn size(&self) -> usize {
        self.payload.len() + self.chunks.iter().flat_map(|(_, chunk)| chunk).map(Chunk::size).sum::<usize>()
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.size())
    }
}

/// Reports on a write from within Raft's own tasks, which saves waking one more.
pub struct Responder<T> {
    committed: Option<Committed>,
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
