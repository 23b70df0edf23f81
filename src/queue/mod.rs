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
mod death;
mod deduplication;
mod disk;
mod dispatch;
mod expiry;
mod filter;
mod lane;
mod loans;
mod paging;
mod records;
mod run;
mod salvage;
mod selective;
mod selector;
mod settle;
mod spooling;
mod stream;
mod tally;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use admission::{Admission, Arrival, Sender};
pub use annotations::MAX_ANNOTATION_BYTES;
pub use arguments::{KEEP_ACKNOWLEDGED, MAX_EXPIRY, check_equivalent, parse_expiration};
pub use browse::{Label, Page, Parcel, Selection, Stamp, State};
pub use config::{Config, Overflow, Priorities, QueueType, Retry};
use consumers::{Claim, Consumers};
pub use consumers::{Flow, Subscription, WINDOW_BYTES};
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
pub use stream::{Commit, Declined, GroupNumber, GroupRecord, GroupView, MAX_GROUPS, Outline, Positions};
use tally::Tally;
pub use terms::{ConsumerArguments, DEFAULT_GROUP, Manner, Start, Terms};

use crate::ids::{ConsumerId, Incarnation, QueueId, VhostId};
use crate::message::{Chunk, ChunkId, Reason};

/// A lane in the top byte and a sequence number below it, so that ids sort in the order of delivery.
pub type MessageId = u64;

/// A duration, or a time since the Unix epoch.
pub type Millis = u64;

/// Small appends share a chunk up to this size. Each one copies it, so it stays small.
const SHARED_CHUNK_BYTES: usize = 16 << 10;

/// What the shard tells a queue about its surroundings, and collects from it.
pub struct Context {
    pub now: Millis,
    pub disk: Box<dyn Disk>,
    pub last_chunk: ChunkId,
    /// The shard stores durable queues.
    pub has_journal: bool,
    /// With one voter no other leader can exist, so a message may be delivered before it is on disk.
    pub sole_voter: bool,
    /// The node's messages take more memory than they should.
    pub short_of_memory: bool,
    pub effects: Vec<Effect>,
}

impl Context {
    pub fn new(disk: Box<dyn Disk>, has_journal: bool, load: u64) -> Self {
        let (last_chunk, effects) = (ChunkId { load, number: 0 }, Vec::new());
        Self { now: 0, disk, last_chunk, has_journal, sole_voter: false, short_of_memory: false, effects }
    }

    pub fn new_chunk_id(&mut self) -> ChunkId {
        self.last_chunk.number += 1;
        self.last_chunk
    }
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Notify(ConsumerId, Notice),
    /// Dead letters for the queue's spool. They must be journalled together with the queue's own changes.
    Forward(Arrival),
    /// Messages for the queue's waiting room.
    Wait(Arrival),
    /// `x-expires` has run out.
    Unused,
    TimedOut {
        consumer: ConsumerId,
        last: bool,
    },
    /// Answer each with [`Queue::chunk_loaded`], at any later time.
    LoadChunks(Vec<(MessageId, Medium, ChunkId)>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Deliver(Delivery),
    /// This many messages wait for a consumer that is [`Flow::Ask`]ing. It must answer with [`Flow::Grant`].
    Offer(u32),
    /// A grant is over, with this much of it unused.
    Drained(u32),
    /// The drain with this number is over.
    Spent(u32),
    /// The queue refuses publishes when it is full, so it wants to hear of every change in [`Flow::Room`].
    Watch,
    /// The offset at which a consumer of a stream begins, unless it is in a group.
    Position(u64),
    /// The queue has ended the subscription.
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub chunk: Chunk,
    pub indexes: Range<u32>,
    pub first: MessageId,
    pub source: Source,
    pub sender: Sender,
    pub redelivered: bool,
    /// How often consumers have failed with each, in a queue that counts returns.
    pub failures: u32,
    /// The messages are on disk, so their ids mean the same after a restart or failover.
    pub committed: bool,
    /// The messages that are still ready after these.
    pub remaining: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Queue,
    Stream,
    /// Whoever settles these must name the group, since a new leader does not know its members yet.
    Group(GroupNumber),
}

impl Delivery {
    /// Of the first message, if they are from a stream. The others follow it.
    #[inline]
    pub fn offset(&self) -> Option<u64> {
        (self.source != Source::Queue).then(|| stream::offset_of(self.first))
    }

    /// Drops the messages of the chunk that are not delivered, before it travels.
    pub fn trim(&mut self) {
        if self.indexes != (0..self.chunk.count()) {
            self.chunk = self.chunk.messages(self.indexes.clone()).collect();
            self.indexes = 0..self.chunk.count();
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacknowledged: u64,
    /// Returned messages that are waiting to be retried.
    pub backing_off: u64,
    pub consumers: u32,
    pub dead_letters: DeadLetters,
}

/// The shard counts these. `dropped` and `cyclic` start at zero under each leader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetters {
    /// Dead letters from the queue that have not been published on yet.
    pub held: u64,
    /// Those that were routed nowhere.
    pub dropped: u64,
    /// Those that would have gone round for ever.
    pub cyclic: u64,
    /// Dead letters and delayed messages for the queue, which wait because it is full.
    pub waiting: u64,
}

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

    pub fn status(&self) -> Status {
        let mut status = Status {
            ready: self.ready_tally.messages,
            ready_bytes: self.ready_tally.body_bytes,
            unacknowledged: self.held,
            backing_off: self.backing_off.count,
            consumers: self.consumers.count(),
            dead_letters: DeadLetters::default(),
        };
        self.stream.iter().for_each(|stream| self.count_stream(stream, &mut status));
        status
    }

    /// The messages that are ready or held.
    pub fn messages(&self) -> u64 {
        self.ready_tally.messages + self.held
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

    /// Registers a consumer, which gets nothing before [`Self::open`]. Returns whether that must wait for the
    /// journal, so that the next leader cannot give the same claim to another.
    pub fn subscribe(
        &mut self,
        consumer: ConsumerId,
        subscription: Subscription,
        terms: &Terms,
        context: &mut Context,
    ) -> Result<bool, Declined> {
        let claim = Claim { consumer, priority: subscription.priority, exclusive: subscription.exclusive };
        if self.is_stream() {
            return self.join(claim, terms, context).map(|()| true);
        }
        self.consumers.subscribe(claim, self.config.single_active_consumer).map_err(|_| Declined::InUse)?;
        if !terms.filter.takes_all() {
            self.consumers.make_selective(consumer);
            self.selective.add(consumer, terms.filter.clone());
        }
        let claimed = context.has_journal && self.has_claims();
        if claimed {
            self.unsaved.start_journalling();
        }
        Ok(claimed)
    }

    pub fn open(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.consumers_with(consumer).open(consumer, subscription);
    }

    /// Those that a consumer takes turns with.
    fn consumers_with(&mut self, consumer: ConsumerId) -> &mut Consumers {
        self.stream.as_mut().and_then(|stream| stream.consumers_with(consumer)).unwrap_or(&mut self.consumers)
    }

    /// Requeues what a consumer holds, and gives it no more until it is opened again.
    pub fn suspend(&mut self, consumer: ConsumerId, context: &Context) {
        self.settle_held(consumer, 0..MessageId::MAX, Outcome::Undo, context);
        match &mut self.stream {
            Some(stream) => stream.suspend(consumer),
            None => self.consumers.suspend(consumer),
        }
    }

    /// Whether it matters who the consumers are, and not only that messages reach one.
    fn has_claims(&self) -> bool {
        let Config { single_active_consumer, auto_delete, expires, .. } = self.config;
        single_active_consumer || auto_delete || expires.is_some() || self.consumers.has_exclusive()
    }

    /// Asks for one message. The answer is a delivery, or [`Notice::Drained`] with one unused.
    pub fn get(&mut self, consumer: ConsumerId, context: &mut Context) {
        self.renew();
        if self.is_stream() { self.get_from_stream(consumer, context) } else { self.consumers.get(consumer) }
    }

    pub fn flow(&mut self, consumer: ConsumerId, flow: Flow) {
        self.consumers_with(consumer).flow(consumer, flow);
    }

    /// Ends deliveries to a consumer, which keeps what it holds. Returns whether it was the last one.
    pub fn cancel(&mut self, consumer: ConsumerId) -> bool {
        self.leave(consumer);
        self.selective.remove(consumer);
        let (claimed, subscribed) = (self.has_claims(), self.consumers.cancel(consumer));
        if claimed && subscribed {
            self.unsaved.touch_record();
        }
        subscribed && self.consumers.count() == 0
    }

    /// Cancels a consumer and requeues what it holds. Returns whether it was the last one.
    pub fn release(&mut self, consumer: ConsumerId, context: &Context) -> bool {
        self.settle_held(consumer, 0..MessageId::MAX, Outcome::Fail, context);
        self.cancel(consumer)
    }

    /// The single active consumer, or that of each group of a stream.
    pub fn active_consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.active().into_iter().chain(self.stream.iter().flat_map(|stream| stream.active_consumers()))
    }

    /// Everything that is subscribed or holds messages.
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids().chain(self.stream.iter().flat_map(|stream| stream.members()))
    }

    /// Drops the ready messages, and returns their number. Those on disk are swept away in the background.
    pub fn purge(&mut self, context: &Context) -> u64 {
        let purged = self.ready_tally.messages + self.backing_off.count;
        let span = if self.backing_off.count > 0 { self.backing_off.span.clone() } else { 0..0 };
        let lanes = self.lanes.iter().map(|lane| lane.ids().start.max(span.start)..lane.next.min(span.end));
        let mut asleep: RangeSet<_> = lanes.filter(|ids| !ids.is_empty()).collect();
        for end in self.runs.keys().copied().collect::<Vec<_>>() {
            let ids = self.runs[&end].ids();
            asleep.remove(ids.clone());
            if self.runs[&end].out == 0 {
                let run = self.remove_run(end);
                self.unsaved.forget(&run);
                self.ready.remove(ids);
            } else {
                self.wake(end, Millis::MAX, context);
                for part in overlap(&self.ready, &ids).collect::<Vec<_>>() {
                    self.take_ready(&part, context);
                    self.discard(part);
                }
            }
        }
        (self.timers.on_disk, self.turns) = (None, 0);
        self.purged.extend(std::mem::take(&mut self.ready).into_iter().chain(asleep));
        self.backing_off = Default::default();
        self.durable_tally = Tally::default();
        for run in self.runs.values().filter(|run| run.is_durable()) {
            self.durable_tally += run.record.live;
        }
        self.unsaved.touch_record();
        self.ready_tally = Tally::default();
        purged
    }

    /// Cancels every consumer and drops every message. The queue is finished once [`Self::is_gone`].
    pub fn destroy(&mut self, context: &mut Context) {
        for consumer in self.consumers().collect::<Vec<_>>() {
            context.effects.push(Effect::Notify(consumer, Notice::Cancelled));
            self.suspend(consumer, context);
            self.cancel(consumer);
        }
        self.stream.iter_mut().for_each(|stream| stream.delete_groups());
        std::mem::take(&mut self.dying).into_iter().for_each(|(ids, _)| self.discard(ids));
        self.purge(context);
        self.destroyed = true;
        self.forget_old_keys(context);
    }

    /// Flags everything that the queue holds now as `redelivered`.
    pub fn assume_delivered(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.delivered = lane.next);
        self.selective.forget_fresh();
    }

    pub fn is_purging(&self) -> bool {
        !self.purged.is_empty()
    }

    pub fn is_destroyed(&self) -> bool {
        self.destroyed
    }

    pub fn is_gone(&self) -> bool {
        self.destroyed && self.purged.is_empty() && self.unsaved.is_settled()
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
