//! What every protocol does on a socket before the [driver](super::driver) has it, and afterwards.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::transport::Socket;
use crate::broker::Broker;

/// What a client may make us read before it has logged in. Tokens that stand for passwords are long.
pub const FRAME_MAX: usize = 64 << 10;
const FAREWELL_PATIENCE: Duration = Duration::from_secs(3);

pub enum Failure<Fault> {
    /// There is nothing to say or to log. Load balancers' health checks go away like this all day.
    Gone,
    /// The protocol has no way to give the reason, which is only logged.
    HangUp(String),
    Close(Fault),
}

impl<Fault> From<io::Error> for Failure<Fault> {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

pub fn log_refusal(peer: SocketAddr, why: &str) {
    tracing::warn!(%peer, "refused a connection: {why:?}");
}

pub fn deadline(broker: &Broker) -> Instant {
    Instant::now() + Duration::from_secs(broker.settings.handshake_timeout_seconds.into())
}

/// Boxed, so that a connection does not carry the handshake's state for the rest of its life.
pub fn in_time<T>(
    deadline: Instant,
    peer: SocketAddr,
    step: impl Future<Output = Option<T>>,
) -> impl Future<Output = Option<T>> {
    Box::pin(async move {
        let late = |_| tracing::warn!(%peer, "closing a connection that did not finish its handshake in time");
        tokio::time::timeout_at(deadline, step).await.map_err(late).ok()?
    })
}

/// Reads exactly one frame, so that whatever the client has sent ahead stays in the socket. `measure` gets its first
/// `head` bytes, and refuses a length that is out of bounds.
pub async fn read_frame<Fault>(
    socket: &mut Socket,
    buffer: &mut Vec<u8>,
    head: usize,
    measure: impl FnOnce(&[u8]) -> Result<usize, Fault>,
) -> Result<(), Failure<Fault>> {
    buffer.resize(head, 0);
    socket.read_exact(buffer).await?;
    buffer.resize(measure(buffer).map_err(Failure::Close)?, 0);
    socket.read_exact(&mut buffer[head..]).await?;
    Ok(())
}

pub async fn write(socket: &mut Socket, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes).await?;
    socket.flush().await
}

/// Hangs up once the client has seen our close, which `seen` waits for. Hanging up on unread input would reset the
/// connection, and could take the reason with it. Some clients also report it as an error if we hang up first.
pub async fn farewell(socket: &mut Socket, seen: impl AsyncFnOnce(&mut Socket) -> io::Result<()>) {
    _ = tokio::time::timeout(FAREWELL_PATIENCE, seen(socket)).await;
    // Without TLS's own farewell, some clients report a truncated connection.
    _ = tokio::time::timeout(FAREWELL_PATIENCE, socket.shutdown()).await;
}

/// The farewell of a protocol in which nothing follows our close, so that our half of the socket can end first.
pub async fn hang_up(socket: &mut Socket) {
    farewell(socket, async |socket| {
        socket.shutdown().await?;
        tokio::io::copy(socket, &mut tokio::io::sink()).await.map(drop)
    })
    .await;
}
