//! Raft groups over the node's storage. The topology is one, and each durable shard is another.

mod group;
mod keyspace;
mod log;
mod snapshot;
mod state_machine;

use std::fmt;

use bytes::Bytes;
pub use group::{Group, Progress};
pub use keyspace::Keyspace;
pub use log::take_over;
use openraft::EmptyNode;
use openraft::type_config::alias::{EntryOf, LogIdOf};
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
