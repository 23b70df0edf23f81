//! How a queue reads back what it stored.

use std::ops::Range;

use super::{Deadline, GroupNumber, GroupRecord, Medium, MessageId, RunRecord, Seen};
use crate::ids::QueueId;
use crate::message::{Chunk, ChunkId};

pub type VisitDeadline<'a> = dyn FnMut(Deadline, Option<RunRecord>) -> bool + 'a;

/// These reads block the shard, so a queue makes only a few in each step. It sees a change once it is
/// [stored](super::Queue::stored), and may see it sooner.
pub trait Disk: Send + Sync {
    /// The first `limit` runs that end within `ids`.
    fn runs(&self, queue: QueueId, medium: Medium, ids: Range<MessageId>, limit: usize) -> Vec<RunRecord>;

    fn run(&self, queue: QueueId, medium: Medium, end: MessageId) -> Option<RunRecord>;

    /// Visits the deadlines from `from` on, in order, while `visit` returns true. Some come with their run.
    fn deadlines(&self, queue: QueueId, medium: Medium, from: Deadline, visit: &mut VisitDeadline<'_>);

    /// The chunk of a live run.
    fn chunk(&self, medium: Medium, chunk: ChunkId) -> Chunk;

    /// A block of deduplication keys.
    fn seen(&self, queue: QueueId, block: u64) -> Vec<Seen>;

    fn groups(&self, stream: QueueId) -> Vec<(GroupNumber, GroupRecord)>;
}
