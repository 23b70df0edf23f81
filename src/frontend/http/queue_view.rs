//! A queue as the management API shows it. It is written straight to JSON, since a list may have 100,000.

use serde::Serialize;
use serde_json::{Map, Value};

use super::login::Caller;
use super::statistics::{Backlog, rate, readings};
use crate::definitions::export;
use crate::ids::Name;
use crate::message::{Table, json};
use crate::queue::{DeadLetters, QueueType};
use crate::shard::{Figures, Passage};
use crate::topology::QueueDef;

#[derive(Serialize)]
pub struct View<'a> {
    name: &'a Name,
    vhost: &'a Name,
    r#type: &'static str,
    state: &'static str,
    node: Option<&'a Name>,
    leader: Option<&'a Name>,
    members: Vec<&'a Name>,
    online: Vec<&'a Name>,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    #[serde(serialize_with = "json::serialize")]
    arguments: Table,
    policy: Option<&'a Name>,
    operator_policy: Option<&'a Name>,
    #[serde(serialize_with = "json::serialize")]
    effective_policy_definition: Table,
    #[serde(skip_serializing_if = "Value::is_null")]
    delivery_limit: Value,
    #[serde(flatten)]
    counts: Option<Counts>,
}

#[derive(Serialize)]
struct Counts {
    #[serde(flatten)]
    backlog: Map<String, Value>,
    messages_delayed: u64,
    message_bytes_ready: u64,
    consumers: u32,
    dead_letters: DeadLetters,
    /// As in RabbitMQ, a queue that nothing has passed through has none.
    #[serde(skip_serializing_if = "Map::is_empty")]
    message_stats: Map<String, Value>,
}

impl From<Figures> for Counts {
    fn from(figures: Figures) -> Self {
        let Figures { status, passed, .. } = figures;
        let is_used = passed.iter().any(|reading| reading.total > 0);
        Self {
            backlog: Backlog::of(&figures).describe(),
            messages_delayed: status.backing_off,
            message_bytes_ready: status.ready_bytes,
            consumers: status.consumers,
            dead_letters: status.dead_letters,
            message_stats: readings(Passage::NAMES.into_iter().zip(passed).filter(|_| is_used)),
        }
    }
}

type Reader = Box<dyn Fn(&Figures) -> f64>;

/// A way to read one of the view's numbers without making the view, which sorting many queues cannot afford.
pub fn quick_reader(path: &str) -> Option<Reader> {
    let counter = |name| Passage::NAMES.iter().position(|known| *known == name);
    Some(match path {
        "messages" => {
            Box::new(|Figures { status, .. }| (status.ready + status.unacknowledged + status.backing_off) as f64)
        }
        "messages_ready" => Box::new(|figures| figures.status.ready as f64),
        "messages_unacknowledged" => Box::new(|figures| figures.status.unacknowledged as f64),
        "message_bytes_ready" => Box::new(|figures| figures.status.ready_bytes as f64),
        "consumers" => Box::new(|figures| figures.status.consumers.into()),
        _ => {
            let name = path.strip_prefix("message_stats.")?;
            let (total, place) = (counter(name), counter(name.strip_suffix("_details.rate").unwrap_or(name))?);
            Box::new(move |Figures { passed, .. }| total.map_or(rate(passed[place]), |_| passed[place].total as f64))
        }
    })
}

/// `figures` is `None` if none were asked for, and holds `None` if the queue's shard did not answer.
pub fn view<'a>(caller: &'a Caller, queue: &'a QueueDef, figures: Option<Option<Figures>>) -> View<'a> {
    let (topology, config, policy) = (&caller.topology, queue.config(), queue.policy.as_deref());
    let leader = caller.broker.topology.cluster.leader_of(queue.target.shard);
    let leader = leader.and_then(|node| topology.nodes.get(&node)).map(|node| &node.name);
    let replicas = topology.shards.get(&queue.target.shard).into_iter().flat_map(|shard| &shard.replicas);
    let members = replicas.filter_map(|node| topology.nodes.get(node));
    let unlimited = if config.kind == QueueType::Quorum { "unlimited".into() } else { Value::Null };
    View {
        name: &queue.name,
        vhost: &queue.vhost,
        r#type: config.kind.name(),
        state: if figures.as_ref().map_or(leader.is_some(), |figures| figures.is_some()) { "running" } else { "down" },
        node: leader,
        leader,
        online: members.clone().filter(|node| node.stay.is_some()).map(|node| &node.name).collect(),
        members: members.map(|node| &node.name).collect(),
        durable: queue.durable,
        auto_delete: queue.auto_delete,
        exclusive: queue.owner.is_some(),
        arguments: export::queue_arguments(queue),
        policy: policy.and_then(|each| each.policy.as_ref()),
        operator_policy: policy.and_then(|each| each.operator_policy.as_ref()),
        effective_policy_definition: policy.map(|each| each.definition.clone()).unwrap_or_default(),
        delivery_limit: config.delivery_limit.map_or(unlimited, Value::from),
        counts: figures.flatten().map(Counts::from),
    }
}
