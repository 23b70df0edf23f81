//! RabbitMQ's health checks. One that fails answers 503, and says why.

use std::time::{Duration, SystemTime};

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::login::{Caller, Monitor};
use super::nodes::{find, is_running};
use super::reply::{Refusal, Result};
use crate::broker::reports::NodeReport;
use crate::ids::NodeId;
use crate::topology::{QueueDef, ShardDef, ShardKind};

/// A failed check names no more queues than this.
const MAX_NAMED: usize = 100;

type Verdict = (StatusCode, Json<Value>);

pub fn routes() -> Router<Started> {
    let checks = Router::new()
        .route("/alarms", get(async |caller: Caller| alarms(&caller.broker.nodes().await)))
        .route("/local-alarms", get(async |caller: Caller| alarms(&[caller.broker.report()])))
        .route("/certificate-expiration/{within}/{unit}", get(certificate_expiration))
        .route("/port-listener/{port}", get(port_listener))
        .route("/protocol-listener/{protocols}", get(protocol_listener))
        .route("/virtual-hosts", get(has_majority))
        .route("/metadata-store/initialized", get(has_majority))
        .route("/metadata-store/initialized/with-data", get(has_majority))
        .route("/is-in-service", get(is_ready))
        .route("/ready-to-serve-clients", get(is_ready))
        .route("/below-node-connection-limit", get(below_connection_limit))
        .route("/node-is-quorum-critical", get(quorum_critical))
        .route("/quorum-queues-without-elected-leaders/all-vhosts", get(leaderless));
    Router::new()
        .nest("/health/checks", checks)
        .route("/healthchecks/node", get(has_majority))
        .route("/healthchecks/node/{name}", get(node_runs))
        .route("/aliveness-test/{vhost}", get(aliveness))
}

fn verdict(is_healthy: bool, reason: &str, mut details: Value) -> Verdict {
    if is_healthy {
        return (StatusCode::OK, Json(json!({ "status": "ok" })));
    }
    (details["status"], details["reason"]) = ("failed".into(), reason.into());
    (StatusCode::SERVICE_UNAVAILABLE, Json(details))
}

fn alarms(nodes: &[NodeReport]) -> Verdict {
    let low = nodes.iter().filter(|node| node.low_on_disk);
    let alarms: Vec<_> = low.map(|node| json!({ "node": node.name, "resource": "disk" })).collect();
    verdict(alarms.is_empty(), "There are alarms in effect", json!({ "alarms": alarms }))
}

async fn has_majority(caller: Caller) -> Verdict {
    verdict(caller.broker.check_lease(), "the node is cut off from the cluster's majority", json!({}))
}

async fn is_ready(caller: Caller) -> Verdict {
    let readiness = caller.broker.readiness();
    verdict(readiness.is_ok(), readiness.err().unwrap_or_default(), json!({}))
}

async fn aliveness(caller: Caller, Path(vhost): Path<String>) -> Result<Verdict> {
    caller.vhost(&vhost)?;
    Ok(has_majority(caller).await)
}

async fn node_runs(caller: Monitor, Path(name): Path<String>) -> Result<Verdict> {
    Ok(verdict(is_running(&caller.broker, find(&caller.topology, &name)?), "the node is down", json!({})))
}

async fn below_connection_limit(caller: Caller) -> Verdict {
    let (connections, limit) = (caller.broker.connections(), caller.broker.settings.max_connections);
    verdict(connections < limit as usize, "node connection limit is reached", json!({ "limit": limit }))
}

async fn port_listener(caller: Caller, Path(port): Path<u16>) -> Verdict {
    let ports: Vec<_> = caller.broker.settings.listeners().map(|(_, port)| port).collect();
    verdict(ports.contains(&port), "No active listener", json!({ "missing": port, "ports": ports }))
}

async fn protocol_listener(caller: Caller, Path(wanted): Path<String>) -> Verdict {
    let protocols: Vec<_> = caller.broker.settings.listeners().map(|(protocol, _)| protocol).collect();
    let canonical = |name: &str| match name.to_lowercase().as_str() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" | "amqp10" | "amqp1.0" | "amqp1-0" | "amqp1_0" => {
            "amqp".into()
        }
        "amqps" => "amqp/ssl".into(),
        "management" | "http_api" | "prometheus" | "http/prometheus" => "http".into(),
        other => other.to_owned(),
    };
    let missing: Vec<_> = wanted.split(',').filter(|name| !protocols.contains(&&*canonical(name))).collect();
    verdict(missing.is_empty(), "No active listener", json!({ "missing": missing, "protocols": protocols }))
}

async fn certificate_expiration(caller: Caller, Path((within, unit)): Path<(u32, String)>) -> Result<Verdict> {
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let days = units.into_iter().find(|(name, _)| *name == unit);
    let (_, days) = days.ok_or_else(|| Refusal::bad_request("the unit must be days, weeks, months or years"))?;
    let horizon =
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_secs(u64::from(within) * days * 86_400);
    let settings = &caller.broker.settings;
    let files = [&settings.tls_certificate, &settings.tls_client_ca].into_iter().flatten();
    let certificates: anyhow::Result<Vec<_>> = files.map(|path| crate::tls::certificates(path)).collect();
    let certificates = certificates.map_err(|_| Refusal::unavailable("a certificate file cannot be read"))?;
    let parsed = certificates.iter().flatten().filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
    let expiring = parsed.filter(|(_, each)| each.validity().not_after.timestamp() <= horizon.as_secs() as i64);
    let expired: Vec<_> = expiring
        .map(|(_, each)| json!({ "subject": each.subject().to_string(), "expires_on": each.validity().not_after.to_string() }))
        .collect();
    Ok(verdict(expired.is_empty(), "Certificates expiring", json!({ "expired": expired })))
}

/// Fails if a replicated shard is `at_risk`, and names those of its queues that the caller sees.
fn check_shards(caller: &Caller, reason: &str, at_risk: impl Fn(&ShardDef) -> bool) -> Verdict {
    let replicated = caller.topology.shards.values().filter(|shard| shard.kind == ShardKind::Replicated);
    let shards: Vec<_> = replicated.filter(|shard| at_risk(shard)).map(|shard| shard.id).collect();
    let is_named =
        |queue: &&std::sync::Arc<QueueDef>| shards.contains(&queue.target.shard) && caller.vhost(&queue.vhost).is_ok();
    let queues = caller.topology.queues.values().take_while(|_| !shards.is_empty()).filter(is_named).take(MAX_NAMED);
    let queues = queues.map(|queue| {
        let kind = queue.declared().kind.name();
        json!({ "name": queue.name, "readable_name": queue.to_string(), "virtual_host": queue.vhost, "type": kind })
    });
    verdict(shards.is_empty(), reason, json!({ "queues": queues.collect::<Vec<_>>() }))
}

/// Whether stopping this node would take a majority away. As in RabbitMQ, a node that is alone passes.
async fn quorum_critical(caller: Caller) -> Verdict {
    let (topology, own) = (&caller.topology, caller.broker.topology.cluster.node);
    let stays =
        |id: &&NodeId| **id != own && topology.nodes.get(*id).is_some_and(|node| is_running(&caller.broker, node));
    check_shards(&caller, "There are queues that would lose their majority if this node were shut down", |shard| {
        let replicas = &shard.replicas;
        replicas.len() > 1 && replicas.contains(&own) && replicas.iter().filter(stays).count() <= replicas.len() / 2
    })
}

async fn leaderless(caller: Caller) -> Verdict {
    let leader = |shard: &ShardDef| caller.topology.nodes.get(&caller.broker.topology.cluster.leader_of(shard.id)?);
    check_shards(&caller, "There are queues without a leader", |shard| {
        !leader(shard).is_some_and(|node| is_running(&caller.broker, node))
    })
}
