//! What a node asks of a shard's leader, and what it hears back. Both directions keep their order.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::ids::{ClientId, ConsumerId, QueueId};
use crate::message::Chunk;
use crate::queue::{Flow, MessageId, Millis, Notice, Outcome, Sender, Status, Subscription};

/// Names the load of the shard that gave a message its id, or is [`ANY_EPOCH`].
pub type Epoch = u64;

/// The epoch of an id that is on disk, and so means the same to every leader.
pub const ANY_EPOCH: Epoch = 0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// Rises with each request of a node's incarnation to this shard, and stays the same when it is sent again.
    pub number: u64,
    pub body: Body,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Body {
    /// Answered once its effects are durable, if it [has any](Batch::has_effects).
    Batch(Batch),
    Call(Call),
}

/// All that one turn of a connection has for one shard.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    pub commands: Vec<(QueueId, ConsumerId, Command)>,
    pub appends: Vec<Append>,
    /// A client waits for the answer. Otherwise the batch may wait a moment for an fsync to share.
    pub urgent: bool,
    /// An earlier leader may have seen it.
    pub resent: bool,
}

impl Batch {
    pub fn has_effects(&self) -> bool {
        !self.appends.is_empty()
            || self.commands.iter().any(|(.., command)| matches!(command, Command::Settle { .. } | Command::Release))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Append {
    pub queues: SmallVec<[QueueId; 1]>,
    pub priority: u8,
    pub durable: bool,
    pub expiration: Option<Millis>,
    pub sender: Sender,
    pub blind: bool,
    pub chunk: Chunk,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Settle {
        ids: Range<MessageId>,
        epoch: Epoch,
        outcome: Outcome,
    },
    Flow(Flow),
    Get,
    /// Cancels the consumer, and requeues what it holds.
    Release,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Call {
    /// Answered once all earlier requests are durable, and the queues that this client left to auto-delete are gone.
    Sync(ClientId),
    Status(QueueId),
    /// Like `Status`, and counts as a use of the queue for `x-expires`.
    Declare(QueueId),
    Purge(QueueId),
    /// Answered before the first delivery.
    Subscribe(QueueId, ConsumerId, Subscription),
    /// Answered after the last delivery.
    Cancel(QueueId, ConsumerId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The rest of the batch is stored. Each range is of messages in the append at that place.
    Refused(Vec<(u32, Range<u32>)>),
    Status(Status),
    Purged(u64),
    InUse,
    NoQueue,
    /// The queue has expired, or has lost its last consumer, and the topology is about to delete it.
    Dying,
    /// The shard could not be reached, so the request may or may not have taken effect.
    Unavailable,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Answer(u64, Answer),
    Notice(ConsumerId, Epoch, Notice),
}
