//! The storage's figures, for metrics.

use std::sync::atomic::Ordering::Relaxed;

use super::{Family, Storage};
use crate::meter::Histogram;

/// The times of the process's synced writes, in microseconds.
pub static SYNCS: Histogram<10> =
    Histogram::new([250, 500, 1000, 2500, 5000, 10_000, 50_000, 250_000, 1_000_000, u64::MAX]);

/// In bytes.
pub struct Usage {
    pub written: u64,
    pub files: u64,
    pub memtables: u64,
    pub pending_compaction: u64,
}

impl Storage {
    pub fn usage(&self) -> Usage {
        let read = |name: &str, family: Family| self.db.property_int_value_cf(family.of(self.db), name).ok().flatten();
        let sum = |name| Family::ALL.into_iter().filter_map(|family| read(name, family)).sum::<u64>();
        let segments: u64 = self.segments.census().iter().map(|(.., length)| length).sum();
        Usage {
            written: self.writer.written.load(Relaxed),
            files: sum("rocksdb.total-sst-files-size") + sum("rocksdb.total-blob-file-size") + segments,
            memtables: sum("rocksdb.size-all-mem-tables"),
            pending_compaction: sum("rocksdb.estimate-pending-compaction-bytes"),
        }
    }
}
