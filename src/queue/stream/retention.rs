//! Removing a stream's oldest messages: by age, and in a work queue once every group is done with them.
//! The limit on bytes is the one that any queue has.

use std::ops::Range;

use super::Stream;
use crate::queue::death::Step;
use crate::queue::{Context, MessageId, Millis, Queue, run_at};

/// Retention works in batches, at most this often.
const PACE: Millis = if cfg!(test) { 0 } else { 250 };

impl Queue {
    /// Call before a message is appended.
    pub(in crate::queue) fn stamp(&mut self, time: Millis) {
        let Some(stream) = &mut self.stream else { return };
        stream.record.newest = stream.record.newest.max(time);
        if let Some(age) = self.config.max_age {
            stream.review_by(stream.record.newest.saturating_add(age));
        }
    }

    /// A group has moved on, or is gone.
    pub(super) fn note_progress(&self, stream: &mut Stream, context: &Context) {
        if self.config.is_work_queue() {
            stream.review_by(context.now + PACE);
        }
    }

    pub(super) fn retain(&mut self, stream: &mut Stream, step: &mut Step, context: &mut Context) {
        while stream.review <= context.now && step.proceed() {
            let limited = self.config.max_age.is_some() || self.config.is_work_queue();
            let Some(ids) = limited.then(|| self.first_ready(0, context)).flatten() else {
                return stream.review = Millis::MAX;
            };
            let stored_at = run_at(&mut self.runs, ids.start).expect("the run was just found").record.stored_at;
            let after = |age: Option<Millis>| age.map_or(Millis::MAX, |age| stored_at.saturating_add(age));
            let (expires, released) = (after(self.config.max_age), after(self.config.keep_acknowledged));
            if expires <= context.now || released <= context.now && self.is_consumed(&ids, stream, step, context) {
                self.take_ready(&ids, context);
                self.discard(ids);
            } else {
                // If only groups hold it back, their progress brings the next review.
                let next = if released > context.now { expires.min(released) } else { expires };
                stream.review = next.max(context.now + PACE);
            }
        }
    }

    /// Whether every group is past the messages of a run, and each message was for one of them.
    fn is_consumed(&mut self, ids: &Range<MessageId>, stream: &Stream, step: &mut Step, context: &Context) -> bool {
        if stream.groups().any(|(.., group)| group.position() < ids.end) {
            return false;
        }
        if stream.groups().any(|(_, cursor, group)| group.start <= ids.start && cursor.filter.takes_all()) {
            return true;
        }
        let chunk = self.fetch(ids.start, context);
        let indexes = run_at(&mut self.runs, ids.start).expect("the caller found the run").indexes(ids);
        ids.clone().zip(chunk.messages(indexes)).all(|(id, message)| {
            stream.groups().any(|(_, cursor, group)| group.start <= id && cursor.filter.takes(&message, step))
        })
    }
}
