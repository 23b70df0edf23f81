//! How RocksDB is set up.

use std::path::Path;

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DB, DBCompressionType, DBRecoveryMode, Error, Options,
};

use super::Family;

const MIB: usize = 1 << 20;

pub fn open(path: &Path, memory: usize) -> Result<DB, Error> {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // The default mode drops everything after a damaged record in silence, confirmed or not.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    // Bounds both the disk that a quiet family pins and the time that a restart takes.
    options.set_max_total_wal_size(128 * MIB as u64);
    options.set_max_background_jobs(4);
    options.set_max_open_files(512);
    options.set_allow_concurrent_memtable_write(false);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 * MIB);
    options.set_max_manifest_file_size(16 * MIB);
    options.set_stats_dump_period_sec(0);

    let cache = Cache::new_lru_cache(memory / 8);
    let family_options = |family| family_options(family, &cache, memory);
    let families = Family::ALL.map(|family| ColumnFamilyDescriptor::new(family.name(), family_options(family)));
    let mut db = DB::open_cf_descriptors(&options, path, families)?;
    db.drop_cf(Family::Scratch.name())?;
    db.create_cf(Family::Scratch.name(), &family_options(Family::Scratch))?;
    Ok(db)
}

fn family_options(family: Family, cache: &Cache, memory: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options.set_max_write_buffer_number(3);
    options.set_max_bytes_for_level_base(64 * MIB as u64);
    options.set_target_file_size_base(16 * MIB as u64);
    // Queues delete nearly all that they write, and only a compaction frees it.
    options.add_compact_on_deletion_collector_factory(8192, 4096, 0.5);
    if matches!(family, Family::Chunks | Family::Scratch) {
        // A chunk that is settled while still in this buffer is written to the log only.
        options.set_write_buffer_size(memory / 8);
        options.set_enable_blob_files(true);
        options.set_min_blob_size(4096);
        options.set_blob_file_size(64 * MIB as u64);
    } else {
        options.set_write_buffer_size(memory / 32);
    }
    options
}
