//! One RocksDB for the whole node, and segment files for its large chunks, written by one thread.
//!
//! A failed read or write ends the process: carrying on could confirm what is not stored, whereas a restart
//! recovers from the log, and in a cluster another node takes over.

mod bulk;
mod damage;
mod directory;
mod identity;
mod janitor;
mod mark;
mod op;
mod options;
pub mod record;
mod salvage;
mod segments;
mod torn_tail;
pub mod usage;
mod view;
mod watchdog;
mod writer;

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use rocksdb::{ColumnFamily, DB};
use smallvec::SmallVec;

pub use damage::{Damage, start_over};
pub use directory::Directory;
pub use identity::Identity;
pub use op::{Op, Urgency};
pub use salvage::Remains;
use segments::{Filer, Segments};
pub use view::View;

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
    /// The value of a key never changes. Large ones may lie in [`segments`].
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
    segments: Arc<Segments>,
    writer: Arc<writer::Writer>,
    pub directory: Directory,
}

impl Storage {
    /// RocksDB's buffers and caches together stay near `memory`. A write that hangs for `patience` ends the
    /// process. The error may be a [`Damage`].
    pub fn open(directory: Directory, memory: usize, patience: Duration) -> anyhow::Result<Arc<Self>> {
        let opened = open_checked(&directory, memory);
        let context = || format!("cannot open the database in {}", directory.path.display());
        let (db, mark, segments) = opened.with_context(context)?;
        let (db, segments) = (&*Box::leak(Box::new(db)), Arc::new(segments));
        let filer = Filer::new(View::latest(db, segments.clone()), segments.clone());
        let writer = writer::Writer::start(db, mark, filer, watchdog::Watchdog::start(patience)?)?;
        janitor::start(db, segments.clone(), writer.clone())?;
        Ok(Arc::new(Self { db, segments, writer, directory }))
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
        View::latest(self.db, self.segments.clone())
    }

    /// Reads the data as it is now, however it changes later.
    pub fn snapshot(&self) -> View {
        self.view().frozen()
    }

    /// Makes everything written so far durable, and stops RocksDB's threads so that the process can exit.
    pub async fn close(&self) {
        self.written(Vec::new(), Urgency::Last).await;
        self.db.cancel_all_background_work(true);
        // That may have flushed tables.
        _ = mark::Mark::open(&self.directory.database()).and_then(|mut mark| mark.catch_up());
    }
}

fn open_checked(directory: &Directory, memory: usize) -> anyhow::Result<(DB, mark::Mark, Segments)> {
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
    let db = db.map_err(damage::classify)?;
    mark.check_log(&db)?;
    files_ending(&path, KEPT_LOG)?.iter().try_for_each(fs::remove_file)?;
    mark.catch_up()?;
    let segments = Segments::open(&db, &path)?;
    Ok((db, mark, segments))
}

fn files_ending(folder: &Path, extension: &str) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|each| each == extension));
    Ok(paths)
}

/// Ends the process over a storage fault.
pub fn fail(action: &str, error: impl Display) -> ! {
    // SAFETY: it only sets a timer, whose signal ends the process should the log be on a disk that hangs.
    unsafe { libc::alarm(2) };
    tracing::error!("stopping, because the data directory failed a {action}: {error}");
    // SAFETY: it only ends the process. A normal exit would wait for RocksDB's threads, which may hang on the disk.
    unsafe { libc::_exit(1) }
}
