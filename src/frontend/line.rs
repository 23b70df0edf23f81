//! What an open connection of any protocol has and does. It is synchronous: bytes and broker events go in, and
//! bytes come out. The [driver](super::driver) owns the socket and the timer.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use foldhash::HashMap;

use super::output::OutputBuffer;
use super::uploads::Uploads;
use crate::broker::{Client, Event, Output, Traffic};
use crate::error::Error;

/// The frames that may wait behind channels' operations, before the connection stops reading.
const MAX_HELD_BYTES: usize = 1 << 20;
/// The replies that may wait for a client that does not read them. Deliveries have their own bound.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// Each new consumer brings a window of its own, so the sum has a bound too.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// How the two ends learn that the other is there.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pulse {
    /// The longest that the client may be left without a frame.
    pub beat: Option<Duration>,
    /// The silence after which the client is given up.
    pub patience: Option<Duration>,
}

#[derive(Debug)]
pub enum Ending<F> {
    /// The client asked to close. What it sent before that still takes effect.
    Asked,
    /// The socket closed. What had arrived still takes effect.
    Gone,
    Failed(Box<F>),
}

pub struct Line<F> {
    pub client: Client,
    pub pulse: Pulse,
    pub out: OutputBuffer,
    pub uploads: Uploads,
    pub ending: Option<Ending<F>>,
    /// The part of `out` that deliveries added.
    pub delivered_bytes: usize,
    /// Channels that have stopped waiting, and may have frames held.
    pub woken: Vec<u16>,
    /// The start of a frame.
    partial: Vec<u8>,
    /// Frames for channels that are waiting. Other channels go on meanwhile.
    held: HashMap<u16, BytesMut>,
    held_bytes: usize,
}

impl<F> Line<F> {
    pub fn new(client: Client, pulse: Pulse) -> Self {
        Self {
            client,
            pulse,
            out: OutputBuffer::default(),
            uploads: Uploads::default(),
            ending: None,
            delivered_bytes: 0,
            woken: Vec::new(),
            partial: Vec::new(),
            held: HashMap::default(),
            held_bytes: 0,
        }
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

    pub fn has_failed(&self) -> bool {
        matches!(self.ending, Some(Ending::Failed(_)))
    }

    pub fn end(&mut self, ending: Ending<F>) {
        if !self.has_failed() {
            self.ending = Some(ending);
        }
    }

    pub fn fail(&mut self, fault: impl Into<F>) {
        self.end(Ending::Failed(Box::new(fault.into())));
    }

    #[inline]
    pub fn holds(&self, channel: u16) -> bool {
        !self.held.is_empty() && self.held.contains_key(&channel)
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Keeps a whole frame for [`Protocol::resume`].
    pub fn hold(&mut self, channel: u16, frame: &[u8]) {
        self.held_bytes += frame.len();
        self.held.entry(channel).or_default().extend_from_slice(frame);
    }

    pub fn drop_held(&mut self, channel: u16) {
        self.held_bytes -= self.held.remove(&channel).map_or(0, |frames| frames.len());
    }
}

pub trait Protocol {
    /// Why a connection failed, with all that the protocol tells the client.
    type Fault: From<Error>;

    fn line(&mut self) -> &mut Line<Self::Fault>;

    /// The whole length of the frame that `start` begins, or the least that it takes to tell.
    fn frame_length(start: &[u8]) -> usize;

    /// Handles or holds every whole frame, and returns what is left. It refuses a frame that is too long as soon as
    /// it sees the length.
    fn frames<'a>(&mut self, input: &'a [u8]) -> Result<&'a [u8], Self::Fault>;

    /// Handles the first of the frames that a channel has held, and takes it off, unless it has to wait longer.
    fn resume(&mut self, held: &mut &[u8]) -> Result<bool, Self::Fault>;

    /// Turns one of the broker's outputs into frames.
    fn output(&mut self, output: Output);

    /// The broker has no more outputs for now.
    fn carried_out(&mut self) {}

    /// Closes whatever has nothing left to do, once the connection is ending.
    fn wind_down(&mut self);

    /// Whether a session of the broker is still open.
    fn has_sessions(&self) -> bool;

    fn heartbeat(&mut self);

    /// What to tell a client that has been silent for too long, if anything.
    fn give_up(&mut self) -> Option<Self::Fault> {
        None
    }

    /// Writes the frame that closes the connection: after a fault, or at the client's wish.
    fn put_close(&mut self, fault: Option<&Self::Fault>);

    /// What the log should say of a fault.
    fn complaint(fault: &Self::Fault) -> Option<String>;

    /// The socket has taken everything.
    fn sent(&mut self) {
        self.line().client.sent(|_| true);
    }

    #[inline]
    fn carry_out(&mut self) {
        while let Some(output) = self.line().client.next_output() {
            self.output(output);
        }
        self.carried_out();
    }

    /// Takes what one read of the socket brought.
    fn read(&mut self, mut input: &[u8]) {
        let line = self.line();
        if line.ending.is_some() {
            return;
        }
        line.client.count(Traffic::Received, input.len());
        line.client.broker().check_lease();
        if input.len() > 4096 {
            line.client.expect(input.len());
        }
        let mut read = || {
            while !self.line().partial.is_empty() && !input.is_empty() {
                let mut partial = std::mem::take(&mut self.line().partial);
                let missing = Self::frame_length(&partial) - partial.len();
                partial.extend_from_slice(input.split_off(..missing.min(input.len())).unwrap_or_default());
                if !self.frames(&partial)?.is_empty() {
                    self.line().partial = partial;
                }
            }
            let rest = self.frames(input)?;
            if !rest.is_empty() {
                self.line().partial.reserve_exact(Self::frame_length(rest).min(128 << 10));
                self.line().partial.extend_from_slice(rest);
            }
            Ok::<_, Self::Fault>(())
        };
        if let Err(fault) = read() {
            self.line().fail(fault);
        }
        self.end_turn();
    }

    fn receive(&mut self, events: Vec<Event>) {
        for event in events {
            self.line().client.receive(event);
            self.carry_out();
        }
        self.end_turn();
    }

    fn end_turn(&mut self) {
        while !self.line().is_congested()
            && let Some(channel) = self.line().woken.pop()
        {
            let Some(mut held) = self.line().held.remove(&channel) else { continue };
            let (mut rest, mut going) = (&held[..], true);
            while going && !rest.is_empty() && !self.line().has_failed() && !self.line().is_congested() {
                going = self.resume(&mut rest).map_err(|fault| self.line().fail(fault)) == Ok(true);
            }
            let (line, done) = (self.line(), held.len() - rest.len());
            line.held_bytes -= done;
            held.advance(done);
            if !held.is_empty() {
                line.held.insert(channel, held);
                line.woken.extend(line.is_congested().then_some(channel));
            }
        }
        if self.line().has_failed() {
            self.line().held.clear();
        }
        if self.line().ending.is_some() {
            self.wind_down();
        }
        self.line().client.flush();
    }
}
