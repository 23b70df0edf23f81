//! Large chunks lie in plain files, and RocksDB has only their places.
//!
//! RocksDB would write each twice, to its log and to a blob file, and copy it three times on the way. A segment is
//! fsynced before any place in it is stored, so it has no torn tail to tell from damage, and can be used again.

mod filer;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::ensure;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rocksdb::DB;
use serde::{Deserialize, Serialize};

pub use filer::Filer;

use super::{Damage, Family, Key, files_ending, key, record, view};

const EXTENSION: &str = "seg";
/// Begins the key of a place, in the family of the state. The key of its chunk follows.
const PLACES: u8 = u8::MAX;

pub fn place_key(chunk: &[u8]) -> Key {
    key(&[&[PLACES], chunk])
}

/// The key of the chunk, if this is the key of its place.
pub fn placed_chunk(family: Family, key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(&[PLACES]).filter(|_| family == Family::State)
}

fn path_of(database: &Path, number: u32) -> PathBuf {
    database.join(format!("{number:06}.{EXTENSION}"))
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pub segment: u32,
    offset: u64,
    size: u32,
    checksum: u32,
}

impl Place {
    pub fn path(&self, database: &Path) -> PathBuf {
        path_of(database, self.segment)
    }

    /// `None` if the file does not hold what was written.
    pub fn read(&self, database: &Path) -> io::Result<Option<Bytes>> {
        let mut file = match File::open(self.path(database)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut chunk = Vec::with_capacity(self.size as usize);
        file.seek(SeekFrom::Start(self.offset))?;
        file.take(self.size.into()).read_to_end(&mut chunk)?;
        Ok((chunk.len() == self.size as usize && crc32c::crc32c(&chunk) == self.checksum).then(|| chunk.into()))
    }
}

/// The numbers of the files that nothing refers to.
type Spares = Mutex<Vec<u32>>;

/// It becomes a spare once it is empty, and no snapshot holds it any more.
pub struct Segment {
    number: u32,
    /// The bytes of the chunks that have their places here, and those of the file.
    live: AtomicU64,
    length: AtomicU64,
    spares: Arc<Spares>,
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.spares.lock().push(self.number);
    }
}

pub type InUse = imbl::OrdMap<u32, Arc<Segment>>;

pub struct Segments {
    pub database: PathBuf,
    /// A segment is added before its first place is stored, and removed after its last is deleted. So whoever takes
    /// a snapshot under this lock gets every segment that the snapshot names.
    pub in_use: RwLock<InUse>,
    spares: Arc<Spares>,
}

impl Segments {
    /// The error may be a [`Damage`].
    pub fn open(db: &DB, database: &Path) -> anyhow::Result<Self> {
        let mut lengths = BTreeMap::new();
        for path in files_ending(database, EXTENSION)? {
            if let Some(number) = path.file_stem().and_then(|stem| stem.to_str()?.parse::<u32>().ok()) {
                lengths.insert(number, path.metadata()?.len());
            }
        }
        let (mut live, mut cut) = (BTreeMap::<_, u64>::new(), None);
        let places = view::entries(db, Default::default(), Family::State, &[PLACES], &place_key(&[PLACES]));
        let scanned = view::visit(places, |_, place| {
            let Place { segment, offset, size, .. } = record::decode(place);
            *live.entry(segment).or_default() += u64::from(size);
            cut = Some(segment).filter(|_| lengths.get(&segment) < Some(&(offset + u64::from(size))));
            cut.is_none()
        });
        scanned.map_err(super::damage::classify)?;
        ensure!(cut.is_none(), Damage(format!("{:06}.{EXTENSION} has lost chunks", cut.unwrap_or(0))));

        let segments = Self { database: database.into(), in_use: RwLock::default(), spares: Arc::default() };
        for (number, length) in lengths {
            match live.get(&number) {
                Some(&live) => _ = segments.add(number, live, length),
                None => segments.spares.lock().push(number),
            }
        }
        Ok(segments)
    }

    fn add(&self, number: u32, live: u64, length: u64) -> Arc<Segment> {
        let (live, length, spares) = (live.into(), length.into(), self.spares.clone());
        let segment = Arc::new(Segment { number, live, length, spares });
        self.in_use.write().insert(number, segment.clone());
        segment
    }

    /// The number, the live bytes and the length of each that is in use.
    pub fn census(&self) -> Vec<(u32, u64, u64)> {
        let in_use = self.in_use.read().clone();
        in_use.values().map(|each| (each.number, each.live.load(Relaxed), each.length.load(Relaxed))).collect()
    }

    /// Returns how many it deleted.
    pub fn delete_spares(&self, kept: usize) -> io::Result<usize> {
        let surplus = {
            let mut spares = self.spares.lock();
            let kept = kept.min(spares.len());
            spares.split_off(kept)
        };
        surplus.iter().try_for_each(|number| fs::remove_file(path_of(&self.database, *number)))?;
        Ok(surplus.len())
    }
}
