//! Messages that were returned, and are not yet ready again.
//!
//! Their run's record says which they are, and the index of deadlines says when the first is due. So the run can
//! leave memory like any other.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::expiry::lower;
use super::run::Returns;
use super::{Context, MessageId, Millis, Queue, Tally, run_at};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BackingOff {
    pub count: u64,
    /// Those that a restart would find.
    pub durable: Tally,
    /// All of them lie within this.
    pub span: Range<MessageId>,
}

impl Queue {
    /// Puts messages of one run to sleep. They are out, and their record has the time.
    pub(super) fn back_off(&mut self, ids: Range<MessageId>, until: Millis) {
        let run = run_at(&mut self.runs, ids.start).expect("the caller found the run");
        let (tally, all) = (run.tally(&ids), &mut self.backing_off);
        run.out -= tally.messages as u32;
        run.slept = true;
        run.record.asleep += tally;
        all.span = if all.count == 0 { ids } else { all.span.start.min(ids.start)..all.span.end.max(ids.end) };
        all.count += tally.messages;
        if run.is_durable() {
            all.durable += tally;
        }
        let (end, mut wakes) = (run.end(), run.record.wakes);
        lower(&mut wakes, until);
        self.timers.used = true;
        self.reschedule(end, wakes);
    }

    fn reschedule(&mut self, end: MessageId, wakes: Option<Millis>) {
        let run = self.runs.get_mut(&end).expect("the caller found the run");
        run.record.deadline().map(|deadline| self.timers.deadlines.remove(&deadline));
        run.record.wakes = wakes;
        self.timers.deadlines.extend(run.record.deadline());
        self.unsaved.touch(run);
        self.unsaved.touch_record();
    }

    /// Ends those back-offs of a run in memory that are due by a time.
    pub(super) fn wake(&mut self, end: MessageId, by: Millis, context: &Context) {
        let due = self.runs[&end].record.sleepers().filter(|(_, until)| *until <= by).map(|(ids, _)| ids).collect();
        self.rouse(end, due, context).into_iter().for_each(|ids| self.make_ready(ids));
    }

    /// Takes out those of these messages that are backing off.
    pub(super) fn take_sleepers(&mut self, ids: &Range<MessageId>, context: &Context) -> Vec<Range<MessageId>> {
        let within = |a: &Range<MessageId>, b: &Range<MessageId>| a.start.max(b.start)..a.end.min(b.end);
        let (mut rest, mut taken) = (within(ids, &self.backing_off.span), Vec::new());
        while self.backing_off.count > 0 && !rest.is_empty() {
            let (stored, searched) = self.stored_runs(self.gap_from(rest.start), context);
            let asleep = stored.into_iter().filter(|run| run.slept && run.record.first < rest.end);
            asleep.for_each(|run| self.adopt(run));
            let until = searched.end.max(rest.start + 1);
            let runs = self.runs.range(rest.start + 1..).take_while(|(_, run)| run.record.first < until);
            rest.start = until;
            for end in runs.map(|(end, _)| *end).collect::<Vec<_>>() {
                let parts = self.runs[&end].record.sleepers().map(|(part, _)| within(&part, ids));
                taken.extend(self.rouse(end, parts.filter(|part| !part.is_empty()).collect(), context));
                rest.start = rest.start.max(end);
            }
        }
        taken
    }

    /// Takes sleeping messages of one run out, and returns them.
    fn rouse(&mut self, end: MessageId, parts: Vec<Range<MessageId>>, context: &Context) -> Vec<Range<MessageId>> {
        for ids in &parts {
            let tally = self.take_out(ids, context);
            let run = self.runs.get_mut(&end).expect("the caller found the run");
            let returns = Returns { not_before: 0, ..run.returns(&mut ids.clone()) };
            run.record.returns.insert(run.indexes(ids), returns);
            run.record.asleep -= tally;
            self.backing_off.count -= tally.messages;
            if run.is_durable() {
                self.backing_off.durable -= tally;
            }
        }
        if !parts.is_empty() {
            self.reschedule(end, self.runs[&end].record.sleepers().map(|(_, until)| until).min());
        }
        parts
    }
}
