//! What a group of a work queue rejects becomes a dead letter. The message stays for the other groups.

use std::ops::Range;

use super::{GroupNumber, Key};
use crate::message::Reason;
use crate::queue::death::Step;
use crate::queue::{Context, MessageId, Queue, overlap, run_at};

impl Queue {
    /// Call before the messages are settled, and dispatch afterwards, so that both are in one entry.
    pub fn write_rejects(&mut self, group: GroupNumber, ids: &Range<MessageId>, context: &mut Context) {
        let cursor = self.stream.as_ref().and_then(|stream| stream.cursors.get(&Key::Group(group)));
        let group =
            cursor.and_then(|cursor| cursor.group.as_ref()).filter(|_| self.config.dead_letter_exchange.is_some());
        // A reject that is repeated after a failover finds them settled.
        let (unsettled, mut step) =
            (Vec::from_iter(group.into_iter().flat_map(|it| overlap(&it.unsettled, ids))), Step::default());
        for mut rest in unsettled {
            while let Some(stored) = self.first_ready(rest.start, context).filter(|stored| stored.start < rest.end) {
                let (part, chunk) = (stored.start..stored.end.min(rest.end), self.fetch(stored.start, context));
                let run = run_at(&mut self.runs, part.start).expect("the run was just found");
                let (indexes, sender) = (run.indexes(&part), run.record.sender);
                for message in chunk.messages(indexes) {
                    self.write_letter(&message, Reason::Rejected, sender, true, &mut step, context);
                }
                rest.start = part.end;
            }
        }
        step.finish(context);
    }
}
