//! A queue's record, made anew from the runs that a damaged disk still has.

use std::collections::BTreeMap;

use super::back_off::BackingOff;
use super::lane::{LaneRecord, first_id, priority_of};
use super::run::Run;
use super::{Arrival, MessageId, QueueRecord, RunRecord, Sender, Tally};
use crate::message::{Chunk, ChunkId};

impl QueueRecord {
    pub fn messages(&self) -> u64 {
        self.live.messages
    }

    /// Keeps those of the sorted `runs` that can be delivered. Also returns how many messages are known to be lost.
    pub fn salvage(
        old: Option<Self>,
        runs: &mut Vec<RunRecord>,
        has_chunk: impl Fn(ChunkId) -> bool,
        has_seen: impl Fn(u64) -> bool,
    ) -> (Self, u64) {
        let (old, mut end) = (old.unwrap_or_default(), 0);
        runs.retain(|run| {
            let keep = run.first >= end && has_chunk(run.chunk) && !old.purged.overlaps(&(run.first..run.end()));
            end = if keep { run.end() } else { end };
            keep
        });
        let (mut lanes, mut live, mut asleep) = (BTreeMap::new(), Tally::default(), Tally::default());
        for run in &*runs {
            // What was delivered is not known, so all of it is flagged.
            let lane = lanes.entry(priority_of(run.first)).or_insert(LaneRecord { head: run.first, next: 0, mark: 0 });
            (lane.next, lane.mark) = (run.end(), run.end());
            live += run.live;
            asleep += run.asleep;
        }
        // A stream must not give the offsets of lost messages to others.
        for was in old.lanes.iter().filter(|_| old.stream.is_some()) {
            let lane = lanes.entry(priority_of(was.next)).or_insert(LaneRecord { head: was.next, ..*was });
            lane.next = lane.next.max(was.next);
        }
        let span = runs.first().map_or(0, |run| run.first)..end;
        let record = Self {
            lanes: lanes.into_values().collect(),
            live,
            has_deadlines: runs.iter().any(|run| run.deadline().is_some()),
            backing_off: BackingOff { count: asleep.messages, durable: asleep, span },
            seen: if old.seen.clone().all(has_seen) { old.seen } else { old.seen.end..old.seen.end },
            vhost: old.vhost,
            stream: old.stream,
            ..Self::default()
        };
        (record, old.live.saturating_sub(live).messages)
    }
}

impl RunRecord {
    /// For a chunk whose own run is lost. It follows the run that ends at `after`.
    pub fn of_stray(after: Option<MessageId>, id: ChunkId, chunk: Chunk) -> Self {
        // It may have a `BCC`.
        let (live, sender, first) = (Tally::of(&chunk, 0..chunk.count()), Sender::Client, after.unwrap_or(first_id(0)));
        let arrival =
            Arrival { chunk, id, priority: 0, durable: true, expiration: None, sender, shared: false, blind: true };
        Run::new(first, arrival, None, live).record
    }
}
