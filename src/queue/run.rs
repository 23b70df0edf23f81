//! A run: the messages that one chunk brought to one queue.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::{Arrival, MessageId, Tally};
use crate::message::{Chunk, ChunkId};

/// Where a run is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Medium {
    Memory,
    /// Transient messages that did not fit in memory. A restart wipes them.
    Scratch,
    /// The shard's Raft group.
    Journal,
}

/// What is stored of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub first: MessageId,
    pub count: u32,
    pub chunk: ChunkId,
    pub chunk_size: u32,
    /// Other queues may refer to the chunk too.
    pub shared: bool,
    pub(super) live: Tally,
    pub(super) settled: RangeSet<u32>,
}

impl RunRecord {
    pub fn end(&self) -> MessageId {
        self.first + u64::from(self.count)
    }
}

#[derive(Debug)]
pub(super) enum Data {
    OnDisk,
    /// Only the sizes are in memory, which settling a held message needs.
    Outline(Chunk),
    Loaded(Chunk),
}

#[derive(Debug)]
pub(super) struct Run {
    pub record: RunRecord,
    pub medium: Medium,
    pub data: Data,
    /// How many of its messages consumers hold.
    pub held: u32,
    pub loading: bool,
    /// The chunk has been handed to the shard for writing, so it can no longer grow.
    pub written: bool,
    /// The record has changed since it was last handed over.
    pub dirty: bool,
    /// Writes of the record that cannot be read back yet.
    pub writes_in_flight: u16,
}

impl Run {
    pub fn new(first: MessageId, arrival: Arrival, live: Tally) -> Self {
        let Arrival { chunk, id, durable, shared, .. } = arrival;
        let (count, chunk_size, settled) = (chunk.count(), chunk.size() as u32, RangeSet::new());
        let record = RunRecord { first, count, chunk: id, chunk_size, shared, live, settled };
        let medium = if durable { Medium::Journal } else { Medium::Memory };
        Self { data: Data::Loaded(chunk), written: false, ..Self::stored(record, medium) }
    }

    pub fn stored(record: RunRecord, medium: Medium) -> Self {
        Self {
            record,
            medium,
            data: Data::OnDisk,
            held: 0,
            loading: false,
            written: true,
            dirty: false,
            writes_in_flight: 0,
        }
    }

    pub fn end(&self) -> MessageId {
        self.record.end()
    }

    pub fn ids(&self) -> Range<MessageId> {
        self.record.first..self.end()
    }

    pub fn indexes(&self, ids: &Range<MessageId>) -> Range<u32> {
        (ids.start - self.record.first) as u32..(ids.end - self.record.first) as u32
    }

    pub fn chunk(&self) -> Option<&Chunk> {
        match &self.data {
            Data::Loaded(chunk) => Some(chunk),
            _ => None,
        }
    }

    /// The memory that dropping the chunk would free.
    pub fn weight(&self) -> usize {
        self.chunk().map_or(0, |chunk| Chunk::weight(chunk.size()))
    }

    /// Whether the disk has all that memory has.
    pub fn is_clean(&self) -> bool {
        self.written && !self.dirty && self.writes_in_flight == 0
    }

    pub fn can_take(&self, arrival: &Arrival, max_size: usize) -> bool {
        !(self.written || self.record.shared || arrival.shared)
            && arrival.durable == (self.medium == Medium::Journal)
            && self.record.chunk_size as usize + arrival.chunk.size() <= max_size
    }

    pub fn extended(mut self, more: &Chunk, tally: Tally) -> Self {
        let chunk = self.chunk().expect("an unwritten run has its chunk").joined(more);
        (self.record.count, self.record.chunk_size) = (chunk.count(), chunk.size() as u32);
        self.record.live += tally;
        self.data = Data::Loaded(chunk);
        self
    }

    pub fn tally(&self, ids: &Range<MessageId>) -> Tally {
        let (Data::Loaded(sizes) | Data::Outline(sizes)) = &self.data else {
            unreachable!("a run keeps its sizes while messages of it are out")
        };
        Tally { messages: ids.end - ids.start, body_bytes: sizes.body_bytes(self.indexes(ids)).into() }
    }

    pub fn settle(&mut self, ids: &Range<MessageId>) -> Tally {
        let tally = self.tally(ids);
        self.record.live -= tally;
        if self.record.live.messages > 0 {
            self.record.settled.insert(self.indexes(ids));
        }
        tally
    }
}
