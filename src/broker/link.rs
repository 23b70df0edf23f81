//! This node's line to one shard. It outlives the shard's leaders, and repeats to each what is still unanswered.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::client::{Event, Happening, Purpose};
use crate::ids::{ClientId, ShardId};
use crate::mailbox::Mailbox;
use crate::shard::Port;
use crate::shard::protocol::{Answer, Body, Call, Reply, Request};

/// Carries requests to a leader. It is called under the link's lock, so it must not block.
pub type Route = Box<dyn Fn(Arc<Request>) + Send>;

pub(super) enum Waiter {
    Nobody,
    Client(Arc<Mailbox<Event>>, Purpose),
    Task(oneshot::Sender<Answer>),
}

impl Waiter {
    fn answer(self, answer: Answer) {
        match self {
            Self::Nobody => {}
            Self::Client(mailbox, purpose) => mailbox.post(Event(Happening::Answer(purpose, answer))),
            Self::Task(sender) => _ = sender.send(answer),
        }
    }
}

struct Unanswered {
    request: Arc<Request>,
    client: Option<ClientId>,
    waiter: Waiter,
}

#[derive(Default)]
struct State {
    route: Option<Route>,
    /// Counts routes, so that late replies from an earlier one are dropped.
    attachment: u64,
    last_number: u64,
    unanswered: BTreeMap<u64, Unanswered>,
    /// The clients that consume from this shard.
    listeners: HashMap<ClientId, Arc<Mailbox<Event>>>,
}

#[derive(Default)]
pub struct Link(Mutex<State>);

impl Link {
    /// Switches to a leader. `connect` gets the port for its replies, and returns the route to it.
    pub fn attach(self: &Arc<Self>, shard: ShardId, connect: impl FnOnce(Port) -> Route) {
        let mut state = self.0.lock();
        state.attachment += 1;
        let (link, attachment) = (self.clone(), state.attachment);
        let route = connect(Box::new(move |replies| link.receive(attachment, replies)));
        state.unanswered.values().for_each(|unanswered| route(unanswered.request.clone()));
        state.listeners.values().for_each(|mailbox| mailbox.post(Event(Happening::Reattached(shard))));
        state.route = Some(route);
    }

    pub fn detach(&self) {
        let mut state = self.0.lock();
        (state.route, state.attachment) = (None, state.attachment + 1);
    }

    pub fn is_attached(&self) -> bool {
        self.0.lock().route.is_some()
    }

    pub(super) fn send(&self, client: Option<ClientId>, body: Body, waiter: Waiter) {
        let answered = !matches!(&body, Body::Batch(batch) if !batch.has_effects());
        let mut state = self.0.lock();
        state.last_number += 1;
        let request = Arc::new(Request { number: state.last_number, body });
        if answered {
            state.unanswered.insert(request.number, Unanswered { request: request.clone(), client, waiter });
        }
        if let Some(route) = &state.route {
            route(request);
        }
    }

    /// Sends at once, whenever the answer is awaited.
    pub(super) fn call(&self, call: Call) -> impl Future<Output = Answer> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.send(None, Body::Call(call), Waiter::Task(sender));
        async { receiver.await.expect("a link answers every call") }
    }

    pub(super) fn owes(&self, client: ClientId) -> bool {
        self.0.lock().unanswered.values().any(|unanswered| unanswered.client == Some(client))
    }

    pub(super) fn listen(&self, client: ClientId, mailbox: &Arc<Mailbox<Event>>) {
        self.0.lock().listeners.entry(client).or_insert_with(|| mailbox.clone());
    }

    pub(super) fn forget(&self, client: ClientId) {
        self.0.lock().listeners.remove(&client);
    }

    fn receive(&self, attachment: u64, replies: Vec<Reply>) {
        let mut state = self.0.lock();
        if state.attachment != attachment {
            return;
        }
        for reply in replies {
            match reply {
                Reply::Answer(number, answer) => {
                    if let Some(unanswered) = state.unanswered.remove(&number) {
                        unanswered.waiter.answer(answer);
                    }
                }
                Reply::Notice(consumer, epoch, notice) => {
                    if let Some(mailbox) = state.listeners.get(&consumer.client) {
                        mailbox.post(Event(Happening::Notice(consumer, epoch, notice)));
                    }
                }
            }
        }
    }
}
