//! `/api/queues`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router, routing};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

use super::reply::{Refusal, Result, created, parse};
use super::{Started, tables};
use crate::broker::Broker;
use crate::ids::{ClientId, Name};
use crate::message::{Table, TableBuilder};
use crate::queue::{DeadLetters, Status};
use crate::topology::{Command, QueueDeclaration, QueueDef};

/// How long a request waits for shards that do not answer, whose queues are then shown as down.
const STATUS_PATIENCE: Duration = Duration::from_secs(5);
const STATUSES_AT_ONCE: usize = 256;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/queues", get(list_all))
        .route("/queues/{vhost}", get(list))
        .route("/queues/{vhost}/{name}", get(show).put(put).delete(delete))
        .route("/queues/{vhost}/{name}/contents", routing::delete(purge))
}

#[derive(Serialize)]
struct Description {
    name: Name,
    vhost: Name,
    r#type: &'static str,
    state: &'static str,
    node: Option<Name>,
    leader: Option<Name>,
    members: Vec<Name>,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    #[serde(serialize_with = "tables::serialize")]
    arguments: Table,
    policy: Option<Name>,
    operator_policy: Option<Name>,
    #[serde(serialize_with = "tables::serialize")]
    effective_policy_definition: Table,
    #[serde(flatten)]
    counts: Option<Counts>,
}

#[derive(Serialize)]
struct Counts {
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    messages_delayed: u64,
    message_bytes_ready: u64,
    consumers: u32,
    dead_letters: DeadLetters,
}

impl From<Status> for Counts {
    fn from(Status { ready, ready_bytes, unacknowledged, backing_off, consumers, dead_letters }: Status) -> Self {
        Self {
            messages: ready + unacknowledged + backing_off,
            messages_ready: ready,
            messages_unacknowledged: unacknowledged,
            messages_delayed: backing_off,
            message_bytes_ready: ready_bytes,
            consumers,
            dead_letters,
        }
    }
}

fn describe(broker: &Broker, queue: &QueueDef, status: Option<Status>) -> Description {
    let (topology, shard) = (broker.topology.current(), queue.target.shard);
    let node_name = |node| topology.nodes.get(&node).map(|node| node.name.clone());
    let leader = broker.topology.cluster.leader_of(shard).and_then(node_name);
    let (kind, policy) = (queue.declared().kind.name(), queue.policy.as_deref());
    let declared = queue.arguments.view().iter().filter(|(name, _)| *name != b"x-queue-type");
    Description {
        name: queue.name.clone(),
        vhost: queue.vhost.clone(),
        r#type: kind,
        state: if status.is_some() { "running" } else { "down" },
        node: leader.clone(),
        leader,
        members: topology
            .shards
            .get(&shard)
            .iter()
            .flat_map(|shard| &shard.replicas)
            .copied()
            .filter_map(node_name)
            .collect(),
        durable: queue.durable,
        auto_delete: queue.auto_delete,
        exclusive: queue.owner.is_some(),
        arguments: declared.collect::<TableBuilder>().string("x-queue-type", kind).finish(),
        policy: policy.and_then(|each| each.policy.clone()),
        operator_policy: policy.and_then(|each| each.operator_policy.clone()),
        effective_policy_definition: policy.map(|each| each.definition.clone()).unwrap_or_default(),
        counts: status.map(Counts::from),
    }
}

async fn describe_all(broker: &Broker, mut queues: Vec<Arc<QueueDef>>) -> Vec<Description> {
    // Shard by shard and side by side, so that a silent shard hides only its own queues.
    queues.sort_unstable_by_key(|queue| queue.target);
    let deadline = Instant::now() + STATUS_PATIENCE;
    let mut shards = Vec::new();
    for queues in queues.chunk_by(|a, b| a.target.shard == b.target.shard) {
        let described = futures_util::stream::iter(queues.to_vec()).map(move |queue| async move {
            let status = timeout_at(deadline, broker.queue_status(&queue)).await;
            describe(broker, &queue, status.ok().and_then(|status| status.ok()))
        });
        shards.push(described.buffer_unordered(STATUSES_AT_ONCE).collect::<Vec<_>>());
    }
    let mut all: Vec<_> = futures_util::future::join_all(shards).await.into_iter().flatten().collect();
    all.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    all
}

async fn list_all(Extension(broker): Extension<Arc<Broker>>) -> Json<Vec<Description>> {
    let queues = broker.topology.current().queues.values().cloned().collect();
    Json(describe_all(&broker, queues).await)
}

async fn list(Extension(broker): Extension<Arc<Broker>>, Path(vhost): Path<Name>) -> Result<Json<Vec<Description>>> {
    let queues = broker.topology.current().vhost(&vhost)?.queues.values().cloned().collect();
    Ok(Json(describe_all(&broker, queues).await))
}

async fn show(
    Extension(broker): Extension<Arc<Broker>>,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<Json<Description>> {
    let queue = broker.topology.current().vhost(&vhost)?.queues.get(&name).cloned();
    describe_all(&broker, Vec::from_iter(queue)).await.pop().map(Json).ok_or_else(Refusal::not_found)
}

fn client(broker: &Broker) -> ClientId {
    ClientId::of_api(broker.incarnation())
}

/// Refuses a queue that is exclusive to a connection.
fn find(broker: &Broker, (vhost, name): (Name, Name)) -> Result<Arc<QueueDef>> {
    Ok(broker.topology.current().vhost(&vhost)?.queue(&name, client(broker))?.clone())
}

#[derive(Deserialize)]
struct Settings {
    #[serde(default)]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    arguments: Option<Map<String, Value>>,
}

async fn put(
    Extension(broker): Extension<Arc<Broker>>,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Bytes,
) -> Result<StatusCode> {
    let new = !broker.topology.current().vhost(&vhost)?.queues.contains_key(&name);
    let Settings { durable, auto_delete, arguments } = parse(&body)?;
    if name.len() > 255 || name.contains(['\r', '\n']) {
        return Err(Refusal::bad_request("a queue's name has at most 255 bytes, and no line break"));
    }
    let (arguments, client) = (tables::from_json(&arguments.unwrap_or_default())?, client(&broker));
    let (server_named, exclusive) = (false, false);
    let queue = QueueDeclaration { vhost, name, server_named, durable, exclusive, auto_delete, arguments, client };
    broker.change(Command::DeclareQueue(queue)).await?;
    Ok(created(new))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Conditions {
    if_unused: bool,
    if_empty: bool,
}

async fn delete(
    Extension(broker): Extension<Arc<Broker>>,
    Path(path): Path<(Name, Name)>,
    Query(Conditions { if_unused, if_empty }): Query<Conditions>,
) -> Result<StatusCode> {
    broker.delete_queue(find(&broker, path)?, if_unused, if_empty).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn purge(Extension(broker): Extension<Arc<Broker>>, Path(path): Path<(Name, Name)>) -> Result<StatusCode> {
    broker.purge_queue(&*find(&broker, path)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
