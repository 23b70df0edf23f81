//! Handing ready messages to consumers.

use std::ops::Range;

use super::consumers::Turn;
use super::lane::{Lane, priority_of};
use super::{Context, Delivery, Effect, Medium, Notice, Queue, run_at};
use crate::message::Chunk;

/// Consumers take strict turns, message by message, until the backlog is this many times their number. Beyond
/// that each takes a slice, which is as fair and far cheaper.
const TURNS_PER_BACKLOG: u64 = 16;

impl Queue {
    /// Does whatever the changes since the last call have made possible.
    pub fn dispatch(&mut self, context: &mut Context) {
        self.take_turns(context);
        self.consumers.drain_grants(self.ready_tally.messages <= self.consumers.offered(), &mut context.effects);
        // A consumer whose grant has just ended may be due another offer.
        self.take_turns(context);
        self.page(context);
    }

    fn take_turns(&mut self, context: &mut Context) {
        while self.ready_tally.messages > self.consumers.offered()
            && let Some(turn) = self.consumers.next_turn()
        {
            let available = self.ready_tally.messages - self.consumers.offered();
            let share = match self.consumers.waiting() as u64 {
                1 => available,
                waiting => (available / (waiting * TURNS_PER_BACKLOG)).max(1),
            };
            let turn = Turn { messages: share.min(turn.messages.into()) as u32, ..turn };
            if turn.asks {
                self.consumers.offer(turn.consumer, turn.messages, &mut context.effects);
            } else if !self.deliver(turn, context) {
                break;
            }
        }
    }

    /// Whether a consumer could take a message, but for a write that is under way.
    pub fn is_stalled(&self) -> bool {
        self.lanes.iter().any(Lane::is_stalled)
    }

    /// Returns false if the first message has to wait for the disk.
    fn deliver(&mut self, turn: Turn, context: &mut Context) -> bool {
        let ready = self.ready.first().expect("ready messages have ids").clone();
        let first = ready.start;
        let run = run_at(&mut self.runs, first);
        let lane = self.lanes.iter_mut().find(|lane| lane.priority() == priority_of(first)).expect("ids have lanes");
        let mut end = ready.end.min(first + u64::from(turn.messages));
        if run.as_ref().is_some_and(|run| run.medium == Medium::Journal) {
            end = end.min(lane.cleared_from(first, context.sole_voter));
            if end <= first && lane.stall(first) {
                self.unsaved.touch_record();
            }
            self.unsaved.urgent |= end <= first;
        }
        let Some((chunk, run)) = run.and_then(|run| Some((run.chunk()?.clone(), run))) else {
            self.cache.miss();
            return false;
        };
        if end <= first {
            return false;
        }
        let redelivered = first < lane.delivered;
        end = end.min(run.end()).min(if redelivered { lane.delivered } else { end });
        let indexes = fit(&chunk, run.indexes(&(first..end)), turn.bytes);
        let ids = first..first + indexes.len() as u64;
        let bytes = chunk.stored_bytes(indexes.clone());

        lane.delivered = lane.delivered.max(ids.end);
        let durable = run.medium == Medium::Journal;
        if durable && lane.run_ahead_of(lane.delivered) {
            self.unsaved.touch_record();
            // Newer messages take the mark along in their own entry. Older ones would soon wait for it.
            self.unsaved.urgent |= run.written;
        }
        let committed = durable && lane.is_committed(ids.end);
        run.held += indexes.len() as u32;
        self.held += indexes.len() as u64;
        self.ready_tally -= run.tally(&ids);
        let exhausted = run.record.live.messages == u64::from(run.held);
        self.ready.remove(ids.clone());
        self.consumers.hand(turn.consumer, ids, bytes);
        self.cache.consumed(bytes);
        if exhausted && self.cache.is_full(0, context) {
            self.evict(first);
        }
        let remaining = self.ready_tally.messages.try_into().unwrap_or(u32::MAX);
        let delivery = Delivery { chunk, indexes, first, redelivered, committed, remaining };
        context.effects.push(Effect::Notify(turn.consumer, Notice::Deliver(delivery)));
        true
    }
}

/// Shortens a range until it is about `bytes` long, keeping at least one message.
fn fit(chunk: &Chunk, mut indexes: Range<u32>, bytes: u32) -> Range<u32> {
    while indexes.len() > 1 && chunk.stored_bytes(indexes.clone()) / 2 > bytes {
        indexes.end -= indexes.len() as u32 / 2;
    }
    indexes
}
