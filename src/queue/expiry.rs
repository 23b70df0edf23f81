//! Everything that happens because time passes.
//!
//! The messages of a run share one deadline. Memory has the deadlines of the runs in memory; the disk has all of
//! them in order, and is read only when the earliest of the others is due.

use std::collections::BTreeSet;
use std::ops::Bound;

use rangemap::RangeMap;

use super::death::Step;
use super::run::Run;
use super::{Context, Effect, MessageId, Millis, Notice, Outcome, Queue, RunRecord, overlap};
use crate::ids::ConsumerId;
use crate::message::Reason;

/// A time, and the end of the run that expires then, or has messages whose back-off ends then.
pub type Deadline = (Millis, MessageId);

/// How long past its deadline a new message is kept for a consumer that waits for the disk to let it through.
const GRACE: Millis = 1000;
/// Runs are read this long before they expire, so that other threads can fetch the small ones among them: a read
/// for each message is too slow for the shard to wait for.
const LEAD: Millis = if cfg!(test) { 10 } else { 200 };
const SMALL_CHUNK_BYTES: u32 = 4 << 10;
const MAX_RUNS_AHEAD: usize = 4096;
const PAGE_DEADLINES: usize = if cfg!(test) { 3 } else { 128 };

#[derive(Debug, Default)]
pub(super) struct Timers {
    /// Of the runs in memory, unless they are overdue and none of their messages is ready.
    pub deadlines: BTreeSet<Deadline>,
    /// No run that is only on disk has an earlier deadline.
    pub on_disk: Option<Deadline>,
    /// Some run has had a deadline.
    pub used: bool,
    /// Counts the times that consumers have taken all that they could.
    pub round: u64,
    /// When each held message must be settled, where there is a consumer timeout.
    pub timeouts: RangeMap<MessageId, (Millis, ConsumerId)>,
    /// None of `timeouts` is earlier.
    pub next_timeout: Option<Millis>,
    pub unused_since: Option<Millis>,
}

pub(super) fn lower<T: Ord + Copy>(bound: &mut Option<T>, value: T) {
    *bound = Some(bound.map_or(value, |bound| bound.min(value)));
}

impl Timers {
    /// A message that consumers have not yet had the chance to take is spared, so that a zero TTL reaches them.
    pub fn has_expired(&self, run: &Run, now: Millis) -> bool {
        let grace = if run.round == Some(self.round) { GRACE } else { 0 };
        run.record.deadline.is_some_and(|deadline| deadline + grace <= now)
    }
}

/// Whether a run is worth its memory, because it would soon be read again to expire.
pub(super) fn is_imminent(run: &Run, now: Millis) -> bool {
    run.record.chunk_size <= SMALL_CHUNK_BYTES && run.record.deadline.is_some_and(|deadline| deadline <= now + 2 * LEAD)
}

impl Queue {
    /// When to call [`Self::dispatch`] if nothing else happens. It may be past, and it may be too early.
    pub fn alarm(&self) -> Option<Millis> {
        let timers = &self.timers;
        let on_disk = timers.on_disk.map(|(time, _)| time.saturating_sub(LEAD));
        let deadlines = timers.deadlines.first().map(|(time, _)| *time).into_iter().chain(on_disk);
        let unused = timers.unused_since.zip(self.config.expires).map(|(since, expires)| since + expires + 1);
        let (unfinished, retention) = (self.behind || self.searching, self.stream.as_ref().and_then(|it| it.alarm()));
        let others = [unfinished.then_some(0), unused, timers.next_timeout, self.keys_expire(), retention];
        deadlines.chain(others.into_iter().flatten()).min().filter(|_| !self.destroyed)
    }

    /// Puts off `x-expires`.
    pub fn renew(&mut self) {
        self.timers.unused_since = None;
    }

    pub(super) fn expire_if_unused(&mut self, context: &mut Context) {
        let Some(expires) = self.config.expires.filter(|_| self.consumers.count() == 0 && !self.destroyed) else {
            return self.renew();
        };
        let since = self.timers.unused_since.get_or_insert(context.now);
        if *since + expires < context.now {
            *since = context.now;
            context.effects.push(Effect::Unused);
        }
    }

    pub(super) fn expire(&mut self, step: &mut Step, context: &mut Context) {
        let (now, mut after) = (context.now, Bound::Unbounded);
        loop {
            let in_memory = self.timers.deadlines.range((after, Bound::Unbounded)).next().copied();
            let next = in_memory.into_iter().chain(self.timers.on_disk).min();
            let Some(deadline @ (_, end)) = next.filter(|(time, _)| *time <= now) else { return };
            if self.timers.on_disk == next {
                if !step.proceed() {
                    return;
                }
                self.load_expiring(deadline, now, context);
            } else if let RunRecord { wakes: Some(_), deadline: expires, .. } = self.runs[&end].record {
                if !step.proceed() {
                    return;
                }
                self.wake(end, if expires.is_some_and(|time| time <= now) { Millis::MAX } else { now }, context);
            } else if !self.timers.has_expired(&self.runs[&end], now) {
                after = Bound::Excluded(deadline);
            } else if step.proceed() {
                self.timers.deadlines.remove(&deadline);
                for ids in overlap(&self.ready, &self.runs[&end].ids()).collect::<Vec<_>>() {
                    self.take_ready(&ids, context);
                    self.bury(ids, Reason::Expired, step, context);
                }
            } else {
                return;
            }
        }
    }

    pub(super) fn read_ahead_of_expiry(&mut self, context: &mut Context) {
        let until = context.now + 2 * LEAD;
        if let Some(from) = self.timers.on_disk.filter(|(time, _)| *time <= context.now + LEAD && !self.behind)
            && self.timers.deadlines.range(..(until, 0)).nth(MAX_RUNS_AHEAD).is_none()
        {
            self.load_expiring(from, until, context);
        }
    }

    /// Loads a page of the runs that expire by a time.
    fn load_expiring(&mut self, from: Deadline, until: Millis, context: &mut Context) {
        let (mut page, mut chunks) = (Vec::new(), Vec::new());
        for medium in self.media(context) {
            let full = page.len() + PAGE_DEADLINES;
            context.disk.deadlines(self.id, medium, from, &mut |deadline, record| {
                page.push((deadline, medium, record));
                deadline.0 <= until && page.len() <= full
            });
        }
        page.sort_unstable_by_key(|(deadline, ..)| *deadline);
        let due = page.partition_point(|((time, _), ..)| *time <= until).min(PAGE_DEADLINES);
        self.timers.on_disk = page.get(due).map(|(deadline, ..)| *deadline);
        for ((time, end), medium, record) in page.into_iter().take(due) {
            if !self.runs.contains_key(&end)
                && let Some(record) = record.or_else(|| context.disk.run(self.id, medium, end))
            {
                let mut run = Run::stored(record, medium);
                run.loading = time > context.now && self.writes_letters() && is_imminent(&run, context.now);
                chunks.extend(run.loading.then_some((run.record.first, medium, run.record.chunk)));
                self.adopt(run);
            }
        }
        context.effects.extend((!chunks.is_empty()).then_some(Effect::LoadChunks(chunks)));
    }

    /// Cancels the consumers that have held a message for too long.
    pub(super) fn time_out(&mut self, context: &mut Context) {
        if self.timers.next_timeout.is_none_or(|next| next > context.now) {
            return;
        }
        let late: BTreeSet<_> =
            self.timeouts().filter(|(time, _)| *time <= context.now).map(|(_, late)| late).collect();
        for consumer in late {
            if self.consumers_with(consumer).is_subscribed(consumer) {
                context.effects.push(Effect::Notify(consumer, Notice::Cancelled));
            }
            self.settle_held(consumer, 0..MessageId::MAX, Outcome::Fail, context);
            let last = self.cancel(consumer);
            context.effects.push(Effect::TimedOut { consumer, last });
        }
        self.timers.next_timeout = self.timeouts().map(|(time, _)| time).min();
    }

    fn timeouts(&self) -> impl Iterator<Item = (Millis, ConsumerId)> {
        let own = self.timers.timeouts.iter().map(|(_, timeout)| *timeout);
        own.chain(self.stream.iter().flat_map(|stream| stream.timeouts()))
    }
}
