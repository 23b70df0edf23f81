//! Keeps a leader in step with the topology, as queues and nodes come and go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::entries::Deferred;
use super::leader::{Attached, Leader, Slot, Ticket};
use super::{Input, Port};
use crate::ids::{ClientId, ConsumerId, Incarnation, QueueId};
use crate::queue::{Config, Context, Queue};
use crate::topology::{Command, Replica};

impl Leader {
    /// An incarnation that has ended is not attached, and so is not heard: that fences off its claims.
    pub fn attach(&mut self, node: Incarnation, port: Port) {
        if self.surroundings.topology.current().has_ended(node) {
            return;
        }
        let number = self.nodes.get(&node).map_or(0, |earlier| earlier.number + 1);
        self.nodes.insert(node, Attached { number, port, replies: Vec::new(), unhurried: 0 });
        for (id, consumer) in self.consumers_of(|each| each == node) {
            self.touch(id).into_iter().for_each(|(slot, context)| slot.queue.suspend(consumer, context));
        }
    }

    fn consumers_of(&self, nodes: impl Fn(Incarnation) -> bool) -> Vec<(QueueId, ConsumerId)> {
        let consumers = self
            .queues
            .iter()
            .filter(|(id, _)| !id.is_spool())
            .flat_map(|(id, slot)| slot.queue.consumers().map(|consumer| (*id, consumer)));
        consumers.filter(|(_, consumer)| nodes(consumer.client.incarnation())).collect()
    }

    pub fn reconcile(&mut self) {
        let (topology, shard) = (self.surroundings.topology.current(), self.surroundings.keys.group);
        let declared = topology.queues.values().filter(|def| def.target.shard == shard).map(|def| def.target.queue);
        let ids: BTreeSet<_> = self.queues.keys().map(|id| id.owner()).chain(declared).collect();
        ids.into_iter().for_each(|id| self.follow_topology(id));
        self.release_ended_nodes();
    }

    pub fn release_ended_nodes(&mut self) {
        let topology = self.surroundings.topology.current();
        self.position.requests.retain(|heard| !topology.has_ended(heard.node));
        self.nodes.retain(|node, _| !topology.has_ended(*node));
        for (id, consumer) in self.consumers_of(|node| topology.has_ended(node)) {
            let Some((slot, context)) = self.touch(id) else { continue };
            // Confirmed messages must outlive a crash, even in an auto-delete queue.
            if slot.queue.release(consumer, context) && (!context.has_journal || slot.queue.status().ready == 0) {
                self.last_consumer_left(id, consumer.client);
            }
        }
    }

    /// Finds a queue that still exists. Most take no room here until they are first used.
    pub fn open(&mut self, id: QueueId) -> Option<(&mut Slot, &mut Context)> {
        if !self.queues.contains_key(&id) {
            let topology = self.surroundings.topology.current();
            let config = match id.delays_of() {
                Some(vhost) => topology.vhost_by_id(vhost).map(|_| Config::default()),
                None => topology.queues.get(&id).map(|def| def.config()),
            };
            self.create(id, config?);
        }
        self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed())
    }

    pub fn follow_topology(&mut self, id: QueueId) {
        let topology = self.surroundings.topology.current();
        if topology.has_deleted(id) {
            // A spool outlives its queue for as long as it has dead letters, but not its vhost.
            let finished = |spool: &Queue| {
                let vhost_deleted = |vhost| topology.has_deleted(QueueId::delays(vhost));
                spool.messages() == 0 || spool.vhost.is_none_or(vhost_deleted)
            };
            let spool = self.queues.get(&id.spool()).filter(|spool| finished(&spool.queue)).map(|_| id.spool());
            [id, id.waiting_room()].into_iter().chain(spool).for_each(|id| self.destroy(id));
        } else if let Some(config) = topology.queues.get(&id).map(|def| def.config()) {
            let changed = self.queues.get(&id).is_some_and(|slot| *slot.queue.config() != config);
            let waiting = self.queues.get(&id.waiting_room()).is_some_and(|room| room.queue.messages() > 0);
            if (changed || waiting || config.expires.is_some())
                && let Some((slot, context)) = self.open(id)
            {
                (slot.configured, slot.others_wait) = (true, waiting);
                slot.queue.reconfigure(config, context);
            }
        }
    }

    fn destroy(&mut self, id: QueueId) {
        if let Some((slot, context)) = self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed()) {
            (slot.configured, slot.others_wait) = (true, false);
            slot.queue.destroy(context);
            self.dispatch(id);
        }
    }

    pub fn expire(&mut self, id: QueueId) {
        if self.queues.get_mut(&id).is_some_and(|slot| !std::mem::replace(&mut slot.dying, true)) {
            self.expiring.spawn(delete(self.surroundings.topology.clone(), id));
        }
    }

    pub fn last_consumer_left(&mut self, id: QueueId, client: ClientId) {
        let Some(slot) = self.queues.get_mut(&id).filter(|slot| slot.queue.config().auto_delete) else { return };
        if id.is_private() {
            return self.destroy(id);
        }
        slot.dying = true;
        self.auto_deletes.entry(client).or_default().0 += 1;
        // A leader that has been deposed must not delete a queue that has new consumers under the next one.
        self.entries.defer(Ticket { node: client.incarnation(), number: 0 }, Deferred::AutoDelete(id, client), true);
    }

    pub fn auto_delete(&mut self, id: QueueId, client: ClientId) {
        let (topology, handle) = (self.surroundings.topology.clone(), self.handle.clone());
        self.expiring.spawn(async move {
            delete(topology, id).await;
            handle.0.post(Input::AutoDeleted(client));
        });
    }

    pub fn auto_deleted(&mut self, client: ClientId) {
        let Some((pending, _)) = self.auto_deletes.get_mut(&client) else { return };
        *pending -= 1;
        if *pending == 0 {
            for ticket in self.auto_deletes.remove(&client).into_iter().flat_map(|(_, waiting)| waiting) {
                self.sync(ticket);
            }
        }
    }
}

async fn delete(topology: Arc<Replica>, queue: QueueId) {
    while topology.change(Command::DeleteQueues(vec![queue])).await.is_err() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
