//! Reading: the latest data, or a snapshot.

use std::sync::Arc;

use bytes::Bytes;
use rocksdb::{DB, DBRawIterator, ReadOptions};

use super::segments::{InUse, Place, Segments, place_key};
use super::{Family, damage, record};

pub struct View {
    db: &'static DB,
    segments: Arc<Segments>,
    /// With the segments that must stay as they are meanwhile.
    snapshot: Option<(rocksdb::Snapshot<'static>, InUse)>,
}

/// From `start` up to but excluding `end`.
pub(super) fn entries<'a>(
    db: &'a DB,
    mut options: ReadOptions,
    family: Family,
    start: &[u8],
    end: &[u8],
) -> DBRawIterator<'a> {
    // A scan reads each chunk once. A lookup must fill the cache, or it reads its table's index every time.
    options.fill_cache(family != Family::Chunks);
    options.set_iterate_lower_bound(start);
    options.set_iterate_upper_bound(end);
    db.raw_iterator_cf_opt(family.of(db), options)
}

pub(super) fn visit(
    mut entries: DBRawIterator<'_>,
    mut visit: impl FnMut(&[u8], &[u8]) -> bool,
) -> Result<(), rocksdb::Error> {
    entries.seek_to_first();
    while entries.item().is_some_and(|(key, value)| visit(key, value)) {
        entries.next();
    }
    entries.status()
}

fn checked<T>(read: Result<T, rocksdb::Error>) -> T {
    read.unwrap_or_else(|error| damage::fail("read", error))
}

impl View {
    pub(super) fn latest(db: &'static DB, segments: Arc<Segments>) -> Self {
        Self { db, segments, snapshot: None }
    }

    /// The data as it is now.
    pub(super) fn frozen(&self) -> Self {
        let in_use = self.segments.in_use.read();
        Self { db: self.db, segments: self.segments.clone(), snapshot: Some((self.db.snapshot(), in_use.clone())) }
    }

    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Some((snapshot, _)) = &self.snapshot {
            options.set_snapshot(snapshot);
        }
        options
    }

    fn entries(&self, family: Family, start: &[u8], end: &[u8]) -> DBRawIterator<'_> {
        entries(self.db, self.options(), family, start, end)
    }

    pub fn get(&self, family: Family, key: &[u8]) -> Option<Bytes> {
        let value = checked(self.db.get_pinned_cf_opt(family.of(self.db), key, &self.options()));
        match value.map(Bytes::from_owner) {
            None if family == Family::Chunks && self.snapshot.is_none() => self.frozen().placed(key),
            None if family == Family::Chunks => self.placed(key),
            value => value,
        }
    }

    fn placed(&self, key: &[u8]) -> Option<Bytes> {
        self.get(Family::State, &place_key(key)).map(|place| self.read(record::decode(&place)))
    }

    /// The place must come from this view, and that must be frozen.
    pub(super) fn read(&self, place: Place) -> Bytes {
        let database = &self.segments.database;
        let chunk = place.read(database).unwrap_or_else(|error| super::fail("read", error));
        let damage = || format!("a chunk fails its checksum in {}", place.path(database).display());
        chunk.unwrap_or_else(|| damage::found("read", &damage()))
    }

    /// Visits the entries from `start` up to but excluding `end`, for as long as `each` returns true.
    pub fn scan(&self, family: Family, start: &[u8], end: &[u8], each: impl FnMut(&[u8], &[u8]) -> bool) {
        match family {
            Family::Chunks if self.snapshot.is_none() => self.frozen().scan_chunks(start, end, each),
            Family::Chunks => self.scan_chunks(start, end, each),
            _ => checked(visit(self.entries(family, start, end), each)),
        }
    }

    /// Merges those that RocksDB holds with those in segments.
    fn scan_chunks(&self, start: &[u8], end: &[u8], mut each: impl FnMut(&[u8], &[u8]) -> bool) {
        let mut held = self.entries(Family::Chunks, start, end);
        let mut places = self.entries(Family::State, &place_key(start), &place_key(end));
        held.seek_to_first();
        places.seek_to_first();
        loop {
            checked(held.status().and(places.status()));
            let placed = places.item().map(|(key, place)| (&key[1..], place));
            let (take_held, take_placed, wanted) = match (held.item(), placed) {
                (Some((key, chunk)), placed) if placed.is_none_or(|(other, _)| key <= other) => {
                    (true, placed.is_some_and(|(other, _)| key == other), each(key, chunk))
                }
                (_, Some((key, place))) => (false, true, each(key, &self.read(record::decode(place)))),
                _ => return,
            };
            if !wanted {
                return;
            }
            take_held.then(|| held.next());
            take_placed.then(|| places.next());
        }
    }

    /// The value of the last entry from `start` up to but excluding `end`. Not for chunks.
    pub fn last(&self, family: Family, start: &[u8], end: &[u8]) -> Option<Vec<u8>> {
        let mut entries = self.entries(family, start, end);
        entries.seek_to_last();
        checked(entries.status());
        entries.value().map(<[u8]>::to_vec)
    }
}
