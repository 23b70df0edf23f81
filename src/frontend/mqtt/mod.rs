//! MQTT 3.1, 3.1.1 and 5.

pub mod codec;
mod connection;
mod delivering;
mod flights;
mod greeting;
mod handshake;
mod outgoing;
mod publishing;
mod subscribing;
mod subscriptions;

use std::sync::Arc;

use super::driver::drive;
use super::handshake::hang_up;
use super::transport::Arrival;
use crate::broker::Broker;

pub async fn converse(arrival: Arrival, broker: Arc<Broker>) {
    let Some((mut socket, origin)) = arrival.if_announced() else { return };
    let peer = origin.peer;
    if let Some(connection) = Box::pin(handshake::open(&mut socket, origin, &broker)).await
        && drive(&mut socket, connection, peer).await
    {
        Box::pin(hang_up(&mut socket)).await;
    }
}
