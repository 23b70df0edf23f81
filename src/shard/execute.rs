//! Carries out requests, and keeps the queues in step with the topology.

use std::time::Duration;

use super::entries::Deferred;
use super::leader::{Attached, Leader, Slot, Ticket};
use super::protocol::{ANY_EPOCH, Answer, Append, Batch, Body, Call, Command, Reply, Request};
use super::{Input, Port};
use crate::ids::{ClientId, ConsumerId, Incarnation, QueueId};
use crate::message::ChunkId;
use crate::queue::{Arrival, Config, Context, Notice, Queue};
use crate::topology;

impl Leader {
    pub fn attach(&mut self, node: Incarnation, port: Port) {
        if self.nodes.insert(node, Attached { port, replies: Vec::new() }).is_some() {
            self.release_consumers(|consumer| consumer.client.incarnation() == node);
        }
    }

    fn release_consumers(&mut self, gone: impl Fn(&ConsumerId) -> bool) {
        let consumers =
            self.queues.iter().flat_map(|(id, slot)| slot.queue.consumers().map(|consumer| (*id, consumer)));
        for (id, consumer) in consumers.filter(|(_, consumer)| gone(consumer)).collect::<Vec<_>>() {
            self.command(id, consumer, &Command::Release);
        }
    }

    pub fn reconcile(&mut self) {
        let topology = self.surroundings.topology.current();
        let deleted = self.queues.keys().filter(|id| !id.is_private() && !topology.queues.contains_key(*id));
        deleted.copied().collect::<Vec<_>>().into_iter().for_each(|id| self.destroy(id));
        self.position.requests.retain(|(node, _)| topology.nodes.values().any(|live| live.incarnation == *node));
    }

    pub fn destroy(&mut self, id: QueueId) {
        if let Some((slot, context)) = self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed()) {
            slot.queue.destroy(context);
            self.dispatch(id);
        }
    }

    /// Finds a queue that still exists. It takes no room here until it is first used.
    fn open(&mut self, id: QueueId) -> Option<(&mut Slot, &mut Context)> {
        if !self.queues.contains_key(&id) {
            let topology = self.surroundings.topology.current();
            let def = topology.queues.get(&id)?;
            self.add(id, Queue::new(def.config()), def.auto_delete);
        }
        self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed())
    }

    pub fn execute(&mut self, node: Incarnation, request: &Request) {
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
                if slot.queue.release(consumer) {
                    self.last_consumer_left(id, consumer.client);
                }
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
            Call::Subscribe(id, consumer, subscription) => {
                if id.is_private() && !self.queues.contains_key(&id) {
                    self.add(id, Queue::new(Config::default()), true);
                }
                let answer = match self.open(id).filter(|(slot, _)| !slot.dying) {
                    Some((slot, _)) => {
                        slot.queue.subscribe(consumer, subscription).map_or(Answer::InUse, |()| Answer::Done)
                    }
                    None => Answer::NoQueue,
                };
                self.answer(ticket, answer);
            }
            Call::Cancel(id, consumer) => {
                self.dispatch(id);
                if self.open(id).is_some_and(|(slot, _)| slot.queue.cancel(consumer)) {
                    self.last_consumer_left(id, consumer.client);
                }
                match self.auto_deletes.get_mut(&consumer.client) {
                    Some((_, waiting)) => waiting.push(ticket),
                    None => self.answer(ticket, Answer::Done),
                }
            }
        }
    }

    fn last_consumer_left(&mut self, id: QueueId, client: ClientId) {
        let Some(slot) = self.queues.get_mut(&id).filter(|slot| slot.auto_delete) else { return };
        if id.is_private() {
            return self.destroy(id);
        }
        slot.dying = true;
        self.auto_deletes.entry(client).or_default().0 += 1;
        let (topology, handle) = (self.surroundings.topology.clone(), self.handle.clone());
        tokio::spawn(async move {
            while topology.change(topology::Command::DeleteQueues(vec![id])).await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            handle.0.post(Input::AutoDeleted(client));
        });
    }

    pub fn auto_deleted(&mut self, client: ClientId) {
        let Some((pending, _)) = self.auto_deletes.get_mut(&client) else { return };
        *pending -= 1;
        if *pending == 0 {
            for ticket in self.auto_deletes.remove(&client).into_iter().flat_map(|(_, waiting)| waiting) {
                self.answer_behind_all(ticket, Deferred::Answer(Answer::Done));
            }
        }
    }

    fn answer_behind_all(&mut self, ticket: Ticket, answer: Deferred) {
        if let Some(answer) = self.entries.defer_behind_all(ticket, answer) {
            self.resolve(ticket, answer);
        }
    }

    pub fn resolve(&mut self, ticket: Ticket, answer: Deferred) {
        let answer = match answer {
            Deferred::Answer(answer) => answer,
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
