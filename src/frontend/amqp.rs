//! The AMQP ports, on which a client's first bytes choose the version.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, DuplexStream};

use super::driver::drive;
use super::handshake::{deadline, farewell, hang_up, in_time};
use super::transport::{Arrival, Socket};
use super::{amqp10, amqp091};
use crate::broker::{Broker, Origin};

pub async fn converse(arrival: Arrival, broker: Arc<Broker>) {
    let Some((mut socket, origin)) = arrival.if_announced() else { return };
    let (peer, deadline, mut header) = (origin.peer, deadline(&broker), [0; 8]);
    if in_time(deadline, peer, async { socket.read_exact(&mut header).await.ok() }).await.is_none() {
        return;
    }
    if amqp10::speaks(&header) {
        if let Some(connection) = in_time(deadline, peer, amqp10::open(&mut socket, header, origin, &broker)).await
            && drive(&mut socket, connection, peer).await
        {
            Box::pin(hang_up(&mut socket)).await;
        }
    } else if let Some(connection) = in_time(deadline, peer, amqp091::open(&mut socket, header, origin, &broker)).await
        && drive(&mut socket, connection, peer).await
    {
        Box::pin(farewell(&mut socket, amqp091::await_close_ok)).await;
    }
}

/// Serves a client in this process, and returns its end of the socket.
pub fn enter(origin: Origin, broker: Arc<Broker>) -> DuplexStream {
    let (socket, theirs) = Socket::pair();
    tokio::spawn(converse(Arrival { socket, origin, unannounced: false }, broker));
    theirs
}
