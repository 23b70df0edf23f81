//! Reads what is still sound in a damaged database, without RocksDB and without changing it.
//!
//! RocksDB's own repair drops a table for one bad block, knows nothing of blob files, and discards the log of a
//! column family that has no table yet. This needs no manifest, and loses only what fails its own checksum.

mod log;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::mark::Mark;
use super::segments::{Place, placed_chunk};
use super::{Directory, Family, KEPT_LOG, Key, Op, Storage, files_ending, record};

/// Tables can be far larger than memory, so only the places of their values are kept.
enum Value {
    Deleted,
    Read(Bytes),
    InTable { path: Rc<Path>, offset: u64, size: usize },
    InBlob { file: u64, offset: u64, size: usize },
}

#[derive(Default)]
pub struct Remains {
    database: PathBuf,
    /// The newest version of each key, with its sequence number, by RocksDB's number for the family.
    newest: BTreeMap<(u64, Key), (u64, Value)>,
    deleted_ranges: Vec<(u64, Key, Key, u64)>,
    last_sequence: u64,
    /// How many parts of each file cannot be read.
    pub holes: BTreeMap<String, usize>,
}

impl Remains {
    pub fn read(directory: &Directory) -> io::Result<Self> {
        let mut remains = Self { database: directory.database(), ..Self::default() };
        for path in files_ending(&remains.database, "sst")? {
            table::read(&path, &mut remains).unwrap_or_else(|| remains.hole(&path));
        }
        let mut logs = files_ending(&remains.database, KEPT_LOG)?;
        logs.retain(|kept| !kept.with_extension("log").exists());
        for path in logs.into_iter().chain(files_ending(&remains.database, "log")?) {
            log::read(&path, &mut remains).unwrap_or_else(|| remains.hole(&path));
        }
        for (family, start, end, sequence) in std::mem::take(&mut remains.deleted_ranges) {
            remains.last_sequence = remains.last_sequence.max(sequence);
            let range = (family, start.clone())..(family, end.max(start));
            remains.newest.extract_if(range, |_, (written, _)| *written < sequence).for_each(drop);
        }
        Ok(remains)
    }

    /// It may say so wrongly when the logs are empty, since compactions forget sequence numbers.
    pub fn lost_newest_writes(&self) -> bool {
        self.last_sequence < Mark::synced_sequence(&self.database)
    }

    /// Writes the values to another database.
    pub async fn copy_to(&mut self, storage: &Storage) {
        let mut writes = storage.bulk();
        for ((number, key), (_, value)) in std::mem::take(&mut self.newest) {
            if let Some((family, key, value)) = self.resolve(number, key, value) {
                writes.push(Op::Put(family, key, value));
                writes.pace().await;
            }
        }
        writes.finish().await;
    }

    /// The place of a chunk becomes that chunk.
    fn resolve(&mut self, number: u64, key: Key, value: Value) -> Option<(Family, Key, Bytes)> {
        // They are numbered as they were made, after RocksDB's default family.
        let family = *[Family::Log, Family::State, Family::Chunks].get((number as usize).wrapping_sub(1))?;
        let value = self.fetch(&key, value)?;
        match placed_chunk(family, &key) {
            Some(chunk) => Some((Family::Chunks, chunk.into(), self.fetch_placed(&value)?)),
            None => Some((family, key, value)),
        }
    }

    fn fetch(&mut self, key: &[u8], value: Value) -> Option<Bytes> {
        let (path, read) = match value {
            Value::Deleted => return None,
            Value::Read(bytes) => return Some(bytes),
            Value::InTable { path, offset, size } => (path.to_path_buf(), read_at(&path, offset, size)),
            Value::InBlob { file, offset, size } => {
                let path = self.database.join(format!("{file:06}.blob"));
                let read = read_blob(&path, key, offset, size);
                (path, read)
            }
        };
        if read.is_none() {
            self.hole(&path);
        }
        read
    }

    fn fetch_placed(&mut self, place: &[u8]) -> Option<Bytes> {
        let place: Place = record::try_decode(place).ok()?;
        let chunk = place.read(&self.database).ok().flatten();
        if chunk.is_none() {
            self.hole(&place.path(&self.database));
        }
        chunk
    }

    fn note(&mut self, family: u64, key: &[u8], sequence: u64, value: Value) {
        self.last_sequence = self.last_sequence.max(sequence);
        let known = self.newest.entry((family, key.into())).or_insert((0, Value::Deleted));
        if known.0 <= sequence {
            *known = (sequence, value);
        }
    }

    fn hole(&mut self, path: &Path) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace(KEPT_LOG, "log");
        *self.holes.entry(name).or_default() += 1;
    }
}

fn read_at(path: &Path, offset: u64, size: usize) -> Option<Bytes> {
    let file = File::open(path).ok()?;
    // The size may itself be damaged.
    (offset.checked_add(size as u64)? <= file.metadata().ok()?.len()).then_some(())?;
    let mut bytes = vec![0; size];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes.into())
}

/// A blob follows its checksum and its key.
fn read_blob(path: &Path, key: &[u8], offset: u64, size: usize) -> Option<Bytes> {
    let before = 4 + key.len();
    let bytes = read_at(path, offset.checked_sub(before as u64)?, before + size)?;
    (word(&bytes, 0)? == masked_crc(&bytes[4..])).then(|| bytes.slice(before..))
}

fn masked_crc(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}
