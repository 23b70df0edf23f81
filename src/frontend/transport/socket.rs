//! A client's socket, with or without TLS and WebSocket.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::slots::Slot;
use super::websocket::WebSocket;

pub(super) enum Stream {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
    Web(Box<WebSocket>),
    Local(DuplexStream),
}

/// TLS holds back what the kernel does not take, so writes need a flush.
pub struct Socket {
    pub(super) stream: Stream,
    /// A WebSocket leaves it with the socket inside it.
    pub(super) slot: Option<Slot>,
}

impl Socket {
    /// For a client in this process, which gets the other end.
    pub fn pair() -> (Self, DuplexStream) {
        let (ours, theirs) = tokio::io::duplex(256 << 10);
        (Self { stream: Stream::Local(ours), slot: None }, theirs)
    }

    /// Ends when the connection has to make room for another. Drop it once the client has logged in.
    pub fn eviction(&self) -> impl Future<Output = ()> + use<> {
        let eviction = self.slot.as_ref().map(Slot::eviction);
        async {
            match eviction {
                Some(eviction) => eviction.await,
                None => std::future::pending().await,
            }
        }
    }

    pub fn is_web(&self) -> bool {
        matches!(self.stream, Stream::Web(_))
    }

    /// Call once the client has logged in.
    pub fn allow_large_messages(&mut self) {
        if let Stream::Web(web) = &mut self.stream {
            web.allow_large_messages();
        }
    }
}

macro_rules! forward {
    ($socket:ident.$method:ident($($argument:expr),+)) => {
        match &mut $socket.get_mut().stream {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),+),
            Stream::Secure(stream) => Pin::new(stream).$method($($argument),+),
            Stream::Local(stream) => Pin::new(stream).$method($($argument),+),
            Stream::Web(stream) => Pin::new(stream).$method($($argument),+),
        }
    };
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(context))
    }
}
