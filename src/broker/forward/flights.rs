//! The messages of a spool that shards have been sent, and have not confirmed yet.

use std::collections::BTreeMap;
use std::time::Duration;

use rangemap::RangeSet;
use tokio::time::Instant;

use crate::ids::ShardId;
use crate::queue::{MessageId, Shards};
use crate::shard::Forwarded;

/// A shard that takes longer is sent nothing more until it has answered, and no longer holds up the others.
const PATIENCE: Duration = Duration::from_millis(250);

/// What messages have in common that are reported together.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Course {
    /// The shards that must store them first.
    pub awaited: Shards,
    /// The shards that are late, and so get them another time.
    pub owed: Shards,
    pub held: bool,
}

#[derive(Default)]
pub struct Flights {
    /// By the number of their round, with the time when they left.
    rounds: BTreeMap<u64, (Instant, Vec<(Course, Forwarded)>)>,
    next: u64,
    /// The rounds before this one are late.
    first_in_time: u64,
    /// How many late groups wait for each shard.
    late: BTreeMap<ShardId, usize>,
}

impl Flights {
    /// Returns the number of the round. Groups that wait for no shard are `done` at once.
    pub fn begin(&mut self, groups: BTreeMap<Course, Forwarded>, done: impl FnMut(Forwarded)) -> u64 {
        let (finished, waiting): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|(course, _)| course.awaited.is_empty());
        finished.into_iter().map(|(_, forwarded)| forwarded).for_each(done);
        self.next += 1;
        self.rounds.extend((!waiting.is_empty()).then(|| (self.next, (Instant::now(), waiting))));
        self.next
    }

    /// Returns the groups that are finished now, each with the shards that it is still owed to.
    pub fn stored(&mut self, round: u64, shard: ShardId) -> Vec<(Shards, Forwarded)> {
        let Some((_, groups)) = self.rounds.get_mut(&round) else { return Vec::new() };
        for (course, _) in groups.iter_mut().filter(|(course, _)| course.awaited.contains(&shard)) {
            course.awaited.retain(|other| *other != shard);
            if round < self.first_in_time {
                self.late.entry(shard).and_modify(|groups| *groups -= 1);
            }
        }
        let finished = groups.extract_if(.., |(course, _)| course.awaited.is_empty());
        let finished = finished.map(|(course, forwarded)| (course.owed, forwarded)).collect();
        if groups.is_empty() {
            self.rounds.remove(&round);
        }
        finished
    }

    /// When the oldest round that is not late will be.
    pub fn late_at(&self) -> Option<Instant> {
        self.rounds.range(self.first_in_time..).next().map(|(_, (left, _))| *left + PATIENCE)
    }

    /// Counts that round as late. Returns the report that frees its share of the spool's window.
    pub fn give_up_waiting(&mut self) -> Forwarded {
        let mut freed = Forwarded::default();
        if let Some((number, (_, groups))) = self.rounds.range_mut(self.first_in_time..).next() {
            self.first_in_time = number + 1;
            for (course, forwarded) in groups {
                freed.bytes += std::mem::take(&mut forwarded.bytes);
                course.awaited.iter().for_each(|shard| *self.late.entry(*shard).or_default() += 1);
            }
        }
        freed
    }

    pub fn is_late(&self, shard: ShardId) -> bool {
        self.late.get(&shard).is_some_and(|groups| *groups > 0)
    }

    pub fn ids(&self) -> RangeSet<MessageId> {
        let groups = self.rounds.values().flat_map(|(_, groups)| groups);
        groups.flat_map(|(_, forwarded)| forwarded.ids.iter().cloned()).collect()
    }
}
