//! Counters and rates, in the management API's shape: each `name` has a `name_details` with its rate.

use foldhash::HashMap;
use serde_json::{Map, Value, json};

use super::login::Caller;
use crate::blocking::aside;
use crate::broker::{Traffic, TrafficReadings};
use crate::ids::Name;
use crate::meter::{Reading, add_each};
use crate::queue::Millis;

pub fn rate(reading: Reading) -> f64 {
    (f64::from(reading.rate) * 10.0).round() / 10.0
}

pub fn readings<'a>(named: impl IntoIterator<Item = (&'a str, Reading)>) -> Map<String, Value> {
    let both = |(name, reading): (&str, Reading)| {
        [(name.into(), reading.total.into()), (format!("{name}_details"), json!({ "rate": rate(reading) }))]
    };
    named.into_iter().flat_map(both).collect()
}

/// Answers a request for the history of each figure. A node keeps none, so it is the one sample of this moment.
pub fn add_samples(object: &mut Value, now: Millis) {
    let Some(fields) = object.as_object_mut() else { return };
    let figures = fields.iter().filter(|(_, value)| value.is_number());
    for (name, value) in Vec::from_iter(figures.map(|(name, value)| (format!("{name}_details"), value.clone()))) {
        if let Some(details) = fields.get_mut(&name).and_then(Value::as_object_mut) {
            details.insert("samples".into(), json!([{ "sample": value, "timestamp": now }]));
        }
    }
    let groups = fields.iter_mut().filter(|(name, _)| ["message_stats", "queue_totals"].contains(&name.as_str()));
    groups.for_each(|(_, group)| add_samples(group, now));
}

pub fn deliveries(traffic: &TrafficReadings) -> Reading {
    let mut sum = Reading::default();
    for counter in [Traffic::Deliver, Traffic::DeliverNoAck, Traffic::Get, Traffic::GetNoAck] {
        sum += traffic[counter as usize];
    }
    sum
}

/// `message_stats`, and beside it the bytes on the wire.
pub fn traffic(traffic: &TrafficReadings) -> Map<String, Value> {
    let named = || Traffic::NAMES.into_iter().zip(*traffic);
    let messages = named().filter(|(name, _)| !name.ends_with("_oct")).chain([("deliver_get", deliveries(traffic))]);
    let mut all = readings(named().filter(|(name, _)| name.ends_with("_oct")));
    all.insert("message_stats".into(), readings(messages).into());
    all
}

pub fn extend(mut object: Value, more: Map<String, Value>) -> Value {
    object.as_object_mut().expect("entities are objects").extend(more);
    object
}

/// The messages that a set of queues holds.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    queued: [Reading; 3],
    /// Delayed messages and dead letters, which are in no queue yet.
    pub in_transit: u64,
}

impl Backlog {
    pub fn add(&mut self, other: Self) {
        add_each(&mut self.queued, &other.queued);
        self.in_transit += other.in_transit;
    }

    /// The rates follow from what came in and went out.
    pub fn of(figures: &crate::shard::Figures) -> Self {
        let [publish, deliver, redeliver, ack] = figures.passed.map(|reading| reading.rate);
        let crate::queue::Status { ready, unacknowledged, backing_off, dead_letters, .. } = figures.status;
        let queued = [
            Reading { total: ready + unacknowledged + backing_off, rate: publish - ack },
            Reading { total: ready, rate: publish + redeliver - deliver },
            Reading { total: unacknowledged, rate: deliver - redeliver - ack },
        ];
        Self { queued, in_transit: dead_letters.held + dead_letters.waiting }
    }

    pub fn describe(self) -> Map<String, Value> {
        readings(["messages", "messages_ready", "messages_unacknowledged"].into_iter().zip(self.queued))
    }

    pub async fn by_vhost(caller: &Caller) -> HashMap<Name, Self> {
        let (census, mut vhosts) = (caller.broker.census_of_shards(|_| true).await, HashMap::<_, Self>::default());
        aside(census.figures.len() << 9, || {
            for queue in caller.topology.queues.values() {
                if let Some(figures) = census.figures.get(&queue.target.queue) {
                    vhosts.entry(queue.vhost.clone()).or_default().add(Self::of(figures));
                }
            }
        });
        for (id, figures) in &census.figures {
            if let Some(vhost) = id.delays_of().and_then(|vhost| caller.topology.vhost_by_id(vhost)) {
                let delayed = Self::of(figures);
                vhosts.entry(vhost.def.name.clone()).or_default().in_transit +=
                    delayed.queued[0].total + delayed.in_transit;
            }
        }
        vhosts
    }
}
