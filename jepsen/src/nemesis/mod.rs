//! Draws faults from the seed, injects them in rounds, and after each round waits for every node to serve again.

mod faults;
mod membership;
mod partitions;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::try_join_all;
use rand::prelude::*;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, Network, NodeId};
use crate::history::History;
use crate::options::Options;
use crate::workload::{Clients, liveness};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    Kill,
    Pause,
    RollingRestart,
    ClockJump,
    PowerLoss,
    FullDisk,
    HungDisk,
    Isolate,
    Halves,
    Bridge,
    OneWay,
    Flapping,
    PacketLoss,
    Wipe,
    BitFlip,
    Truncate,
    Membership,
}

impl Fault {
    pub fn needs_network(self) -> bool {
        matches!(self, Self::Isolate | Self::Halves | Self::Bridge | Self::OneWay | Self::Flapping | Self::PacketLoss)
    }

    pub fn needs_peers(self) -> bool {
        self.needs_network() || self.destroys_data() || self == Self::Membership
    }

    fn destroys_data(self) -> bool {
        matches!(self, Self::Wipe | Self::BitFlip | Self::Truncate)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no fault is hidden").get_name())
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Aim {
    /// The leader of the topology or of a replicated shard
    Leader,
    Minority,
    All,
}

pub struct Nemesis<'a> {
    options: &'a Options,
    network: Option<&'a Network>,
    clients: &'a Clients<'a>,
    cluster: &'a Cluster<'a>,
    history: &'a History,
    seed: u64,
}

/// One fault, about to be injected.
struct Blow {
    fault: Fault,
    /// All members, with those to hit first.
    nodes: Vec<NodeId>,
    hit: usize,
    /// After the start of its round.
    delay: Duration,
    length: Duration,
    /// Its own, so that what it draws leaves the later faults as they are.
    rng: StdRng,
}

impl<'a> Nemesis<'a> {
    pub fn new(options: &'a Options, network: Option<&'a Network>, clients: &'a Clients<'a>, seed: u64) -> Self {
        Self { options, network, clients, cluster: clients.cluster, history: clients.history, seed }
    }

    /// Returns whether the cluster recovered from the last round. It stops at one from which it did not.
    pub async fn run(&self) -> Result<bool> {
        let end = Instant::now() + Duration::from_secs(self.options.seconds.into());
        let (mut rng, mut deck) = (StdRng::seed_from_u64(self.seed), Vec::new());
        while Instant::now() < end {
            sleep(Duration::from_millis(rng.random_range(500..2000))).await;
            // Dealt from a deck, so that every fault has a turn before any has a second.
            if deck.is_empty() {
                deck.clone_from(&self.options.faults);
                deck.shuffle(&mut rng);
            }
            let count = deck.len().min(rng.random_range(1..=self.options.overlap).into());
            let mut blows = Vec::new();
            for (place, fault) in deck.drain(..count).enumerate() {
                blows.push(self.prepare(fault, place > 0, StdRng::from_rng(&mut rng)).await);
            }
            try_join_all(blows.into_iter().map(|blow| self.strike(blow))).await?;
            if !liveness::await_recovery(self.clients).await {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn prepare(&self, fault: Fault, is_late: bool, mut rng: StdRng) -> Blow {
        // Around both the election timeout and the 5 s after which a node loses its claims.
        let length = if rng.random() { rng.random_range(100..3000) } else { rng.random_range(3000..9000) };
        let delay = if is_late { rng.random_range(0..3000) } else { 0 };
        let drawn = [Aim::Leader, Aim::Leader, Aim::Minority, Aim::All][rng.random_range(0..4)];
        let (aim, group) = (self.options.aim.unwrap_or(drawn), rng.random::<u16>());
        let mut nodes = self.cluster.members();
        nodes.shuffle(&mut rng);
        let (first, hit) = match aim {
            _ if fault.destroys_data() => (self.fragile_node(), 1),
            Aim::Leader => (self.leader(group.into()).await, 1),
            Aim::Minority => (None, ((nodes.len() - 1) / 2).max(1)),
            Aim::All => (None, nodes.len()),
        };
        nodes.sort_by_key(|&node| Some(node) != first);
        Blow { fault, nodes, hit, delay: Duration::from_millis(delay), length: Duration::from_millis(length), rng }
    }

    /// Damage can lie unnoticed, and two damaged nodes can be a majority of a queue's replicas. So a run destroys data
    /// on one node only.
    fn fragile_node(&self) -> Option<NodeId> {
        Some(NodeId((self.seed % u64::from(self.options.nodes)) as u16 + 1))
    }

    /// The topology has a third of the draws, and the replicated shards share the rest.
    async fn leader(&self, draw: usize) -> Option<NodeId> {
        let members = self.cluster.members();
        let status = self.cluster.api.status(members[0]).await;
        let shards: Vec<_> =
            status["shards"].as_array()?.iter().filter(|shard| shard["kind"] == "replicated").collect();
        let name = match draw % 3 {
            0 => &status["topology_leader"],
            _ => &shards.get((draw / 3).checked_rem(shards.len())?)?["leader"],
        };
        members.into_iter().find(|member| *name == member.name())
    }
}
