//! Counters and rates, in the management API's shape: each `name` has a `name_details` with its rate.

use foldhash::HashMap;
use serde_json::{Map, Value, json};

use super::login::Caller;
use crate::blocking::aside;
use crate::broker::{Traffic, TrafficReadings};
use crate::ids::Name;
use crate::meter::Reading;

pub fn rate(reading: Reading) -> f64 {
    (f64::from(reading.rate) * 10.0).round() / 10.0
}

pub fn readings<'a>(named: impl IntoIterator<Item = (&'a str, Reading)>) -> Map<String, Value> {
    let both = |(name, reading): (&str, Reading)| {
        [(name.into(), reading.total.into()), (format!("{name}_details"), json!({ "rate": rate(reading) }))]
    };
    named.into_iter().flat_map(both).collect()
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
    ready: u64,
    unacknowledged: u64,
    all: u64,
    /// Publishes less acknowledgements.
    growth: f32,
}

impl Backlog {
    pub fn add(&mut self, other: Self) {
        self.ready += other.ready;
        self.unacknowledged += other.unacknowledged;
        self.all += other.all;
        self.growth += other.growth;
    }

    pub fn of(figures: &crate::shard::Figures) -> Self {
        let [publish, .., ack] = figures.passed;
        let crate::queue::Status { ready, unacknowledged, backing_off, .. } = figures.status;
        Self { ready, unacknowledged, all: ready + unacknowledged + backing_off, growth: publish.rate - ack.rate }
    }

    pub fn describe(self) -> Map<String, Value> {
        let mut all = readings([("messages", Reading { total: self.all, rate: self.growth })]);
        all.extend([
            ("messages_ready".into(), self.ready.into()),
            ("messages_unacknowledged".into(), self.unacknowledged.into()),
        ]);
        all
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
        vhosts
    }
}
