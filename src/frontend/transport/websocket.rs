//! A WebSocket as a stream of bytes. Where its messages begin and end means nothing to MQTT or to AMQP.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tungstenite::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Error, HandshakeError, Message};

use super::Arrival;
use super::socket::{Socket, Stream};

const SUBPROTOCOLS: [&str; 3] = ["mqtt", "mqttv3.1", "amqp"];
/// A message is read whole, so a client must split a larger packet over several.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The same, until it has logged in.
const MAX_STRANGER_BYTES: usize = 1 << 20;
const WRITE_BYTES: usize = 64 << 10;

/// The library does blocking I/O, and carries on after `WouldBlock`.
struct Bridge {
    socket: Socket,
    /// One task both reads and writes.
    waker: Waker,
}

impl Bridge {
    fn attempt<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        match poll(Pin::new(&mut self.socket), &mut Context::from_waker(&self.waker)) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

impl io::Read for Bridge {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(bytes);
        self.attempt(|socket, context| socket.poll_read(context, &mut buffer)).map(|()| buffer.filled().len())
    }
}

impl io::Write for Bridge {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|socket, context| socket.poll_write(context, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|socket, context| socket.poll_flush(context))
    }
}

pub(super) struct WebSocket {
    inner: tungstenite::WebSocket<Bridge>,
    unread: Bytes,
    ended: bool,
}

/// Chooses the subprotocol, and notes whether the client may count as one on this machine.
struct Negotiation(Arc<OnceLock<bool>>);

/// Any site's page can make a browser connect to its own machine.
fn may_be_local(headers: &HeaderMap) -> bool {
    let is_loopback = |origin: &HeaderValue| {
        let origin = Uri::try_from(origin.as_bytes());
        origin.is_ok_and(|origin| matches!(origin.host(), Some("localhost" | "127.0.0.1" | "[::1]")))
    };
    headers.get(header::ORIGIN).is_none_or(is_loopback) && !super::is_forwarded(headers)
}

impl Callback for Negotiation {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        _ = self.0.set(may_be_local(request.headers()));
        let lists = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL);
        let mut offered = lists.iter().flat_map(|list| list.to_str().unwrap_or_default().split(',')).peekable();
        if offered.peek().is_some() {
            let Some(chosen) = offered.find_map(|name| SUBPROTOCOLS.into_iter().find(|known| *known == name.trim()))
            else {
                let mut refusal = ErrorResponse::new(Some("the subprotocol must be mqtt or amqp\n".into()));
                *refusal.status_mut() = StatusCode::BAD_REQUEST;
                return Err(refusal);
            };
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
        }
        Ok(response)
    }
}

fn polled<T>(result: Result<T, Error>) -> Poll<io::Result<T>> {
    match result {
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        other => Poll::Ready(other.map_err(io::Error::other)),
    }
}

impl Arrival {
    /// Answers the HTTP request on any path. Returns the first byte that the client then sends, which stays unread.
    pub async fn upgrade(self) -> io::Result<(Self, u8)> {
        let Self { socket, mut origin, unannounced } = self;
        let config = WebSocketConfig::default().read_buffer_size(8 << 10).write_buffer_size(0);
        let config = config.max_write_buffer_size(4 * WRITE_BYTES).max_message_size(Some(MAX_STRANGER_BYTES));
        let config = config.max_frame_size(Some(MAX_STRANGER_BYTES));
        let (local, mut socket, mut interrupted) = (Arc::new(OnceLock::new()), Some(socket), None);
        let inner = std::future::poll_fn(|context| {
            let waker = context.waker().clone();
            let step = match socket.take() {
                Some(socket) => tungstenite::accept_hdr_with_config(
                    Bridge { socket, waker },
                    Negotiation(local.clone()),
                    Some(config),
                ),
                None => {
                    tungstenite::handshake::MidHandshake::handshake(interrupted.take().expect("it was left pending"))
                }
            };
            match step {
                Ok(inner) => Poll::Ready(Ok(inner)),
                Err(HandshakeError::Failure(error)) => Poll::Ready(Err(io::Error::other(error))),
                Err(HandshakeError::Interrupted(rest)) => {
                    interrupted = Some(rest);
                    Poll::Pending
                }
            }
        });
        let mut web = Box::new(WebSocket { inner: inner.await?, unread: Bytes::new(), ended: false });
        std::future::poll_fn(|context| web.poll_fill(context)).await;
        let first = *web.unread.first().ok_or(io::ErrorKind::UnexpectedEof)?;
        origin.is_local &= local.get() == Some(&true);
        Ok((Self { socket: Socket { stream: Stream::Web(web), slot: None }, origin, unannounced }, first))
    }
}

impl WebSocket {
    pub(super) fn allow_large_messages(&mut self) {
        self.inner.set_config(|config| {
            (config.max_message_size, config.max_frame_size) = (Some(MAX_MESSAGE_BYTES), Some(MAX_MESSAGE_BYTES));
        });
    }

    fn with(&mut self, context: &Context<'_>) -> &mut tungstenite::WebSocket<Bridge> {
        self.inner.get_mut().waker.clone_from(context.waker());
        &mut self.inner
    }

    /// Ready once something is unread, or the input has ended.
    fn poll_fill(&mut self, context: &Context<'_>) -> Poll<()> {
        while self.unread.is_empty() && !self.ended {
            match self.with(context).read() {
                Ok(Message::Binary(bytes)) => self.unread = bytes,
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                last => {
                    match last {
                        Ok(Message::Text(_)) => tracing::warn!("closing a WebSocket: its client sent text, not bytes"),
                        Err(Error::Capacity(error)) => tracing::warn!("closing a WebSocket: {error}"),
                        _ => {}
                    }
                    // Sends our close, or the answer to the client's, if the socket takes it at once.
                    _ = self.inner.close(None);
                    self.ended = true;
                }
            }
        }
        Poll::Ready(())
    }
}

impl AsyncRead for WebSocket {
    /// Takes all the messages that have arrived, so that they make one batch.
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let web = self.get_mut();
        ready!(web.poll_fill(context));
        while buffer.remaining() > 0 && web.poll_fill(context).is_ready() && !web.unread.is_empty() {
            let count = web.unread.len().min(buffer.remaining());
            buffer.put_slice(&web.unread[..count]);
            web.unread.advance(count);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (inner, mut bytes) = (self.get_mut().with(context), Vec::new());
        ready!(polled(inner.flush()))?;
        slices.iter().for_each(|slice| bytes.extend_from_slice(&slice[..slice.len().min(WRITE_BYTES - bytes.len())]));
        let count = bytes.len();
        // The library keeps what the socket does not take, for the next flush.
        match polled(inner.write(Message::Binary(bytes.into()))) {
            Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
            _ => Poll::Ready(Ok(count)),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        polled(self.get_mut().with(context).flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = self.get_mut().with(context);
        _ = ready!(polled(inner.close(None)));
        Pin::new(&mut inner.get_mut().socket).poll_shutdown(context)
    }
}
