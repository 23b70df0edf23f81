//! A run: the messages that one chunk brought to one queue.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::{Arrival, Deadline, MessageId, Millis, Sender, Shards, Tally};
use crate::message::{Chunk, ChunkId, Table};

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
    /// 0, unless it is in a stream.
    pub(super) stored_at: Millis,
    pub(super) sender: Sender,
    /// The messages have a `BCC` header, which no consumer may see.
    pub(super) blind: bool,
    pub(super) live: Tally,
    /// Those of the live messages that are backing off, and when the first of them is due.
    pub(super) asleep: Tally,
    pub(super) wakes: Option<Millis>,
    pub(super) settled: RangeSet<u32>,
    pub(super) returns: RangeMap<u32, Returns>,
    pub(super) annotations: RangeMap<u32, Table>,
    /// In a spool: the shards that have a message already, while it waits for others.
    pub(super) served: RangeMap<u32, Shards>,
}

/// How often a message has come back from consumers, in a queue that counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Returns {
    pub count: u32,
    pub failures: u32,
    /// 0, unless it is backing off.
    pub not_before: Millis,
}

impl RunRecord {
    pub fn end(&self) -> MessageId {
        self.first + u64::from(self.count)
    }

    /// When the run next needs attention: to expire, or to end a back-off.
    pub fn deadline(&self) -> Option<Deadline> {
        self.deadline.into_iter().chain(self.wakes).min().map(|time| (time, self.end()))
    }

    pub(super) fn ids_of(&self, indexes: &Range<u32>) -> Range<MessageId> {
        self.first + u64::from(indexes.start)..self.first + u64::from(indexes.end)
    }

    /// The messages that are backing off, and until when.
    pub(super) fn sleepers(&self) -> impl Iterator<Item = (Range<MessageId>, Millis)> {
        let asleep = self.returns.iter().filter(|(_, returns)| returns.not_before > 0);
        asleep.map(|(indexes, returns)| (self.ids_of(indexes), returns.not_before))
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
    /// How many of its live messages are held or dying.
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
    /// Its place in the disk's index of deadlines.
    pub indexed: Option<Millis>,
    /// The disk may have a record of it with messages that are backing off.
    pub slept: bool,
}

impl Run {
    pub fn new(first: MessageId, arrival: Arrival, deadline: Option<Millis>, live: Tally) -> Self {
        let Arrival { chunk, id, durable, shared, sender, blind, .. } = arrival;
        let record = RunRecord {
            first,
            count: chunk.count(),
            chunk: id,
            chunk_size: chunk.size() as u32,
            shared,
            deadline,
            stored_at: 0,
            sender,
            blind,
            live,
            asleep: Tally::default(),
            wakes: None,
            settled: RangeSet::new(),
            returns: RangeMap::new(),
            annotations: RangeMap::new(),
            served: RangeMap::new(),
        };
        let medium = if durable { Medium::Journal } else { Medium::Memory };
        Self { data: Data::Loaded(chunk), written: false, indexed: None, ..Self::stored(record, medium) }
    }

    pub fn stored(record: RunRecord, medium: Medium) -> Self {
        Self {
            indexed: record.deadline().map(|(time, _)| time),
            slept: record.wakes.is_some(),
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
            && (arrival.durable, deadline, arrival.sender, arrival.blind)
                == (self.is_durable(), self.record.deadline, self.record.sender, self.record.blind)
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
            if !self.record.annotations.is_empty() {
                self.record.annotations.remove(self.indexes(ids));
            }
            if !self.record.served.is_empty() {
                self.record.served.remove(self.indexes(ids));
            }
        }
        tally
    }
}
