//! Takes a backup: pauses every shard, freezes them all, and then reads the frozen queues at leisure.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, join_all};
use rangemap::RangeSet;

use crate::archive::{Bundle, Part, Place, Record, Summary};
use crate::broker::Broker;
use crate::error::{Result, refuse};
use crate::ids::{Name, QueueId, ShardId};
use crate::message::Chunk;
use crate::queue::{Label, MessageId, Positions, Selection};
use crate::shard::protocol::{Answer, Frozen, Inspection};
use crate::shard::shelf::{RETAINED, ShelfCall, ShelfKey, subject_of};
use crate::shard::wall_clock;
use crate::topology::{ShardKind, Topology};

/// Longer than a failover, and well within what a shard waits in a pause.
const PAUSE_PATIENCE: Duration = Duration::from_secs(5);
/// How often the shards whose turn has not come are told to keep their snapshots.
const RENEWAL: Duration = Duration::from_secs(30);
const INTERRUPTED: &str = "a shard changed its leader or became unreachable during the backup";

struct Source {
    shard: ShardId,
    queue: QueueId,
    vhost: Name,
    place: Place,
    positions: Option<Positions>,
}

/// Dropping it frees what the shards keep for it.
pub struct Backup {
    broker: Arc<Broker>,
    number: u64,
    shards: Vec<ShardId>,
    sources: VecDeque<Source>,
    /// The next page of the first source, which is read while the one before it is sent.
    reading: Option<BoxFuture<'static, Answer>>,
    /// Where the retained messages go on, and those that have been read.
    shelf: Option<ShelfKey>,
    retained: VecDeque<Bundle>,
    renewed: Instant,
    pub summary: Summary,
    /// It is no older than the frozen queues.
    pub topology: Arc<Topology>,
}

impl Broker {
    /// With `partial`, shards that do not answer are left out.
    pub async fn begin_backup(self: &Arc<Self>, partial: bool) -> Result<Backup> {
        self.check_current()?;
        let (topology, number) = (self.topology.current(), rand::random());
        let replicated =
            topology.shards.values().filter(|shard| shard.kind == ShardKind::Replicated).map(|shard| shard.id);
        let used = topology.queues.values().filter(|queue| queue.owner.is_none()).map(|queue| queue.target.shard);
        let shards = Vec::from_iter(BTreeSet::from_iter(replicated.chain(used)));
        let summary =
            Summary { leveret_version: env!("CARGO_PKG_VERSION").into(), taken_at: wall_clock(), ..Summary::default() };
        let mut backup = Backup {
            broker: self.clone(),
            number,
            shards,
            sources: VecDeque::new(),
            reading: None,
            shelf: None,
            retained: VecDeque::new(),
            renewed: Instant::now(),
            summary,
            topology,
        };

        let pauses = backup
            .shards
            .iter()
            .map(|shard| tokio::time::timeout(PAUSE_PATIENCE, self.inspect(*shard, Inspection::Pause(number))));
        let mut paused = Vec::new();
        for (shard, answer) in backup.shards.iter().zip(join_all(pauses).await) {
            match answer {
                Ok(Answer::Done) => paused.push(*shard),
                // Its queues ended with its node.
                Ok(Answer::NoQueue) => {}
                _ => backup.summary.missing.push(describe_shard(&backup.topology, *shard)),
            }
        }
        if !partial && !backup.summary.missing.is_empty() {
            refuse!(InternalError, "cannot reach {}", backup.summary.missing.join("; "));
        }
        let frozen = join_all(paused.iter().map(|shard| self.inspect(*shard, Inspection::Freeze(number)))).await;
        self.check_current()?;
        backup.topology = self.topology.current();
        backup.shelf = paused.contains(&backup.topology.shelf_shard()).then(|| vec![RETAINED]);
        for (shard, answer) in paused.into_iter().zip(frozen) {
            let Answer::Frozen(queues) = answer else {
                // It fails as it would a moment later, so that the command starts again.
                backup.reading = Some(std::future::ready(Answer::Unavailable).boxed());
                return Ok(backup);
            };
            for frozen in queues {
                if let Some((vhost, place)) = place_of(&backup.topology, &frozen) {
                    backup.summary.messages += frozen.messages;
                    backup.sources.push_back(Source {
                        shard,
                        queue: frozen.queue,
                        vhost,
                        place,
                        positions: frozen.positions,
                    });
                }
            }
        }
        // What is further on its way comes first, so that nothing overtakes it during a restore.
        backup.sources.make_contiguous().sort_by_key(|source| match source.place {
            Place::Queue(_) => 0,
            Place::Waiting(_) => 1,
            Place::Held(_) | Place::Due => 2,
            Place::Delayed | Place::Retained => 3,
        });
        Ok(backup)
    }

    fn check_current(&self) -> Result<()> {
        if !self.check_lease() {
            refuse!(InternalError, "the node is cut off from the cluster");
        }
        Ok(())
    }
}

fn describe_shard(topology: &Topology, shard: ShardId) -> String {
    let mut queues = topology.queues.values().filter(|queue| queue.target.shard == shard);
    let retained = if shard == topology.shelf_shard() { " (that of the retained messages)" } else { "" };
    match (queues.next(), queues.count()) {
        (None, _) => format!("shard {}{retained}, which may have delayed messages", shard.0),
        (Some(queue), 0) => format!("shard {}{retained}, with {queue}", shard.0),
        (Some(queue), more) => format!("shard {}{retained}, with {queue} and {more} more", shard.0),
    }
}

/// `None` for what is exclusive to a connection, or has been deleted.
fn place_of(topology: &Topology, &Frozen { queue: id, vhost, .. }: &Frozen) -> Option<(Name, Place)> {
    let Some(queue) = topology.queues.get(&id.owner()).filter(|queue| queue.owner.is_none()) else {
        let (vhost, place) =
            id.delays_of().map(|vhost| (vhost, Place::Delayed)).or(vhost.map(|vhost| (vhost, Place::Due)))?;
        return Some((topology.vhost_by_id(vhost)?.def.name.clone(), place));
    };
    let place = match id {
        _ if id.is_spool() => Place::Held,
        _ if id == id.waiting_room() => Place::Waiting,
        _ => Place::Queue,
    };
    Some((queue.vhost.clone(), place(queue.name.clone())))
}

impl Backup {
    /// The messages, and then [`Record::End`] or [`Record::Failed`].
    pub async fn next(&mut self) -> Record {
        if self.renewed.elapsed() > RENEWAL {
            self.renewed = Instant::now();
            self.tell_all(Inspection::Keep(self.number));
        }
        let Some(reading) = self.reading.take().or_else(|| self.read(Selection::everything())) else {
            return self.next_retained().await.unwrap_or_else(|_| Record::Failed(INTERRUPTED.into()));
        };
        let Answer::Page(page, _) = reading.await else { return Record::Failed(INTERRUPTED.into()) };
        let Source { vhost, place, .. } = &self.sources[0];
        let (vhost, place) = (vhost.clone(), place.clone());
        let positions = self.sources.pop_front_if(|_| page.rest.is_empty()).and_then(|source| source.positions);
        self.reading = self.read(if page.rest.is_empty() { Selection::everything() } else { page.rest });
        let parts = page.parcels.iter().map(|parcel| Part::new(parcel.label, &parcel.chunk));
        let size = page.parcels.iter().map(|parcel| parcel.chunk.size()).sum();
        Record::Messages(Bundle { vhost, place, parts: crate::blocking::aside(size, || parts.collect()), positions })
    }

    async fn next_retained(&mut self) -> Result<Record> {
        while let Some(from) = self.shelf.take_if(|_| self.retained.is_empty()) {
            let read = ShelfCall::Read { from, to: vec![RETAINED + 1], filter: None };
            let page = self.broker.use_shelf(read).await?.unwrap_or_default();
            let vhost_of = |(key, _): &(ShelfKey, Chunk)| subject_of(key).map(|(vhost, _)| vhost);
            for values in page.values.chunk_by(|one, next| vhost_of(one) == vhost_of(next)) {
                let Some(vhost) = vhost_of(&values[0]).and_then(|id| self.topology.vhost_by_id(id)) else { continue };
                let parts = values.iter().map(|(_, message)| Part::new(Label::default(), message)).collect();
                let (vhost, place) = (vhost.def.name.clone(), Place::Retained);
                self.retained.push_back(Bundle { vhost, place, parts, positions: None });
            }
            self.shelf = page.next;
        }
        Ok(self.retained.pop_front().map_or(Record::End, Record::Messages))
    }

    fn tell_all(&self, inspection: Inspection) {
        self.shards.iter().for_each(|shard| drop(self.broker.inspect(*shard, inspection.clone())));
    }

    fn read(&self, ids: RangeSet<MessageId>) -> Option<BoxFuture<'static, Answer>> {
        let (source, selection) = (self.sources.front()?, Selection { ids, state: None, most: u32::MAX });
        Some(self.broker.inspect(source.shard, Inspection::Read(self.number, source.queue, selection)).boxed())
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        self.tell_all(Inspection::Thaw(self.number));
    }
}
