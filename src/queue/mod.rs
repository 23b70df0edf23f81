//! A queue, as a pure state machine: the time, and what it has stored, come with each call in a [`Context`].
//!
//! The shard changes it through its methods, calls [`Queue::dispatch`], and carries out the [`Effect`]s. It
//! journals what [`Queue::take_changes`] hands over, and reports back as each [`Receipt`] makes progress.
//!
//! Messages are never handled singly. They have consecutive ids, lie in [`run::Run`]s, and move between "ready"
//! and "held by a consumer" as ranges of ids.

mod admission;
mod annotations;
mod arguments;
mod back_off;
mod browse;
mod config;
mod consumers;
mod context;
mod death;
mod deduplication;
mod disk;
mod dispatch;
mod expiry;
mod filter;
mod lane;
mod loans;
mod paging;
mod purge;
mod records;
mod run;
mod salvage;
mod selective;
mod selector;
mod settle;
mod spooling;
mod status;
mod stream;
mod subscribing;
mod tally;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use smallvec::SmallVec;

pub use admission::{Admission, Arrival, Sender};
pub use annotations::MAX_ANNOTATION_BYTES;
pub use arguments::{KEEP_ACKNOWLEDGED, MAX_EXPIRY, check_equivalent, parse_expiration};
pub use browse::{Label, Page, Parcel, Selection, Stamp, State};
pub use config::{Config, Overflow, Priorities, QueueType, Retry};
use consumers::{Claim, Consumers};
pub use consumers::{Flow, Subscription, WINDOW_BYTES};
pub use context::{Context, Delivery, Effect, Notice, Source};
pub use deduplication::Seen;
pub use disk::{Disk, VisitDeadline};
pub use expiry::Deadline;
pub use filter::Filter;
use lane::Lane;
pub use lane::{IdText, parse_ids};
pub use records::{Change, QueueRecord, Receipt};
use run::Run;
pub use run::{Medium, RunRecord};
pub use selector::Selector;
pub use settle::Outcome;
pub use spooling::Shards;
pub use status::{DeadLetters, Status};
pub use stream::{Commit, Declined, GroupNumber, GroupRecord, GroupView, MAX_GROUPS, Outline, Positions};
use tally::Tally;
pub use terms::{ConsumerArguments, DEFAULT_GROUP, Manner, Start, Terms};

use crate::ids::{Incarnation, QueueId, VhostId};
use crate::message::Reason;

/// A lane in the top byte and a sequence number below it, so that ids sort in the order of delivery.
pub type MessageId = u64;

/// A duration, or a time since the Unix epoch.
pub type Millis = u64;

/// Small appends share a chunk up to this size. Each one copies it, so it stays small.
const SHARED_CHUNK_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Queue {
    id: QueueId,
    /// Of a spool, which may outlive the queue that it serves.
    pub vhost: Option<VhostId>,
    config: Config,
    /// The runs that are in memory, by the id after their last. The others are on disk.
    runs: BTreeMap<MessageId, Run>,
    /// Exact where `runs` has the run. Elsewhere it may also cover settled messages, until their page is loaded.
    ready: RangeSet<MessageId>,
    /// Ids whose runs are still on disk, although their messages are gone.
    purged: RangeSet<MessageId>,
    lanes: SmallVec<[Lane; 1]>,
    /// A stream has none here.
    consumers: Consumers,
    selective: selective::Selective,
    stream: Option<Box<stream::Stream>>,
    ready_tally: Tally,
    held: u64,
    loans: RangeMap<MessageId, Incarnation>,
    backing_off: back_off::BackingOff,
    /// Back-offs may be overdue, and those messages go first.
    waking: bool,
    /// A spool delivers nothing below this id.
    floor: MessageId,
    /// About how many messages were delivered lately.
    dealt: u64,
    dying: VecDeque<(Range<MessageId>, Reason)>,
    /// The last step left work undone.
    behind: bool,
    /// The same, of filters that look for messages.
    searching: bool,
    stalled: bool,
    /// The messages that have left the head for the first time.
    turns: u64,
    timers: expiry::Timers,
    window: Option<Box<deduplication::Window>>,
    /// What a restart would find.
    durable_tally: Tally,
    cache: paging::Cache,
    unsaved: records::Unsaved,
    destroyed: bool,
}

impl Queue {
    pub fn new(id: QueueId, config: Config) -> Self {
        Self { id, stream: (config.kind == QueueType::Stream).then(Box::default), config, ..Self::default() }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Messages keep the deadlines that they have.
    pub fn reconfigure(&mut self, config: Config, context: &Context) {
        if config.expires != self.config.expires {
            self.renew();
        }
        self.config = config;
        match &mut self.stream {
            Some(stream) => stream.review_by(0),
            None if self.config.kind == QueueType::Stream => self.load_stream(Default::default(), context),
            None => {}
        }
        if context.has_journal && self.has_claims() && self.consumers.count() > 0 {
            self.unsaved.start_journalling();
        }
    }

    /// Returns whether the messages are bound for the disk.
    fn append(&mut self, arrival: Arrival, context: &mut Context) -> bool {
        let ttl = self.config.ttl(arrival.expiration);
        self.stamp(context.now);
        // The clock is rounded down, and nothing may expire early.
        let (_, for_disk) = self.push(arrival, ttl.map(|ttl| context.now + ttl + u64::from(ttl > 0)), context);
        // At once, so that a consumer that comes later in the same turn does not get what should be gone.
        if ttl == Some(0) || self.ready_tally.exceeds(self.config.limit()) {
            self.behind = false;
            self.dispatch(context);
        }
        for_disk
    }

    /// Returns the ids of the messages, and whether they are bound for the disk.
    fn push(&mut self, mut arrival: Arrival, deadline: Option<Millis>, context: &Context) -> (Range<MessageId>, bool) {
        if self.is_stream() {
            // Offsets are the ids of one lane, on disk, whatever a backup says.
            (arrival.priority, arrival.durable) = (0, true);
        }
        let count = arrival.chunk.count();
        let tally = Tally::of(&arrival.chunk, 0..count);
        let ids = self.lane_for(arrival.priority).extend(count);
        self.ready.insert(ids.clone());
        self.ready_tally += tally;
        if arrival.durable {
            self.durable_tally += tally;
            self.unsaved.start_journalling();
        }
        let stored_at = self.stream.as_ref().map_or(0, |stream| stream.record.newest);
        let last = self.runs.get(&ids.start).filter(|last| last.record.stored_at == stored_at);
        let open = last.is_some_and(|last| last.can_take(&arrival, deadline, SHARED_CHUNK_BYTES));
        let mut run = match open.then(|| self.remove_run(ids.start)) {
            Some(last) => last.extended(&arrival.chunk, tally),
            None => Run::new(ids.start, arrival, deadline, tally),
        };
        if run.medium == Medium::Memory && self.cache.is_full(self.consumers.count(), context) {
            (run.medium, self.cache.spilled) = (Medium::Scratch, true);
        }
        (run.round, run.record.stored_at) = (Some(self.timers.round), stored_at);
        self.timers.used |= deadline.is_some();
        let for_disk = run.medium != Medium::Memory;
        self.unsaved.touch(&mut run);
        self.insert_run(run);
        (ids, for_disk)
    }

    /// Flags everything that the queue holds now as `redelivered`.
    pub fn assume_delivered(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.delivered = lane.next);
        self.selective.forget_fresh();
    }

    fn insert_run(&mut self, run: Run) {
        self.cache.resident += run.weight();
        self.timers.deadlines.extend(run.record.deadline());
        self.runs.insert(run.end(), run);
    }

    fn remove_run(&mut self, end: MessageId) -> Run {
        let run = self.runs.remove(&end).expect("the caller found the run");
        self.cache.resident -= run.weight();
        if let Some(deadline) = run.record.deadline() {
            self.timers.deadlines.remove(&deadline);
        }
        run
    }

    fn lane_for(&mut self, priority: u8) -> &mut Lane {
        let place = self.lanes.binary_search_by_key(&priority, Lane::priority).unwrap_or_else(|place| {
            self.lanes.insert(place, Lane::new(priority));
            place
        });
        &mut self.lanes[place]
    }
}

fn run_at(runs: &mut BTreeMap<MessageId, Run>, id: MessageId) -> Option<&mut Run> {
    runs.range_mut(id + 1..).next().map(|(_, run)| run).filter(|run| run.record.first <= id)
}

/// The parts of `set` that lie within `ids`.
fn overlap(set: &RangeSet<MessageId>, ids: &Range<MessageId>) -> impl Iterator<Item = Range<MessageId>> {
    set.overlapping(ids).map(|part| part.start.max(ids.start)..part.end.min(ids.end))
}
