//! After each round of faults, measures how long every node takes to serve again.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::{join_all, try_join_all};
use lapin::options::BasicGetOptions;
use tokio::time::{sleep, timeout};

use super::client::{Clients, patiently};
use crate::cluster::NodeId;
use crate::history::{Action, Outcome, Process, seconds};

/// Enough queues to reach most shards.
const QUEUES: [&str; 6] = ["probe-1", "probe-2", "probe-3", "probe-4", "probe-5", "probe-6"];
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn set_up(clients: &Clients<'_>) -> Result<()> {
    let client = clients.connect(clients.any_node()).await?;
    for queue in QUEUES {
        client.declare(queue, &[]).await?;
    }
    Ok(())
}

/// Returns whether every node came back at all.
pub async fn await_recovery(clients: &Clients<'_>) -> bool {
    let (history, start, cpu) = (clients.history, clients.history.now(), CpuTime::read());
    let recover = async |node| {
        let mut outcome = Err(anyhow!("no answer"));
        let attempts = async {
            while let Err(error) = probe(clients, node).await {
                outcome = Err(error);
                sleep(Duration::from_millis(200)).await;
            }
            outcome = Ok(());
        };
        _ = timeout(PATIENCE, attempts).await;
        let action = Action::Recover { starved: CpuTime::read().was_busy_since(&cpu) };
        history.record(start, Process { id: 0, node }, action, Outcome::of(&outcome));
        outcome.is_ok()
    };
    let recovered = join_all(clients.cluster.members().into_iter().map(recover)).await.into_iter().all(|ok| ok);
    let confirmed = history.ops().iter().filter(|op| matches!(op.action, Action::Publish { .. }) && op.is_ok()).count();
    let state = if recovered { "every node serves" } else { "some node does not serve" };
    history.say(format_args!("  {state} {:.1} s after healing; {confirmed} confirms", seconds(history.now() - start)));
    recovered
}

/// Serving means being ready, changing the topology, confirming and delivering.
async fn probe(clients: &Clients<'_>, node: NodeId) -> Result<()> {
    ensure!(clients.cluster.api.is_ready(node).await, "not ready");
    let client = clients.connect(node).await?;
    let fresh = format!("probe-of-{}", client.process.id);
    client.declare(&fresh, &[]).await.context("cannot declare")?;
    let publishes = QUEUES.into_iter().chain([&*fresh]).map(|queue| client.publish("", queue, b""));
    ensure!(!try_join_all(publishes).await.context("cannot publish")?.contains(&false), "a queue is gone");
    let get = client.channel.basic_get(fresh.into(), BasicGetOptions { no_ack: true });
    patiently(get).await.context("cannot get")?.context("nothing to get").map(drop)
}

/// Of the whole machine, in ticks.
struct CpuTime {
    idle: u64,
    total: u64,
}

impl CpuTime {
    fn read() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).filter_map(|field| field.parse().ok()).collect();
        // Idle time and waits for the disk. Niced processes count as load, since those of another session do not yield.
        Self { idle: [3, 4].iter().filter_map(|&column| ticks.get(column)).sum(), total: ticks.iter().sum() }
    }

    fn was_busy_since(&self, earlier: &Self) -> bool {
        self.idle.saturating_sub(earlier.idle) * 10 < self.total.saturating_sub(earlier.total)
    }
}
