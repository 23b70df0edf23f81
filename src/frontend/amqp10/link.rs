//! The life of a link after its `attach`: the operations that it waits for, and its end.

use fe2o3_amqp_types::performatives::Detach;

use super::attach::Setup;
use super::connection::Connection;
use super::fault::{Fault, Result, fault};
use super::incoming::Incoming;
use super::management::Request;
use super::outgoing::Outgoing;
use super::session::Wait;
use crate::broker::Completion;
use crate::frontend::line::Ending;
use crate::ids::{Name, SessionId};

/// The number of the link's session in the broker.
pub type LinkId = SessionId;

/// Which way its messages go.
pub enum Role {
    Incoming(Incoming),
    Outgoing(Outgoing),
}

pub enum Phase {
    Attaching(Box<Setup>),
    Attached,
    /// It waits for the queue of a `$queue/` address to be made.
    Reaching,
    Managing(Box<Request>),
    /// It waits for its temporary queue to be deleted, and then closes.
    Deleting(Option<Box<Fault>>),
    Closing(Option<Box<Fault>>),
    /// The broker's session is gone. The handle stays taken until the client has detached too.
    Closed,
}

pub struct Link {
    pub channel: u16,
    pub handle: u32,
    pub role: Role,
    pub phase: Phase,
    /// A queue that was made for the link, and ends with it.
    pub temporary: Option<Name>,
    /// The client's `detach` has come, with this flag `closed`.
    pub detached: Option<bool>,
}

impl Link {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Attached)
    }

    pub fn has_session(&self) -> bool {
        !matches!(self.phase, Phase::Closed)
    }

    pub fn has_backlog(&self) -> bool {
        matches!(&self.role, Role::Outgoing(outgoing) if outgoing.queued > 0)
    }
}

impl Connection {
    /// Holds back the session's frames until the link has [finished](Self::finish).
    pub fn wait_for(&mut self, id: LinkId, phase: Option<Phase>) {
        let link = self.links.get_mut(&id).expect("the caller found the link");
        phase.into_iter().for_each(|phase| link.phase = phase);
        self.sessions.entry(link.channel).and_modify(|session| session.wait = Some(Wait::Link(id)));
    }

    fn finish(&mut self, id: LinkId, channel: u16) {
        let wait =
            self.sessions.get_mut(&channel).and_then(|session| session.wait.take_if(|wait| *wait == Wait::Link(id)));
        self.line.woken.extend(wait.map(|_| channel));
    }

    /// Stops waiting for a completion that will not come.
    pub fn abandon(&mut self, id: LinkId) {
        let link = self.links.get_mut(&id).expect("a link stays while it waits");
        link.phase = Phase::Attached;
        let channel = link.channel;
        self.finish(id, channel);
    }

    pub fn completed(&mut self, id: LinkId, result: crate::error::Result<Completion>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let channel = link.channel;
        match std::mem::replace(&mut link.phase, Phase::Attached) {
            Phase::Attaching(setup) => self.set_up(id, setup, result),
            Phase::Reaching => result.err().into_iter().for_each(|error| self.close_link(id, Some(error.into()))),
            Phase::Managing(request) => self.answer(id, *request, result),
            Phase::Deleting(fault) => self.close_link(id, fault.map(|fault| *fault)),
            Phase::Closing(fault) => self.closed(id, fault.map(|fault| *fault), result.err().map(Fault::from)),
            phase @ (Phase::Attached | Phase::Closed) => link.phase = phase,
        }
        if self.links.get(&id).is_none_or(|link| link.is_open() || !link.has_session()) {
            self.finish(id, channel);
        }
    }

    pub fn detach(&mut self, channel: u16, detach: Detach) -> Result<()> {
        let id = self.sessions[&channel].link(detach.handle.0)?;
        let link = self.links.get_mut(&id).expect("a handle has its link");
        link.detached = Some(detach.closed);
        if link.has_session() {
            self.wait_for(id, None);
            self.close_link(id, None);
        } else {
            self.forget(id);
        }
        Ok(())
    }

    pub fn cancelled(&mut self, id: LinkId) {
        let Some(Link { role: Role::Outgoing(outgoing), .. }) = self.links.get(&id) else { return };
        let (client, queue) = (&self.line.client, &outgoing.queue);
        let fault = match client.broker().topology.current().vhosts.get(client.vhost()) {
            Some(vhost) if vhost.queues.contains_key(queue) => {
                fault!(
                    LinkError::DetachForced,
                    "the consumer of queue '{queue}' was too slow to settle, or lost its right to read"
                )
            }
            _ => fault!(AmqpError::ResourceDeleted, "queue '{queue}' has been deleted"),
        };
        self.close_link(id, Some(fault));
    }

    /// Requeues what the link holds. It is detached once its publishes and settlements are stored.
    pub fn close_link(&mut self, id: LinkId, fault: Option<Fault>) {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.is_open()) else { return };
        match &mut link.role {
            Role::Incoming(incoming) => incoming.drop_upload(&mut self.line.uploads),
            Role::Outgoing(_) => {
                self.sessions.get_mut(&link.channel).into_iter().for_each(|session| session.backlog.forget(id))
            }
        }
        let (mut session, fault) = (self.line.client.session(id), fault.map(Box::new));
        // A queue that cannot be deleted now still ends with the connection.
        if link.temporary.take().is_some_and(|queue| session.delete_queue(&queue, false, false).is_ok()) {
            link.phase = Phase::Deleting(fault);
        } else {
            link.phase = Phase::Closing(fault);
            session.close();
        }
    }

    /// `unstored` says that a queue could not be reached. A plain answer would promise that everything is stored.
    fn closed(&mut self, id: LinkId, fault: Option<Fault>, unstored: Option<Fault>) {
        let link = self.links.get_mut(&id).expect("the caller found the link");
        link.phase = Phase::Closed;
        let (channel, handle, detached) = (link.channel, link.handle, link.detached);
        match self.sessions.get_mut(&channel).and_then(|session| session.ending.as_mut()) {
            Some(ending) => {
                ending.fault = ending.fault.take().or(unstored);
                self.end_if_closed(channel);
            }
            None if detached.is_some() || fault.is_some() => {
                let error = fault.or(unstored).as_ref().map(Fault::encodable);
                self.send(
                    channel,
                    Detach { handle: handle.into(), closed: error.is_some() || detached == Some(true), error },
                );
                detached.into_iter().for_each(|_| self.forget(id));
            }
            None => {
                let asked = matches!(self.line.ending, Some(Ending::Asked));
                unstored.filter(|_| asked).into_iter().for_each(|fault| self.line.fail(fault));
            }
        }
    }

    fn forget(&mut self, id: LinkId) {
        if let Some(link) = self.links.remove(&id) {
            self.sessions.entry(link.channel).and_modify(|session| _ = session.handles.remove(&link.handle));
        }
    }
}
