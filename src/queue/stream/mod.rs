//! What a stream does beyond other queues. Its messages all stay "ready" until retention removes them, and consumers
//! read them through cursors: one for each group, and one for each consumer that is in none.

mod cursor;
mod groups;
mod reading;
mod rejects;
mod retention;
mod seek;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::consumers::{Claim, Consumers};
use super::lane::{LaneRecord, first_id};
use super::{Change, Context, Effect, MessageId, Millis, Notice, Outcome, Queue, Start, Status, Terms};
use crate::ids::ConsumerId;
use cursor::Cursor;
pub use groups::{Commit, GroupRecord, GroupView, MAX_GROUPS, Outline, Positions};

/// The id of offset 0.
const BASE: MessageId = first_id(0);
/// Far more than any stream reaches, and far enough from the end of the ids for marks to run ahead.
const MAX_OFFSET: u64 = 1 << 55;

fn id_of(offset: u64) -> MessageId {
    BASE + offset.min(MAX_OFFSET)
}

pub(super) fn offset_of(id: MessageId) -> u64 {
    id - BASE
}

/// Never reused within a stream.
pub type GroupNumber = u64;

/// Why a consumer cannot subscribe, or a group cannot be deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Declined {
    InUse,
    /// The group's members have another [`Manner`](super::Manner).
    OtherManner,
    TooManyGroups,
    NoGroup,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Group(GroupNumber),
    Reader(ConsumerId),
}

/// What a stream adds to its queue's record. Each group has a record of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamRecord {
    /// The time of the last message. Times never go back, whatever the clocks of leaders do.
    pub newest: Millis,
    last_group: GroupNumber,
}

#[derive(Debug, Default)]
pub(super) struct Stream {
    pub record: StreamRecord,
    cursors: BTreeMap<Key, Cursor>,
    /// Everything that is subscribed or holds messages.
    members: BTreeMap<ConsumerId, Key>,
    /// Members that have asked for one message, and are forgotten if they get none.
    getters: Vec<ConsumerId>,
    /// The cursors that may have something to deliver.
    due: VecDeque<Key>,
    /// The ends of what was appended, and of what was committed, when all cursors were last due.
    seen: (MessageId, MessageId),
    /// The groups whose records are to be written or deleted.
    changed: BTreeSet<GroupNumber>,
    /// When retention may next have something to remove. 0 is at once.
    review: Millis,
    /// The memory that the stream took after it last let go of what no cursor needs.
    swept: usize,
    delivering: bool,
}

impl Stream {
    /// For a change that may let the cursor deliver.
    fn wake(&mut self, key: Key) -> Option<&mut Cursor> {
        let cursor = self.cursors.get_mut(&key)?;
        if !std::mem::replace(&mut cursor.due, true) {
            self.due.push_back(key);
        }
        Some(cursor)
    }

    pub fn consumers_with(&mut self, consumer: ConsumerId) -> Option<&mut Consumers> {
        self.wake(*self.members.get(&consumer)?).map(|cursor| &mut cursor.consumers)
    }

    /// A consumer that is in no group is forgotten, since only its session knows how far it has come.
    pub fn suspend(&mut self, consumer: ConsumerId) {
        self.consumers_with(consumer).into_iter().for_each(|consumers| consumers.suspend(consumer));
        if self.cursors.remove(&Key::Reader(consumer)).is_some() {
            self.members.remove(&consumer);
        }
        self.tidy(consumer);
    }

    pub fn members(&self) -> impl Iterator<Item = ConsumerId> {
        self.members.keys().copied()
    }

    pub fn timeouts(&self) -> impl Iterator<Item = (Millis, ConsumerId)> {
        self.cursors.values().flat_map(|cursor| cursor.timeouts.iter().map(|(_, timeout)| *timeout))
    }

    pub fn active_consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.groups().filter_map(|(_, cursor, _)| cursor.consumers.active())
    }

    pub fn alarm(&self) -> Option<Millis> {
        Some(self.review).filter(|time| *time != Millis::MAX)
    }

    /// Has retention look at the stream again, at this time or before.
    pub fn review_by(&mut self, time: Millis) {
        self.review = self.review.min(time);
    }

    /// Forgets a consumer that is neither subscribed nor holds anything.
    fn tidy(&mut self, consumer: ConsumerId) {
        let Some(&key) = self.members.get(&consumer) else { return };
        let Some(cursor) = self.cursors.get_mut(&key).filter(|cursor| !cursor.consumers.knows(consumer)) else {
            return;
        };
        self.members.remove(&consumer);
        match key {
            Key::Reader(_) => drop(self.cursors.remove(&key)),
            Key::Group(_) => cursor.rewind_if_deserted(),
        }
    }

    /// Returns whether it has delivered anything since the last tick.
    pub fn tick(&mut self) -> bool {
        self.groups_mut().for_each(|(_, cursor)| cursor.group.iter_mut().for_each(|group| _ = group.lane.tick()));
        std::mem::take(&mut self.delivering)
    }

    /// Makes the groups' marks exact. Returns whether any has changed.
    pub fn rest(&mut self) -> bool {
        for (key, cursor) in &mut self.cursors {
            if let (Key::Group(number), Some(group)) = (key, cursor.group.as_mut().filter(|it| it.lane.is_ahead())) {
                group.lane.rest();
                self.changed.insert(*number);
            }
        }
        !self.changed.is_empty()
    }

    /// If the stream has `grown`, the marks of groups ride with the append, so its delivery needs no further write.
    pub fn take_changes(&mut self, grown: bool, write: &mut impl FnMut(Change<'_>)) -> Vec<(GroupNumber, LaneRecord)> {
        if grown {
            let moved = Vec::from_iter(self.groups_mut().filter_map(|(number, it)| it.run_ahead().then_some(number)));
            self.changed.extend(moved);
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        let written = changed.filter_map(|number| {
            let saved = self.cursors.get_mut(&Key::Group(number)).and_then(Cursor::save);
            write(Change::Group(number, saved.as_ref().map(|(record, _)| record)));
            Some((number, saved?.1))
        });
        written.collect()
    }

    pub fn committed(&mut self, marks: &[(GroupNumber, LaneRecord)]) {
        for (number, mark) in marks {
            if let Some(group) = self.wake(Key::Group(*number)).and_then(|cursor| cursor.group.as_mut()) {
                group.lane.committed(mark);
            }
        }
    }
}

impl Queue {
    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// Lends the stream's own state beside the queue's. Returns `None` for any other queue.
    fn with_stream<T>(&mut self, work: impl FnOnce(&mut Self, &mut Stream) -> T) -> Option<T> {
        let mut stream = self.stream.take()?;
        let result = work(self, &mut stream);
        if !stream.changed.is_empty() {
            self.unsaved.start_journalling();
        }
        self.stream = Some(stream);
        Some(result)
    }

    /// The ids from the first message that may be stored, up to the next one to come.
    fn span(&self) -> Range<MessageId> {
        let next = self.lanes.last().map_or(BASE, |lane| lane.next);
        self.ready.first().filter(|_| self.ready_tally.messages > 0).map_or(next, |ids| ids.start)..next
    }

    fn committed_end(&self) -> MessageId {
        self.lanes.last().map_or(BASE, |lane| lane.committed_end())
    }

    /// The consumer may be opened only once the journal has everything so far, which makes its position certain.
    pub(super) fn join(&mut self, claim: Claim, terms: &Terms, context: &mut Context) -> Result<(), Declined> {
        let joined = self.with_stream(|queue, stream| {
            let key = match &terms.group {
                Some(name) => Key::Group(queue.find_or_found(stream, name, terms, context)?),
                None => {
                    let key = Key::Reader(claim.consumer);
                    stream.cursors.entry(key).or_insert_with(|| {
                        let start = queue.seek(terms.start.unwrap_or(Start::Next), context);
                        context.effects.push(Effect::Notify(claim.consumer, Notice::Position(offset_of(start))));
                        Cursor::new(terms.filter.clone(), start)
                    });
                    key
                }
            };
            let cursor = stream.wake(key).expect("it was just found or made");
            cursor.admit(claim, terms.manner)?;
            stream.members.insert(claim.consumer, key);
            stream.touch(key);
            Ok(())
        });
        joined.unwrap_or(Ok(()))
    }

    pub(super) fn leave(&mut self, consumer: ConsumerId) {
        self.with_stream(|_, stream| {
            let Some(&key) = stream.members.get(&consumer) else { return };
            if stream.wake(key).is_some_and(|cursor| cursor.consumers.cancel(consumer)) {
                stream.touch(key);
            }
            stream.tidy(consumer);
        });
    }

    /// A stream that is a work queue gives single messages to its default group.
    pub(super) fn get_from_stream(&mut self, consumer: ConsumerId, context: &mut Context) {
        self.with_stream(|queue, stream| {
            let Ok(number) = queue.find_or_found(stream, super::DEFAULT_GROUP, &Terms::default(), context) else {
                return context.effects.push(Effect::Notify(consumer, Notice::Drained(1)));
            };
            stream.wake(Key::Group(number)).into_iter().for_each(|cursor| cursor.consumers.get(consumer));
            if stream.members.insert(consumer, Key::Group(number)).is_none() {
                stream.getters.push(consumer);
            }
        });
    }

    /// An ack or a reject that names its `group` counts even if a failover has taken the messages back since.
    pub fn settle_in_stream(
        &mut self,
        consumer: ConsumerId,
        group: Option<GroupNumber>,
        ids: Range<MessageId>,
        outcome: Outcome,
        context: &Context,
    ) {
        self.with_stream(|queue, stream| {
            let Some(key) = group.map(Key::Group).or(stream.members.get(&consumer).copied()) else { return };
            let Some(cursor) = stream.wake(key) else { return };
            let (others, changed) = cursor.settle(consumer, ids, outcome);
            if changed {
                stream.touch(key);
                queue.note_progress(stream, context);
            }
            others.into_iter().chain([consumer]).for_each(|holder| stream.tidy(holder));
        });
    }

    /// A work queue shows what its slowest group has yet to do, if some group takes every message.
    pub(super) fn count_stream(&self, stream: &Stream, status: &mut Status) {
        status.consumers = stream.cursors.values().map(|cursor| cursor.consumers.count()).sum();
        if self.config.is_work_queue() && stream.groups().any(|(_, cursor, _)| cursor.filter.takes_all()) {
            let backlogs = stream.groups().map(|(_, cursor, _)| (cursor.backlog(&self.span()), cursor.held));
            let (ready, held) = backlogs.max_by_key(|(ready, held)| ready + held).unwrap_or_default();
            (status.ready, status.unacknowledged) = (ready.min(status.ready), held);
        }
    }
}
