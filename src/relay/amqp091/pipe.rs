//! The socket that lapin gets. Lapin reads whatever arrives into a queue without a bound, so the bound is here.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use futures_util::Stream;
use parking_lot::Mutex;
use tokio::io::{AsyncRead as _, AsyncWrite as _, ReadBuf};
use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior};

use crate::relay::Socket;

const READ_AHEAD_BYTES: usize = 2 << 20;
/// For answers, heartbeats and framing.
const SLACK_BYTES: usize = 8 << 20;
/// A closed valve lets a byte through this often, or lapin would take the broker for dead.
const DRIP: Duration = Duration::from_millis(200);

/// It is open until [`Valve::limit`].
#[derive(Default)]
pub struct Valve(Mutex<State>, watch::Sender<bool>);

#[derive(Default)]
struct State {
    allowance: Option<usize>,
    /// Both count from the last [`Valve::expect`].
    expected: usize,
    arrived: usize,
    is_cut: bool,
    reader: Option<Waker>,
}

impl Valve {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        let was_shut = state.allowance == Some(0);
        change(&mut state);
        if was_shut || state.is_cut {
            state.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// The connection fails if much more than this arrives before the next call.
    pub fn expect(&self, bytes: usize) {
        self.change(|state| (state.expected, state.arrived) = (bytes, 0));
    }

    /// Lapin tells nobody if its thread panics. Any other end has had time to be told, with its cause.
    pub async fn abandoned(&self) {
        _ = self.1.subscribe().wait_for(|is_gone| *is_gone).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }

    pub fn open(&self) {
        self.change(|state| state.allowance = None);
    }

    /// Lets these bytes in, on top of what is left.
    pub fn limit(&self, bytes: usize) {
        let sum = |left: usize| (left + bytes).min(READ_AHEAD_BYTES);
        self.change(|state| state.allowance = Some(state.allowance.map_or(READ_AHEAD_BYTES, sum)));
    }

    /// Ends the connection and lapin's thread, whatever the broker does.
    pub fn cut(&self) {
        self.change(|state| state.is_cut = true);
    }
}

pub struct Pipe {
    socket: Box<dyn Socket>,
    valve: Arc<Valve>,
    drips: Interval,
}

impl Pipe {
    pub fn new(socket: Box<dyn Socket>, valve: Arc<Valve>) -> Self {
        let mut drips = tokio::time::interval(DRIP);
        drips.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { socket, valve, drips }
    }

    fn socket(&mut self) -> io::Result<Pin<&mut Box<dyn Socket>>> {
        if self.valve.0.lock().is_cut {
            Err(io::ErrorKind::ConnectionAborted.into())
        } else {
            Ok(Pin::new(&mut self.socket))
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.valve.1.send_replace(true);
    }
}

impl futures_io::AsyncRead for Pipe {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &mut [u8]) -> Poll<io::Result<usize>> {
        let (is_shut, mut length) = {
            let mut state = self.valve.0.lock();
            state.reader = Some(context.waker().clone());
            (state.allowance == Some(0) && !state.is_cut, bytes.len())
        };
        if is_shut {
            ready!(self.drips.poll_tick(context));
            length = length.min(1);
        }
        let mut buffer = ReadBuf::new(&mut bytes[..length]);
        ready!(self.socket()?.poll_read(context, &mut buffer))?;
        let mut state = self.valve.0.lock();
        state.arrived += buffer.filled().len();
        if state.arrived > state.expected + SLACK_BYTES {
            let why = format!("the broker sent more than the {} bytes that can be taken at once", state.expected);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::FileTooLarge, why)));
        }
        state.allowance = state.allowance.map(|left| left.saturating_sub(buffer.filled().len()));
        Poll::Ready(Ok(buffer.filled().len()))
    }
}

impl futures_io::AsyncWrite for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket()?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket()?.poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket()?.poll_shutdown(context)
    }
}

/// Tokio's timers. It exists because lapin takes only its reactor's kind of socket.
#[derive(Debug, Clone)]
pub struct Pipes(pub async_rs::Tokio);

impl Reactor for Pipes {
    type TcpStream = Pipe;
    type Sleep = tokio::time::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_io::AsyncRead + futures_io::AsyncWrite + Send + Unpin + 'static> {
        Err::<Pipe, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(&self, _: SocketAddr) -> impl Future<Output = io::Result<Pipe>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
