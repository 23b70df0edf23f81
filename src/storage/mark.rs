//! How far the database had been synced, kept in a file beside it.
//!
//! To RocksDB a log or a manifest that has lost its end looks like one that a crash cut short. A node that went on
//! from there would have forgotten votes and confirmed messages. The mark is written after the fsync that it speaks
//! of, so it needs none of its own: it can only be too low, and only after a power cut.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use rocksdb::DB;

use super::Damage;

const FILE: &str = "synced";
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq)]
struct Synced {
    /// RocksDB's sequence number.
    sequence: u64,
    /// Its number and its length.
    manifest: (u64, u64),
}

impl Synced {
    fn read(file: &File) -> Self {
        // Twice, the second time inverted, so that a damaged mark counts for nothing.
        let mut halves = [[[0; 8]; 3]; 2];
        _ = file.read_exact_at(halves.as_flattened_mut().as_flattened_mut(), 0);
        let [words, inverted] = halves.map(|half| half.map(u64::from_le_bytes));
        let [sequence, number, length] = if words == inverted.map(|word| !word) { words } else { [0; 3] };
        Self { sequence, manifest: (number, length) }
    }
}

pub struct Mark {
    database: PathBuf,
    file: File,
    synced: Synced,
    written: Synced,
    looked_at: Instant,
}

impl Mark {
    pub fn open(database: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(database.join(FILE))?;
        let synced = Synced::read(&file);
        Ok(Self { database: database.into(), file, synced, written: synced, looked_at: Instant::now() })
    }

    pub fn synced_sequence(database: &Path) -> u64 {
        File::open(database.join(FILE)).map_or(0, |file| Synced::read(&file).sequence)
    }

    /// Comes before RocksDB opens the database, since it deletes the tables that its manifest does not name.
    pub fn check_manifest(&self) -> anyhow::Result<()> {
        let (file, number) = match self.current_manifest() {
            Err(_) if !self.database.join("CURRENT").exists() => return Ok(()),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) => {
                return Err(Damage("the file CURRENT names no manifest".into()).into());
            }
            found => found?,
        };
        let whole = (number, file.metadata()?.len()) >= self.synced.manifest;
        ensure!(whole, Damage("its manifest has lost writes that had been synced".into()));
        Ok(())
    }

    pub fn check_log(&self, db: &DB) -> anyhow::Result<()> {
        let whole = db.latest_sequence_number() >= self.synced.sequence;
        ensure!(whole, Damage("its log has lost writes that had been synced".into()));
        Ok(())
    }

    fn current_manifest(&self) -> io::Result<(File, u64)> {
        let current = fs::read_to_string(self.database.join("CURRENT"))?;
        let digits = current.strip_prefix("MANIFEST-").and_then(|rest| rest.strip_suffix('\n'));
        let number = digits.and_then(|digits| digits.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
        Ok((File::open(self.database.join(current.trim_end()))?, number))
    }

    /// RocksDB does not say when it has synced its manifest, so this syncs what has been added.
    fn look_at_manifest(&mut self) -> io::Result<()> {
        self.looked_at = Instant::now();
        let (file, number) = self.current_manifest()?;
        let manifest = (number, file.metadata()?.len());
        if manifest != self.synced.manifest {
            file.sync_data()?;
            File::open(&self.database)?.sync_all()?;
            self.synced.manifest = manifest;
        }
        Ok(())
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        self.look_at_manifest().map(|()| self.write())
    }

    /// Must come before anybody hears that the writes are synced, or their loss could go unnoticed.
    pub fn synced(&mut self, sequence: u64) {
        self.synced.sequence = sequence;
        self.write();
    }

    /// Does nothing if it did something a moment ago.
    pub fn follow_manifest(&mut self) {
        if self.looked_at.elapsed() > LOOK_EVERY {
            _ = self.catch_up();
        }
    }

    fn write(&mut self) {
        if self.synced != self.written {
            let Synced { sequence, manifest: (number, length) } = self.synced;
            let words = [sequence, number, length, !sequence, !number, !length];
            _ = self.file.write_all_at(words.map(u64::to_le_bytes).as_flattened(), 0);
            self.written = self.synced;
        }
    }
}
