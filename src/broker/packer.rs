//! Packs the messages of one turn into as few chunks as keep every queue's order.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::ids::{QueueId, ShardId};
use crate::message::{ChunkBuilder, Message};
use crate::shard::protocol::Append;
use crate::topology::{ShardKind, Target};

const CHUNK_BYTES: usize = 256 << 10;
/// Below this size, a copy for each queue is cheaper than a shared chunk that holds a single message.
const COPY_BYTES: usize = 1 << 10;

/// A chunk for one set of queues of one shard.
struct Part {
    shard: ShardId,
    queues: SmallVec<[QueueId; 1]>,
    durable: bool,
    /// One of its queues has begun a later part.
    overtaken: bool,
    builder: ChunkBuilder,
}

impl Part {
    fn has_room(&self, size: usize) -> bool {
        self.builder.size() + size <= CHUNK_BYTES
    }
}

#[derive(Default)]
pub struct Packer {
    parts: Vec<Part>,
    /// The latest part of each queue.
    latest: HashMap<QueueId, usize>,
    /// The parts that took the previous message, and whether it was persistent.
    previous: (SmallVec<[usize; 8]>, bool),
    /// The bytes that are expected in this turn, so that the usual single chunk never has to grow.
    pub expected: usize,
}

impl Packer {
    /// `same_targets` promises that the previous message had them too.
    #[inline]
    pub fn add(&mut self, message: &Message<'_>, persistent: bool, targets: &[Target], same_targets: bool) {
        let (size, (previous, was_persistent)) = (message.stored_size(), &self.previous);
        if !(same_targets
            && *was_persistent == persistent
            && previous.iter().all(|&part| self.parts[part].has_room(size)))
        {
            self.choose_parts(size, persistent, targets);
        }
        for &part in &self.previous.0 {
            self.parts[part].builder.push(message);
        }
    }

    fn choose_parts(&mut self, size: usize, persistent: bool, targets: &[Target]) {
        self.previous = (SmallVec::new(), persistent);
        for group in targets.chunk_by(|a, b| a.shard == b.shard) {
            let durable = group[0].kind == ShardKind::Replicated || group[0].kind == ShardKind::OneCopy && persistent;
            let interleaved = group.len() > 1
                && self.latest_for(group).is_none()
                && group.iter().any(|target| self.latest.contains_key(&target.queue));
            for queues in group.chunks(if interleaved && size < COPY_BYTES { 1 } else { group.len() }) {
                let open = self
                    .latest_for(queues)
                    .filter(|&part| self.parts[part].durable == durable && self.parts[part].has_room(size));
                let part = open.unwrap_or_else(|| self.begin(queues, durable, size));
                self.previous.0.push(part);
            }
        }
    }

    /// The part that is the latest of exactly these queues.
    fn latest_for(&self, queues: &[Target]) -> Option<usize> {
        let place = *self.latest.get(&queues[0].queue)?;
        let part = &self.parts[place];
        (!part.overtaken && part.queues.iter().eq(queues.iter().map(|target| &target.queue))).then_some(place)
    }

    fn begin(&mut self, queues: &[Target], durable: bool, size: usize) -> usize {
        let place = self.parts.len();
        for target in queues {
            if let Some(earlier) = self.latest.insert(target.queue, place) {
                self.parts[earlier].overtaken = true;
            }
        }
        let builder = ChunkBuilder::with_capacity(std::mem::take(&mut self.expected).min(CHUNK_BYTES).max(size));
        let (shard, queues) = (queues[0].shard, queues.iter().map(|target| target.queue).collect());
        self.parts.push(Part { shard, queues, durable, overtaken: false, builder });
        place
    }

    pub fn finish(self) -> impl Iterator<Item = (ShardId, Append)> {
        self.parts.into_iter().map(|Part { shard, queues, durable, builder, .. }| {
            (shard, Append { queues, priority: 0, durable, chunk: builder.finish() })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;
    use crate::ids::GroupId;

    fn target(queue: u64) -> Target {
        Target { shard: GroupId(queue as u32 / 3), kind: ShardKind::OneCopy, queue: QueueId(queue) }
    }

    fn message(body: &[u8]) -> Message<'_> {
        Message { exchange: b"", routing_key: b"", properties: b"\0\0", body }
    }

    #[test]
    fn a_fanout_makes_one_chunk_for_each_shard() {
        let (mut packer, targets) = (Packer::default(), Vec::from_iter((0..6).map(target)));
        (0..100).for_each(|_| packer.add(&message(b"x"), true, &targets, false));
        let chunks: Vec<_> = packer.finish().map(|(_, append)| (append.queues.len(), append.chunk.count())).collect();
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
                packer.add(&message(&body), persistent, &targets, same);
                targets.iter().for_each(|target| expected.entry(target.queue).or_default().push((number, persistent)));
            }
            for (_, append) in packer.finish() {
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
