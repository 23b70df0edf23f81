//! `/api/attention`: what is wrong, without a list of every queue.

use std::cmp::Reverse;

use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::login::Caller;
use super::nodes::is_running;
use crate::auth::Role;
use crate::blocking::aside;
use crate::broker::Census;
use crate::broker::reports::NodeReport;
use crate::ids::NodeId;
use crate::shard::{Figures, Passage};
use crate::topology::{QueueDef, ShardDef, ShardKind};

/// Of the queues that have one kind of trouble.
const MAX_NAMED: usize = 5;

pub fn routes() -> Router<Started> {
    Router::new().route("/attention", get(list))
}

/// The gravest come first.
async fn list(caller: Caller) -> Json<Vec<Value>> {
    // The others would only keep this answer waiting.
    if !caller.broker.check_lease() {
        let down = of_nodes(&caller, &[]).filter(|_| caller.is(Role::Monitoring));
        return Json([json!({ "kind": "no_majority", "node": caller.broker.name })].into_iter().chain(down).collect());
    }
    let (reports, census) = tokio::join!(caller.broker.nodes(), caller.broker.census_of_shards(|_| true));
    let of_cluster = of_nodes(&caller, &reports).chain(of_shards(&caller)).filter(|_| caller.is(Role::Monitoring));
    Json(of_cluster.chain(aside(caller.topology.queues.len() << 8, || of_queues(&caller, &census))).collect())
}

fn of_nodes(caller: &Caller, reports: &[NodeReport]) -> impl Iterator<Item = Value> {
    let down = caller.topology.nodes.values().filter(|node| !is_running(&caller.broker, node));
    let low = reports.iter().filter(|report| report.low_on_disk);
    let down = down.map(|node| json!({ "kind": "node_down", "node": node.name }));
    down.chain(low.map(|report| json!({ "kind": "disk_alarm", "node": report.name })))
}

fn of_shards(caller: &Caller) -> Option<Value> {
    let runs = |id: &NodeId| caller.topology.nodes.get(id).is_some_and(|node| is_running(&caller.broker, node));
    let is_short = |shard: &&ShardDef| shard.kind == ShardKind::Replicated && !shard.replicas.iter().all(runs);
    let count = caller.topology.shards.values().filter(is_short).count();
    (count > 0).then(|| json!({ "kind": "shards_short", "count": count }))
}

fn of_queues(caller: &Caller, census: &Census) -> Vec<Value> {
    let is_seen = |queue: &QueueDef| caller.vhost(&queue.vhost).is_ok();
    let all = caller.topology.queues.values().map(|queue| &**queue);
    let down = all.filter(|queue| !census.has(queue.target.shard) && is_seen(queue)).map(|queue| (queue, 0));
    let with = |amount: fn(&Figures) -> u64| {
        let troubled = census.figures.iter().filter(move |(_, figures)| amount(figures) > 0);
        let named =
            troubled.filter_map(move |(id, figures)| Some((&**caller.topology.queues.get(id)?, amount(figures))));
        named.filter(|(queue, _)| is_seen(queue))
    };
    let unattended = with(|Figures { status, passed, .. }| {
        let is_growing = passed[Passage::Publish as usize].rate > passed[Passage::Ack as usize].rate;
        if status.consumers == 0 && is_growing { status.ready } else { 0 }
    });
    let kinds = [
        summary("queues_down", down),
        summary("dead_letters_held", with(|figures| figures.status.dead_letters.held)),
        summary("waiting_for_room", with(|figures| figures.status.dead_letters.waiting)),
        // A stream is meant to grow.
        summary("growing_without_consumer", unattended.filter(|(queue, _)| !queue.declared().is_log())),
    ];
    kinds.into_iter().flatten().collect()
}

/// Counts the queues, and names those with the most messages.
fn summary<'a>(kind: &str, queues: impl Iterator<Item = (&'a QueueDef, u64)>) -> Option<Value> {
    let mut queues = Vec::from_iter(queues.map(|(queue, messages)| (Reverse(messages), &queue.vhost, &queue.name)));
    let count = queues.len();
    if count > MAX_NAMED {
        queues.select_nth_unstable(MAX_NAMED);
        queues.truncate(MAX_NAMED);
    }
    queues.sort_unstable();
    let named =
        queues.iter().map(|(messages, vhost, name)| json!({ "vhost": vhost, "name": name, "messages": messages.0 }));
    (count > 0).then(|| json!({ "kind": kind, "count": count, "queues": Vec::from_iter(named) }))
}
