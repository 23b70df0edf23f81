//! Reading messages without delivering them, and putting back what was read.

use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::lane::priority_of;
use super::parse_expiration;
use super::run::{Data, Returns, Run};
use super::stream::offset_of;
use super::{Arrival, Config, Context, MessageId, Millis, Queue, QueueType, Sender, overlap, run_at};
use crate::ids::ConsumerId;
use crate::message::Chunk;

/// The work of one page, in bytes read. The shard waits for it, so it takes a few milliseconds at most.
const PAGE_BYTES: usize = if cfg!(test) { 64 << 10 } else { 2 << 20 };
const RUN_COST: usize = 256;
const READ_COST: usize = 4 << 10;
const SEEK_COST: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Ready,
    Unacknowledged,
    BackingOff,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selection {
    pub ids: RangeSet<MessageId>,
    /// `None` for any.
    pub state: Option<State>,
    pub most: u32,
}

/// What a queue knows of a message beyond its bytes. Backups hold it, so a change needs a new format of theirs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub priority: u8,
    pub sender: Sender,
    pub durable: bool,
    pub blind: bool,
    pub redelivered: bool,
    pub deadline: Option<Millis>,
    pub returns: u32,
    pub failures: u32,
    pub stamp: Option<Stamp>,
    /// The messages come from another broker. Their priority and deadline follow from their properties, as at a publish.
    pub is_new: bool,
}

/// The place in a stream of the first of some messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub offset: u64,
    pub stored_at: Millis,
}

/// Messages with consecutive ids, all alike.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub first: MessageId,
    pub chunk: Chunk,
    pub label: Label,
    pub state: State,
    /// When their back-off ends.
    pub not_before: Millis,
}

impl Parcel {
    pub fn ids(&self) -> Range<MessageId> {
        self.first..self.first + u64::from(self.chunk.count())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// In the order of delivery. There may be none although more are to come.
    pub parcels: Vec<Parcel>,
    /// What is left of the selection. It has no id that the queue has yet to give out, so paging comes to an end.
    pub rest: RangeSet<MessageId>,
}

impl Selection {
    pub fn everything() -> RangeSet<MessageId> {
        std::iter::once(0..MessageId::MAX).collect()
    }
}

struct Reading {
    page: Page,
    state: Option<State>,
    room: u64,
    cost: usize,
}

impl Reading {
    fn next(&self) -> Option<MessageId> {
        self.page.rest.first().map(|ids| ids.start).filter(|_| self.room > 0 && self.cost < PAGE_BYTES)
    }

    fn skip_to(&mut self, id: MessageId) {
        if id > 0 {
            self.page.rest.remove(0..id);
        }
    }
}

impl Queue {
    /// Leaves the queue as it is, its memory included.
    pub fn browse(&self, Selection { ids, state, most }: &Selection, context: &Context) -> Page {
        let lanes: RangeSet<_> = self.lanes.iter().map(|lane| lane.ids()).filter(|ids| !ids.is_empty()).collect();
        let page = Page { parcels: Vec::new(), rest: ids.intersection(&lanes).collect() };
        let mut reading = Reading { page, state: *state, room: (*most).into(), cost: 0 };
        while let Some(from) = reading.next() {
            let candidate = self.first_candidate(from, *state);
            if candidate > from {
                reading.skip_to(candidate);
            } else if let Some(run) =
                self.runs.range(from + 1..).map(|(_, run)| run).next().filter(|run| run.record.first <= from)
            {
                self.read_run(run, true, &mut reading, context);
            } else {
                let (runs, searched) = self.stored_runs(self.gap_from(from), context);
                reading.cost += SEEK_COST;
                for run in runs.iter().filter(|run| self.is_live(run)) {
                    self.read_run(run, false, &mut reading, context);
                }
                if reading.next().is_some() {
                    reading.skip_to(searched.end);
                }
            }
        }
        if let Some(from) = reading.page.rest.first().map(|ids| ids.start) {
            reading.skip_to(self.first_candidate(from, *state));
        }
        reading.page
    }

    /// No message between `from` and this id is in that state.
    fn first_candidate(&self, from: MessageId, state: Option<State>) -> MessageId {
        let wanted = |each| state.is_none_or(|state| state == each);
        let ready = self.ready.overlapping(from..MessageId::MAX).next().map(|ids| ids.start);
        let out = self.runs.range(from + 1..).next().map(|(_, run)| run.record.first);
        let span = &self.backing_off.span;
        let candidates = [
            ready.filter(|_| wanted(State::Ready) && self.ready_tally.messages > 0),
            out.filter(|_| wanted(State::Unacknowledged) && (self.held > 0 || self.has_dying())),
            (wanted(State::BackingOff) && self.backing_off.count > 0 && from < span.end).then_some(span.start),
        ];
        candidates.into_iter().flatten().min().map_or(MessageId::MAX, |first| first.max(from))
    }

    fn read_run(&self, run: &Run, in_memory: bool, reading: &mut Reading, context: &Context) {
        let record = &run.record;
        let lane = self.lanes.iter().find(|lane| lane.priority() == priority_of(record.first)).expect("ids have lanes");
        let mut chunk = run.chunk().cloned();
        while reading.next().is_some() {
            let Some(selected) = overlap(&reading.page.rest, &run.ids()).next() else {
                reading.cost += RUN_COST;
                return reading.skip_to(run.end());
            };
            let Some(live) = record.settled.gaps(&run.indexes(&selected)).next() else {
                reading.skip_to(selected.end);
                continue;
            };
            let mut ids = record.ids_of(&live);
            let returns = run.returns(&mut ids);
            let redelivered = self.selective.were_delivered(&mut ids, lane.delivered);
            let ready = overlap(&self.ready, &ids).next();
            let (state, end) = match ready {
                _ if returns.not_before > 0 => (State::BackingOff, ids.end),
                _ if !in_memory => (State::Ready, ids.end),
                Some(ready) if ready.start == ids.start => (State::Ready, ready.end),
                _ => (State::Unacknowledged, ready.map_or(ids.end, |ready| ready.start)),
            };
            ids.end = end;
            if reading.state.is_none_or(|wanted| wanted == state) {
                ids.end = ids.end.min(ids.start + reading.room);
                reading.room -= ids.end - ids.start;
                let whole = chunk.get_or_insert_with(|| {
                    reading.cost += READ_COST.max(record.chunk_size as usize);
                    context.disk.chunk(run.medium, record.chunk)
                });
                let chunk = record.annotated(whole, &run.indexes(&ids)).unwrap_or_else(|| {
                    if ids == run.ids() { whole.clone() } else { whole.messages(run.indexes(&ids)).collect() }
                });
                reading.cost += chunk.size() + RUN_COST;
                let label = Label {
                    priority: lane.priority(),
                    sender: record.sender,
                    durable: run.is_durable(),
                    blind: record.blind,
                    redelivered,
                    deadline: record.deadline,
                    returns: returns.count,
                    failures: returns.failures,
                    is_new: false,
                    stamp: (self.config.kind == QueueType::Stream)
                        .then(|| Stamp { offset: offset_of(ids.start), stored_at: record.stored_at }),
                };
                reading.page.parcels.push(Parcel {
                    first: ids.start,
                    chunk,
                    label,
                    state,
                    not_before: returns.not_before,
                });
            }
            reading.skip_to(ids.end);
        }
    }

    /// Keeps the ready messages of a page from consumers, until the holder settles them or is suspended.
    pub fn reserve(&mut self, holder: ConsumerId, page: &Page, context: &Context) {
        for parcel in page.parcels.iter().filter(|parcel| parcel.state == State::Ready) {
            self.first_ready(parcel.first, context);
            self.hold(holder, parcel.ids(), context);
        }
    }

    /// A copy that can only be browsed, together with the disk as it is now.
    pub fn frozen(&self) -> Self {
        let runs = self.runs.iter().map(|(end, run)| {
            let mut copy = Run::stored(run.record.clone(), run.medium);
            copy.data = run.chunk().filter(|_| !run.is_clean()).cloned().map_or(Data::OnDisk, Data::Loaded);
            (*end, copy)
        });
        let mut frozen = Self {
            vhost: self.vhost,
            runs: runs.collect(),
            ready: self.ready.clone(),
            purged: self.purged.clone(),
            lanes: self.lanes.clone(),
            ready_tally: self.ready_tally,
            held: self.held,
            backing_off: self.backing_off.clone(),
            dying: self.dying.clone(),
            config: Config { kind: self.config.kind, ..Config::default() },
            ..Self::new(self.id, Config::default())
        };
        (frozen.cache.spilled, frozen.unsaved.ghosts) = (self.cache.spilled, self.unsaved.ghosts.clone());
        frozen
    }

    /// Every message that the queue has, whatever its state.
    pub fn stored_messages(&self) -> u64 {
        self.messages() + self.backing_off.count + self.dying.iter().map(|(ids, _)| ids.end - ids.start).sum::<u64>()
    }

    /// Appends messages as they were, whether or not the queue would admit them now. They are ready.
    pub fn restore(&mut self, chunk: Chunk, mut label: Label, context: &mut Context) {
        if self.is_stream() {
            let Stamp { offset, stored_at } = label.stamp.unwrap_or(Stamp { offset: 0, stored_at: context.now });
            self.skip_to(offset);
            self.stamp(stored_at.min(context.now));
            label = Label { sender: label.sender, durable: true, blind: label.blind, ..Label::default() };
        }
        if label.is_new {
            let own = chunk.all().next().and_then(|first| parse_expiration(first.read_properties().expiration?).ok());
            label.deadline = self.config.ttl(own).map(|ttl| context.now + ttl + 1);
        }
        let Label { priority, sender, durable, blind, redelivered, deadline, returns: count, failures, .. } = label;
        let arrival = Arrival { priority, sender, blind, ..Arrival::new(chunk, durable, context) };
        let (ids, _) = self.push(arrival, deadline, context);
        if count > 0 {
            let run = run_at(&mut self.runs, ids.start).expect("the run was just made");
            run.record.returns.insert(run.indexes(&ids), Returns { count, failures, not_before: 0 });
        }
        if redelivered {
            self.lane_for(priority).delivered = ids.end;
        }
    }
}
