//! An open connection: it splits the input into frames, keeps each channel's in order, and winds down.

use bytes::{Buf, BytesMut};
use foldhash::HashMap;

use super::channel::{Channel, Waiting};
use super::codec::{BODY, FRAME_OVERHEAD, Frame, HEADER, HEARTBEAT, METHOD, Method, put_method};
use super::content::Uploads;
use crate::broker::{Client, Event, Traffic};
use crate::error::{Error, refusal};
use crate::frontend::output::OutputBuffer;
use crate::message::{Malformed, Reader};

/// The frames that may wait behind channels' operations, before the connection stops reading.
const MAX_HELD_BYTES: usize = 1 << 20;
/// The replies that may wait for a client that does not read them. Deliveries have their own bound.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// Each new consumer brings a window of its own, so the sum has a bound too.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// What the handshake agreed.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat: u16,
    pub hears_of_cancels: bool,
    pub hears_of_blocks: bool,
    /// The client takes a broker that is not named RabbitMQ to apply `basic.qos` to the whole channel.
    pub literal_qos: bool,
}

/// An error, and the class and number of the method that caused it.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    pub method: (u16, u16),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, method: (0, 0) }
    }
}

impl Fault {
    pub fn put_close(&self, out: &mut Vec<u8>, channel: u16) {
        let (code, (class, method), mut text) = (self.error.code as u16, self.method, self.error.to_string());
        if text.len() > 255 {
            text.replace_range(text.floor_char_boundary(252).., "...");
        }
        let close = match channel {
            0 => Method::ConnectionClose { code, text: &text, class, method },
            _ => Method::ChannelClose { code, text: &text, class, method },
        };
        put_method(out, channel, &close);
    }
}

#[derive(Debug)]
pub enum Ending {
    /// The client sent `connection.close`. What it sent before that still takes effect.
    Asked,
    /// The socket closed. What had arrived still takes effect.
    Gone,
    Failed(Box<Fault>),
}

pub struct Connection {
    pub client: Client,
    pub terms: Terms,
    pub channels: HashMap<u16, Channel>,
    pub out: OutputBuffer,
    pub uploads: Uploads,
    pub ending: Option<Ending>,
    /// The client has been sent `connection.blocked`.
    pub blocked: bool,
    /// The part of `out` that deliveries added.
    pub delivered_bytes: usize,
    /// The start of a frame.
    partial: Vec<u8>,
    /// Frames for channels that are waiting. Other channels go on meanwhile.
    held: HashMap<u16, BytesMut>,
    held_bytes: usize,
    /// Channels that have stopped waiting, and may have frames held.
    pub woken: Vec<u16>,
}

impl Connection {
    pub fn new(client: Client, terms: Terms) -> Self {
        Self {
            client,
            terms,
            channels: HashMap::default(),
            out: OutputBuffer::default(),
            uploads: Uploads::default(),
            ending: None,
            blocked: false,
            delivered_bytes: 0,
            partial: Vec::new(),
            held: HashMap::default(),
            held_bytes: 0,
            woken: Vec::new(),
        }
    }

    #[inline]
    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        put_method(self.out.tail(), channel, &method);
    }

    /// The client has left too many replies unread.
    pub fn is_congested(&self) -> bool {
        self.out.added().saturating_sub(self.delivered_bytes) > MAX_REPLY_BYTES || self.out.added() > MAX_OUTPUT_BYTES
    }

    /// The broker is not ready for more from this client.
    pub fn is_throttled(&self) -> bool {
        self.ending.is_none()
            && (self.held_bytes > MAX_HELD_BYTES || !self.client.has_credit() || self.uploads.is_waiting())
    }

    pub fn is_finished(&self) -> bool {
        self.ending.is_some() && self.channels.is_empty() && self.held.is_empty()
    }

    pub fn end(&mut self, ending: Ending) {
        if !matches!(self.ending, Some(Ending::Failed(_))) {
            self.ending = Some(ending);
        }
    }

    pub fn fail(&mut self, fault: Fault) {
        self.end(Ending::Failed(fault.into()));
    }

    /// Takes what one read of the socket brought.
    pub fn read(&mut self, mut input: &[u8]) {
        if self.ending.is_some() {
            return;
        }
        self.client.count(Traffic::Received, input.len());
        self.client.broker().check_lease();
        if input.len() > 4096 {
            self.client.expect(input.len());
        }
        let mut read = || {
            while !self.partial.is_empty() && !input.is_empty() {
                let missing = Frame::length(&self.partial) - self.partial.len();
                let mut partial = std::mem::take(&mut self.partial);
                partial.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
                if !self.frames(&partial)?.is_empty() {
                    self.partial = partial;
                }
            }
            let rest = self.frames(input)?;
            if !rest.is_empty() {
                self.partial.reserve_exact(Frame::length(rest).min(128 << 10));
                self.partial.extend_from_slice(rest);
            }
            Ok(())
        };
        if let Err(fault) = read() {
            self.fail(fault);
        }
        self.end_turn();
    }

    pub fn receive(&mut self, events: Vec<Event>) {
        for event in events {
            self.client.receive(event);
            self.carry_out();
        }
        self.end_turn();
    }

    /// The socket has taken everything.
    pub fn drained(&mut self) {
        self.delivered_bytes = 0;
        self.client.sent();
        self.end_turn();
    }

    pub fn end_turn(&mut self) {
        while !self.is_congested()
            && let Some(channel) = self.woken.pop()
        {
            if let Err(fault) = self.resume(channel) {
                self.fail(fault);
            }
        }
        if self.ending.is_some() {
            self.wind_down();
        }
        self.client.flush();
    }

    /// Closes each channel that has nothing left to do.
    fn wind_down(&mut self) {
        let (failed, asked) =
            (matches!(self.ending, Some(Ending::Failed(_))), matches!(self.ending, Some(Ending::Asked)));
        if failed {
            self.held.clear();
        }
        for number in self.channels.keys().copied().collect::<Vec<_>>() {
            let channel = self.channels.get_mut(&number).expect("listed just now");
            // Nobody is left to wait for the end of an alarm.
            if !asked && channel.waiting.take_if(|waiting| matches!(waiting, Waiting::Alarm)).is_some() {
                self.held.remove(&number);
            }
            if channel.waiting.is_none() && !self.held.contains_key(&number) {
                self.close_channel(number, Waiting::Abandoned);
            }
        }
    }

    /// Handles every whole frame, and returns what is left.
    fn frames<'a>(&mut self, mut input: &'a [u8]) -> Result<&'a [u8], Fault> {
        while self.ending.is_none()
            && let Some(frame) = Frame::split(&mut input, self.terms.frame_max)?
        {
            if frame.channel == 0 || !matches!(frame.kind, METHOD | HEADER | BODY) {
                self.control(frame)?;
            } else if !self.held.is_empty() && self.held.contains_key(&frame.channel)
                || !self.channel_frame(frame, &mut input)?
            {
                self.hold(frame);
            }
        }
        Ok(if self.ending.is_none() { input } else { &[] })
    }

    fn hold(&mut self, frame: Frame<'_>) {
        self.held_bytes += frame.payload.len() + FRAME_OVERHEAD;
        frame.write(self.held.entry(frame.channel).or_default());
    }

    fn resume(&mut self, channel: u16) -> Result<(), Fault> {
        let Some(mut held) = self.held.remove(&channel).filter(|_| !matches!(self.ending, Some(Ending::Failed(_))))
        else {
            return Ok(());
        };
        let mut rest = &held[..];
        while let (mut after, false) = (rest, self.is_congested())
            && let Some(frame) = Frame::split(&mut after, self.terms.frame_max)?
            && self.channel_frame(frame, &mut after)?
        {
            rest = after;
        }
        let done = held.len() - rest.len();
        self.held_bytes -= done;
        held.advance(done);
        if !held.is_empty() {
            self.held.insert(channel, held);
            self.woken.extend(self.is_congested().then_some(channel));
        }
        Ok(())
    }

    /// Frames that belong to no channel.
    fn control(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let error = match frame {
            Frame { kind: HEARTBEAT, channel: 0, payload: [] } => return Ok(()),
            Frame { kind: METHOD, payload, .. } => {
                match decode(payload)? {
                    Method::ConnectionClose { .. } => self.end(Ending::Asked),
                    Method::ConnectionUpdateSecret { secret, .. } => self.client.renew_login(secret.0.into()),
                    other => {
                        let error = refusal!(ChannelError, "unexpected method in connection state running");
                        return Err(Fault { error, method: other.id() });
                    }
                }
                return Ok(());
            }
            Frame { kind: HEARTBEAT, payload: [], .. } | Frame { kind: HEADER | BODY, .. } => {
                refusal!(UnexpectedFrame, "type {} on channel {}", frame.kind, frame.channel)
            }
            Frame { kind, payload, .. } => refusal!(FrameError, "type {kind}, {} octets: unknown_frame", payload.len()),
        };
        Err(error.into())
    }
}

#[inline(always)]
pub fn decode(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Method::decode(payload).map_err(|cause| {
        if cause == Malformed::NotUtf8 {
            return refusal!(FrameError, "Malformed UTF-8 in shortstr").into();
        }
        let mut ids = Reader(payload);
        let method = (ids.u16().unwrap_or(0), ids.u16().unwrap_or(0));
        Fault { error: refusal!(FrameError, "cannot decode the method: {cause}"), method }
    })
}
