//! Acknowledgements, and the prefetch limits that they make room under.

use std::collections::VecDeque;
use std::ops::Range;

use super::unacked::Held;
use super::{Mode, Session};
use crate::error::{Result, refusal, refuse};
use crate::message::TableRef;
use crate::queue::{Flow, MAX_ANNOTATION_BYTES, Outcome};
use crate::shard::protocol::Command;

/// A prefetch limit for all of a session's consumers together. Their queues may be anywhere, so each queue offers
/// its messages first, and the session grants what it has room for.
#[derive(Default)]
pub struct SharedLimit {
    /// 0 for none.
    pub limit: u32,
    /// Messages that are unacknowledged, or granted and not yet delivered. It is kept even without a limit.
    pub used: u64,
    /// The consumers that were refused, in the order of their turns.
    pub starved: VecDeque<u32>,
    /// The consumers whose queues must know the room to tell whether they are full, and what they were last told.
    watchers: Vec<u32>,
    told: Option<u32>,
}

impl SharedLimit {
    pub fn room(&self) -> u32 {
        u64::from(self.limit).saturating_sub(self.used) as u32
    }
}

impl Session<'_> {
    /// Tag 0 with `multiple` means every delivery. It has no completion.
    #[inline]
    pub fn settle(&mut self, tag: u64, multiple: bool, outcome: Outcome) -> Result<()> {
        let taken = self.state.unacked.take(tag, multiple);
        let taken = taken.ok_or_else(|| refusal!(PreconditionFailed, "unknown delivery tag {tag}"))?;
        if let Mode::Transaction(transaction) = &mut self.state.mode {
            transaction.settled.extend(taken.into_iter().map(|held| (held, outcome)));
            return transaction.count_operation();
        }
        taken.iter().for_each(|held| self.let_go(*held, outcome));
        self.share_out();
        Ok(())
    }

    /// Settles those of the tags that are outstanding, at once even in a transaction. Messages that are not
    /// acknowledged get the annotations as headers. It has no completion.
    pub fn settle_range(&mut self, tags: Range<u64>, outcome: Outcome, annotations: TableRef<'_>) -> Result<()> {
        let size = annotations.entries().len();
        if size > MAX_ANNOTATION_BYTES {
            refuse!(PreconditionFailed, "annotations of {size} bytes exceed the limit of {MAX_ANNOTATION_BYTES}");
        }
        while let Some(held @ Held { first, count, epoch, .. }) = self.state.unacked.take_first_of(&tags) {
            if let Some(consumer) = self.state.consumers.get(&held.consumer).filter(|_| size > 0) {
                let command = Command::Annotate((first..first + count, epoch, annotations.into()).into());
                let id = self.consumer_id(held.consumer);
                self.shared.outbox.command(consumer.target, id, command);
            }
            self.let_go(held, outcome);
        }
        self.share_out();
        Ok(())
    }

    /// Requeues every unacknowledged delivery, at once even in a transaction.
    pub fn recover(&mut self) -> Result<()> {
        self.state.unacked.take(0, true).into_iter().flatten().for_each(|held| self.let_go(held, Outcome::Requeue));
        self.share_out();
        self.done()
    }

    #[inline]
    pub(super) fn let_go(&mut self, Held { first, count, epoch, consumer: number, .. }: Held, outcome: Outcome) {
        let id = self.consumer_id(number);
        let Some(consumer) = self.state.consumers.get_mut(&number) else { return };
        let settle = Command::Settle { ids: first..first + count, epoch, outcome, group: consumer.group };
        self.shared.outbox.command(consumer.target, id, settle);
        consumer.held -= count;
        if consumer.is_limited() {
            self.state.shared_limit.used -= count;
        }
        if consumer.held == 0 {
            self.forget_if_finished(number);
        }
    }

    /// Limits each consumer that starts from now on. It has no completion.
    pub fn set_prefetch(&mut self, prefetch: u16) {
        self.state.prefetch = prefetch;
    }

    /// Limits each consumer that starts from now on, and lifts the shared limit, as RabbitMQ does.
    pub fn limit_each(&mut self, prefetch: u16) -> Result<()> {
        self.set_prefetch(prefetch);
        self.limit_all(0)
    }

    /// Limits the session's consumers together, the running ones included.
    pub fn limit_all(&mut self, prefetch: u16) -> Result<()> {
        let was_limited = std::mem::replace(&mut self.state.shared_limit.limit, prefetch.into()) > 0;
        if was_limited != (prefetch > 0) {
            self.state.shared_limit.starved.clear();
            self.state.shared_limit.watchers.clear();
            for (number, consumer) in self.state.consumers.iter().filter(|(_, consumer)| consumer.is_limited()) {
                let id = self.consumer_id(*number);
                self.shared.outbox.flow(consumer.target, id, if was_limited { Flow::Free } else { Flow::Ask });
            }
        }
        self.share_out();
        // The queues must know before the client does, or it could publish a message that slips through.
        self.shared.flush();
        self.done()
    }

    pub(super) fn grant(&mut self, number: u32, wanted: u32) {
        let (id, shared) = (self.consumer_id(number), &mut self.state.shared_limit);
        let Some(consumer) = self.state.consumers.get_mut(&number).filter(|consumer| consumer.is_subscribed()) else {
            return;
        };
        if shared.limit > 0 {
            let granted = wanted.min(shared.room());
            consumer.granted += granted;
            shared.used += u64::from(granted);
            shared.starved.extend((granted == 0).then_some(number));
            self.shared.outbox.flow(consumer.target, id, Flow::Grant(granted));
            self.report_room();
        }
    }

    pub(super) fn watch(&mut self, number: u32) {
        let shared = &mut self.state.shared_limit;
        if shared.limit > 0 {
            shared.watchers.retain(|other| *other != number);
            shared.watchers.push(number);
            shared.told = None;
            self.report_room();
        }
    }

    #[inline]
    fn report_room(&mut self) {
        let (shared, consumers) = (&mut self.state.shared_limit, &self.state.consumers);
        let room = shared.room();
        if shared.watchers.is_empty() || shared.told.replace(room) == Some(room) {
            return;
        }
        shared.watchers.retain(|number| consumers.contains_key(number));
        for number in &self.state.shared_limit.watchers {
            let id = self.consumer_id(*number);
            self.shared.outbox.flow(consumers[number].target, id, Flow::Room(room));
        }
    }

    /// Gives the free room to the consumer that has waited longest. What it does not use comes back.
    #[inline]
    pub(super) fn share_out(&mut self) {
        while self.state.shared_limit.room() > 0
            && let Some(number) = self.state.shared_limit.starved.pop_front()
        {
            self.grant(number, u32::MAX);
        }
        self.report_room();
    }
}
