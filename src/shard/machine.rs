//! A shard's log entries, and how every replica stores them.
//!
//! Raft may refuse one entry and accept the next. So each load of a shard numbers its entries, and everything
//! after a gap is ignored; the leader that caused the gap loads again.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::ids::Incarnation;
use crate::journal::{Group, Keyspace, Machine, Proposal, Term};
use crate::message::ChunkId;
use crate::storage::{Family, Op, Urgency, record};

const POSITION: &[u8] = b"p";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// The log index of the entry that began the load.
    pub load: u64,
    pub entry: u64,
    /// The last request of each node whose effects are included, so that one that is sent again is recognised.
    pub requests: SmallVec<[Heard; 3]>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Heard {
    pub node: Incarnation,
    pub last: u64,
    /// The outcomes of requests up to this one may have been forgotten.
    pub forgotten: u64,
}

impl Position {
    pub fn stored(keys: &Keyspace) -> Self {
        keys.get(POSITION).map(|bytes| record::decode(&bytes)).unwrap_or_default()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Payload {
    Begin,
    Writes(Position, Vec<Write>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Write {
    Put(SmallVec<[u8; 32]>, Bytes),
    Delete(SmallVec<[u8; 32]>),
    /// A chunk, with its size.
    Free(ChunkId, u32),
}

impl Write {
    pub fn into_op(self, keys: &Keyspace) -> Op {
        match self {
            Self::Put(key, value) => keys.put(&key, value),
            Self::Delete(key) => keys.delete(&key),
            Self::Free(chunk, size) => Op::Free(Family::Chunks, keys.chunk_key(chunk), size.into()),
        }
    }
}

/// The right to run a shard's queues.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    pub term: Term,
    pub load: u64,
}

/// Waits until this node leads, and everything that earlier leaders committed can be read from its disk.
pub async fn begin_load(group: Option<&Group>) -> anyhow::Result<Claim> {
    let Some(group) = group else { return Ok(Claim { term: 0, load: 1 }) };
    loop {
        let term = group.lead().await?;
        let written = tokio::select! {
            written = group.write(term, record::encode(&Payload::Begin)) => written,
            () = group.deposed(term) => continue,
        };
        if let Ok((load, _)) = written {
            group.keys.storage.written(Vec::new(), Urgency::Now).await;
            return Ok(Claim { term, load });
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

#[derive(Default)]
pub struct ShardMachine(Position);

impl Machine for ShardMachine {
    fn load(&mut self, keys: &Keyspace) {
        self.0 = Position::stored(keys);
    }

    fn apply(&mut self, index: u64, proposal: Proposal, keys: &Keyspace, ops: &mut Vec<Op>) -> Bytes {
        match record::decode(&proposal.payload) {
            Payload::Begin => (self.0.load, self.0.entry) = (index, 0),
            Payload::Writes(position, writes) if (position.load, position.entry) == (self.0.load, self.0.entry + 1) => {
                self.0 = position;
                ops.extend(writes.into_iter().map(|write| write.into_op(keys)));
            }
            Payload::Writes(..) => {
                ops.extend(proposal.chunks.iter().map(|(chunk, _)| Op::Delete(Family::Chunks, keys.chunk_key(*chunk))));
            }
        }
        ops.push(keys.put(POSITION, record::encode(&self.0)));
        Bytes::new()
    }
}
