//! The differences that `docs/compatibility.md` lists, as far as sequences can meet them.
//!
//! A step that would show one is changed or left out, and the rest of the sequence still counts.

use std::collections::BTreeMap;

use crate::step::*;
use crate::subject::View;

/// A whole sequence, and what both brokers show at one point of it.
pub struct Situation<'a> {
    pub steps: &'a [Step],
    pub view: &'a View,
    /// The unacknowledged messages of each channel.
    pub held: BTreeMap<u16, usize>,
}

pub fn declares_quorum(step: &Step) -> bool {
    step.is("x-queue-type", "quorum")
}

fn declares(step: &Step, name: &str) -> bool {
    matches!(step.action, Action::DeclareQueue { queue, .. } if queue == name)
}

/// The reason for an invalid argument is an Erlang term, which Leveret does not always word alike.
pub fn comparable_error(text: &str) -> &str {
    text.split_once("': ").filter(|(head, _)| head.contains("invalid arg")).map_or(text, |(head, _)| head)
}

fn expires_at_once(step: &Step) -> bool {
    matches!(step.action, Action::Publish(Publish { expiration: Some(0), .. }))
        || step.fields.iter().any(|(name, value)| name.ends_with("message-ttl") && *value == 0)
}

impl Situation<'_> {
    fn is_quorum(&self, queue: &str) -> bool {
        self.steps.iter().any(|step| declares(step, queue) && declares_quorum(step))
    }

    fn takes_dead_letters(&self, name: Name) -> bool {
        self.steps.iter().any(|step| match step.action {
            Action::Bind { source, to: Destination::Queue(queue), .. } => queue == name && source.ends_with(name),
            _ => step.is("x-dead-letter-routing-key", name),
        })
    }

    fn dead_letters_reach_quorum(&self, declare: &Step) -> bool {
        let next = |step: &&Step| {
            let Action::DeclareQueue { queue, .. } = step.action else { return None };
            let text = |name| step.fields.get(name).and_then(|value| value.as_str());
            let target = match text("x-dead-letter-exchange")? {
                // One without a key may return to its own queue.
                "" => text("x-dead-letter-routing-key").unwrap_or(queue),
                inlet => inlet.trim_start_matches("to-"),
            };
            self.steps.iter().find(|other| declares(other, target))
        };
        std::iter::successors(Some(declare), next).skip(1).take(4).any(declares_quorum)
    }

    /// Messages that reach a queue together are ordered by priority before a waiting consumer gets the first.
    fn dead_letters_overtake(&self) -> bool {
        self.steps.iter().any(|step| {
            matches!(step.action, Action::Consume { queue, .. } if self.takes_dead_letters(queue)
                && (self.is_quorum(queue) || self.declared_with(queue, "x-max-priority")))
        })
    }

    fn limited_queue_has_consumer(&self) -> bool {
        let limits = |step: &Step, queue| {
            let applies = declares(step, queue) || matches!(step.action, Action::SetPolicy { .. });
            applies && step.fields.keys().any(|name| name.contains("max-length"))
        };
        let mut consumed = self.view.queues.iter().filter(|(_, (_, consumers))| *consumers > 0);
        consumed.any(|(queue, _)| self.steps.iter().any(|step| limits(step, queue)))
    }

    fn has_ready_messages(&self) -> bool {
        self.view.queues.values().any(|(ready, _)| *ready > 0)
    }

    fn declared_with(&self, queue: &str, argument: &str) -> bool {
        self.steps.iter().any(|step| declares(step, queue) && step.fields.contains_key(argument))
    }

    fn refuses_publishes(&self) -> bool {
        let mut values = self.steps.iter().flat_map(|step| step.fields.values());
        values.any(|value| value.as_str().is_some_and(|text| text.starts_with("reject-publish")))
    }

    pub fn steer(&self, mut step: Step) -> Option<Step> {
        let omitted = self.omissions(&step);
        step.fields.retain(|name, _| !omitted.contains(&name.as_str()));
        self.avoid_dying_twice(&mut step);
        if let Action::Publish(publish) = &mut step.action {
            publish.priority.take_if(|_| self.dead_letters_overtake());
        }
        let held = self.held.get(&step.channel).copied().unwrap_or(0);
        let single = |queue| self.declared_with(queue, "x-single-active-consumer");
        match &mut step.action {
            // Quorum queues take all that classic ones take, and no prefetch holds back a no-ack consumer.
            Action::Consume { queue, prefetch, global, no_ack, exclusive } if self.is_quorum(queue) => {
                (*global, *exclusive, *prefetch) = (false, false, if *no_ack { 0 } else { *prefetch });
            }
            // A global prefetch frees its room a moment late in either broker, which a TTL of 0 would show.
            Action::Consume { global, .. } => *global &= !self.steps.iter().any(expires_at_once),
            Action::DeleteQueue { queue, if_unused, if_empty } if self.is_quorum(queue) => {
                (*if_unused, *if_empty) = (false, false)
            }
            Action::Get { queue, .. } | Action::Drain(queue) if self.is_quorum(queue) && single(queue) => return None,
            // A message expires wherever it stands, and not only at the head.
            Action::Publish(publish) if self.has_ready_messages() => _ = publish.expiration.take_if(|ms| *ms != LONG),
            Action::Settle { outcome: Outcome::Nack { requeue } | Outcome::Reject { requeue }, multiple, .. } => {
                *requeue &= self.requeues_alike(if *multiple { held } else { 1 });
            }
            Action::Recover | Action::CloseChannel if !self.requeues_alike(held) => return None,
            // A policy's limit and overflow take effect together.
            Action::SetPolicy { .. } | Action::DeletePolicy { .. }
                if self.has_ready_messages() && self.refuses_publishes() =>
            {
                return None;
            }
            _ => {}
        }
        Some(step)
    }

    /// Requeued messages reach waiting consumers before a length limit drops them, and return to their own places.
    fn requeues_alike(&self, count: usize) -> bool {
        let expiring =
            |step: &Step| matches!(step.action, Action::Publish(Publish { expiration: Some(0 | SHORT), .. }));
        // One whose own TTL has run out expires even if it is not at the head.
        let mixed =
            self.steps.iter().any(expiring) || self.steps.iter().any(|step| step.fields.contains_key("message-ttl"));
        let ordered =
            |(queue, (ready, _)): (&Name, &(u32, u32))| !mixed && !self.is_quorum(queue) || count == 1 && *ready == 0;
        count == 0 || !self.limited_queue_has_consumer() && self.view.queues.iter().all(ordered)
    }

    /// Unlike a classic queue, a quorum queue expires nothing until it has taken a whole batch.
    fn avoid_dying_twice(&self, step: &mut Step) {
        let limited = self.steps.iter().flat_map(|step| step.fields.keys()).any(|name| name.contains("max-length"));
        if limited && self.steps.iter().any(declares_quorum) {
            step.fields.retain(|name, value| !(name.ends_with("message-ttl") && *value == 0));
            if let Action::Publish(publish) = &mut step.action {
                publish.expiration.take_if(|ms| *ms == 0);
            }
        }
    }

    /// The fields that a step must do without.
    fn omissions(&self, step: &Step) -> Vec<&'static str> {
        let refuses = step.is("x-overflow", "reject-publish") || step.is("overflow", "reject-publish");
        let mut omitted = Vec::new();
        match step.action {
            Action::DeclareQueue { queue, .. } => {
                // Any argument works on any queue, and limits are exact.
                omitted.extend(if declares_quorum(step) {
                    &["x-max-priority", "x-overflow"][..]
                } else {
                    &["x-delivery-limit"]
                });
                // Dead letters wait for room.
                omitted.extend((refuses && self.takes_dead_letters(queue)).then_some("x-overflow"));
                // A dead letter starts without a delivery count.
                if declares_quorum(step) && self.dead_letters_reach_quorum(step) {
                    omitted.extend(["x-dead-letter-exchange", "x-dead-letter-routing-key"]);
                }
            }
            Action::SetPolicy { .. } => {
                // Messages from before the TTL would keep later ones from expiring.
                omitted.extend(
                    (self.has_ready_messages() || self.held.values().any(|held| *held > 0)).then_some("message-ttl"),
                );
                let dead_letters = self.steps.iter().any(|step| step.fields.contains_key("x-dead-letter-exchange"));
                omitted
                    .extend((self.steps.iter().any(declares_quorum) || refuses && dead_letters).then_some("overflow"));
            }
            // Single active consumers go by priority on every queue, and do not wait for their predecessor's acks.
            Action::Consume { queue, .. } if self.declared_with(queue, "x-single-active-consumer") => {
                omitted.push("x-priority");
            }
            _ => {}
        }
        omitted
    }
}
