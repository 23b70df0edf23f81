//! A session: a channel's consumers, unacknowledged deliveries, confirms and transaction.
//!
//! An operation that has a reply ends with [`Output::Completed`], at once or later. Until then the front end must
//! hold back the session's further operations. An error that is returned directly stands in for that output.

mod address;
mod confirms;
mod consume;
mod credit;
mod declare;
mod publish;
mod reply_to;
mod router;
mod settle;
mod target;
mod transaction;
mod unacked;

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

pub use consume::Consume;
pub use declare::Flags;
pub use reply_to::NAME as REPLY_TO;
pub(super) use reply_to::resolve as resolve_reply_address;
pub(super) use router::Router;

use super::Broker;
use super::admin::refused;
use super::client::{Completion, Event, Happening, Output, Purpose, Shared};
use super::reports::ChannelReport;
use crate::error::{Result, refusal};
use crate::ids::{ConsumerId, Name, SessionId};
use crate::queue::Declined;
use crate::shard::protocol::{Answer, Command};
use crate::topology::QueueDef;

/// What a session waits for from shards.
enum Awaited {
    /// Not from a shard: the queue of an address is being made.
    Creation(Box<address::Resumption>),
    Subscribe(u32, Option<Arc<QueueDef>>),
    /// Not from a shard: an exclusive consumer that is in the way may belong to a node that is gone.
    Release(u32, Arc<QueueDef>),
    Cancel(u32),
    Get(u32, Arc<QueueDef>),
    /// With the number of answers still to come.
    Commit(u32),
    Close(u32),
}

#[derive(Default)]
enum Mode {
    #[default]
    Plain,
    Confirm,
    Transaction(Box<transaction::Transaction>),
}

#[derive(Default)]
pub(super) struct State {
    /// It counts as one of its user's channels.
    counted: bool,
    awaited: Option<Awaited>,
    /// A shard did not answer for the commit or close that is awaited.
    unreachable: bool,
    mode: Mode,
    confirms: confirms::Confirms,
    consumers: HashMap<u32, Box<consume::Consumer>>,
    /// The consumers that are subscribed, by their tags.
    tags: HashMap<Name, u32>,
    /// The consumer that stands for the latest `get`.
    getter: Option<u32>,
    unacked: unacked::Unacked,
    prefetch: u16,
    shared_limit: settle::SharedLimit,
    credit: Option<Box<credit::Credit>>,
    last_queue: Option<Name>,
    /// The address of the session's direct reply-to consumer.
    reply_to: Option<Name>,
}

pub struct Session<'a> {
    pub(super) id: SessionId,
    pub(super) state: &'a mut State,
    pub(super) shared: &'a mut Shared,
}

impl Session<'_> {
    /// Counts the session against its user's limit of channels, for which the other nodes have to be asked.
    pub fn open(&mut self) {
        let (id, broker, entry) = (self.id, self.broker().clone(), self.shared.outbox.entry.clone());
        let Some(limit) = broker.topology.current().users.get(&entry.user).and_then(|user| user.limits.channels) else {
            broker.clients.lock().count_channels(&entry, 1, broker.uptime_millis());
            return self.opened();
        };
        tokio::spawn(async move {
            let (user, elsewhere) = (&entry.user, broker.usage_elsewhere(&entry.user, &entry.vhost).await);
            let mut clients = broker.clients.lock();
            entry.mailbox.post(Event(if (clients.usage(user, &entry.vhost) + elsewhere).user_channels < limit {
                clients.count_channels(&entry, 1, broker.uptime_millis());
                Happening::Opened(id)
            } else {
                let text = format!("number of channels opened for user '{user}' has reached the maximum allowed");
                Happening::Completed(id, Err(refusal!(NotAllowed, "{text} user limit of ({limit})")))
            }));
        });
    }

    pub(super) fn opened(&mut self) {
        self.state.counted = true;
        self.complete(Ok(Completion::Done));
    }

    pub(super) fn report(&self) -> ChannelReport {
        let State { mode, prefetch, shared_limit, tags, consumers, confirms, .. } = &*self.state;
        let transaction = if let Mode::Transaction(transaction) = mode { Some(transaction) } else { None };
        ChannelReport {
            number: self.id,
            confirm: matches!(mode, Mode::Confirm),
            transactional: transaction.is_some(),
            prefetch: *prefetch,
            global_prefetch: shared_limit.limit,
            consumers: tags.len(),
            unacknowledged: consumers.values().map(|consumer| consumer.held).sum(),
            unconfirmed: confirms.outstanding(),
            uncommitted_messages: transaction.map_or(0, |open| open.publishes.len()),
            uncommitted_acks: transaction.iter().flat_map(|open| &open.settled).map(|(held, _)| held.count).sum(),
        }
    }

    /// Requeues what the session holds. Completes once its publishes and acknowledgements are durable.
    pub fn close(&mut self) {
        if std::mem::take(&mut self.state.counted) {
            self.broker().clients.lock().count_channels(&self.shared.outbox.entry, -1, self.broker().uptime_millis());
        }
        let mut shards = SmallVec::<[_; 8]>::new();
        for (number, consumer) in std::mem::take(&mut self.state.consumers) {
            self.shared.outbox.entry.activity.lock().consumers.remove(&number);
            self.shared.outbox.command(consumer.target, self.consumer_id(number), Command::Release);
            if !shards.contains(&consumer.target.shard) {
                shards.push(consumer.target.shard);
            }
        }
        self.shared.flush();
        self.state.awaited = Some(Awaited::Close(self.shared.outbox.sync(&shards, Purpose::Session(self.id))));
    }

    /// Returns whether the session is now closed.
    pub(super) fn answered(&mut self, answer: Answer) -> bool {
        self.state.unreachable |=
            answer == Answer::Unavailable && matches!(self.state.awaited, Some(Awaited::Commit(_) | Awaited::Close(_)));
        let result = match self.state.awaited.take() {
            Some(Awaited::Subscribe(number, Some(queue))) if answer != Answer::Done => {
                if answer == Answer::Declined(Declined::InUse) && self.await_release(number) {
                    self.state.awaited = Some(Awaited::Release(number, queue));
                    return false;
                }
                self.end_consumer(number);
                Err(refused(&answer, &queue))
            }
            Some(Awaited::Subscribe(number, _)) => Ok(Completion::ConsumerTag(self.subscribed(number))),
            Some(Awaited::Cancel(number)) => Ok(Completion::ConsumerTag(self.end_consumer(number))),
            Some(Awaited::Commit(1))
                if self.state.confirms.take_failure() | std::mem::take(&mut self.state.unreachable) =>
            {
                Err(refusal!(PreconditionFailed, "partial tx completion"))
            }
            Some(Awaited::Commit(1)) => Ok(Completion::Done),
            Some(Awaited::Close(1)) => {
                self.complete(match self.state.unreachable {
                    true => Err(refusal!(InternalError, "a queue could not be reached to store what the channel sent")),
                    false => Ok(Completion::Done),
                });
                return true;
            }
            mut awaited => {
                if let Some(Awaited::Commit(answers) | Awaited::Close(answers)) = &mut awaited {
                    *answers -= 1;
                }
                self.state.awaited = awaited;
                return false;
            }
        };
        self.complete(result);
        false
    }

    pub(super) fn complete(&mut self, result: Result<Completion>) {
        match self.state.awaited.take() {
            Some(Awaited::Creation(next)) => {
                return result.and_then(|_| self.resume(*next)).unwrap_or_else(|error| self.complete(Err(error)));
            }
            Some(Awaited::Release(number, queue)) => {
                self.state.awaited = Some(Awaited::Subscribe(number, Some(queue)));
                return self.subscribe(number, Purpose::Session(self.id));
            }
            other => self.state.awaited = other,
        }
        if let Ok(Completion::Queue(name, _)) = &result {
            self.state.last_queue = Some(name.clone());
        }
        self.shared.outputs.push_back(Output::Completed(self.id, result));
    }

    fn done(&mut self) -> Result<()> {
        self.complete(Ok(Completion::Done));
        Ok(())
    }

    /// Runs an operation in a task of its own, behind everything that the connection has sent so far.
    pub(super) fn spawn<F>(&mut self, operation: impl FnOnce(Arc<Broker>) -> F) -> Result<()>
    where
        F: Future<Output = Result<Completion>> + Send + 'static,
    {
        self.shared.flush();
        let (id, mailbox, operation) = (self.id, self.shared.outbox.mailbox.clone(), operation(self.broker().clone()));
        tokio::spawn(async move { mailbox.post(Event(Happening::Completed(id, operation.await))) });
        Ok(())
    }

    fn broker(&self) -> &Arc<Broker> {
        &self.shared.outbox.broker
    }

    fn consumer_id(&self, number: u32) -> ConsumerId {
        ConsumerId { client: self.shared.outbox.client, session: self.id, number }
    }
}

/// A name that nobody can guess, as RabbitMQ makes them.
fn generate_name(prefix: &str) -> Name {
    use base64::prelude::*;
    format!("{prefix}-{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>())).into()
}
