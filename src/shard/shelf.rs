//! Values under keys, which one replicated shard keeps beside its queues: MQTT's retained messages and sessions.
//!
//! They stay on disk, and are journalled in the shard's entries. A key is a kind, and then:
//!
//! ```text
//! 'r' vhost topic                 a retained message
//! 's' vhost client                a session
//! 'd' time vhost client           that session has something due then
//! 'h' incarnation vhost client    a connection of that node holds it
//! ```

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::entries::Deferred;
use super::leader::{Leader, Ticket};
use super::machine::Write;
use super::protocol::Answer;
use super::store::Writes;
use crate::ids::{Name, QueueId, VhostId};
use crate::journal::Keyspace;
use crate::message::mqtt::{self, View};
use crate::message::{Chunk, ChunkId};
use crate::queue::Millis;
use crate::storage::{Family, key, record};

pub const RETAINED: u8 = b'r';
pub const SESSION: u8 = b's';
pub const DUE: u8 = b'd';
pub const HELD: u8 = b'h';

/// A larger value is stored as a chunk, which the Raft log does not keep a copy of.
const INLINE_BYTES: usize = 256;
/// A read blocks the shard, so it ends after this many keys or bytes.
const PAGE: (usize, usize) = (500, 1 << 20);

pub type ShelfKey = Vec<u8>;

pub fn shelf_key(kind: u8, numbers: &[u64], name: &[u8]) -> ShelfKey {
    let numbers = numbers.iter().flat_map(|number| number.to_be_bytes());
    [kind].into_iter().chain(numbers).chain(name.iter().copied()).collect()
}

/// The vhost of a key, and its topic or client.
pub fn subject_of(key: &[u8]) -> Option<(VhostId, &str)> {
    let (vhost, name) = key.get(if matches!(*key.first()?, DUE | HELD) { 9 } else { 1 }..)?.split_first_chunk()?;
    Some((VhostId(u64::from_be_bytes(*vhost)), str::from_utf8(name).ok()?))
}

pub fn digest(value: &Chunk) -> u64 {
    xxh3_64(value.bytes())
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ShelfCall {
    /// Sets a value and moves its index key, if the present value has this [`digest`]. Otherwise the answer has it.
    Swap { key: ShelfKey, expected: Option<u64>, value: Option<Chunk>, index: [Option<ShelfKey>; 2] },
    /// With a filter, only the retained messages that match it.
    Read { from: ShelfKey, to: ShelfKey, filter: Option<Name> },
    /// Goes through a page of keys, and deletes what has expired or lost its vhost.
    Tidy { from: ShelfKey },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shelved {
    pub values: Vec<(ShelfKey, Chunk)>,
    /// Where the next page begins.
    pub next: Option<ShelfKey>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Place {
    Inline(Chunk),
    Apart(ChunkId, u32),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    place: Place,
    expires: Option<Millis>,
}

struct Recent {
    value: Option<Chunk>,
    apart: Option<(ChunkId, u32)>,
    entry: u64,
}

#[derive(Default)]
pub struct Shelf {
    /// For the open entry.
    unsaved: BTreeMap<ShelfKey, Option<(Chunk, Option<Millis>)>>,
    /// In entries that cannot be read from the disk yet.
    recent: BTreeMap<ShelfKey, Recent>,
    /// The last entry that changes anything.
    last_entry: u64,
    /// Each waits for an entry to be stored.
    reads: VecDeque<(u64, Ticket, ShelfCall)>,
}

fn on_disk(shelved: &[u8]) -> crate::storage::Key {
    key(&[b"v", shelved])
}

/// The chunks that belong to no queue, and yet are in use.
pub fn shelved_chunks(keys: &Keyspace) -> BTreeSet<ChunkId> {
    let mut chunks = BTreeSet::new();
    keys.scan(b"v", b"w", |_, value| {
        if let Place::Apart(id, _) = record::decode::<Stored>(value).place {
            chunks.insert(id);
        }
        true
    });
    chunks
}

impl Leader {
    fn put_on_shelf(&mut self, key: ShelfKey, value: Option<(Chunk, Option<Millis>)>) {
        self.entries.grow(key.len() + value.as_ref().map_or(0, |(chunk, _)| chunk.size()));
        self.shelf.unsaved.insert(key, value);
        self.shelf.last_entry = self.entries.open_number();
    }

    fn stored_on_shelf(&self, key: &[u8]) -> Option<Stored> {
        self.surroundings.keys.get(&on_disk(key)).map(|bytes| record::decode(&bytes))
    }

    fn find_on_shelf(&self, key: &[u8]) -> Option<Chunk> {
        match (self.shelf.unsaved.get(key), self.shelf.recent.get(key)) {
            (Some(unsaved), _) => unsaved.clone().map(|(value, _)| value),
            (_, Some(recent)) => recent.value.clone(),
            _ => match self.stored_on_shelf(key)?.place {
                Place::Inline(value) => Some(value),
                Place::Apart(id, _) => self.surroundings.keys.chunk(id),
            },
        }
    }

    /// Keeps each message as the last of its topic. One without a body only removes the last.
    pub fn retain(&mut self, vhost: VhostId, messages: &Chunk) {
        for message in messages.all() {
            let (view, mut topic) = (View::of(message), String::new());
            view.put_topic(&mut topic);
            let value = (!message.body.is_empty()).then(|| (Chunk::from_iter([message]), view.expires()));
            self.put_on_shelf(shelf_key(RETAINED, &[vhost.0], topic.as_bytes()), value);
        }
    }

    pub fn use_shelf(&mut self, ticket: Ticket, call: ShelfCall) {
        let ShelfCall::Swap { key, expected, value, index: [old, new] } = call else {
            if self.shelf.last_entry == self.entries.open_number() {
                self.entries.hurry();
            }
            self.shelf.reads.push_back((self.shelf.last_entry, ticket, call));
            return self.read_shelf();
        };
        let present = self.find_on_shelf(&key);
        if present.as_ref().map(digest) == expected {
            if old != new {
                old.into_iter().for_each(|old| self.put_on_shelf(old, None));
                new.into_iter().for_each(|new| self.put_on_shelf(new, Some((Chunk::from_iter([]), None))));
            }
            // Even a write that changes nothing proves that this node still leads.
            self.put_on_shelf(key, value.map(|value| (value, None)));
            return self.entries.defer(ticket, Deferred::Answer(Answer::Done), true);
        }
        let answer = match present {
            // It was sent again after a change of leader.
            _ if present == value => Answer::Done,
            _ => Answer::Shelved(Shelved { values: Vec::from_iter(present.map(|it| (key, it))), next: None }.into()),
        };
        self.answer_behind_all(ticket, Deferred::Answer(answer));
    }

    /// Answers the reads that the disk can serve by now.
    pub fn read_shelf(&mut self) {
        let stored = self.entries.last_stored();
        while let Some((_, ticket, call)) = self.shelf.reads.pop_front_if(|(entry, ..)| *entry <= stored) {
            let page = match call {
                ShelfCall::Read { from, to, filter } => self.read_page(&from, &to, filter.as_deref()),
                ShelfCall::Tidy { from } => self.tidy(ticket, &from),
                ShelfCall::Swap { .. } => unreachable!("a swap does not wait"),
            };
            self.answer(ticket, Answer::Shelved(page.into()));
        }
    }

    /// Later entries are applied meanwhile, so keys and chunks are read from one snapshot.
    fn read_page(&self, from: &[u8], to: &[u8], filter: Option<&str>) -> Shelved {
        let (keys, mut page, mut left) = (&self.surroundings.keys, Shelved::default(), PAGE);
        let (view, prefix) = (keys.storage.snapshot(), keys.state_key(&on_disk(&[])).len());
        view.scan(Family::State, &keys.state_key(&on_disk(from)), &keys.state_key(&on_disk(to)), |key, value| {
            let key = &key[prefix..];
            if left.0 == 0 || left.1 == 0 {
                page.next = Some(key.into());
                return false;
            }
            left.0 -= 1;
            if filter.is_none_or(|filter| subject_of(key).is_some_and(|(_, topic)| mqtt::matches(filter, topic))) {
                let Stored { place, expires } = record::decode(value);
                let value = match place {
                    _ if expires.is_some_and(|expires| expires <= self.context.now) => None,
                    Place::Inline(value) => Some(value),
                    // Only a repair leaves a key without its chunk.
                    Place::Apart(id, _) => view.get(Family::Chunks, &keys.chunk_key(id)).map(Chunk::from),
                };
                left.1 = left.1.saturating_sub(value.as_ref().map_or(0, Chunk::size));
                page.values.extend(value.map(|value| (key.into(), value)));
            }
            true
        });
        page
    }

    fn tidy(&mut self, ticket: Ticket, from: &[u8]) -> Shelved {
        let topology = self.surroundings.topology.current();
        let (mut page, mut left, mut stale) = (Shelved::default(), PAGE.0, Vec::new());
        self.surroundings.keys.scan(&on_disk(from), b"w", |key, value| {
            let key = &key[1..];
            if left == 0 {
                page.next = Some(key.into());
                return false;
            }
            left -= 1;
            let expired = record::decode::<Stored>(value).expires.is_some_and(|expires| expires <= self.context.now);
            let orphaned = subject_of(key).is_none_or(|(vhost, _)| topology.has_deleted(QueueId::delays(vhost)));
            let replaced = self.shelf.unsaved.contains_key(key) || self.shelf.recent.contains_key(key);
            stale.extend(((expired || orphaned) && !replaced).then(|| key.to_vec()));
            true
        });
        if !stale.is_empty() {
            stale.into_iter().for_each(|key| self.put_on_shelf(key, None));
            // An entry is written only for something that waits. No request has the number 0.
            self.entries.defer(Ticket { number: 0, ..ticket }, Deferred::Answer(Answer::Done), false);
        }
        page
    }

    /// Adds what has changed to the writes of the entry with this number.
    pub fn save_shelf(&mut self, entry: u64, writes: &mut Writes) {
        for (key, value) in std::mem::take(&mut self.shelf.unsaved) {
            let earlier = match self.shelf.recent.get(&key).map(|recent| recent.apart) {
                Some(apart) => apart,
                None => self.stored_on_shelf(&key).and_then(|stored| stored.place.apart()),
            };
            writes.journal.extend(earlier.map(|(id, size)| Write::Free(id, size)));
            let mut recent = Recent { value: None, apart: None, entry };
            if let Some((value, expires)) = value {
                let place = match value.size() {
                    ..=INLINE_BYTES => Place::Inline(value.clone()),
                    size => Place::Apart(self.context.new_chunk_id(), size as u32),
                };
                writes.chunks.extend(place.apart().map(|(id, _)| (id, Some(value.clone()))));
                (recent.value, recent.apart) = (Some(value), place.apart());
                writes.journal.push(Write::Put(on_disk(&key), record::encode(&Stored { place, expires })));
            } else {
                writes.journal.push(Write::Delete(on_disk(&key)));
            }
            self.shelf.recent.insert(key, recent);
        }
    }

    /// Call when further entries have been stored.
    pub fn shelf_stored(&mut self) {
        let stored = self.entries.last_stored();
        self.shelf.recent.retain(|_, recent| recent.entry > stored);
        self.read_shelf();
    }
}

impl Place {
    fn apart(&self) -> Option<(ChunkId, u32)> {
        if let Self::Apart(id, size) = *self { Some((id, size)) } else { None }
    }
}
