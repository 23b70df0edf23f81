//! From where a consumer wants to start, to an id.

use super::id_of;
use crate::queue::{Context, Medium, MessageId, Millis, Queue, RunRecord, Start};

impl Queue {
    /// An offset that is gone means the first message. One that is still to come is waited for.
    pub(super) fn seek(&self, start: Start, context: &Context) -> MessageId {
        let span = self.span();
        let id = match start {
            Start::First => span.start,
            Start::Last if !span.is_empty() => self.run_from(span.end - 1, context).map_or(span.end, |run| run.first),
            Start::Last | Start::Next => span.end,
            Start::Offset(offset) => id_of(offset),
            Start::Time(time) => self.first_since(time, context),
            Start::Ago(interval) => self.first_since(context.now.saturating_sub(interval), context),
        };
        id.max(span.start)
    }

    /// The times of runs rise with their ids, so a bisection needs no index.
    fn first_since(&self, time: Millis, context: &Context) -> MessageId {
        let mut ids = self.span();
        while !ids.is_empty() {
            let middle = ids.start.midpoint(ids.end);
            match self.run_from(middle, context) {
                Some(run) if run.stored_at < time => ids.start = run.end(),
                Some(run) => ids.end = middle.min(run.first),
                None => ids.end = middle,
            }
        }
        ids.start
    }

    /// The run that has this id, or else the next one.
    fn run_from(&self, id: MessageId, context: &Context) -> Option<RunRecord> {
        let gap = self.gap_from(id);
        let stored = (!gap.is_empty()).then(|| context.disk.runs(self.id, Medium::Journal, gap, 1).pop());
        stored.flatten().or_else(|| self.runs.range(id + 1..).next().map(|(_, run)| run.record.clone()))
    }
}
