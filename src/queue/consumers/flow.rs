//! What a consumer asks for, and how it is paced: windows, credit, and the offers and grants of a shared limit.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Consumer, Consumers, Gate};
use crate::ids::ConsumerId;
use crate::queue::{Effect, Millis, Notice};

/// The bytes that may be on their way to a consumer's socket. One that stops reading pins no more than this.
pub const WINDOW_BYTES: u32 = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// The most messages that it may hold, or 0 for any number.
    pub prefetch: u16,
    pub priority: i64,
    pub exclusive: bool,
    /// Takes the place of the queue's consumer timeout. `Millis::MAX` is never.
    pub timeout: Option<Millis>,
    /// Starts as after [`Flow::Ask`].
    pub asks: bool,
    /// Gets only what [`Flow::Credit`] allows.
    pub credited: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    /// These bytes of deliveries have left for the client.
    Sent(u32),
    /// The consumer shares a limit with others, so the queue must offer messages before it delivers them.
    Ask,
    /// Lets this many through, at once or not at all. After a grant of 0 there are no offers until the next one.
    Grant(u32),
    /// The shared limit has room for this many, beyond what it has granted.
    Room(u32),
    /// Undoes `Ask`.
    Free,
    /// Allows `limit` messages since the consumer was opened. With `drain`, what cannot be used now is void, and
    /// [`Notice::Spent`] says so with that number.
    Credit { limit: u64, drain: Option<u32> },
}

impl Consumers {
    pub fn flow(&mut self, id: ConsumerId, flow: Flow) {
        match flow {
            Flow::Ask if self.is_subscribed(id) => _ = self.unwatched.insert(id),
            Flow::Room(room @ 1..) if self.is_subscribed(id) => _ = self.rooms.insert(id, room),
            Flow::Credit { drain: Some(number), .. } if self.is_subscribed(id) => _ = self.draining.insert(id, number),
            Flow::Credit { .. } => _ = self.draining.remove(&id),
            Flow::Room(_) | Flow::Free => _ = self.rooms.remove(&id),
            _ => {}
        }
        self.update(id, |consumer| match (flow, consumer.gate) {
            (Flow::Sent(bytes), _) => consumer.unsent_bytes = consumer.unsent_bytes.saturating_sub(bytes),
            _ if consumer.subscribed.is_none() => {}
            (Flow::Ask, Gate::Free | Gate::Closed) => consumer.gate = Gate::Asking,
            (Flow::Ask | Flow::Room(_), _) => {}
            (Flow::Grant(0), _) => consumer.gate = Gate::Closed,
            (Flow::Grant(messages), _) => consumer.gate = Gate::Granted(messages),
            (Flow::Free, _) => consumer.gate = Gate::Free,
            (Flow::Credit { limit, .. }, _) => consumer.limit = Some(limit),
        });
    }

    /// How many messages of this size consumers can take now, counted no further than `enough`.
    pub fn demand(&self, size: u64, enough: u64) -> u64 {
        let mut demand = 0;
        let certain = |each: &&Consumer| each.gate != Gate::Asking && !each.selective;
        for consumer in self.rotation.values().map(|id| &*self.all[id]).filter(certain) {
            demand += u64::from(WINDOW_BYTES - consumer.unsent_bytes).div_ceil(size).min(consumer.room().into());
            if demand >= enough {
                break;
            }
        }
        // The consumers of a channel share its room.
        let mut counted = None;
        for (id, room) in &self.rooms {
            let consumer = &self.all[id];
            let eligible = consumer.turn.is_some() || matches!(consumer.gate, Gate::Offered(_));
            if eligible
                && !consumer.selective
                && counted.replace((id.client, id.session)) != Some((id.client, id.session))
            {
                let granted = if let Gate::Granted(granted) = consumer.gate { granted } else { 0 };
                demand += u64::from(consumer.prefetch_room().saturating_sub(granted).min(*room));
            }
        }
        demand
    }

    /// Has the consumers that share a limit report their room from now on.
    pub fn watch(&mut self, effects: &mut Vec<Effect>) {
        effects.extend(std::mem::take(&mut self.unwatched).into_iter().map(|id| Effect::Notify(id, Notice::Watch)));
    }

    pub fn offer(&mut self, id: ConsumerId, messages: u32, effects: &mut Vec<Effect>) {
        self.update(id, |consumer| consumer.gate = Gate::Offered(messages));
        effects.push(Effect::Notify(id, Notice::Offer(messages)));
    }

    /// Ends the grants and drains that cannot be used any further: all of them, if the queue is `empty`.
    pub fn drain_grants(&mut self, empty: bool, effects: &mut Vec<Effect>) {
        let spent: SmallVec<[_; 2]> =
            self.granted.iter().copied().filter(|id| empty || self.all[id].turn.is_none()).collect();
        spent.into_iter().for_each(|id| self.end_grant(id, effects));
        // One that only waits for its socket goes on afterwards.
        let idle = |each: &Consumer| each.credit() == 0 || each.turn.is_none() && each.unsent_bytes < WINDOW_BYTES;
        let drained: SmallVec<[_; 2]> = self.draining.extract_if(.., |id, _| empty || idle(&self.all[id])).collect();
        drained.into_iter().for_each(|(id, number)| self.end_drain(id, number, effects));
    }

    /// Ends the grant and the drain of one consumer, for which the queue has nothing.
    pub fn drain(&mut self, id: ConsumerId, effects: &mut Vec<Effect>) {
        if self.granted.contains(&id) {
            self.end_grant(id, effects);
        }
        self.draining.remove(&id).into_iter().for_each(|number| self.end_drain(id, number, effects));
    }

    fn end_drain(&mut self, id: ConsumerId, number: u32, effects: &mut Vec<Effect>) {
        self.update(id, |consumer| consumer.limit = Some(consumer.handed));
        effects.push(Effect::Notify(id, Notice::Spent(number)));
    }

    /// Has a consumer ask again at once, before one of lower priority takes what is left.
    pub fn end_grant_if_spent(&mut self, id: ConsumerId, effects: &mut Vec<Effect>) {
        if self.granted.contains(&id) && self.all[&id].turn.is_none() {
            self.end_grant(id, effects);
        }
    }

    fn end_grant(&mut self, id: ConsumerId, effects: &mut Vec<Effect>) {
        self.update(id, |consumer| {
            if let Gate::Granted(unused) = consumer.gate {
                effects.push(Effect::Notify(id, Notice::Drained(unused)));
            }
            consumer.gate = if consumer.subscribed.is_some() { Gate::Asking } else { Gate::Closed };
        });
    }
}
