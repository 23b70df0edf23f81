//! The entry that a leader is filling, those on their way to the disk, and the answers that wait for them.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Input;
use super::leader::{Leader, Slot, Ticket};
use super::machine::Payload;
use super::protocol::{Answer, Reply};
use super::store::Writes;
use crate::ids::{ClientId, ConsumerId, QueueId};
use crate::journal::Proposal;
use crate::queue::{Receipt, Subscription};
use crate::storage::{Urgency, record};

/// How long changes that nobody waits for may stay in memory, to share an fsync with later ones.
const LINGER: Duration = Duration::from_millis(40);
/// An entry of this size is worth writing while another is still under way.
const LARGE_BYTES: usize = 128 << 10;
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub enum Deferred {
    Answer(Answer),
    /// Counted only then, when the deliveries that waited for the entry have been made.
    Status(QueueId),
    /// Not an answer: this client was the last consumer of the queue.
    AutoDelete(QueueId, ClientId),
    /// A delivery that the entry records, or a notice behind one. The ticket's number is of the node's attachment.
    Notice(QueueId, Reply),
    /// A consumer whose claim is in the entry.
    Open(QueueId, ConsumerId, Subscription),
}

struct InFlight {
    receipts: Vec<(QueueId, Receipt)>,
    waiting: Vec<(Ticket, Deferred)>,
    committed: bool,
    stored: bool,
}

#[derive(Default)]
pub struct Entries {
    queues: Vec<QueueId>,
    waiting: Vec<(Ticket, Deferred)>,
    bytes: usize,
    urgent: bool,
    /// When the open entry was first seen not to be empty.
    since: Option<Instant>,
    in_flight: VecDeque<InFlight>,
    /// The entries up to these numbers are committed, and stored. They count scratch writes too.
    committed: u64,
    stored: u64,
    /// Dropped once nothing is left to write.
    pub flushes: Vec<oneshot::Sender<()>>,
}

impl Entries {
    pub fn include(&mut self, id: QueueId, slot: &mut Slot) {
        if !std::mem::replace(&mut slot.unsaved, true) {
            self.queues.push(id);
        }
        self.urgent |= slot.queue.has_urgent_changes();
    }

    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn hurry(&mut self) {
        self.urgent = !self.is_empty();
    }

    /// Answers once the open entry is committed.
    pub fn defer(&mut self, ticket: Ticket, answer: Deferred, urgent: bool) {
        self.waiting.push((ticket, answer));
        self.urgent |= urgent;
    }

    /// Answers once everything so far is committed. Gives the answer back if that is now.
    pub fn defer_behind_all(&mut self, ticket: Ticket, answer: Deferred) -> Option<Deferred> {
        if !self.is_empty() {
            self.defer(ticket, answer, true);
        } else if self.uncommitted() > 0 {
            self.in_flight.back_mut()?.waiting.push((ticket, answer));
        } else {
            return Some(answer);
        }
        None
    }

    pub fn last_stored(&self) -> u64 {
        self.stored
    }

    pub fn open_number(&self) -> u64 {
        self.stored + self.in_flight.len() as u64 + 1
    }

    fn uncommitted(&self) -> u64 {
        self.open_number() - 1 - self.committed
    }

    fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.waiting.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.is_empty() && self.in_flight.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.since.filter(|_| self.uncommitted() == 0).map(|since| since + LINGER)
    }

    /// While one entry is being fsynced the next one fills, so entries grow with the load.
    pub fn is_due(&mut self, now: Instant, sole_voter: bool) -> bool {
        if self.is_empty() {
            return false;
        }
        let lingered = now >= *self.since.get_or_insert(now) + LINGER;
        let awaited = self.urgent || !sole_voter && self.bytes > 0;
        self.bytes >= LARGE_BYTES || self.uncommitted() == 0 && (awaited || lingered)
    }
}

impl Leader {
    pub async fn write_entry(&mut self) -> anyhow::Result<()> {
        let entries = &mut self.entries;
        let number = entries.open_number();
        let mut receipts = Vec::with_capacity(entries.queues.len());
        for id in entries.queues.drain(..) {
            if let Some(slot) = self.queues.get_mut(&id) {
                slot.unsaved = false;
                receipts.push((id, slot.queue.take_changes(|change| self.store.write(number, id, change))));
            }
        }
        if self.context.has_journal {
            self.outcomes.take_changes(|request, answer| self.store.write_outcome(request, answer));
        }
        let waiting = std::mem::take(&mut entries.waiting);
        entries.in_flight.push_back(InFlight { receipts, waiting, committed: false, stored: false });
        (entries.bytes, entries.urgent, entries.since) = (0, false, None);

        let mut writes = self.store.take_writes();
        self.save_shelf(number, &mut writes);
        let Writes { journal, chunks, scratch } = writes;
        let (storage, [on_commit, on_store]) =
            (self.surroundings.keys.storage.clone(), [(); 2].map(|()| self.handle.0.clone()));
        let Some(group) = self.surroundings.group.as_ref().filter(|_| !journal.is_empty()) else {
            storage.write_then(scratch, Urgency::Now, move || on_store.post(Input::Stored(number)));
            return Ok(());
        };
        if !scratch.is_empty() {
            storage.write(scratch, Urgency::Lazy);
        }
        self.position.entry += 1;
        let proposal = Proposal::new(record::encode(&Payload::Writes(self.position.clone(), journal)), chunks);
        let applied = move |applied: Option<_>| match applied.is_some() {
            true => storage.write_then(Vec::new(), Urgency::Lazy, move || on_store.post(Input::Stored(number))),
            false => on_store.post(Input::Refused),
        };
        group.propose(self.claim.term, proposal, move || on_commit.post(Input::Committed(number)), applied).await
    }

    /// Notes that an entry is committed, or stored as well. Entries take effect strictly in order.
    pub fn progress(&mut self, number: u64, stored: bool) {
        let place = number.checked_sub(self.entries.stored + 1);
        let Some(entry) = place.and_then(|place| self.entries.in_flight.get_mut(place as usize)) else { return };
        (entry.committed, entry.stored) = (true, entry.stored || stored);

        loop {
            let place = (self.entries.committed - self.entries.stored) as usize;
            let Some(entry) = self.entries.in_flight.get_mut(place).filter(|entry| entry.committed) else { break };
            let (receipts, waiting) = (std::mem::take(&mut entry.receipts), std::mem::take(&mut entry.waiting));
            self.entries.committed += 1;
            for (id, receipt) in &receipts {
                if let Some((slot, _)) = self.touch(*id) {
                    slot.queue.committed(receipt);
                }
            }
            self.entries.in_flight[place].receipts = receipts;
            waiting.into_iter().for_each(|(ticket, answer)| self.resolve(ticket, answer));
        }
        while let Some(entry) = self.entries.in_flight.pop_front_if(|entry| entry.stored) {
            self.entries.stored += 1;
            for (id, receipt) in entry.receipts {
                if let Some((slot, context)) = self.touch(id) {
                    slot.queue.stored(receipt, context);
                }
            }
            self.shelf_stored();
        }
    }
}
