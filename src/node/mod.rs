//! A running node: it starts the parts in order, and stops them on a signal.

mod host;
mod joining;
mod leases;
mod links;
mod listeners;
mod rebuild;
pub mod recover;
pub mod repair;
mod resources;
mod shards;
mod steward;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::auth::TokenKeys;
use crate::broker::{Broker, Budget};
use crate::cluster::Cluster;
use crate::definitions;
use crate::frontend::http;
use crate::frontend::transport::{Port, Transport};
use crate::ids::Name;
use crate::settings::Settings;
use crate::storage::{Directory, Storage, start_over};
use crate::topology::{Command, Membership, Replica};
use listeners::Listeners;
use shards::Shards;

/// How long each step of a shutdown may take.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

/// What the node's tasks share.
struct Node {
    settings: Settings,
    budget: Budget,
    name: Name,
    storage: Arc<Storage>,
    cluster: Arc<Cluster>,
    topology: Arc<Replica>,
    shards: Shards,
    grants: leases::Grants,
    /// Set once the node has registered.
    broker: http::Started,
    stopping: watch::Sender<bool>,
    removed: watch::Sender<bool>,
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(settings: Settings) -> anyhow::Result<()> {
    // One core is left to the writer. Where tasks outnumber free cores, waking them costs more than it gains.
    let workers = std::thread::available_parallelism()?.get().max(2) - 1;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .max_blocking_threads(64)
        .build()?;
    let outcome = runtime.block_on(run(settings));
    runtime.shutdown_background();
    outcome
}

async fn run(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let directory = Directory::open(&settings.data_dir)?;
    let (sockets, address) = (resources::spare_file_descriptors(), |port| SocketAddr::new(settings.bind, port));
    let (transport, tokens) = (Transport::new(&settings)?, settings.issuer().map(TokenKeys::new).transpose()?);
    let listeners = Listeners::bind(&transport, &settings, sockets - sockets / 16).await?;
    let peers = settings
        .cluster_secret
        .as_ref()
        .map(|_| Port::bind("the cluster", address(settings.cluster_port)))
        .transpose()?;
    let started = http::Started::default();
    let routes = http::routes(started.clone());
    let converse = move |arrival| http::converse(arrival, routes.clone());
    tokio::spawn(transport.bind(&settings, ["http", "https"])?.serve(Semaphore::new(sockets / 16).into(), converse)?);

    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    };
    let node = match Node::open(settings.clone(), directory, started, peers).await {
        Ok(node) => node,
        Err(error) => {
            let damage = error.downcast()?;
            return tokio::select! {
                failed = rebuild::rebuild(&settings, damage) => failed,
                stopped = signalled() => stopped,
            };
        }
    };
    let mut removed = node.removed.subscribe();
    let serving = async {
        tokio::select! {
            failed = node.serve(listeners, tokens) => return failed,
            _ = removed.wait_for(|removed| *removed) => {}
        }
        node.retire().await
    };
    let outcome = tokio::select! {
        failed = serving => failed,
        stopped = signalled() => stopped,
    };
    node.stop().await;
    outcome
}

impl Node {
    async fn open(
        settings: Settings,
        directory: Directory,
        broker: http::Started,
        port: Option<Port>,
    ) -> anyhow::Result<Arc<Self>> {
        let limit = settings.memory_limit.map_or_else(resources::default_memory_limit, |limit| Ok(limit.0))?;
        let (budget, identity) = (Budget::of(limit as usize), directory.identity());
        let (cluster, name) = joining::cluster_of(&settings, identity.id, identity.cluster)?;
        let storage =
            Storage::open(directory, budget.storage, Duration::from_secs(settings.disk_timeout_seconds.into()))?;
        storage.directory.begin_serving()?;
        let (topology, news) =
            Replica::start(storage.clone(), cluster.clone(), settings.replica_log_entries.into()).await?;
        ensure!(
            port.is_some()
                || topology.current().nodes.len() <= 1
                    && (identity.cluster == 0 || topology.group.raft.is_initialized().await?),
            "the data directory belongs to a cluster: set LEVERET_CLUSTER_SECRET, or see `leveret cluster recover`"
        );
        let node = Arc::new(Self {
            settings,
            budget,
            name,
            storage,
            cluster,
            topology,
            shards: Shards::default(),
            grants: leases::Grants::default(),
            broker,
            stopping: watch::Sender::default(),
            removed: watch::Sender::default(),
        });
        node.learn_addresses();
        node.cluster.serve(node.clone(), port.map(Port::listen).transpose()?);
        tokio::spawn(node.clone().follow_topology(news));
        Ok(node)
    }

    /// Returns only if it fails. Dropping it closes the listener.
    async fn serve(self: &Arc<Self>, listeners: Listeners, tokens: Option<Arc<TokenKeys>>) -> anyhow::Result<()> {
        tokio::spawn(self.clone().tend(self.topology.group.clone()));
        let serve = async {
            let stay = self.enter_cluster().await?;
            let broker =
                Broker::new(self.settings.clone(), self.budget, self.topology.clone(), self.name.clone(), stay, tokens);
            _ = self.broker.set(broker.clone());
            self.shards.replanned.send_replace(());
            resources::watch_disk(self.storage.clone(), broker.clone());
            self.keep_leases(broker.clone());
            tokio::spawn(self.clone().keep_links(broker.clone()));
            self.await_serving(&broker).await?;

            if let Some(path) = &self.settings.definitions_file {
                definitions::import_file(&broker, path).await?;
            }

            let listener = listeners.serve(&broker)?;
            tokio::spawn(broker.clone().sweep_sessions());
            tokio::spawn(crate::shovel::host(broker.clone(), crate::frontend::amqp::enter, self.stopping.subscribe()));
            let describe =
                |(name, port): (&str, u16)| format!("{name} on {}", SocketAddr::new(self.settings.bind, port));
            let listeners: Vec<_> = self.settings.listeners().map(describe).collect();
            tracing::info!("{} serves {}", self.name, listeners.join(", "));
            self.cluster.set_willing(true);
            let ready = async {
                self.await_caught_up().await;
                broker.set_caught_up();
            };
            tokio::join!(ready, listener);
            Ok(())
        };
        tokio::try_join!(serve, self.host_shards()).map(drop)
    }

    /// The cluster has removed this node. One that was running waits to be stopped, since a supervisor would start
    /// it again, and it would rejoin. One that is started on such a data directory is meant to rejoin.
    async fn retire(&self) -> anyhow::Result<()> {
        self.storage.directory.update(|identity| identity.removed = true)?;
        let Some(broker) = self.broker.get() else {
            self.storage.close().await;
            return Err(start_over())
                .context("this node was removed from its cluster: start it again to join as a new one");
        };
        tracing::warn!(
            "this node has been removed from its cluster, and serves no more; a restart joins it as a new node"
        );
        self.cluster.set_willing(false);
        self.cluster.lease.give_up();
        broker.stop();
        std::future::pending().await
    }

    async fn stop(&self) {
        tracing::info!("stopping");
        self.cluster.set_willing(false);
        self.stopping.send_replace(true);
        if let Some(broker) = self.broker.get().filter(|_| !*self.removed.borrow()) {
            until(|| broker.shovels.lock().is_empty()).await;
            broker.stop();
            until(|| broker.connections() == 0).await;
            _ = timeout(SHUTDOWN_PATIENCE, self.shards.flush()).await;
            until(|| !self.can_hand_over()).await;
            if !self.cluster.lease.is_perpetual() && self.cluster.lease.is_valid() {
                // Otherwise every change of the topology would wait for the lease to run out.
                self.cluster.lease.give_up();
                let leave = Command::Membership(Membership::End(broker.incarnation()));
                _ = timeout(SHUTDOWN_PATIENCE / 3, self.topology.propose(&leave)).await;
            }
        }
        self.storage.close().await;
    }
}

async fn until(done: impl Fn() -> bool) {
    let wait = async {
        while !done() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    _ = timeout(SHUTDOWN_PATIENCE, wait).await;
}
