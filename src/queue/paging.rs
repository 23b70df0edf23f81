//! What a queue keeps in memory: a window at its head, read ahead from disk and dropped when idle.

use std::ops::Range;

use super::lane::{Lane, priority_of};
use super::run::{Data, Run};
use super::{Context, Effect, Medium, MessageId, Queue, RunRecord, run_at};
use crate::message::Chunk;

/// The most that one queue keeps, while the node has memory to spare.
const WINDOW_BYTES: usize = if cfg!(test) { 8 << 10 } else { 32 << 20 };
const READ_AHEAD_BYTES: usize = WINDOW_BYTES / 8;
/// The window and the read-ahead of a queue with consumers, while the node is short of memory.
const LEAN_BYTES: usize = WINDOW_BYTES / 64;

#[derive(Debug, Default)]
pub(super) struct Cache {
    /// The weight of the chunks in memory.
    pub resident: usize,
    /// The bytes that may be delivered before reading ahead again.
    covered: usize,
    /// Deliveries have reached the end of `covered`, or a message that is not in memory.
    due: bool,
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

impl Queue {
    /// Asks for what the next deliveries need from disk, and for the next page of a purge.
    pub(super) fn page(&mut self, context: &mut Context) {
        if self.ready_tally.messages == 0 {
            self.ready.clear();
        } else if self.cache.due && self.read_ahead(context) {
            return;
        }
        // One page for each write, so that a large purge leaves the shard time for other queues.
        if let Some(ids) = self.purged.first().filter(|_| self.unsaved.is_settled()) {
            context.effects.push(Effect::LoadRuns(self.gap_from(ids.start)));
        }
    }

    /// Returns whether it asked for a page of runs.
    fn read_ahead(&mut self, context: &mut Context) -> bool {
        let window = if context.short_of_memory { LEAN_BYTES } else { READ_AHEAD_BYTES };
        let (mut from, mut bytes, mut chunks, mut gap) = (0, 0, Vec::new(), None);
        while bytes < window
            && let Some(ready) = self.ready.overlapping(from..MessageId::MAX).next()
        {
            let id = ready.start.max(from);
            let Some(run) = run_at(&mut self.runs, id) else {
                gap = Some(self.gap_from(id));
                break;
            };
            if run.chunk().is_none() && !std::mem::replace(&mut run.loading, true) {
                chunks.push((run.record.first, run.medium, run.record.chunk));
            }
            (from, bytes) = (run.end(), bytes + Chunk::weight(run.record.chunk_size as usize));
        }
        (self.cache.covered, self.cache.due) = (window / 4, gap.is_some());
        context.effects.extend((!chunks.is_empty()).then_some(Effect::LoadChunks(chunks)));
        context.effects.extend(gap.map(Effect::LoadRuns));
        self.cache.due
    }

    /// The ids from `id` up to the next run in memory, or else to the end of the lane.
    fn gap_from(&self, id: MessageId) -> Range<MessageId> {
        let lane = self.lanes.iter().find(|lane| lane.priority() == priority_of(id)).expect("ids have lanes");
        id..self.runs.range(id + 1..).next().map_or(lane.next, |(_, run)| run.record.first.min(lane.next))
    }

    /// Takes every stored run that ends within `ids`, in order. `ids` may stop short of what was asked for.
    pub fn runs_loaded(&mut self, ids: Range<MessageId>, records: Vec<(Medium, RunRecord)>) {
        let mut from = ids.start;
        let sweeping = self.purged.overlaps(&ids);
        for (medium, record) in records {
            let run = Run::stored(record, medium);
            self.unready(from..run.record.first);
            from = run.end();
            // A run in neither set is settled, and its deletion is still on its way to the disk.
            if self.purged.overlaps(&run.ids()) {
                self.unsaved.forget(&run);
                self.purged.remove(run.ids());
                self.unready(run.ids());
            } else if self.ready.overlaps(&run.ids()) {
                for settled in run.record.settled.iter() {
                    self.unready(
                        run.record.first + u64::from(settled.start)..run.record.first + u64::from(settled.end),
                    );
                }
                self.insert_run(run);
            }
        }
        self.unready(from..ids.end);
        if sweeping {
            self.purged.remove(ids);
            self.unsaved.touch_record();
            self.unsaved.urgent = true;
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
            run.medium = Medium::Scratch;
            self.unsaved.touch(run);
        } else if run.is_clean() && run.held == 0 {
            let end = run.end();
            self.remove_run(end);
        } else if run.is_clean()
            && let Some(outline) = run.chunk().map(Chunk::outline)
        {
            self.cache.resident -= run.weight();
            run.data = Data::Outline(outline);
        }
    }

    /// Evicts a run that has just reached the disk, unless there is room for it.
    pub(super) fn trim(&mut self, id: MessageId, spilled: bool, context: &Context) {
        let at_head = self.consumers.count() > 0
            && self
                .ready
                .first()
                .is_some_and(|ready| run_at(&mut self.runs, id).is_some_and(|run| run.ids().contains(&ready.start)));
        if !at_head && (spilled || self.cache.is_full(self.consumers.count(), context)) {
            self.evict(id);
        }
    }

    /// Call about once a second, until it returns false: the queue is then at rest.
    pub fn tick(&mut self, context: &Context) -> bool {
        let delivering = self.lanes.iter_mut().map(Lane::tick).fold(false, |any, lane| any | lane);
        if !delivering && self.unsaved.is_settled() {
            self.rest();
        }
        if !delivering || context.short_of_memory {
            let spare = if delivering { LEAN_BYTES } else { 0 };
            let (mut kept, mut surplus) = (0, Vec::new());
            for run in self.runs.values().filter(|run| run.medium != Medium::Memory || context.short_of_memory) {
                if kept < spare && self.ready.overlaps(&run.ids()) {
                    kept += Chunk::weight(run.record.chunk_size as usize);
                } else if !run.loading {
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
        if self.unsaved.is_settled() && self.lanes.iter().any(Lane::is_ahead) {
            self.lanes.iter_mut().for_each(Lane::rest);
            self.unsaved.touch_record();
        }
    }
}
