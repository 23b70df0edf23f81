//! Nodes, their shards, and where queues go.

use super::commands::DEFAULT_VHOST;
use super::records::{Draft, Record};
use super::{NodeDef, ShardDef, ShardKind, VhostDef};
use crate::auth::User;
use crate::error::{Result, refusal};
use crate::ids::{ClientId, GroupId, Incarnation, Name, NodeId, QueueId, ShardId};

/// Enough to spread evenly over one, two, three or six nodes.
const REPLICATED_SHARDS: usize = 6;

impl Draft {
    pub(super) fn found(&mut self, user: User) {
        if !self.is_founded() {
            self.put(Record::User(user.into()));
            let description = "Default virtual host".into();
            self.put_vhost(VhostDef { name: DEFAULT_VHOST.into(), description, tags: Vec::new() });
            for _ in 0..REPLICATED_SHARDS {
                self.add_shard(ShardKind::Replicated);
            }
        }
    }

    fn add_shard(&mut self, kind: ShardKind) -> ShardId {
        let id = GroupId(self.count(|counters| counters.shards += 1).shards);
        self.put(Record::Shard(ShardDef { id, kind }));
        id
    }

    pub(super) fn register(&mut self, id: NodeId, name: Name) {
        let (one_copy, transient) = match self.nodes.get(&id) {
            Some(node) => (node.one_copy, node.transient),
            None => (self.add_shard(ShardKind::OneCopy), self.add_shard(ShardKind::Transient)),
        };
        let before = (**self).clone();
        for queue in before.queues.values().filter(|queue| queue.target.shard == transient) {
            self.delete_queue(queue.target.queue);
        }
        for exchange in before.vhosts.values().flat_map(|vhost| vhost.exchanges.values()) {
            if !exchange.def.durable {
                self.drop_exchange(exchange.def.clone());
            }
        }
        let incarnation = Incarnation(self.count(|counters| counters.incarnations += 1).incarnations);
        self.put(Record::Node(NodeDef { id, name, incarnation, one_copy, transient }));
    }

    /// Picks the shard for a queue that is declared by `client`.
    pub(super) fn place(&self, kind: ShardKind, queue: QueueId, client: ClientId) -> Result<ShardId> {
        let node = self.nodes.values().find(|node| node.incarnation == client.incarnation());
        let node = node.ok_or_else(|| refusal!(ConnectionForced, "this node was cut off from its cluster"))?;
        Ok(match kind {
            ShardKind::Transient => node.transient,
            ShardKind::OneCopy => node.one_copy,
            ShardKind::Replicated => {
                let shards: Vec<_> = self.shards.values().filter(|shard| shard.kind == kind).collect();
                shards[queue.0 as usize % shards.len()].id
            }
        })
    }
}
