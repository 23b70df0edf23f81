//! Moves bytes between a socket and its connection, and keeps the heartbeat.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::codec::{Frame, HEARTBEAT, Method};
use super::connection::{Connection, Ending};
use super::handshake::await_close_ok;
use crate::broker::Traffic;
use crate::error::{Code, refusal};

const READ_BYTES: usize = 256 << 10;
/// While the node is short of memory.
const LEAN_READ_BYTES: usize = 16 << 10;
/// A tick is half a heartbeat. RabbitMQ hangs up after two to three silent heartbeats.
const MAX_SILENT_TICKS: u8 = 6;
const MAX_UPLOAD_STALL: Duration = Duration::from_secs(30);
const FINAL_WRITE_PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// Input is handled before the next read, so one buffer serves all of a thread's connections.
    static INPUT: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

struct Driver<S> {
    socket: S,
    connection: Box<Connection>,
    peer: SocketAddr,
    readable: bool,
    writable: bool,
    wrote: bool,
    silent_ticks: u8,
    upload_stalled: Duration,
}

pub async fn drive<S: AsyncRead + AsyncWrite + Unpin>(socket: S, connection: Box<Connection>, peer: SocketAddr) {
    let mut driver = Driver {
        socket,
        connection,
        peer,
        readable: true,
        writable: true,
        wrote: false,
        silent_ticks: 0,
        upload_stalled: Duration::ZERO,
    };
    let mut timer = std::pin::pin!(tokio::time::sleep(driver.period()));
    std::future::poll_fn(|context| driver.poll(timer.as_mut(), context)).await;
    Box::pin(driver.finish()).await;
}

impl<S: AsyncRead + AsyncWrite + Unpin> Driver<S> {
    fn poll(&mut self, mut timer: Pin<&mut Sleep>, context: &mut Context<'_>) -> Poll<()> {
        while timer.as_mut().poll(context).is_ready() {
            timer.as_mut().reset(Instant::now() + self.period());
            self.tick();
        }
        // A second pass usually finds nothing, and only registers for wake-ups.
        for _ in 0..2 {
            let mut busy = false;
            if let Poll::Ready(events) = self.connection.client.poll_events(context) {
                self.connection.receive(events);
                busy = true;
            }
            self.write(context);
            let read = self.read(context);
            self.write(context);
            if self.connection.is_finished() {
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
        while !self.connection.out.is_empty() {
            if self.writable {
                match self.connection.out.poll_write(&mut self.socket, context) {
                    Poll::Pending => return,
                    Poll::Ready(result) => {
                        (self.writable, self.wrote) = (result.is_ok(), true);
                        self.connection.client.count(Traffic::Sent, result.unwrap_or(0));
                    }
                }
            }
            // What the client sent before it went may still be waiting to be read.
            if !self.writable {
                self.connection.out.clear();
                self.connection.end_turn();
            } else if self.connection.out.is_empty() {
                self.connection.drained();
            }
        }
        if self.writable && matches!(Pin::new(&mut self.socket).poll_flush(context), Poll::Ready(Err(_))) {
            self.writable = false;
        }
    }

    /// Returns how much it read, counting the end of the input as one byte.
    fn read(&mut self, context: &mut Context<'_>) -> usize {
        self.connection.uploads.poll(context);
        if !self.readable || self.connection.is_throttled() || self.connection.is_congested() {
            return 0;
        }
        INPUT.with_borrow_mut(|input| {
            let size = if self.connection.client.broker().is_short_of_memory() { LEAN_READ_BYTES } else { READ_BYTES };
            let mut buffer = ReadBuf::new(&mut input[..size]);
            match Pin::new(&mut self.socket).poll_read(context, &mut buffer) {
                Poll::Pending => return 0,
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => self.connection.read(buffer.filled()),
                Poll::Ready(_) => self.hang_up(),
            }
            self.silent_ticks = 0;
            buffer.filled().len().max(1)
        })
    }

    fn hang_up(&mut self) {
        (self.readable, self.writable) = (false, false);
        self.connection.out.clear();
        self.connection.end(Ending::Gone);
        self.connection.end_turn();
    }

    fn period(&self) -> Duration {
        match self.connection.terms.heartbeat {
            0 => MAX_UPLOAD_STALL,
            seconds => Duration::from_secs(seconds.into()) / 2,
        }
    }

    fn tick(&mut self) {
        // A client is not silent just because we are not listening.
        let listening = !self.connection.is_throttled() && self.connection.ending.is_none();
        let stalled = self.connection.uploads.is_stalled() && listening;
        self.upload_stalled = if stalled { self.upload_stalled + self.period() } else { Duration::ZERO };
        if self.upload_stalled >= MAX_UPLOAD_STALL {
            self.connection
                .fail(refusal!(ResourceError, "a large message made no progress for {MAX_UPLOAD_STALL:?}").into());
            self.connection.end_turn();
        }
        if self.connection.terms.heartbeat == 0 {
            return;
        }
        let wrote = std::mem::take(&mut self.wrote);
        let alive = if self.connection.is_congested() { wrote } else { !listening };
        self.silent_ticks = if alive { 0 } else { self.silent_ticks + 1 };
        if self.silent_ticks >= MAX_SILENT_TICKS {
            let (peer, timeout) = (self.peer, self.connection.terms.heartbeat);
            tracing::warn!(%peer, "closing a connection: missed heartbeats from client, timeout: {timeout}s");
            self.hang_up();
        } else if !wrote && self.connection.out.is_empty() {
            Frame { kind: HEARTBEAT, channel: 0, payload: &[] }.write(self.connection.out.tail());
        }
    }

    async fn finish(mut self) {
        self.connection.client.close().await;
        let ending = self.connection.ending.take();
        match &ending {
            Some(Ending::Asked) => self.connection.send(0, Method::ConnectionCloseOk),
            Some(Ending::Failed(fault)) => {
                if fault.error.code != Code::ConnectionForced {
                    tracing::warn!(peer = %self.peer, "closing a connection: {:?}", fault.error.to_string());
                }
                fault.put_close(self.connection.out.tail(), 0);
            }
            _ => return,
        }
        let flush = async {
            while !self.connection.out.is_empty() {
                std::future::poll_fn(|context| self.connection.out.poll_write(&mut self.socket, context)).await?;
            }
            self.socket.flush().await
        };
        let flushed = matches!(tokio::time::timeout(FINAL_WRITE_PATIENCE, flush).await, Ok(Ok(())));
        // Even after `close-ok` the client gets to hang up first, since some report it as an error if we do.
        if flushed {
            drop(self.connection);
            await_close_ok(&mut self.socket).await;
        }
    }
}
