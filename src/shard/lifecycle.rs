//! Keeps a leader in step with the topology, as queues and nodes come and go.

use std::time::Duration;

use super::entries::Deferred;
use super::leader::{Attached, Leader};
use super::protocol::Answer;
use super::{Input, Port};
use crate::ids::{ClientId, ConsumerId, Incarnation, QueueId};
use crate::topology;

impl Leader {
    /// An incarnation that has ended is not attached, and so is not heard: that fences off its claims.
    pub fn attach(&mut self, node: Incarnation, port: Port) {
        if self.surroundings.topology.current().has_ended(node) {
            return;
        }
        if self.nodes.insert(node, Attached { port, replies: Vec::new() }).is_some() {
            for (id, consumer) in self.consumers_of(|each| each == node) {
                self.touch(id).into_iter().for_each(|(slot, _)| slot.queue.suspend(consumer));
            }
        }
    }

    fn consumers_of(&self, nodes: impl Fn(Incarnation) -> bool) -> Vec<(QueueId, ConsumerId)> {
        let consumers =
            self.queues.iter().flat_map(|(id, slot)| slot.queue.consumers().map(|consumer| (*id, consumer)));
        consumers.filter(|(_, consumer)| nodes(consumer.client.incarnation())).collect()
    }

    pub fn reconcile(&mut self) {
        self.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.follow_topology(id));
        self.release_ended_nodes();
    }

    pub fn release_ended_nodes(&mut self) {
        let topology = self.surroundings.topology.current();
        self.position.requests.retain(|(node, _)| !topology.has_ended(*node));
        self.nodes.retain(|node, _| !topology.has_ended(*node));
        for (id, consumer) in self.consumers_of(|node| topology.has_ended(node)) {
            let Some((slot, context)) = self.touch(id) else { continue };
            // Confirmed messages must outlive a crash, even in an auto-delete queue.
            if slot.queue.release(consumer) && (!context.has_journal || slot.queue.status().ready == 0) {
                self.last_consumer_left(id, consumer.client);
            }
        }
    }

    pub fn follow_topology(&mut self, id: QueueId) {
        let (topology, Some(slot)) = (self.surroundings.topology.current(), self.queues.get(&id)) else { return };
        if topology.has_deleted(id) {
            self.destroy(id);
        } else if let Some(config) =
            topology.queues.get(&id).map(|def| def.config()).filter(|new| new != slot.queue.config())
            && let Some((slot, _)) = self.touch(id)
        {
            slot.queue.reconfigure(config);
        }
    }

    fn destroy(&mut self, id: QueueId) {
        if let Some((slot, context)) = self.touch(id).filter(|(slot, _)| !slot.queue.is_destroyed()) {
            slot.queue.destroy(context);
            self.dispatch(id);
        }
    }

    pub fn last_consumer_left(&mut self, id: QueueId, client: ClientId) {
        let Some(slot) = self.queues.get_mut(&id).filter(|slot| slot.queue.config().auto_delete) else { return };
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
}
