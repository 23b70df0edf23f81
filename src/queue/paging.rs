//! What a queue keeps in memory: a window at its head, read ahead from disk and dropped when idle.

use std::ops::Range;

use super::death::Step;
use super::dispatch::STRICT_TURNS;
use super::expiry::{is_imminent, lower};
use super::lane::{Lane, first_id, priority_of};
use super::run::{Data, Run};
use super::{Context, Effect, Filter, Medium, MessageId, Priorities, Queue, run_at};
use crate::message::Chunk;

/// The most that one queue keeps, while the node has memory to spare.
pub(super) const WINDOW_BYTES: usize = if cfg!(test) { 8 << 10 } else { 32 << 20 };
pub(super) const READ_AHEAD_BYTES: usize = WINDOW_BYTES / 8;
/// The window and the read-ahead of a queue with consumers, while the node is short of memory.
const LEAN_BYTES: usize = WINDOW_BYTES / 64;
const PAGE_RUNS: usize = if cfg!(test) { 3 } else { 512 };
/// Beyond this many ranges of ready messages, the holes that dead runs leave are covered over.
const MAX_FRAGMENTS: usize = if cfg!(test) { 1 } else { 256 };

#[derive(Debug, Default)]
pub(super) struct Cache {
    /// The weight of the chunks in memory.
    pub resident: usize,
    /// The bytes that may be delivered before reading ahead again.
    covered: usize,
    /// Deliveries have reached the end of `covered`, or a message that is not in memory.
    due: bool,
    /// The queue has written to the scratch space.
    pub spilled: bool,
}

impl Cache {
    pub fn is_full(&self, consumers: u32, context: &Context) -> bool {
        match context.short_of_memory {
            true => consumers == 0 || self.resident > LEAN_BYTES,
            false => self.resident > WINDOW_BYTES,
        }
    }

    pub fn consumed(&mut self, bytes: u32) {
        self.covered = self.covered.saturating_sub(bytes as usize);
        self.due |= self.covered == 0;
    }

    pub fn miss(&mut self) {
        self.due = true;
    }
}

/// Why there are no messages for a consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    /// It has seen them all.
    End,
    Disk,
    /// Its filter has had its share of time.
    Step,
}

/// For one who does not read at the head: the bytes that it may pass before reading ahead again.
#[derive(Debug, Default)]
pub(super) struct Runway(usize);

impl Queue {
    /// [Finds](Filter::find) messages among some of one run, which is in memory, and reads ahead of them.
    pub(super) fn search(
        &mut self,
        ids: Range<MessageId>,
        filter: &Filter,
        most: u32,
        runway: &mut Runway,
        step: &mut Step,
        context: &mut Context,
    ) -> Result<Range<MessageId>, Wait> {
        if !filter.takes_all() && !step.spend(0) {
            return Err(Wait::Step);
        }
        let run = run_at(&mut self.runs, ids.start).expect("the caller found the run");
        let found = run.chunk().map(|chunk| {
            let indexes = run.indexes(&ids);
            let found = filter.find(chunk, indexes.clone(), most, step);
            runway.0 = runway.0.saturating_sub(Chunk::weight(chunk.stored_bytes(indexes.start..found.end) as usize));
            run.record.ids_of(&found)
        });
        if runway.0 == 0 || found.is_none() && !run.loading {
            self.read_ahead(ids.start, context);
            runway.0 = self.cache.covered;
        }
        found.ok_or(Wait::Disk)
    }

    /// Reads what the next deliveries need from disk, and the next page of a purge.
    pub(super) fn page(&mut self, context: &mut Context) {
        if self.ready_tally.messages == 0 {
            self.ready.clear();
            self.selective.forget_fresh();
        } else if std::mem::take(&mut self.cache.due) {
            self.read_ahead(self.floor, context);
            if self.config.priorities() == Priorities::TwoLevels {
                self.read_ahead(first_id(0), context);
            }
        }
        // One page for each write, so that a large purge leaves the shard time for other queues.
        if let Some(ids) = self.purged.first().filter(|_| self.unsaved.is_settled()) {
            self.load_page(ids.start, true, context);
        }
    }

    fn read_ahead(&mut self, mut from: MessageId, context: &mut Context) {
        let window = if context.short_of_memory { LEAN_BYTES } else { READ_AHEAD_BYTES };
        let (mut bytes, mut chunks) = (0, Vec::new());
        while bytes < window
            && let Some(ready) = self.first_ready(from, context)
        {
            let run = run_at(&mut self.runs, ready.start).expect("the run was just found");
            if run.chunk().is_none() && !std::mem::replace(&mut run.loading, true) {
                chunks.push((run.record.first, run.medium, run.record.chunk));
            }
            (from, bytes) = (run.end(), bytes + Chunk::weight(run.record.chunk_size as usize));
        }
        self.cache.covered = window / 4;
        context.effects.extend((!chunks.is_empty()).then_some(Effect::LoadChunks(chunks)));
    }

    /// The first ready messages from an id on, as far as they are of one run. That run is then in memory.
    pub(super) fn first_ready(&mut self, from: MessageId, context: &Context) -> Option<Range<MessageId>> {
        loop {
            let ready = self.ready.overlapping(from..MessageId::MAX).next()?;
            let first = ready.start.max(from);
            match run_at(&mut self.runs, first) {
                Some(run) => return Some(first..ready.end.min(run.end())),
                None => self.load_page(first, false, context),
            }
        }
    }

    /// Where the queue may have runs that are not in memory.
    pub(super) fn media(&self, context: &Context) -> impl Iterator<Item = Medium> + use<> {
        [context.has_journal.then_some(Medium::Journal), self.cache.spilled.then_some(Medium::Scratch)]
            .into_iter()
            .flatten()
    }

    /// The ids from `id` up to the next run in memory, or else to the end of the lane.
    pub(super) fn gap_from(&self, id: MessageId) -> Range<MessageId> {
        let lane = self.lanes.iter().find(|lane| lane.priority() == priority_of(id)).expect("ids have lanes");
        id..self.runs.range(id + 1..).next().map_or(lane.next, |(_, run)| run.record.first.min(lane.next))
    }

    /// A page of the runs that the disk has within a gap, some of which may be gone, and the ids that it covers.
    pub(super) fn stored_runs(&self, mut ids: Range<MessageId>, context: &Context) -> (Vec<Run>, Range<MessageId>) {
        let mut runs = Vec::new();
        if ids.is_empty() {
            return (runs, ids);
        }
        for medium in self.media(context) {
            let page = context.disk.runs(self.id, medium, ids.clone(), PAGE_RUNS);
            ids.end = page.get(PAGE_RUNS - 1).map_or(ids.end, |last| last.end());
            runs.extend(page.into_iter().map(|record| Run::stored(record, medium)));
        }
        runs.retain(|run| run.end() <= ids.end);
        runs.sort_by_key(Run::end);
        (runs, ids)
    }

    /// Loads the next stored runs, from an id whose run is not in memory. Purged runs are deleted only when
    /// `sweeping`, which needs every earlier deletion to be stored.
    fn load_page(&mut self, first: MessageId, sweeping: bool, context: &Context) {
        let (runs, ids) = self.stored_runs(self.gap_from(first), context);
        let mut from = ids.start;
        for run in runs {
            self.unready(from..run.record.first);
            from = run.end();
            if self.purged.overlaps(&run.ids()) {
                self.unready(run.ids());
                if sweeping {
                    self.unsaved.forget(&run);
                    self.purged.remove(run.ids());
                }
            } else if run.record.asleep == run.record.live {
                self.unready(run.ids());
            } else if self.ready.overlaps(&run.ids()) {
                self.adopt(run);
            }
        }
        self.unready(from..ids.end);
        if sweeping {
            self.purged.remove(ids);
            self.unsaved.touch_record();
            self.unsaved.urgent = true;
        }
    }

    /// False for a stored run that is gone, and whose deletion has yet to reach the disk.
    pub(super) fn is_live(&self, run: &Run) -> bool {
        let asleep = run.slept && !self.unsaved.ghosts.contains(&run.end());
        (asleep || self.ready.overlaps(&run.ids())) && !self.purged.overlaps(&run.ids())
    }

    /// Takes a stored run into memory, if it is live.
    pub(super) fn adopt(&mut self, run: Run) {
        if self.is_live(&run) {
            run.record.settled.iter().for_each(|settled| self.unready(run.record.ids_of(settled)));
            run.record.sleepers().for_each(|(ids, _)| self.unready(ids));
            self.insert_run(run);
        }
    }

    pub(super) fn is_fragmented(&self) -> bool {
        self.ready.len() > MAX_FRAGMENTS
    }

    /// Lets `ready` span the ids of a run that is gone, so that deaths amid a backlog cost no memory.
    pub(super) fn cover(&mut self, ids: Range<MessageId>) {
        let before = first_id(priority_of(ids.start))..ids.start;
        if !before.is_empty() && self.ready.overlaps(&before) {
            self.ready.insert(ids);
        }
    }

    /// The chunk of a run that is in memory, read at once if need be.
    pub(super) fn fetch(&mut self, id: MessageId, context: &Context) -> Chunk {
        let run = run_at(&mut self.runs, id).expect("the caller found the run");
        run.chunk().cloned().unwrap_or_else(|| {
            let chunk = context.disk.chunk(run.medium, run.record.chunk);
            (run.loading, run.data) = (false, Data::Loaded(chunk.clone()));
            self.cache.resident += run.weight();
            chunk
        })
    }

    pub(super) fn fetch_sizes(&mut self, id: MessageId, context: &Context) {
        let run = run_at(&mut self.runs, id).expect("the caller found the run");
        if let Data::OnDisk = run.data {
            run.data = Data::Outline(context.disk.chunk(run.medium, run.record.chunk).outline());
        }
    }

    fn unready(&mut self, ids: Range<MessageId>) {
        if !ids.is_empty() {
            self.ready.remove(ids);
        }
    }

    /// Takes the chunk of the run that starts at `first`. Returns false if a run that is still live has none.
    pub fn chunk_loaded(&mut self, first: MessageId, chunk: Option<Chunk>) -> bool {
        let Some(run) = run_at(&mut self.runs, first).filter(|run| run.loading) else { return true };
        let Some(chunk) = chunk else { return false };
        (run.loading, run.data) = (false, Data::Loaded(chunk));
        self.cache.resident += run.weight();
        true
    }

    /// Drops a run from memory, as far as the disk has it. One that is only in memory starts to spill.
    pub(super) fn evict(&mut self, id: MessageId) {
        let Some(run) = run_at(&mut self.runs, id) else { return };
        if run.medium == Medium::Memory {
            (run.medium, self.cache.spilled) = (Medium::Scratch, true);
            self.unsaved.touch(run);
        } else if run.is_clean() && run.out == 0 {
            let end = run.end();
            let run = self.remove_run(end);
            if let Some(deadline) = run.record.deadline() {
                lower(&mut self.timers.on_disk, deadline);
            }
            if self.is_fragmented() && run.record.wakes.is_none() {
                self.ready.insert(run.ids());
            }
        } else if run.is_clean()
            && let Some(outline) = run.chunk().map(Chunk::outline)
        {
            self.cache.resident -= run.weight();
            run.data = Data::Outline(outline);
        }
    }

    /// Evicts a run that has just reached the disk, unless there is room for it.
    pub(super) fn trim(&mut self, id: MessageId, spilled: bool, context: &Context) {
        let Some(run) = run_at(&mut self.runs, id) else { return };
        let head = self.ready.overlapping(self.floor..MessageId::MAX).next().map(|ready| ready.start.max(self.floor));
        let at_head = self.consumers.count() > 0 && head.is_some_and(|head| run.ids().contains(&head));
        let resting = run.slept && !run.loading && (run.chunk().is_none() || run.record.asleep == run.record.live);
        let passed = self.selective.is_in_use() && !run.loading && run.chunk().is_none();
        if !at_head && (spilled || resting || passed || self.cache.is_full(self.consumers.count(), context)) {
            self.evict(id);
        }
    }

    /// Call about once a second, until it returns false: the queue is then at rest.
    pub fn tick(&mut self, context: &Context) -> bool {
        let reading = self.stream.as_mut().is_some_and(|stream| stream.tick());
        let delivering = self.lanes.iter_mut().map(Lane::tick).fold(reading, |any, lane| any | lane);
        self.dealt = if self.dealt >= 2 * STRICT_TURNS { STRICT_TURNS } else { 0 };
        if !delivering && self.unsaved.is_settled() {
            self.rest();
        }
        if !delivering || context.short_of_memory {
            let spare = if delivering { LEAN_BYTES } else { 0 };
            let roomy = !self.cache.is_full(0, context);
            let (mut kept, mut surplus) = (0, Vec::new());
            for run in self.runs.values().filter(|run| run.medium != Medium::Memory || context.short_of_memory) {
                if kept < spare && self.ready.overlaps(&run.ids()) {
                    kept += Chunk::weight(run.record.chunk_size as usize);
                } else if !(run.loading || roomy && is_imminent(run, context.now)) {
                    surplus.push(run.record.first);
                }
            }
            surplus.into_iter().for_each(|id| self.evict(id));
        }
        if self.runs.is_empty() {
            // An emptied map keeps its last node.
            self.runs = Default::default();
        }
        delivering || self.cache.resident > 0 || !self.unsaved.is_settled()
    }

    /// Makes the stored marks exact, so that a restart flags only what was really delivered.
    pub fn rest(&mut self) {
        if self.unsaved.is_settled()
            && (self.stream.as_mut().is_some_and(|stream| stream.rest()) || self.lanes.iter().any(Lane::is_ahead))
        {
            self.lanes.iter_mut().for_each(Lane::rest);
            self.unsaved.touch_record();
        }
    }
}
