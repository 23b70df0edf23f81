//! A queue with a disk in memory, whose every step the test takes by hand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::ids::QueueId;
use crate::message::{Chunk, ChunkId};
use crate::queue::*;
use crate::storage::record;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shelf {
    runs: BTreeMap<MessageId, RunRecord>,
    deadlines: BTreeSet<Deadline>,
    chunks: BTreeMap<ChunkId, Chunk>,
    seen: BTreeMap<u64, Vec<Seen>>,
    groups: BTreeMap<GroupNumber, bytes::Bytes>,
    record: Option<bytes::Bytes>,
}

/// The journal, and the scratch space.
type Shelves = [Shelf; 2];

fn place(medium: Medium) -> usize {
    (medium == Medium::Scratch).into()
}

#[derive(Clone, Default)]
pub struct MemoryDisk(pub Arc<Mutex<Shelves>>);

impl Disk for MemoryDisk {
    fn runs(&self, _: QueueId, medium: Medium, ids: Range<MessageId>, limit: usize) -> Vec<RunRecord> {
        let runs = &self.0.lock()[place(medium)].runs;
        runs.range(ids.start + 1..ids.end + 1).take(limit).map(|(_, run)| run.clone()).collect()
    }

    fn run(&self, _: QueueId, medium: Medium, end: MessageId) -> Option<RunRecord> {
        self.0.lock()[place(medium)].runs.get(&end).cloned()
    }

    fn deadlines(&self, _: QueueId, medium: Medium, from: Deadline, visit: &mut VisitDeadline<'_>) {
        let Shelf { deadlines, runs, .. } = &self.0.lock()[place(medium)];
        deadlines
            .range(from..)
            .all(|deadline| visit(*deadline, Some(runs[&deadline.1].clone()).filter(|run| run.count == 1)));
    }

    fn chunk(&self, medium: Medium, chunk: ChunkId) -> Chunk {
        self.0.lock()[place(medium)].chunks[&chunk].clone()
    }

    fn seen(&self, _: QueueId, block: u64) -> Vec<Seen> {
        self.0.lock()[0].seen[&block].clone()
    }

    fn groups(&self, _: QueueId) -> Vec<(GroupNumber, GroupRecord)> {
        self.0.lock()[0].groups.iter().map(|(number, bytes)| (*number, record::decode(bytes))).collect()
    }
}

fn apply(shelves: &mut Shelves, change: Change<'_>) {
    match change {
        Change::PutRun(medium, run, chunk, previous) => {
            let shelf = &mut shelves[place(medium)];
            assert_eq!(shelf.runs.insert(run.end(), run.clone()).is_none(), chunk.is_some());
            assert!(previous.is_none_or(|previous| shelf.deadlines.remove(&previous)));
            shelf.deadlines.extend(run.deadline());
            shelf.chunks.extend(chunk.map(|chunk| (run.chunk, chunk.clone())));
        }
        Change::DeleteRun { medium, end, deadline, chunk, .. } => {
            let shelf = &mut shelves[place(medium)];
            assert!(shelf.runs.remove(&end).is_some() && shelf.chunks.remove(&chunk).is_some(), "deleted twice");
            shelf.deadlines.retain(|each| Some(*each) != deadline);
        }
        Change::PutQueue(queue) => shelves[0].record = Some(record::encode(queue)),
        Change::DeleteQueue => shelves[0].record = None,
        Change::PutSeen(block, keys) => _ = shelves[0].seen.insert(block, keys.to_vec()),
        Change::DeleteSeen(block) => assert!(shelves[0].seen.remove(&block).is_some()),
        Change::Group(number, Some(group)) => _ = shelves[0].groups.insert(number, record::encode(group)),
        Change::Group(number, None) => _ = shelves[0].groups.remove(&number),
    }
}

/// Entries are numbered from 1. Each is committed, then readable, and then reported as stored.
pub struct Rig {
    pub queue: Queue,
    pub context: Context,
    pub disk: MemoryDisk,
    pub written: usize,
    pub committed: usize,
    readable: usize,
    stored: usize,
    /// What the disk is after each entry that is not yet stored.
    in_flight: VecDeque<(Shelves, Receipt)>,
    loads: Vec<(MessageId, Medium, ChunkId)>,
}

impl Rig {
    pub fn new(config: Config, has_journal: bool) -> Self {
        Self::on(MemoryDisk::default(), config, has_journal, 1, 0)
    }

    fn on(disk: MemoryDisk, config: Config, has_journal: bool, load: u64, entry: usize) -> Self {
        let (context, in_flight) = (Context::new(Box::new(disk.clone()), has_journal, load), VecDeque::new());
        let stored = disk.0.lock()[0].record.clone();
        let queue = match stored {
            Some(bytes) => Queue::load(QueueId(1), Some(config), record::decode(&bytes), &context),
            None => Queue::new(QueueId(1), config),
        };
        let [written, committed, readable, stored] = [entry; 4];
        Self { queue, context, disk, written, committed, readable, stored, in_flight, loads: Vec::new() }
    }

    fn after(&self, entry: usize) -> Shelves {
        (entry - self.stored)
            .checked_sub(1)
            .map_or_else(|| self.disk.0.lock().clone(), |at| self.in_flight[at].0.clone())
    }

    /// What a restart finds, if the journal ends with this entry.
    pub fn reloaded(&self, entry: usize) -> Self {
        let [journal, _] = self.after(entry);
        let disk = MemoryDisk(Arc::new(Mutex::new([journal, Shelf::default()])));
        let Context { has_journal, last_chunk, now, .. } = self.context;
        let mut rig = Self::on(disk, self.queue.config().clone(), has_journal, last_chunk.load + 1, entry);
        rig.context.now = now;
        rig.queue.resume_loans(&rig.context);
        Vec::from_iter(rig.queue.consumers()).into_iter().for_each(|holder| rig.queue.suspend(holder, &rig.context));
        rig
    }

    /// Returns the effects that are not for the disk.
    pub fn dispatch(&mut self) -> Vec<Effect> {
        self.queue.dispatch(&mut self.context);
        let mut effects = std::mem::take(&mut self.context.effects);
        effects.retain_mut(|effect| match effect {
            Effect::LoadChunks(chunks) => {
                self.loads.append(chunks);
                false
            }
            _ => true,
        });
        effects
    }

    /// Takes one of the five kinds of step, if it is possible. Returns whether it was.
    pub fn step(&mut self, kind: u8) -> bool {
        match kind {
            0 if self.queue.has_changes() => {
                let mut shelves = self.after(self.written);
                let receipt = self.queue.take_changes(|change| apply(&mut shelves, change));
                self.in_flight.push_back((shelves, receipt));
                self.written += 1;
            }
            1 if self.committed < self.written => {
                self.queue.committed(&self.in_flight[self.committed - self.stored].1);
                self.committed += 1;
            }
            2 if self.readable < self.committed => {
                self.readable += 1;
                let shelves = self.after(self.readable);
                *self.disk.0.lock() = shelves;
            }
            3 if self.stored < self.readable => {
                self.queue.stored(self.in_flight.pop_front().unwrap().1, &self.context);
                self.stored += 1;
            }
            4 if !self.loads.is_empty() => {
                let (first, medium, chunk) = self.loads.swap_remove(0);
                let chunk = self.disk.0.lock()[place(medium)].chunks.get(&chunk).cloned();
                assert!(self.queue.chunk_loaded(first, chunk), "a live run has no chunk");
            }
            _ => return false,
        }
        true
    }

    /// The bodies of the messages that no consumer holds, from wherever they are.
    pub fn bodies(mut self) -> Vec<Vec<u8>> {
        let (mut bodies, mut from) = (Vec::new(), 0);
        for lane in Vec::from_iter(self.queue.lanes.iter().map(Lane::ids)) {
            self.queue.take_sleepers(&lane, &self.context).into_iter().for_each(|ids| self.queue.make_ready(ids));
        }
        while let Some(ids) = self.queue.first_ready(from, &self.context) {
            let chunk = self.queue.fetch(ids.start, &self.context);
            let indexes = run_at(&mut self.queue.runs, ids.start).unwrap().indexes(&ids);
            bodies.extend(chunk.messages(indexes).map(|message| message.body.to_vec()));
            from = ids.end;
        }
        bodies
    }
}
