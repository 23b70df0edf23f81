//! Packs the messages of one turn into as few chunks as keep every queue's order.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::ids::{QueueId, ShardId};
use crate::message::{BLIND_COPIES, ChunkBuilder, Message, Properties};
use crate::queue::{Millis, Sender, parse_expiration};
use crate::shard::protocol::Append;
use crate::topology::{ShardKind, Target};

const CHUNK_BYTES: usize = 256 << 10;
/// Below this size, a copy for each queue is cheaper than a shared chunk that holds a single message.
const COPY_BYTES: usize = 1 << 10;
const MAX_COPIES: usize = 16;

/// What a chunk's messages must have in common, as far as their queues care.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Class {
    pub persistent: bool,
    pub priority: Option<u8>,
    pub expiration: Option<Millis>,
    pub sender: Sender,
    /// It has a `BCC` header.
    pub blind: bool,
}

impl Class {
    /// For a message that the broker has accepted earlier.
    pub fn of(message: &Message<'_>, sender: Sender) -> Self {
        let Properties { persistent, priority, expiration, headers, .. } = message.read_properties();
        let expiration = expiration.and_then(|text| parse_expiration(text).ok());
        Self { persistent, priority, expiration, sender, blind: headers.get(BLIND_COPIES).is_some() }
    }
}

/// Which of a turn's messages an append holds. They are counted from 0, in the order in which they were added.
#[derive(Debug)]
pub struct Source {
    pub shard: ShardId,
    /// Each stretch of consecutive messages: its first index in the chunk, and its first place in the turn.
    stretches: SmallVec<[(u32, u32); 1]>,
    pub count: u32,
}

impl Source {
    /// The places in the turn of the messages at these indexes.
    pub fn places(&self, indexes: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let stretches = &self.stretches[self.stretches.partition_point(|(index, _)| *index <= indexes.start) - 1..];
        let ends = stretches[1..].iter().map(|(index, _)| *index).chain([self.count]);
        stretches.iter().zip(ends).take_while(move |((index, _), _)| *index < indexes.end).map(
            move |(&(index, place), end)| {
                place + indexes.start.saturating_sub(index)..place + end.min(indexes.end) - index
            },
        )
    }
}

/// A chunk for one set of queues of one shard.
struct Part {
    shard: ShardId,
    queues: SmallVec<[QueueId; 1]>,
    durable: bool,
    lane: u8,
    expiration: Option<Millis>,
    sender: Sender,
    blind: bool,
    stretches: SmallVec<[(u32, u32); 1]>,
    /// One of its queues has begun a later part.
    overtaken: bool,
    builder: ChunkBuilder,
}

impl Part {
    fn has_room(&self, size: usize) -> bool {
        self.builder.size() + size <= CHUNK_BYTES
    }

    /// Notes that the next message has this place in the turn.
    fn continue_at(&mut self, place: u32) {
        let index = self.builder.count();
        if self.stretches.last().is_none_or(|(first, at)| at + (index - first) != place) {
            self.stretches.push((index, place));
        }
    }
}

#[derive(Default)]
pub struct Packer {
    parts: Vec<Part>,
    /// The latest part of each lane of each queue.
    latest: HashMap<(QueueId, u8), usize>,
    /// The parts that took the previous message, and its class.
    previous: (SmallVec<[usize; 8]>, Class),
    /// The bytes that are expected in this turn, so that the usual single chunk never has to grow.
    pub expected: usize,
    /// The messages added so far.
    pub count: u32,
}

impl Packer {
    /// `same_targets` promises that the previous message had them too.
    #[inline]
    pub fn add(&mut self, message: &Message<'_>, class: Class, targets: &[Target], same_targets: bool) {
        let (size, (previous, previous_class)) = (message.stored_size(), &self.previous);
        if !(same_targets && *previous_class == class && previous.iter().all(|&part| self.parts[part].has_room(size))) {
            self.choose_parts(size, class, targets);
        }
        for &part in &self.previous.0 {
            self.parts[part].builder.push(message);
        }
        self.count += 1;
    }

    fn choose_parts(&mut self, size: usize, class: Class, targets: &[Target]) {
        self.previous = (SmallVec::new(), class);
        for group in targets.chunk_by(|a, b| a.shard == b.shard && a.lane(class.priority) == b.lane(class.priority)) {
            let (kind, lane) = (group[0].kind, group[0].lane(class.priority));
            let durable = kind == ShardKind::Replicated || kind == ShardKind::OneCopy && class.persistent;
            let interleaved = (2..=MAX_COPIES).contains(&group.len())
                && self.latest_for(group, lane).is_none()
                && group.iter().any(|target| self.latest.contains_key(&(target.queue, lane)));
            for queues in group.chunks(if interleaved && size < COPY_BYTES { 1 } else { group.len() }) {
                let fits = |&part: &usize| {
                    let part = &self.parts[part];
                    (part.durable, part.expiration, part.sender, part.blind)
                        == (durable, class.expiration, class.sender, class.blind)
                        && part.has_room(size)
                };
                let part = self
                    .latest_for(queues, lane)
                    .filter(fits)
                    .unwrap_or_else(|| self.begin(queues, lane, durable, class, size));
                self.parts[part].continue_at(self.count);
                self.previous.0.push(part);
            }
        }
    }

    /// The part that is the latest of exactly these queues.
    fn latest_for(&self, queues: &[Target], lane: u8) -> Option<usize> {
        let place = *self.latest.get(&(queues[0].queue, lane))?;
        let part = &self.parts[place];
        (!part.overtaken && part.queues.iter().eq(queues.iter().map(|target| &target.queue))).then_some(place)
    }

    fn begin(&mut self, queues: &[Target], lane: u8, durable: bool, class: Class, size: usize) -> usize {
        let place = self.parts.len();
        for target in queues {
            if let Some(earlier) = self.latest.insert((target.queue, lane), place) {
                self.parts[earlier].overtaken = true;
            }
        }
        let builder = ChunkBuilder::with_capacity(std::mem::take(&mut self.expected).min(CHUNK_BYTES).max(size));
        let (shard, queues) = (queues[0].shard, queues.iter().map(|target| target.queue).collect());
        let (Class { expiration, sender, blind, .. }, stretches) = (class, SmallVec::new());
        self.parts.push(Part {
            shard,
            queues,
            durable,
            lane,
            expiration,
            sender,
            blind,
            stretches,
            overtaken: false,
            builder,
        });
        place
    }

    pub fn finish(self) -> impl Iterator<Item = (Append, Source)> {
        self.parts.into_iter().map(
            |Part { shard, queues, durable, lane, expiration, sender, blind, stretches, builder, .. }| {
                let source = Source { shard, stretches, count: builder.count() };
                (Append { queues, priority: lane, durable, expiration, sender, blind, chunk: builder.finish() }, source)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;
    use crate::ids::GroupId;

    fn target(queue: u64) -> Target {
        Target {
            shard: GroupId(queue as u32 / 3),
            kind: ShardKind::OneCopy,
            priorities: Default::default(),
            queue: QueueId(queue),
        }
    }

    fn message(body: &[u8]) -> Message<'_> {
        Message { exchange: b"", routing_key: b"", properties: b"\0\0", body }
    }

    #[test]
    fn a_fanout_makes_one_chunk_for_each_shard() {
        let (mut packer, targets) = (Packer::default(), Vec::from_iter((0..6).map(target)));
        (0..100).for_each(|_| packer.add(&message(b"x"), Class::default(), &targets, false));
        let chunks: Vec<_> = packer.finish().map(|(append, _)| (append.queues.len(), append.chunk.count())).collect();
        assert_eq!(chunks, [(3, 100), (3, 100)]);
    }

    #[test]
    fn every_queue_gets_its_messages_in_order_whatever_the_routes() {
        let mut random = StdRng::seed_from_u64(6);
        for _ in 0..200 {
            let (mut packer, mut targets) = (Packer::default(), Vec::new());
            let [mut expected, mut found] = [(); 2].map(|()| BTreeMap::<_, Vec<_>>::new());
            for number in 0..100u8 {
                let same = number > 0 && random.random_bool(0.5);
                if !same {
                    targets = (0..6).filter(|_| random.random_bool(0.5)).map(target).collect();
                }
                let (body, persistent) =
                    (vec![number; *[1, 2000, 100_000].choose(&mut random).unwrap()], random.random_bool(0.9));
                packer.add(&message(&body), Class { persistent, ..Class::default() }, &targets, same);
                targets.iter().for_each(|target| expected.entry(target.queue).or_default().push((number, persistent)));
            }
            for (append, source) in packer.finish() {
                let start = random.random_range(0..source.count);
                let indexes = start..random.random_range(start..source.count) + 1;
                let numbers = append.chunk.messages(indexes.clone()).map(|each| u32::from(each.body[0]));
                assert_eq!(Vec::from_iter(source.places(indexes).flatten()), Vec::from_iter(numbers));
                for queue in append.queues {
                    found
                        .entry(queue)
                        .or_default()
                        .extend(append.chunk.all().map(|each| (each.body[0], append.durable)));
                }
            }
            assert_eq!(found, expected);
        }
    }
}
