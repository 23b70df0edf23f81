//! Runs a queue, carries out its effects, and wakes it when its time comes.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::entries::Deferred;
use super::leader::{Leader, Ticket};
use super::protocol::{ANY_EPOCH, Reply};
use super::{Input, Passage, store};
use crate::ids::QueueId;
use crate::message::{Chunk, ChunkId};
use crate::queue::{Effect, Medium, MessageId, Millis, Notice};
use crate::storage;

/// How long one turn goes on waking queues, before it looks at its requests again.
const ALARMS_PER_TURN: Duration = Duration::from_millis(2);

/// Deadlines are stored, and so must mean the same after a restart and on another node.
pub fn wall_clock() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as Millis)
}

impl Leader {
    pub fn dispatch(&mut self, id: QueueId) {
        let Some(slot) = self.queues.get_mut(&id).filter(|slot| slot.configured) else { return };
        slot.queue.dispatch(&mut self.context);
        let journalled = slot.queue.journals_deliveries() && self.context.has_journal;
        let guarded = journalled || slot.notices > 0;
        let unfinished = slot.others_wait && self.admit_waiting(id);
        let mut effects = std::mem::take(&mut self.context.effects);
        effects.drain(..).for_each(|effect| self.carry_out(id, effect, guarded));
        self.context.effects = effects;

        let Some(slot) = self.queues.get_mut(&id) else { return };
        if slot.queue.has_changes() {
            self.entries.include(id, slot);
        }
        // An alarm is only ever moved forward, since one that rings early does no harm.
        let alarm = if unfinished { Some(0) } else { slot.queue.alarm() }.map(|time| time.max(self.context.now + 1));
        if let Some(time) = alarm.filter(|time| slot.alarm.is_none_or(|set| *time < set)) {
            slot.alarm.replace(time).map(|set| self.alarms.remove(&(set, id)));
            self.alarms.insert((time, id));
        }
    }

    /// With `guarded`, notices wait for the open entry.
    fn carry_out(&mut self, id: QueueId, effect: Effect, guarded: bool) {
        match effect {
            Effect::Notify(_, notice) if id.is_spool() => self.notify_forwarder(id, notice),
            Effect::Notify(consumer, notice) => {
                if let (Notice::Deliver(delivery), Some(slot)) = (&notice, self.queues.get_mut(&id)) {
                    let (now, count) = (self.context.now, delivery.indexes.len() as u64);
                    slot.passed.add(now, Passage::Deliver as usize, count);
                    slot.passed.add(now, Passage::Redeliver as usize, if delivery.redelivered { count } else { 0 });
                }
                let settled = matches!(&notice, Notice::Deliver(delivery) if delivery.committed);
                let epoch = if settled { ANY_EPOCH } else { self.claim.load };
                let (node, reply) = (consumer.client.incarnation(), Reply::Notice(consumer, epoch, notice));
                let Some(attached) = self.nodes.get_mut(&node) else { return };
                match self.queues.get_mut(&id).filter(|_| guarded) {
                    Some(slot) => {
                        slot.notices += 1;
                        self.entries.defer(Ticket { node, number: attached.number }, Deferred::Notice(id, reply), true);
                    }
                    None => attached.replies.push(reply),
                }
            }
            Effect::Forward(letters) => self.spool(id, letters),
            Effect::Wait(messages) => self.keep_waiting(id, messages),
            Effect::Unused => self.expire(id),
            Effect::TimedOut { consumer, last } => {
                let queue = &self.queues[&id].queue.config().name;
                tracing::warn!("a consumer of queue {queue:?} did not acknowledge in time, and is cancelled");
                if last {
                    self.last_consumer_left(id, consumer.client);
                }
            }
            Effect::LoadChunks(chunks) => self.load_chunks(id, chunks),
        }
    }

    pub fn notice_committed(&mut self, id: QueueId, Ticket { node, number }: Ticket, reply: Reply) {
        self.queues.get_mut(&id).into_iter().for_each(|slot| slot.notices = slot.notices.saturating_sub(1));
        // What was meant for an earlier attachment has been requeued.
        if let Some(attached) = self.nodes.get_mut(&node).filter(|attached| attached.number == number) {
            attached.replies.push(reply);
        }
    }

    pub fn ring_alarms(&mut self) {
        let mut began = None;
        while let Some(&(time, id)) = self.alarms.first()
            && time <= self.context.now
            && began.get_or_insert_with(Instant::now).elapsed() < ALARMS_PER_TURN
        {
            self.alarms.pop_first();
            if let Some((slot, _)) = self.touch(id) {
                slot.alarm = None;
                self.dispatch_touched();
            }
        }
    }

    /// Reads on another thread, and reports in pieces so that delivery starts before all is read.
    fn load_chunks(&self, queue: QueueId, wanted: Vec<(MessageId, Medium, ChunkId)>) {
        const PIECE_BYTES: usize = 512 << 10;
        let (reader, handle) = (store::Reader::live(self.surroundings.keys.clone()), self.handle.clone());
        tokio::task::spawn_blocking(move || {
            let (mut piece, mut bytes) = (Vec::new(), 0);
            for (first, medium, id) in wanted {
                if bytes >= PIECE_BYTES {
                    handle.0.post(Input::Chunks(queue, std::mem::take(&mut piece)));
                    bytes = 0;
                }
                let chunk = reader.find_chunk(medium, id);
                bytes += chunk.as_ref().map_or(0, |chunk| Chunk::weight(chunk.size()));
                piece.push((first, chunk));
            }
            handle.0.post(Input::Chunks(queue, piece));
        });
    }

    pub fn chunks_loaded(&mut self, id: QueueId, chunks: Vec<(MessageId, Option<Chunk>)>) {
        let Some((slot, _)) = self.touch(id) else { return };
        for (first, chunk) in chunks {
            if !slot.queue.chunk_loaded(first, chunk) {
                storage::fail("read", "a chunk of messages is missing");
            }
        }
    }
}
