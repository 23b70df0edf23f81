//! A chunk: consecutive messages in one buffer, which is also one RocksDB value.
//!
//! ```text
//! chunk   = message* mark* count:u32 version:u8
//! message = exchange:short routing_key:short properties:long body
//! mark    = end of the message:u32, body bytes up to and including it:u32      (little-endian)
//! ```

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Message;
use super::wire::{Reader, put_long, put_short};

const VERSION: u8 = 1;
const MARK: usize = 8;
const TRAILER: usize = 5;
pub(super) const OVERHEAD: usize = 6 + MARK;

/// About what the allocator and the index of a queue spend on a chunk, beyond its bytes.
const BOOKKEEPING: usize = 256;

static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

/// Counts a buffer once, for as long as any queue, log or connection shares it.
struct Counted(Bytes);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        IN_MEMORY.fetch_sub(self.0.len() + BOOKKEEPING, Relaxed);
    }
}

/// Names a stored chunk within its shard, for good: no other leader or restart uses the same `load`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChunkId {
    pub load: u64,
    pub number: u64,
}

/// Immutable messages, cheap to clone. Only the broker builds chunks, so reading one checks nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Bytes")]
pub struct Chunk(Bytes);

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        IN_MEMORY.fetch_add(bytes.len() + BOOKKEEPING, Relaxed);
        Self(Bytes::from_owner(Counted(bytes)))
    }
}

impl Chunk {
    /// The memory that all chunks of this process take.
    pub fn total_weight() -> usize {
        IN_MEMORY.load(Relaxed)
    }

    /// The memory that a chunk of this size takes.
    pub fn weight(size: usize) -> usize {
        size + BOOKKEEPING
    }

    /// A small copy that still answers for the sizes of messages, but cannot be read.
    pub fn outline(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0[self.marks_start()..]))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn count(&self) -> u32 {
        self.word(self.0.len() - TRAILER)
    }

    #[inline]
    fn word(&self, at: usize) -> u32 {
        u32::from_le_bytes(self.0[at..at + 4].try_into().expect("four bytes"))
    }

    fn marks_start(&self) -> usize {
        self.0.len() - TRAILER - self.count() as usize * MARK
    }

    /// The stored bytes and the body bytes of the messages before `index`.
    fn before(&self, index: u32) -> (u32, u32) {
        let Some(previous) = (index as usize).checked_sub(1) else { return (0, 0) };
        let at = self.marks_start() + previous * MARK;
        (self.word(at), self.word(at + 4))
    }

    pub fn stored_bytes(&self, indexes: Range<u32>) -> u32 {
        self.before(indexes.end).0 - self.before(indexes.start).0
    }

    pub fn body_bytes(&self, indexes: Range<u32>) -> u32 {
        self.before(indexes.end).1 - self.before(indexes.start).1
    }

    #[inline]
    pub fn messages(&self, indexes: Range<u32>) -> impl Iterator<Item = Message<'_>> {
        let (marks, mut start) = (self.marks_start(), self.before(indexes.start).0 as usize);
        indexes.map(move |index| {
            let end = self.word(marks + index as usize * MARK) as usize;
            let mut reader = Reader(&self.0[std::mem::replace(&mut start, end)..end]);
            let fields = (reader.short(), reader.short(), reader.long());
            let (Ok(exchange), Ok(routing_key), Ok(properties)) = fields else { panic!("a chunk is damaged") };
            Message { exchange, routing_key, properties, body: reader.0 }
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Message<'_>> {
        self.messages(0..self.count())
    }

    /// This chunk's messages, followed by another's.
    pub fn joined(&self, other: &Self) -> Self {
        let (own, others) = (self.marks_start(), other.marks_start());
        let (stored, body) = self.before(self.count());
        let mut bytes = Vec::with_capacity(self.size() + other.size());
        bytes.extend_from_slice(&self.0[..own]);
        bytes.extend_from_slice(&other.0[..others]);
        bytes.extend_from_slice(&self.0[own..self.size() - TRAILER]);
        for mark in (1..=other.count()).map(|index| other.before(index)) {
            bytes.extend_from_slice(&encode_mark(stored + mark.0, body + mark.1));
        }
        seal(bytes, self.count() + other.count())
    }
}

#[inline]
fn encode_mark(end: u32, body_bytes: u32) -> [u8; MARK] {
    (u64::from(body_bytes) << 32 | u64::from(end)).to_le_bytes()
}

fn seal(mut bytes: Vec<u8>, count: u32) -> Chunk {
    bytes.extend_from_slice(&count.to_le_bytes());
    bytes.push(VERSION);
    // Memory is accounted by length, so a chunk must not hold much more than that.
    if bytes.capacity() > bytes.len() * 2 {
        bytes = bytes.as_slice().to_vec();
    }
    Bytes::from(bytes).into()
}

#[derive(Debug, Default)]
pub struct ChunkBuilder {
    bytes: Vec<u8>,
    marks: Vec<[u8; MARK]>,
    body_bytes: u32,
}

impl ChunkBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes + TRAILER), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, message: &Message<'_>) {
        self.bytes.reserve(message.stored_size() + TRAILER);
        put_short(&mut self.bytes, message.exchange);
        put_short(&mut self.bytes, message.routing_key);
        put_long(&mut self.bytes, message.properties);
        self.bytes.extend_from_slice(message.body);
        self.body_bytes += message.body.len() as u32;
        self.marks.push(encode_mark(self.bytes.len() as u32, self.body_bytes));
    }

    pub fn count(&self) -> u32 {
        self.marks.len() as u32
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.marks.len() * MARK
    }

    pub fn finish(mut self) -> Chunk {
        self.bytes.reserve_exact(self.marks.len() * MARK + TRAILER);
        self.bytes.extend_from_slice(self.marks.as_flattened());
        seal(self.bytes, self.marks.len() as u32)
    }
}

impl<'a> FromIterator<Message<'a>> for Chunk {
    fn from_iter<I: IntoIterator<Item = Message<'a>>>(messages: I) -> Self {
        let mut builder = ChunkBuilder::default();
        messages.into_iter().for_each(|message| builder.push(&message));
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_range_of_joined_chunks_reads_back_with_its_sizes() {
        let mut random = StdRng::seed_from_u64(3);
        let noise: Vec<u8> = (0..255).map(|_| random.random()).collect();
        for _ in 0..500 {
            let count = random.random_range(0..20u32);
            let mut piece = || &noise[random.random_range(0..=255)..];
            let messages: Vec<_> = (0..count)
                .map(|_| Message { exchange: piece(), routing_key: piece(), properties: piece(), body: piece() })
                .collect();
            let (left, right) = messages.split_at(random.random_range(0..=messages.len()));
            let chunk = Chunk::from_iter(left.iter().copied()).joined(&right.iter().copied().collect());
            assert_eq!(chunk, messages.iter().copied().collect());

            let start = random.random_range(0..=count);
            let range = start..random.random_range(start..=count);
            let expected = &messages[range.start as usize..range.end as usize];
            assert_eq!(chunk.messages(range.clone()).collect::<Vec<_>>(), expected);
            assert_eq!(chunk.body_bytes(range) as usize, expected.iter().map(|each| each.body.len()).sum::<usize>());
        }
    }
}
