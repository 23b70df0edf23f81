//! What the cluster agrees on: vhosts, users, policies, exchanges, queues, bindings, nodes and shards.
//!
//! A [`Topology`] is an immutable value made of persistent maps. A change copies only the path to what it
//! touches, so it costs O(log n), and publishers route from their own copy without a lock.

mod commands;
mod entities;
mod exchanges;
mod limits;
mod logins;
mod machine;
mod nodes;
mod parameters;
mod placement;
mod policies;
mod queues;
mod records;
mod replica;
mod routing;
mod salvage;
mod shovels;
mod tickets;
mod users;
mod vhosts;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

pub use commands::{Command, DEFAULT_VHOST};
pub use entities::*;
pub use exchanges::{Endpoint, refuse_default_exchange};
pub use limits::{Limited, VhostLimits};
pub use logins::{Digest, Login};
pub use machine::Applied;
pub use nodes::{Membership, NodeDef, Removal, Stay};
pub use parameters::{CLUSTER_NAME, Parameter};
pub use placement::ShardDef;
pub use policies::{Effective, InEffect, Policy, PolicyKind};
pub use queues::QueueDeclaration;
pub use records::{Change, Record};
pub use replica::Replica;
pub use routing::{DecidedBy, Envelope, Exchange, Hop, Route};
pub use salvage::{LOST_AND_FOUND, Rebuilt, Salvage};
pub use shovels::{ShovelChange, ShovelDef, ShovelKey, ShovelValue};
pub use vhosts::QUEUE_TYPE;

use crate::auth::{Permission, TopicPermission, User};
use crate::error::{Result, refusal};
use crate::ids::{ClientId, Name, NodeId, QueueId, ShardId, VhostId};

type Map<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Clone, Default)]
pub struct Topology {
    pub vhosts: OrdMap<Name, Vhost>,
    pub queues: OrdMap<QueueId, Arc<QueueDef>>,
    pub users: OrdMap<Name, Arc<User>>,
    pub parameters: OrdMap<Name, Parameter>,
    pub shovels: OrdMap<ShovelKey, ShovelDef>,
    pub nodes: OrdMap<NodeId, NodeDef>,
    pub removed: OrdMap<NodeId, Removal>,
    pub shards: OrdMap<ShardId, ShardDef>,
    logins: OrdMap<(Name, Digest), Login>,
    /// Exclusive queues, by their owner.
    owned: OrdSet<(ClientId, QueueId)>,
    counters: Counters,
    /// The log index of the last change.
    index: u64,
}

#[derive(Clone)]
pub struct Vhost {
    pub def: Arc<VhostDef>,
    pub exchanges: Map<Name, Arc<Exchange>>,
    pub queues: Map<Name, Arc<QueueDef>>,
    /// By user.
    pub permissions: OrdMap<Name, Arc<Permission>>,
    /// By user and exchange.
    pub topic_permissions: OrdMap<(Name, Name), Arc<TopicPermission>>,
    policies: OrdMap<(PolicyKind, Name), Arc<Policy>>,
    /// The bindings again, by where they lead.
    inbound: OrdSet<(Destination, Option<Arc<Binding>>)>,
}

impl Topology {
    pub fn vhost(&self, name: &str) -> Result<&Vhost> {
        self.vhosts.get(name).ok_or_else(|| refusal!(NotAllowed, "vhost {name} not found"))
    }

    pub fn vhost_by_id(&self, id: VhostId) -> Option<&Vhost> {
        self.vhosts.values().find(|vhost| vhost.def.id == id)
    }

    /// Unlike a queue that is merely missing, which may be newer than this copy.
    pub fn has_deleted(&self, queue: QueueId) -> bool {
        match queue.delays_of() {
            Some(vhost) => vhost.0 <= self.counters.queues && self.vhost_by_id(vhost).is_none(),
            None => queue.0 <= self.counters.queues && !self.queues.contains_key(&queue),
        }
    }

    pub fn newest_queue(&self) -> QueueId {
        QueueId(self.counters.queues)
    }

    pub fn queues_owned_by(&self, client: ClientId) -> impl Iterator<Item = QueueId> {
        self.owned.range((client, QueueId(0))..=(client, QueueId(u64::MAX))).map(|(_, queue)| *queue)
    }
}

impl Vhost {
    pub fn exchange(&self, name: &str) -> Result<&Arc<Exchange>> {
        self.exchanges.get(name).ok_or_else(|| refusal!(NotFound, "no {}", Described("exchange", name, &self.def.name)))
    }

    /// Finds a queue that `client` may use.
    pub fn queue(&self, name: &str, client: ClientId) -> Result<&Arc<QueueDef>> {
        let queue = self.queues.get(name);
        let queue = queue.ok_or_else(|| refusal!(NotFound, "no {}", Described("queue", name, &self.def.name)))?;
        if queue.owner.is_some_and(|owner| owner != client) { Err(queue.locked()) } else { Ok(queue) }
    }

    pub fn sorted_queues(&self) -> Vec<&Arc<QueueDef>> {
        sorted(&self.queues)
    }

    pub fn sorted_exchanges(&self) -> Vec<&Arc<Exchange>> {
        sorted(&self.exchanges)
    }

    pub fn bindings_to(&self, destination: &Destination) -> Vec<Arc<Binding>> {
        let inbound = self.inbound.range((destination.clone(), None)..).take_while(|(to, _)| to == destination);
        inbound.filter_map(|(_, binding)| binding.clone()).collect()
    }
}

fn sorted<T>(map: &Map<Name, T>) -> Vec<&T> {
    let mut entries: Vec<_> = map.iter().map(|(name, value)| (&**name, value)).collect();
    entries.sort_unstable_by_key(|(name, _)| *name);
    entries.into_iter().map(|(_, value)| value).collect()
}
