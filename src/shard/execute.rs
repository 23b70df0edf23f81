//! Carries out requests.

use super::entries::Deferred;
use super::leader::{Leader, Slot, Ticket};
use super::protocol::{ANY_EPOCH, Answer, Append, Batch, Body, Call, Command, Reply, Request};
use crate::ids::{ConsumerId, Incarnation, QueueId};
use crate::message::ChunkId;
use crate::queue::{Arrival, Config, Context, Notice, Queue};

impl Leader {
    /// Finds a queue that still exists. It takes no room here until it is first used.
    fn open(&mut self, id: QueueId) -> Option<(&mut Slot, &mut Context)> {
        if !self.queues.contains_key(&id) {
            let topology = self.surroundings.topology.current();
            let def = topology.queues.get(&id)?;
            self.add(id, Queue::new(def.config()));
        }
        self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed())
    }

    pub fn execute(&mut self, node: Incarnation, request: &Request) {
        if !self.nodes.contains_key(&node) {
            return;
        }
        let ticket = Ticket { node, number: request.number };
        let requests = &mut self.position.requests;
        let place = requests.iter().position(|(known, _)| *known == node).unwrap_or_else(|| {
            requests.push((node, 0));
            requests.len() - 1
        });
        let repeat = request.number <= requests[place].1;
        requests[place].1 = requests[place].1.max(request.number);
        match &request.body {
            Body::Batch(batch) => self.batch(ticket, batch, repeat),
            Body::Call(call) => self.call(ticket, *call, repeat),
        }
    }

    fn batch(&mut self, ticket: Ticket, batch: &Batch, repeat: bool) {
        let mut for_disk = false;
        for (id, consumer, command) in &batch.commands {
            for_disk |= self.command(*id, *consumer, command);
        }
        for append in batch.appends.iter().filter(|_| !repeat) {
            for_disk |= self.append(append);
        }
        if for_disk {
            self.entries.defer(ticket, Deferred::Answer(Answer::Done), batch.urgent);
        } else if repeat && batch.has_effects() {
            self.answer_behind_all(ticket, Deferred::Answer(Answer::Done));
        } else if batch.has_effects() {
            self.answer(ticket, Answer::Done);
        }
    }

    /// Returns whether the messages are bound for the disk.
    fn append(&mut self, Append { queues, priority, durable, chunk }: &Append) -> bool {
        self.last_chunk += 1;
        let id = ChunkId { load: self.claim.load, number: self.last_chunk };
        let mut for_disk = false;
        for queue in queues {
            if let Some((slot, context)) = self.open(*queue) {
                let arrival = Arrival {
                    chunk: chunk.clone(),
                    id,
                    priority: *priority,
                    durable: *durable,
                    shared: queues.len() > 1,
                };
                for_disk |= slot.queue.append(arrival, context);
            }
        }
        if for_disk {
            self.entries.grow(chunk.size());
        }
        for_disk
    }

    /// Returns whether it left something to write.
    fn command(&mut self, id: QueueId, consumer: ConsumerId, command: &Command) -> bool {
        let load = self.claim.load;
        let Some((slot, _)) = self.open(id) else {
            if let (Command::Get, Some(node)) = (command, self.nodes.get_mut(&consumer.client.incarnation())) {
                node.replies.push(Reply::Notice(consumer, load, Notice::Drained(1)));
            }
            return false;
        };
        match command {
            Command::Settle { ids, epoch, outcome } if [ANY_EPOCH, load].contains(epoch) => {
                slot.queue.settle(consumer, ids.clone(), *outcome);
                return slot.queue.has_changes();
            }
            Command::Settle { .. } => {}
            Command::Flow(flow) => slot.queue.flow(consumer, *flow),
            Command::Get => slot.queue.get(consumer),
            Command::Release => {
                let (last, changed) = (slot.queue.release(consumer), slot.queue.has_changes());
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
                None => self.answer_behind_all(ticket, Deferred::Answer(Answer::Done)),
            },
            Call::Status(id) => {
                self.dispatch(id);
                match self.queues.get(&id).is_some_and(|slot| slot.queue.is_stalled()) {
                    true => self.answer_behind_all(ticket, Deferred::Status(id)),
                    false => self.resolve(ticket, Deferred::Status(id)),
                }
            }
            Call::Purge(id) => {
                self.dispatch(id);
                let purged = self.open(id).map(|(slot, _)| if repeat { 0 } else { slot.queue.purge() });
                self.dispatch(id);
                self.answer_behind_all(ticket, Deferred::Answer(purged.map_or(Answer::NoQueue, Answer::Purged)));
            }
            // Sent just before its node took a new incarnation.
            Call::Subscribe(_, consumer, _) if consumer.client.incarnation() != ticket.node => {
                self.answer(ticket, Answer::Unavailable)
            }
            Call::Subscribe(id, consumer, subscription) => {
                if id.is_private() && !self.queues.contains_key(&id) {
                    self.add(id, Queue::new(Config { auto_delete: true, ..Config::default() }));
                }
                let Some((slot, context)) = self.open(id).filter(|(slot, _)| !slot.dying) else {
                    return self.answer(ticket, Answer::NoQueue);
                };
                match slot.queue.subscribe(consumer, subscription, context) {
                    Ok(true) => self.entries.defer(ticket, Deferred::Open(id, consumer, subscription), true),
                    Ok(false) => self.resolve(ticket, Deferred::Open(id, consumer, subscription)),
                    Err(_) => self.answer(ticket, Answer::InUse),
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
                match self.auto_deletes.get_mut(&consumer.client) {
                    Some((_, waiting)) => waiting.push(ticket),
                    None if changed => self.entries.defer(ticket, Deferred::Answer(Answer::Done), true),
                    None => self.answer(ticket, Answer::Done),
                }
            }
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
            Deferred::Open(id, consumer, subscription) => self.open(id).map_or(Answer::NoQueue, |(slot, _)| {
                slot.queue.open(consumer, subscription);
                Answer::Done
            }),
            Deferred::Status(id) => {
                self.dispatch(id);
                match self.queues.get(&id) {
                    Some(slot) if !slot.queue.is_destroyed() => Answer::Status(slot.queue.status()),
                    None if self.surroundings.topology.current().queues.contains_key(&id) => {
                        Answer::Status(Default::default())
                    }
                    _ => Answer::NoQueue,
                }
            }
        };
        self.answer(ticket, answer);
    }

    fn answer(&mut self, ticket: Ticket, answer: Answer) {
        if let Some(node) = self.nodes.get_mut(&ticket.node) {
            node.replies.push(Reply::Answer(ticket.number, answer));
        }
    }
}
