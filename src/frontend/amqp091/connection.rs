//! An open connection: it splits the input into frames, keeps each channel's in order, and winds down.

use std::time::Duration;

use foldhash::HashMap;

use super::channel::{Channel, Waiting};
use super::codec::{BODY, FRAME_OVERHEAD, Frame, HEADER, HEARTBEAT, METHOD, Method, put_method};
use crate::broker::{Client, Output};
use crate::error::{Code, Error, refusal};
use crate::frontend::line::{Ending, Line, Protocol, Pulse};
use crate::message::{Malformed, Reader};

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

pub struct Connection {
    pub line: Line<Fault>,
    pub terms: Terms,
    pub channels: HashMap<u16, Channel>,
    /// The client has been sent `connection.blocked`.
    pub blocked: bool,
}

impl Protocol for Connection {
    type Fault = Fault;

    #[inline]
    fn line(&mut self) -> &mut Line<Fault> {
        &mut self.line
    }

    fn frame_length(start: &[u8]) -> usize {
        Frame::length(start)
    }

    fn frames<'a>(&mut self, mut input: &'a [u8]) -> Result<&'a [u8], Fault> {
        while let (start, None) = (input, &self.line.ending)
            && let Some(frame) = Frame::split(&mut input, self.terms.frame_max)?
        {
            if frame.channel == 0 || !matches!(frame.kind, METHOD | HEADER | BODY) {
                self.control(frame)?;
            } else if self.line.holds(frame.channel) || !self.channel_frame(frame, &mut input)? {
                self.line.hold(frame.channel, &start[..frame.payload.len() + FRAME_OVERHEAD]);
            }
        }
        Ok(if self.line.ending.is_none() { input } else { &[] })
    }

    fn resume(&mut self, held: &mut &[u8]) -> Result<bool, Fault> {
        let mut rest = *held;
        let Some(frame) = Frame::split(&mut rest, self.terms.frame_max)? else { return Ok(false) };
        let handled = self.channel_frame(frame, &mut rest)?;
        *held = if handled { rest } else { held };
        Ok(handled)
    }

    #[inline]
    fn output(&mut self, output: Output) {
        self.tell(output);
    }

    fn wind_down(&mut self) {
        let asked = matches!(self.line.ending, Some(Ending::Asked));
        for number in self.channels.keys().copied().collect::<Vec<_>>() {
            let channel = self.channels.get_mut(&number).expect("listed just now");
            // Nobody is left to wait for the end of an alarm.
            if !asked && channel.waiting.take_if(|waiting| matches!(waiting, Waiting::Alarm)).is_some() {
                self.line.drop_held(number);
            }
            if channel.waiting.is_none() && !self.line.holds(number) {
                self.close_channel(number, Waiting::Abandoned);
            }
        }
    }

    fn has_sessions(&self) -> bool {
        !self.channels.is_empty()
    }

    fn heartbeat(&mut self) {
        Frame { kind: HEARTBEAT, channel: 0, payload: &[] }.write(self.line.out.tail());
    }

    fn put_close(&mut self, fault: Option<&Fault>) {
        match fault {
            Some(fault) => fault.put_close(self.line.out.tail(), 0),
            None => self.send(0, Method::ConnectionCloseOk),
        }
    }

    fn complaint(Fault { error, .. }: &Fault) -> Option<String> {
        (error.code != Code::ConnectionForced).then(|| error.to_string())
    }
}

impl Connection {
    pub fn new(client: Client, terms: Terms) -> Self {
        let beat = (terms.heartbeat > 0).then(|| Duration::from_secs(terms.heartbeat.into()));
        // RabbitMQ hangs up after two to three silent heartbeats.
        let line = Line::new(client, Pulse { beat, patience: beat.map(|beat| beat * 3) });
        Self { line, terms, channels: HashMap::default(), blocked: false }
    }

    #[inline]
    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        put_method(self.line.out.tail(), channel, &method);
    }

    /// Frames that belong to no channel.
    fn control(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let error = match frame {
            Frame { kind: HEARTBEAT, channel: 0, payload: [] } => return Ok(()),
            Frame { kind: METHOD, payload, .. } => {
                match decode(payload)? {
                    Method::ConnectionClose { .. } => self.line.end(Ending::Asked),
                    Method::ConnectionUpdateSecret { secret, .. } => self.line.client.renew_login(secret.0.into()),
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
