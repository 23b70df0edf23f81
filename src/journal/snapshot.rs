//! Snapshots. None is ever built: the stored state is one, and a RocksDB snapshot holds it still for a transfer.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use openraft::RaftSnapshotBuilder;
use openraft::storage::{Snapshot, SnapshotMeta};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use serde::{Deserialize, Serialize};

use super::keyspace::Applied;
use super::{Keyspace, Types};
use crate::storage::{Family, Key, Op, Urgency, View};

const PAGE_BYTES: usize = 1 << 20;

pub enum Image {
    Outgoing(Outgoing),
    Incoming(Incoming),
}

/// A piece of a snapshot, with keys as they are within the group.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub records: Vec<(Bytes, Bytes)>,
    pub chunks: Vec<(Bytes, Bytes)>,
}

/// The log is not purged while one of these exists, or a busy group would need a new snapshot after each.
pub struct Outgoing {
    keys: Arc<Keyspace>,
    view: View,
    generation: u8,
}

impl Outgoing {
    /// Reads the whole snapshot, for as long as `send` returns true. It blocks.
    pub fn read(&self, mut send: impl FnMut(Page) -> bool) -> bool {
        let keys = &self.keys;
        let state = (keys.state_key_in(self.generation, &[]), keys.state_key_in(self.generation + 1, &[]));
        let (mut page, mut bytes, mut wanted) = (Page::default(), 0, true);
        for (family, (start, end)) in [(Family::State, state), (Family::Chunks, (keys.within(&[]), keys.end()))] {
            self.view.scan(family, &start, &end, |key, value| {
                let list = if family == Family::State { &mut page.records } else { &mut page.chunks };
                list.push((Bytes::copy_from_slice(&key[start.len()..]), Bytes::copy_from_slice(value)));
                bytes += key.len() + value.len();
                if bytes >= PAGE_BYTES {
                    (wanted, bytes) = (wanted && send(std::mem::take(&mut page)), 0);
                }
                wanted
            });
        }
        wanted && send(page)
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.keys.snapshots_out.fetch_sub(1, SeqCst);
    }
}

/// Records wait in the spare generation. Chunks go straight to their keys, whose content never changes.
pub struct Incoming {
    keys: Arc<Keyspace>,
    /// The chunks that this replica had, and that the snapshot has not named so far, with their sizes.
    stale: BTreeMap<Key, u64>,
}

fn clear(keys: &Keyspace, generation: u8) -> Op {
    Op::DeleteRange(Family::State, keys.state_key_in(generation, &[]), keys.state_key_in(generation + 1, &[]))
}

impl Incoming {
    /// Fails while another snapshot is arriving.
    pub async fn begin(keys: Arc<Keyspace>) -> io::Result<Self> {
        if keys.snapshot_in.swap(true, SeqCst) {
            return Err(io::Error::other("another snapshot is arriving"));
        }
        let mut incoming = Self { keys, stale: BTreeMap::new() };
        let keys = &incoming.keys;
        keys.storage.written(vec![clear(keys, keys.generation() ^ 1)], Urgency::Now).await;
        let list = move || {
            let keys = &incoming.keys;
            keys.storage.view().scan(Family::Chunks, &keys.within(&[]), &keys.end(), |key, value| {
                incoming.stale.insert(key.into(), value.len() as u64);
                true
            });
            incoming
        };
        Ok(tokio::task::spawn_blocking(list).await?)
    }

    pub async fn write(&mut self, page: Page) {
        let (keys, spare) = (&self.keys, self.keys.generation() ^ 1);
        let records =
            page.records.into_iter().map(|(key, value)| Op::Put(Family::State, keys.state_key_in(spare, &key), value));
        let chunks = page.chunks.into_iter().map(|(key, value)| (keys.within(&key), value));
        let chunks = chunks.filter(|(key, _)| self.stale.remove(key).is_none());
        let ops = records.chain(chunks.map(|(key, value)| Op::Put(Family::Chunks, key, value))).collect();
        keys.storage.written(ops, Urgency::Now).await;
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.keys.snapshot_in.store(false, SeqCst);
    }
}

pub(super) async fn take(keys: &Arc<Keyspace>) -> SnapshotOf<Types, Image> {
    keys.snapshots_out.fetch_add(1, SeqCst);
    let mut outgoing = Outgoing { keys: keys.clone(), view: keys.storage.view(), generation: 0 };
    keys.storage.written(Vec::new(), Urgency::Now).await;
    outgoing.view = keys.storage.snapshot();
    let Applied { log_id, membership, generation } = keys.applied(&outgoing.view);
    outgoing.generation = generation;
    Snapshot {
        meta: SnapshotMeta { last_log_id: log_id, last_membership: membership },
        snapshot: Image::Outgoing(outgoing),
    }
}

/// Switches to a snapshot that has arrived whole, in one synced batch.
pub(super) async fn install(keys: &Keyspace, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<Applied> {
    let Image::Incoming(mut incoming) = image else { return Err(io::Error::other("the snapshot was not received")) };
    let old = keys.generation();
    let applied = Applied { log_id: meta.last_log_id, membership: meta.last_membership.clone(), generation: old ^ 1 };
    let stale = std::mem::take(&mut incoming.stale).into_iter().map(|(key, size)| Op::Free(Family::Chunks, key, size));
    keys.storage.written(stale.chain([keys.put_applied(&applied), clear(keys, old)]).collect(), Urgency::Sync).await;
    keys.adopt(&applied);
    Ok(applied)
}

pub struct Builder(pub(super) Arc<Keyspace>);

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        Ok(take(&self.0).await)
    }
}
