//! The messages that the source has delivered and is still owed a settlement for.

use std::collections::VecDeque;

use rangemap::RangeSet;

use super::{Numbers, Settlement};
use crate::message::{Chunk, Message};

#[derive(Default)]
pub struct Ledger {
    /// Each with the number of its first message.
    chunks: VecDeque<(u64, Chunk)>,
    bytes: usize,
    received: u64,
    unsettled: RangeSet<u64>,
    /// The rest of the unsettled ones are with the target.
    unsent: RangeSet<u64>,
}

fn count(set: &RangeSet<u64>) -> u64 {
    set.iter().map(|range| range.end - range.start).sum()
}

impl Ledger {
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pending(&self) -> u64 {
        count(&self.unsettled)
    }

    pub fn in_flight(&self) -> u64 {
        self.pending() - count(&self.unsent)
    }

    /// Takes at most `limit` of the messages.
    pub fn add(&mut self, chunk: Chunk, limit: u64) {
        let numbers = self.received..self.received + limit.min(chunk.count().into());
        if !numbers.is_empty() {
            (self.received, self.bytes) = (numbers.end, self.bytes + chunk.size());
            self.chunks.push_back((numbers.start, chunk));
            self.unsettled.insert(numbers.clone());
            self.unsent.insert(numbers);
        }
    }

    /// Numbers a message that is not kept.
    pub fn skip(&mut self) -> Numbers {
        self.received += 1;
        self.received - 1..self.received
    }

    /// The oldest unsent messages, as far as they lie together in one chunk.
    pub fn unsent(&self) -> Option<impl Iterator<Item = (u64, Message<'_>)>> {
        let numbers = self.unsent.first()?;
        let (first, chunk) = &self.chunks[self.chunks.partition_point(|(first, _)| *first <= numbers.start) - 1];
        let indexes = (numbers.start - first) as u32..(numbers.end - first).min(chunk.count().into()) as u32;
        Some(numbers.clone().zip(chunk.messages(indexes)))
    }

    pub fn mark_sent(&mut self, numbers: Numbers) {
        self.unsent.remove(numbers);
    }

    pub fn take_all_back(&mut self) {
        self.unsent = self.unsettled.clone();
    }

    /// Returns how the source is to accept them, unless they are rejected.
    pub fn settle(&mut self, numbers: Numbers) -> Settlement {
        let is_oldest = self.unsettled.first().is_some_and(|oldest| oldest.start == numbers.start);
        self.unsettled.remove(numbers);
        let oldest = self.unsettled.first().map_or(u64::MAX, |oldest| oldest.start);
        while let Some((_, chunk)) =
            self.chunks.pop_front_if(|(first, chunk)| *first + u64::from(chunk.count()) <= oldest)
        {
            self.bytes -= chunk.size();
        }
        Settlement::Accept { is_oldest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(bodies: &[&str]) -> Chunk {
        let message = |body| Message { exchange: b"", routing_key: b"", properties: &[0, 0], body };
        bodies.iter().map(|body| message(body.as_bytes())).collect()
    }

    fn unsent(ledger: &Ledger) -> Vec<(u64, u8)> {
        ledger.unsent().into_iter().flatten().map(|(number, message)| (number, message.body[0])).collect()
    }

    #[test]
    fn a_confirm_behind_a_refused_message_does_not_cover_it() {
        let mut ledger = Ledger::default();
        ledger.add(chunk(&["a", "b"]), 9);
        assert_eq!(ledger.skip(), 2..3);
        ledger.add(chunk(&["c", "d", "beyond the limit"]), 2);
        assert_eq!(unsent(&ledger), [(0, b'a'), (1, b'b')]);
        ledger.mark_sent(0..2);
        assert_eq!(unsent(&ledger), [(3, b'c'), (4, b'd')]);
        ledger.mark_sent(3..5);

        assert!(ledger.settle(0..1) == Settlement::Accept { is_oldest: true });
        assert!(ledger.settle(3..5) == Settlement::Accept { is_oldest: false });
        ledger.take_all_back();
        assert_eq!((unsent(&ledger), ledger.pending(), ledger.in_flight()), (vec![(1, b'b')], 1, 0));
        ledger.mark_sent(1..2);
        assert!(ledger.settle(1..2) == Settlement::Accept { is_oldest: true });
        assert_eq!((ledger.bytes(), ledger.pending()), (0, 0));
    }
}
