//! The queues that a shard keeps for itself.
//!
//! What dies in a queue goes to that queue's *spool*, in the entry that settles it. A forwarder consumes the spool
//! and publishes each message on, so it leaves only once its targets have it. A target that is full keeps it in
//! its *waiting room*, so nothing is refused, sent again or doubled. A vhost's delayed messages lie in a queue of
//! their own, where they die when they are due.

use std::sync::Arc;

use rangemap::{RangeMap, RangeSet};
use tokio::sync::mpsc;

use super::leader::{Leader, Slot};
use super::{Handle, Input};
use crate::ids::{ClientId, ConsumerId, QueueId, VhostId};
use crate::queue::{Arrival, Config, Context, Delivery, Flow, MessageId, Notice, Outcome, Shards, Status};

/// The one consumer of every spool.
pub const FORWARDER: ConsumerId = ConsumerId { client: ClientId(0), session: 0, number: 0 };

/// The parts of a waiting room that one dispatch admits.
const ADMISSIONS_PER_STEP: usize = 16;

/// Starts a forwarder.
pub type Forward = Arc<dyn Fn(Spool) + Send + Sync>;

/// A forwarder's side of a spool.
pub struct Spool {
    /// The queue that the messages died in.
    pub source: QueueId,
    pub vhost: VhostId,
    /// Bounded by the consumer's window. It closes when the spool is idle, or this node no longer leads it.
    pub deliveries: mpsc::UnboundedReceiver<Spooled>,
    leader: Handle,
}

pub enum Spooled {
    /// With the shards that have some of the messages already, by their indexes.
    Messages(Delivery, RangeMap<u32, Shards>),
    /// The messages before this have been taken back.
    Rewound,
}

/// Messages that a forwarder is done with, at least for now.
#[derive(Debug, Default)]
pub struct Forwarded {
    pub ids: RangeSet<MessageId>,
    /// They stay in the spool, and these further shards have them.
    pub held: Option<Shards>,
    /// As they were delivered.
    pub bytes: u32,
    pub dropped: u64,
    pub cyclic: u64,
}

pub(super) enum Report {
    Forwarded(QueueId, Forwarded),
    Rewind(QueueId, MessageId, RangeSet<MessageId>),
}

impl Spool {
    pub fn report(&self, forwarded: Forwarded) {
        self.leader.0.post(Input::Forwarder(Report::Forwarded(self.source, forwarded)));
    }

    /// Has what is held delivered again, from an id on. All that is not reported yet comes again too, unless `kept`.
    pub async fn rewind(&mut self, to: MessageId, kept: RangeSet<MessageId>) {
        self.leader.0.post(Input::Forwarder(Report::Rewind(self.source, to, kept)));
        while let Some(Spooled::Messages(..)) = self.deliveries.recv().await {}
    }
}

impl Leader {
    pub fn spool(&mut self, source: QueueId, letters: Arrival) {
        let topology = self.surroundings.topology.current();
        let declared = || Some(topology.vhosts.get(&topology.queues.get(&source)?.vhost)?.def.id);
        let Some(vhost) = source.delays_of().or_else(declared) else { return };
        self.keep(source.spool(), Some(vhost), letters);
    }

    pub fn keep_waiting(&mut self, id: QueueId, messages: Arrival) {
        self.keep(id.waiting_room(), None, messages);
        self.queues.get_mut(&id).into_iter().for_each(|slot| slot.others_wait = true);
    }

    fn keep(&mut self, id: QueueId, vhost: Option<VhostId>, arrival: Arrival) {
        let size = arrival.chunk.size();
        if self
            .open_hidden(id, vhost)
            .is_some_and(|(slot, context)| slot.queue.publish(arrival, false, context).for_disk)
        {
            self.entries.grow(size);
        }
    }

    /// Finds a queue, or makes one that needs no definition.
    pub fn open_hidden(&mut self, id: QueueId, vhost: Option<VhostId>) -> Option<(&mut Slot, &mut Context)> {
        if !self.queues.contains_key(&id) {
            self.create(id, Config::default());
        }
        let (slot, context) = self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed())?;
        slot.queue.vhost = vhost;
        Some((slot, context))
    }

    /// Moves what fits from a queue's waiting room into it. Returns whether more might fit.
    pub fn admit_waiting(&mut self, id: QueueId) -> bool {
        let [Some(slot), Some(room)] = self.queues.get_disjoint_mut([&id, &id.waiting_room()]) else { return false };
        let admit = |_: &usize| slot.queue.admit_from(&mut room.queue, &mut self.context);
        let admitted = (0..ADMISSIONS_PER_STEP).take_while(admit).count();
        slot.others_wait = room.queue.messages() > 0;
        slot.queue.dispatch(&mut self.context);
        self.touch(id.waiting_room());
        admitted > 0
    }

    pub fn notify_forwarder(&mut self, id: QueueId, notice: Notice) {
        let Some(slot) = self.queues.get_mut(&id) else { return };
        let (Notice::Deliver(delivery), Some(vhost)) = (notice, slot.queue.vhost) else {
            return slot.forwarder = None;
        };
        let forwarder = slot.forwarder.get_or_insert_with(|| {
            let (sender, deliveries) = mpsc::unbounded_channel();
            (self.surroundings.forward)(Spool { source: id.owner(), vhost, deliveries, leader: self.handle.clone() });
            sender
        });
        let served = slot.queue.served(delivery.first);
        _ = forwarder.send(Spooled::Messages(delivery, served));
    }

    pub(super) fn hear_forwarder(&mut self, report: Report) {
        match report {
            _ if self.backups.is_paused() => self.backups.postponed.push(report),
            Report::Forwarded(source, forwarded) => self.forwarded(source, forwarded),
            Report::Rewind(source, to, kept) => self.rewind(source, to, &kept),
        }
    }

    fn rewind(&mut self, source: QueueId, to: MessageId, kept: &RangeSet<MessageId>) {
        let Some((slot, context)) = self.touch(source.spool()) else { return };
        slot.queue.rewind(FORWARDER, to, kept, context);
        slot.forwarder.iter().for_each(|forwarder| _ = forwarder.send(Spooled::Rewound));
    }

    fn forwarded(&mut self, source: QueueId, Forwarded { ids, held, bytes, dropped, cyclic }: Forwarded) {
        let Some((slot, context)) = self.touch(source.spool()) else { return };
        ids.into_iter().for_each(|ids| match &held {
            Some(served) => slot.queue.pass_over(FORWARDER, ids, served, context),
            None => slot.queue.settle(FORWARDER, ids, Outcome::Ack, context),
        });
        slot.queue.flow(FORWARDER, Flow::Sent(bytes));
        (slot.dropped, slot.cyclic) = (slot.dropped + dropped, slot.cyclic + cyclic);
        if slot.queue.messages() == 0 && !self.queues.contains_key(&source) {
            self.follow_topology(source);
        }
    }

    pub fn count_dead_letters(&self, id: QueueId, mut status: Status) -> Status {
        let letters = &mut status.dead_letters;
        if let Some(spool) = self.queues.get(&id.spool()).filter(|_| !id.is_private()) {
            (letters.held, letters.dropped, letters.cyclic) = (spool.queue.messages(), spool.dropped, spool.cyclic);
        }
        if let Some(room) = self.queues.get(&id.waiting_room()).filter(|_| !id.is_private()) {
            letters.waiting = room.queue.messages();
        }
        status
    }
}
