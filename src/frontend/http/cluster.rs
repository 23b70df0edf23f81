//! `/api/cluster`, where nodes are drained and removed, and RabbitMQ's `/api/nodes`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, RawQuery};
use axum::http::StatusCode;
use axum::routing::{delete, get, put};
use axum::{Extension, Json, Router};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Started;
use super::reply::{Refusal, Result};
use crate::broker::Broker;
use crate::ids::{NodeId, ShardId};
use crate::topology::{Command, Membership, NodeDef, ShardDef, ShardKind, Topology};

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/nodes", get(nodes))
        .route("/cluster", get(status))
        .route("/cluster/nodes/{name}", delete(remove))
        .route(
            "/cluster/nodes/{name}/drain",
            put(|broker, name| drain(broker, name, true)).delete(|broker, name| drain(broker, name, false)),
        )
}

fn describe_node(broker: &Broker, topology: &Topology, node: &NodeDef) -> Value {
    let cluster = &broker.topology.cluster;
    let led = topology
        .shards
        .values()
        .filter(|shard| shard.kind == ShardKind::Replicated && cluster.leader_of(shard.id) == Some(node.id));
    json!({
        "name": node.name,
        "type": "disc",
        "address": node.address,
        "running": node.stay.is_some() && (node.id == cluster.node || cluster.is_willing(node.id) || cluster.is_present(node.id)),
        "draining": node.draining,
        "being_drained": node.draining,
        "voter": node.voter,
        "replicas": topology.replicas_on(node.id),
        "leaders": led.count(),
    })
}

fn describe_nodes(broker: &Broker, topology: &Topology) -> Value {
    let mut nodes: Vec<_> = topology.nodes.values().collect();
    nodes.sort_by_key(|node| &node.name);
    nodes.into_iter().map(|node| describe_node(broker, topology, node)).collect()
}

async fn nodes(Extension(broker): Extension<Arc<Broker>>) -> Json<Value> {
    Json(describe_nodes(&broker, &broker.topology.current()))
}

async fn describe_shard(broker: &Broker, topology: &Topology, shard: &ShardDef, queues: usize) -> Value {
    let (cluster, name) =
        (&broker.topology.cluster, |node: &NodeId| topology.nodes.get(node).map(|node| node.name.clone()));
    // Only a leader that answers is shown as one.
    let leader = cluster.leader_of(shard.id);
    let members = match leader {
        Some(leader) => cluster.members(leader, shard.id).await.unwrap_or_default(),
        None => Vec::new(),
    };
    json!({
        "id": shard.id,
        "kind": if shard.kind == ShardKind::Replicated { "replicated" } else { "one_copy" },
        "queues": queues,
        "leader": leader.filter(|_| !members.is_empty()).and_then(|node| name(&node)),
        "term": cluster.leaders().borrow().get(&shard.id).map(|leader| leader.term),
        "replicas": shard.replicas.iter().filter_map(name).collect::<Vec<_>>(),
        "voters": members.iter().filter(|(_, member)| member.voter).filter_map(|(node, _)| name(node)).collect::<Vec<_>>(),
        "lag": members.iter().filter_map(|(node, member)| Some((name(node)?, member.lag))).collect::<BTreeMap<_, _>>(),
        "moving": !shard.placed,
    })
}

async fn status(Extension(broker): Extension<Arc<Broker>>) -> Json<Value> {
    let (topology, mut queues) = (broker.topology.current(), BTreeMap::<ShardId, usize>::new());
    topology.queues.values().for_each(|queue| *queues.entry(queue.target.shard).or_default() += 1);
    let durable = topology.shards.values().filter(|shard| shard.kind != ShardKind::Transient);
    let shards =
        durable.map(|shard| describe_shard(&broker, &topology, shard, queues.get(&shard.id).copied().unwrap_or(0)));
    let losses = topology.removed.values().filter(|removal| removal.lost_queues > 0);
    let leader = broker.topology.group.status().current_leader.and_then(|node| topology.nodes.get(&node));
    Json(json!({
        "node": broker.name,
        "has_majority": broker.check_lease(),
        "topology_term": broker.topology.group.status().vote.leader_id.term,
        "topology_leader": leader.map(|node| &node.name),
        "nodes": describe_nodes(&broker, &topology),
        "shards": join_all(shards).await,
        "losses": losses.map(|lost| json!({ "node": lost.name, "queues": lost.lost_queues, "first": lost.lost_names })).collect::<Vec<_>>(),
    }))
}

/// The `leveret@` of a name may be left out.
fn find(broker: &Broker, name: &str) -> Result<NodeId> {
    let topology = broker.topology.current();
    let node =
        topology.nodes.values().find(|node| *node.name == *name || node.name.strip_prefix("leveret@") == Some(name));
    node.map(|node| node.id)
        .ok_or_else(|| Refusal { reason: format!("no node is named {name}"), ..Refusal::not_found() })
}

async fn drain(
    Extension(broker): Extension<Arc<Broker>>,
    Path(name): Path<String>,
    draining: bool,
) -> Result<StatusCode> {
    broker.change(Command::Membership(Membership::Drain { node: find(&broker, &name)?, draining })).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(
    Extension(broker): Extension<Arc<Broker>>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<StatusCode> {
    let (node, force) = (find(&broker, &name)?, query.as_deref() == Some("force=true"));
    if node == broker.topology.cluster.node {
        return Err(Refusal::bad_request("a node cannot remove itself: ask another"));
    }
    broker.change(Command::Membership(Membership::Remove { node, force })).await?;
    Ok(StatusCode::NO_CONTENT)
}
