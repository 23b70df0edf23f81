//! The consumers of a queue: what each holds, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use foldhash::HashMap;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Effect, MessageId, Millis, Notice, overlap};
use crate::ids::ConsumerId;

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

/// What a queue remembers of a consumer across a change of leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub consumer: ConsumerId,
    pub priority: i64,
    pub exclusive: bool,
}

/// An exclusive consumer excludes, and is excluded by, any other.
#[derive(Debug, PartialEq, Eq)]
pub struct InUse;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Gate {
    Free,
    Asking,
    Offered(u32),
    Granted(u32),
    #[default]
    Closed,
}

/// Sorts higher priorities first, and then earlier tickets.
pub(super) type Rank = (Reverse<i64>, u64);

#[derive(Debug, Default)]
struct Consumer {
    /// `None` after a cancel, and for `basic.get`.
    subscribed: Option<Rank>,
    priority: i64,
    prefetch: u32,
    timeout: Option<Millis>,
    gate: Gate,
    held: RangeSet<MessageId>,
    held_count: u32,
    unsent_bytes: u32,
    turn: Option<Rank>,
    /// It has a filter.
    selective: bool,
    /// The messages that it has had since it was opened, and how many its credit allows.
    handed: u64,
    limit: Option<u64>,
}

impl Consumer {
    fn prefetch_room(&self) -> u32 {
        if self.prefetch == 0 { u32::MAX } else { self.prefetch.saturating_sub(self.held_count) }
    }

    fn credit(&self) -> u32 {
        self.limit.map_or(u32::MAX, |limit| limit.saturating_sub(self.handed).try_into().unwrap_or(u32::MAX))
    }

    fn room(&self) -> u32 {
        let prefetch = self.prefetch_room().min(self.credit());
        match self.gate {
            _ if self.unsent_bytes >= WINDOW_BYTES => 0,
            Gate::Granted(granted) => granted.min(prefetch),
            Gate::Free | Gate::Asking => prefetch,
            Gate::Offered(_) | Gate::Closed => 0,
        }
    }
}

/// The consumer whose turn it is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    pub consumer: ConsumerId,
    pub messages: u32,
    pub bytes: u32,
    pub timeout: Option<Millis>,
    pub asks: bool,
    pub selective: bool,
    pub rank: Rank,
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    /// Boxed, since most queues have one, and a map has room for several.
    all: HashMap<ConsumerId, Box<Consumer>>,
    /// Those that can take a message now.
    rotation: BTreeMap<Rank, ConsumerId>,
    subscribers: BTreeMap<Rank, ConsumerId>,
    granted: BTreeSet<ConsumerId>,
    /// The consumers that drain their credit, with the number to answer.
    draining: BTreeMap<ConsumerId, u32>,
    /// The messages that are spoken for by offers.
    offered: u64,
    /// The consumers that have an offer to answer, by priority. Those of lower priority wait for them.
    deciding: BTreeSet<(i64, ConsumerId)>,
    /// The consumers that ask, and have not been told to report their room.
    unwatched: BTreeSet<ConsumerId>,
    /// The room that each watched consumer last reported, unless it was none.
    rooms: BTreeMap<ConsumerId, u32>,
    exclusive: bool,
    /// The single active consumer, where the queue has one.
    active: Option<ConsumerId>,
    tickets: u64,
}

impl Consumers {
    pub fn count(&self) -> u32 {
        self.subscribers.len() as u32
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.all.keys().copied()
    }

    pub fn waiting(&self) -> usize {
        self.rotation.len()
    }

    pub fn offered(&self) -> u64 {
        self.offered
    }

    pub fn knows(&self, id: ConsumerId) -> bool {
        self.all.contains_key(&id)
    }

    pub fn is_subscribed(&self, id: ConsumerId) -> bool {
        self.all.get(&id).is_some_and(|known| known.subscribed.is_some())
    }

    pub fn holding(&self, ids: &Range<MessageId>) -> BTreeSet<ConsumerId> {
        self.all.iter().filter(|(_, consumer)| consumer.held.overlaps(ids)).map(|(id, _)| *id).collect()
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

    /// Registers a consumer, unless it is registered already. It gets nothing until it is [opened](Self::open).
    pub fn subscribe(&mut self, claim: Claim, single: bool) -> Result<(), InUse> {
        let Claim { consumer: id, priority, exclusive } = claim;
        if self.is_subscribed(id) {
            return Ok(());
        }
        if self.exclusive || exclusive && (single || self.count() > 0) {
            return Err(InUse);
        }
        self.exclusive = exclusive;
        self.tickets += 1;
        let rank = (Reverse(priority), self.tickets);
        self.subscribers.insert(rank, id);
        let consumer = self.all.entry(id).or_default();
        (consumer.subscribed, consumer.priority) = (Some(rank), priority);
        if single && self.active.is_none() {
            self.active = Some(id);
        }
        self.elect();
        Ok(())
    }

    pub fn make_selective(&mut self, id: ConsumerId) {
        self.update(id, |consumer| consumer.selective = true);
    }

    pub fn open(&mut self, id: ConsumerId, Subscription { prefetch, asks, timeout, credited, .. }: Subscription) {
        self.draining.remove(&id);
        self.rooms.remove(&id);
        self.unwatched.extend((asks && self.is_subscribed(id)).then_some(id));
        self.update(id, |consumer| {
            if consumer.subscribed.is_some() {
                (consumer.timeout, consumer.handed, consumer.limit) = (timeout, 0, credited.then_some(0));
                (consumer.prefetch, consumer.gate) = (prefetch.into(), if asks { Gate::Asking } else { Gate::Free });
            }
        });
    }

    /// Stops deliveries until the consumer is opened again. It keeps its place.
    pub fn suspend(&mut self, id: ConsumerId) {
        self.update(id, |consumer| (consumer.gate, consumer.unsent_bytes) = (Gate::Closed, 0));
    }

    pub fn active(&self) -> Option<ConsumerId> {
        self.active
    }

    pub fn has_exclusive(&self) -> bool {
        self.exclusive
    }

    /// The subscribers, in the order in which they would take over.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.subscribers.iter().map(|((Reverse(priority), _), id)| Claim {
            consumer: *id,
            priority: *priority,
            exclusive: self.exclusive,
        })
    }

    pub fn get(&mut self, id: ConsumerId) {
        self.all.entry(id).or_default();
        self.update(id, |consumer| (consumer.priority, consumer.gate) = (i64::MAX, Gate::Granted(1)));
    }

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

    /// Returns whether it was subscribed.
    pub fn cancel(&mut self, id: ConsumerId) -> bool {
        let mut rank = None;
        self.update(id, |consumer| (rank, consumer.gate) = (consumer.subscribed.take(), Gate::Closed));
        let Some(rank) = rank else { return false };
        self.subscribers.remove(&rank);
        self.unwatched.remove(&id);
        self.draining.remove(&id);
        self.rooms.remove(&id);
        self.exclusive = false;
        self.elect();
        true
    }

    pub fn hold(&mut self, id: ConsumerId, ids: Range<MessageId>) {
        let holder = self.all.entry(id).or_default();
        holder.held_count += (ids.end - ids.start) as u32;
        holder.held.insert(ids);
    }

    pub fn held(&self, id: ConsumerId, ids: &Range<MessageId>) -> Vec<Range<MessageId>> {
        self.all.get(&id).into_iter().flat_map(|consumer| overlap(&consumer.held, ids)).collect()
    }

    pub fn take_held(&mut self, id: ConsumerId, ids: Range<MessageId>) -> SmallVec<[Range<MessageId>; 1]> {
        let mut taken = SmallVec::new();
        self.update(id, |consumer| {
            taken.extend(overlap(&consumer.held, &ids));
            consumer.held_count -= taken.iter().map(|ids: &Range<_>| (ids.end - ids.start) as u32).sum::<u32>();
            consumer.held.remove(ids);
        });
        self.elect();
        taken
    }

    /// Consumers up to the rank `passed` have found nothing that they want, and keep their places.
    pub fn next_turn(&self, passed: Option<Rank>) -> Option<Turn> {
        let (rank, id) =
            self.rotation.range((passed.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next()?;
        let consumer = &self.all[id];
        if self.deciding.last().is_some_and(|(priority, _)| *priority > consumer.priority) {
            return None;
        }
        let bytes = WINDOW_BYTES.saturating_sub(consumer.unsent_bytes);
        Some(Turn {
            consumer: *id,
            messages: consumer.room(),
            bytes,
            timeout: consumer.timeout,
            asks: consumer.gate == Gate::Asking,
            selective: consumer.selective,
            rank: *rank,
        })
    }

    pub fn offer(&mut self, id: ConsumerId, messages: u32, effects: &mut Vec<Effect>) {
        self.update(id, |consumer| consumer.gate = Gate::Offered(messages));
        effects.push(Effect::Notify(id, Notice::Offer(messages)));
    }

    /// Records a delivery, and sends the consumer to the back of the rotation.
    pub fn hand(&mut self, Turn { consumer: id, rank, .. }: Turn, ids: Range<MessageId>, bytes: u32) {
        self.rotation.remove(&rank);
        self.update(id, |consumer| {
            let count = (ids.end - ids.start) as u32;
            consumer.turn = None;
            consumer.held.insert(ids);
            consumer.held_count += count;
            consumer.handed += u64::from(count);
            if consumer.subscribed.is_some() {
                consumer.unsent_bytes += bytes;
            }
            if let Gate::Granted(granted) = &mut consumer.gate {
                *granted -= count;
            }
        });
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

    /// Hands the single active role on, if its holder has left, or is outranked and has settled everything.
    fn elect(&mut self) {
        let Some(active) = self.active else { return };
        let first = self.subscribers.values().next().copied();
        if self.all.get(&active).is_none_or(|holder| holder.subscribed.is_none() || holder.held_count == 0) {
            self.active = first;
        }
        for id in [Some(active), first].into_iter().flatten() {
            self.update(id, |_| {});
        }
    }

    /// Changes a consumer, and keeps everything that depends on its state in step.
    fn update(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer)) {
        let Some(consumer) = self.all.get_mut(&id) else { return };
        let (before, priority) = (consumer.gate, consumer.priority);
        change(consumer);
        if consumer.gate != before {
            match before {
                Gate::Offered(messages) => {
                    self.offered -= u64::from(messages);
                    self.deciding.remove(&(priority, id));
                }
                Gate::Granted(_) => drop(self.granted.remove(&id)),
                _ => {}
            }
            match consumer.gate {
                Gate::Offered(messages) => {
                    self.offered += u64::from(messages);
                    self.deciding.insert((consumer.priority, id));
                }
                Gate::Granted(_) => drop(self.granted.insert(id)),
                _ => {}
            }
        }
        let standing_by = consumer.subscribed.is_some()
            && self.active.is_some_and(|active| active != id || self.subscribers.values().next() != Some(&id));
        match (consumer.room() > 0 && !standing_by, consumer.turn) {
            (true, None) => {
                self.tickets += 1;
                // One that takes up an offer goes first, or the same message would be offered to the next, for ever.
                let ticket = if matches!(before, Gate::Offered(_)) { self.tickets } else { self.tickets | 1 << 63 };
                self.rotation.insert(*consumer.turn.insert((Reverse(consumer.priority), ticket)), id);
            }
            (false, Some(turn)) => {
                self.rotation.remove(&turn);
                consumer.turn = None;
            }
            _ => {}
        }
        if consumer.subscribed.is_none() && consumer.held_count == 0 && consumer.gate == Gate::Closed {
            self.all.remove(&id);
        }
    }
}
