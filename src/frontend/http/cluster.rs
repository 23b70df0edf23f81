//! `/api/cluster`, where nodes are drained and removed.

use std::collections::BTreeMap;

use axum::extract::{Path, RawQuery};
use axum::http::StatusCode;
use axum::routing::{delete, get, put};
use axum::{Json, Router};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Started;
use super::login::{Admin, Monitor};
use super::nodes::{describe_nodes, find};
use super::reply::{Refusal, Result};
use crate::broker::Broker;
use crate::ids::{NodeId, ShardId};
use crate::topology::{Command, Membership, ShardDef, ShardKind, Topology};

pub fn routes() -> Router<Started> {
    Router::new().route("/cluster", get(status)).route("/cluster/nodes/{name}", delete(remove)).route(
        "/cluster/nodes/{name}/drain",
        put(|caller, name| drain(caller, name, true)).delete(|caller, name| drain(caller, name, false)),
    )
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

async fn status(caller: Monitor) -> Json<Value> {
    let broker = &caller.broker;
    let (topology, mut queues) = (broker.topology.current(), BTreeMap::<ShardId, usize>::new());
    topology.queues.values().for_each(|queue| *queues.entry(queue.target.shard).or_default() += 1);
    let durable = topology.shards.values().filter(|shard| shard.kind != ShardKind::Transient);
    let shards =
        durable.map(|shard| describe_shard(broker, &topology, shard, queues.get(&shard.id).copied().unwrap_or(0)));
    let losses = topology.removed.values().filter(|removal| removal.lost_queues > 0);
    let leader = broker.topology.group.status().current_leader.and_then(|node| topology.nodes.get(&node));
    let voters = broker.topology.group.status().committed_membership_config;
    let voters = voters.voter_ids().filter_map(|node| Some(&topology.nodes.get(&node)?.name));
    Json(json!({
        "node": broker.name,
        "has_majority": broker.check_lease(),
        "topology_term": broker.topology.group.status().vote.leader_id.term,
        "topology_leader": leader.map(|node| &node.name),
        "topology_voters": voters.collect::<Vec<_>>(),
        "nodes": describe_nodes(broker, &topology),
        "shards": join_all(shards).await,
        "losses": losses.map(|lost| json!({ "node": lost.name, "queues": lost.lost_queues, "first": lost.lost_names })).collect::<Vec<_>>(),
    }))
}

async fn drain(caller: Admin, Path(name): Path<String>, draining: bool) -> Result<StatusCode> {
    let node = find(&caller.topology, &name)?.id;
    caller.change(Command::Membership(Membership::Drain { node, draining }), false).await
}

async fn remove(caller: Admin, Path(name): Path<String>, RawQuery(query): RawQuery) -> Result<StatusCode> {
    let (node, force) = (find(&caller.topology, &name)?.id, query.as_deref() == Some("force=true"));
    if node == caller.broker.topology.cluster.node {
        return Err(Refusal::bad_request("a node cannot remove itself: ask another"));
    }
    caller.change(Command::Membership(Membership::Remove { node, force }), false).await
}
