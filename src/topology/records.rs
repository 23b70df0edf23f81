//! The topology as a set of records. Every change, and loading from disk, goes through `put` and `remove`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Binding, Counters, Destination, Exchange, ExchangeDef, Login, NodeDef, Parameter, Policy, QueueDef, Removal,
    ShardDef, ShovelDef, Topology, Vhost, VhostDef,
};
use crate::auth::{Permission, TopicPermission, User};
use crate::storage::record;

/// A record comes after those that it depends on, in this list and so on disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(private_interfaces, reason = "nothing outside the topology looks at its counters")]
pub enum Record {
    Counters(Counters),
    Node(NodeDef),
    Removal(Removal),
    Shard(ShardDef),
    User(Arc<User>),
    Vhost(Arc<VhostDef>),
    Exchange(Arc<ExchangeDef>),
    Queue(Arc<QueueDef>),
    Binding(Arc<Binding>),
    Policy(Arc<Policy>),
    Permission(Arc<Permission>),
    TopicPermission(Arc<TopicPermission>),
    Parameter(Parameter),
    Shovel(ShovelDef),
    Login(Login),
}

#[derive(Debug, Clone)]
pub enum Change {
    Put(Record),
    Remove(Record),
}

impl Record {
    pub(super) fn key(&self) -> bytes::Bytes {
        match self {
            Self::Counters(_) => record::encode(&0u8),
            Self::Node(node) => record::encode(&(1u8, node.id)),
            Self::Removal(removal) => record::encode(&(1u8, removal.id, "removed")),
            Self::Shard(shard) => record::encode(&(2u8, shard.id)),
            Self::User(user) => record::encode(&(3u8, &user.name)),
            Self::Vhost(vhost) => record::encode(&(4u8, &vhost.name)),
            Self::Exchange(exchange) => record::encode(&(5u8, &exchange.vhost, &exchange.name)),
            Self::Queue(queue) => record::encode(&(6u8, queue.target.queue)),
            Self::Binding(binding) => record::encode(&(7u8, binding)),
            Self::Policy(policy) => record::encode(&(8u8, &policy.vhost, policy.kind, &policy.name)),
            Self::Permission(permission) => record::encode(&(9u8, &permission.vhost, &permission.user)),
            Self::TopicPermission(topic) => record::encode(&(10u8, &topic.vhost, &topic.user, &topic.exchange)),
            Self::Parameter(parameter) => record::encode(&(11u8, &parameter.name)),
            Self::Shovel(shovel) => record::encode(&(12u8, &shovel.key)),
            Self::Login(login) => record::encode(&(13u8, &login.user, login.digest)),
        }
    }
}

impl Topology {
    fn vhost_mut(&mut self, name: &str) -> &mut Vhost {
        self.vhosts.get_mut(name).expect("a vhost outlives what is in it")
    }

    fn source_of(&mut self, binding: &Binding) -> &mut Exchange {
        let exchange = self.vhost_mut(&binding.vhost).exchanges.get_mut(&binding.source);
        Arc::make_mut(exchange.expect("an exchange outlives its bindings"))
    }

    pub(super) fn put(&mut self, record: Record) {
        match record {
            Record::Counters(counters) => self.counters = counters,
            Record::Node(node) => _ = self.nodes.insert(node.id, node),
            Record::Removal(removal) => _ = self.removed.insert(removal.id, removal),
            Record::Shard(shard) => _ = self.shards.insert(shard.id, shard),
            Record::User(user) => _ = self.users.insert(user.name.clone(), user),
            Record::Login(login) => _ = self.logins.insert((login.user.clone(), login.digest), login),
            Record::Vhost(def) => {
                let (exchanges, queues, permissions, topic_permissions, policies, inbound) = Default::default();
                let blank =
                    Vhost { def: def.clone(), exchanges, queues, permissions, topic_permissions, policies, inbound };
                self.vhosts.entry(def.name.clone()).or_insert(blank).def = def.clone();
            }
            Record::Exchange(def) => {
                let blank = || Exchange::new(def.clone()).expect("the arguments were checked at the declare").into();
                let exchange = self.vhost_mut(&def.vhost).exchanges.entry(def.name.clone()).or_insert_with(blank);
                Arc::make_mut(exchange).redefine(def.clone());
            }
            Record::Queue(queue) => {
                self.owned.extend(queue.owner.map(|owner| (owner, queue.target.queue)));
                self.vhost_mut(&queue.vhost).queues.insert(queue.name.clone(), queue.clone());
                self.queues.insert(queue.target.queue, queue);
            }
            Record::Binding(binding) => {
                self.vhost_mut(&binding.vhost).inbound.insert((binding.destination.clone(), Some(binding.clone())));
                let destination_name = match &binding.destination {
                    Destination::Queue(target) => self.queues[&target.queue].name.clone(),
                    Destination::Exchange(name) => name.clone(),
                };
                self.source_of(&binding).bind(binding.clone(), &destination_name);
            }
            Record::Policy(policy) => {
                self.vhost_mut(&policy.vhost).policies.insert((policy.kind, policy.name.clone()), policy.clone());
            }
            Record::Permission(new) => _ = self.vhost_mut(&new.vhost).permissions.insert(new.user.clone(), new.clone()),
            Record::TopicPermission(new) => {
                let key = (new.user.clone(), new.exchange.clone());
                self.vhost_mut(&new.vhost).topic_permissions.insert(key, new.clone());
            }
            Record::Parameter(parameter) => _ = self.parameters.insert(parameter.name.clone(), parameter),
            Record::Shovel(shovel) => _ = self.shovels.insert(shovel.key.clone(), shovel),
        }
    }

    fn remove(&mut self, record: &Record) {
        match record {
            Record::Counters(_) | Record::Removal(_) => {}
            Record::Node(node) => _ = self.nodes.remove(&node.id),
            Record::Shard(shard) => _ = self.shards.remove(&shard.id),
            Record::User(user) => _ = self.users.remove(&user.name),
            Record::Login(login) => _ = self.logins.remove(&(login.user.clone(), login.digest)),
            Record::Vhost(vhost) => _ = self.vhosts.remove(&vhost.name),
            Record::Exchange(exchange) => _ = self.vhost_mut(&exchange.vhost).exchanges.remove(&exchange.name),
            Record::Queue(queue) => {
                if let Some(owner) = queue.owner {
                    self.owned.remove(&(owner, queue.target.queue));
                }
                self.vhost_mut(&queue.vhost).queues.remove(&queue.name);
                self.queues.remove(&queue.target.queue);
            }
            Record::Binding(binding) => {
                self.vhost_mut(&binding.vhost).inbound.remove(&(binding.destination.clone(), Some(binding.clone())));
                self.source_of(binding).unbind(binding);
            }
            Record::Policy(policy) => {
                _ = self.vhost_mut(&policy.vhost).policies.remove(&(policy.kind, policy.name.clone()))
            }
            Record::Permission(old) => _ = self.vhost_mut(&old.vhost).permissions.remove(&old.user),
            Record::TopicPermission(old) => {
                self.vhost_mut(&old.vhost).topic_permissions.remove(&(old.user.clone(), old.exchange.clone()));
            }
            Record::Parameter(parameter) => _ = self.parameters.remove(&parameter.name),
            Record::Shovel(shovel) => _ = self.shovels.remove(&shovel.key),
        }
    }
}

/// A topology that is being changed, and the list of what was done to it.
pub(super) struct Draft {
    topology: Topology,
    changes: Vec<Change>,
}

impl Draft {
    pub fn of(topology: &Topology) -> Self {
        Self { topology: topology.clone(), changes: Vec::new() }
    }

    pub fn put(&mut self, record: Record) {
        self.topology.put(record.clone());
        self.changes.push(Change::Put(record));
    }

    pub fn remove(&mut self, record: Record) {
        self.topology.remove(&record);
        self.changes.push(Change::Remove(record));
    }

    /// Advances a counter.
    pub fn count(&mut self, advance: impl FnOnce(&mut Counters)) -> Counters {
        let mut counters = self.counters;
        advance(&mut counters);
        self.put(Record::Counters(counters));
        counters
    }

    pub fn finish(self) -> (Topology, Vec<Change>) {
        (self.topology, self.changes)
    }
}

impl std::ops::Deref for Draft {
    type Target = Topology;

    fn deref(&self) -> &Topology {
        &self.topology
    }
}
