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

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener as _;

use super::listener::{Listener, Socket};
use crate::broker::Broker;

pub async fn serve(mut listener: Listener, broker: Arc<Broker>) {
    loop {
        let (socket, peer) = listener.accept().await;
        tokio::spawn(converse(socket, peer, broker.clone()));
    }
}

async fn converse(mut socket: Socket, peer: SocketAddr, broker: Arc<Broker>) {
    let patience = Duration::from_secs(broker.settings.handshake_timeout_seconds.into());
    // Boxed, so that a connection does not carry the handshake's state for the rest of its life.
    let opened = Box::pin(tokio::time::timeout(patience, handshake::open(&mut socket, peer, &broker))).await;
    match opened {
        Ok(Some(connection)) => driver::drive(socket, connection, peer).await,
        Ok(None) => {}
        Err(_) => tracing::warn!(%peer, "closing a connection that did not finish its handshake in {patience:?}"),
    }
}
