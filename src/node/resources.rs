//! What the machine has to give: memory, file descriptors and disk.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use sysinfo::{ProcessesToUpdate, System};

use crate::broker::{Alarm, Broker};
use crate::storage::Storage;

/// For RocksDB's files and the connections between nodes.
const RESERVED_DESCRIPTORS: u64 = 768;

/// 60% of the cgroup's limit, or of the machine. The rest is for the page cache, which the cgroup counts too.
pub fn default_memory_limit() -> anyhow::Result<u64> {
    let (mut system, own) = (System::new()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_memory();
    system.refresh_processes(ProcessesToUpdate::Some(&[own]), false);
    let cgroup = system.process(own).and_then(|process| process.cgroup_limits());
    Ok(cgroup.map_or(system.total_memory(), |limits| limits.total_memory) / 10 * 6)
}

/// Raises the limit as far as it goes, and returns how many are left for clients.
pub fn spare_file_descriptors() -> usize {
    let limit = crate::machine::raise_max_open_files().min(1 << 24);
    limit.saturating_sub(RESERVED_DESCRIPTORS).max(64) as usize
}

/// Blocks publishers while the disk is low. It looks more often the less is left, and once before it returns.
pub fn watch_disk(storage: Arc<Storage>, broker: Arc<Broker>) {
    /// More than a node can write in a millisecond.
    const BYTES_PER_MS: u64 = 4 << 20;
    let mut low = false;
    let mut look = move || {
        let limit = broker.settings.disk_free_limit;
        let free = crate::machine::disk_free(storage.path());
        if std::mem::replace(&mut low, free < limit.0) != low {
            match low {
                true => tracing::warn!("blocking publishers: {} of disk is free, below {limit}", ByteSize(free)),
                false => tracing::info!("unblocking publishers: {} of disk is free", ByteSize(free)),
            }
            broker.set_alarm(Alarm::LowDisk, low);
        }
        Duration::from_millis((free.saturating_sub(limit.0) / BYTES_PER_MS).clamp(100, 1000))
    };
    let mut pause = look();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(pause);
            pause = look();
        }
    });
}
