//! The WebSocket ports, on which a client's first byte chooses between MQTT and AMQP.

use std::sync::Arc;

use super::handshake::deadline;
use super::transport::Arrival;
use super::{amqp, mqtt};
use crate::broker::Broker;

pub async fn converse(arrival: Arrival, broker: Arc<Broker>) {
    // In a task of its own, so that a connection does not carry the handshake's state for the rest of its life.
    match tokio::time::timeout_at(deadline(&broker), arrival.upgrade()).await {
        Ok(Ok((arrival, b'A'))) => _ = tokio::spawn(amqp::converse(arrival, broker)),
        Ok(Ok((arrival, _))) => _ = tokio::spawn(mqtt::converse(arrival, broker)),
        // Balancers' health checks connect and hang up all day.
        _ => {}
    }
}
