//! A connection, as the broker sees it.
//!
//! A front end works in turns: it passes on the [`Event`]s from the mailbox and what the client sent, carries
//! out the [`Output`]s, and ends with [`Client::flush`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::clients::{Entry, Traffic};
use super::device::{RetainedPage, Tenure};
use super::fence::Fence;
use super::outbox::Outbox;
use super::reports::ChannelReport;
use super::session::{Router, Session, State};
use super::{Alarm, Broker, Principal};
use crate::error::{Error, Result, refusal};
use crate::ids::{ClientId, ConsumerId, Incarnation, Name, SessionId, ShardId};
use crate::message::Chunk;
use crate::queue::{Delivery, Flow, Notice, Status};
use crate::shard::protocol::{Answer, Epoch};
use crate::topology::{Command, Target};

/// Something for [`Client::receive`].
pub struct Event(pub(super) Happening);

pub(super) enum Happening {
    Answer(Purpose, Answer),
    Notice(ConsumerId, Epoch, Notice),
    /// The shard has a new leader, which knows nothing of this client's consumers.
    Reattached(ShardId),
    /// The shard has not been reached for too long, or is gone for good.
    Unreachable {
        shard: ShardId,
        gone: bool,
    },
    /// The cluster gave the node up for dead, and it has registered again.
    Reincarnated(Incarnation),
    Completed(SessionId, Result<Completion>),
    Told(Output),
    RightsChanged,
    LoginRenewed(Principal),
    /// The user's limit has room for the channel, which is now counted.
    Opened(SessionId),
    Inspected(oneshot::Sender<Vec<ChannelReport>>),
}

impl Event {
    pub(super) fn close(error: Error) -> Self {
        Self(Happening::Told(Output::Close(error)))
    }
}

/// What an answer from a shard is for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Flight(u64, ShardId),
    /// The operation that the session is waiting for.
    Session(SessionId),
    Resubscribe(ConsumerId),
    /// The consumer may no longer read its queue.
    Revoke(ConsumerId),
}

/// What the front end must tell the client.
#[derive(Debug)]
pub enum Output {
    /// The messages take consecutive delivery tags.
    Deliver {
        session: SessionId,
        consumer: Name,
        first_tag: u64,
        delivery: Delivery,
    },
    /// A mandatory message went nowhere.
    Return(SessionId, Chunk),
    /// The outcome of the last `count` publishes up to `tag`.
    Confirm {
        session: SessionId,
        tag: u64,
        count: u64,
        stored: bool,
    },
    Cancelled(SessionId, Name),
    /// The session's latest [credit](Session::credit) has been drained.
    Drained(SessionId),
    Completed(SessionId, Result<Completion>),
    Close(Error),
    /// An alarm holds up what the client has published.
    Blocked(Alarm),
    /// An alarm is over.
    Unblocked,
    LoginRenewed,
    Retained(RetainedPage),
}

/// The result of an operation. A session runs one at a time.
#[derive(Debug)]
pub enum Completion {
    Done,
    Queue(Name, Status),
    Messages(u64),
    ConsumerTag(Name),
    Got(Option<(u64, Delivery)>),
}

/// What the sessions of a connection share.
pub(super) struct Shared {
    pub principal: Principal,
    pub vhost: Name,
    pub outbox: Outbox,
    /// Like the outbox's batch, it lasts for one turn.
    pub router: Option<Box<Router>>,
    pub outputs: VecDeque<Output>,
    pub last_consumer: u32,
    /// Where its delayed messages go: always to one queue, so that equal delays keep their order.
    pub delays: Option<Target>,
    /// The connection has had something that only one may hold, which ends with the node's incarnation.
    pub has_claims: bool,
    /// Window to give back to consumers, once the socket has taken what they were sent.
    pub unsent: Vec<(Target, ConsumerId, u32)>,
    /// Of its MQTT client id.
    pub tenure: Option<Box<Tenure>>,
}

impl Shared {
    pub fn flush(&mut self) {
        self.router = None;
        self.outbox.flush();
    }
}

pub struct Client {
    pub(super) shared: Shared,
    sessions: HashMap<SessionId, Box<State>>,
    fence: Fence,
    /// These tasks wait for the token to expire, and check the next secret. Dropping one ends it.
    expiry: Option<JoinSet<()>>,
    renewal: Option<JoinSet<()>>,
}

impl Client {
    pub(super) fn new(broker: Arc<Broker>, principal: Principal, entry: Arc<Entry>) -> Self {
        let (vhost, outbox) = (entry.vhost.clone(), Outbox::new(broker, entry));
        let shared = Shared {
            principal,
            vhost,
            outbox,
            router: None,
            outputs: VecDeque::new(),
            last_consumer: 0,
            delays: None,
            has_claims: false,
            unsent: Vec::new(),
            tenure: None,
        };
        let mut client =
            Self { shared, sessions: HashMap::default(), fence: Fence::default(), expiry: None, renewal: None };
        client.await_expiry();
        client
    }

    fn await_expiry(&mut self) {
        let Some(expires) = self.shared.principal.token.as_ref().map(|token| token.expires) else { return };
        let mailbox = self.shared.outbox.mailbox.clone();
        self.expiry.insert(JoinSet::new()).spawn(async move {
            // In steps, since the wall clock may be set meanwhile.
            while let Ok(left) = expires.duration_since(SystemTime::now()) {
                tokio::time::sleep(left.min(Duration::from_secs(60))).await;
            }
            mailbox.post(Event::close(refusal!(ConnectionForced, "credential expired")));
        });
    }

    /// Goes on under a new token or password. It ends with [`Output::LoginRenewed`], or the connection is closed.
    pub fn renew_login(&mut self, secret: Vec<u8>) {
        let (broker, old, entry) =
            (self.broker().clone(), self.shared.principal.clone(), self.shared.outbox.entry.clone());
        self.renewal.insert(JoinSet::new()).spawn(async move {
            if let Some(contact) = &entry.contact {
                let renewed = broker.renew_login(&old, &secret, contact).await;
                entry.mailbox.post(renewed.map_or_else(Event::close, |new| Event(Happening::LoginRenewed(new))));
            }
        });
    }

    /// Says how many bytes the socket has brought or taken.
    #[inline]
    pub fn count(&mut self, direction: Traffic, bytes: usize) {
        self.shared.outbox.count(direction, bytes as u64);
    }

    fn each_session(&mut self, mut visit: impl FnMut(Session<'_>)) {
        self.sessions.iter_mut().for_each(|(&id, state)| visit(Session { id, state, shared: &mut self.shared }));
    }

    #[inline]
    pub fn broker(&self) -> &Arc<Broker> {
        &self.shared.outbox.broker
    }

    pub fn vhost(&self) -> &str {
        &self.shared.vhost
    }

    /// Opens the session, if it is not open. It lasts until its [`Session::close`] completes.
    #[inline]
    pub fn session(&mut self, id: SessionId) -> Session<'_> {
        Session { id, state: self.sessions.entry(id).or_default(), shared: &mut self.shared }
    }

    fn existing(&mut self, id: SessionId) -> Option<Session<'_>> {
        Some(Session { id, state: self.sessions.get_mut(&id)?, shared: &mut self.shared })
    }

    pub fn poll_events(&mut self, context: &mut Context<'_>) -> Poll<Vec<Event>> {
        if !self.shared.has_claims {
            return self.shared.outbox.mailbox.poll_take(context);
        }
        let leased = self.broker().check_lease();
        let events = match self.shared.outbox.mailbox.poll_take(context) {
            Poll::Ready(events) => events,
            Poll::Pending if leased && self.fence.withholds() => Vec::new(),
            Poll::Pending => return Poll::Pending,
        };
        Poll::Ready(self.fence.pass(events, leased))
    }

    pub fn receive(&mut self, Event(happening): Event) {
        match happening {
            Happening::Answer(Purpose::Flight(number, shard), answer) => {
                let Some(flight) = self.shared.outbox.land(number, shard, answer) else { return };
                for id in flight.sessions {
                    if let Some(mut session) = self.existing(id) {
                        session.landed(number, &flight.refused);
                    }
                }
            }
            Happening::Answer(Purpose::Session(id), answer) => {
                if self.existing(id).is_some_and(|mut session| session.answered(answer)) {
                    self.sessions.remove(&id);
                }
            }
            Happening::Answer(Purpose::Resubscribe(consumer), Answer::Done | Answer::Unavailable) => {
                self.existing(consumer.session).into_iter().for_each(|mut session| session.resubscribed());
            }
            Happening::Answer(Purpose::Resubscribe(consumer) | Purpose::Revoke(consumer), _) => {
                self.receive(Event(Happening::Notice(consumer, 0, Notice::Cancelled)));
            }
            Happening::Notice(consumer, epoch, notice) => {
                if let Some(mut session) = self.existing(consumer.session) {
                    session.notified(consumer.number, epoch, notice);
                }
            }
            Happening::Reattached(shard) => self.each_session(|mut session| session.reattached(shard)),
            Happening::Unreachable { shard, gone } => self.each_session(|mut session| session.unreachable(shard, gone)),
            Happening::RightsChanged => self.each_session(|mut session| session.revoke_consumers()),
            Happening::LoginRenewed(principal) => {
                self.shared.flush();
                self.shared.principal = principal;
                self.await_expiry();
                self.receive(Event(Happening::RightsChanged));
                self.shared.outputs.push_back(Output::LoginRenewed);
            }
            Happening::Opened(id) => self.session(id).opened(),
            Happening::Inspected(reply) => {
                let mut reports = Vec::new();
                self.each_session(|session| reports.push(session.report()));
                _ = reply.send(reports);
            }
            Happening::Reincarnated(_) if self.shared.has_claims => {
                self.receive(Event::close(refusal!(
                    ConnectionForced,
                    "this node was cut off from its cluster, and lost its claims"
                )));
            }
            Happening::Reincarnated(incarnation) => {
                self.shared.flush();
                self.shared.outbox.client = ClientId::new(incarnation, self.shared.outbox.client.counter());
            }
            Happening::Completed(id, result) => {
                // Later publishes must obey what the operation did to the topology.
                self.shared.flush();
                if let Some(mut session) = self.existing(id) {
                    session.complete(result);
                }
            }
            Happening::Told(Output::Blocked(_)) if self.shared.outbox.is_idle() => {}
            Happening::Told(output) => self.shared.outputs.push_back(output),
        }
    }

    #[inline]
    pub fn next_output(&mut self) -> Option<Output> {
        self.shared.outputs.pop_front()
    }

    /// Says that about this many bytes of publishes may follow in this turn.
    pub fn expect(&mut self, bytes: usize) {
        self.shared.outbox.gathered().packer.expected = bytes;
    }

    /// Sends what the turn gathered. It must come between two reads of the socket, so that what is read later is
    /// routed by a topology that is at least as new.
    pub fn flush(&mut self) {
        self.shared.flush();
        self.shared.outputs.shrink_to_fit();
    }

    /// Says that the socket has taken every delivery so far of these sessions.
    pub fn sent(&mut self, whose: impl Fn(SessionId) -> bool) {
        for (target, consumer, bytes) in self.shared.unsent.extract_if(.., |each| whose(each.1.session)) {
            self.shared.outbox.flow(target, consumer, Flow::Sent(bytes));
        }
    }

    /// Whether more publishes may be read.
    pub fn has_credit(&self) -> bool {
        self.shared.outbox.has_credit()
    }

    /// Deletes the connection's exclusive queues, and gives up its client id. Its sessions must be closed.
    pub fn close(&mut self) -> impl Future<Output = ()> + use<> {
        let (broker, id) = (self.broker().clone(), self.shared.outbox.client);
        let tenure = self.shared.tenure.take();
        async move {
            let queues: Vec<_> = broker.topology.current().queues_owned_by(id).collect();
            while broker.change(Command::DeleteQueues(queues.clone())).await.is_err() {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
            if let Some(tenure) = tenure {
                tenure.release().await;
            }
        }
    }
}
