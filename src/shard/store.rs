//! How a shard's queues lie on disk. The journal and the scratch family use the same keys.
//!
//! ```text
//! 'q' queue          a QueueRecord
//! 'r' queue end      a RunRecord, under the id after its last
//! 's' load number    how many runs share that chunk
//! ```

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::machine::Write;
use crate::ids::QueueId;
use crate::journal::Keyspace;
use crate::message::{Chunk, ChunkId};
use crate::queue::{Change, Medium, MessageId, QueueRecord, RunRecord};
use crate::storage::{Family, Key, Op, key, record};

/// Runs that are read at once. Reading them blocks the shard, so a page stays small.
const PAGE_RUNS: usize = 512;

fn queue_key(queue: QueueId) -> Key {
    key(&[b"q", &queue.0.to_be_bytes()])
}

fn run_key(queue: QueueId, end: MessageId) -> Key {
    key(&[b"r", &queue.0.to_be_bytes(), &end.to_be_bytes()])
}

fn share_key(chunk: ChunkId) -> Key {
    key(&[b"s", &chunk.load.to_be_bytes(), &chunk.number.to_be_bytes()])
}

pub fn read_queues(keys: &Keyspace) -> Vec<(QueueId, QueueRecord)> {
    let mut queues = Vec::new();
    keys.scan(b"q", b"r", |key, value| {
        let id = u64::from_be_bytes(key[1..].try_into().expect("a queue's key ends with its id"));
        queues.push((QueueId(id), record::decode(value)));
        true
    });
    queues
}

pub fn read_chunk(keys: &Keyspace, medium: Medium, chunk: ChunkId) -> Option<Chunk> {
    let family = if medium == Medium::Journal { Family::Chunks } else { Family::Scratch };
    keys.storage.get(family, &keys.chunk_key(chunk)).map(Chunk::from)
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
    has_scratch: bool,
    writes: Writes,
}

impl Store {
    pub fn new(keys: Arc<Keyspace>) -> Self {
        Self {
            keys,
            shares: HashMap::default(),
            changed_shares: Vec::new(),
            has_scratch: false,
            writes: Writes::default(),
        }
    }

    /// The first page of the runs that end within `ids`, and the ids that it covers.
    pub fn read_runs(&self, queue: QueueId, mut ids: Range<MessageId>) -> (Range<MessageId>, Vec<(Medium, RunRecord)>) {
        let mut runs = Vec::new();
        for medium in [Medium::Journal, Medium::Scratch] {
            let (start, end, mut room) = (run_key(queue, ids.start + 1), run_key(queue, ids.end + 1), PAGE_RUNS);
            let visit = |_: &[u8], value: &[u8]| {
                let run: RunRecord = record::decode(value);
                room -= 1;
                if room == 0 {
                    ids.end = run.end();
                }
                runs.push((medium, run));
                room > 0
            };
            match medium {
                Medium::Journal => self.keys.scan(&start, &end, visit),
                _ if !self.has_scratch => {}
                _ => self.keys.storage.view().scan(
                    Family::Scratch,
                    &self.keys.within(&start),
                    &self.keys.within(&end),
                    visit,
                ),
            }
        }
        runs.retain(|(_, run)| run.end() <= ids.end);
        runs.sort_by_key(|(_, run)| run.first);
        (ids, runs)
    }

    /// Adds a change to the writes of the entry with this number.
    pub fn write(&mut self, entry: u64, queue: QueueId, change: Change<'_>) {
        match change {
            Change::PutRun(medium, run, chunk) => {
                self.put(medium, run_key(queue, run.end()), Some(record::encode(run)));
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
            Change::DeleteRun { medium, end, chunk, chunk_size, shared } => {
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
        }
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
        self.has_scratch |= medium != Medium::Journal;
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
            let stored = match medium {
                // All the runs of a journalled chunk begin in one entry.
                Medium::Journal if change > 0 => None,
                Medium::Journal => self.keys.get(&share_key(chunk)),
                _ => self.keys.storage.get(Family::Scratch, &self.keys.within(&share_key(chunk))),
            };
            Share { runs: stored.map_or(0, |bytes| record::decode(&bytes)), entry: 0 }
        });
        if std::mem::replace(&mut share.entry, entry) != entry {
            self.changed_shares.push((medium, chunk));
        }
        share.runs = share.runs.saturating_add_signed(change);
        share.runs
    }
}
