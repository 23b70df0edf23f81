//! SUBSCRIBE and UNSUBSCRIBE. Each is a request of several steps, which are operations of the broker.

use std::collections::{BTreeMap, VecDeque};

use mqtt_proto::v5::{RetainHandling, Subscribe, Unsubscribe, UserProperty};

use super::codec::{Fault, SUBACK, UNSUBACK, code};
use super::connection::{Connection, OWN, RECEIVE_MAXIMUM, Waiting};
use super::subscriptions::{BY_TOPIC, GROUP};
use crate::broker::{Completion, Consume, Source, Subscription};
use crate::error::{Code, Error, Result, refusal, refuse};
use crate::ids::{Name, SessionId};
use crate::message::{Table, TableBuilder};

const MAX_SUBSCRIPTIONS: usize = 10_000;
const MAX_FEEDS: usize = 100;
/// What one member may hold of the messages that it shares with others.
const SHARED_PREFETCH: u16 = 100;
const MAX_ARGUMENT_BYTES: usize = 4096;
const TAG: &str = "mqtt";

#[derive(Clone, Copy)]
enum Step {
    Cancel(SessionId),
    /// With a place among the codes, a failure concerns only that filter.
    Consume(SessionId, Option<usize>),
    Change,
}

#[derive(Default)]
pub struct Request {
    /// The first byte and the packet id. A session that is resumed gets no answer.
    answer: Option<(u8, u16)>,
    codes: Vec<u8>,
    reason: Option<String>,
    steps: VecDeque<Step>,
    removed: Vec<Name>,
    added: Vec<Subscription>,
    greeted: Vec<Name>,
}

impl Request {
    fn refuse(&mut self, place: usize, Error { code, text }: Error) {
        self.codes[place] = match code {
            Code::AccessRefused => code::NOT_AUTHORIZED,
            Code::SyntaxError => code::FILTER_INVALID,
            Code::ResourceError => code::QUOTA_EXCEEDED,
            Code::PreconditionFailed if text.ends_with("is reached") => code::QUOTA_EXCEEDED,
            _ => code::REFUSED,
        };
        self.reason.get_or_insert(text);
    }
}

/// What the user properties of a SUBSCRIBE ask of the consumers of its `$queue/` filters.
struct Wishes<'a> {
    /// FluxMQ's group, whose members settle by publishing.
    group: Option<&'a str>,
    /// Those that begin with `x-`, as in AMQP.
    arguments: Table,
}

impl<'a> Wishes<'a> {
    fn read(properties: &'a [UserProperty]) -> Result<Self> {
        let group = properties.iter().find(|each| &*each.name == "consumer-group").map(|each| &*each.value);
        let group = group.filter(|name| !name.is_empty());
        let is_argument = |name: &str| name.starts_with("x-") && name.len() <= 255 && name != BY_TOPIC;
        let others = properties.iter().filter(|each| is_argument(&each.name));
        let table = group.into_iter().fold(TableBuilder::default(), |table, name| table.string(BY_TOPIC, name));
        let arguments = others.fold(table, |table, each| table.string(&each.name, &*each.value)).finish();
        if arguments.view().entries().len() > MAX_ARGUMENT_BYTES {
            refuse!(PreconditionFailed, "the user properties exceed {MAX_ARGUMENT_BYTES} bytes");
        }
        Ok(Self { group, arguments })
    }
}

impl Connection {
    fn arguments(&mut self, filter: &str, Wishes { group, arguments }: &Wishes<'_>) -> Table {
        if !self.line.client.session(OWN).has_groups(filter) {
            return arguments.clone();
        }
        let (named, id) = (group.or_else(|| arguments.get(GROUP)?.as_str()), &*self.terms.client_id);
        let by_id = id.split('-').next().filter(|start| !self.dialect.is_v5 && !start.is_empty()).unwrap_or(id);
        arguments.view().without(&[GROUP]).string(GROUP, named.unwrap_or(by_id)).finish()
    }

    pub fn subscribe(&mut self, Subscribe { pid, properties, topics }: Subscribe) -> Result<(), Fault> {
        let identifier = properties.subscription_id.map(|id| id.value());
        if identifier == Some(0) || topics.iter().any(|(filter, options)| filter.is_shared() && options.no_local) {
            return Err(Fault::protocol("a subscription has the identifier 0, or is shared and has No Local"));
        }
        // A message that others may take cannot come again under its packet id, so it is never exactly once.
        let granted = |filter: &str, asked: u8| if let Source::Own = Source::of(filter) { asked } else { asked.min(1) };
        let codes = topics.iter().map(|(filter, options)| granted(filter, options.max_qos as u8)).collect();
        let mut request = Request { answer: Some((SUBACK, pid.value())), codes, ..Request::default() };
        let wishes = Wishes::read(&properties.user_properties);
        // Of two for one filter, the later counts.
        let last: BTreeMap<&str, usize> =
            topics.iter().enumerate().map(|(place, (filter, _))| (&**filter, place)).collect();
        for (&filter, &place) in &last {
            let options = topics[place].1;
            let new = Subscription {
                filter: filter.into(),
                qos: granted(filter, options.max_qos as u8),
                no_local: options.no_local,
                retain_as_published: options.retain_as_published,
                identifier,
                arguments: Table::default(),
            };
            if let Err(error) = self.plan(&mut request, place, new, options.retain_handling, &wishes) {
                request.refuse(place, error);
            }
        }
        for (place, (filter, _)) in topics.iter().enumerate() {
            request.codes[place] = request.codes[last[&**filter]];
        }
        self.begin(request)
    }

    fn plan(
        &mut self,
        request: &mut Request,
        place: usize,
        mut new: Subscription,
        retained: RetainHandling,
        wishes: &Result<Wishes<'_>>,
    ) -> Result<()> {
        let filter = new.filter.clone();
        let source = Source::of(&filter);
        if source == Source::Own {
            let old = self.subscriptions.own(&filter);
            if old.is_none() && self.subscriptions.count_own() + request.added.len() >= MAX_SUBSCRIPTIONS {
                return Err(refusal!(ResourceError, "a session may have {MAX_SUBSCRIPTIONS} subscriptions"));
            }
            self.line.client.session(OWN).check_filter(&filter)?;
            if retained == RetainHandling::SendAtSubscribe || retained != RetainHandling::DoNotSend && old.is_none() {
                request.greeted.push(filter.clone());
            }
            if old != Some(&new) {
                request.removed.extend(old.map(|_| filter.clone()));
                request.added.push(new);
            }
            return Ok(());
        }
        if self.subscriptions.feeds.len() >= MAX_FEEDS && self.subscriptions.subscribed(&filter).is_none() {
            return Err(refusal!(ResourceError, "a session may have {MAX_FEEDS} $share/ and $queue/ subscriptions"));
        }
        self.line.client.session(OWN).check_filter(&filter)?;
        if source == Source::Queue {
            if new.no_local {
                return Err(refusal!(PreconditionFailed, "a $queue/ subscription cannot have No Local"));
            }
            new.arguments = self.arguments(&filter, wishes.as_ref().map_err(Error::clone)?);
        }
        let is_full = self.subscriptions.feeds.len() >= MAX_FEEDS;
        match self.subscriptions.subscribed(&filter) {
            Some(feed) if feed.subscription.arguments == new.arguments => feed.subscription = new.clone(),
            Some(_) if is_full => return Err(refusal!(ResourceError, "unsubscribe from '{filter}' first")),
            old => {
                if let Some(old) = old {
                    request.steps.push_back(Step::Cancel(old.session));
                    request.removed.push(filter.clone());
                }
                request.steps.push_back(Step::Consume(self.subscriptions.add_feed(new.clone()), Some(place)));
            }
        }
        request.added.push(new);
        Ok(())
    }

    pub fn unsubscribe(&mut self, Unsubscribe { pid, topics, .. }: Unsubscribe) -> Result<(), Fault> {
        let mut request = Request { answer: Some((UNSUBACK, pid.value())), ..Request::default() };
        for filter in &topics {
            let feed = self.subscriptions.unsubscribe(filter);
            let existed = feed.is_some() || self.subscriptions.own(filter).is_some();
            self.outbound.cancel_greeting(filter);
            request.steps.extend(feed.map(Step::Cancel));
            request.removed.extend(existed.then(|| Name::from(&**filter)));
            request.codes.push(if existed { code::SUCCESS } else { code::NO_SUBSCRIPTION });
        }
        self.begin(request)
    }

    pub fn subscribe_again(&mut self, subscriptions: Vec<Subscription>, has_queue: bool) -> Result<(), Fault> {
        let (own, added): (_, Vec<_>) = subscriptions.into_iter().partition(|it| Source::of(&it.filter) == Source::Own);
        self.subscriptions.change(&[], own);
        added.iter().try_for_each(|each| self.line.client.session(OWN).check_filter(&each.filter))?;
        let feeds = added.iter().map(|each| self.subscriptions.add_feed(each.clone()));
        let steps =
            has_queue.then_some(OWN).into_iter().chain(feeds).map(|session| Step::Consume(session, None)).collect();
        self.subscriptions.consuming = has_queue;
        self.begin(Request { steps, added, ..Request::default() })
    }

    /// A `$queue/` subscription is stored once its consumer is accepted. Any other needs the change for its queue.
    fn begin(&mut self, mut request: Request) -> Result<(), Fault> {
        let subscriptions = &mut self.subscriptions;
        let (mut steps, mut later) = (VecDeque::new(), Vec::new());
        for step in request.steps {
            match step {
                Step::Consume(session, _) if subscriptions.feed(session).is_none_or(|feed| feed.work.is_none()) => {
                    later.push(Step::Consume(session, None));
                }
                _ => steps.push_back(step),
            }
        }
        steps.extend((request.added.len() + request.removed.len() > 0).then_some(Step::Change));
        let needs_own = request.added.iter().any(|new| Source::of(&new.filter) == Source::Own);
        if needs_own && !std::mem::replace(&mut subscriptions.consuming, true) {
            later.push(Step::Consume(OWN, None));
        }
        steps.extend(later);
        request.steps = steps;
        self.advance(request.into())
    }

    /// Starts the next step, or answers.
    fn advance(&mut self, mut request: Box<Request>) -> Result<(), Fault> {
        while let Some(&step) = request.steps.front().filter(|_| !self.line.has_failed()) {
            match self.start(step, &request) {
                Ok(()) => {
                    self.waiting = Some(Waiting::Request(request));
                    return Ok(());
                }
                Err(error) => self.finish_step(&mut request, Err(error))?,
            }
        }
        if request.steps.is_empty() {
            self.answer(&request);
            request.greeted.into_iter().for_each(|filter| self.outbound.greet(filter));
        }
        Ok(())
    }

    fn answer(&mut self, Request { answer, codes, reason, .. }: &Request) {
        if let Some((first, id)) = *answer {
            self.dialect.put_codes(self.line.out.tail(), first, id, codes, reason.as_deref());
        }
    }

    fn start(&mut self, step: Step, request: &Request) -> Result<()> {
        let client = &mut self.line.client;
        match step {
            Step::Cancel(session) => client.session(session).cancel(TAG),
            Step::Change => client.session(OWN).change_subscriptions(&request.removed, &request.added),
            Step::Consume(id, _) => {
                let feed = self.subscriptions.feed(id).map(|feed| &feed.subscription);
                let queue = Source::queue(feed.map_or("", |it| &it.filter), &self.terms.client_id);
                let arguments = feed.map(|it| it.arguments.view()).unwrap_or_default();
                let mut session = client.session(id);
                session.set_prefetch(if id == OWN { RECEIVE_MAXIMUM } else { self.terms.window.min(SHARED_PREFETCH) });
                session.consume(Consume { queue: &queue, tag: TAG, no_ack: false, exclusive: false, arguments })
            }
        }
    }

    pub fn step_completed(&mut self, result: Result<Completion>) -> Result<(), Fault> {
        let Some(Waiting::Request(mut request)) = self.waiting.take() else { return Ok(()) };
        self.stop_waiting();
        self.finish_step(&mut request, result.map(drop))?;
        self.advance(request)
    }

    fn finish_step(&mut self, request: &mut Request, result: Result<()>) -> Result<(), Fault> {
        match (request.steps.pop_front(), result) {
            (Some(Step::Change), Ok(())) => {
                self.subscriptions.change(&request.removed, std::mem::take(&mut request.added))
            }
            (Some(Step::Cancel(session)), Ok(())) => self.retire(session),
            (Some(Step::Consume(session, Some(place))), Err(error)) => {
                let failed = self.subscriptions.feed(session).map(|feed| feed.subscription.filter.clone());
                request.added.retain(|new| Some(&new.filter) != failed.as_ref());
                request.refuse(place, error);
                self.retire(session);
            }
            // It is not known which of the subscriptions exist now. The next connection reads that anew.
            (_, Err(error)) => {
                (0..request.codes.len()).for_each(|place| request.refuse(place, error.clone()));
                self.answer(request);
                return Err(error.into());
            }
            _ => {}
        }
        Ok(())
    }
}
