//! Link credit: the client says how many more messages it wants, whatever it has settled.

use super::Session;
use crate::broker::Output;
use crate::queue::Flow;

#[derive(Default)]
pub struct Credit {
    /// What the client still wants.
    left: u32,
    /// Since the queue's leader last took the consumer on. Limits count from there, so that messages in flight count.
    received: u64,
    /// Numbers the grants, to tell which of them a drain has ended.
    grant: u32,
    drains: bool,
    /// Unanswered calls to subscribe again. Each sets the queue's count back, so no limit can be named yet.
    resubscribing: u32,
}

impl Credit {
    pub fn spend(&mut self, messages: u64) {
        self.received += messages;
        self.left = self.left.saturating_sub(messages as u32);
    }

    pub fn suspend(&mut self) {
        self.resubscribing += 1;
    }
}

impl Session<'_> {
    /// The consumer that starts next gets only what [`Self::credit`] allows. It must be the session's only one.
    pub fn limit_by_credit(&mut self) {
        self.state.credit = Some(Box::default());
    }

    /// Allows the subscribed consumer this many messages beyond those that it has had. With `drain`, what the queue
    /// cannot use now is void, and [`Output::Drained`] follows the last delivery. It has no completion.
    pub fn credit(&mut self, messages: u32, drain: bool) {
        let Some(credit) = &mut self.state.credit else { return };
        (credit.left, credit.drains, credit.grant) = (messages, drain, credit.grant.wrapping_add(1));
        if let Some(&number) = self.state.tags.values().next().filter(|_| credit.resubscribing == 0) {
            let flow =
                Flow::Credit { limit: credit.received + u64::from(messages), drain: drain.then_some(credit.grant) };
            let id = self.consumer_id(number);
            self.shared.outbox.flow(self.state.consumers[&number].target, id, flow);
        }
    }

    pub(in crate::broker) fn resubscribed(&mut self) {
        if let Some(credit) = &mut self.state.credit {
            (credit.resubscribing, credit.received) = (credit.resubscribing.saturating_sub(1), 0);
            let (left, drains) = (credit.left, credit.drains);
            self.credit(left, drains);
        }
    }

    pub(super) fn drained(&mut self, grant: u32) {
        if let Some(credit) = self.state.credit.as_mut().filter(|credit| credit.grant == grant) {
            (credit.left, credit.drains) = (0, false);
            self.shared.outputs.push_back(Output::Drained(self.id));
        }
    }
}
