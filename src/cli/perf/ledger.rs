//! Accounts for every message, from its publish to its confirm and its delivery.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rangemap::RangeSet;
use serde::Serialize;

use super::stamp::Stamp;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub published: u64,
    pub confirmed: u64,
    pub nacked: u64,
    /// First deliveries.
    pub received: u64,
    /// Repeats that the broker flagged, as it may after a failover.
    pub redelivered: u64,
    /// Repeats that it did not flag.
    pub duplicated: u64,
    /// Deliveries with a size or a stamp that was never published.
    pub damaged: u64,
}

/// Latencies are in nanoseconds.
pub struct Ledger {
    pub counts: Counts,
    pub confirm_latency: Histogram<u64>,
    pub delivery_latency: Histogram<u64>,
    confirms: bool,
    accounts: Vec<Account>,
}

/// The messages of one producer.
#[derive(Clone, Default)]
struct Account {
    published: u64,
    /// When each message was due, from the oldest that awaits its confirm. `None` once it has been answered.
    window: VecDeque<Option<u64>>,
    unanswered: usize,
    nacked: RangeSet<u64>,
    received: Seen,
}

impl Ledger {
    pub fn new(producers: u16, confirms: bool) -> Self {
        let histogram = Histogram::new_with_max(86_400_000_000_000, 3).expect("the bounds are constant");
        let accounts = vec![Account::default(); producers.into()];
        Self {
            counts: Counts::default(),
            confirm_latency: histogram.clone(),
            delivery_latency: histogram,
            confirms,
            accounts,
        }
    }

    pub fn unanswered(&self, producer: u16) -> usize {
        self.accounts[usize::from(producer)].unanswered
    }

    pub fn unconfirmed(&self) -> u64 {
        self.accounts.iter().map(|account| account.unanswered as u64).sum()
    }

    pub fn publish(&mut self, producer: u16, due: u64) {
        let account = &mut self.accounts[usize::from(producer)];
        account.published += 1;
        self.counts.published += 1;
        if self.confirms {
            account.window.push_back(Some(due));
            account.unanswered += 1;
        }
    }

    /// Takes an ack or a nack. They may come in any order, and a `multiple` may cover earlier ones again.
    pub fn answer(&mut self, producer: u16, tag: u64, multiple: bool, is_ack: bool, now: u64) -> Result<()> {
        let account = &mut self.accounts[usize::from(producer)];
        ensure!(tag <= account.published, "the broker confirmed message {tag} of only {}", account.published);
        let oldest = account.published - account.window.len() as u64;
        let end = if multiple && tag == 0 { account.published } else { tag };
        for sequence in if multiple { oldest } else { end.saturating_sub(1).max(oldest) }..end {
            let Some(due) = account.window[(sequence - oldest) as usize].take() else { continue };
            account.unanswered -= 1;
            if is_ack {
                self.counts.confirmed += 1;
                self.confirm_latency.saturating_record(now.saturating_sub(due));
            } else {
                self.counts.nacked += 1;
                account.nacked.insert(sequence..sequence + 1);
            }
        }
        while account.window.pop_front_if(|due| due.is_none()).is_some() {}
        Ok(())
    }

    pub fn receive(&mut self, stamp: Stamp, redelivered: bool, now: u64) {
        let account = self.accounts.get_mut(usize::from(stamp.producer));
        let Some(account) = account.filter(|account| stamp.sequence < account.published && stamp.due <= now) else {
            self.counts.damaged += 1;
            return;
        };
        if account.received.insert(stamp.sequence) {
            self.counts.received += 1;
            self.delivery_latency.saturating_record(now - stamp.due);
        } else if redelivered {
            self.counts.redelivered += 1;
        } else {
            self.counts.duplicated += 1;
        }
    }

    /// The messages that the broker has accepted: those confirmed or, without confirms, all.
    pub fn accepted(&self) -> u64 {
        if self.confirms { self.counts.confirmed } else { self.counts.published }
    }

    /// The accepted messages that have not arrived. Others may arrive too, and must not make up for them.
    pub fn undelivered(&self) -> u64 {
        let unaccepted_arrivals = self.accounts.iter().map(|account| {
            let sequences = account.published - account.window.len() as u64..;
            let waiting = sequences.zip(&account.window).filter_map(|(sequence, due)| due.and(Some(sequence)));
            let nacked = account.nacked.iter().flat_map(Range::clone);
            waiting.chain(nacked).filter(|&sequence| account.received.contains(sequence)).count() as u64
        });
        self.accepted() + unaccepted_arrivals.sum::<u64>() - self.counts.received
    }
}

/// A set of numbers that fills from 0. It spends a bit on each, and only from the first gap on.
#[derive(Clone, Default)]
struct Seen {
    full_words: u64,
    words: VecDeque<u64>,
}

impl Seen {
    fn contains(&self, number: u64) -> bool {
        let Some(index) = (number / 64).checked_sub(self.full_words) else { return true };
        self.words.get(index as usize).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    /// Returns whether the number is new.
    fn insert(&mut self, number: u64) -> bool {
        if self.contains(number) {
            return false;
        }
        let index = (number / 64 - self.full_words) as usize;
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        self.words[index] |= 1 << (number % 64);
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.full_words += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn published(count: u64, confirms: bool) -> Ledger {
        let mut ledger = Ledger::new(1, confirms);
        (0..count).for_each(|_| ledger.publish(0, 0));
        ledger
    }

    fn receive(ledger: &mut Ledger, sequence: u64, redelivered: bool) {
        ledger.receive(Stamp::decode(Stamp { producer: 0, sequence, due: 0 }.encode()), redelivered, 1);
    }

    #[test]
    fn a_repeat_does_not_hide_a_loss() {
        let mut ledger = published(200, false);
        (0..200).rev().filter(|&sequence| sequence != 130).for_each(|sequence| receive(&mut ledger, sequence, false));
        for (sequence, redelivered) in [(3, false), (199, false), (64, true), (200, false)] {
            receive(&mut ledger, sequence, redelivered);
        }
        let expected =
            Counts { published: 200, received: 199, duplicated: 2, redelivered: 1, damaged: 1, ..Counts::default() };
        assert_eq!((ledger.counts, ledger.undelivered()), (expected, 1));
    }

    #[test]
    fn confirms_count_once_in_any_order() {
        let mut ledger = published(5, true);
        for (tag, multiple, is_ack) in [(2, false, false), (4, false, true), (4, true, true), (1, false, true)] {
            ledger.answer(0, tag, multiple, is_ack, 1).unwrap();
        }
        assert_eq!((ledger.counts.confirmed, ledger.counts.nacked, ledger.unconfirmed()), (3, 1, 1));
        assert!(ledger.answer(0, 6, false, true, 1).is_err());
    }

    #[test]
    fn only_a_confirmed_message_can_be_lost_and_no_other_makes_up_for_it() {
        let mut ledger = published(4, true);
        ledger.answer(0, 1, false, true, 1).unwrap();
        ledger.answer(0, 3, true, false, 1).unwrap();
        receive(&mut ledger, 1, false);
        receive(&mut ledger, 3, false);
        assert_eq!(ledger.undelivered(), 1);
        receive(&mut ledger, 0, false);
        assert_eq!(ledger.undelivered(), 0);
    }
}
