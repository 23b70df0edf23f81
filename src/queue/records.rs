//! What a queue stores, and how it comes back from that.

use std::collections::BTreeSet;
use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::back_off::BackingOff;
use super::deduplication::Window;
use super::lane::{Lane, LaneRecord, priority_of};
use super::loans::MAX_LOANS;
use super::run::Run;
use super::stream::StreamRecord;
use super::{
    Claim, Config, Context, Deadline, GroupNumber, GroupRecord, Medium, MessageId, Queue, RunRecord, Seen, Tally,
    overlap, run_at,
};
use crate::ids::{Incarnation, QueueId, VhostId};
use crate::message::{Chunk, ChunkId};

/// All that a restart reads of a queue. Its runs are read when they are needed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueRecord {
    pub(super) lanes: SmallVec<[LaneRecord; 1]>,
    pub(super) live: Tally,
    pub(super) purged: RangeSet<MessageId>,
    pub(super) claims: Vec<Claim>,
    pub(super) single_active: bool,
    pub(super) has_deadlines: bool,
    pub(super) backing_off: BackingOff,
    pub(super) loans: Vec<(Range<MessageId>, Incarnation)>,
    pub(super) seen: Range<u64>,
    pub(super) vhost: Option<VhostId>,
    pub(super) stream: Option<StreamRecord>,
}

impl QueueRecord {
    /// For a queue that is not running: takes a run out of the count, as its record is deleted.
    pub fn drop_run(&mut self, run: &RunRecord) {
        if !self.purged.overlaps(&(run.first..run.end())) {
            self.live -= run.live;
            self.backing_off.durable -= run.asleep;
        }
    }
}

#[derive(Debug)]
pub enum Change<'a> {
    /// The chunk comes with the first write of a run. Last is the deadline that its previous write had.
    PutRun(Medium, &'a RunRecord, Option<&'a Chunk>, Option<Deadline>),
    DeleteRun {
        medium: Medium,
        end: MessageId,
        deadline: Option<Deadline>,
        chunk: ChunkId,
        chunk_size: u32,
        shared: bool,
    },
    PutQueue(&'a QueueRecord),
    DeleteQueue,
    PutSeen(u64, &'a [Seen]),
    DeleteSeen(u64),
    /// Puts or deletes the record of a stream's group.
    Group(GroupNumber, Option<&'a GroupRecord>),
}

/// Stands for one call of [`Queue::take_changes`]. Receipts come back in the order in which they were given.
#[derive(Debug, Default)]
pub struct Receipt {
    lanes: SmallVec<[LaneRecord; 1]>,
    /// The first id of each run, and whether it was written to free memory.
    runs: SmallVec<[(MessageId, bool); 2]>,
    holes: Vec<Range<MessageId>>,
    ghosts: Vec<MessageId>,
    groups: Vec<(GroupNumber, LaneRecord)>,
}

#[derive(Debug, Default)]
pub(super) struct Unsaved {
    /// The first id of each run that has changed.
    runs: Vec<MessageId>,
    deleted: Vec<Change<'static>>,
    /// Deleted runs that [`Queue::cover`] is to cover, once the disk no longer has them.
    pub holes: Vec<Range<MessageId>>,
    /// The ends of deleted runs that the disk may still show as backing off, and those of them not yet handed over.
    pub ghosts: BTreeSet<MessageId>,
    new_ghosts: Vec<MessageId>,
    record: bool,
    /// The queue has had durable messages, and so has a record.
    journalled: bool,
    /// Consumers wait for these changes.
    pub urgent: bool,
    pub receipts: u32,
}

impl Unsaved {
    pub fn start_journalling(&mut self) {
        (self.journalled, self.record) = (true, true);
    }

    pub fn touch_record(&mut self) {
        self.record = true;
    }

    pub fn touch(&mut self, run: &mut Run) {
        if run.medium != Medium::Memory && !std::mem::replace(&mut run.dirty, true) {
            self.runs.push(run.record.first);
        }
    }

    /// A run that is settled before its first write never reaches the disk.
    pub fn forget(&mut self, run: &Run) {
        if run.written {
            let RunRecord { chunk, chunk_size, shared, .. } = run.record;
            let (medium, end, deadline) = (run.medium, run.end(), run.indexed.map(|time| (time, run.end())));
            if run.slept {
                self.ghosts.insert(end);
                self.new_ghosts.push(end);
            }
            self.deleted.push(Change::DeleteRun { medium, end, deadline, chunk, chunk_size, shared });
        }
    }

    fn any(&self) -> bool {
        self.record || !self.runs.is_empty() || !self.deleted.is_empty()
    }

    pub fn is_settled(&self) -> bool {
        !self.any() && self.receipts == 0
    }
}

impl Queue {
    /// Without a `config`, the queue waits for [`Self::reconfigure`].
    pub fn load(id: QueueId, config: Option<Config>, record: QueueRecord, context: &Context) -> Self {
        let was_stream = config.is_none() && record.stream.is_some();
        let mut queue = Self::new(id, config.unwrap_or_default());
        (queue.window, queue.vhost) = (Window::stored(record.seen), record.vhost);
        (queue.timers.used, queue.timers.on_disk) = (record.has_deadlines, record.has_deadlines.then_some((0, 0)));
        queue.ready = record.lanes.iter().map(|lane| lane.head..lane.next).filter(|ids| !ids.is_empty()).collect();
        record.purged.iter().for_each(|ids| queue.ready.remove(ids.clone()));
        queue.lanes = record.lanes.iter().map(Lane::load).collect();
        (queue.ready_tally, queue.durable_tally, queue.purged) = (record.live, record.live, record.purged);
        for claim in record.claims {
            queue.consumers.subscribe(claim, record.single_active).expect("the claims stood together before");
        }
        queue.ready_tally -= record.backing_off.durable;
        queue.backing_off = BackingOff { count: record.backing_off.durable.messages, ..record.backing_off };
        queue.loans = record.loans.into_iter().collect();
        if was_stream || queue.is_stream() {
            queue.load_stream(record.stream.unwrap_or_default(), context);
        }
        queue.unsaved.journalled = true;
        queue
    }

    pub fn has_changes(&self) -> bool {
        self.unsaved.any()
    }

    pub fn has_urgent_changes(&self) -> bool {
        self.unsaved.urgent && self.unsaved.any()
    }

    /// Hands over everything that has changed. The journalled part must be written atomically.
    pub fn take_changes(&mut self, mut write: impl FnMut(Change<'_>)) -> Receipt {
        let (holes, ghosts) = (std::mem::take(&mut self.unsaved.holes), std::mem::take(&mut self.unsaved.new_ghosts));
        let mut receipt = Receipt { holes, ghosts, ..Receipt::default() };
        for first in std::mem::take(&mut self.unsaved.runs) {
            let Some(run) = run_at(&mut self.runs, first) else { continue };
            let new = !std::mem::replace(&mut run.written, true);
            run.dirty = false;
            run.writes_in_flight += 1;
            let indexed = std::mem::replace(&mut run.indexed, run.record.deadline().map(|(time, _)| time));
            let previous = indexed.map(|time| (time, run.end()));
            write(Change::PutRun(run.medium, &run.record, run.chunk().filter(|_| new), previous));
            receipt.runs.push((first, new && run.medium == Medium::Scratch));
        }
        std::mem::take(&mut self.unsaved.deleted).into_iter().for_each(&mut write);
        if std::mem::take(&mut self.unsaved.record) && self.unsaved.journalled {
            self.window.iter_mut().for_each(|window| window.take_changes(&mut write));
            if let Some(stream) = &mut self.stream {
                receipt.groups = stream.take_changes(self.lanes.iter().any(Lane::has_grown), &mut write);
            }
            if self.destroyed && self.purged.is_empty() {
                write(Change::DeleteQueue);
            } else {
                let record = self.record();
                write(Change::PutQueue(&record));
                receipt.lanes = record.lanes;
            }
        }
        self.unsaved.urgent = false;
        self.unsaved.receipts += 1;
        receipt
    }

    fn record(&mut self) -> QueueRecord {
        let lanes = self.lanes.iter_mut().map(|lane| {
            let ids = lane.ids();
            let ready = overlap(&self.ready, &ids).next().map(|ready| ready.start);
            // A stream has nothing but ready messages, and its head is its first offset.
            let in_memory = self.runs.range(ids.start + 1..).next().map(|(_, run)| run.record.first);
            let in_memory = in_memory.filter(|_| self.stream.is_none());
            // Lets the mark ride with an append, so that its delivery needs no write of its own.
            if self.consumers.count() > 0 && lane.has_grown() {
                lane.run_ahead_of(ready.unwrap_or(ids.end).max(lane.delivered));
            }
            lane.save([ready, in_memory].into_iter().flatten().fold(ids.end, MessageId::min))
        });
        let (lanes, single_active) = (lanes.collect(), self.config.single_active_consumer);
        let claims = if self.has_claims() { self.consumers.claims().collect() } else { Vec::new() };
        QueueRecord {
            lanes,
            live: self.durable_tally,
            purged: self.purged.clone(),
            claims,
            single_active,
            has_deadlines: self.timers.used && self.durable_tally.messages > 0,
            backing_off: self.backing_off.clone(),
            loans: self.loans.iter().take(MAX_LOANS).map(|(ids, node)| (ids.clone(), *node)).collect(),
            seen: self.window.as_ref().map_or(0..0, |window| window.blocks.clone()),
            vhost: self.vhost,
            stream: self.stream.as_ref().map(|stream| stream.record),
        }
    }

    /// The changes are durable.
    pub fn committed(&mut self, receipt: &Receipt) {
        for record in &receipt.lanes {
            self.lane_for(priority_of(record.next)).committed(record);
        }
        self.stream.iter_mut().for_each(|stream| stream.committed(&receipt.groups));
    }

    /// The changes can be read back from this node's disk.
    pub fn stored(&mut self, receipt: Receipt, context: &Context) {
        self.unsaved.receipts -= 1;
        receipt.ghosts.iter().for_each(|end| _ = self.unsaved.ghosts.remove(end));
        receipt.holes.into_iter().for_each(|ids| self.cover(ids));
        for (first, spilled) in receipt.runs {
            if let Some(run) = run_at(&mut self.runs, first) {
                run.writes_in_flight -= 1;
                self.trim(first, spilled, context);
            }
        }
    }
}
