//! The node's clients, as limits, statistics and administrators see them.

use std::collections::BTreeMap;
use std::ops::Add;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::reports::ConsumerReport;
use super::{Event, Origin, Principal};
use crate::ids::{ClientId, Incarnation, Name};
use crate::mailbox::Mailbox;
use crate::message::Table;
use crate::meter::{Meter, Reading, counters};

counters! {
    /// What a connection has moved.
    Traffic {
        Publish = "publish",
        /// Publishes in confirm mode that have had their answer.
        Answered = "publish_confirm",
        Confirm = "confirm",
        /// One for each queue that a message went to.
        Routed = "routed",
        DropUnroutable = "drop_unroutable",
        ReturnUnroutable = "return_unroutable",
        Deliver = "deliver",
        DeliverNoAck = "deliver_no_ack",
        Get = "get",
        GetNoAck = "get_no_ack",
        GetEmpty = "get_empty",
        Redeliver = "redeliver",
        Ack = "ack",
        Received = "recv_oct",
        Sent = "send_oct",
    }
}

counters! {
    Churn {
        ConnectionCreated = "connection_created",
        ConnectionClosed = "connection_closed",
        ChannelCreated = "channel_created",
        ChannelClosed = "channel_closed",
        QueueDeclared = "queue_declared",
        QueueCreated = "queue_created",
        QueueDeleted = "queue_deleted",
    }
}

pub type TrafficReadings = [Reading; Traffic::COUNT];

/// What a front end knows of a connection.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contact {
    pub protocol: Name,
    pub origin: Origin,
    pub mechanism: Name,
    pub properties: Table,
    pub heartbeat: u16,
    pub frame_max: u32,
    pub channel_max: u16,
}

impl Contact {
    pub fn name(&self) -> String {
        format!("{} -> {}", self.origin.peer, self.origin.local)
    }
}

pub struct Entry {
    /// As it was at the connect. Its counter never changes.
    pub id: ClientId,
    pub user: Name,
    pub is_stored_user: bool,
    pub vhost: Name,
    /// `None` for an errand of the management API.
    pub contact: Option<Contact>,
    pub connected_at: SystemTime,
    pub mailbox: Arc<Mailbox<Event>>,
    /// Only its own client and the rare observer take this lock, so connections never wait for each other.
    pub activity: Mutex<Activity>,
}

#[derive(Default)]
pub struct Activity {
    pub traffic: Meter<{ Traffic::COUNT }>,
    pub channels: u32,
    /// Boxed, since a node of the map has room for eleven.
    pub consumers: BTreeMap<u32, Box<ConsumerReport>>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub user_connections: u64,
    pub user_channels: u64,
    pub vhost_connections: u64,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            user_connections: self.user_connections + other.user_connections,
            user_channels: self.user_channels + other.user_channels,
            vhost_connections: self.vhost_connections + other.vhost_connections,
        }
    }
}

#[derive(Default)]
pub struct Clients {
    entries: HashMap<u64, Arc<Entry>>,
    last: u64,
    connections: usize,
    /// Connections and channels.
    users: HashMap<Name, (u64, u64)>,
    vhosts: HashMap<Name, u64>,
    /// The traffic of clients that have left, by vhost. That of deleted vhosts is under `None`.
    pub departed: HashMap<Option<Name>, Meter<{ Traffic::COUNT }>>,
    pub churn: Meter<{ Churn::COUNT }>,
}

impl Clients {
    pub fn all(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    pub fn connections(&self) -> usize {
        self.connections
    }

    pub fn usage(&self, user: &str, vhost: &str) -> Usage {
        let (user_connections, user_channels) = self.users.get(user).copied().unwrap_or_default();
        Usage { user_connections, user_channels, vhost_connections: self.vhosts.get(vhost).copied().unwrap_or(0) }
    }

    pub fn add(
        &mut self,
        incarnation: Incarnation,
        principal: &Principal,
        vhost: Name,
        contact: Option<Contact>,
        now: u64,
    ) -> Arc<Entry> {
        self.last += 1;
        if contact.is_some() {
            self.connections += 1;
            self.users.entry(principal.name.clone()).or_default().0 += 1;
            *self.vhosts.entry(vhost.clone()).or_default() += 1;
            self.churn.add(now, Churn::ConnectionCreated as usize, 1);
        }
        let entry = Arc::new(Entry {
            id: ClientId::new(incarnation, self.last),
            user: principal.name.clone(),
            is_stored_user: principal.token.is_none(),
            vhost,
            contact,
            connected_at: SystemTime::now(),
            mailbox: Arc::default(),
            activity: Mutex::default(),
        });
        self.entries.insert(self.last, entry.clone());
        entry
    }

    /// Opens that many channels of a connection, or closes them if the number is negative.
    pub fn count_channels(&mut self, entry: &Entry, change: i32, now: u64) {
        let Some((_, of_user)) = self.users.get_mut(&entry.user).filter(|_| entry.contact.is_some()) else { return };
        let mut activity = entry.activity.lock();
        activity.channels = activity.channels.saturating_add_signed(change);
        *of_user = of_user.saturating_add_signed(change.into());
        let counter = if change > 0 { Churn::ChannelCreated } else { Churn::ChannelClosed };
        self.churn.add(now, counter as usize, change.unsigned_abs().into());
    }

    pub fn remove(&mut self, entry: &Entry, vhost_exists: bool, now: u64) {
        let Activity { traffic, channels, .. } = *entry.activity.lock();
        self.count_channels(entry, -(channels as i32), now);
        self.entries.remove(&entry.id.counter());
        self.departed.entry(vhost_exists.then(|| entry.vhost.clone())).or_default().absorb(now, traffic);
        if entry.contact.is_some() {
            self.connections -= 1;
            self.churn.add(now, Churn::ConnectionClosed as usize, 1);
            let Usage { user_connections, user_channels, vhost_connections } = self.usage(&entry.user, &entry.vhost);
            match user_connections - 1 {
                0 => self.users.remove(&entry.user),
                left => self.users.insert(entry.user.clone(), (left, user_channels)),
            };
            match vhost_connections - 1 {
                0 => self.vhosts.remove(&entry.vhost),
                left => self.vhosts.insert(entry.vhost.clone(), left),
            };
        }
    }
}
