//! `leveret cluster drain` and `shrink`, which wait for the cluster to move its shards.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::api::Api;
use super::table::{items, text};

const POLL: Duration = Duration::from_millis(200);
/// A drain that a stopped node holds up goes on by itself later, but the command should not hang for ever.
pub const PATIENCE_SECONDS: u64 = 60;

enum Progress {
    Done,
    Moving,
    /// By what may need an operator.
    HeldUp(String),
}

/// Judges the cluster's status until that is done, or has been held up for too long.
fn watch(api: &Api, patience_seconds: u64, mut judge: impl FnMut(&Value) -> Result<Progress>) -> Result<()> {
    let mut moved_at = Instant::now();
    loop {
        match judge(&api.get(&["cluster"])?)? {
            Progress::Done => return Ok(()),
            Progress::Moving => moved_at = Instant::now(),
            Progress::HeldUp(why) => ensure!(moved_at.elapsed().as_secs() < patience_seconds, why),
        }
        std::thread::sleep(POLL);
    }
}

fn is_named(node: &Value, name: &str) -> bool {
    node["name"] == name || node["name"] == format!("leveret@{name}")
}

fn has_a_vote(status: &Value, node: &Value) -> bool {
    items(&status["topology_voters"]).any(|voter| *voter == node["name"])
}

fn draining<'a>(status: &'a Value, name: &str) -> Result<&'a Value> {
    let node = items(&status["nodes"]).find(|node| is_named(node, name));
    node.filter(|node| node["draining"] == true).context("the drain was called off")
}

pub fn drain(api: &Api, name: &str) -> Result<()> {
    api.put(&["cluster", "nodes", name, "drain"], &json!({}))?;
    let bar =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:40} {pos}/{len} shards moved, {elapsed}")?);
    watch(api, PATIENCE_SECONDS, |status| {
        let node = draining(status, name)?;
        let left = node["replicas"].as_u64().unwrap_or(0);
        let total = bar.length().unwrap_or(0).max(left);
        bar.set_length(total);
        bar.set_position(total - left);
        Ok(match items(&status["nodes"]).find(|node| node["running"] != true) {
            _ if left == 0 && !has_a_vote(status, node) => Progress::Done,
            Some(down) => {
                Progress::HeldUp(format!("{} is down; the drain goes on once it is back", text(&down["name"])))
            }
            None => Progress::Moving,
        })
    })?;
    bar.finish();
    Ok(())
}

/// Drains and removes the nodes that are not kept, and returns their names. After a failure it can be run again.
pub fn shrink(api: &Api, keep: &[String], patience_seconds: u64) -> Result<Vec<String>> {
    let status = api.get(&["cluster"])?;
    let departing = items(&status["nodes"]).filter(|node| !keep.iter().any(|name| is_named(node, name)));
    let departing: Vec<_> = departing.filter_map(|node| node["name"].as_str().map(String::from)).collect();
    if departing.is_empty() {
        return Ok(departing);
    }
    if let Some(asked) = departing.iter().find(|name| status["node"] == **name) {
        bail!("{asked} cannot remove itself: ask a node that stays");
    }
    watch(api, patience_seconds, |status| Ok(obstacle(status, keep).map_or(Progress::Done, Progress::HeldUp)))
        .context("nothing was changed")?;

    if let Err(error) = empty(api, &departing, keep, patience_seconds) {
        let undrain = |name: &String| api.delete(&["cluster", "nodes", name, "drain"]);
        let undone = departing.iter().try_for_each(undrain).is_ok();
        return Err(error.context(if undone { "the drain was undone" } else { "the drain goes on" }));
    }
    // Without force, so that the cluster has the last word on what would be lost.
    departing.iter().try_for_each(|name| api.delete(&["cluster", "nodes", name]))?;
    Ok(departing)
}

/// Why the queues cannot all be moved to the nodes that stay.
fn obstacle(status: &Value, keep: &[String]) -> Option<String> {
    for name in keep {
        match items(&status["nodes"]).find(|node| is_named(node, name)) {
            None => return Some(format!("{name} is to stay, but is not in the cluster")),
            Some(node) if node["running"] != true => return Some(format!("{name} is to stay, but is down")),
            Some(node) if node["draining"] == true => return Some(format!("{name} is to stay, but is drained")),
            Some(_) => {}
        }
    }
    let stuck = items(&status["shards"]).find(|shard| matters(shard) && shard["leader"].is_null())?;
    let down = items(&status["nodes"]).filter(|node| node["running"] != true).map(|node| text(&node["name"]));
    Some(format!(
        "{} queues would be lost, since shard {} has no leader: start {}",
        stuck["queues"],
        stuck["id"],
        down.reduce(|all, name| format!("{all} and {name}")).unwrap_or("its nodes".into())
    ))
}

/// An empty one-copy shard of a dead node never moves, and need not.
fn matters(shard: &Value) -> bool {
    shard["kind"] == "replicated" || shard["queues"] != 0
}

/// Drains all at once, so that nothing is copied to a node that leaves next.
fn empty(api: &Api, departing: &[String], keep: &[String], patience_seconds: u64) -> Result<()> {
    for name in departing {
        api.put(&["cluster", "nodes", name, "drain"], &json!({}))?;
        eprintln!("draining {name}");
    }
    watch(api, patience_seconds, |status| {
        let mut done = !items(&status["shards"]).any(|shard| matters(shard) && shard["moving"] == true);
        for name in departing {
            let node = draining(status, name)?;
            done &= !has_a_vote(status, node) && (node["replicas"] == 0 || node["registered"] == false);
        }
        let nodes = api.get(&["nodes"])?;
        if let Some(full) = items(&nodes).find(|node| node["disk_free_alarm"] == true && node["draining"] != true) {
            bail!("{} is low on disk", text(&full["name"]));
        }
        Ok(obstacle(status, keep).map_or(if done { Progress::Done } else { Progress::Moving }, Progress::HeldUp))
    })
}
