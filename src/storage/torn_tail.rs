//! Mends what a power cut does to the last write.
//!
//! A file system may keep a file's new length, but not all of its new sectors, which then read as zeros. RocksDB
//! takes that for damage, whereas it accepts a last record that is merely cut short. It was never synced, so
//! nothing in it was confirmed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const SECTOR: usize = 512;

/// Cuts the unwritten sectors off the newest log and manifest. Returns whether there were any.
pub fn mend(database: &Path) -> io::Result<bool> {
    let files = fs::read_dir(database)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>()?;
    let newest = |prefix, suffix| {
        let number = |path: &PathBuf| {
            path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse::<u64>().ok()
        };
        let written = files.iter().filter(|path| path.metadata().is_ok_and(|file| file.len() > 0));
        written.filter_map(|path| Some((number(path)?, path))).max().map(|(_, path)| path)
    };
    let mut mended = false;
    for path in [newest("", ".log"), newest("MANIFEST-", "")].into_iter().flatten() {
        let bytes = fs::read(path)?;
        let written = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1).next_multiple_of(SECTOR);
        if written < bytes.len() {
            tracing::info!(
                "dropping {} bytes that a power cut left unwritten in {}",
                bytes.len() - written,
                path.display()
            );
            let file = File::options().write(true).open(path)?;
            file.set_len(written as u64)?;
            file.sync_all()?;
            mended = true;
        }
    }
    Ok(mended)
}
