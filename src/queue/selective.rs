//! Consumers of a queue that have a filter. What they pass over stays in its place for the others.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::consumers::Turn;
use super::death::Step;
use super::lane::{first_id, priority_of};
use super::paging::{Runway, Wait};
use super::{Context, Filter, MessageId, Queue, overlap};
use crate::ids::ConsumerId;

/// Beyond this many ranges, messages that were only passed over may be flagged as `redelivered`.
const MAX_FRESH_RANGES: usize = 4096;

#[derive(Debug)]
struct Sieve {
    filter: Filter,
    /// No ready message among these passes the filter, so each is looked at only once.
    examined: RangeSet<MessageId>,
    runway: Runway,
}

#[derive(Debug, Default)]
pub(super) struct Selective {
    sieves: BTreeMap<ConsumerId, Sieve>,
    /// Ids below the last one delivered in their lane, whose ready messages have never been delivered.
    fresh: RangeSet<MessageId>,
}

impl Selective {
    pub fn add(&mut self, consumer: ConsumerId, filter: Filter) {
        self.sieves.insert(consumer, Sieve { filter, examined: RangeSet::new(), runway: Runway::default() });
    }

    pub fn remove(&mut self, consumer: ConsumerId) {
        self.sieves.remove(&consumer);
    }

    pub fn is_in_use(&self) -> bool {
        !self.sieves.is_empty()
    }

    /// These messages are ready again.
    pub fn returned(&mut self, ids: &Range<MessageId>) {
        self.sieves.values_mut().for_each(|sieve| sieve.examined.remove(ids.clone()));
        if !self.fresh.is_empty() {
            self.fresh.remove(ids.clone());
            if let Some(oldest) = self.fresh.first().filter(|_| self.fresh.len() > MAX_FRESH_RANGES) {
                self.fresh.remove(oldest.clone());
            }
        }
    }

    /// Shortens ready ids to those that are alike in whether they were delivered before, and says which.
    /// `delivered` is their lane's.
    pub fn were_delivered(&self, ids: &mut Range<MessageId>, delivered: MessageId) -> bool {
        if ids.start >= delivered {
            return false;
        }
        let (again, end) = match overlap(&self.fresh, ids).next() {
            Some(fresh) if fresh.start == ids.start => (false, fresh.end),
            Some(fresh) => (true, fresh.start),
            None => (true, delivered),
        };
        ids.end = ids.end.min(end);
        again
    }

    /// A consumer with a filter has taken the last of these ids, of which none was delivered before.
    pub fn leapt(&mut self, ids: Range<MessageId>) {
        if !ids.is_empty() {
            self.fresh.insert(ids);
        }
    }

    pub fn forget_fresh(&mut self) {
        self.fresh.clear();
    }
}

impl Queue {
    /// The first ready messages that a consumer's filter takes, as far as they follow one another.
    pub(super) fn select(
        &mut self,
        turn: &Turn,
        step: &mut Step,
        context: &mut Context,
    ) -> Result<Range<MessageId>, Wait> {
        let mut sieve = self.selective.sieves.remove(&turn.consumer).expect("a selective consumer has a sieve");
        let found = self.sift(&mut sieve, turn.messages, step, context);
        self.selective.sieves.insert(turn.consumer, sieve);
        found
    }

    fn sift(
        &mut self,
        Sieve { filter, examined, runway }: &mut Sieve,
        most: u32,
        step: &mut Step,
        context: &mut Context,
    ) -> Result<Range<MessageId>, Wait> {
        let mut from = 0;
        loop {
            let candidate = self.ready.overlapping(from..MessageId::MAX).next().ok_or(Wait::End)?.start.max(from);
            // What is not ready counts as examined, which keeps that set in few pieces.
            let unready = from.max(first_id(priority_of(candidate)))..candidate;
            examined.extend(Some(unready).filter(|ids| !ids.is_empty()));
            if let Some(seen) = examined.get(&candidate) {
                from = seen.end;
                continue;
            }
            from = candidate;
            let Some(ready) = self.first_ready(from, context).filter(|ready| ready.start == from) else { continue };
            let end = overlap(examined, &ready).next().map_or(ready.end, |seen| seen.start);
            let found = self.search(from..end, filter, most, runway, step, context)?;
            examined.extend(Some(from..found.start).filter(|ids| !ids.is_empty()));
            if !found.is_empty() {
                return Ok(found);
            }
            if self.runs.contains_key(&found.end) && self.cache.is_full(self.consumers.count(), context) {
                self.evict(from);
            }
            from = found.end;
        }
    }
}
