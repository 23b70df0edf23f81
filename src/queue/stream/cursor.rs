//! A position in a stream, and the consumers that share it.

use std::collections::BTreeSet;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::Declined;
use super::groups::Group;
use crate::ids::ConsumerId;
use crate::queue::consumers::{Claim, Consumers};
use crate::queue::paging::Runway;
use crate::queue::{Filter, Manner, MessageId, Millis, Outcome, overlap};

/// The sets of a cursor reach to here, and so cover the messages that are still to come.
pub(super) const END: MessageId = MessageId::MAX;

#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub consumers: Consumers,
    pub filter: Filter,
    /// What is still to be delivered, or delivered again.
    pub ready: RangeSet<MessageId>,
    pub held: u64,
    pub timeouts: RangeMap<MessageId, (Millis, ConsumerId)>,
    pub group: Option<Box<Group>>,
    pub runway: Runway,
    pub due: bool,
}

impl Cursor {
    pub fn new(filter: Filter, start: MessageId) -> Self {
        Self { filter, ready: std::iter::once(start..END).collect(), ..Self::default() }
    }

    pub fn wanted(&self) -> Range<MessageId> {
        self.ready.first().expect("it reaches to the end").clone()
    }

    /// How many of these ids are ready, whether or not the filter will take them.
    pub fn backlog(&self, ids: &Range<MessageId>) -> u64 {
        overlap(&self.ready, ids).map(|ids| ids.end.saturating_sub(ids.start)).sum()
    }

    pub fn admit(&mut self, claim: Claim, manner: Manner) -> Result<(), Declined> {
        if let Some(group) = self.group.as_mut().filter(|group| group.manner != manner) {
            if self.consumers.count() > 0 {
                return Err(Declined::OtherManner);
            }
            group.manner = manner;
        }
        self.consumers.subscribe(claim, manner.single_active).map_err(|_| Declined::InUse)?;
        self.run_ahead();
        Ok(())
    }

    /// Keeps the mark of a group that has members ahead of its next delivery. Returns whether it moved.
    pub fn run_ahead(&mut self) -> bool {
        let (next, listening) = (self.wanted().start, self.consumers.count() > 0);
        self.group.as_mut().is_some_and(|group| listening && group.lane.run_ahead_of(next.max(group.lane.delivered)))
    }

    /// Is done with messages. Returns whether the group's record has changed.
    pub fn finish(&mut self, ids: Range<MessageId>) -> bool {
        self.ready.remove(ids.clone());
        let group = self.group.as_mut().filter(|group| !group.manner.manual_commit);
        group.map(|group| group.unsettled.remove(ids)).is_some()
    }

    /// Returns who else has lost messages by it, and whether the group's record has changed.
    pub fn settle(
        &mut self,
        consumer: ConsumerId,
        ids: Range<MessageId>,
        outcome: Outcome,
    ) -> (BTreeSet<ConsumerId>, bool) {
        let own = self.take_back(consumer, &ids);
        let Some(group) = &self.group else { return Default::default() };
        if !outcome.is_final() {
            // A commit may have passed them meanwhile.
            self.ready.extend(own.iter().flat_map(|ids| overlap(&group.unsettled, ids)));
            return Default::default();
        }
        let others = if own.first() == Some(&ids) { BTreeSet::new() } else { self.consumers.holding(&ids) };
        others.iter().for_each(|other| drop(self.take_back(*other, &ids)));
        (others, self.finish(ids))
    }

    fn take_back(&mut self, holder: ConsumerId, ids: &Range<MessageId>) -> smallvec::SmallVec<[Range<MessageId>; 1]> {
        let taken = self.consumers.take_held(holder, ids.clone());
        for ids in &taken {
            self.held -= ids.end - ids.start;
            if !self.timeouts.is_empty() {
                self.timeouts.remove(ids.clone());
            }
        }
        taken
    }

    /// A group that commits by hand resumes at its commit.
    pub fn rewind_if_deserted(&mut self) {
        if let Some(group) = self.group.as_ref().filter(|_| self.consumers.ids().next().is_none()) {
            self.ready = group.unsettled.clone();
        }
    }
}
