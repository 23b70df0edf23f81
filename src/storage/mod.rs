//! One RocksDB for the whole node, written by one thread.
//!
//! A failed read or write ends the process: carrying on could confirm what is not stored, whereas a restart
//! recovers from the log, and in a cluster another node takes over.

mod bulk;
mod damage;
mod directory;
mod identity;
mod janitor;
mod mark;
mod options;
pub mod record;
mod salvage;
mod torn_tail;
pub mod usage;
mod watchdog;
mod writer;

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use rocksdb::{ColumnFamily, DB, ReadOptions};
use smallvec::SmallVec;

pub use damage::{Damage, start_over};
pub use directory::Directory;
pub use identity::Identity;
pub use salvage::Remains;
pub use writer::{Op, Urgency};

use crate::ids::NodeId;

/// The extension of a second name for a write-ahead log.
const KEPT_LOG: &str = "kept";

pub type Key = SmallVec<[u8; 32]>;

/// Joins the parts of a key. Numbers must be big-endian, so that keys sort as they do.
pub fn key(parts: &[&[u8]]) -> Key {
    let mut key = Key::new();
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Raft's logs, votes and positions.
    Log,
    /// What the logs have been applied to.
    State,
    Chunks,
    /// Transient messages that did not fit in memory. It bypasses the write-ahead log, and is wiped at start.
    Scratch,
}

impl Family {
    const ALL: [Self; 4] = [Self::Log, Self::State, Self::Chunks, Self::Scratch];

    fn name(self) -> &'static str {
        ["log", "state", "chunks", "scratch"][self as usize]
    }

    fn of(self, db: &DB) -> &ColumnFamily {
        db.cf_handle(self.name()).expect("every family is opened")
    }
}

pub struct Storage {
    /// Lives as long as the process, so that values and snapshots can be handed around without copies.
    db: &'static DB,
    writer: Arc<writer::Writer>,
    pub directory: Directory,
}

impl Storage {
    /// RocksDB's buffers and caches together stay near `memory`. A write that hangs for `patience` ends the
    /// process. The error may be a [`Damage`].
    pub fn open(directory: Directory, memory: usize, patience: Duration) -> anyhow::Result<Arc<Self>> {
        let opened = open_checked(&directory, memory);
        let (db, mark) = opened.with_context(|| format!("cannot open the database in {}", directory.path.display()))?;
        let db = Box::leak(Box::new(db));
        let writer = writer::Writer::start(db, mark, watchdog::Watchdog::start(patience)?)?;
        janitor::start(db, writer.clone())?;
        Ok(Arc::new(Self { db, writer, directory }))
    }

    /// For a command that works on a stopped node. No peer waits to take over, so it waits for the disk.
    pub fn open_offline(directory: Directory) -> anyhow::Result<Arc<Self>> {
        Self::open(directory, 64 << 20, Duration::from_secs(u32::MAX.into()))
    }

    pub fn node_id(&self) -> NodeId {
        self.directory.identity().id
    }

    pub fn path(&self) -> &Path {
        &self.directory.path
    }

    /// Queues an atomic write. Writes reach the disk in the order of these calls.
    pub fn write(&self, ops: Vec<Op>, urgency: Urgency) {
        self.writer.submit(ops, urgency, None);
    }

    /// Like [`Self::write`]. `done` runs on the writer's thread, so it must be brief.
    pub fn write_then(&self, ops: Vec<Op>, urgency: Urgency, done: impl FnOnce() + Send + 'static) {
        self.writer.submit(ops, urgency, Some(Box::new(done)));
    }

    /// Like [`Self::write`], with a future that ends once this write and all earlier ones are done.
    pub fn written(&self, ops: Vec<Op>, urgency: Urgency) -> impl Future<Output = ()> + use<> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.write_then(ops, urgency, move || _ = sender.send(()));
        async { receiver.await.expect("the writer outlives its jobs") }
    }

    pub fn get(&self, family: Family, key: &[u8]) -> Option<Bytes> {
        self.view().get(family, key)
    }

    /// Reads the latest data.
    pub fn view(&self) -> View {
        View { db: self.db, snapshot: None }
    }

    /// Reads the data as it is now, however it changes later.
    pub fn snapshot(&self) -> View {
        View { db: self.db, snapshot: Some(self.db.snapshot()) }
    }

    /// Makes everything written so far durable, and stops RocksDB's threads so that the process can exit.
    pub async fn close(&self) {
        self.written(Vec::new(), Urgency::Last).await;
        self.db.cancel_all_background_work(true);
        // That may have flushed tables.
        _ = mark::Mark::open(&self.directory.database()).and_then(|mut mark| mark.catch_up());
    }
}

fn open_checked(directory: &Directory, memory: usize) -> anyhow::Result<(DB, mark::Mark)> {
    directory.check()?;
    let path = directory.database();
    let mut mark = mark::Mark::open(&path)?;
    mark.check_manifest()?;
    // RocksDB deletes a log that it has read as far as it could. If that was not far enough, a repair needs the rest.
    for log in files_ending(&path, "log")? {
        _ = fs::hard_link(&log, log.with_extension(KEPT_LOG));
    }
    let db = match options::open(&path, memory) {
        Err(error) if damage::is_damage(&error) && torn_tail::mend(&path)? => {
            mark.check_manifest()?;
            options::open(&path, memory)
        }
        opened => opened,
    };
    let db = match db {
        Err(error) if damage::is_damage(&error) => {
            // RocksDB names any other file.
            let named = ["sst", "blob", "MANIFEST", "CURRENT", "WAL"].iter().any(|file| error.as_ref().contains(file));
            anyhow::bail!(Damage(if named { error.into_string() } else { format!("{error}, in its write-ahead log") }))
        }
        opened => opened?,
    };
    mark.check_log(&db)?;
    files_ending(&path, KEPT_LOG)?.iter().try_for_each(fs::remove_file)?;
    mark.catch_up()?;
    Ok((db, mark))
}

fn files_ending(folder: &Path, extension: &str) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|each| each == extension));
    Ok(paths)
}

pub struct View {
    db: &'static DB,
    snapshot: Option<rocksdb::Snapshot<'static>>,
}

impl View {
    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Some(snapshot) = &self.snapshot {
            options.set_snapshot(snapshot);
        }
        options
    }

    pub fn get(&self, family: Family, key: &[u8]) -> Option<Bytes> {
        let value = self.db.get_pinned_cf_opt(family.of(self.db), key, &self.options());
        value.unwrap_or_else(|error| damage::fail("read", error)).map(Bytes::from_owner)
    }

    fn entries(&self, family: Family, start: &[u8], end: &[u8]) -> rocksdb::DBRawIterator<'_> {
        let mut options = self.options();
        // A scan reads each chunk once. A lookup must fill the cache, or it reads its table's index every time.
        options.fill_cache(family != Family::Chunks);
        options.set_iterate_lower_bound(start);
        options.set_iterate_upper_bound(end);
        self.db.raw_iterator_cf_opt(family.of(self.db), options)
    }

    /// Visits the entries from `start` up to but excluding `end`, for as long as `visit` returns true.
    pub fn scan(&self, family: Family, start: &[u8], end: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) {
        let mut entries = self.entries(family, start, end);
        entries.seek(start);
        while entries.item().is_some_and(|(key, value)| visit(key, value)) {
            entries.next();
        }
        entries.status().unwrap_or_else(|error| damage::fail("read", error));
    }

    /// The value of the last entry from `start` up to but excluding `end`.
    pub fn last(&self, family: Family, start: &[u8], end: &[u8]) -> Option<Vec<u8>> {
        let mut entries = self.entries(family, start, end);
        entries.seek_to_last();
        entries.status().unwrap_or_else(|error| damage::fail("read", error));
        entries.value().map(<[u8]>::to_vec)
    }
}

/// Ends the process over a storage fault.
pub fn fail(action: &str, error: impl Display) -> ! {
    // SAFETY: it only sets a timer, whose signal ends the process should the log be on a disk that hangs.
    unsafe { libc::alarm(2) };
    tracing::error!("stopping, because the data directory failed a {action}: {error}");
    // SAFETY: it only ends the process. A normal exit would wait for RocksDB's threads, which may hang on the disk.
    unsafe { libc::_exit(1) }
}
