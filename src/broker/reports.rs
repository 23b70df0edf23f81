//! What a node says of itself and of its clients, when any node of the cluster asks.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::clients::{Churn, Contact, TrafficReadings};
use crate::ids::{ClientId, ConsumerId, Name, QueueId, SessionId};
use crate::machine::Machine;
use crate::message::Table;
use crate::meter::Reading;
use crate::queue::Millis;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: Name,
    pub version: String,
    pub uptime_millis: u64,
    pub machine: Machine,
    pub memory_limit: u64,
    pub disk_free_limit: u64,
    pub low_on_disk: bool,
    pub bind: std::net::IpAddr,
    /// By RabbitMQ's names for their protocols.
    pub listeners: Vec<(String, u16)>,
    pub churn: [Reading; Churn::COUNT],
    /// What deleted vhosts had is under `None`.
    pub vhosts: BTreeMap<Option<Name>, VhostReport>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct VhostReport {
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
    /// Connections that have published.
    pub publishers: u64,
    pub traffic: TrafficReadings,
}

impl<'a> std::iter::Sum<&'a Self> for VhostReport {
    fn sum<I: Iterator<Item = &'a Self>>(reports: I) -> Self {
        reports.fold(Self::default(), |mut sum, report| {
            sum.connections += report.connections;
            sum.channels += report.channels;
            sum.consumers += report.consumers;
            sum.publishers += report.publishers;
            crate::meter::add_each(&mut sum.traffic, &report.traffic);
            sum
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConnectionReport {
    pub id: ClientId,
    pub name: String,
    pub node: Name,
    pub user: Name,
    pub vhost: Name,
    pub contact: Contact,
    pub connected_at: SystemTime,
    pub blocked: bool,
    pub channel_count: u32,
    pub traffic: TrafficReadings,
    /// These two are filled in only when they are asked for.
    pub channels: Vec<ChannelReport>,
    pub consumers: Vec<ConsumerReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChannelReport {
    pub number: SessionId,
    pub confirm: bool,
    pub transactional: bool,
    pub prefetch: u16,
    pub global_prefetch: u32,
    pub consumers: usize,
    pub unacknowledged: u64,
    pub unconfirmed: u64,
    pub uncommitted_messages: usize,
    pub uncommitted_acks: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerReport {
    pub id: ConsumerId,
    pub tag: Name,
    pub queue: QueueId,
    pub no_ack: bool,
    pub exclusive: bool,
    /// It is one of several of which only one is active.
    pub single_active: bool,
    pub prefetch: u16,
    pub timeout: Option<Millis>,
    pub arguments: Table,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShovelState {
    #[default]
    Starting,
    Running,
    /// Its destination refuses messages, or is away.
    Blocked,
    Terminated,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ShovelReport {
    pub key: crate::topology::ShovelKey,
    pub state: ShovelState,
    pub reason: Option<String>,
    /// When it came to this state, in milliseconds.
    pub since: u64,
    pub forwarded: u64,
    pub pending: u64,
    pub remaining: Option<u64>,
}
