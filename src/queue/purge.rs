//! Emptying a queue, and ending it.

use rangemap::RangeSet;

use super::tally::Tally;
use super::{Context, Effect, Millis, Notice, Queue, overlap};

impl Queue {
    /// Drops the ready messages, and returns their number. Those on disk are swept away in the background.
    pub fn purge(&mut self, context: &Context) -> u64 {
        let purged = self.ready_tally.messages + self.backing_off.count;
        let span = if self.backing_off.count > 0 { self.backing_off.span.clone() } else { 0..0 };
        let lanes = self.lanes.iter().map(|lane| lane.ids().start.max(span.start)..lane.next.min(span.end));
        let mut asleep: RangeSet<_> = lanes.filter(|ids| !ids.is_empty()).collect();
        for end in self.runs.keys().copied().collect::<Vec<_>>() {
            let ids = self.runs[&end].ids();
            asleep.remove(ids.clone());
            if self.runs[&end].out == 0 {
                let run = self.remove_run(end);
                self.unsaved.forget(&run);
                self.ready.remove(ids);
            } else {
                self.wake(end, Millis::MAX, context);
                for part in overlap(&self.ready, &ids).collect::<Vec<_>>() {
                    self.take_ready(&part, context);
                    self.discard(part);
                }
            }
        }
        (self.timers.on_disk, self.turns) = (None, 0);
        self.purged.extend(std::mem::take(&mut self.ready).into_iter().chain(asleep));
        self.backing_off = Default::default();
        self.durable_tally = Tally::default();
        for run in self.runs.values().filter(|run| run.is_durable()) {
            self.durable_tally += run.record.live;
        }
        self.unsaved.touch_record();
        self.ready_tally = Tally::default();
        purged
    }

    /// Cancels every consumer and drops every message. The queue is finished once [`Self::is_gone`].
    pub fn destroy(&mut self, context: &mut Context) {
        for consumer in self.consumers().collect::<Vec<_>>() {
            context.effects.push(Effect::Notify(consumer, Notice::Cancelled));
            self.suspend(consumer, context);
            self.cancel(consumer);
        }
        self.stream.iter_mut().for_each(|stream| stream.delete_groups());
        std::mem::take(&mut self.dying).into_iter().for_each(|(ids, _)| self.discard(ids));
        self.purge(context);
        self.destroyed = true;
        self.forget_old_keys(context);
    }

    pub fn is_purging(&self) -> bool {
        !self.purged.is_empty()
    }

    pub fn is_destroyed(&self) -> bool {
        self.destroyed
    }

    pub fn is_gone(&self) -> bool {
        self.destroyed && self.purged.is_empty() && self.unsaved.is_settled()
    }
}
