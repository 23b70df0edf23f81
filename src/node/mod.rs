//! A running node: it starts the parts in order, and stops them on a signal.

mod resources;
mod shards;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::auth::{GUEST, User};
use crate::broker::{Broker, Budget};
use crate::frontend::listener::Listener;
use crate::frontend::{amqp091, http};
use crate::settings::Settings;
use crate::storage::Storage;
use crate::topology::{Command, Replica};
use shards::Shards;

/// How long a shutdown waits for clients to go, and then for the shards to store what they have.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

/// Serves until SIGTERM or SIGINT.
pub fn serve(settings: Settings) -> anyhow::Result<()> {
    anyhow::ensure!(settings.peers.is_empty(), "this release runs as a single node, and takes no peers");
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(64).build()?;
    let outcome = runtime.block_on(run(settings));
    runtime.shutdown_background();
    outcome
}

async fn run(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let budget =
        Budget::of(settings.memory_limit.map_or_else(resources::default_memory_limit, |limit| Ok(limit.0))? as usize);
    let directory = crate::storage::Directory::open(&settings.data_dir)?;
    let (sockets, address) = (resources::spare_file_descriptors(), |port| SocketAddr::new(settings.bind, port));
    let (amqp_address, http_address) = (address(settings.amqp_port), address(settings.http_port));
    let amqp = Listener::bind("AMQP", amqp_address, sockets - sockets / 16)?;
    let started = http::Started::default();
    tokio::spawn(http::serve(Listener::bind("HTTP", http_address, sockets / 16)?, started.clone()));

    let storage = Storage::open(directory, budget.storage)?;
    let (broker, shards) = start(settings, budget, storage.clone()).await?;
    resources::watch_disk(storage.clone(), broker.clone());
    let accepting = tokio::spawn(amqp091::serve(amqp, broker.clone()));
    _ = started.set(broker.clone());
    tracing::info!("{} serves AMQP on {amqp_address} and HTTP on {http_address}", broker.name);

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    accepting.abort();
    broker.stop();
    let clients_gone = async {
        while broker.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    _ = tokio::time::timeout(SHUTDOWN_PATIENCE, clients_gone).await;
    _ = tokio::time::timeout(SHUTDOWN_PATIENCE, shards.flush()).await;
    storage.close().await;
    Ok(())
}

async fn start(
    settings: Settings,
    budget: Budget,
    storage: Arc<Storage>,
) -> anyhow::Result<(Arc<Broker>, Arc<Shards>)> {
    let (topology, news) = Replica::start(storage.clone()).await?;
    topology.group.found().await?;
    topology.group.lead().await?;
    let admin = settings
        .admin_password
        .as_ref()
        .map(|password| (User::administrator(&settings.admin_user, password), password));
    let first_user = admin.as_ref().map_or_else(|| User::administrator(GUEST, GUEST), |(user, _)| user.clone());
    topology.change(Command::Found(first_user)).await?;
    if let Some((user, password)) = admin
        && !topology.current().users.get(&user.name).is_some_and(|known| known.password.matches(password.as_bytes()))
    {
        topology.change(Command::PutUser(user)).await?;
    }
    let name = format!("leveret@{}", settings.advertise.clone().unwrap_or_else(|| settings.bind.to_string()));
    topology.change(Command::Register { node: storage.node_id(), name: name.into() }).await?;
    let broker = Broker::new(settings, budget, topology, storage.node_id());
    Ok((broker.clone(), Shards::start(broker, storage, news).await?))
}
