//! How far the database had been synced, kept in a file beside it.
//!
//! To RocksDB a log that has lost its end looks like one that a crash cut short. A node that went on from there
//! would have forgotten votes and confirmed messages. The mark is written after the fsync that it speaks of, so it
//! needs none of its own: it can only be too low.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rocksdb::DB;

const WRITE_EVERY: Duration = Duration::from_millis(100);

pub struct Mark {
    file: File,
    /// RocksDB's sequence number at the last fsync, if the file does not have it yet.
    unwritten: Option<u64>,
    written_at: Instant,
}

impl Mark {
    /// Fails if the database holds less than it had synced.
    pub fn check(db: &DB, directory: &Path) -> anyhow::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(directory.join("synced"))?;
        // Twice, the second inverted, so that a damaged mark counts for nothing.
        let mut words = [[0; 8]; 2];
        let whole = file.read_exact_at(words.as_flattened_mut(), 0).is_ok();
        let [synced, inverted] = words.map(u64::from_le_bytes);
        ensure!(
            !whole || synced != !inverted || db.latest_sequence_number() >= synced,
            "its log has lost writes that had been synced"
        );
        Ok(Self { file, unwritten: None, written_at: Instant::now() })
    }

    pub fn synced(&mut self, sequence: u64) {
        self.unwritten = Some(sequence);
    }

    /// Does nothing if it did something a moment ago, unless the writer is `idle`.
    pub fn write(&mut self, idle: bool) {
        if let Some(synced) = self.unwritten.take_if(|_| idle || self.written_at.elapsed() > WRITE_EVERY) {
            _ = self.file.write_all_at([synced, !synced].map(u64::to_le_bytes).as_flattened(), 0);
            self.written_at = Instant::now();
        }
    }
}
