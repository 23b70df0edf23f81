//! Browsing, moving, backing up and restoring, as far as they happen in a shard.
//!
//! A backup reads frozen copies of the queues over a snapshot of the disk. Shards freeze at slightly different
//! times, so a message that moved from one to another could be in neither. So all of them first pause: each keeps
//! what it has passed on, until it has frozen.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Input;
use super::entries::Deferred;
use super::leader::{Leader, Ticket};
use super::protocol::{ANY_EPOCH, Answer, Frozen, Inspection};
use super::spool::Report;
use super::store::Reader;
use crate::ids::{QueueId, VhostId};
use crate::message::Chunk;
use crate::queue::{Context, Label, Outcome, Page, Positions, Queue};

/// A pause ends by itself after this long, in case the backup's node has died.
const CHECK: Duration = Duration::from_secs(10);
/// A snapshot pins disk space, so it is dropped once its backup has been silent for five minutes.
const IDLE_CHECKS: u32 = 30;

enum Backup {
    Paused,
    Frozen { context: Context, queues: BTreeMap<QueueId, (Queue, Option<Positions>)>, idle: u32 },
}

#[derive(Default)]
pub struct Backups {
    by_number: BTreeMap<u64, Backup>,
    /// What forwarders have reported during a pause. Their windows bound it.
    pub postponed: Vec<Report>,
}

impl Backups {
    pub fn is_paused(&self) -> bool {
        self.by_number.values().any(|backup| matches!(backup, Backup::Paused))
    }
}

impl Leader {
    pub fn inspect(&mut self, ticket: Ticket, inspection: Inspection, repeat: bool) {
        let load = self.claim.load;
        let answer = match inspection {
            Inspection::Browse(id, selection, holder) => {
                self.dispatch(id);
                let page = self.touch(id).map_or_else(Page::default, |(slot, context)| {
                    let page = slot.queue.browse(&selection, context);
                    holder.into_iter().for_each(|holder| slot.queue.reserve(holder, &page, context));
                    page
                });
                Answer::Page(page.into(), load)
            }
            Inspection::Done(..) if self.backups.is_paused() => Answer::InUse,
            Inspection::Done(id, holder, removed) => {
                if let Some((slot, context)) = self.touch(id) {
                    for (ids, _) in removed.into_iter().filter(|(_, epoch)| [ANY_EPOCH, load].contains(epoch)) {
                        slot.queue.settle(holder, ids, Outcome::Ack, context);
                    }
                    slot.queue.suspend(holder, context);
                }
                self.dispatch(id);
                Answer::Done
            }
            Inspection::Pause(number) => {
                if self.backups.by_number.insert(number, Backup::Paused).is_none() {
                    self.check_later(number);
                }
                // A write proves that this node still leads, and so has all that was confirmed.
                let answer = self.remember(ticket, Answer::Done);
                return self.entries.defer(ticket, Deferred::Answer(answer), true);
            }
            Inspection::Freeze(number) => self.freeze(number),
            Inspection::Read(number, id, selection) => {
                let Some(Backup::Frozen { context, queues, .. }) = self.backups.by_number.get_mut(&number) else {
                    return self.answer(ticket, Answer::Unavailable);
                };
                let page = queues.get(&id).map(|(queue, _)| queue.browse(&selection, context));
                return self.answer(ticket, page.map_or(Answer::NoQueue, |page| Answer::Page(page.into(), load)));
            }
            Inspection::Keep(number) => {
                if let Some(Backup::Frozen { idle, .. }) = self.backups.by_number.get_mut(&number) {
                    *idle = 0;
                }
                Answer::Done
            }
            Inspection::Thaw(number) => {
                self.thaw(number);
                Answer::Done
            }
            Inspection::Restore(..) if repeat => Answer::Done,
            Inspection::Restore(id, vhost, parcels, _) if id.retained_of().is_some() => {
                parcels.iter().for_each(|(_, messages)| self.retain(vhost, messages));
                // The shelf is written only for something that waits.
                return self.entries.defer(ticket, Deferred::Answer(Answer::Done), true);
            }
            Inspection::Restore(id, vhost, parcels, positions) => self.restore(id, vhost, parcels, positions),
            Inspection::Outline(id) => {
                self.open(id).and_then(|(slot, _)| slot.queue.outline()).map_or(Answer::NoQueue, Answer::Outline)
            }
            Inspection::DeleteGroup(..) if repeat => Answer::Done,
            Inspection::DeleteGroup(id, group) => {
                let deleted = self.open(id).map(|(slot, context)| slot.queue.delete_group(&group, context));
                self.dispatch(id);
                deleted.map_or(Answer::NoQueue, |deleted| deleted.map_or_else(Answer::Declined, |()| Answer::Done))
            }
        };
        self.answer_behind_all(ticket, Deferred::Answer(answer));
    }

    fn freeze(&mut self, number: u64) -> Answer {
        let Some(backup) = self.backups.by_number.get_mut(&number) else { return Answer::Unavailable };
        if let Backup::Paused = backup {
            let disk = Box::new(Reader::frozen(self.surroundings.keys.clone()));
            let matters = |queue: &Queue| queue.stored_messages() > 0 || queue.is_stream();
            let filled = self.queues.iter().filter(|(id, slot)| !id.is_private() && matters(&slot.queue));
            let queues = filled.map(|(id, slot)| (*id, (slot.queue.frozen(), slot.queue.positions()))).collect();
            *backup = Backup::Frozen { context: Context::new(disk, self.context.has_journal, 0), queues, idle: 0 };
        }
        let Backup::Frozen { queues, .. } = backup else { unreachable!("it has just been frozen") };
        let listed = queues.iter().map(|(id, (queue, positions))| Frozen {
            queue: *id,
            vhost: queue.vhost,
            messages: queue.stored_messages(),
            positions: positions.clone(),
        });
        let answer = Answer::Frozen(listed.collect());
        self.resume();
        answer
    }

    fn thaw(&mut self, number: u64) {
        self.backups.by_number.remove(&number);
        self.resume();
    }

    fn resume(&mut self) {
        std::mem::take(&mut self.backups.postponed).into_iter().for_each(|report| self.hear_forwarder(report));
    }

    fn check_later(&mut self, number: u64) {
        let handle = self.handle.clone();
        self.expiring.spawn(async move {
            tokio::time::sleep(CHECK).await;
            handle.0.post(Input::CheckBackup(number));
        });
    }

    pub fn check_backup(&mut self, number: u64) {
        match self.backups.by_number.get_mut(&number) {
            Some(Backup::Frozen { idle: idle @ ..IDLE_CHECKS, .. }) => {
                *idle += 1;
                self.check_later(number);
            }
            _ => self.thaw(number),
        }
    }

    fn restore(
        &mut self,
        id: QueueId,
        vhost: VhostId,
        parcels: Vec<(Label, Chunk)>,
        positions: Option<Positions>,
    ) -> Answer {
        let Some((owner, _)) = self.open(id.owner()) else { return Answer::NoQueue };
        owner.others_wait |= id == id.waiting_room();
        let stored = parcels.iter().filter(|(label, _)| label.durable).map(|(_, chunk)| chunk.size()).sum();
        let Some((slot, context)) = self.open_hidden(id, id.is_spool().then_some(vhost)) else {
            return Answer::NoQueue;
        };
        parcels.into_iter().for_each(|(label, chunk)| slot.queue.restore(chunk, label, context));
        positions.into_iter().for_each(|positions| slot.queue.restore_positions(positions));
        self.entries.grow(stored);
        self.dispatch(id);
        Answer::Done
    }
}
