//! Handing ready messages to consumers.

use std::ops::Range;

use super::consumers::Turn;
use super::death::Step;
use super::expiry::lower;
use super::lane::{first_id, priority_of};
use super::paging::Wait;
use super::{Context, Delivery, Effect, MessageId, Millis, Notice, Overflow, Priorities, Queue, Source, run_at};
use crate::message::{BLIND_COPIES, Chunk, ChunkBuilder, Message, Property};

/// Consumers take strict turns, message by message, up to about this many messages a second.
pub(super) const STRICT_TURNS: u64 = 10_000;
/// Beyond that, each takes a slice once the backlog is this many times their number. It is as fair and far cheaper.
const TURNS_PER_BACKLOG: u64 = 16;
/// With two levels of priority, every third message is the oldest of either level, so that neither starves.
const TURNS_PER_ROUND: u64 = 3;
/// A queue that is catching up pauses while this many of its writes are under way.
const MAX_WRITES_BEHIND: u32 = 4;
const DELIVERY_COUNT: &str = "x-delivery-count";

impl Queue {
    /// Does whatever time, and the changes since the last call, have made possible, up to a bound. If that leaves
    /// work, [`Self::alarm`] is due.
    pub fn dispatch(&mut self, context: &mut Context) {
        let paused = self.behind && self.unsaved.receipts >= MAX_WRITES_BEHIND;
        let mut step = if paused { Step::spent() } else { Step::default() };
        self.time_out(context);
        self.forget_old_keys(context);
        self.bury_dying(&mut step, context);
        self.expire(&mut step, context);
        self.retain_stream(&mut step, context);
        self.waking = step.cut_short && self.backing_off.count > 0;
        if self.config.overflow != Overflow::DropHead {
            self.consumers.watch(&mut context.effects);
        }
        let blocked = self.serve(context);
        if !blocked {
            self.timers.round += 1;
            self.expire(&mut step, context);
        }
        self.drop_head(blocked, &mut step, context);
        if step.has_worked() {
            self.serve(context);
            step.finish(context);
        }
        self.behind = step.cut_short;
        self.expire_if_unused(context);
        self.read_ahead_of_expiry(context);
        self.page(context);
    }

    /// Whether a consumer could take a message, but for a write that is under way.
    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Returns whether a consumer is about to take more: once the disk is done, or once it has answered an offer.
    fn serve(&mut self, context: &mut Context) -> bool {
        if let Some(stalled) = self.serve_stream(context) {
            self.stalled = stalled;
            return stalled;
        }
        let mut search = Step::default();
        self.take_turns(&mut search, context);
        self.consumers.drain_grants(self.ready_tally.messages <= self.consumers.offered(), &mut context.effects);
        // A consumer whose grant has just ended may be due another offer.
        (self.stalled, self.searching) = (!self.take_turns(&mut search, context), search.cut_short);
        self.stalled || self.consumers.offered() > 0
    }

    /// Returns false if the first message has to wait.
    fn take_turns(&mut self, search: &mut Step, context: &mut Context) -> bool {
        let (mut passed, mut finished) = (None, true);
        while self.ready_tally.messages > self.consumers.offered()
            && let Some(turn) = self.consumers.next_turn(passed)
            && (self.floor == 0 || self.first_ready(self.floor, context).is_some())
        {
            let turn = self.share(turn, self.ready_tally.messages - self.consumers.offered(), self.consumers.waiting());
            match turn.selective.then(|| self.select(&turn, search, context)).transpose() {
                Err(Wait::End) => {
                    self.consumers.drain(turn.consumer, &mut context.effects);
                    passed = Some(turn.rank);
                }
                Err(_) => (passed, finished) = (Some(turn.rank), false),
                Ok(selected) if turn.asks => {
                    let messages = selected.map_or(turn.messages, |ids| (ids.end - ids.start) as u32);
                    self.consumers.offer(turn.consumer, messages, &mut context.effects);
                }
                Ok(selected) => {
                    let ids = selected.or_else(|| self.next_in_line(context)).expect("ready messages have ids");
                    if !self.deliver(turn, ids, context) {
                        return false;
                    }
                }
            }
        }
        finished
    }

    /// Limits a turn to a fair part of the messages that these many consumers wait for.
    pub(super) fn share(&self, turn: Turn, available: u64, waiting: usize) -> Turn {
        let share = match waiting as u64 {
            1 => available,
            _ if self.dealt < STRICT_TURNS && !turn.asks => 1,
            waiting => (available / (waiting * TURNS_PER_BACKLOG)).max(1),
        };
        Turn { messages: share.min(turn.messages.into()) as u32, ..turn }
    }

    /// When what is delivered now must be settled, if there is a consumer timeout. The alarm is set for it.
    pub(super) fn settle_by(&mut self, turn: &Turn, context: &Context) -> Option<Millis> {
        let timeout = turn.timeout.or(self.config.consumer_timeout).filter(|timeout| *timeout != u64::MAX)?;
        lower(&mut self.timers.next_timeout, context.now + timeout + 1);
        Some(context.now + timeout + 1)
    }

    /// The messages at the head of the queue, as far as they are of one run.
    pub(super) fn next_in_line(&mut self, context: &Context) -> Option<Range<MessageId>> {
        let high = self.first_ready(self.floor, context)?;
        if self.config.priorities() != Priorities::TwoLevels || priority_of(high.start) == 0 {
            return Some(high);
        }
        let Some(normal) = self.first_ready(first_id(0), context) else { return Some(high) };
        let at_most = |ids: Range<MessageId>, count: u64| Some(ids.start..ids.end.min(ids.start + count));
        if self.is_returned(high.start) || self.is_returned(normal.start) {
            return at_most(if self.is_returned(high.start) { high } else { normal }, 1);
        }
        match TURNS_PER_ROUND - 1 - self.turns % TURNS_PER_ROUND {
            0 => {
                let mut age = |ids: &Range<MessageId>| run_at(&mut self.runs, ids.start).map(|run| run.record.chunk);
                at_most(if age(&high) < age(&normal) { high } else { normal }, 1)
            }
            left => at_most(high, left),
        }
    }

    fn is_returned(&mut self, id: MessageId) -> bool {
        id < self.lane_for(priority_of(id)).delivered
    }

    pub(super) fn count_turns(&mut self, ids: &Range<MessageId>) {
        self.turns += ids.end.saturating_sub(ids.start.max(self.lane_for(priority_of(ids.start)).delivered));
    }

    /// Returns false if the first message has to wait for the disk, or for the next step.
    fn deliver(&mut self, turn: Turn, mut ids: Range<MessageId>, context: &mut Context) -> bool {
        let first = ids.start;
        let run = run_at(&mut self.runs, first).expect("the run was just found");
        if self.waking || self.timers.has_expired(run, context.now) {
            return false;
        }
        let returns = run.returns(&mut ids);
        let lane = self.lanes.iter_mut().find(|lane| lane.priority() == priority_of(first)).expect("ids have lanes");
        let (durable, mut end) = (run.is_durable(), ids.end.min(first + u64::from(turn.messages)));
        if durable {
            end = end.min(lane.cleared_from(first, context.sole_voter));
            if end <= first && lane.stall(first) {
                self.unsaved.touch_record();
            }
            self.unsaved.urgent |= end <= first;
        }
        let Some(mut chunk) = run.chunk().cloned() else {
            self.cache.miss();
            return false;
        };
        if end <= first {
            return false;
        }
        ids.end = end;
        let redelivered = self.selective.were_delivered(&mut ids, lane.delivered);
        let mut indexes = fit(&chunk, run.indexes(&ids), turn.bytes);
        let ids = first..first + indexes.len() as u64;
        let count = (returns.count > 0 && self.config.shows_delivery_count()).then_some(returns.count);
        if let Some(annotated) = run.record.annotated(&chunk, &indexes) {
            (indexes, chunk) = (0..annotated.count(), annotated);
        }
        if count.is_some() || run.record.blind {
            chunk = as_delivered(&chunk, indexes, count);
            indexes = 0..chunk.count();
        }
        let bytes = chunk.stored_bytes(indexes.clone());

        self.turns += if redelivered { 0 } else { indexes.len() as u64 };
        if turn.selective {
            self.selective.leapt(lane.delivered..ids.end);
        }
        lane.delivered = lane.delivered.max(ids.end);
        if durable && lane.run_ahead_of(lane.delivered) {
            self.unsaved.touch_record();
            // Newer messages take the mark along in their own entry. Older ones would soon wait for it.
            self.unsaved.urgent |= run.written;
        }
        let (committed, sender) = (durable && lane.is_committed(ids.end), run.record.sender);
        let taken = run.record.asleep.messages + u64::from(run.out) + indexes.len() as u64;
        let exhausted = run.record.live.messages == taken;
        self.take_ready(&ids, context);
        self.held += indexes.len() as u64;
        if let Some(deadline) = self.settle_by(&turn, context) {
            self.timers.timeouts.insert(ids.clone(), (deadline, turn.consumer));
        }
        if durable && self.journals_deliveries() {
            self.lend(ids.clone(), turn.consumer.client.incarnation());
        }
        if self.id.is_spool() {
            self.floor = ids.end;
        }
        self.dealt += indexes.len() as u64;
        self.consumers.hand(turn, ids, bytes);
        self.cache.consumed(bytes);
        if exhausted && self.cache.is_full(0, context) {
            self.evict(first);
        }
        let remaining = self.ready_tally.messages.try_into().unwrap_or(u32::MAX);
        let (failures, source) = (returns.failures, Source::Queue);
        let delivery = Delivery { chunk, indexes, first, source, sender, redelivered, failures, committed, remaining };
        context.effects.push(Effect::Notify(turn.consumer, Notice::Deliver(delivery)));
        self.consumers.end_grant_if_spent(turn.consumer, &mut context.effects);
        true
    }
}

/// Shortens a range until it is about `bytes` long, keeping at least one message.
pub(super) fn fit(chunk: &Chunk, mut indexes: Range<u32>, bytes: u32) -> Range<u32> {
    while indexes.len() > 1 && chunk.stored_bytes(indexes.clone()) / 2 > bytes {
        indexes.end -= indexes.len() as u32 / 2;
    }
    indexes
}

/// The messages without `BCC`, and with a delivery count if there is one.
pub(super) fn as_delivered(chunk: &Chunk, indexes: Range<u32>, count: Option<u32>) -> Chunk {
    let mut counted = ChunkBuilder::default();
    for message in chunk.messages(indexes) {
        let headers = message.read_properties().headers;
        let headers = match count {
            Some(count) => headers.without(&[BLIND_COPIES, DELIVERY_COUNT]).int(DELIVERY_COUNT, count.into()),
            None => headers.without(&[BLIND_COPIES]),
        };
        let properties = &message.properties_with(&[(Property::Headers, Some(headers.view().entries()))]);
        counted.push(&Message { properties, ..message });
    }
    counted.finish()
}
