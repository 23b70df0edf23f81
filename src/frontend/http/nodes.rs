//! `/api/nodes`.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::Monitor;
use super::reply::{Refusal, Result};
use super::statistics::{extend, readings};
use crate::broker::reports::{NodeReport, VhostReport};
use crate::broker::{Broker, Churn};
use crate::definitions::RABBITMQ_VERSION;
use crate::topology::{NodeDef, ShardKind, Topology};

/// The plugins whose work Leveret does, for tools that look for one before they use it.
const BUILT_IN: [&str; 5] = [
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_prometheus",
];

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/nodes", get(list))
        .route("/nodes/{name}", get(show))
        .route("/nodes/{name}/memory", get(memory))
}

/// The `leveret@` of a name may be left out.
pub fn find<'a>(topology: &'a Topology, name: &str) -> Result<&'a NodeDef> {
    let is_named = |node: &&NodeDef| *node.name == *name || node.name.strip_prefix("leveret@") == Some(name);
    let missing = || Refusal { reason: format!("no node is named {name}"), ..Refusal::not_found() };
    topology.nodes.values().find(is_named).ok_or_else(missing)
}

pub fn is_running(broker: &Broker, node: &NodeDef) -> bool {
    let cluster = &broker.topology.cluster;
    node.stay.is_some() && (cluster.is_willing(node.id) || cluster.is_present(node.id))
}

/// What the topology knows.
fn describe(broker: &Broker, topology: &Topology, node: &NodeDef) -> Value {
    let replicated = topology.shards.values().filter(|shard| shard.kind == ShardKind::Replicated);
    let led = replicated.filter(|shard| broker.topology.cluster.leader_of(shard.id) == Some(node.id));
    json!({
        "name": node.name, "type": "disc", "address": node.address, "running": is_running(broker, node),
        "draining": node.draining, "being_drained": node.draining, "voter": node.voter, "zone": node.zone,
        "registered": node.stay.is_some(), "replicas": topology.replicas_on(node.id), "leaders": led.count(),
    })
}

pub fn describe_nodes(broker: &Broker, topology: &Topology) -> Vec<Value> {
    let mut nodes: Vec<_> = topology.nodes.values().collect();
    nodes.sort_by_key(|node| &node.name);
    nodes.into_iter().map(|node| describe(broker, topology, node)).collect()
}

/// Adds what the node itself says, if it has answered.
fn with_report(node: Value, reports: &[NodeReport]) -> Value {
    let Some(report) = reports.iter().find(|report| node["name"] == *report.name) else { return node };
    let (machine, clients) = (report.machine, report.vhosts.values().sum::<VhostReport>());
    let own = json!({
        "leveret_version": report.version, "rabbitmq_version": RABBITMQ_VERSION, "uptime": report.uptime_millis,
        "os_pid": machine.pid.to_string(), "processors": machine.processors, "rates_mode": "basic",
        "mem_used": machine.resident_bytes, "mem_limit": report.memory_limit, "mem_alarm": false,
        "disk_free": machine.disk_free, "disk_free_limit": report.disk_free_limit, "disk_free_alarm": report.low_on_disk,
        "fd_used": machine.open_files, "fd_total": machine.max_open_files, "sockets_used": clients.connections,
        "partitions": [], "enabled_plugins": BUILT_IN,
    });
    let own = extend(own, readings(Churn::NAMES.into_iter().zip(report.churn)));
    extend(own, node.as_object().cloned().unwrap_or_default())
}

async fn list(caller: Monitor, listing: Listing) -> Result<Response> {
    let (nodes, reports) = (describe_nodes(&caller.broker, &caller.topology), caller.broker.nodes().await);
    listing.answer_with(nodes.into_iter().map(|node| with_report(node, &reports)))
}

async fn show(caller: Monitor, listing: Listing, Path(name): Path<String>) -> Result<Json<Value>> {
    let node = describe(&caller.broker, &caller.topology, find(&caller.topology, &name)?);
    Ok(Json(listing.columns_of(with_report(node, &caller.broker.nodes().await))))
}

/// RabbitMQ's breakdown is by parts of Erlang. This is its own answer when it has none.
async fn memory(caller: Monitor, Path(name): Path<String>) -> Result<Json<Value>> {
    find(&caller.topology, &name).map(|_| Json(json!({ "memory": "not_available" })))
}
