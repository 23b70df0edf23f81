//! Moves bytes between a socket and its connection, and keeps the heartbeat.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::line::{Ending, Protocol, Pulse};
use super::transport::Socket;
use crate::broker::Traffic;
use crate::error::refusal;

const READ_BYTES: usize = 256 << 10;
/// While the node is short of memory.
const LEAN_READ_BYTES: usize = 16 << 10;
const MAX_UPLOAD_STALL: Duration = Duration::from_secs(30);
const FINAL_WRITE_PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// Input is handled before the next read, so one buffer serves all of a thread's connections.
    static INPUT: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

struct Driver<'a, P> {
    socket: &'a mut Socket,
    connection: Box<P>,
    peer: SocketAddr,
    readable: bool,
    writable: bool,
    wrote: bool,
    silent: Duration,
    upload_stalled: Duration,
}

/// Returns whether the client has been sent a close, and so is owed a [farewell](super::handshake::farewell).
pub async fn drive<P: Protocol>(socket: &mut Socket, connection: Box<P>, peer: SocketAddr) -> bool {
    socket.allow_large_messages();
    let (silent, upload_stalled) = (Duration::ZERO, Duration::ZERO);
    let mut driver =
        Driver { socket, connection, peer, readable: true, writable: true, wrote: false, silent, upload_stalled };
    let mut timer = std::pin::pin!(tokio::time::sleep(driver.period()));
    std::future::poll_fn(|context| driver.poll(timer.as_mut(), context)).await;
    Box::pin(driver.finish()).await
}

/// A heartbeat follows a whole tick without a write, so the gap is up to two ticks. The client chooses its pulse, and
/// must not put off the check of its uploads with a slow one.
fn period(Pulse { beat, patience }: Pulse) -> Duration {
    let periods = [beat.map(|beat| beat / 2), patience.map(|patience| patience / 6)];
    periods.into_iter().flatten().fold(MAX_UPLOAD_STALL, Duration::min)
}

impl<P: Protocol> Driver<'_, P> {
    fn poll(&mut self, mut timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Poll<()> {
        while timer.as_mut().poll(context).is_ready() {
            timer.as_mut().reset(Instant::now() + self.period());
            self.tick();
        }
        // A second pass usually finds nothing, and only registers for wake-ups.
        for _ in 0..2 {
            let mut busy = false;
            if let Poll::Ready(events) = self.connection.line().client.poll_events(context) {
                self.connection.receive(events);
                busy = true;
            }
            self.write(context);
            let read = self.read(context);
            self.write(context);
            let line = self.connection.line();
            if line.ending.is_some() && !line.holds_any() && !self.connection.has_sessions() {
                return Poll::Ready(());
            }
            if !busy && read == 0 {
                return Poll::Pending;
            }
            if read >= LEAN_READ_BYTES {
                break;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    fn write(&mut self, context: &mut Context<'_>) {
        while let line = self.connection.line()
            && !line.out.is_empty()
        {
            if self.writable {
                let Poll::Ready(result) = line.out.poll_write(self.socket, context) else { return };
                (self.writable, self.wrote) = (result.is_ok(), true);
                line.client.count(Traffic::Sent, result.unwrap_or(0));
            }
            // What the client sent before it went may still be waiting to be read.
            if !self.writable {
                line.out.clear();
                self.connection.end_turn();
            } else if line.out.is_empty() {
                line.delivered_bytes = 0;
                self.connection.sent();
                self.connection.end_turn();
            }
        }
        if self.writable && matches!(Pin::new(&mut *self.socket).poll_flush(context), Poll::Ready(Err(_))) {
            self.writable = false;
        }
    }

    /// Returns how much it read, counting the end of the input as one byte.
    fn read(&mut self, context: &mut Context<'_>) -> usize {
        let line = self.connection.line();
        line.uploads.poll(context);
        if !self.readable || line.is_throttled() || line.is_congested() {
            return 0;
        }
        let size = if line.client.broker().is_short_of_memory() { LEAN_READ_BYTES } else { READ_BYTES };
        INPUT.with_borrow_mut(|input| {
            let mut buffer = ReadBuf::new(&mut input[..size]);
            match Pin::new(&mut *self.socket).poll_read(context, &mut buffer) {
                Poll::Pending => return 0,
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => self.connection.read(buffer.filled()),
                Poll::Ready(_) => self.hang_up(),
            }
            self.silent = Duration::ZERO;
            buffer.filled().len().max(1)
        })
    }

    fn hang_up(&mut self) {
        (self.readable, self.writable) = (false, false);
        self.connection.line().out.clear();
        self.connection.line().end(Ending::Gone);
        self.connection.end_turn();
    }

    fn period(&mut self) -> Duration {
        period(self.connection.line().pulse)
    }

    fn tick(&mut self) {
        let (period, line) = (self.period(), self.connection.line());
        // A client is not silent just because we are not listening.
        let listening = !line.is_throttled() && line.ending.is_none();
        let stalled = line.uploads.is_stalled() && listening;
        self.upload_stalled = if stalled { self.upload_stalled + period } else { Duration::ZERO };
        if self.upload_stalled >= MAX_UPLOAD_STALL {
            line.fail(refusal!(ResourceError, "a large message made no progress for {MAX_UPLOAD_STALL:?}"));
            self.connection.end_turn();
        }
        let (line, wrote) = (self.connection.line(), std::mem::take(&mut self.wrote));
        let alive = if line.is_congested() { wrote } else { !listening };
        self.silent = if alive { Duration::ZERO } else { self.silent + period };
        if let Some(patience) = line.pulse.patience.filter(|patience| self.silent >= *patience) {
            tracing::warn!(peer = %self.peer, "closing a connection: missed heartbeats from client for {patience:?}");
            match self.connection.give_up().filter(|_| listening) {
                Some(fault) => {
                    self.connection.line().fail(fault);
                    self.connection.end_turn();
                }
                None => self.hang_up(),
            }
        } else if line.pulse.beat.is_some() && !wrote && line.out.is_empty() {
            self.connection.heartbeat();
        }
    }

    async fn finish(mut self) -> bool {
        self.connection.line().client.close().await;
        match self.connection.line().ending.take() {
            Some(Ending::Asked) => self.connection.put_close(None),
            Some(Ending::Failed(fault)) => {
                if let Some(complaint) = P::complaint(&fault) {
                    tracing::warn!(peer = %self.peer, "closing a connection: {complaint:?}");
                }
                self.connection.put_close(Some(&fault));
            }
            _ => return false,
        }
        let out = &mut self.connection.line().out;
        let flush = async {
            while !out.is_empty() {
                std::future::poll_fn(|context| out.poll_write(self.socket, context)).await?;
            }
            self.socket.flush().await
        };
        matches!(tokio::time::timeout(FINAL_WRITE_PATIENCE, flush).await, Ok(Ok(())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_upload_is_noticed_in_time_whatever_the_pulse() {
        let of = |seconds| Pulse { beat: Some(Duration::from_secs(seconds)), patience: None };
        assert_eq!([of(4), of(65_535), Pulse::default()].map(|pulse| period(pulse).as_secs()), [2, 30, 30]);
    }
}
