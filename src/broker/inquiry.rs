//! Questions that one node puts to all, so that any node can answer for the cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::client::Happening;
use super::clients::{Entry, Traffic, Usage};
use super::reports::{ConnectionReport, ConsumerReport, NodeReport, ShovelReport, VhostReport};
use super::{Alarm, Broker, Event};
use crate::blocking::aside;
use crate::cluster::{Frame, encode};
use crate::error::refusal;
use crate::ids::{ClientId, Name, QueueId};
use crate::machine::Machine;
use crate::meter::add_each;

/// A node that takes longer is left out of the answer.
const PATIENCE: Duration = Duration::from_secs(3);

/// Picks connections. Each part that is given must hold.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub name: Option<String>,
    pub user: Option<Name>,
    pub vhost: Option<Name>,
    pub consuming: Option<QueueId>,
}

impl Selection {
    fn picks(&self, entry: &Entry) -> bool {
        let consumes = |queue| entry.activity.lock().consumers.values().any(|consumer| consumer.queue == queue);
        self.user.iter().all(|user| *user == entry.user)
            && self.vhost.iter().all(|vhost| *vhost == entry.vhost)
            && self.consuming.is_none_or(consumes)
            && entry.contact.as_ref().is_some_and(|contact| self.name.iter().all(|name| *name == contact.name()))
    }
}

/// How much is wanted of each connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Depth {
    Connections,
    Consumers,
    /// This wakes each connection, since only it knows.
    Channels,
}

#[derive(Serialize, Deserialize)]
pub enum Inquiry {
    Node,
    Usage {
        user: Name,
        vhost: Name,
    },
    Connections(Selection, Depth),
    Close(Selection, String),
    /// Answered once this holder of an MQTT client id is gone.
    Evict(ClientId),
    Shovels,
}

impl Broker {
    pub async fn nodes(&self) -> Vec<NodeReport> {
        self.ask(&Inquiry::Node, true).await
    }

    pub async fn shovel_reports(&self) -> Vec<ShovelReport> {
        self.ask::<Vec<_>>(&Inquiry::Shovels, true).await.into_iter().flatten().collect()
    }

    pub async fn find_connections(&self, selection: Selection, depth: Depth) -> Vec<ConnectionReport> {
        self.ask::<Vec<_>>(&Inquiry::Connections(selection, depth), true).await.into_iter().flatten().collect()
    }

    /// Returns how many there were.
    pub async fn close_connections(&self, selection: Selection, reason: String) -> usize {
        self.ask::<usize>(&Inquiry::Close(selection, reason), true).await.into_iter().sum()
    }

    pub(super) async fn usage_elsewhere(&self, user: &Name, vhost: &str) -> Usage {
        let inquiry = Inquiry::Usage { user: user.clone(), vhost: vhost.into() };
        self.ask(&inquiry, false).await.into_iter().fold(Usage::default(), |sum, usage: Usage| sum + usage)
    }

    async fn ask<T: DeserializeOwned>(&self, inquiry: &Inquiry, also_this_node: bool) -> Vec<T> {
        let (topology, cluster) = (self.topology.current(), &self.topology.cluster);
        let asked = topology.nodes.values().filter(|node| match node.id == cluster.node {
            true => also_this_node,
            false => node.stay.is_some(),
        });
        let answers = join_all(asked.map(|node| timeout(PATIENCE, cluster.inquire(node.id, inquiry)))).await;
        answers.into_iter().filter_map(|answer| answer.ok()?.ok()).collect()
    }

    pub async fn answer(&self, inquiry: Inquiry) -> Frame {
        match inquiry {
            Inquiry::Node => encode(&self.report()),
            Inquiry::Shovels => encode(&Vec::from_iter(self.shovels.lock().values().cloned())),
            Inquiry::Usage { user, vhost } => encode(&self.clients.lock().usage(&user, &vhost)),
            Inquiry::Connections(selection, depth) => encode(&self.report_connections(&selection, depth).await),
            Inquiry::Evict(holder) => {
                self.evict(holder).await;
                encode(&())
            }
            Inquiry::Close(selection, reason) => {
                let entries = self.select(&selection);
                entries
                    .iter()
                    .for_each(|entry| entry.mailbox.post(Event::close(refusal!(ConnectionForced, "{reason}"))));
                encode(&entries.len())
            }
        }
    }

    fn select(&self, selection: &Selection) -> Vec<Arc<Entry>> {
        let mut entries: Vec<_> = self.clients.lock().all().cloned().collect();
        aside(entries.len() << 8, || entries.retain(|entry| selection.picks(entry)));
        entries
    }

    async fn report_connections(&self, selection: &Selection, depth: Depth) -> Vec<ConnectionReport> {
        let (entries, now) = (self.select(selection), self.uptime_millis());
        let describe = |entry: &Arc<Entry>| {
            let (contact, activity) =
                (entry.contact.clone().expect("only connections are picked"), entry.activity.lock());
            let wanted = activity.consumers.values().filter(|_| depth >= Depth::Consumers);
            let traffic = activity.traffic.read(now);
            ConnectionReport {
                id: entry.id,
                name: contact.name(),
                node: self.name.clone(),
                user: entry.user.clone(),
                vhost: entry.vhost.clone(),
                contact,
                connected_at: entry.connected_at,
                blocked: self.alarm().is_some() && traffic[Traffic::Publish as usize].total > 0,
                channel_count: activity.channels,
                traffic,
                channels: Vec::new(),
                consumers: wanted
                    .filter(|each| selection.consuming.is_none_or(|id| id == each.queue))
                    .map(|each| ConsumerReport::clone(each))
                    .collect(),
            }
        };
        let mut reports: Vec<_> = aside(entries.len() << 10, || entries.iter().map(describe).collect());
        if depth == Depth::Channels {
            let ask = |entry: &Arc<Entry>| {
                let (sender, receiver) = oneshot::channel();
                entry.mailbox.post(Event(Happening::Inspected(sender)));
                receiver
            };
            let (answers, deadline) = (entries.iter().map(ask).collect::<Vec<_>>(), Instant::now() + PATIENCE / 2);
            for (report, answer) in reports.iter_mut().zip(answers) {
                report.channels = timeout_at(deadline, answer).await.ok().and_then(Result::ok).unwrap_or_default();
            }
        }
        reports
    }

    pub fn report(&self) -> NodeReport {
        let (now, settings) = (self.uptime_millis(), &self.settings);
        let mut report = NodeReport {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_millis: now,
            machine: Machine::read(&settings.data_dir),
            memory_limit: self.budget.limit as u64,
            disk_free_limit: settings.disk_free_limit.0,
            low_on_disk: self.alarms.is_raised(Alarm::LowDisk),
            bind: settings.bind,
            listeners: settings.listeners().map(|(protocol, port)| (protocol.into(), port)).collect(),
            churn: Default::default(),
            vhosts: Default::default(),
        };
        // Under one lock, or a client that leaves meanwhile would be counted twice.
        let clients = self.clients.lock();
        report.churn = clients.churn.read(now);
        for (vhost, traffic) in &clients.departed {
            report.vhosts.insert(vhost.clone(), VhostReport { traffic: traffic.read(now), ..VhostReport::default() });
        }
        for entry in clients.all() {
            let (sum, activity) = (report.vhosts.entry(Some(entry.vhost.clone())).or_default(), entry.activity.lock());
            let traffic = activity.traffic.read(now);
            sum.connections += u64::from(entry.contact.is_some());
            sum.channels += u64::from(activity.channels);
            sum.consumers += activity.consumers.len() as u64;
            sum.publishers += u64::from(traffic[Traffic::Publish as usize].total > 0);
            add_each(&mut sum.traffic, &traffic);
        }
        report
    }
}
