//! A queue, as a pure state machine: it knows nothing of sockets, disks or clocks.
//!
//! The shard changes it through its methods, calls [`Queue::dispatch`], and carries out the [`Effect`]s. It
//! journals what [`Queue::take_changes`] hands over, and reports back as each [`Receipt`] makes progress.
//!
//! Messages are never handled singly. They have consecutive ids, lie in [`run::Run`]s, and move between "ready"
//! and "held by a consumer" as ranges of ids.

mod arguments;
mod config;
mod consumers;
mod dispatch;
mod lane;
mod paging;
mod records;
mod run;

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use arguments::{ConsumerArguments, check_equivalent, parse_expiration};
pub use config::{Config, Overflow, QueueType, Retry};
use consumers::{Claim, Consumers};
pub use consumers::{Flow, InUse, Subscription, WINDOW_BYTES};
use lane::Lane;
pub use records::{Change, QueueRecord, Receipt};
use run::Run;
pub use run::{Medium, RunRecord};

use crate::ids::ConsumerId;
use crate::message::{Chunk, ChunkId};

/// A lane in the top byte and a sequence number below it, so that ids sort in the order of delivery.
pub type MessageId = u64;

/// A duration, or a time since the Unix epoch.
pub type Millis = u64;

/// Small appends share a chunk up to this size. Each one copies it, so it stays small.
const SHARED_CHUNK_BYTES: usize = 16 << 10;

/// What the shard tells a queue about its surroundings, and collects from it.
#[derive(Debug, Default)]
pub struct Context {
    /// The shard stores durable queues.
    pub has_journal: bool,
    /// With one voter no other leader can exist, so a message may be delivered before it is on disk.
    pub sole_voter: bool,
    /// The node's messages take more memory than they should.
    pub short_of_memory: bool,
    pub effects: Vec<Effect>,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Notify(ConsumerId, Notice),
    /// Answer with [`Queue::runs_loaded`], before anything else changes the queue.
    LoadRuns(Range<MessageId>),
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
    /// The queue has ended the subscription.
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub chunk: Chunk,
    pub indexes: Range<u32>,
    pub first: MessageId,
    pub redelivered: bool,
    /// The messages are on disk, so their ids mean the same after a restart or failover.
    pub committed: bool,
    /// The messages that are still ready after these.
    pub remaining: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ack,
    Requeue,
    Reject,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub ready: u64,
    pub unacknowledged: u64,
    pub consumers: u32,
}

/// Messages to append, all alike in what the queue needs to know of them.
#[derive(Debug, Clone)]
pub struct Arrival {
    pub chunk: Chunk,
    pub id: ChunkId,
    pub priority: u8,
    pub durable: bool,
    /// Other queues of the shard get the same chunk.
    pub shared: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    messages: u64,
    body_bytes: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.body_bytes += other.body_bytes;
    }
}

impl std::ops::SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        self.messages -= other.messages;
        self.body_bytes -= other.body_bytes;
    }
}

#[derive(Debug, Default)]
pub struct Queue {
    config: Config,
    /// The runs that are in memory, by the id after their last. The others are on disk.
    runs: BTreeMap<MessageId, Run>,
    /// Exact where `runs` has the run. Elsewhere it may also cover settled messages, until their page is loaded.
    ready: RangeSet<MessageId>,
    /// Ids whose runs are still on disk, although their messages are gone.
    purged: RangeSet<MessageId>,
    lanes: SmallVec<[Lane; 1]>,
    consumers: Consumers,
    ready_tally: Tally,
    held: u64,
    /// What a restart would find.
    durable_tally: Tally,
    cache: paging::Cache,
    unsaved: records::Unsaved,
    destroyed: bool,
}

impl Queue {
    pub fn new(config: Config) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn reconfigure(&mut self, config: Config) {
        self.config = config;
    }

    pub fn status(&self) -> Status {
        Status { ready: self.ready_tally.messages, unacknowledged: self.held, consumers: self.consumers.count() }
    }

    /// Returns whether the messages are bound for the disk.
    pub fn append(&mut self, arrival: Arrival, context: &Context) -> bool {
        let count = arrival.chunk.count();
        let tally = Tally { messages: count.into(), body_bytes: arrival.chunk.body_bytes(0..count).into() };
        let ids = self.lane_for(arrival.priority).extend(count);
        self.ready.insert(ids.clone());
        self.ready_tally += tally;
        if arrival.durable {
            self.durable_tally += tally;
            self.unsaved.start_journalling();
        }
        let open = self.runs.get(&ids.start).is_some_and(|last| last.can_take(&arrival, SHARED_CHUNK_BYTES));
        let mut run = match open.then(|| self.remove_run(ids.start)) {
            Some(last) => last.extended(&arrival.chunk, tally),
            None => Run::new(ids.start, arrival, tally),
        };
        if run.medium == Medium::Memory && self.cache.is_full(self.consumers.count(), context) {
            run.medium = Medium::Scratch;
        }
        let for_disk = run.medium != Medium::Memory;
        self.unsaved.touch(&mut run);
        self.insert_run(run);
        for_disk
    }

    /// Registers a consumer, which gets nothing before [`Self::open`]. Returns whether that must wait for the
    /// journal, so that the next leader cannot give the same claim to another.
    pub fn subscribe(
        &mut self,
        consumer: ConsumerId,
        subscription: Subscription,
        context: &Context,
    ) -> Result<bool, InUse> {
        let claim = Claim { consumer, priority: subscription.priority, exclusive: subscription.exclusive };
        self.consumers.subscribe(claim, self.config.single_active_consumer)?;
        let claimed = context.has_journal && self.has_claims();
        if claimed {
            self.unsaved.start_journalling();
        }
        Ok(claimed)
    }

    pub fn open(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.consumers.open(consumer, subscription);
    }

    /// Requeues what a consumer holds, and gives it no more until it is opened again.
    pub fn suspend(&mut self, consumer: ConsumerId) {
        self.settle(consumer, 0..MessageId::MAX, Outcome::Requeue);
        self.consumers.suspend(consumer);
    }

    /// Whether it matters who the consumers are, and not only that messages reach one.
    fn has_claims(&self) -> bool {
        self.config.single_active_consumer || self.config.auto_delete || self.consumers.has_exclusive()
    }

    /// Asks for one message. The answer is a delivery, or [`Notice::Drained`] with one unused.
    pub fn get(&mut self, consumer: ConsumerId) {
        self.consumers.get(consumer);
    }

    pub fn flow(&mut self, consumer: ConsumerId, flow: Flow) {
        self.consumers.flow(consumer, flow);
    }

    /// Ends deliveries to a consumer, which keeps what it holds. Returns whether it was the last one.
    pub fn cancel(&mut self, consumer: ConsumerId) -> bool {
        let (claimed, subscribed) = (self.has_claims(), self.consumers.cancel(consumer));
        if claimed && subscribed {
            self.unsaved.touch_record();
        }
        subscribed && self.consumers.count() == 0
    }

    /// Ids that the consumer does not hold are passed over: a failover may have requeued them.
    pub fn settle(&mut self, consumer: ConsumerId, ids: Range<MessageId>, outcome: Outcome) {
        for mut ids in self.consumers.take_held(consumer, ids) {
            while !ids.is_empty() {
                let run = run_at(&mut self.runs, ids.start).expect("a run with held messages is in memory");
                let part = ids.start..ids.end.min(run.end());
                ids.start = part.end;
                run.held -= (part.end - part.start) as u32;
                self.held -= part.end - part.start;
                if outcome == Outcome::Requeue {
                    self.ready_tally += run.tally(&part);
                    self.ready.insert(part);
                } else {
                    self.discard(part);
                }
            }
        }
    }

    /// Cancels a consumer and requeues what it holds. Returns whether it was the last one.
    pub fn release(&mut self, consumer: ConsumerId) -> bool {
        self.settle(consumer, 0..MessageId::MAX, Outcome::Requeue);
        self.cancel(consumer)
    }

    /// Everything that is subscribed or holds messages.
    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids()
    }

    /// Drops the ready messages, and returns their number. Those on disk are swept away in the background.
    pub fn purge(&mut self) -> u64 {
        let mut ready = std::mem::take(&mut self.ready);
        let in_memory: Vec<_> = self.runs.values().map(|run| (run.ids(), run.held > 0)).collect();
        for (ids, partly_held) in in_memory {
            if partly_held {
                overlap(&ready, &ids).for_each(|part| self.discard(part));
            } else {
                let run = self.remove_run(ids.end);
                self.unsaved.forget(&run);
            }
            ready.remove(ids);
        }
        self.purged.extend(ready);
        self.durable_tally = Tally::default();
        for run in self.runs.values().filter(|run| run.medium == Medium::Journal) {
            self.durable_tally += run.record.live;
        }
        self.unsaved.touch_record();
        std::mem::take(&mut self.ready_tally).messages
    }

    /// Cancels every consumer and drops every message. The queue is finished once [`Self::is_gone`].
    pub fn destroy(&mut self, context: &mut Context) {
        for consumer in self.consumers().collect::<Vec<_>>() {
            context.effects.push(Effect::Notify(consumer, Notice::Cancelled));
            self.release(consumer);
        }
        self.purge();
        self.destroyed = true;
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

    /// Settles messages of one run that are neither ready nor held any more.
    fn discard(&mut self, ids: Range<MessageId>) {
        let run = run_at(&mut self.runs, ids.start).expect("the caller found the run");
        let tally = run.settle(&ids);
        if run.medium == Medium::Journal {
            self.durable_tally -= tally;
            self.unsaved.touch_record();
        }
        if run.record.live.messages > 0 {
            self.unsaved.touch(run);
        } else {
            let end = run.end();
            let run = self.remove_run(end);
            self.unsaved.forget(&run);
        }
    }

    fn insert_run(&mut self, run: Run) {
        self.cache.resident += run.weight();
        self.runs.insert(run.end(), run);
    }

    fn remove_run(&mut self, end: MessageId) -> Run {
        let run = self.runs.remove(&end).expect("the caller found the run");
        self.cache.resident -= run.weight();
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
