//! Carries out requests.

use rangemap::RangeSet;

use super::Passage;
use super::entries::Deferred;
use super::leader::{Leader, Ticket};
use super::machine::Heard;
use super::protocol::{ANY_EPOCH, Answer, Append, Batch, Body, Call, Command, Reply, Request};
use crate::ids::{ConsumerId, Incarnation, QueueId};
use crate::queue::{Admission, Arrival, Config, Notice, Outcome, Sender, Status};

/// A batch below this size takes too little of its publisher's credit for the answer to be pressing.
const SMALL_BYTES: usize = 16 << 10;

impl Leader {
    pub fn execute(&mut self, node: Incarnation, request: &Request) {
        if !self.nodes.contains_key(&node) {
            return;
        }
        let ticket = Ticket { node, number: request.number };
        let heard = self.heard(node);
        let repeat = request.number <= heard.last;
        heard.last = heard.last.max(request.number);
        match &request.body {
            Body::Batch(batch) => self.batch(ticket, batch, repeat),
            Body::Call(call) => self.call(ticket, call.clone(), repeat),
        }
    }

    fn heard(&mut self, node: Incarnation) -> &mut Heard {
        let requests = &mut self.position.requests;
        let place = requests.iter().position(|heard| heard.node == node).unwrap_or_else(|| {
            requests.push(Heard { node, last: 0, forgotten: 0 });
            requests.len() - 1
        });
        &mut requests[place]
    }

    /// Keeps an answer for a repeat of its request.
    pub fn remember(&mut self, Ticket { node, number }: Ticket, answer: Answer) -> Answer {
        self.outcomes.insert((node, number), answer.clone(), |(node, number)| {
            for heard in self.position.requests.iter_mut().filter(|heard| heard.node == node) {
                heard.forgotten = heard.forgotten.max(number);
            }
        });
        answer
    }

    /// The answer that a request got the first time, which was `usual` unless another was kept.
    fn recall(&mut self, Ticket { node, number }: Ticket, usual: Answer) -> Answer {
        let certain = number > self.heard(node).forgotten;
        self.outcomes.get((node, number)).unwrap_or(if certain { usual } else { Answer::Unavailable })
    }

    fn batch(&mut self, ticket: Ticket, batch: &Batch, repeat: bool) {
        let (mut for_disk, mut buries, mut refused) = (false, false, Vec::new());
        // What a consumer of an earlier incarnation did no longer counts: its claim may be another's by now.
        for (id, consumer, command) in batch.commands.iter().filter(|each| each.1.client.incarnation() == ticket.node) {
            // A return is counted once, and what this one named has been requeued in any case.
            if !(repeat && matches!(command, Command::Settle { outcome, .. } if !outcome.is_final())) {
                for_disk |= self.command(*id, *consumer, command);
            }
            if self.queues.get(id).is_some_and(|slot| slot.queue.has_dying()) {
                self.burying.extend((self.burying.last() != Some(id)).then_some(*id));
                buries = true;
            }
        }
        for (place, append) in (0..).zip(&batch.appends).filter(|_| !repeat) {
            let admission = self.append(append, batch.resent);
            for_disk |= admission.for_disk;
            refused.extend(admission.refused.into_iter().map(|indexes| (place, indexes)));
        }
        let answer = match refused.is_empty() {
            _ if !batch.has_effects() => return,
            _ if repeat && !batch.appends.is_empty() => self.recall(ticket, Answer::Done),
            true => Answer::Done,
            false => self.remember(ticket, Answer::Refused(refused)),
        };
        if buries {
            self.after_burial.push((ticket, answer, batch.urgent));
        } else if for_disk {
            self.entries.defer(ticket, Deferred::Answer(answer), batch.urgent);
        } else if repeat {
            self.answer_behind_all(ticket, Deferred::Answer(answer));
        } else {
            self.answer(ticket, answer);
            if !batch.urgent && batch.appends.iter().map(|append| append.chunk.size()).sum::<usize>() < SMALL_BYTES {
                self.nodes.entry(ticket.node).and_modify(|node| node.unhurried += 1);
            }
        }
    }

    /// A message is refused if any of its queues refuses it.
    fn append(&mut self, append: &Append, resent: bool) -> Admission {
        let &Append { ref queues, priority, durable, expiration, sender, blind, ref chunk } = append;
        let arrival = Arrival::new(chunk.clone(), durable, &mut self.context);
        let arrival = Arrival { priority, expiration, sender, blind, shared: queues.len() > 1, ..arrival };
        let (mut for_disk, mut refused) = (false, RangeSet::new());
        for &id in queues {
            if let Some(vhost) = id.retained_of() {
                self.retain(vhost, chunk);
                for_disk = true;
            } else if let Some((slot, context)) = self.open(id).filter(|(slot, _)| slot.configured) {
                let admission = slot.queue.publish(arrival.clone(), slot.others_wait, context);
                if resent && context.sole_voter {
                    // It may have delivered these at once, and crashed before it had stored them.
                    slot.queue.assume_delivered();
                }
                let taken = chunk.count() - admission.refused.iter().map(|indexes| indexes.len() as u32).sum::<u32>();
                slot.passed.add(context.now, Passage::Publish as usize, taken.into());
                for_disk |= admission.for_disk;
                refused.extend(admission.refused);
                if !context.effects.is_empty() {
                    self.dispatch(id);
                }
            } else if sender == Sender::Operator
                || !id.is_private() && !self.surroundings.topology.current().has_deleted(id)
            {
                // The message can stay where it is, or the queue is newer than this node's topology.
                refused.insert(0..chunk.count());
            }
        }
        if for_disk {
            self.entries.grow(chunk.size());
        }
        Admission { for_disk, refused }
    }

    /// Returns whether it left something to write.
    fn command(&mut self, id: QueueId, consumer: ConsumerId, command: &Command) -> bool {
        let load = self.claim.load;
        if let Command::Get = command {
            // What is over a limit since earlier in this turn must go first.
            self.dispatch(id);
        }
        let Some((slot, context)) = self.open(id) else {
            if let (Command::Get, Some(node)) = (command, self.nodes.get_mut(&consumer.client.incarnation())) {
                node.replies.push(Reply::Notice(consumer, load, Notice::Drained(1)));
            }
            return false;
        };
        match command {
            Command::Settle { ids, epoch, outcome, group } if [ANY_EPOCH, load].contains(epoch) => {
                if *outcome == Outcome::Ack {
                    slot.passed.add(context.now, Passage::Ack as usize, ids.end - ids.start);
                }
                if let (Some(group), Outcome::Reject) = (group, outcome) {
                    slot.queue.write_rejects(*group, ids, context);
                }
                match group {
                    Some(_) => slot.queue.settle_in_stream(consumer, *group, ids.clone(), *outcome, context),
                    None => slot.queue.settle(consumer, ids.clone(), *outcome, context),
                }
                let changed = slot.queue.has_changes();
                if !context.effects.is_empty() {
                    self.dispatch(id);
                }
                return changed;
            }
            Command::Annotate(what) if [ANY_EPOCH, load].contains(&what.1) => {
                slot.queue.annotate(consumer, what.0.clone(), &what.2)
            }
            Command::Settle { .. } | Command::Annotate(_) => {}
            Command::Flow(flow) => slot.queue.flow(consumer, *flow),
            Command::Get => {
                slot.queue.get(consumer, context);
                if !context.effects.is_empty() {
                    self.dispatch(id);
                }
            }
            Command::Release => {
                let (last, changed) = (slot.queue.release(consumer, context), slot.queue.has_changes());
                if last {
                    self.last_consumer_left(id, consumer.client);
                }
                return changed;
            }
        }
        false
    }

    fn call(&mut self, ticket: Ticket, call: Call, repeat: bool) {
        match call {
            Call::Sync(client) => match self.auto_deletes.get_mut(&client) {
                Some((_, waiting)) => waiting.push(ticket),
                None => self.sync(ticket),
            },
            Call::Inspect(inspection) => self.inspect(ticket, *inspection, repeat),
            Call::Shelf(call) => self.use_shelf(ticket, *call),
            Call::Declare(id) => match self.queues.get_mut(&id) {
                Some(slot) if slot.dying => self.answer(ticket, Answer::Dying),
                slot => {
                    slot.into_iter().for_each(|slot| slot.queue.renew());
                    self.call(ticket, Call::Status(id), repeat);
                }
            },
            Call::Status(id) => {
                self.dispatch(id);
                match self.queues.get(&id).is_some_and(|slot| slot.queue.is_stalled() || slot.notices > 0) {
                    true => self.answer_behind_all(ticket, Deferred::Status(id)),
                    false => self.resolve(ticket, Deferred::Status(id)),
                }
            }
            Call::Census(only) => {
                self.dispatch_touched();
                self.answer(ticket, Answer::Census(self.census(only.as_deref())));
            }
            Call::Purge(id) => {
                self.dispatch(id);
                let answer = match self.open(id) {
                    None => Answer::NoQueue,
                    Some(_) if repeat => self.recall(ticket, Answer::Purged(0)),
                    Some((slot, context)) => match slot.queue.purge(context) {
                        0 => Answer::Purged(0),
                        purged => self.remember(ticket, Answer::Purged(purged)),
                    },
                };
                self.dispatch(id);
                self.answer_behind_all(ticket, Deferred::Answer(answer));
            }
            // Sent just before its node took a new incarnation.
            Call::Subscribe(_, consumer, ..) if consumer.client.incarnation() != ticket.node => {
                self.answer(ticket, Answer::Unavailable)
            }
            Call::Subscribe(id, consumer, subscription, terms) => {
                if id.is_private() && !self.queues.contains_key(&id) {
                    self.create(id, Config { auto_delete: true, ..Config::default() });
                }
                self.dispatch(id);
                let Some((slot, context)) = self.open(id).filter(|(slot, _)| !slot.dying) else {
                    return self.answer(ticket, Answer::NoQueue);
                };
                match slot.queue.subscribe(consumer, subscription, &terms.unwrap_or_default(), context) {
                    Ok(true) => self.entries.defer(ticket, Deferred::Open(id, consumer, subscription), true),
                    Ok(false) => self.resolve(ticket, Deferred::Open(id, consumer, subscription)),
                    Err(why) => self.answer(ticket, Answer::Declined(why)),
                }
                self.dispatch(id);
            }
            Call::Cancel(id, consumer) => {
                self.dispatch(id);
                let Some((slot, _)) = self.open(id) else { return self.answer(ticket, Answer::Done) };
                let (last, changed) = (slot.queue.cancel(consumer), slot.queue.has_changes());
                if last {
                    self.last_consumer_left(id, consumer.client);
                }
                self.dispatch(id);
                let changed = changed || self.queues.get(&id).is_some_and(|slot| slot.notices > 0);
                match self.auto_deletes.get_mut(&consumer.client) {
                    Some((_, waiting)) => waiting.push(ticket),
                    None if changed => self.entries.defer(ticket, Deferred::Answer(Answer::Done), true),
                    None => self.answer(ticket, Answer::Done),
                }
            }
        }
    }

    pub fn sync(&mut self, ticket: Ticket) {
        match self.burying.is_empty() {
            true => self.answer_behind_all(ticket, Deferred::Answer(Answer::Done)),
            false => self.after_burial.push((ticket, Answer::Done, true)),
        }
    }

    pub fn answer_behind_all(&mut self, ticket: Ticket, answer: Deferred) {
        if let Some(answer) = self.entries.defer_behind_all(ticket, answer) {
            self.resolve(ticket, answer);
        }
    }

    pub fn resolve(&mut self, ticket: Ticket, answer: Deferred) {
        let answer = match answer {
            Deferred::Answer(answer) => answer,
            Deferred::AutoDelete(id, client) => return self.auto_delete(id, client),
            Deferred::Notice(id, reply) => return self.notice_committed(id, ticket, reply),
            Deferred::Open(id, consumer, subscription) => self.open(id).map_or(Answer::NoQueue, |(slot, _)| {
                slot.queue.open(consumer, subscription);
                Answer::Done
            }),
            Deferred::Status(id) => {
                self.dispatch(id);
                match self.queues.get(&id) {
                    Some(slot) if !slot.queue.is_destroyed() => {
                        Answer::Status(self.count_dead_letters(id, slot.queue.status()))
                    }
                    None if self.surroundings.topology.current().queues.contains_key(&id) => {
                        Answer::Status(self.count_dead_letters(id, Status::default()))
                    }
                    _ => Answer::NoQueue,
                }
            }
        };
        self.answer(ticket, answer);
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Answer) {
        if let Some(node) = self.nodes.get_mut(&ticket.node) {
            node.replies.push(Reply::Answer(ticket.number, answer));
        }
    }
}
