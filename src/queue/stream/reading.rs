//! Handing a stream's messages to consumers, and keeping in memory only what they will soon read.

use std::ops::Range;

use super::cursor::Cursor;
use super::{Key, Stream};
use crate::message::Chunk;
use crate::queue::consumers::Turn;
use crate::queue::death::Step;
use crate::queue::dispatch::{as_delivered, fit};
use crate::queue::paging::{READ_AHEAD_BYTES, WINDOW_BYTES, Wait};
use crate::queue::{Context, Delivery, Effect, MessageId, Notice, Queue, Source, run_at};

/// A group gets no new messages while those that it has not acknowledged lie in this many pieces, since its record
/// is written whole.
const MAX_PIECES: usize = 8192;
/// A stream is swept whenever it has grown by this much.
const SWEEP_BYTES: usize = READ_AHEAD_BYTES / 2;

impl Queue {
    /// Returns whether a consumer is about to take more, once the disk is done.
    pub(in crate::queue) fn serve_stream(&mut self, context: &mut Context) -> Option<bool> {
        self.with_stream(|queue, stream| {
            let ends = (queue.span().end, queue.committed_end());
            if std::mem::replace(&mut stream.seen, ends) != ends {
                let idle =
                    stream.cursors.iter_mut().filter(|(_, cursor)| !cursor.due && cursor.consumers.waiting() > 0);
                for (key, cursor) in idle {
                    cursor.due = true;
                    stream.due.push_back(*key);
                }
            }
            let mut step = Step::default();
            for key in std::mem::take(&mut stream.due) {
                let Some(cursor) = stream.cursors.get_mut(&key) else { continue };
                let mut reading = Reading { queue, cursor, key, step: &mut step, changed: false, delivered: false };
                let waits = reading.serve(context);
                let Reading { changed, delivered, .. } = reading;
                (cursor.due, stream.delivering) = (waits, stream.delivering || delivered);
                stream.due.extend(waits.then_some(key));
                if changed {
                    stream.touch(key);
                    queue.note_progress(stream, context);
                }
            }
            if step.cut_short && !stream.due.is_empty() {
                // So that one long search does not hold up the others.
                stream.due.rotate_left(1);
            }
            for getter in std::mem::take(&mut stream.getters) {
                stream.tidy(getter);
                stream.getters.extend(stream.members.contains_key(&getter).then_some(getter));
            }
            queue.searching = step.cut_short;
            queue.sweep(stream);
            !stream.due.is_empty()
        })
    }

    pub(in crate::queue) fn retain_stream(&mut self, step: &mut Step, context: &mut Context) {
        self.with_stream(|queue, stream| queue.retain(stream, step, context));
    }

    /// Drops the runs that are not a little ahead of some consumer.
    fn sweep(&mut self, stream: &mut Stream) {
        let memory = |queue: &Self| queue.cache.resident + queue.runs.len() * Chunk::weight(0);
        stream.swept = stream.swept.min(memory(self));
        if memory(self) < stream.swept + SWEEP_BYTES {
            return;
        }
        let reading = stream.cursors.values().filter(|cursor| cursor.consumers.count() > 0);
        let mut positions = Vec::from_iter(reading.map(|cursor| cursor.wanted().start));
        positions.sort_unstable();
        let share = (WINDOW_BYTES / positions.len().max(1)).max(2 * READ_AHEAD_BYTES);
        let (mut positions, mut ahead, mut surplus) = (positions.into_iter().peekable(), usize::MAX, Vec::new());
        for run in self.runs.values() {
            while positions.next_if(|position| *position < run.end()).is_some() {
                ahead = 0;
            }
            surplus.extend((ahead >= share && !run.loading).then_some(run.record.first));
            ahead = ahead.saturating_add(run.weight().max(Chunk::weight(0)));
        }
        surplus.into_iter().for_each(|id| self.evict(id));
        stream.swept = memory(self);
    }
}

/// One cursor's part of a dispatch.
struct Reading<'a> {
    queue: &'a mut Queue,
    cursor: &'a mut Cursor,
    key: Key,
    step: &'a mut Step,
    /// The group's record has changed.
    changed: bool,
    delivered: bool,
}

impl Reading<'_> {
    /// Returns whether it waits for the disk, or for the next step.
    fn serve(&mut self, context: &mut Context) -> bool {
        let wait = self.take_turns(context).err();
        self.cursor.consumers.drain_grants(wait == Some(Wait::End), &mut context.effects);
        // A consumer whose grant has just ended may be due another offer.
        wait.or_else(|| self.take_turns(context).err()).is_some_and(|wait| wait != Wait::End)
    }

    fn take_turns(&mut self, context: &mut Context) -> Result<(), Wait> {
        while let Some(turn) = self.cursor.consumers.next_turn(None) {
            let available = self.queue.committed_end().saturating_sub(self.cursor.wanted().start).max(1);
            let turn = self.queue.share(turn, available, self.cursor.consumers.waiting());
            let ids = self.next(turn.messages, context)?;
            if turn.asks {
                self.cursor.consumers.offer(turn.consumer, turn.messages, &mut context.effects);
            } else {
                self.deliver(turn, ids, context)?;
            }
        }
        Ok(())
    }

    /// The next messages for the cursor, as far as they follow one another in one run.
    fn next(&mut self, most: u32, context: &mut Context) -> Result<Range<MessageId>, Wait> {
        loop {
            let (wanted, end) = (self.cursor.wanted(), self.queue.span().end);
            let crowded = self.cursor.group.as_ref().is_some_and(|group| group.unsettled.len() > MAX_PIECES);
            if wanted.start >= end || crowded && self.cursor.ready.len() == 1 {
                return Err(Wait::End);
            }
            let stored = self.queue.first_ready(wanted.start, context).unwrap_or(end..end);
            if stored.start > wanted.start {
                self.lose(wanted.start..stored.start.min(wanted.end));
                continue;
            }
            // Only what is committed has an offset for good.
            let ids = wanted.start..wanted.end.min(stored.end).min(self.queue.committed_end());
            if ids.is_empty() {
                self.queue.unsaved.urgent = true;
                return Err(Wait::Disk);
            }
            let Cursor { filter, runway, .. } = &mut *self.cursor;
            let found = self.queue.search(ids.clone(), filter, most, runway, self.step, context)?;
            if found.start > ids.start {
                self.changed |= self.cursor.finish(ids.start..found.start);
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
    }

    fn lose(&mut self, ids: Range<MessageId>) {
        self.cursor.ready.remove(ids.clone());
        if let Some(group) = &mut self.cursor.group {
            (group.missed, self.changed) = (group.missed.saturating_add(ids.end - ids.start), true);
            group.unsettled.remove(ids);
        }
    }

    fn deliver(&mut self, turn: Turn, mut ids: Range<MessageId>, context: &mut Context) -> Result<(), Wait> {
        let (Self { queue, cursor, key, changed, .. }, first, mut redelivered) = (&mut *self, ids.start, false);
        if let Some(lane) = cursor.group.as_mut().map(|group| &mut group.lane) {
            redelivered = first < lane.delivered;
            ids.end =
                ids.end.min(lane.cleared_from(first, false)).min(if redelivered { lane.delivered } else { ids.end });
            if ids.is_empty() {
                (*changed, queue.unsaved.urgent) = (*changed | lane.stall(first), true);
                return Err(Wait::Disk);
            }
        }
        let run = run_at(&mut queue.runs, first).expect("the run was just searched");
        let (mut chunk, sender) = (run.chunk().expect("the run was just searched").clone(), run.record.sender);
        let mut indexes = fit(&chunk, run.indexes(&ids), turn.bytes);
        ids.end = first + indexes.len() as u64;
        if run.record.blind {
            chunk = as_delivered(&chunk, indexes, None);
            indexes = 0..chunk.count();
        }
        if let Some(lane) = cursor.group.as_mut().map(|group| &mut group.lane) {
            lane.delivered = lane.delivered.max(ids.end);
            if lane.run_ahead_of(lane.delivered) {
                (*changed, queue.unsaved.urgent) = (true, true);
            }
        }
        if let Some(deadline) = queue.settle_by(&turn, context) {
            cursor.timeouts.insert(ids.clone(), (deadline, turn.consumer));
        }
        cursor.ready.remove(ids.clone());
        cursor.held += indexes.len() as u64;
        queue.dealt += indexes.len() as u64;
        let remaining = (queue.span().end - ids.end).try_into().unwrap_or(u32::MAX);
        cursor.consumers.hand(turn, ids, chunk.stored_bytes(indexes.clone()));
        let source = if let Key::Group(number) = *key { Source::Group(number) } else { Source::Stream };
        let delivery =
            Delivery { chunk, indexes, first, source, sender, redelivered, failures: 0, committed: true, remaining };
        context.effects.push(Effect::Notify(turn.consumer, Notice::Deliver(delivery)));
        cursor.consumers.end_grant_if_spent(turn.consumer, &mut context.effects);
        self.delivered = true;
        Ok(())
    }
}
