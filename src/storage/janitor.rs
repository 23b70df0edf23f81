//! Gives disk space back. RocksDB compacts only when writes push it to, and a drained queue writes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, Error};

use super::writer::Writer;
use super::{Family, Urgency};

const PERIOD: Duration = Duration::from_secs(2);
/// Less than this is not worth a pass.
const SLACK_BYTES: u64 = 16 << 20;
/// A node that writes less than this in a period counts as idle.
const IDLE_BYTES: u64 = 1 << 20;

pub fn start(db: &'static DB, writer: Arc<Writer>) -> std::io::Result<()> {
    let run = move || {
        // What the last process freed is unknown, so the first look assumes the most.
        let mut janitor =
            Janitor { db, writer, written: 0, flushed: 0, reclaimed: [None; 2], next_busy_pass: Instant::now() };
        loop {
            std::thread::sleep(PERIOD);
            if let Err(error) = janitor.look() {
                tracing::debug!("could not reclaim disk space: {error}");
            }
            // Lets the mark follow the flushes and compactions of an idle node.
            janitor.writer.submit(Vec::new(), Urgency::Lazy, None);
        }
    };
    std::thread::Builder::new().name("janitor".into()).spawn(run).map(drop)
}

struct Janitor {
    db: &'static DB,
    writer: Arc<Writer>,
    /// The writer's totals at the last look, the last flush and each family's last pass.
    written: u64,
    flushed: u64,
    reclaimed: [Option<u64>; 2],
    next_busy_pass: Instant,
}

impl Janitor {
    fn look(&mut self) -> Result<(), Error> {
        let written = self.writer.written.load(Relaxed);
        let idle = written - std::mem::replace(&mut self.written, written) < IDLE_BYTES;
        if idle && written - self.flushed > SLACK_BYTES {
            // Lets go of the write-ahead log, and of the memory that the buffers took.
            self.flushed = written;
            Family::ALL.iter().try_for_each(|family| self.db.flush_cf(family.of(self.db)))?;
        }
        for (place, family) in [Family::Chunks, Family::Scratch].into_iter().enumerate() {
            let total = self.writer.freed[family as usize].load(Relaxed);
            let freed = self.reclaimed[place].map_or(u64::MAX, |reclaimed| total - reclaimed);
            let size = self.property(family, "rocksdb.live-sst-files-size")?
                + self.property(family, "rocksdb.live-blob-file-size")?;
            let due =
                if idle { freed >= size / 10 } else { freed >= size / 3 && Instant::now() >= self.next_busy_pass };
            if due && freed.min(size) >= SLACK_BYTES {
                let began = Instant::now();
                self.reclaimed[place] = Some(total);
                self.compact(family)?;
                self.next_busy_pass = Instant::now() + (began.elapsed() * 10).max(PERIOD * 5);
            }
        }
        Ok(())
    }

    fn property(&self, family: Family, name: &str) -> Result<u64, Error> {
        Ok(self.db.property_int_value_cf(family.of(self.db), name)?.unwrap_or(0))
    }

    /// Compacting keys is cheap, and frees the blob files that are wholly dead. Live chunks are moved out of the
    /// others only when those are mostly garbage, because a backlog that drains in order needs no such help.
    fn compact(&self, family: Family) -> Result<(), Error> {
        let handle = family.of(self.db);
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        self.db.compact_range_cf_opt(handle, None::<&[u8]>, None::<&[u8]>, &options);
        let garbage = self.property(family, "rocksdb.live-blob-file-garbage-size")?;
        if garbage > SLACK_BYTES.max(self.property(family, "rocksdb.live-blob-file-size")? / 2) {
            let collect = |on| [("enable_blob_garbage_collection", on), ("blob_garbage_collection_age_cutoff", "1.0")];
            self.db.set_options_cf(handle, &collect("true"))?;
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            self.db.compact_range_cf_opt(handle, None::<&[u8]>, None::<&[u8]>, &options);
            self.db.set_options_cf(handle, &collect("false"))?;
        }
        Ok(())
    }
}
