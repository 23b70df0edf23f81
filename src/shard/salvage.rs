//! Makes a shard consistent again when any of its records, chunks and log entries may be missing or out of date.

use std::collections::{BTreeMap, BTreeSet};

use super::machine::Payload;
use super::shelf::shelved_chunks;
use super::store::{deadline_key, numbers, queue_key, read_queues, run_key, seen_key, share_key};
use crate::ids::QueueId;
use crate::journal::Keyspace;
use crate::message::ChunkId;
use crate::queue::{GroupRecord, QueueRecord, RunRecord};
use crate::storage::{Family, Op, record};

#[derive(Debug, Clone, Copy, Default)]
pub struct Messages {
    pub kept: u64,
    /// As far as the queue's own count shows.
    pub lost: u64,
}

pub struct Salvaged {
    pub queues: BTreeMap<QueueId, Messages>,
    /// No chunk is of a later load.
    pub last_load: u64,
}

/// Comes after [`replay`]. Chunks that no queue claims any more become the queue `strays`.
pub async fn salvage(keys: &Keyspace, strays: QueueId) -> Salvaged {
    let mut records: BTreeMap<_, _> = read_queues(keys).into_iter().collect();
    let mut runs: BTreeMap<QueueId, Vec<RunRecord>> = records.keys().map(|queue| (*queue, Vec::new())).collect();
    keys.scan(b"r", b"s", |key, value| {
        runs.entry(QueueId(numbers::<2>(key)[0])).or_default().push(record::decode(value));
        true
    });
    let mut chunks = BTreeSet::new();
    keys.storage.view().scan(Family::Chunks, &keys.within(&[]), &keys.within(&[u8::MAX]), |key, _| {
        let [load, number] = numbers(key);
        chunks.insert(ChunkId { load, number })
    });
    let last_load = chunks.last().map_or(0, |chunk| chunk.load);
    shelved_chunks(keys).iter().for_each(|chunk| _ = chunks.remove(chunk));
    let (claimed, mut next) = (BTreeSet::from_iter(runs.values().flatten().map(|run| run.chunk)), None);
    for &id in chunks.difference(&claimed) {
        let run = RunRecord::of_stray(next, id, keys.chunk(id).expect("it was just listed"));
        next = Some(run.end());
        runs.entry(strays).or_default().push(run);
    }

    // Only deduplication keys and the positions of groups are kept. The rest follows from the runs, or ends with the old nodes.
    let (mut writes, mut queues, mut shares) = (keys.storage.bulk(), BTreeMap::new(), BTreeMap::<_, u32>::new());
    writes.push(Op::DeleteRange(Family::State, keys.state_key(b"o"), keys.state_key(b"u")));
    keys.scan(b"g", b"h", |key, value| {
        writes.push(keys.put(key, record::encode(&record::decode::<GroupRecord>(value).without_members())));
        true
    });
    for (queue, mut runs) in runs {
        let has_seen = |block| keys.get(&seen_key(queue, block)).is_some();
        let has_chunk = |chunk| chunks.contains(&chunk);
        let (record, lost) = QueueRecord::salvage(records.remove(&queue), &mut runs, has_chunk, has_seen);
        queues.insert(queue, Messages { kept: record.messages(), lost });
        writes.push(keys.put(&queue_key(queue), record::encode(&record)));
        for run in runs {
            *shares.entry((run.chunk, run.shared)).or_default() += 1;
            writes.push(keys.put(&run_key(queue, run.end()), record::encode(&run)));
            if let Some(deadline) = run.deadline() {
                let copy = if run.count == 1 { record::encode(&run) } else { Default::default() };
                writes.push(keys.put(&deadline_key(queue, deadline), copy));
            }
            writes.pace().await;
        }
    }
    for &chunk in &chunks {
        if let Some(runs) = shares.get(&(chunk, true)) {
            writes.push(keys.put(&share_key(chunk), record::encode(runs)));
        } else if !shares.contains_key(&(chunk, false)) {
            writes.push(Op::Delete(Family::Chunks, keys.chunk_key(chunk)));
        }
        writes.pace().await;
    }
    writes.finish().await;
    Salvaged { queues, last_load }
}

/// Applies the whole log again, which mends the records that it covers. Unlike the machine, it goes on after a hole.
/// Returns the highest number that the id of a stored queue has.
pub async fn replay(keys: &Keyspace) -> u64 {
    let (mut writes, mut next_index, mut last) = (keys.storage.bulk(), 0, None);
    for (index, proposal) in keys.entries_left() {
        if std::mem::replace(&mut next_index, index + 1) != index {
            last = None;
        }
        let Some(proposal) = proposal else { continue };
        let free = |chunk| Op::Delete(Family::Chunks, keys.chunk_key(chunk));
        match record::decode(&proposal.payload) {
            Payload::Begin => last = Some((index, 0)),
            Payload::Writes(position, list) if last.is_none_or(|last| last == (position.load, position.entry - 1)) => {
                last = Some((position.load, position.entry));
                list.into_iter().for_each(|write| writes.push(write.into_op(keys)));
            }
            Payload::Writes(..) => proposal.chunks.iter().for_each(|(chunk, _)| writes.push(free(*chunk))),
        }
        writes.pace().await;
    }
    writes.finish().await;
    let mut highest = 0;
    keys.scan(b"q", b"s", |key, _| {
        let [queue] = numbers(&key[..9]);
        highest = highest.max(QueueId(queue).number());
        true
    });
    highest
}
