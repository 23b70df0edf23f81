//! Gives disk space back. RocksDB compacts only when writes push it to, and a drained queue writes nothing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, Error};

use super::segments::{Place, Segments, place_key};
use super::writer::Writer;
use super::{Family, Key, Op, Urgency, View, record};

const PERIOD: Duration = Duration::from_secs(2);
/// Less than this is not worth a pass.
const SLACK_BYTES: u64 = 16 << 20;
/// A node that writes less than this in a period counts as idle.
const IDLE_BYTES: u64 = 1 << 20;
/// The empty segments that a busy node keeps to use again.
const SPARES: usize = 8;
/// Segments that are mostly garbage may hold this much of it, or an eighth of what is live.
const SPARSE_BYTES: u64 = if cfg!(test) { 1 << 20 } else { 48 << 20 };
/// The keys of their chunks are in memory meanwhile.
const SPARSE_PER_LOOK: usize = 256;

pub fn start(db: &'static DB, segments: Arc<Segments>, writer: Arc<Writer>) -> std::io::Result<()> {
    let run = move || {
        // What the last process freed is unknown, so the first look assumes the most.
        let mut janitor = Janitor {
            db,
            segments,
            writer,
            written: 0,
            flushed: 0,
            reclaimed: [None; 2],
            next_busy_pass: Instant::now(),
            shrank: false,
        };
        loop {
            std::thread::sleep(PERIOD);
            if let Err(error) = janitor.look() {
                tracing::debug!("could not reclaim disk space: {error}");
            }
            // Lets the mark follow the flushes and compactions of an idle node, and its last segments go.
            janitor.writer.submit(Vec::new(), Urgency::Lazy, None);
        }
    };
    std::thread::Builder::new().name("janitor".into()).spawn(run).map(drop)
}

struct Janitor {
    db: &'static DB,
    segments: Arc<Segments>,
    writer: Arc<Writer>,
    /// The writer's totals at the last look, the last flush and each family's last pass.
    written: u64,
    flushed: u64,
    reclaimed: [Option<u64>; 2],
    next_busy_pass: Instant,
    /// The last look deleted segments.
    shrank: bool,
}

impl Janitor {
    fn look(&mut self) -> anyhow::Result<()> {
        let written = self.writer.written.load(Relaxed);
        let idle = written - std::mem::replace(&mut self.written, written) < IDLE_BYTES;
        let deleted = self.segments.delete_spares(if idle { 0 } else { SPARES })?;
        self.empty_sparse_segments();
        // The writes that follow a large deletion may be just behind it, so it counts for two looks.
        let shrinking = std::mem::replace(&mut self.shrank, deleted > 0) || deleted > 0;
        if idle && (written - self.flushed > SLACK_BYTES || shrinking) {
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

    /// So that a stuck queue pins only its own bytes. A backlog that drains in order frees whole segments.
    fn empty_sparse_segments(&self) {
        let (mut sparse, mut garbage, mut all_live) = (BTreeMap::<_, Vec<Key>>::new(), 0, 0);
        for (number, live, length) in self.segments.census() {
            all_live += live;
            if live > 0 && live < length / 2 {
                sparse.extend((sparse.len() < SPARSE_PER_LOOK).then(|| (number, Vec::new())));
                garbage += length - live;
            }
        }
        if garbage <= SPARSE_BYTES.max(all_live / 8) {
            return;
        }
        let view = View::latest(self.db, self.segments.clone());
        view.scan(Family::State, &place_key(&[]), &place_key(&[u8::MAX]), |key, place| {
            sparse.entry(record::decode::<Place>(place).segment).and_modify(|keys| keys.push(key[1..].into()));
            true
        });
        // Segment by segment, so that each makes room for the next on a disk that is nearly full.
        for keys in sparse.into_values() {
            let moves = keys.into_iter().filter_map(|key| view.get(Family::Chunks, &key).map(|it| Op::Move(key, it)));
            let (done, wait) = mpsc::channel();
            self.writer.submit(moves.collect(), Urgency::Sync, Some(Box::new(move || _ = done.send(()))));
            _ = wait.recv();
        }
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
