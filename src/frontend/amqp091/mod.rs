//! AMQP 0-9-1.
//!
//! [`connection::Connection`] is synchronous: bytes and broker events go in, bytes come out. The [`driver`] owns
//! the socket and the timer.

mod channel;
pub mod codec;
mod connection;
mod content;
mod driver;
mod handshake;
mod outgoing;

use std::sync::Arc;
use std::time::Duration;

use super::transport::Arrival;
use crate::broker::Broker;

pub async fn converse(Arrival { mut socket, origin, unannounced }: Arrival, broker: Arc<Broker>) {
    let (peer, patience) = (origin.peer, Duration::from_secs(broker.settings.handshake_timeout_seconds.into()));
    if unannounced {
        return tracing::warn!(%peer, "refused a connection: a balancer in proxy_from sent no PROXY header");
    }
    // Boxed, so that a connection does not carry the handshake's state for the rest of its life.
    let opened = Box::pin(tokio::time::timeout(patience, handshake::open(&mut socket, origin, &broker))).await;
    match opened {
        Ok(Some(connection)) => driver::drive(socket, connection, peer).await,
        Ok(None) => {}
        Err(_) => tracing::warn!(%peer, "closing a connection that did not finish its handshake in {patience:?}"),
    }
}
