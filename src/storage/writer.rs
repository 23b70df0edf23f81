//! The group commit: one thread writes whatever is waiting as one batch, with at most one fsync of the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rocksdb::{DB, WriteBatch, WriteOptions};

use super::mark::Mark;
use super::usage::SYNCS;
use super::watchdog::Watchdog;
use super::{Family, Filer, Op, Urgency, damage};

/// How long a lazy write waits for one that it can ride with.
const LINGER: Duration = Duration::from_millis(2);

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Waiting {
    ops: Vec<Op>,
    done: Vec<Callback>,
    /// Anything has been submitted, if only to make the thread look around.
    any: bool,
    urgency: Urgency,
    /// The thread sleeps with no timer, so even a lazy write has to wake it.
    asleep: bool,
}

#[derive(Default)]
pub struct Writer {
    waiting: Mutex<Waiting>,
    wake: Condvar,
    /// Running totals, in bytes.
    pub written: AtomicU64,
    pub freed: [AtomicU64; Family::ALL.len()],
}

impl Writer {
    pub fn start(db: &'static DB, mark: Mark, filer: Filer, watchdog: Arc<Watchdog>) -> std::io::Result<Arc<Self>> {
        let writer = Arc::new(Self::default());
        let shared = writer.clone();
        std::thread::Builder::new().name("writer".into()).spawn(move || shared.run(db, mark, filer, &watchdog))?;
        Ok(writer)
    }

    pub fn submit(&self, ops: Vec<Op>, urgency: Urgency, done: Option<Callback>) {
        let mut waiting = self.waiting.lock();
        waiting.ops.extend(ops);
        waiting.done.extend(done);
        (waiting.any, waiting.urgency) = (true, waiting.urgency.max(urgency));
        let wake = std::mem::take(&mut waiting.asleep) || urgency > Urgency::Lazy;
        drop(waiting);
        if wake {
            self.wake.notify_one();
        }
    }

    fn take(&self) -> Waiting {
        let mut waiting = self.waiting.lock();
        while waiting.urgency == Urgency::Lazy {
            if self.wake.wait_for(&mut waiting, LINGER).timed_out() {
                if waiting.any {
                    break;
                }
                waiting.asleep = true;
                self.wake.wait(&mut waiting);
            }
        }
        std::mem::take(&mut waiting)
    }

    fn run(&self, db: &DB, mut mark: Mark, mut filer: Filer, watchdog: &Watchdog) {
        let families = Family::ALL.map(|family| family.of(db));
        let [plain, mut synced, mut unlogged] = [(); 3].map(|()| WriteOptions::default());
        synced.set_sync(true);
        unlogged.disable_wal(true);
        // That of the last write to the log. Scratch writes take numbers too, and leave no trace of them.
        let mut sequence = db.latest_sequence_number();
        loop {
            let Waiting { ops, done, urgency, .. } = self.take();
            let bytes = ops.iter().map(Op::size).sum::<usize>() as u64;
            self.written.fetch_add(bytes, Relaxed);
            watchdog.begin(bytes);
            if ops.is_empty() && done.is_empty() {
                filer.rest();
            }
            let (sync, began) = (urgency >= Urgency::Sync || filer.awaits_sync(), std::time::Instant::now());
            let ops = filer.file(ops).unwrap_or_else(|error| super::fail("write", error));
            let [mut logged, mut scratch] = [false, true].map(|scratch| {
                WriteBatch::with_capacity_bytes(ops.iter().filter(|op| op.is_scratch() == scratch).map(Op::size).sum())
            });
            for op in &ops {
                let batch = if op.is_scratch() { &mut scratch } else { &mut logged };
                match op {
                    Op::Put(family, key, value) => batch.put_cf(families[*family as usize], key, value),
                    Op::Delete(family, key) => batch.delete_cf(families[*family as usize], key),
                    Op::DeleteRange(family, start, end) => {
                        // Its size is unknown, so the janitor is told that it is worth a look.
                        self.freed[*family as usize].fetch_add(1 << 40, Relaxed);
                        batch.delete_range_cf(families[*family as usize], start, end)
                    }
                    Op::Free(family, key, bytes) => {
                        batch.delete_cf(families[*family as usize], key);
                        self.freed[*family as usize].fetch_add(*bytes, Relaxed);
                    }
                    Op::Move(..) => unreachable!("the filer has taken it"),
                }
            }
            let mut outcome = match logged.is_empty() {
                true if sync => db.flush_wal(true),
                true => Ok(()),
                false => db.write_opt(logged, if sync { &synced } else { &plain }).map(|()| {
                    sequence = db.latest_sequence_number();
                }),
            };
            SYNCS.add(began.elapsed().as_micros() as u64, sync.into());
            if !scratch.is_empty() {
                outcome = outcome.and_then(|()| db.write_opt(scratch, &unlogged));
            }
            outcome.unwrap_or_else(|error| damage::fail("write", error));
            if sync {
                mark.synced(sequence);
                filer.synced();
            }
            done.into_iter().for_each(|done| done());
            mark.follow_manifest();
            watchdog.end();
            if urgency == Urgency::Last {
                return;
            }
        }
    }
}
