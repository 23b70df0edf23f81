//! What passes between a queue and its shard: the surroundings go in, and effects come out.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Arrival, Disk, GroupNumber, Medium, MessageId, Millis, Sender, stream};
use crate::ids::ConsumerId;
use crate::message::{Chunk, ChunkId};

/// What the shard tells a queue about its surroundings, and collects from it.
pub struct Context {
    pub now: Millis,
    pub disk: Box<dyn Disk>,
    pub last_chunk: ChunkId,
    /// The shard stores durable queues.
    pub has_journal: bool,
    /// With one voter no other leader can exist, so a message may be delivered before it is on disk.
    pub sole_voter: bool,
    /// The node's messages take more memory than they should.
    pub short_of_memory: bool,
    pub effects: Vec<Effect>,
}

impl Context {
    pub fn new(disk: Box<dyn Disk>, has_journal: bool, load: u64) -> Self {
        let (last_chunk, effects) = (ChunkId { load, number: 0 }, Vec::new());
        Self { now: 0, disk, last_chunk, has_journal, sole_voter: false, short_of_memory: false, effects }
    }

    pub fn new_chunk_id(&mut self) -> ChunkId {
        self.last_chunk.number += 1;
        self.last_chunk
    }
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Notify(ConsumerId, Notice),
    /// Dead letters for the queue's spool. They must be journalled together with the queue's own changes.
    Forward(Arrival),
    /// Messages for the queue's waiting room.
    Wait(Arrival),
    /// `x-expires` has run out.
    Unused,
    TimedOut {
        consumer: ConsumerId,
        last: bool,
    },
    /// Answer each with [`chunk_loaded`](super::Queue::chunk_loaded), at any later time.
    LoadChunks(Vec<(MessageId, Medium, ChunkId)>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Deliver(Delivery),
    /// This many messages wait for a consumer that is [asking](super::Flow::Ask). It must answer with a [grant](super::Flow::Grant).
    Offer(u32),
    /// A grant is over, with this much of it unused.
    Drained(u32),
    /// The drain with this number is over.
    Spent(u32),
    /// The queue refuses publishes when it is full, so it wants to hear of every change in the [room](super::Flow::Room).
    Watch,
    /// The offset at which a consumer of a stream begins, unless it is in a group.
    Position(u64),
    /// The queue has ended the subscription.
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub chunk: Chunk,
    pub indexes: Range<u32>,
    pub first: MessageId,
    pub source: Source,
    pub sender: Sender,
    pub redelivered: bool,
    /// How often consumers have failed with each, in a queue that counts returns.
    pub failures: u32,
    /// The messages are on disk, so their ids mean the same after a restart or failover.
    pub committed: bool,
    /// The messages that are still ready after these.
    pub remaining: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Queue,
    Stream,
    /// Whoever settles these must name the group, since a new leader does not know its members yet.
    Group(GroupNumber),
}

impl Delivery {
    /// Of the first message, if they are from a stream. The others follow it.
    #[inline]
    pub fn offset(&self) -> Option<u64> {
        (self.source != Source::Queue).then(|| stream::offset_of(self.first))
    }

    /// Drops the messages of the chunk that are not delivered, before it travels.
    pub fn trim(&mut self) {
        if self.indexes != (0..self.chunk.count()) {
            self.chunk = self.chunk.messages(self.indexes.clone()).collect();
            self.indexes = 0..self.chunk.count();
        }
    }
}
