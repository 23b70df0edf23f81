//! An open connection: it gives each frame to its session, and each of the broker's outputs to its link.

use fe2o3_amqp_types::definitions::ConnectionError;
use fe2o3_amqp_types::performatives::Close;
use foldhash::HashMap;
use serde::Serialize;

use super::codec::*;
use super::fault::{Result, fault};
use super::link::{Link, LinkId};
use super::session::{Session, Wait};
use crate::broker::{Alarm, Client, Completion, Output};
use crate::frontend::line::{Ending, Line, Protocol, Pulse};

#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// Of the frames that the client takes.
    pub frame_max: usize,
    pub channel_max: u16,
}

pub struct Connection {
    pub line: Line<Fault>,
    pub terms: Terms,
    /// By channel. Ours has the same number as the client's, and so does each handle.
    pub sessions: HashMap<u16, Session>,
    pub links: HashMap<LinkId, Link>,
    pub last_link: LinkId,
    /// The management links that wait for a new token to be checked.
    pub renewing: Vec<LinkId>,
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

    fn frames<'a>(&mut self, mut input: &'a [u8]) -> Result<&'a [u8]> {
        let frame_max = self.line.client.broker().settings.frame_max as usize;
        while let (start, None) = (input, &self.line.ending)
            && let Some(frame) = Frame::split(&mut input, frame_max)?
        {
            let (channel, kind) = (frame.channel, frame.performative.descriptor());
            let handled = match kind {
                _ if frame.kind != AMQP => {
                    return Err(fault!(ConnectionError::FramingError, "a frame of type {}", frame.kind));
                }
                None if frame.performative.is_null() => true,
                Some(CLOSE) => {
                    self.line.end(Ending::Asked);
                    true
                }
                _ if !self.line.holds(channel) => self.session_frame(frame)?,
                // Consumers go on while an alarm holds up the publishers of their session.
                Some(FLOW | DISPOSITION) if self.sessions.get(&channel).is_some_and(Session::lets_pass) => {
                    self.session_frame(frame)?
                }
                _ => false,
            };
            if !handled {
                if let Some(session) = self.sessions.get_mut(&channel) {
                    session.holds_only_transfers =
                        kind == Some(TRANSFER) && (session.holds_only_transfers || !self.line.holds(channel));
                }
                self.line.hold(channel, &start[..start.len() - input.len()]);
            }
        }
        Ok(if self.line.ending.is_none() { input } else { &[] })
    }

    fn resume(&mut self, held: &mut &[u8]) -> Result<bool> {
        let mut rest = *held;
        let Some(frame) = Frame::split(&mut rest, usize::MAX)? else { return Ok(false) };
        let handled = self.session_frame(frame)?;
        *held = if handled { rest } else { held };
        Ok(handled)
    }

    fn output(&mut self, output: Output) {
        match output {
            Output::Deliver { session: id, first_tag, delivery, .. } => self.deliver(id, first_tag, delivery),
            Output::Drained(id) => self.drained(id),
            Output::Return(id, _) => self.unroutable(id),
            Output::Confirm { session: id, count, stored, .. } => self.confirm(id, count, stored),
            Output::Cancelled(id, _) => self.cancelled(id),
            Output::Completed(id, result) => self.completed(id, result),
            Output::Close(error) => self.line.fail(error),
            Output::LoginRenewed => {
                std::mem::take(&mut self.renewing).into_iter().for_each(|id| self.completed(id, Ok(Completion::Done)));
            }
            // Publishers notice that they get no more credit.
            Output::Blocked(_) => {}
            Output::Retained(_) => {}
            Output::Unblocked => {
                for (channel, session) in &mut self.sessions {
                    self.line.woken.extend(session.wait.take_if(|wait| *wait == Wait::Alarm).map(|_| *channel));
                }
            }
        }
    }

    fn wind_down(&mut self) {
        // A refused token fails the connection, and gets no other answer.
        if self.line.has_failed() {
            std::mem::take(&mut self.renewing).into_iter().for_each(|id| self.abandon(id));
        }
        let asked = matches!(self.line.ending, Some(Ending::Asked));
        for channel in self.sessions.keys().copied().collect::<Vec<_>>() {
            let session = self.sessions.get_mut(&channel).expect("listed just now");
            // Nobody is left to wait for the end of an alarm.
            if !asked && session.wait.take_if(|wait| *wait == Wait::Alarm).is_some() {
                self.line.drop_held(channel);
            }
            if session.wait.is_none() && !self.line.holds(channel) {
                self.close_links(channel);
            }
        }
        self.carry_out();
    }

    fn has_sessions(&self) -> bool {
        self.links.values().any(Link::has_session)
    }

    fn heartbeat(&mut self) {
        begin_frame(self.line.out.tail(), AMQP, 0);
    }

    fn put_close(&mut self, fault: Option<&Fault>) {
        self.send(0, Close { error: fault.map(Fault::encodable) });
    }

    fn complaint(fault: &Fault) -> Option<String> {
        (!fault.is(ConnectionError::ConnectionForced)).then(|| fault.text.clone())
    }

    fn sent(&mut self) {
        self.line.client.sent(|id| self.links.get(&id).is_none_or(|link| !link.has_backlog()));
    }
}

impl Connection {
    pub fn new(client: Client, pulse: Pulse, terms: Terms) -> Self {
        let (sessions, links) = Default::default();
        Self { line: Line::new(client, pulse), terms, sessions, links, last_link: 0, renewing: Vec::new() }
    }

    pub fn send(&mut self, channel: u16, performative: impl Serialize) {
        put_frame(self.line.out.tail(), AMQP, channel, &performative);
    }

    /// Returns false if the frame has to wait.
    #[inline]
    fn session_frame(&mut self, frame: Frame<'_>) -> Result<bool> {
        let (channel, kind) = (frame.channel, frame.performative.descriptor());
        let Some(session) = self.sessions.get_mut(&channel) else {
            return match kind {
                Some(BEGIN) => self.begin(channel, frame.decode()?).map(|()| true),
                _ => Err(fault!(AmqpError::IllegalState, "expected begin on channel {channel}")),
            };
        };
        let passes = matches!(kind, Some(FLOW | DISPOSITION));
        if session.wait.is_some_and(|wait| wait != Wait::Alarm || !passes) {
            return Ok(false);
        }
        match (kind, self.line.client.broker().alarm()) {
            (Some(END), _) => self.end_session(channel, None),
            // What crossed our own end.
            _ if session.ending.is_some() => {}
            (Some(TRANSFER), alarm) => {
                return self.transfer(channel, Transfer::read(frame.performative)?, frame.payload, alarm);
            }
            (Some(DISPOSITION), _) => self.disposition(channel, Disposition::read(frame.performative)?)?,
            (Some(FLOW), _) => self.flow(channel, frame.decode()?)?,
            (Some(ATTACH), Some(Alarm::CutOff)) => {
                session.wait = Some(Wait::Alarm);
                return Ok(false);
            }
            (Some(ATTACH), _) => self.attach(channel, frame.decode()?)?,
            (Some(DETACH), _) => self.detach(channel, frame.decode()?)?,
            _ => return Err(fault!(AmqpError::IllegalState, "unexpected frame in the session on channel {channel}")),
        }
        self.carry_out();
        Ok(true)
    }
}
