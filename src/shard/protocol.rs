//! What a node asks of a shard's leader, and what it hears back. Both directions keep their order.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Figures;
use super::shelf::{ShelfCall, Shelved};
use crate::ids::{ClientId, ConsumerId, QueueId, VhostId};
use crate::message::{Chunk, Table};
use crate::queue::{
    Declined, Flow, GroupNumber, Label, MessageId, Millis, Notice, Outcome, Outline, Page, Positions, Selection,
    Sender, Status, Subscription, Terms,
};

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
        /// Of a stream.
        group: Option<GroupNumber>,
    },
    /// Adds headers to messages that the consumer holds.
    Annotate(Box<(Range<MessageId>, Epoch, Table)>),
    Flow(Flow),
    Get,
    /// Cancels the consumer, and requeues what it holds.
    Release,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Call {
    /// Answered once all earlier requests are durable, and the queues that this client left to auto-delete are gone.
    Sync(ClientId),
    Status(QueueId),
    /// Like `Status`, and counts as a use of the queue for `x-expires`.
    Declare(QueueId),
    Purge(QueueId),
    /// The figures of these queues, or of all.
    Census(Option<Arc<[QueueId]>>),
    /// Answered before the first delivery.
    Subscribe(QueueId, ConsumerId, Subscription, Option<Arc<Terms>>),
    /// Answered after the last delivery.
    Cancel(QueueId, ConsumerId),
    Inspect(Box<Inspection>),
    Shelf(Box<ShelfCall>),
}

/// What operators do with messages. A queue may also be a spool, a waiting room, or a vhost's delayed messages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Inspection {
    /// With a holder, the messages are kept from consumers until it is [`Self::Done`].
    Browse(QueueId, Selection, Option<ConsumerId>),
    /// Removes messages, and gives back whatever else the holder has. [`Answer::InUse`] asks to try again.
    Done(QueueId, ConsumerId, Vec<(Range<MessageId>, Epoch)>),
    /// The first step of the backup with this number: for a moment, no message leaves the shard for another queue.
    Pause(u64),
    /// Keeps every queue as it is now for that backup, and ends the pause.
    Freeze(u64),
    Read(u64, QueueId, Selection),
    /// Says that the backup is still running.
    Keep(u64),
    Thaw(u64),
    Restore(QueueId, VhostId, Vec<(Label, Chunk)>, Option<Positions>),
    Outline(QueueId),
    DeleteGroup(QueueId, String),
}

/// A queue that a backup has frozen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Frozen {
    pub queue: QueueId,
    /// Of a spool.
    pub vhost: Option<VhostId>,
    pub messages: u64,
    /// Of a stream.
    pub positions: Option<Positions>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The rest of the batch is stored. Each range is of messages in the append at that place.
    Refused(Vec<(u32, Range<u32>)>),
    Status(Status),
    Purged(u64),
    Census(Vec<(QueueId, Figures)>),
    Page(Box<Page>, Epoch),
    Frozen(Vec<Frozen>),
    Outline(Outline),
    Declined(Declined),
    InUse,
    NoQueue,
    /// The queue has expired, or has lost its last consumer, and the topology is about to delete it.
    Dying,
    /// The shard could not be reached, so the request may or may not have taken effect.
    Unavailable,
    Shelved(Box<Shelved>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Answer(u64, Answer),
    Notice(ConsumerId, Epoch, Notice),
}
