//! What becomes of delivered messages: acknowledgement, rejection, and return with its count.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::lane::priority_of;
use super::run::Returns;
use super::{Context, MessageId, Millis, Queue, Tally, run_at};
use crate::ids::ConsumerId;
use crate::message::Reason;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ack,
    Reject,
    /// The consumer gives the message back.
    Requeue,
    /// Like `Requeue`, but the consumer tried and failed, or was lost.
    Fail,
    /// Like `Requeue`, but the broker is the cause, so it is not counted against the message.
    Undo,
}

impl Outcome {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Ack | Self::Reject)
    }
}

impl Queue {
    /// An ack or a reject ends a message wherever it is now, since a failover or a timeout may have requeued it.
    pub fn settle(&mut self, consumer: ConsumerId, ids: Range<MessageId>, outcome: Outcome, context: &Context) {
        if self.is_stream() {
            return self.settle_in_stream(consumer, None, ids, outcome, context);
        }
        let inherited = self.lane_for(priority_of(ids.start)).inherited;
        let strays = match outcome {
            Outcome::Ack | Outcome::Reject => ids.clone(),
            // The leader that delivered these did not live to count their return.
            Outcome::Requeue | Outcome::Fail if self.config.counts_returns() => ids.start..ids.end.min(inherited),
            _ => 0..0,
        };
        let held = self.consumers.take_held(consumer, ids.clone());
        if !strays.is_empty() && held.first() != Some(&ids) {
            self.settle_strays(strays, outcome, context);
        }
        held.into_iter().for_each(|ids| self.let_go(ids, outcome, context));
    }

    pub(super) fn settle_held(
        &mut self,
        consumer: ConsumerId,
        ids: Range<MessageId>,
        outcome: Outcome,
        context: &Context,
    ) {
        self.settle_in_stream(consumer, None, ids.clone(), outcome, context);
        for ids in self.consumers.take_held(consumer, ids) {
            self.let_go(ids, outcome, context);
        }
    }

    fn settle_strays(&mut self, ids: Range<MessageId>, outcome: Outcome, context: &Context) {
        let mut from = ids.start;
        while from < ids.end
            && self.ready.overlaps(&(from..ids.end))
            && let Some(ready) = self.first_ready(from, context).filter(|ready| ready.start < ids.end)
        {
            let part = ready.start..ready.end.min(ids.end);
            from = part.end;
            if !outcome.is_final() {
                self.fetch_sizes(part.start, context);
            }
            self.take_ready(&part, context);
            self.conclude(part, outcome, context);
        }
        if outcome.is_final() {
            self.take_sleepers(&ids, context).into_iter().for_each(|part| self.conclude(part, outcome, context));
            for other in self.consumers.holding(&ids) {
                self.settle_held(other, ids.clone(), outcome, context);
            }
        }
    }

    pub(super) fn let_go(&mut self, ids: Range<MessageId>, outcome: Outcome, context: &Context) {
        self.held -= ids.end - ids.start;
        if !self.timers.timeouts.is_empty() {
            self.timers.timeouts.remove(ids.clone());
        }
        if !self.loans.is_empty() {
            self.loans.remove(ids.clone());
            self.unsaved.touch_record();
        }
        self.conclude(ids, outcome, context);
    }

    /// Applies an outcome to messages that are out.
    fn conclude(&mut self, mut ids: Range<MessageId>, outcome: Outcome, context: &Context) {
        while !ids.is_empty() {
            let run = run_at(&mut self.runs, ids.start).expect("a run with messages out is in memory");
            let mut part = ids.start..ids.end.min(run.end());
            match outcome {
                Outcome::Reject if self.config.dead_letter_exchange.is_some() => {
                    self.dying.push_back((part.clone(), Reason::Rejected))
                }
                Outcome::Ack | Outcome::Reject => self.discard(part.clone()),
                Outcome::Requeue | Outcome::Fail if self.config.counts_returns() => {
                    let before = run.returns(&mut part);
                    self.count_return(part.clone(), before, outcome == Outcome::Fail, context.now);
                }
                _ => self.make_ready(part.clone()),
            }
            ids.start = part.end;
        }
    }

    fn count_return(&mut self, ids: Range<MessageId>, before: Returns, failed: bool, now: Millis) {
        let (count, failures) = (before.count.saturating_add(1), before.failures.saturating_add(failed.into()));
        if self.config.delivery_limit.is_some_and(|limit| u64::from(count) > limit) {
            return self.dying.push_back((ids, Reason::DeliveryLimit));
        }
        let not_before = self.config.back_off(failed, failures).map_or(0, |delay| now + delay + 1);
        let run = run_at(&mut self.runs, ids.start).expect("the caller found the run");
        run.record.returns.insert(run.indexes(&ids), Returns { count, failures, not_before });
        self.unsaved.touch(run);
        if not_before > now { self.back_off(ids, not_before) } else { self.make_ready(ids) }
    }

    /// Takes ready messages of one run out, to be delivered, buried or put back.
    pub(super) fn take_ready(&mut self, ids: &Range<MessageId>, context: &Context) {
        let tally = self.take_out(ids, context);
        self.ready_tally -= tally;
        self.ready.remove(ids.clone());
    }

    pub(super) fn take_out(&mut self, ids: &Range<MessageId>, context: &Context) -> Tally {
        let mut run = run_at(&mut self.runs, ids.start).expect("the caller found the run");
        if !run.can_tally(ids) {
            self.fetch_sizes(ids.start, context);
            run = run_at(&mut self.runs, ids.start).expect("the run is still there");
        }
        run.out += (ids.end - ids.start) as u32;
        run.tally(ids)
    }

    pub(super) fn make_ready(&mut self, ids: Range<MessageId>) {
        let run = run_at(&mut self.runs, ids.start).expect("a run with messages out is in memory");
        run.out -= (ids.end - ids.start) as u32;
        self.ready_tally += run.tally(&ids);
        self.selective.returned(&ids);
        self.ready.insert(ids);
        self.timers.deadlines.extend(run.record.deadline());
    }

    /// Ends messages of one run that have been taken out.
    pub(super) fn discard(&mut self, ids: Range<MessageId>) {
        let run = run_at(&mut self.runs, ids.start).expect("a run with messages out is in memory");
        run.out -= (ids.end - ids.start) as u32;
        let tally = run.settle(&ids);
        if run.is_durable() {
            self.durable_tally -= tally;
            self.unsaved.touch_record();
        }
        if run.record.live.messages > 0 {
            return self.unsaved.touch(run);
        }
        let end = run.end();
        let run = self.remove_run(end);
        self.unsaved.forget(&run);
        if self.is_fragmented() {
            if run.written { self.unsaved.holes.push(run.ids()) } else { self.cover(run.ids()) }
        }
    }
}
