//! One run: a new cluster, workloads under faults, a last read, and the verdict.

use std::fs;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use tokio::signal::unix::{SignalKind, signal};

use crate::checker::{self, Verdict};
use crate::cluster::{Cluster, Network};
use crate::history::History;
use crate::nemesis::Nemesis;
use crate::options::Options;
use crate::report;
use crate::workload::{Clients, liveness};

pub async fn run(options: &Options, network: Option<&Network>, seed: u64) -> Result<Verdict> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let folder = options.out.join(format!("{}-seed-{seed}", SystemTime::UNIX_EPOCH.elapsed()?.as_secs()));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let title = format!("seed {seed}, {} nodes", options.nodes);
    println!("{title}, logs in {}", folder.display());

    let history = History::new();
    let cluster = Cluster::new(options, &folder.canonicalize()?, &history)?;
    let clients = Clients::new(&cluster, &history, seed);
    let interrupted = tokio::select! {
        outcome = exercise(options, network, &clients, seed) => outcome.map(|()| false),
        error = cluster.supervise() => Err(error),
        _ = interrupt.recv() => Ok(true),
        _ = terminate.recv() => Ok(true),
    };
    cluster.record_panics();
    drop(cluster);

    let findings = checker::check(&history.ops(), &options.workloads());
    let verdict = report::write(&folder, &title, &history.ops(), &findings)?;
    if interrupted? {
        bail!("interrupted");
    }
    Ok(verdict)
}

async fn exercise(options: &Options, network: Option<&Network>, clients: &Clients<'_>, seed: u64) -> Result<()> {
    let workloads = options.workloads();
    clients.cluster.form(options.nodes).await?;
    liveness::set_up(clients).await?;
    for workload in &workloads {
        workload.set_up(clients).await.with_context(|| format!("cannot set up the {workload} workload"))?;
    }
    clients.history.say("the cluster is ready");
    let nemesis = Nemesis::new(options, network, clients, seed);
    let recovered = tokio::select! {
        recovered = nemesis.run() => recovered?,
        _ = join_all(workloads.iter().map(|workload| workload.run(clients))) => unreachable!("workloads never end"),
    };
    if recovered {
        clients.history.say("reading what is left");
        nemesis.past_all_deadlines(join_all(workloads.iter().map(|workload| workload.finish(clients)))).await?;
    }
    Ok(())
}
