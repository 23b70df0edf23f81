//! Consumers, and `get`, which is a consumer that is granted one message at a time.

use std::sync::Arc;

use super::address::Resumption;
use super::unacked::Held;
use super::{Awaited, Session, generate_name, reply_to};
use crate::auth::Right;
use crate::broker::admin::refused;
use crate::broker::client::Purpose;
use crate::broker::reports::ConsumerReport;
use crate::broker::{Broker, Completion, Output, Traffic};
use crate::error::{Result, refuse};
use crate::ids::{Name, ShardId};
use crate::message::TableRef;
use crate::queue::{
    ConsumerArguments, Delivery, GroupNumber, Millis, Notice, Outcome, QueueType, Source, Start, Subscription, Terms,
    WINDOW_BYTES,
};
use crate::shard::protocol::{Answer, Call, Command, Epoch};
use crate::topology::{QueueDef, Target};

#[derive(Debug, Clone, Copy)]
pub struct Consume<'a> {
    pub queue: &'a str,
    /// Empty asks the broker for one.
    pub tag: &'a str,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: TableRef<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    /// It was refused once, and has waited for claims to be released.
    Retrying,
    Subscribed,
    Cancelling,
    /// The broker is cancelling it, since it may no longer read its queue.
    Revoked,
    /// Kept for as long as it holds messages.
    Ended,
    Getter,
}

pub struct Consumer {
    pub target: Target,
    pub held: u64,
    /// Its part of the session's shared limit, for messages that have not come yet.
    pub granted: u32,
    /// Of a stream, once it has had a message.
    pub group: Option<GroupNumber>,
    tag: Name,
    subscription: Subscription,
    /// `None` for the default.
    terms: Option<Arc<Terms>>,
    /// The offset that it goes on from under a new leader, if it reads a stream in no group.
    position: Option<u64>,
    no_ack: bool,
    phase: Phase,
    /// Delivered bytes that have not been given back to its window.
    delivered_bytes: u32,
}

impl Consumer {
    /// Whether prefetch limits count its messages.
    pub fn is_limited(&self) -> bool {
        self.phase != Phase::Getter && !self.no_ack
    }

    pub fn is_subscribed(&self) -> bool {
        self.phase == Phase::Subscribed
    }
}

impl Session<'_> {
    fn add_consumer(
        &mut self,
        target: Target,
        tag: Name,
        subscription: Subscription,
        no_ack: bool,
        phase: Phase,
    ) -> u32 {
        self.shared.last_consumer = self.shared.last_consumer.wrapping_add(1);
        let consumer = Consumer {
            target,
            held: 0,
            granted: 0,
            group: None,
            tag,
            subscription,
            terms: None,
            position: None,
            no_ack,
            phase,
            delivered_bytes: 0,
        };
        self.state.consumers.insert(self.shared.last_consumer, consumer.into());
        self.shared.outbox.listen(target.shard);
        self.shared.last_consumer
    }

    pub fn consume(
        &mut self,
        consume @ Consume { queue, tag, no_ack, exclusive, arguments }: Consume<'_>,
    ) -> Result<()> {
        if self.state.tags.contains_key(tag) {
            refuse!(NotAllowed, "attempt to reuse consumer tag '{tag}'");
        }
        let (target, queue, ConsumerArguments { priority, timeout, terms }) = if queue == reply_to::NAME {
            (self.open_reply_address(no_ack)?, None, ConsumerArguments::default())
        } else {
            let Some((queue, key)) = self.source(queue, true, || Resumption::of(consume))? else { return Ok(()) };
            let mut parsed = ConsumerArguments::parse(arguments, &queue.config(), &queue)?;
            parsed.terms.filter.key = key;
            self.check_reader(&queue, &parsed.terms, no_ack)?;
            (queue.target, Some(queue), parsed)
        };
        let single_active =
            terms.manner.single_active || queue.as_ref().is_some_and(|queue| queue.config().single_active_consumer);
        self.shared.has_claims |=
            exclusive || single_active || queue.as_ref().is_none_or(|queue| queue.owner.is_some());
        let (prefetch, timeout) = if no_ack { (0, Some(Millis::MAX)) } else { (self.state.prefetch, timeout) };
        let credited = self.state.credit.is_some();
        let subscription = Subscription { prefetch, priority, exclusive, timeout, asks: false, credited };
        let tag = if tag.is_empty() { generate_name("amq.ctag") } else { tag.into() };
        let number = self.add_consumer(target, tag.clone(), subscription, no_ack, Phase::Starting);
        if terms != Terms::default() {
            self.state.consumers.entry(number).and_modify(|consumer| consumer.terms = Some(terms.into()));
        }
        let (id, arguments, timeout) = (self.consumer_id(number), arguments.into(), timeout.filter(|_| !no_ack));
        let report = ConsumerReport {
            id,
            tag: tag.clone(),
            queue: target.queue,
            no_ack,
            exclusive,
            single_active,
            prefetch,
            timeout,
            arguments,
        };
        self.shared.outbox.entry.activity.lock().consumers.insert(number, report.into());
        self.state.tags.insert(tag, number);
        self.state.awaited = Some(Awaited::Subscribe(number, queue));
        self.subscribe(number, Purpose::Session(self.id));
        Ok(())
    }

    /// RabbitMQ's refusals. They do not apply to groups, which it does not have.
    fn check_reader(&self, queue: &QueueDef, terms: &Terms, no_ack: bool) -> Result<()> {
        if queue.declared().kind != QueueType::Stream || terms.group.is_some() || self.state.credit.is_some() {
            return Ok(());
        }
        if self.state.prefetch == 0 && self.state.shared_limit.limit == 0 {
            refuse!(PreconditionFailed, "consumer prefetch count is not set for stream {queue}");
        }
        if no_ack {
            refuse!(NotImplemented, "automatic acknowledgement not supported by stream {queue}");
        }
        Ok(())
    }

    /// Returns whether a consumer that was refused waits, and gets one more try.
    pub(super) fn await_release(&mut self, number: u32) -> bool {
        let expected = self.broker().topology.expects_release();
        let consumer = self.state.consumers.get_mut(&number).expect("an awaited consumer is kept");
        let first = std::mem::replace(&mut consumer.phase, Phase::Retrying) == Phase::Starting;
        let release = async |broker: Arc<Broker>| {
            broker.topology.await_release().await;
            Ok(Completion::Done)
        };
        expected && first && self.spawn(release).is_ok()
    }

    pub(super) fn subscribe(&mut self, number: u32, purpose: Purpose) {
        let consumer = &self.state.consumers[&number];
        let asks = consumer.is_limited() && self.state.shared_limit.limit > 0;
        let resumed = consumer.position.map(|offset| Terms {
            start: Some(Start::Offset(offset)),
            ..consumer.terms.as_deref().cloned().unwrap_or_default()
        });
        let call = Call::Subscribe(
            consumer.target.queue,
            self.consumer_id(number),
            Subscription { asks, ..consumer.subscription },
            resumed.map(Arc::new).or_else(|| consumer.terms.clone()),
        );
        self.shared.flush();
        self.shared.outbox.call(consumer.target.shard, call, purpose);
    }

    pub(super) fn subscribed(&mut self, number: u32) -> Name {
        let consumer = self.state.consumers.get_mut(&number).expect("an awaited consumer is kept");
        consumer.phase = Phase::Subscribed;
        let tag = consumer.tag.clone();
        // Its rights may have changed while it waited.
        self.revoke_unless_allowed(number);
        tag
    }

    /// Cancels the consumers that may no longer read their queues.
    pub(in crate::broker) fn revoke_consumers(&mut self) {
        for number in self.state.tags.values().copied().collect::<Vec<_>>() {
            self.revoke_unless_allowed(number);
        }
    }

    fn revoke_unless_allowed(&mut self, number: u32) {
        let (topology, id, consumer) =
            (self.broker().topology.current(), self.consumer_id(number), &self.state.consumers[&number]);
        if let Some(queue) = topology.queues.get(&consumer.target.queue).filter(|_| consumer.is_subscribed())
            && self.shared.principal.check_queue(&topology.vhosts[&queue.vhost], Right::Read, &queue.name).is_err()
        {
            self.state.consumers.entry(number).and_modify(|consumer| consumer.phase = Phase::Revoked);
            self.shared.flush();
            self.shared.outbox.call(queue.target.shard, Call::Cancel(queue.target.queue, id), Purpose::Revoke(id));
        }
    }

    pub fn cancel(&mut self, tag: &str) -> Result<()> {
        let Some(&number) = self.state.tags.get(tag) else {
            self.complete(Ok(Completion::ConsumerTag(tag.into())));
            return Ok(());
        };
        let id = self.consumer_id(number);
        let consumer = self.state.consumers.get_mut(&number).expect("a tag has its consumer");
        (consumer.phase, self.state.awaited) = (Phase::Cancelling, Some(Awaited::Cancel(number)));
        self.shared.flush();
        self.shared.outbox.call(
            consumer.target.shard,
            Call::Cancel(consumer.target.queue, id),
            Purpose::Session(self.id),
        );
        Ok(())
    }

    /// Returns its tag, which is free again.
    pub(super) fn end_consumer(&mut self, number: u32) -> Name {
        let consumer = self.state.consumers.get_mut(&number).expect("a consumer is kept until it has ended");
        consumer.phase = Phase::Ended;
        let tag = consumer.tag.clone();
        self.state.reply_to.take_if(|_| consumer.target.queue.is_private());
        self.state.tags.remove(&tag);
        self.shared.outbox.entry.activity.lock().consumers.remove(&number);
        self.revoke_grant(number);
        self.forget_if_finished(number);
        tag
    }

    fn revoke_grant(&mut self, number: u32) {
        if let Some(consumer) = self.state.consumers.get_mut(&number) {
            self.state.shared_limit.used -= u64::from(std::mem::take(&mut consumer.granted));
            self.share_out();
        }
    }

    pub(super) fn forget_if_finished(&mut self, number: u32) {
        let finished =
            |consumer: &Consumer| consumer.held == 0 && matches!(consumer.phase, Phase::Ended | Phase::Getter);
        if self.state.getter != Some(number) && self.state.consumers.get(&number).is_some_and(|it| finished(it)) {
            self.state.consumers.remove(&number);
        }
    }

    pub fn get(&mut self, queue: &str, no_ack: bool) -> Result<()> {
        let Some((queue, _)) = self.source(queue, false, || Resumption::Get(queue.into(), no_ack))? else {
            return Ok(());
        };
        if queue.declared().is_log() {
            refuse!(NotImplemented, "basic.get not supported by stream queues {queue}");
        }
        let target = queue.target;
        let fits = |number: &u32| {
            self.state.consumers.get(number).is_some_and(|last| (last.target, last.no_ack) == (target, no_ack))
        };
        let number = self.state.getter.filter(fits);
        let number = number.unwrap_or_else(|| {
            self.add_consumer(target, Name::default(), Subscription::default(), no_ack, Phase::Getter)
        });
        if let Some(previous) = self.state.getter.replace(number) {
            self.forget_if_finished(previous);
        }
        self.state.awaited = Some(Awaited::Get(number, queue));
        // Commands run before the appends of their batch, and this one must see earlier publishes.
        self.shared.flush();
        self.shared.outbox.command(target, self.consumer_id(number), Command::Get);
        Ok(())
    }

    pub(in crate::broker) fn notified(&mut self, number: u32, epoch: Epoch, notice: Notice) {
        let Some(consumer) = self.state.consumers.get_mut(&number) else { return };
        let getting = matches!(self.state.awaited, Some(Awaited::Get(awaited, _)) if awaited == number);
        match notice {
            Notice::Deliver(delivery) => self.deliver(number, epoch, delivery, getting),
            Notice::Offer(messages) => self.grant(number, messages),
            Notice::Spent(grant) => self.drained(grant),
            Notice::Position(offset) if matches!(consumer.phase, Phase::Starting | Phase::Retrying) => {
                consumer.position = Some(offset)
            }
            Notice::Watch => self.watch(number),
            Notice::Drained(1..) | Notice::Cancelled if getting => {
                self.state.awaited = None;
                self.shared.outbox.count(Traffic::GetEmpty, 1);
                self.complete(Ok(Completion::Got(None)));
            }
            Notice::Drained(_) => self.revoke_grant(number),
            Notice::Cancelled if matches!(consumer.phase, Phase::Subscribed | Phase::Revoked) => {
                let tag = self.end_consumer(number);
                self.shared.outputs.push_back(Output::Cancelled(self.id, tag));
            }
            Notice::Cancelled | Notice::Position(_) => {}
        }
    }

    fn deliver(&mut self, number: u32, epoch: Epoch, mut delivery: Delivery, getting: bool) {
        let (id, state, shared) = (self.consumer_id(number), &mut *self.state, &mut *self.shared);
        let consumer = state.consumers.get_mut(&number).expect("the caller found the consumer");
        let (first, count) = (delivery.first, delivery.indexes.len() as u64);
        if let Source::Group(group) = delivery.source {
            consumer.group = Some(group);
        } else if let Some(offset) = delivery.offset() {
            // A call to subscribe that was repeated to a further leader names a position that is past.
            delivery.redelivered = consumer.position > Some(offset);
            consumer.position = consumer.position.max(Some(offset + count));
        }
        let group = consumer.group;
        let settle = |outcome| Command::Settle { ids: first..first + count, epoch, outcome, group };
        if consumer.phase == Phase::Getter && !getting {
            // A get that was repeated after a failover had been heard the first time too.
            return shared.outbox.command(consumer.target, id, settle(Outcome::Undo));
        }
        let counters =
            if getting { [Traffic::Get, Traffic::GetNoAck] } else { [Traffic::Deliver, Traffic::DeliverNoAck] };
        shared.outbox.count(counters[usize::from(consumer.no_ack)], count);
        shared.outbox.count(Traffic::Redeliver, if delivery.redelivered { count } else { 0 });
        let first_tag = state.unacked.issue(count);
        state.credit.iter_mut().for_each(|credit| credit.spend(count));
        if consumer.no_ack {
            shared.outbox.command(consumer.target, id, settle(Outcome::Ack));
        } else {
            state.unacked.insert(Held { first_tag, first, count, epoch, consumer: number });
            consumer.held += count;
        }
        if consumer.is_limited() {
            let granted = consumer.granted.min(count as u32);
            consumer.granted -= granted;
            state.shared_limit.used += count - u64::from(granted);
        }
        if getting {
            state.awaited = None;
            return self.complete(Ok(Completion::Got(Some((first_tag, delivery)))));
        }
        consumer.delivered_bytes += delivery.chunk.stored_bytes(delivery.indexes.clone());
        if consumer.delivered_bytes >= WINDOW_BYTES / 8 {
            shared.unsent.push((consumer.target, id, std::mem::take(&mut consumer.delivered_bytes)));
        }
        shared.outputs.push_back(Output::Deliver {
            session: self.id,
            consumer: consumer.tag.clone(),
            first_tag,
            delivery,
        });
    }

    /// Fails a `get` that waits for the shard. If the shard is `gone` for good, its consumers end too.
    pub(in crate::broker) fn unreachable(&mut self, shard: ShardId, gone: bool) {
        if let Some(Awaited::Get(_, queue)) = self
            .state
            .awaited
            .take_if(|awaited| matches!(awaited, Awaited::Get(_, queue) if queue.target.shard == shard))
        {
            self.complete(Err(refused(&Answer::Unavailable, &queue)));
        }
        let ended = self.state.consumers.iter().filter(|(_, consumer)| gone && consumer.target.shard == shard);
        for number in ended.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.notified(number, 0, Notice::Cancelled);
        }
    }

    /// Tells a new leader about the consumers. The link repeats the calls that are still unanswered.
    pub(in crate::broker) fn reattached(&mut self, shard: ShardId) {
        let consumers = self.state.consumers.iter().filter(|(_, consumer)| consumer.target.shard == shard);
        let mut numbers: Vec<_> =
            consumers.map(|(number, consumer)| (*number, consumer.target, consumer.phase)).collect();
        numbers.sort_unstable_by_key(|(number, ..)| *number);
        for (number, target, phase) in numbers {
            let id = self.consumer_id(number);
            if phase == Phase::Subscribed {
                self.state.shared_limit.starved.retain(|starved| *starved != number);
                self.state.credit.iter_mut().for_each(|credit| credit.suspend());
                self.subscribe(number, Purpose::Resubscribe(id));
                self.revoke_grant(number);
            } else if matches!(self.state.awaited, Some(Awaited::Get(awaited, _)) if awaited == number) {
                self.shared.outbox.command(target, id, Command::Get);
            }
        }
    }
}
