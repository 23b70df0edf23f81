//! An AMQP 0-9-1 client connection with one channel, which reads and writes in batches.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_rustls::TlsConnector;

use crate::cli::endpoint::Endpoint;
use crate::frontend::amqp091::codec::{self, Frame, Long, Method, PROTOCOL_HEADER, put_method};
use crate::message::TableBuilder;
use crate::relay::Socket;

pub const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 << 10;
const READ_SIZE: usize = 256 << 10;
/// A blocked connection is not read, so its close is never answered.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Event<'a> {
    Method(Method<'a>),
    Header(&'a [u8]),
    Body(&'a [u8]),
}

pub struct Connection {
    /// Frames to send. Only append to it.
    pub output: Vec<u8>,
    pub frame_max: usize,
    socket: Box<dyn Socket>,
    written: usize,
    input: Vec<u8>,
    /// Ticks twice per heartbeat timeout.
    heartbeat: Option<Interval>,
    silent_ticks: u8,
    patience: Duration,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, tls: Option<&TlsConnector>, name: &str, patience: Duration) -> Result<Self> {
        let open = async {
            let socket = timeout(patience, TcpStream::connect(&endpoint.address)).await??;
            socket.set_nodelay(true)?;
            let socket: Box<dyn Socket> = match tls {
                Some(tls) => {
                    Box::new(timeout(patience, tls.connect(endpoint.host.clone().try_into()?, socket)).await??)
                }
                None => Box::new(socket),
            };
            let (output, input, frame_max) = (PROTOCOL_HEADER.to_vec(), Vec::new(), FRAME_MAX as usize);
            let mut connection =
                Self { output, frame_max, socket, written: 0, input, heartbeat: None, silent_ticks: 0, patience };
            connection.handshake(endpoint, name).await?;
            anyhow::Ok(connection)
        };
        open.await.with_context(|| format!("cannot open an AMQP 0-9-1 connection to {}", endpoint.address))
    }

    async fn handshake(&mut self, endpoint: &Endpoint, name: &str) -> Result<()> {
        self.reply(|method| matches!(method, Method::ConnectionStart { .. }).then_some(())).await?;
        let capabilities =
            ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];
        let capabilities = capabilities.iter().fold(TableBuilder::default(), |table, name| table.bool(name, true));
        let properties = TableBuilder::default().string("product", "leveret perf").string("connection_name", name);
        let properties = properties.table("capabilities", &capabilities.finish()).finish();
        let login = format!("\0{}\0{}", endpoint.user, endpoint.password);
        let (properties, response) = (properties.view(), Long(login.as_bytes()));
        self.send(&Method::ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" });
        let tuning = self.reply(|method| match method {
            Method::ConnectionTune { frame_max, heartbeat, .. } => Some((frame_max, heartbeat)),
            _ => None,
        });
        let (frame_max, heartbeat) = tuning.await?;
        let frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max.clamp(4096, FRAME_MAX) };
        self.frame_max = frame_max as usize;
        self.heartbeat = (heartbeat > 0).then(|| {
            let period = Duration::from_secs(heartbeat.into()) / 2;
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
        self.send(&Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat });
        let vhost = endpoint.vhost()?;
        self.call(&Method::ConnectionOpen { vhost: &vhost, reserved: "", insist: false }).await?;
        self.call(&Method::ChannelOpen { reserved: "" }).await
    }

    pub fn send(&mut self, method: &Method<'_>) {
        let is_for_connection = method.id().0 == 10;
        put_method(&mut self.output, if is_for_connection { 0 } else { CHANNEL }, method);
    }

    /// Sends a request and awaits its `-ok`, whose number is the next one.
    pub async fn call(&mut self, request: &Method<'_>) -> Result<()> {
        let (class, id) = request.id();
        self.send(request);
        self.reply(|method| (method.id() == (class, id + 1)).then_some(())).await
    }

    /// Awaits the method that `pick` accepts, and drops whatever else arrives.
    pub async fn reply<T>(&mut self, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        let (patience, mut found) = (self.patience, None);
        let wait = async {
            loop {
                self.transfer().await?;
                self.drain(|event, _| {
                    if let (None, Event::Method(method)) = (&found, event) {
                        found = pick(method);
                    }
                    Ok(())
                })?;
                if let Some(found) = found.take() {
                    return Ok(found);
                }
            }
        };
        timeout(patience, wait).await.ok().with_context(|| format!("the broker did not answer in {patience:?}"))?
    }

    /// Moves bytes until some have arrived or the output has emptied. Cancelling it loses nothing.
    pub async fn transfer(&mut self) -> Result<()> {
        // A socket that is always ready would keep the one thread from the other connections.
        let progress = poll_fn(|context| Poll::Ready(self.write(context))).await?;
        tokio::task::yield_now().await;
        poll_fn(|context| {
            // A connection that never waits must beat too: a consumer with auto-ack sends nothing else.
            while self.heartbeat.as_mut().is_some_and(|ticks| ticks.poll_tick(context).is_ready()) {
                self.beat()?;
            }
            let moved = self.write(context)? | self.read(context)?;
            if moved || progress { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    fn beat(&mut self) -> Result<()> {
        self.silent_ticks += 1;
        ensure!(self.silent_ticks <= 4, "the broker has missed its heartbeats");
        Frame { kind: codec::HEARTBEAT, channel: 0, payload: &[] }.write(&mut self.output);
        Ok(())
    }

    /// Returns whether this emptied the output.
    fn write(&mut self, context: &mut task::Context<'_>) -> Result<bool> {
        while self.written < self.output.len() {
            match Pin::new(&mut self.socket).poll_write(context, &self.output[self.written..]) {
                Poll::Ready(Ok(length)) => self.written += length,
                Poll::Pending => return Ok(false),
                // The broker may have said why before it hung up.
                Poll::Ready(Err(_)) if self.read(context)? => return Ok(true),
                Poll::Ready(Err(error)) => return Err(error).context("the connection was lost"),
            }
        }
        // A failure shows in the next read.
        _ = Pin::new(&mut self.socket).poll_flush(context);
        self.output.clear();
        Ok(std::mem::take(&mut self.written) > 0)
    }

    /// Returns whether anything arrived.
    fn read(&mut self, context: &mut task::Context<'_>) -> Result<bool> {
        self.input.reserve(READ_SIZE);
        let Poll::Ready(read) = pin!(self.socket.read_buf(&mut self.input)).poll(context) else { return Ok(false) };
        match read {
            Ok(1..) => {
                self.silent_ticks = 0;
                Ok(true)
            }
            // What is left to drain may hold the reason.
            _ if matches!(Frame::split(&mut &self.input[..], self.frame_max), Ok(Some(_))) => Ok(true),
            Ok(0) => bail!("the broker hung up"),
            Err(error) => Err(error).context("the connection was lost"),
        }
    }

    /// Hands each whole frame that has arrived to `handle`, with the output for its answers.
    pub fn drain(&mut self, mut handle: impl FnMut(Event<'_>, &mut Vec<u8>) -> Result<()>) -> Result<()> {
        let mut rest = &self.input[..];
        while let Some(frame) =
            Frame::split(&mut rest, self.frame_max).ok().context("the peer does not speak AMQP 0-9-1")?
        {
            let event = match frame.kind {
                codec::METHOD => match Method::decode(frame.payload).context("the broker sent a malformed method")? {
                    Method::ConnectionClose { code, text, .. } => {
                        bail!("the broker closed the connection: {code} {text}")
                    }
                    Method::ChannelClose { code, text, .. } => bail!("the broker closed the channel: {code} {text}"),
                    method => Event::Method(method),
                },
                codec::HEADER => Event::Header(frame.payload),
                codec::BODY => Event::Body(frame.payload),
                _ => continue,
            };
            handle(event, &mut self.output)?;
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }

    /// Says goodbye, to keep a warning out of the broker's log. The outcome does not affect the result.
    pub async fn close(mut self) {
        self.patience = CLOSE_TIMEOUT;
        let _ = self.call(&Method::ConnectionClose { code: 200, text: "done", class: 0, method: 0 }).await;
    }
}
