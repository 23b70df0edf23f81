//! The AMQP ports, on which a client's first bytes choose the version.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::driver::{drive, farewell};
use super::transport::Arrival;
use super::{amqp10, amqp091};
use crate::broker::Broker;

pub async fn converse(Arrival { mut socket, origin, unannounced }: Arrival, broker: Arc<Broker>) {
    let (peer, mut header) = (origin.peer, [0; 8]);
    if unannounced {
        return tracing::warn!(%peer, "refused a connection: a balancer in proxy_from sent no PROXY header");
    }
    let deadline = Instant::now() + Duration::from_secs(broker.settings.handshake_timeout_seconds.into());
    if in_time(deadline, peer, async { socket.read_exact(&mut header).await.ok() }).await.is_none() {
        return;
    }
    if amqp10::speaks(&header) {
        if let Some(connection) = in_time(deadline, peer, amqp10::open(&mut socket, header, origin, &broker)).await
            && drive(&mut socket, connection, peer).await
        {
            Box::pin(farewell(&mut socket, amqp10::await_hang_up)).await;
        }
    } else if let Some(connection) = in_time(deadline, peer, amqp091::open(&mut socket, header, origin, &broker)).await
        && drive(&mut socket, connection, peer).await
    {
        Box::pin(farewell(&mut socket, amqp091::await_close_ok)).await;
    }
}

/// Boxed, so that a connection does not carry the handshake's state for the rest of its life.
fn in_time<T>(
    deadline: Instant,
    peer: SocketAddr,
    step: impl Future<Output = Option<T>>,
) -> impl Future<Output = Option<T>> {
    Box::pin(async move {
        let late = |_| tracing::warn!(%peer, "closing a connection that did not finish its handshake in time");
        tokio::time::timeout_at(deadline, step).await.map_err(late).ok()?
    })
}
