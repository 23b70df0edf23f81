//! The things that the topology is made of, as they are stored.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::VhostLimits;
use super::policies::{ALTERNATE_EXCHANGE, Effective, configure};
use crate::error::{Error, refusal};
use crate::ids::{ClientId, Name, QueueId, ShardId, VhostId};
use crate::message::Table;
use crate::queue::{Config, Priorities, QueueType};

/// A kind of thing, its name and its vhost, as RabbitMQ's errors give them.
pub struct Described<'a>(pub &'static str, pub &'a str, pub &'a str);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.0, self.1, self.2)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counters {
    pub queues: u64,
    pub shards: u32,
    pub incarnations: u32,
    /// The nodes that the cluster was formed with.
    pub founders: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostDef {
    /// The topology assigns it.
    pub id: VhostId,
    pub name: Name,
    pub description: String,
    pub tags: Vec<String>,
    /// The type of a queue that is declared without one, and may have this one.
    pub default_queue_type: QueueType,
    pub protected_from_deletion: bool,
    /// Putting a vhost leaves them as they are.
    pub limits: VhostLimits,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    ModulusHash,
    Random,
    Delayed,
}

impl ExchangeKind {
    pub const ALL: [Self; 8] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::ModulusHash,
        Self::Random,
        Self::Delayed,
    ];

    pub fn name(self) -> &'static str {
        ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-modulus-hash", "x-random", "x-delayed-message"]
            [self as usize]
    }

    pub fn parse(name: &str) -> Result<Self, Error> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| refusal!(PreconditionFailed, "unknown exchange type '{name}'"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeDef {
    pub vhost: Name,
    pub name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
    /// The topology fills this in.
    pub policy: Option<Arc<Effective>>,
}

impl ExchangeDef {
    /// A durable exchange without arguments.
    pub fn new(vhost: Name, name: Name, kind: ExchangeKind) -> Self {
        Self {
            vhost,
            name,
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::default(),
            policy: None,
        }
    }

    pub fn alternate(&self) -> Option<Name> {
        let by_policy = || self.policy.as_ref()?.definition.get(ALTERNATE_EXCHANGE);
        self.arguments.get(ALTERNATE_EXCHANGE).or_else(by_policy)?.as_str().map(Name::from)
    }
}

impl fmt::Display for ExchangeDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Described("exchange", &self.name, &self.vhost).fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ShardKind {
    /// Stores every message, on several nodes where the cluster has them.
    Replicated,
    /// Stores persistent messages, on one node.
    OneCopy,
    /// Holds queues that end with their node. It has no Raft group.
    Transient,
}

/// All that a publisher needs to know of a queue. Targets sort by shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub shard: ShardId,
    pub kind: ShardKind,
    pub priorities: Priorities,
    pub queue: QueueId,
}

impl Target {
    /// The lane for a message of this priority.
    pub fn lane(&self, priority: Option<u8>) -> u8 {
        self.priorities.lane(priority.unwrap_or(0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueDef {
    pub vhost: Name,
    pub name: Name,
    pub target: Target,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ClientId>,
    /// As declared.
    pub arguments: Table,
    pub policy: Option<Arc<Effective>>,
}

impl QueueDef {
    /// What the arguments alone ask for.
    pub fn declared(&self) -> Config {
        configure(&self.arguments, None)
    }

    /// What the arguments and the policies ask for together.
    pub fn config(&self) -> Config {
        Config {
            name: self.name.clone(),
            auto_delete: self.auto_delete,
            ..configure(&self.arguments, self.policy.as_deref())
        }
    }

    pub(super) fn locked(&self) -> Error {
        refusal!(
            ResourceLocked,
            "cannot obtain exclusive access to locked {self}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration."
        )
    }
}

impl fmt::Display for QueueDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Described("queue", &self.name, &self.vhost).fmt(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(Target),
    Exchange(Name),
}

/// The order of the fields matters: an exchange looks its bindings up by key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub key: Name,
    pub destination: Destination,
    /// Sorted.
    pub arguments: Table,
    pub source: Name,
    pub vhost: Name,
}
