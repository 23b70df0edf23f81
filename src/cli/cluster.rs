//! `leveret cluster`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::api::{Api, ApiOptions};
use super::drain::{PATIENCE_SECONDS, drain, shrink};
use super::table::{items, printable, table, text};
use crate::node::recover::Survivor;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the nodes, and the replicas and leader of each shard
    Status,
    /// Move every durable queue off a node, and wait until that is done
    Drain { node: String },
    /// Let a drained node take its share of queues again
    Undrain { node: String },
    /// Remove a node that is drained or dead
    Remove {
        node: String,
        /// Remove a dead node even if it has the only copy of some queues, which then lose their messages
        #[arg(long)]
        force: bool,
    },
    /// Drain and remove every node but these, unless that would lose a queue
    Shrink {
        /// The nodes that stay
        #[arg(long, required = true, value_name = "A,B,C", value_delimiter = ',')]
        keep: Vec<String>,
        /// How long to wait for a node that is down
        #[arg(long, value_name = "SECONDS", default_value_t = PATIENCE_SECONDS)]
        patience: u64,
    },
    /// Make the data directory of one stopped node a cluster of its own, when a majority is lost for good
    Recover {
        #[arg(long, env = "LEVERET_DATA_DIR", default_value = "./leveret-data")]
        data_dir: PathBuf,
        /// Do not ask before going ahead
        #[arg(long)]
        yes: bool,
    },
}

pub fn run(options: Options) -> Result<()> {
    let api = Api::new(&options.api)?;
    let (text, json) = match &options.action {
        Action::Status => {
            let status = api.get(&["cluster"]).context("cannot get the cluster's status")?;
            (describe(&status), status)
        }
        Action::Drain { node } => {
            drain(&api, node).with_context(|| format!("cannot drain {node}"))?;
            (format!("{node} is drained"), json!({ "node": node, "drained": true }))
        }
        Action::Undrain { node } => {
            api.delete(&["cluster", "nodes", node, "drain"]).with_context(|| format!("cannot undrain {node}"))?;
            (format!("{node} takes queues again"), json!({ "node": node, "drained": false }))
        }
        Action::Remove { node, force } => {
            let query = if *force { "force=true" } else { "" };
            api.delete_with(&["cluster", "nodes", node], query).with_context(|| format!("cannot remove {node}"))?;
            (format!("removed {node}"), json!({ "node": node, "removed": true }))
        }
        Action::Shrink { keep, patience } => {
            let removed = shrink(&api, keep, *patience).context("cannot shrink the cluster")?;
            let names = if removed.is_empty() { "no node".into() } else { removed.join(", ") };
            (format!("removed {names}"), json!({ "removed": removed }))
        }
        Action::Recover { data_dir, yes } => {
            recover(&Survivor::open(data_dir)?, *yes)?;
            (
                "recovered: start this node, and then add nodes with empty data directories".into(),
                json!({ "recovered": true }),
            )
        }
    };
    options.api.report(&text, &json)
}

fn describe(status: &Value) -> String {
    let nodes = items(&status["nodes"]).map(|node| {
        let state = match (node["running"] == true, node["draining"] == true) {
            (false, _) => "down",
            (true, true) if node["replicas"] == 0 => "drained",
            (true, true) => "draining",
            (true, false) => "running",
        };
        let role = if node["name"] == status["topology_leader"] {
            "leader"
        } else if node["voter"] == true {
            "voter"
        } else {
            "learner"
        };
        vec![
            text(&node["name"]),
            state.into(),
            role.into(),
            text(&node["replicas"]),
            text(&node["leaders"]),
            text(&node["zone"]),
        ]
    });
    let shards = items(&status["shards"]).map(|shard| {
        let replicas = items(&shard["replicas"]).map(|name| match shard["lag"][text(name)].as_u64() {
            Some(lag @ 100..) => format!("{} ({lag} behind)", text(name)),
            _ => text(name),
        });
        let replicas = replicas.collect::<Vec<_>>().join(", ") + if shard["moving"] == true { " (moving)" } else { "" };
        vec![
            text(&shard["id"]),
            text(&shard["kind"]).replace('_', "-"),
            text(&shard["queues"]),
            text(&shard["leader"]),
            replicas,
        ]
    });
    let mut parts = vec![
        table(nodes, &["NODE", "STATE", "TOPOLOGY", "REPLICAS", "LEADERS", "ZONE"]),
        table(shards, &["SHARD", "KIND", "QUEUES", "LEADER", "REPLICAS"]),
    ];
    if status["has_majority"] != true {
        parts.push(format!("{} is cut off from the majority, so this may be out of date", text(&status["node"])));
    }
    for loss in items(&status["losses"]) {
        parts.push(format!(
            "{} queues lost their messages with an earlier {}: {}",
            loss["queues"],
            text(&loss["node"]),
            loss["first"]
        ));
    }
    parts.join("\n\n")
}

fn recover(survivor: &Survivor, yes: bool) -> Result<()> {
    let Survivor { other_nodes, kept_queues, lost_queues, .. } = survivor;
    eprintln!("This removes every other node for good: {other_nodes:?}.");
    eprintln!("{kept_queues} durable queues keep what reached this disk. Messages and definitions that only the other");
    eprintln!("nodes had are lost, although they were confirmed, and acknowledged messages may come again.");
    eprintln!("{} durable queues have no copy here, and come back empty.", lost_queues.len());
    lost_queues.iter().take(20).for_each(|queue| eprintln!("  {}", printable(queue)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let outcome = (|| {
        if !yes {
            ensure!(std::io::stdin().is_terminal(), "nothing was changed: pass --yes to go ahead");
            eprint!("Type yes to go ahead: ");
            ensure!(
                std::io::stdin().lines().next().transpose()?.is_some_and(|line| line.trim() == "yes"),
                "nothing was changed"
            );
        }
        runtime.block_on(survivor.recover())
    })();
    runtime.block_on(survivor.close());
    outcome
}
