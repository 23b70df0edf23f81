//! How a shard's queues lie on disk. The journal and the scratch family use the same keys.
//!
//! ```text
//! 'q' queue          a QueueRecord
//! 'r' queue end      a RunRecord, under the id after its last
//! 's' load number    how many runs share that chunk
//! 't' queue time end that run expires then, or ends a back-off; its RunRecord again, if it is of one message
//! 'k' queue block    deduplication keys
//! 'g' queue number   a GroupRecord
//! 'o' node request   the answer to a request
//! ```

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::machine::Write;
use super::outcomes::RequestId;
use super::protocol::Answer;
use crate::ids::{Incarnation, QueueId};
use crate::journal::Keyspace;
use crate::message::{Chunk, ChunkId};
use crate::queue::{
    Change, Deadline, Disk, GroupNumber, GroupRecord, Medium, MessageId, QueueRecord, RunRecord, Seen, VisitDeadline,
};
use crate::storage::{self, Family, Key, Op, View, key, record};

pub(super) fn queue_key(queue: QueueId) -> Key {
    key(&[b"q", &queue.0.to_be_bytes()])
}

pub(super) fn run_key(queue: QueueId, end: MessageId) -> Key {
    key(&[b"r", &queue.0.to_be_bytes(), &end.to_be_bytes()])
}

pub(super) fn deadline_key(queue: QueueId, (time, end): Deadline) -> Key {
    key(&[b"t", &queue.0.to_be_bytes(), &time.to_be_bytes(), &end.to_be_bytes()])
}

pub(super) fn seen_key(queue: QueueId, block: u64) -> Key {
    key(&[b"k", &queue.0.to_be_bytes(), &block.to_be_bytes()])
}

fn group_key(stream: QueueId, number: GroupNumber) -> Key {
    key(&[b"g", &stream.0.to_be_bytes(), &number.to_be_bytes()])
}

fn outcome_key((node, number): RequestId) -> Key {
    key(&[b"o", &u64::from(node.0).to_be_bytes(), &number.to_be_bytes()])
}

/// The last numbers of a key.
pub(super) fn numbers<const N: usize>(key: &[u8]) -> [u64; N] {
    let (_, words) = key.as_rchunks();
    words.last_chunk().expect("a key has the numbers of its kind").map(u64::from_be_bytes)
}

pub(super) fn share_key(chunk: ChunkId) -> Key {
    key(&[b"s", &chunk.load.to_be_bytes(), &chunk.number.to_be_bytes()])
}

pub fn read_queues(keys: &Keyspace) -> Vec<(QueueId, QueueRecord)> {
    let mut queues = Vec::new();
    keys.scan(b"q", b"r", |key, value| {
        let [id] = numbers(key);
        queues.push((QueueId(id), record::decode(value)));
        true
    });
    queues
}

/// The writes that forget the runs whose chunks this replica never got. Their messages were settled before it
/// caught up with them, which matters only if it must go on without the rest of the log.
pub fn forget_runs_without_chunks(keys: &Keyspace) -> Vec<Op> {
    let mut ops = Vec::new();
    for (queue, mut record) in read_queues(keys) {
        keys.scan(&run_key(queue, 0), &run_key(queue, MessageId::MAX), |key, value| {
            let run: RunRecord = record::decode(value);
            if keys.chunk(run.chunk).is_none() {
                record.drop_run(&run);
                ops.push(keys.delete(key));
                ops.extend(run.deadline().map(|deadline| keys.delete(&deadline_key(queue, deadline))));
            }
            true
        });
        ops.push(keys.put(&queue_key(queue), record::encode(&record)));
    }
    ops
}

pub fn read_outcomes(keys: &Keyspace) -> Vec<(RequestId, Answer)> {
    let mut outcomes = Vec::new();
    keys.scan(b"o", b"p", |key, value| {
        let [node, number] = numbers(key);
        outcomes.push(((Incarnation(node as u32), number), record::decode(value)));
        true
    });
    outcomes
}

/// Deletes what an earlier load spilled.
pub fn wipe_scratch(keys: &Keyspace) -> Op {
    Op::DeleteRange(Family::Scratch, keys.within(&[]), keys.within(&[u8::MAX]))
}

pub struct Reader {
    keys: Arc<Keyspace>,
    view: View,
}

impl Reader {
    pub fn live(keys: Arc<Keyspace>) -> Self {
        Self { view: keys.storage.view(), keys }
    }

    /// Reads what is stored now, however that changes later.
    pub fn frozen(keys: Arc<Keyspace>) -> Self {
        Self { view: keys.storage.snapshot(), keys }
    }

    pub fn find_chunk(&self, medium: Medium, chunk: ChunkId) -> Option<Chunk> {
        let family = if medium == Medium::Journal { Family::Chunks } else { Family::Scratch };
        self.view.get(family, &self.keys.chunk_key(chunk)).map(Chunk::from)
    }

    fn locate(&self, medium: Medium, key: &[u8]) -> (Family, Key) {
        match medium {
            Medium::Journal => (Family::State, self.keys.state_key(key)),
            _ => (Family::Scratch, self.keys.within(key)),
        }
    }

    fn get(&self, medium: Medium, key: &[u8]) -> Option<Bytes> {
        let (family, key) = self.locate(medium, key);
        self.view.get(family, &key)
    }

    fn scan(&self, medium: Medium, start: &[u8], end: &[u8], visit: impl FnMut(&[u8], &[u8]) -> bool) {
        let ((family, start), (_, end)) = (self.locate(medium, start), self.locate(medium, end));
        self.view.scan(family, &start, &end, visit);
    }
}

impl Disk for Reader {
    fn runs(&self, queue: QueueId, medium: Medium, ids: Range<MessageId>, limit: usize) -> Vec<RunRecord> {
        let mut runs = Vec::new();
        self.scan(medium, &run_key(queue, ids.start + 1), &run_key(queue, ids.end + 1), |_, value| {
            runs.push(record::decode(value));
            runs.len() < limit
        });
        runs
    }

    fn run(&self, queue: QueueId, medium: Medium, end: MessageId) -> Option<RunRecord> {
        self.get(medium, &run_key(queue, end)).map(|bytes| record::decode(&bytes))
    }

    fn deadlines(&self, queue: QueueId, medium: Medium, from: Deadline, visit: &mut VisitDeadline<'_>) {
        let (start, end) = (deadline_key(queue, from), deadline_key(queue, (u64::MAX, 0)));
        self.scan(medium, &start, &end, |key, run| {
            visit(numbers::<2>(key).into(), (!run.is_empty()).then(|| record::decode(run)))
        });
    }

    fn chunk(&self, medium: Medium, chunk: ChunkId) -> Chunk {
        self.find_chunk(medium, chunk).unwrap_or_else(|| storage::fail("read", "a chunk of messages is missing"))
    }

    fn seen(&self, queue: QueueId, block: u64) -> Vec<Seen> {
        let block = self.get(Medium::Journal, &seen_key(queue, block));
        record::decode(&block.unwrap_or_else(|| storage::fail("read", "deduplication keys are missing")))
    }

    fn groups(&self, stream: QueueId) -> Vec<(GroupNumber, GroupRecord)> {
        let mut groups = Vec::new();
        self.scan(Medium::Journal, &group_key(stream, 0), &group_key(stream, GroupNumber::MAX), |key, value| {
            groups.push((numbers::<1>(key)[0], record::decode(value)));
            true
        });
        groups
    }
}

/// The writes of one entry.
#[derive(Default)]
pub struct Writes {
    pub journal: Vec<Write>,
    pub chunks: Vec<(ChunkId, Option<Chunk>)>,
    pub scratch: Vec<Op>,
}

struct Share {
    runs: u32,
    /// The entry that last changed it.
    entry: u64,
}

pub struct Store {
    keys: Arc<Keyspace>,
    /// Counts of shared chunks that changed lately. The disk has the others.
    shares: HashMap<(Medium, ChunkId), Share>,
    changed_shares: Vec<(Medium, ChunkId)>,
    writes: Writes,
}

impl Store {
    pub fn new(keys: Arc<Keyspace>) -> Self {
        Self { keys, shares: HashMap::default(), changed_shares: Vec::new(), writes: Writes::default() }
    }

    /// Adds a change to the writes of the entry with this number.
    pub fn write(&mut self, entry: u64, queue: QueueId, change: Change<'_>) {
        match change {
            Change::PutRun(medium, run, chunk, previous) => {
                let (encoded, single) = (record::encode(run), run.count == 1);
                if let Some(previous) = previous.filter(|previous| Some(*previous) != run.deadline()) {
                    self.put(medium, deadline_key(queue, previous), None);
                }
                // Single messages with deadlines of their own come by the million. The copy saves each a random read.
                if let Some(deadline) = run.deadline().filter(|deadline| single || Some(*deadline) != previous) {
                    let copy = if single { encoded.clone() } else { Bytes::new() };
                    self.put(medium, deadline_key(queue, deadline), Some(copy));
                }
                self.put(medium, run_key(queue, run.end()), Some(encoded));
                if let Some(chunk) = chunk
                    && (!run.shared || self.share(entry, medium, run.chunk, 1) == 1)
                {
                    match medium {
                        Medium::Journal => self.writes.chunks.push((run.chunk, Some(chunk.clone()))),
                        _ => self.writes.scratch.push(Op::Put(
                            Family::Scratch,
                            self.keys.chunk_key(run.chunk),
                            chunk.bytes().clone(),
                        )),
                    }
                }
            }
            Change::DeleteRun { medium, end, deadline, chunk, chunk_size, shared } => {
                deadline.into_iter().for_each(|deadline| self.put(medium, deadline_key(queue, deadline), None));
                self.put(medium, run_key(queue, end), None);
                if !shared || self.share(entry, medium, chunk, -1) == 0 {
                    match medium {
                        Medium::Journal => self.writes.journal.push(Write::Free(chunk, chunk_size)),
                        _ => self.writes.scratch.push(Op::Free(
                            Family::Scratch,
                            self.keys.chunk_key(chunk),
                            chunk_size.into(),
                        )),
                    }
                }
            }
            Change::PutQueue(record) => self.put(Medium::Journal, queue_key(queue), Some(record::encode(record))),
            Change::DeleteQueue => self.put(Medium::Journal, queue_key(queue), None),
            Change::PutSeen(block, keys) => {
                self.put(Medium::Journal, seen_key(queue, block), Some(record::encode(&keys)))
            }
            Change::DeleteSeen(block) => self.put(Medium::Journal, seen_key(queue, block), None),
            Change::Group(number, group) => {
                self.put(Medium::Journal, group_key(queue, number), group.map(record::encode))
            }
        }
    }

    pub fn write_outcome(&mut self, request: RequestId, answer: Option<&Answer>) {
        self.put(Medium::Journal, outcome_key(request), answer.map(record::encode));
    }

    pub fn take_writes(&mut self) -> Writes {
        for (medium, chunk) in std::mem::take(&mut self.changed_shares) {
            let runs = self.shares[&(medium, chunk)].runs;
            self.put(medium, share_key(chunk), (runs > 0).then(|| record::encode(&runs)));
        }
        std::mem::take(&mut self.writes)
    }

    /// Forgets the counts that can be read back, since the entries up to this one are stored.
    pub fn release_memory(&mut self, stored: u64) {
        self.shares.retain(|_, share| share.entry > stored);
        self.shares.shrink_to_fit();
    }

    fn put(&mut self, medium: Medium, key: Key, value: Option<Bytes>) {
        match (medium, value) {
            (Medium::Journal, Some(value)) => self.writes.journal.push(Write::Put(key, value)),
            (Medium::Journal, None) => self.writes.journal.push(Write::Delete(key)),
            (_, Some(value)) => self.writes.scratch.push(Op::Put(Family::Scratch, self.keys.within(&key), value)),
            (_, None) => self.writes.scratch.push(Op::Delete(Family::Scratch, self.keys.within(&key))),
        }
    }

    /// Changes the number of runs that share a chunk, and returns the new number.
    fn share(&mut self, entry: u64, medium: Medium, chunk: ChunkId, change: i32) -> u32 {
        let share = self.shares.entry((medium, chunk)).or_insert_with(|| {
            // All the runs of a journalled chunk begin in one entry.
            let new = medium == Medium::Journal && change > 0;
            let stored = if new { None } else { Reader::live(self.keys.clone()).get(medium, &share_key(chunk)) };
            Share { runs: stored.map_or(0, |bytes| record::decode(&bytes)), entry: 0 }
        });
        if std::mem::replace(&mut share.entry, entry) != entry {
            self.changed_shares.push((medium, chunk));
        }
        share.runs = share.runs.saturating_add_signed(change);
        share.runs
    }
}
