//! The numbers that name things across a cluster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The name of a vhost, user, exchange or queue, or a binding key.
pub type Name = Arc<str>;

/// Random, and kept in the node's data directory.
pub type NodeId = u64;

/// The nodes of one zone may fail together.
pub type Zone = Option<Name>;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)+) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);
    )+};
}

ids! {
    /// A Raft group, and the keys that it owns on disk: the topology, or a shard.
    GroupId(u32);
    /// Never reused, so a queue that is declared again under its old name is a new queue.
    QueueId(u64);
    /// Never reused either.
    VhostId(u64);
    /// One stay of a node in the cluster. Its connections and their claims end with it.
    Incarnation(u32);
    /// A connection: its node's incarnation, then a counter.
    ClientId(u64);
}

pub type ShardId = GroupId;

impl GroupId {
    pub const TOPOLOGY: Self = Self(0);
}

impl QueueId {
    const PRIVATE: u64 = 1 << 63;
    const SPOOL: u64 = 1 << 62;
    const WAITING_ROOM: u64 = 1 << 61;
    const DELAYS: u64 = 1 << 60;
    const RETAINED: u64 = 1 << 59;

    /// No queue. What is appended to it becomes the vhost's retained messages.
    pub fn retained(vhost: VhostId) -> Self {
        Self(vhost.0 | Self::RETAINED)
    }

    pub fn retained_of(self) -> Option<VhostId> {
        (self.0 >> 59 == 1).then_some(VhostId(self.0 & !Self::RETAINED))
    }

    /// The queue in which a shard keeps a vhost's delayed messages until they are due.
    pub fn delays(vhost: VhostId) -> Self {
        Self(vhost.0 | Self::DELAYS)
    }

    pub fn is_delays(self) -> bool {
        self.0 >> 60 == 1
    }

    pub fn delays_of(self) -> Option<VhostId> {
        self.is_delays().then_some(VhostId(self.0 & !Self::DELAYS))
    }

    /// The queue of what has died in this one, until it has been published on.
    pub fn spool(self) -> Self {
        Self(self.0 | Self::SPOOL)
    }

    pub fn is_spool(self) -> bool {
        self.0 & (Self::PRIVATE | Self::SPOOL) == Self::SPOOL
    }

    /// The queue of the dead letters and delayed messages that this one is too full to take.
    pub fn waiting_room(self) -> Self {
        Self(self.0 | Self::WAITING_ROOM)
    }

    /// The queue that a spool or a waiting room belongs to. Any other is its own owner.
    pub fn owner(self) -> Self {
        if self.is_private() { self } else { Self(self.0 & !(Self::SPOOL | Self::WAITING_ROOM)) }
    }

    /// What the topology's counter gave to this queue, or to its owner or its vhost.
    pub fn number(self) -> u64 {
        if self.is_private() { 0 } else { self.0 & (Self::DELAYS - 1) }
    }

    /// A queue that is not in the topology, and lives as long as its one consumer. Knowing its id is the only
    /// way to reach it.
    pub fn private(random: u64) -> Self {
        Self(random | Self::PRIVATE)
    }

    pub fn is_private(self) -> bool {
        self.0 & Self::PRIVATE != 0
    }
}

impl ClientId {
    const COUNTER_BITS: u32 = 40;

    pub fn new(incarnation: Incarnation, counter: u64) -> Self {
        Self(u64::from(incarnation.0) << Self::COUNTER_BITS | counter)
    }

    /// Stands for a node's HTTP API, which is no connection and owns no queue.
    pub fn of_api(incarnation: Incarnation) -> Self {
        Self::new(incarnation, (1 << Self::COUNTER_BITS) - 1)
    }

    /// Unique within the process, whatever the incarnation.
    pub fn counter(self) -> u64 {
        self.0 & ((1 << Self::COUNTER_BITS) - 1)
    }

    pub fn incarnation(self) -> Incarnation {
        Incarnation((self.0 >> Self::COUNTER_BITS) as u32)
    }
}

/// A channel, within its connection.
pub type SessionId = u16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId {
    pub client: ClientId,
    pub session: SessionId,
    /// Unique within the connection, so a reopened channel is not mistaken for the old one.
    pub number: u32,
}
