//! A lane: the ids of one priority, and the mark that keeps `redelivered` true to the past.
//!
//! After a restart, every message below the stored mark is flagged. So a durable message goes out only once a
//! mark beyond it is on disk. The mark runs ahead of the deliveries, and they rarely wait for it.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::MessageId;

const SEQUENCE_BITS: u32 = 56;
const MIN_LEAD: u64 = 32;
const MAX_LEAD: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LaneRecord {
    /// No message below this id is live.
    pub head: MessageId,
    pub next: MessageId,
    pub mark: MessageId,
}

#[derive(Debug, Clone)]
pub(super) struct Lane {
    pub next: MessageId,
    /// Messages below this id have been delivered before.
    pub delivered: MessageId,
    /// Messages below this id may have been delivered by an earlier leader.
    pub inherited: MessageId,
    mark: MessageId,
    /// How far the mark runs ahead: about a second of deliveries at most.
    lead: u64,
    delivered_at_tick: MessageId,
    /// `next`, as it was last handed to the journal.
    journalled: MessageId,
    committed_next: MessageId,
    committed_mark: MessageId,
    stalled: bool,
}

pub(super) fn priority_of(id: MessageId) -> u8 {
    !(id >> SEQUENCE_BITS) as u8
}

pub(super) const fn first_id(priority: u8) -> MessageId {
    (!priority as MessageId) << SEQUENCE_BITS
}

/// An id as people see it: the sequence number, after the priority and a colon unless that is 0.
pub struct IdText(pub MessageId);

impl fmt::Display for IdText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let priority = priority_of(self.0);
        let number = self.0 - first_id(priority);
        if priority == 0 { write!(f, "{number}") } else { write!(f, "{priority}:{number}") }
    }
}

/// Reads an [`IdText`], or two with a hyphen between them, which stand for all from the first to the last.
pub fn parse_ids(text: &str) -> Option<Range<MessageId>> {
    let parse = |text: &str| {
        let (priority, number) = text.split_once(':').unwrap_or(("0", text));
        let number = number.parse().ok().filter(|number: &u64| *number < (1 << SEQUENCE_BITS) - 1)?;
        Some(first_id(priority.parse().ok()?) + number)
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(parse(first)?..parse(last)? + 1).filter(|ids| !ids.is_empty())
}

impl Lane {
    pub fn new(priority: u8) -> Self {
        let start = first_id(priority);
        Self::load(&LaneRecord { head: start, next: start, mark: start })
    }

    pub fn load(&LaneRecord { next, mark, .. }: &LaneRecord) -> Self {
        let mark = mark.min(next);
        Self {
            next,
            delivered: mark,
            inherited: mark,
            mark,
            lead: MIN_LEAD,
            delivered_at_tick: mark,
            journalled: next,
            committed_next: next,
            committed_mark: mark,
            stalled: false,
        }
    }

    pub fn priority(&self) -> u8 {
        priority_of(self.next)
    }

    pub fn ids(&self) -> Range<MessageId> {
        first_id(self.priority())..self.next
    }

    pub fn extend(&mut self, count: u32) -> Range<MessageId> {
        let first = self.next;
        self.next += u64::from(count);
        first..self.next
    }

    pub fn has_grown(&self) -> bool {
        self.next > self.journalled
    }

    pub fn committed_end(&self) -> MessageId {
        self.committed_next
    }

    pub fn is_committed(&self, end: MessageId) -> bool {
        end <= self.committed_next
    }

    /// The id up to which durable messages may go out, starting with `id`.
    pub fn cleared_from(&self, id: MessageId, sole_voter: bool) -> MessageId {
        match sole_voter {
            // These reach the disk in the same entry as a mark that covers them.
            true if id >= self.journalled => self.next,
            true => self.committed_mark,
            false => self.committed_mark.min(self.committed_next),
        }
    }

    /// Notes that `id` had to wait. Returns whether the mark moved.
    pub fn stall(&mut self, id: MessageId) -> bool {
        if id < self.committed_mark || std::mem::replace(&mut self.stalled, true) {
            return false;
        }
        let moved = self.run_ahead_of(id);
        self.lead = (self.lead * 4).min(MAX_LEAD);
        moved
    }

    /// Keeps the mark well beyond `id`. Returns whether it moved.
    pub fn run_ahead_of(&mut self, id: MessageId) -> bool {
        let close = self.mark < id + self.lead / 2;
        if close {
            self.mark = id + self.lead;
        }
        close
    }

    pub fn save(&mut self, head: MessageId) -> LaneRecord {
        self.journalled = self.next;
        self.mark = self.mark.max(self.delivered);
        LaneRecord { head, next: self.next, mark: self.mark }
    }

    pub fn committed(&mut self, record: &LaneRecord) {
        (self.committed_next, self.committed_mark, self.stalled) = (record.next, record.mark, false);
    }

    /// Returns whether anything was delivered since the last tick.
    pub fn tick(&mut self) -> bool {
        let recent = self.delivered - std::mem::replace(&mut self.delivered_at_tick, self.delivered);
        self.lead = self.lead.min(recent).max(MIN_LEAD);
        recent > 0
    }

    pub fn is_ahead(&self) -> bool {
        self.mark > self.delivered
    }

    /// Pulls the mark back to what was really delivered. No earlier mark may still be on its way to the disk.
    pub fn rest(&mut self) {
        self.mark = self.delivered;
        self.committed_mark = self.committed_mark.min(self.mark);
    }
}
