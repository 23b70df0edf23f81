//! AMQP 1.0's sessions: their beginning and end, and the windows that pace their frames.

use fe2o3_amqp_types::performatives::{Begin, End, Flow};
use foldhash::HashMap;

use super::codec::{AMQP, put_frame};
use super::connection::Connection;
use super::fault::{Fault, Result, fault};
use super::link::{LinkId, Role};
use super::outgoing::Backlog;

/// The transfers that a client may send ahead, in a session and on a link. They are renewed as they are read, so
/// this only bounds what an alarm has to hold. The socket paces the rest.
pub const WINDOW: u32 = 4096;
/// Some clients take a larger number for a negative one.
const UNLIMITED: u32 = i32::MAX as u32;

/// Why a session takes no frames for now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Alarm,
    /// For an operation of this link.
    Link(LinkId),
    /// For its links to close.
    End,
}

#[derive(Default)]
pub struct SessionEnding {
    pub fault: Option<Fault>,
    sent: bool,
    received: bool,
}

#[derive(Default)]
pub struct Session {
    pub handles: HashMap<u32, LinkId>,
    pub wait: Option<Wait>,
    pub holds_only_transfers: bool,
    pub ending: Option<Box<SessionEnding>>,
    pub next_incoming: u32,
    /// What is left of the window that the client last heard of.
    pub incoming_window: u32,
    pub backlog: Backlog,
}

/// A link's part of a `flow`.
pub struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub drain: bool,
}

impl Session {
    /// Whether flows and dispositions may overtake the frames that it holds.
    pub fn lets_pass(&self) -> bool {
        self.wait == Some(Wait::Alarm) && self.holds_only_transfers
    }

    #[inline]
    pub fn link(&self, handle: u32) -> Result<LinkId> {
        let unknown = || fault!(SessionError::UnattachedHandle, "no link has the handle {handle}");
        self.handles.get(&handle).copied().ok_or_else(unknown)
    }

    /// Every flow renews the session's window.
    pub fn put_flow(&mut self, out: &mut Vec<u8>, channel: u16, link: Option<LinkFlow>) {
        self.incoming_window = WINDOW;
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: WINDOW,
            next_outgoing_id: self.backlog.next_transfer,
            outgoing_window: UNLIMITED,
            handle: link.as_ref().map(|link| link.handle.into()),
            delivery_count: link.as_ref().map(|link| link.delivery_count),
            link_credit: link.as_ref().map(|link| link.credit),
            available: None,
            drain: link.is_some_and(|link| link.drain),
            echo: false,
            properties: None,
        };
        put_frame(out, AMQP, channel, &flow);
    }
}

impl Connection {
    pub fn begin(&mut self, channel: u16, begin: Begin) -> Result<()> {
        if channel > self.terms.channel_max {
            let max = self.terms.channel_max;
            return Err(fault!(ConnectionError::FramingError, "channel {channel} exceeds channel-max {max}"));
        }
        let mut session =
            Session { next_incoming: begin.next_outgoing_id, incoming_window: WINDOW, ..Session::default() };
        session.backlog.window = begin.incoming_window;
        self.sessions.insert(channel, session);
        let handle_max = self.line.client.broker().settings.channel_max.saturating_sub(1);
        let reply = Begin {
            remote_channel: Some(channel),
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: UNLIMITED,
            handle_max: u32::from(handle_max).into(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        self.send(channel, reply);
        Ok(())
    }

    pub fn flow(&mut self, channel: u16, flow: Flow) -> Result<()> {
        let session = self.sessions.get_mut(&channel).expect("the caller found the session");
        let on_their_way = session.backlog.next_transfer.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        session.backlog.window = flow.incoming_window.saturating_sub(on_their_way);
        match flow.handle.as_ref().map(|handle| session.link(handle.0)).transpose()? {
            None if flow.echo => session.put_flow(self.line.out.tail(), channel, None),
            None => {}
            Some(id) => match self.links.get_mut(&id).map(|link| (link.handle, link.is_open(), &mut link.role)) {
                Some((_, true, Role::Outgoing(_))) => self.credit(id, &flow),
                Some((handle, true, Role::Incoming(incoming))) if flow.echo => {
                    session.put_flow(self.line.out.tail(), channel, Some(incoming.renew(handle)));
                }
                _ => {}
            },
        }
        self.pump(channel);
        Ok(())
    }

    /// With a fault it is our doing, and without one the client's.
    pub fn end_session(&mut self, channel: u16, fault: Option<Fault>) {
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        let ending = session.ending.get_or_insert_default();
        ending.received |= fault.is_none();
        ending.fault = ending.fault.take().or(fault);
        session.wait = Some(Wait::End);
        self.close_links(channel);
        self.end_if_closed(channel);
    }

    pub fn close_links(&mut self, channel: u16) {
        let links = self.sessions.get(&channel).into_iter().flat_map(|session| session.handles.values());
        links.copied().collect::<Vec<_>>().into_iter().for_each(|id| self.close_link(id, None));
    }

    /// Sends `end` once the last link has closed, so that it tells the client that everything is stored.
    pub fn end_if_closed(&mut self, channel: u16) {
        let Some(Session { handles, ending: Some(ending), wait, .. }) = self.sessions.get_mut(&channel) else { return };
        if handles.values().any(|id| self.links[id].has_session()) {
            return;
        }
        std::mem::take(handles).into_values().for_each(|id| _ = self.links.remove(&id));
        if !std::mem::replace(&mut ending.sent, true) {
            put_frame(self.line.out.tail(), AMQP, channel, &End { error: ending.fault.as_ref().map(Fault::encodable) });
        }
        *wait = None;
        self.line.woken.push(channel);
        if ending.received {
            self.sessions.remove(&channel);
        }
    }
}
