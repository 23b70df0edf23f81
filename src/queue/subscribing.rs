//! Consumers coming and going, in a queue or in a stream.

use super::consumers::{Claim, Consumers};
use super::{Config, Context, Declined, Flow, MessageId, Outcome, Queue, Subscription, Terms};
use crate::ids::ConsumerId;

impl Queue {
    /// Registers a consumer, which gets nothing before [`Self::open`]. Returns whether that must wait for the
    /// journal, so that the next leader cannot give the same claim to another.
    pub fn subscribe(
        &mut self,
        consumer: ConsumerId,
        subscription: Subscription,
        terms: &Terms,
        context: &mut Context,
    ) -> Result<bool, Declined> {
        let claim = Claim { consumer, priority: subscription.priority, exclusive: subscription.exclusive };
        if self.is_stream() {
            return self.join(claim, terms, context).map(|()| true);
        }
        self.consumers.subscribe(claim, self.config.single_active_consumer).map_err(|_| Declined::InUse)?;
        if !terms.filter.takes_all() {
            self.consumers.make_selective(consumer);
            self.selective.add(consumer, terms.filter.clone());
        }
        let claimed = context.has_journal && self.has_claims();
        if claimed {
            self.unsaved.start_journalling();
        }
        Ok(claimed)
    }

    pub fn open(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.consumers_with(consumer).open(consumer, subscription);
    }

    /// Those that a consumer takes turns with.
    pub(super) fn consumers_with(&mut self, consumer: ConsumerId) -> &mut Consumers {
        self.stream.as_mut().and_then(|stream| stream.consumers_with(consumer)).unwrap_or(&mut self.consumers)
    }

    /// Requeues what a consumer holds, and gives it no more until it is opened again.
    pub fn suspend(&mut self, consumer: ConsumerId, context: &Context) {
        self.settle_held(consumer, 0..MessageId::MAX, Outcome::Undo, context);
        match &mut self.stream {
            Some(stream) => stream.suspend(consumer),
            None => self.consumers.suspend(consumer),
        }
    }

    /// Whether it matters who the consumers are, and not only that messages reach one.
    pub(super) fn has_claims(&self) -> bool {
        let Config { single_active_consumer, auto_delete, expires, .. } = self.config;
        single_active_consumer || auto_delete || expires.is_some() || self.consumers.has_exclusive()
    }

    /// Asks for one message. The answer is a delivery, or [`Drained`](super::Notice::Drained) with one unused.
    pub fn get(&mut self, consumer: ConsumerId, context: &mut Context) {
        self.renew();
        if self.is_stream() { self.get_from_stream(consumer, context) } else { self.consumers.get(consumer) }
    }

    pub fn flow(&mut self, consumer: ConsumerId, flow: Flow) {
        self.consumers_with(consumer).flow(consumer, flow);
    }

    /// Ends deliveries to a consumer, which keeps what it holds. Returns whether it was the last one.
    pub fn cancel(&mut self, consumer: ConsumerId) -> bool {
        self.leave(consumer);
        self.selective.remove(consumer);
        let (claimed, subscribed) = (self.has_claims(), self.consumers.cancel(consumer));
        if claimed && subscribed {
            self.unsaved.touch_record();
        }
        subscribed && self.consumers.count() == 0
    }

    /// Cancels a consumer and requeues what it holds. Returns whether it was the last one.
    pub fn release(&mut self, consumer: ConsumerId, context: &Context) -> bool {
        self.settle_held(consumer, 0..MessageId::MAX, Outcome::Fail, context);
        self.cancel(consumer)
    }

    /// The single active consumer, or that of each group of a stream.
    pub fn active_consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.active().into_iter().chain(self.stream.iter().flat_map(|stream| stream.active_consumers()))
    }

    /// Everything that is subscribed or holds messages.
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids().chain(self.stream.iter().flat_map(|stream| stream.members()))
    }
}
