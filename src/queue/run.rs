//! A run: the messages that one chunk brought to one queue.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::{Arrival, Deadline, MessageId, Millis, Sender, Tally};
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
    pub(super) deadline: Option<Millis>,
    pub(super) sender: Sender,
    pub(super) live: Tally,
    pub(super) settled: RangeSet<u32>,
    pub(super) returns: RangeMap<u32, Returns>,
}

/// How often a message has come back from consumers, in a queue that counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Returns {
    pub count: u32,
    pub failures: u32,
    pub not_before: Millis,
}

impl RunRecord {
    pub fn end(&self) -> MessageId {
        self.first + u64::from(self.count)
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.deadline.map(|time| (time, self.end()))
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
    /// How many of its live messages are not ready: they are held, backing off or dying.
    pub out: u32,
    /// The round of deliveries in which it last grew.
    pub round: Option<u64>,
    pub loading: bool,
    /// The chunk has been handed to the shard for writing, so it can no longer grow.
    pub written: bool,
    /// The record has changed since it was last handed over.
    pub dirty: bool,
    /// Writes of the record that cannot be read back yet.
    pub writes_in_flight: u16,
}

impl Run {
    pub fn new(first: MessageId, arrival: Arrival, deadline: Option<Millis>, live: Tally) -> Self {
        let Arrival { chunk, id, durable, shared, sender, .. } = arrival;
        let (count, chunk_size, settled, returns) =
            (chunk.count(), chunk.size() as u32, RangeSet::new(), RangeMap::new());
        let record =
            RunRecord { first, count, chunk: id, chunk_size, shared, deadline, sender, live, settled, returns };
        let medium = if durable { Medium::Journal } else { Medium::Memory };
        Self { data: Data::Loaded(chunk), written: false, ..Self::stored(record, medium) }
    }

    pub fn stored(record: RunRecord, medium: Medium) -> Self {
        Self {
            record,
            medium,
            data: Data::OnDisk,
            out: 0,
            round: None,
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

    pub fn is_durable(&self) -> bool {
        self.medium == Medium::Journal
    }

    /// Shortens `ids` to the messages that have come back alike, and says how.
    pub fn returns(&self, ids: &mut Range<MessageId>) -> Returns {
        let indexes = self.indexes(ids);
        let Some((alike, returns)) = self.record.returns.overlapping(&indexes).next() else {
            return Returns::default();
        };
        let (end, returns) =
            if alike.start > indexes.start { (alike.start, Returns::default()) } else { (alike.end, *returns) };
        ids.end = ids.end.min(self.record.first + u64::from(end));
        returns
    }

    pub fn can_take(&self, arrival: &Arrival, deadline: Option<Millis>, max_size: usize) -> bool {
        !(self.written || self.record.shared || arrival.shared)
            && (arrival.durable, deadline, arrival.sender)
                == (self.is_durable(), self.record.deadline, self.record.sender)
            && self.record.chunk_size as usize + arrival.chunk.size() <= max_size
    }

    pub fn extended(mut self, more: &Chunk, tally: Tally) -> Self {
        let chunk = self.chunk().expect("an unwritten run has its chunk").joined(more);
        (self.record.count, self.record.chunk_size) = (chunk.count(), chunk.size() as u32);
        self.record.live += tally;
        self.data = Data::Loaded(chunk);
        self
    }

    pub fn can_tally(&self, ids: &Range<MessageId>) -> bool {
        !matches!(self.data, Data::OnDisk) || ids.end - ids.start == self.record.live.messages
    }

    /// `ids` must be live.
    pub fn tally(&self, ids: &Range<MessageId>) -> Tally {
        assert!(self.can_tally(ids), "a run keeps its sizes while a part of it is out");
        match &self.data {
            Data::Loaded(sizes) | Data::Outline(sizes) => Tally::of(sizes, self.indexes(ids)),
            Data::OnDisk => self.record.live,
        }
    }

    pub fn settle(&mut self, ids: &Range<MessageId>) -> Tally {
        let tally = self.tally(ids);
        self.record.live -= tally;
        if self.record.live.messages > 0 {
            self.record.settled.insert(self.indexes(ids));
            self.record.returns.remove(self.indexes(ids));
        }
        tally
    }
}
