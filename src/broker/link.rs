//! This node's line to one shard. It outlives the shard's leaders, and repeats to each what is still unanswered.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::client::{Event, Happening, Purpose};
use crate::ids::{ClientId, Incarnation, ShardId};
use crate::mailbox::Mailbox;
use crate::shard::Port;
use crate::shard::protocol::{Answer, Batch, Body, Call, Command, Reply, Request};

/// How long a shard may leave its requests unanswered before they fail.
const PATIENCE_SECONDS: u32 = 30;

/// Carries requests to a leader. It is called under the link's lock, so it must not block.
pub type Route = Box<dyn Fn(Arc<Request>) + Send>;

#[derive(Default)]
pub(super) enum Waiter {
    #[default]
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Reach {
    /// Requests wait for their answers.
    #[default]
    Hopeful,
    /// Requests fail at once, until a leader is found.
    Lost,
    /// The shard no longer exists.
    Gone,
}

#[derive(Default)]
struct State {
    route: Option<Route>,
    incarnation: Incarnation,
    reach: Reach,
    /// For how many seconds there has been no route, or no answer.
    waited: u32,
    /// Counts routes, so that late replies from an earlier one are dropped.
    attachment: u64,
    last_number: u64,
    unanswered: BTreeMap<u64, Unanswered>,
    /// The clients that consume from this shard, by their counters.
    listeners: HashMap<u64, Arc<Mailbox<Event>>>,
}

impl State {
    fn detach(&mut self) {
        self.attachment += 1;
        if self.route.take().is_some() {
            for Unanswered { request, .. } in self.unanswered.values_mut() {
                if let Body::Batch(batch @ Batch { resent: false, .. }) = &request.body {
                    let body = Body::Batch(Batch { resent: true, ..batch.clone() });
                    *request = Arc::new(Request { number: request.number, body });
                }
            }
        }
    }

    fn number(&mut self, body: Body) -> Arc<Request> {
        self.last_number += 1;
        Arc::new(Request { number: self.last_number, body })
    }

    /// Sends a request if there is a route, and keeps it if it is to be answered.
    fn dispatch(&mut self, request: Arc<Request>, answered: Option<(Option<ClientId>, Waiter)>) {
        if let Some((client, waiter)) = answered {
            self.unanswered.insert(request.number, Unanswered { request: request.clone(), client, waiter });
        }
        if let Some(route) = &self.route {
            route(request);
        }
    }

    /// Tells the waiter that its request has failed. The part of it that ends a consumer or settles a message is
    /// kept for the next leader, which would otherwise wait for that consumer for ever.
    fn fail(&mut self, Unanswered { request, client, waiter }: Unanswered) {
        let gone = self.reach == Reach::Gone;
        let (answer, commands) = match &request.body {
            Body::Batch(batch) => (Answer::Unavailable, batch.commands.clone()),
            Body::Call(Call::Sync(client)) => {
                (if self.take_debt(*client) { Answer::Unavailable } else { Answer::Done }, Vec::new())
            }
            Body::Call(_) if gone => (Answer::NoQueue, Vec::new()),
            Body::Call(Call::Subscribe(queue, consumer, ..)) => {
                (Answer::Unavailable, vec![(*queue, *consumer, Command::Release)])
            }
            Body::Call(Call::Cancel(..)) => {
                self.unanswered.insert(request.number, Unanswered { request, client: None, waiter: Waiter::Nobody });
                return waiter.answer(Answer::Done);
            }
            Body::Call(_) => (Answer::Unavailable, Vec::new()),
        };
        let batch = Batch { commands, ..Batch::default() };
        if batch.has_effects() && !gone {
            // Under a new number, so that a late answer to the old request is not taken for its answer.
            let request = self.number(Body::Batch(batch));
            self.dispatch(request, Some((client, Waiter::Nobody)));
        }
        waiter.answer(answer);
    }

    /// Whether acknowledgements of a client are not stored. It is told so only once.
    fn take_debt(&mut self, client: ClientId) -> bool {
        let owed = self
            .unanswered
            .values_mut()
            .filter_map(|each| each.client.take_if(|own| *own == client).map(|_| &each.request.body));
        let settles =
            |batch: &Batch| batch.commands.iter().any(|(.., command)| matches!(command, Command::Settle { .. }));
        owed.filter(|body| matches!(body, Body::Batch(batch) if settles(batch))).count() > 0
    }

    fn fail_all(&mut self, shard: ShardId) {
        std::mem::take(&mut self.unanswered).into_values().for_each(|unanswered| self.fail(unanswered));
        let gone = self.reach == Reach::Gone;
        self.listeners.values().for_each(|mailbox| mailbox.post(Event(Happening::Unreachable { shard, gone })));
    }
}

pub struct Link {
    shard: ShardId,
    state: Mutex<State>,
}

impl Link {
    pub(super) fn new(shard: ShardId, incarnation: Incarnation) -> Arc<Self> {
        Arc::new(Self { shard, state: State { incarnation, ..State::default() }.into() })
    }

    /// Switches to a leader. `connect` gets the port for its replies, and returns the route to it.
    pub fn attach(self: &Arc<Self>, incarnation: Incarnation, connect: impl FnOnce(Port) -> Route) {
        let mut state = self.state.lock();
        if state.incarnation != incarnation || state.reach == Reach::Gone {
            return;
        }
        state.detach();
        let (link, attachment) = (self.clone(), state.attachment);
        let route = connect(Box::new(move |replies| link.receive(attachment, replies)));
        state.unanswered.values().for_each(|unanswered| route(unanswered.request.clone()));
        state.listeners.values().for_each(|mailbox| mailbox.post(Event(Happening::Reattached(self.shard))));
        state.route = Some(route);
        if std::mem::take(&mut state.reach) == Reach::Lost {
            state.waited = 0;
        }
    }

    pub fn detach(&self) {
        self.state.lock().detach();
    }

    /// Fails what is unanswered. A new incarnation must not repeat it, since the shard could not tell the repeats.
    pub(super) fn start_over(&self, incarnation: Incarnation) {
        let mut state = self.state.lock();
        state.incarnation = incarnation;
        state.detach();
        state.fail_all(self.shard);
    }

    /// Call once a second, and when the shard is `gone` from the topology.
    pub(super) fn check(&self, gone: bool) {
        let mut state = self.state.lock();
        let stuck = state.route.is_none() || !state.unanswered.is_empty();
        state.waited = if stuck { state.waited.saturating_add(1) } else { 0 };
        if gone && state.reach != Reach::Gone {
            state.detach();
            state.reach = Reach::Gone;
            state.fail_all(self.shard);
        } else if state.waited > PATIENCE_SECONDS && state.reach == Reach::Hopeful {
            tracing::warn!(
                "shard {} has not answered for {PATIENCE_SECONDS} s: publishes to its queues are refused",
                self.shard.0
            );
            state.reach = if state.route.is_none() { Reach::Lost } else { Reach::Hopeful };
            state.waited = 0;
            state.fail_all(self.shard);
        }
    }

    pub(super) fn send(&self, client: Option<ClientId>, body: Body, waiter: Waiter) {
        let answered = !matches!(&body, Body::Batch(batch) if !batch.has_effects());
        let mut state = self.state.lock();
        let request = state.number(body);
        if state.reach != Reach::Hopeful {
            let listener = client.and_then(|client| state.listeners.get(&client.counter()));
            let (shard, gone) = (self.shard, state.reach == Reach::Gone);
            if let (Some(mailbox), Body::Batch(batch)) = (listener, &request.body)
                && batch.commands.iter().any(|(.., command)| matches!(command, Command::Get))
            {
                mailbox.post(Event(Happening::Unreachable { shard, gone }));
            }
            return state.fail(Unanswered { request, client, waiter });
        }
        state.dispatch(request, answered.then_some((client, waiter)));
    }

    /// Sends at once, whenever the answer is awaited.
    pub(super) fn call(&self, call: Call) -> impl Future<Output = Answer> + use<> {
        self.ask(Body::Call(call))
    }

    /// Like [`Self::call`], for any request that gets an answer.
    pub(super) fn ask(&self, body: Body) -> impl Future<Output = Answer> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.send(None, body, Waiter::Task(sender));
        async { receiver.await.expect("a link answers every call") }
    }

    pub(super) fn owes(&self, client: ClientId) -> bool {
        self.state.lock().unanswered.values().any(|unanswered| unanswered.client == Some(client))
    }

    pub(super) fn listen(&self, client: ClientId, mailbox: &Arc<Mailbox<Event>>) {
        self.state.lock().listeners.entry(client.counter()).or_insert_with(|| mailbox.clone());
    }

    pub(super) fn forget(&self, client: ClientId) {
        self.state.lock().listeners.remove(&client.counter());
    }

    fn receive(&self, attachment: u64, replies: Vec<Reply>) {
        let mut state = self.state.lock();
        if state.attachment != attachment {
            return;
        }
        state.waited = 0;
        for reply in replies {
            match reply {
                Reply::Answer(number, answer) => {
                    if let Some(unanswered) = state.unanswered.remove(&number) {
                        unanswered.waiter.answer(answer);
                    }
                }
                Reply::Notice(consumer, epoch, notice) => {
                    if let Some(mailbox) = state.listeners.get(&consumer.client.counter()) {
                        mailbox.post(Event(Happening::Notice(consumer, epoch, notice)));
                    }
                }
            }
        }
    }
}
