//! The consumers of a queue: what each holds, and whose turn it is.

mod flow;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use foldhash::HashMap;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use flow::{Flow, Subscription, WINDOW_BYTES};

use super::{MessageId, Millis, overlap};
use crate::ids::ConsumerId;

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
