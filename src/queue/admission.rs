//! What a queue lets in: length limits that refuse, and duplicates.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::death::Step;
use super::{Context, Effect, Millis, Overflow, Queue, Tally, lane, parse_expiration, run_at};
use crate::message::{Chunk, ChunkId, Message, Reason};

/// Who sent a message. Only a client or an operator can be told that a queue is full; the others must wait for room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sender {
    #[default]
    Client,
    Delay,
    /// Once it is `rekeyed` with a dead-letter routing key, `CC` and `BCC` no longer apply to it.
    DeadLetter {
        rekeyed: bool,
    },
    /// It is being moved here, and stays where it is if it is refused.
    Operator,
    /// It is not to be stored, but is a [`Commit`](super::Commit).
    Committer,
}

impl Sender {
    pub fn is_dead_letter(self) -> bool {
        matches!(self, Self::DeadLetter { .. })
    }

    fn can_be_refused(self) -> bool {
        matches!(self, Self::Client | Self::Operator)
    }
}

/// Messages to append, all alike in what the queue needs to know of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Arrival {
    pub chunk: Chunk,
    pub id: ChunkId,
    pub priority: u8,
    pub durable: bool,
    pub expiration: Option<Millis>,
    pub sender: Sender,
    /// The messages have a `BCC` header, which is kept for their dead letters.
    pub blind: bool,
    /// Other queues of the shard get the same chunk.
    pub shared: bool,
}

impl Arrival {
    pub fn new(chunk: Chunk, durable: bool, context: &mut Context) -> Self {
        let id = context.new_chunk_id();
        Self { chunk, id, priority: 0, durable, expiration: None, sender: Sender::Client, blind: false, shared: false }
    }

    fn select(&self, indexes: &RangeSet<u32>, context: &mut Context) -> Option<Self> {
        if *indexes.first()? == (0..self.chunk.count()) {
            return Some(self.clone());
        }
        let chunk = indexes.iter().flat_map(|part| self.chunk.messages(part.clone())).collect();
        Some(Self { chunk, id: context.new_chunk_id(), shared: false, ..*self })
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Admission {
    /// The publisher's confirm must wait for a write.
    pub for_disk: bool,
    pub refused: RangeSet<u32>,
}

/// What a queue that refuses publishes can still take.
#[derive(Debug, Clone, Copy)]
struct Room {
    /// Messages that leave at once. They take up no room, but must fit in it.
    passing: u64,
    free: Tally,
}

impl Room {
    fn fits(&self, chunk: &Chunk) -> bool {
        !Tally::of(chunk, 0..chunk.count()).exceeds(self.free)
    }

    fn take(&mut self, message: &Message<'_>) -> bool {
        let size = Tally { messages: 1, body_bytes: message.body.len() as u64 };
        let fits = !size.exceeds(self.free);
        match self.passing {
            _ if !fits => {}
            0 => self.free -= size,
            _ => self.passing -= 1,
        }
        fits
    }
}

impl Queue {
    /// Appends what the limits allow. With `others_wait`, the queue's waiting room has messages, which go first.
    pub fn publish(&mut self, arrival: Arrival, others_wait: bool, context: &mut Context) -> Admission {
        if arrival.sender == Sender::Committer {
            return self.commit(&arrival.chunk, context);
        }
        // A message that comes back from a retry loop, or is redriven, is no duplicate of itself.
        let deduplicates = self.config.deduplicates && matches!(arrival.sender, Sender::Client | Sender::Delay);
        let patient = !arrival.sender.can_be_refused() && self.config.overflow == Overflow::RejectPublish;
        let mut closed = patient && others_wait;
        if !deduplicates && !closed && self.room(0).fits(&arrival.chunk) {
            return Admission { for_disk: self.append(arrival, context), refused: RangeSet::new() };
        }
        self.dispatch(context);
        let mut room = self.room_now(&arrival.chunk);
        if self.config.ttl(arrival.expiration) == Some(0) {
            room.passing = u64::MAX;
        }
        let [mut accepted, mut surplus] = [(); 2].map(|()| RangeSet::new());
        for (index, message) in (0..).zip(arrival.chunk.all()) {
            let key = self.key_of(&message).filter(|_| deduplicates);
            if key.is_some_and(|key| self.has_seen(key, context)) {
                continue;
            }
            let fits = !closed && room.take(&message);
            closed = patient && !fits;
            if fits { &mut accepted } else { &mut surplus }.insert(index..index + 1);
            if let Some(key) = key.filter(|_| fits || patient) {
                self.remember(key, arrival.durable, context);
            }
        }
        // Even a duplicate waits for the disk, since its original may not be there yet.
        let mut admission = Admission { for_disk: arrival.durable, refused: RangeSet::new() };
        if let Some(accepted) = arrival.select(&accepted, context) {
            admission.for_disk |= self.append(accepted, context);
        }
        if patient {
            let waiting = arrival.select(&surplus, context).map(|all| Arrival { expiration: None, ..all });
            context.effects.extend(waiting.map(Effect::Wait));
            return admission;
        }
        if self.config.overflow == Overflow::RejectPublishDlx && arrival.sender != Sender::Operator {
            let mut step = Step::default();
            for message in surplus.iter().flat_map(|part| arrival.chunk.messages(part.clone())) {
                self.write_letter(&message, Reason::MaxLength, arrival.sender, arrival.durable, &mut step, context);
            }
            step.finish(context);
        }
        if arrival.sender.can_be_refused() {
            admission.refused = surplus;
        }
        admission
    }

    fn room(&self, demand: u64) -> Room {
        let limit = if self.config.overflow == Overflow::DropHead { Tally::UNLIMITED } else { self.config.limit() };
        let messages = self.ready_tally.messages.saturating_sub(demand);
        let staying = Tally { messages, body_bytes: if messages == 0 { 0 } else { self.ready_tally.body_bytes } };
        Room { passing: demand.saturating_sub(self.ready_tally.messages), free: limit.saturating_sub(staying) }
    }

    /// Counts on consumers to take what they have room for, even where delivery has to wait for the disk.
    fn room_now(&self, chunk: &Chunk) -> Room {
        let Tally { messages, body_bytes } = self.ready_tally;
        let size = (chunk.size() as u64 / u64::from(chunk.count())).max(body_bytes / messages.max(1));
        self.room(self.consumers.demand(size, messages + u64::from(chunk.count())))
    }

    /// Takes some of the first messages from the queue's waiting room. Returns false if none fits.
    pub fn admit_from(&mut self, waiting: &mut Queue, context: &mut Context) -> bool {
        let Some(ids) = waiting.first_ready(0, context) else { return false };
        let chunk = waiting.fetch(ids.start, context);
        let run = run_at(&mut waiting.runs, ids.start).expect("the run was just found");
        let (indexes, mut room) = (run.indexes(&ids), self.room_now(&chunk));
        let expiration = chunk.messages(indexes.clone()).next().and_then(|first| first.read_properties().expiration);
        let admitted: Chunk = chunk
            .messages(indexes)
            .take_while(|message| message.read_properties().expiration == expiration && room.take(message))
            .collect();
        let ids: Range<_> = ids.start..ids.start + u64::from(admitted.count());
        if ids.is_empty() {
            return false;
        }
        let arrival = Arrival {
            priority: lane::priority_of(ids.start),
            expiration: expiration.and_then(|text| parse_expiration(text).ok()),
            sender: run.record.sender,
            blind: run.record.blind,
            ..Arrival::new(admitted, run.is_durable(), context)
        };
        waiting.take_ready(&ids, context);
        waiting.discard(ids);
        self.append(arrival, context);
        true
    }
}
