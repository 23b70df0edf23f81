//! A group's log: on disk, with its newest entries in memory.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::Stream;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{EntryPayload, Membership, RaftLogReader};
use parking_lot::Mutex;

use super::{Entry, Keyspace, LogId, Proposal, Types};
use crate::blocking::aside;
use crate::storage::{Family, Op, Urgency, record};

/// Applied entries that stay in memory for the other replicas.
const TAIL_BYTES: usize = 8 << 20;
/// What one message to a replica carries, unless a single entry is larger.
const READ_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Tail {
    entries: VecDeque<Entry>,
    bytes: usize,
    /// Entries below these indexes are on disk, and have been read for applying.
    flushed: u64,
    applied: u64,
    /// Counts truncations, after which a write that was under way no longer speaks for its indexes.
    truncations: u64,
    vote: Option<VoteOf<Types>>,
}

impl Tail {
    fn shrink_to(&mut self, bytes: usize) {
        let done = self.flushed.min(self.applied);
        while self.bytes > bytes
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.log_id.index < done)
        {
            self.bytes -= size(&entry);
        }
    }

    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.entries.retain(|entry| keep(entry.log_id.index));
        self.bytes = self.entries.iter().map(size).sum();
    }
}

fn proposal(entry: &Entry) -> Option<&Proposal> {
    match &entry.payload {
        EntryPayload::Normal(proposal) => Some(proposal),
        _ => None,
    }
}

fn size(entry: &Entry) -> usize {
    128 + proposal(entry).map_or(0, Proposal::size)
}

fn without_bodies(entry: &Entry) -> Entry {
    let Some(Proposal { payload, chunks, .. }) = proposal(entry) else { return entry.clone() };
    let chunks = chunks.iter().map(|(id, _)| (*id, None)).collect();
    Entry { log_id: entry.log_id, payload: EntryPayload::Normal(Proposal::new(payload.clone(), chunks)) }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start + 1,
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(end) => start..end + 1,
        Bound::Excluded(end) => start..*end,
        Bound::Unbounded => start..u64::MAX,
    }
}

#[derive(Clone)]
pub struct Log {
    keys: Arc<Keyspace>,
    tail: Arc<Mutex<Tail>>,
}

impl Log {
    pub fn open(keys: Arc<Keyspace>) -> Self {
        let vote = keys.storage.get(Family::Log, &keys.within(b"v")).map(|bytes| record::decode(&bytes));
        Self { keys, tail: Arc::new(Mutex::new(Tail { vote, ..Tail::default() })) }
    }

    pub fn release_memory(&self) {
        self.tail.lock().shrink_to(0);
    }

    /// Reads entries until they come to `max_bytes`.
    fn read(&self, indexes: Range<u64>, bodies: bool, max_bytes: usize) -> Vec<Entry> {
        let mut bytes = 0;
        let mut fits = |entry: &Entry| {
            bytes += size(entry);
            bytes == size(entry) || bytes <= max_bytes
        };
        let (on_disk, in_memory) = {
            let tail = self.tail.lock();
            let first = tail.entries.front().map_or(u64::MAX, |entry| entry.log_id.index);
            let wanted = tail.entries.iter().skip(indexes.start.saturating_sub(first) as usize);
            let wanted = wanted.take_while(|entry| entry.log_id.index < indexes.end);
            let wanted = wanted.map(|entry| if bodies { entry.clone() } else { without_bodies(entry) });
            if indexes.start >= first {
                return wanted.take_while(fits).collect();
            }
            (indexes.start..indexes.end.min(first), if max_bytes == usize::MAX { wanted.collect() } else { Vec::new() })
        };
        let mut entries = Vec::new();
        let (start, end) = (self.keys.entry_key(on_disk.start), self.keys.entry_key(on_disk.end.max(on_disk.start)));
        self.keys.storage.view().scan(Family::Log, &start, &end, |_, value| {
            let mut entry: Entry = record::decode(value);
            if let (true, EntryPayload::Normal(proposal)) = (bodies, &mut entry.payload) {
                proposal.chunks.iter_mut().for_each(|(id, body)| *body = self.keys.chunk(*id));
            }
            fits(&entry).then(|| entries.push(entry)).is_some()
        });
        entries.extend(in_memory);
        entries
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.read(indexes(range), true, usize::MAX))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        // What has left memory may be of any size.
        let in_memory = self.tail.lock().entries.front().is_some_and(|first| first.log_id.index <= start);
        Ok(aside(if in_memory { 0 } else { usize::MAX }, || self.read(start..end, true, READ_BYTES)))
    }

    /// Only applying reads this way, and it needs no bodies.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        let indexes = indexes(range);
        let entries = self.read(indexes.clone(), false, usize::MAX);
        let mut tail = self.tail.lock();
        tail.applied = indexes.end;
        tail.shrink_to(if self.keys.is_alone() { 0 } else { TAIL_BYTES });
        futures_util::stream::iter(entries.into_iter().map(Ok))
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.tail.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.keys.storage.written(Vec::new(), Urgency::Now).await;
        let view = self.keys.storage.view();
        let purged = view.get(Family::Log, &self.keys.within(b"p")).map(|bytes| record::decode(&bytes));
        let last = view.last(Family::Log, &self.keys.entry_key(0), &self.keys.entry_key(u64::MAX));
        let last = last.map(|bytes| record::decode::<Entry>(&bytes).log_id);
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let put = Op::Put(Family::Log, self.keys.within(b"v"), record::encode(vote));
        self.keys.storage.written(vec![put], Urgency::Sync).await;
        self.tail.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry, IntoIter: Send> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (mut ops, mut next, mut committed) = (Vec::new(), 0, Vec::new());
        let mut tail = self.tail.lock();
        for entry in entries {
            for (id, body) in proposal(&entry).iter().flat_map(|proposal| &proposal.chunks) {
                ops.extend(
                    body.iter().map(|body| Op::Put(Family::Chunks, self.keys.chunk_key(*id), body.bytes().clone())),
                );
            }
            ops.push(Op::Put(
                Family::Log,
                self.keys.entry_key(entry.log_id.index),
                record::encode(&without_bodies(&entry)),
            ));
            // A second voter comes only after its entry as a learner has been applied.
            committed.extend(
                proposal(&entry).filter(|_| self.keys.is_alone()).and_then(|proposal| proposal.committed.clone()),
            );
            next = entry.log_id.index + 1;
            tail.bytes += size(&entry);
            tail.entries.push_back(entry);
        }
        let (shared, truncations) = (self.tail.clone(), tail.truncations);
        drop(tail);
        self.keys.storage.write_then(ops, Urgency::Sync, move || {
            committed.iter().for_each(|committed| committed());
            let mut tail = shared.lock();
            if tail.truncations == truncations {
                tail.flushed = tail.flushed.max(next);
            }
            drop(tail);
            callback.io_completed(Ok(()));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        let mut ops = vec![Op::DeleteRange(Family::Log, self.keys.entry_key(from), self.keys.entry_key(u64::MAX))];
        // An arriving snapshot may refer to these very chunks. It deletes the others itself.
        if !self.keys.snapshot_in.load(SeqCst) {
            for entry in self.read(from..u64::MAX, false, usize::MAX) {
                let ids = proposal(&entry).into_iter().flat_map(|proposal| &proposal.chunks);
                ops.extend(ids.map(|(id, _)| Op::Delete(Family::Chunks, self.keys.chunk_key(*id))));
            }
        }
        self.keys.storage.written(ops, Urgency::Now).await;
        let mut tail = self.tail.lock();
        tail.retain(|index| index < from);
        (tail.flushed, tail.truncations) = (from, tail.truncations + 1);
        Ok(())
    }

    /// Chunks stay: they go when the entry that frees them is applied.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let ops = vec![
            Op::Put(Family::Log, self.keys.within(b"p"), record::encode(&last)),
            Op::DeleteRange(Family::Log, self.keys.entry_key(0), self.keys.entry_key(last.index + 1)),
        ];
        self.keys.storage.written(ops, Urgency::Now).await;
        self.tail.lock().retain(|index| index > last.index);
        Ok(())
    }
}

/// Makes this node the only member of a stopped group, and commits whatever its log holds, followed by `payload`.
/// It breaks Raft's rules on purpose, so the other replicas must never be heard again.
pub async fn take_over(keys: Arc<Keyspace>, payload: Option<bytes::Bytes>) -> io::Result<()> {
    let (node, mut log) = (keys.storage.node_id(), Log::open(keys.clone()));
    let last = log.get_log_state().await?.last_log_id.max(keys.applied(&keys.storage.view()).log_id);
    let term =
        log.read_vote().await?.map_or(0, |vote| vote.leader_id.term).max(last.map_or(0, |id| id.leader_id.term)) + 1;
    if let Some(applied) = last.filter(|_| last == keys.applied(&keys.storage.view()).log_id) {
        log.purge(applied).await?;
    }
    let alone = EntryPayload::Membership(Membership::new_with_defaults(vec![[node].into()], []));
    let payloads =
        [alone].into_iter().chain(payload.map(|payload| EntryPayload::Normal(Proposal::new(payload, Vec::new()))));
    let entries = (last.map_or(0, |id| id.index + 1)..).zip(payloads);
    let entries = entries.map(|(index, payload)| Entry { log_id: LogId::new(term.into(), index), payload });
    log.save_vote(&VoteOf::<Types>::new_committed(term, node)).await?;
    log.append(entries, IOFlushed::noop()).await?;
    keys.storage.written(Vec::new(), Urgency::Sync).await;
    Ok(())
}
