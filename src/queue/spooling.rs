//! What a spool does beyond other queues. Its consumer goes through it once, in order. What cannot go yet is passed
//! over: it stays in its place, on disk, and comes again when the spool is rewound.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use smallvec::SmallVec;

use super::{Context, Flow, MessageId, Outcome, Queue};
use crate::ids::{ConsumerId, ShardId};

/// Sorted.
pub type Shards = SmallVec<[ShardId; 2]>;

impl Queue {
    /// Takes messages back without delivering them again, and notes the shards that have them by now.
    pub fn pass_over(&mut self, consumer: ConsumerId, ids: Range<MessageId>, served: &Shards, context: &Context) {
        self.settle_held(consumer, ids.clone(), Outcome::Undo, context);
        let runs = self.runs.range(ids.start + 1..).take_while(|(_, run)| run.record.first < ids.end);
        for end in runs.map(|(end, _)| *end).collect::<Vec<_>>() {
            let run = self.runs.get_mut(&end).expect("the run was just found");
            let indexes = run.indexes(&(ids.start.max(run.record.first)..ids.end.min(end)));
            for index in indexes.filter(|_| !served.is_empty()) {
                let mut all: Shards =
                    run.record.served.get(&index).into_iter().flatten().chain(served).copied().collect();
                all.sort_unstable();
                run.record.served.insert(index..index + 1, all);
                self.unsaved.touch(run);
            }
            // One that is still being written is trimmed later.
            if run.out == 0 && end <= self.floor && (run.is_clean() || self.cache.is_full(0, context)) {
                self.evict(end - 1);
            }
        }
    }

    /// The shards that have the messages of a delivery already, by their indexes.
    pub fn served(&self, id: MessageId) -> RangeMap<u32, Shards> {
        self.runs.range(id + 1..).next().map(|(_, run)| run.record.served.clone()).unwrap_or_default()
    }

    /// Delivers again from an id on. The consumer keeps only what it says.
    pub fn rewind(&mut self, consumer: ConsumerId, to: MessageId, kept: &RangeSet<MessageId>, context: &Context) {
        self.floor = self.floor.min(to);
        for gap in kept.gaps(&(0..MessageId::MAX)) {
            for ids in self.consumers.take_held(consumer, gap) {
                self.floor = self.floor.min(ids.start);
                self.let_go(ids, Outcome::Undo, context);
            }
        }
        self.flow(consumer, Flow::Sent(u32::MAX));
    }
}
