//! The protocols that clients speak. Each only translates, to and from the broker.

pub mod amqp;
pub mod amqp091;
pub mod amqp10;
pub mod coap;
mod driver;
mod handshake;
pub mod http;
mod line;
pub mod mqtt;
mod output;
pub mod transport;
mod uploads;
pub mod web;

use crate::definitions::RABBITMQ_VERSION;

/// What the broker tells AMQP clients of itself.
fn identity(cluster: &str) -> [(&'static str, &str); 6] {
    [
        ("cluster_name", cluster),
        ("platform", "Rust"),
        ("product", "Leveret"),
        ("version", RABBITMQ_VERSION),
        ("rabbitmq_version", RABBITMQ_VERSION),
        ("leveret_version", env!("CARGO_PKG_VERSION")),
    ]
}
