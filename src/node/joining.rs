//! From a data directory to a serving member: founding or joining a cluster, registering, and catching up.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::Node;
use super::host::{Call, Joined};
use crate::auth::{PasswordHash, User};
use crate::broker::Broker;
use crate::cluster::{Cluster, Credentials, Greeting};
use crate::error::Code;
use crate::ids::{Name, NodeId};
use crate::journal::Group;
use crate::settings::Settings;
use crate::topology::{Command, Membership, ShardDef, ShardKind, Stay};

const RETRY: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(5);

fn with_port(host: &str, port: u16) -> String {
    match host.parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if host.contains(':') => host.into(),
        Err(_) => format!("{host}:{port}"),
    }
}

/// Sorted, so that all nodes agree on the first.
pub(super) fn listed_peers(settings: &Settings) -> Vec<String> {
    let listed = settings.peers.iter().map(|peer| with_port(peer, settings.cluster_port));
    listed.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// A node's view of its cluster, before it has heard of any peer, and its name there.
pub(super) fn cluster_of(settings: &Settings, node: NodeId, id: u64) -> anyhow::Result<(Arc<Cluster>, Name)> {
    anyhow::ensure!(
        settings.cluster_secret.is_none() || settings.advertise.is_some() || !settings.bind.is_unspecified(),
        "peers cannot reach this node at {}: give its name or address with --advertise",
        settings.bind
    );
    let host = settings.advertise.clone().unwrap_or_else(|| settings.bind.to_string());
    let credentials =
        settings.cluster_secret.as_deref().map(|secret| Credentials::from_secret(secret, node)).transpose()?;
    let (address, node_timeout) =
        (with_port(&host, settings.cluster_port), Duration::from_secs(settings.node_timeout_seconds.into()));
    Ok((Cluster::new(node, id, settings.bind, address, credentials, node_timeout), format!("leveret@{host}").into()))
}

impl Node {
    pub(super) fn learn_addresses(&self) {
        let topology = self.topology.current();
        topology.nodes.values().for_each(|node| self.cluster.learn_address(node.id, &node.address, false));
        topology.removed.keys().for_each(|node| self.cluster.forget(*node));
    }

    async fn greet(&self, addresses: &[String]) -> Vec<Option<Greeting>> {
        let answers = join_all(addresses.iter().map(async |address| self.cluster.greet(address).await.ok())).await;
        if answers.iter().flatten().any(|answer| answer.removed) {
            self.removed.send_replace(true);
        }
        answers
    }

    /// Finds peers that have moved, and whether this node has been removed.
    async fn keep_greeting(self: Arc<Self>) {
        loop {
            let mut addresses = listed_peers(&self.settings);
            addresses.extend(self.topology.current().nodes.values().map(|node| node.address.clone()));
            addresses.sort();
            addresses.dedup();
            self.greet(&addresses).await;
            sleep(Duration::from_secs(if self.cluster.lease.is_valid() { 10 } else { 1 })).await;
        }
    }

    pub(super) async fn enter_cluster(self: &Arc<Self>) -> anyhow::Result<Stay> {
        let (node, address, peers) = (self.cluster.node, self.cluster.address.clone(), listed_peers(&self.settings));
        let mut reported = Instant::now();
        while !self.topology.current().nodes.contains_key(&node) {
            // A crash may have interrupted this node as it founded the cluster.
            let founding = self.topology.group.status().membership_config.voter_ids().eq([node]);
            let answers = self.greet(&peers).await;
            let blank = answers.iter().all(|answer| answer.as_ref().is_some_and(|answer| answer.cluster == 0));
            if founding
                || self.cluster.id() == 0
                    && blank
                    && answers.iter().flatten().next().is_none_or(|first| first.node == node)
            {
                let distinct: std::collections::BTreeSet<_> =
                    answers.iter().flatten().map(|answer| answer.node).collect();
                self.found(if blank { distinct.len() } else { peers.len() }.max(1) as u32).await?;
            } else if let Some(member) =
                answers.iter().flatten().find(|answer| answer.cluster != 0 && answer.node != node)
            {
                self.join(member).await?;
            } else if reported.elapsed() > Duration::from_secs(5) {
                let silent: Vec<_> =
                    peers.iter().zip(&answers).filter(|(_, answer)| answer.is_none()).map(|(peer, _)| peer).collect();
                tracing::info!(
                    "waiting to form a cluster: every peer must answer once, and these have not: {silent:?}"
                );
                reported = Instant::now();
            }
            _ = timeout(RETRY, self.topology.wait_until(|topology| topology.nodes.contains_key(&node))).await;
        }
        if !self.cluster.lease.is_perpetual() {
            tokio::spawn(self.clone().keep_greeting());
            tokio::spawn(self.cluster.clone().gossip(self.storage.directory.identity().starts));
        }
        let registering = self.register(address);
        let mut registering = std::pin::pin!(registering);
        loop {
            match timeout(Duration::from_secs(10), &mut registering).await {
                Ok(stay) => return stay,
                Err(_) => tracing::warn!("waiting for a majority of the cluster's nodes"),
            }
        }
    }

    async fn found(&self, nodes: u32) -> anyhow::Result<()> {
        let (node, settings) = (self.cluster.node, &self.settings);
        self.topology.group.found([node].into()).await?;
        let hash = |password: &String| PasswordHash::new(settings.password_hashing, password.as_bytes());
        let hash = settings.admin_password.as_ref().map(hash);
        let user = hash.map_or_else(User::guest, |hash| User::administrator(&settings.admin_user, hash));
        self.topology.propose(&Command::Membership(Membership::Found { user, nodes })).await?;
        // Only now do peers see a cluster to join.
        if self.cluster.id() == 0 {
            self.adopt_cluster(rand::random_range(1..1 << 53))?;
        }
        let join = Membership::Join {
            node,
            name: self.name.clone(),
            address: self.cluster.address.clone(),
            zone: settings.zone.clone(),
        };
        Ok(self.topology.propose(&Command::Membership(join)).await?)
    }

    fn adopt_cluster(&self, id: u64) -> anyhow::Result<()> {
        self.storage.directory.update(|identity| identity.cluster = id)?;
        self.cluster.set_id(id);
        Ok(())
    }

    async fn join(&self, member: &Greeting) -> anyhow::Result<()> {
        if self.cluster.id() == 0 {
            self.adopt_cluster(member.cluster)?;
        }
        self.cluster.learn_address(member.node, &member.address, true);
        let call = Call::Join {
            name: self.name.clone(),
            address: self.cluster.address.clone(),
            zone: self.settings.zone.clone(),
        };
        match timeout(Duration::from_secs(5), self.cluster.member::<Joined>(member.node, &call)).await {
            Ok(Ok(Err(refusal))) if refusal.code == Code::NotFound => _ = self.removed.send_replace(true),
            Ok(Ok(joined)) => joined.map_err(|refusal| anyhow::anyhow!("cannot join the cluster: {}", refusal.text))?,
            _ => self
                .cluster
                .warn(format!("waiting to join the cluster: {} has no majority, or does not answer", member.address)),
        }
        Ok(())
    }

    pub(super) async fn register(&self, address: String) -> anyhow::Result<Stay> {
        let node: NodeId = self.cluster.node;
        loop {
            let (name, address, zone) = (self.name.clone(), address.clone(), self.settings.zone.clone());
            let register = Command::Membership(Membership::Register { node, name, address, zone });
            match self.topology.propose(&register).await {
                Err(refusal) if refusal.code == Code::NotFound => {
                    self.removed.send_replace(true);
                    std::future::pending::<()>().await;
                }
                registered => registered.map_err(|refusal| anyhow::anyhow!("cannot register: {}", refusal.text))?,
            }
            if let Some(stay) = self.topology.current().nodes.get(&node).and_then(|node| node.stay) {
                return Ok(stay);
            }
        }
    }

    /// Waits until clients can be served. A new cluster takes none before it can lose a node.
    pub(super) async fn await_serving(&self, broker: &Broker) -> anyhow::Result<()> {
        self.cluster.lease.wait().await;
        loop {
            let (topology, voters) =
                (self.topology.current(), self.topology.group.status().committed_membership_config);
            let planned = topology.nodes.values().filter(|node| node.voter).count();
            if topology.is_formed()
                && voters.get_joint_config().iter().all(|set| set.len() >= topology.founders().min(planned))
            {
                break;
            }
            sleep(POLL).await;
        }
        broker.ensure_administrator().await?;
        broker.check_lease();
        Ok(())
    }

    /// Waits until this node's replicas vote, and have what their leaders had committed when they were first heard.
    pub(super) async fn await_caught_up(&self) {
        let node = self.cluster.node;
        let votes = |group: &Group| group.status().committed_membership_config.voter_ids().any(|voter| voter == node);
        let mut goals = foldhash::HashMap::default();
        loop {
            let topology = self.topology.current();
            // A new shard has no queues, and its founder may be a node that is down.
            let unopened = |shard: &ShardDef| shard.kind == ShardKind::Replicated && shard.founders.is_some();
            let mut own = topology.shards.values().filter(|shard| shard.replicas.contains(&node) && !unopened(shard));
            let caught_up = own.all(|shard| {
                let Ok(group) = self.cluster.group(shard.id) else {
                    return self.cluster.leader_of(shard.id) == Some(node);
                };
                let Some(committed) = group.committed_index() else { return false };
                group.applied_index() >= *goals.entry(shard.id).or_insert(committed)
                    && votes(&group)
                    && self.cluster.leader_of(shard.id).is_some()
            });
            if caught_up && topology.nodes.get(&node).is_some_and(|own| votes(&self.topology.group) || !own.voter) {
                return;
            }
            sleep(2 * POLL).await;
        }
    }
}
