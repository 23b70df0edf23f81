//! The writer's part: it takes the large chunks out of each batch, and counts what is left in every segment.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Place, Segment, Segments, path_of, place_key};
use crate::storage::{Family, Key, Op, View, record};

/// A smaller chunk stays in RocksDB.
const CHUNK_BYTES: usize = if cfg!(test) { 1 << 10 } else { 16 << 10 };
/// So do those of a batch with less than this, which are not worth a second fsync.
const BATCH_BYTES: usize = 16 * CHUNK_BYTES;
const SEGMENT_BYTES: u64 = 1024 * CHUNK_BYTES as u64;

struct Open {
    segment: Arc<Segment>,
    file: File,
    end: u64,
}

pub struct Filer {
    view: View,
    segments: Arc<Segments>,
    open: Option<Open>,
    last_number: u32,
    /// The places that the batch at hand changes, by their keys.
    changed: BTreeMap<Key, Option<Place>>,
    /// These may be used again only once that is on disk: a crash could bring their places back.
    emptied: Vec<u32>,
}

impl Filer {
    pub fn new(view: View, segments: Arc<Segments>) -> Self {
        let in_use = segments.in_use.read().keys().copied().max();
        let last_number = in_use.max(segments.spares.lock().iter().copied().max()).unwrap_or(0);
        Self { view, segments, open: None, last_number, changed: BTreeMap::new(), emptied: Vec::new() }
    }

    /// Returns what is left for RocksDB. The chunks that it took are on disk by then.
    pub fn file(&mut self, ops: Vec<Op>) -> io::Result<Vec<Op>> {
        let large = ops.iter().map(|op| match op {
            Op::Put(Family::Chunks, _, chunk) if chunk.len() >= CHUNK_BYTES => chunk.len(),
            _ => 0,
        });
        let (apart, mut rest, mut written) =
            (large.sum::<usize>() >= BATCH_BYTES, Vec::with_capacity(ops.len()), false);
        for op in ops {
            match op {
                // The chunk of a key never changes, so one that has a place is not stored again.
                Op::Put(Family::Chunks, key, chunk) if apart && chunk.len() >= CHUNK_BYTES => {
                    if self.find(&place_key(&key)).is_none() {
                        rest.push(self.append(&key, &chunk)?);
                        written = true;
                    }
                }
                Op::Move(key, chunk) => {
                    if self.remove(&key).is_some() {
                        rest.push(self.append(&key, &chunk)?);
                        written = true;
                    }
                }
                Op::Free(Family::Chunks, key, size) if size >= CHUNK_BYTES as u64 => match self.remove(&key) {
                    Some(removal) => rest.extend([removal, Op::Delete(Family::Chunks, key)]),
                    None => rest.push(Op::Free(Family::Chunks, key, size)),
                },
                Op::Delete(Family::Chunks, ref key) => rest.extend(self.remove(key).into_iter().chain([op])),
                Op::DeleteRange(Family::Chunks, ref start, ref end) => rest.extend([self.remove_all(start, end), op]),
                op => rest.push(op),
            }
        }
        self.changed.clear();
        if let Some(open) = self.open.as_ref().filter(|_| written) {
            open.file.sync_data()?;
        }
        Ok(rest)
    }

    pub fn awaits_sync(&self) -> bool {
        !self.emptied.is_empty()
    }

    /// Says that every batch so far is on disk.
    pub fn synced(&mut self) {
        for number in self.emptied.drain(..) {
            self.segments.in_use.write().remove(&number);
        }
    }

    /// Leaves the open segment, if nothing in it is needed.
    pub fn rest(&mut self) {
        let empty = self.open.take_if(|open| open.segment.live.load(Relaxed) == 0);
        self.emptied.extend(empty.map(|open| open.segment.number));
    }

    fn find(&self, key: &Key) -> Option<Place> {
        let stored = || self.view.get(Family::State, key).map(|place| record::decode(&place));
        self.changed.get(key).copied().unwrap_or_else(stored)
    }

    fn append(&mut self, key: &[u8], chunk: &[u8]) -> io::Result<Op> {
        if let Some(full) = self.open.as_ref().filter(|open| open.end >= SEGMENT_BYTES) {
            full.file.sync_data()?;
            self.rest();
            self.open = None;
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => self.begin()?,
        };
        let Open { segment, file, end } = self.open.insert(open);
        let (size, checksum) = (chunk.len() as u32, crc32c::crc32c(chunk));
        let place = Place { segment: segment.number, offset: *end, size, checksum };
        file.write_all(chunk)?;
        *end += u64::from(size);
        segment.live.fetch_add(size.into(), Relaxed);
        segment.length.fetch_max(*end, Relaxed);
        self.changed.insert(place_key(key), Some(place));
        Ok(Op::Put(Family::State, place_key(key), record::encode(&place)))
    }

    /// Prefers a spare: to overwrite blocks is far cheaper than to allocate new ones, and to discard the old.
    fn begin(&mut self) -> io::Result<Open> {
        let spare = self.segments.spares.lock().pop();
        self.last_number += u32::from(spare.is_none());
        let (database, number) = (&self.segments.database, spare.unwrap_or(self.last_number));
        let file = File::options().write(true).create(true).truncate(false).open(path_of(database, number))?;
        // After a huge message it would be mostly garbage for good.
        if file.metadata()?.len() > 2 * SEGMENT_BYTES {
            file.set_len(SEGMENT_BYTES)?;
        }
        // Even the name of a spare may not be on disk, if a crash has left it.
        File::open(database)?.sync_all()?;
        Ok(Open { segment: self.segments.add(number, 0, file.metadata()?.len()), file, end: 0 })
    }

    fn remove(&mut self, chunk: &[u8]) -> Option<Op> {
        let key = place_key(chunk);
        self.release(self.find(&key)?);
        self.changed.insert(key.clone(), None);
        Some(Op::Delete(Family::State, key))
    }

    fn remove_all(&mut self, start: &[u8], end: &[u8]) -> Op {
        let (start, end, mut changed) = (place_key(start), place_key(end), std::mem::take(&mut self.changed));
        self.view.scan(Family::State, &start, &end, |key, place| {
            changed.entry(key.into()).or_insert_with(|| Some(record::decode(place)));
            true
        });
        let places = changed.range_mut(start.clone()..end.clone()).filter_map(|(_, place)| place.take());
        places.for_each(|place| self.release(place));
        self.changed = changed;
        Op::DeleteRange(Family::State, start, end)
    }

    fn release(&mut self, Place { segment, size, .. }: Place) {
        let before = self.segments.in_use.read()[&segment].live.fetch_sub(size.into(), Relaxed);
        if before == u64::from(size) && self.open.as_ref().is_none_or(|open| open.segment.number != segment) {
            self.emptied.push(segment);
        }
    }
}
