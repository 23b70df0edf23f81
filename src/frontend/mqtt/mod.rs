//! MQTT 3.1, 3.1.1 and 5.

pub mod codec;
mod connection;
mod delivering;
mod handshake;
mod publishing;
mod subscribing;

use std::sync::Arc;

use super::driver::drive;
use super::transport::Arrival;
use crate::broker::Broker;

pub async fn converse(Arrival { mut socket, origin, unannounced }: Arrival, broker: Arc<Broker>) {
    let peer = origin.peer;
    if unannounced {
        return tracing::warn!(%peer, "refused a connection: a balancer in proxy_from sent no PROXY header");
    }
    if let Some(connection) = Box::pin(handshake::open(&mut socket, origin, &broker)).await
        && drive(&mut socket, connection, peer).await
    {
        Box::pin(handshake::hang_up(&mut socket)).await;
    }
}
