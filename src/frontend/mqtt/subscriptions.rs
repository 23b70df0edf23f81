//! The subscriptions that a connection has, and which of them want a message.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::connection::{CONFIRMED, Connection};
use super::flights::Flights;
use crate::address::Address;
use crate::broker::{Source, Subscription};
use crate::ids::{Name, SessionId};
use crate::message::mqtt;

pub const GROUP: &str = "x-consumer-group";
/// Kept with the arguments, so that a resumed session settles as it did.
pub const BY_TOPIC: &str = "x-mqtt-settles-by-topic";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Subscribed,
    /// It is unsubscribed, but the client may still settle what it holds.
    Retired,
    Closing,
}

/// A subscription that has a consumer of its own.
pub struct Feed {
    pub session: SessionId,
    pub subscription: Subscription,
    /// For a `$queue/` filter.
    pub work: Option<Work>,
    phase: Phase,
}

pub struct Work {
    pub queue: Name,
    pub group: Name,
    /// The delivery tags by offset, if the client settles by publishing.
    pub unsettled: Option<HashMap<u64, u64>>,
}

/// How the subscriptions that match a message want it.
#[derive(Default)]
pub struct Grant {
    pub qos: u8,
    pub retain_as_published: bool,
    pub identifiers: SmallVec<[u32; 4]>,
}

impl Grant {
    pub fn with(mut self, subscription: &Subscription) -> Self {
        self.qos = self.qos.max(subscription.qos);
        self.retain_as_published |= subscription.retain_as_published;
        self.identifiers.extend(subscription.identifier);
        self
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// Those of the session's own queue, in the [`order`] of their filters.
    own: Vec<Subscription>,
    pub feeds: Vec<Feed>,
    pub has_no_local: bool,
    /// The session's own queue has its consumer.
    pub consuming: bool,
}

/// Filters with wildcards come first, since only they have to be tried one by one.
fn order(filter: &str) -> (bool, &str) {
    (!filter.contains(['+', '#']), filter)
}

impl Subscriptions {
    fn place(&self, filter: &str) -> Result<usize, usize> {
        self.own.binary_search_by(|each| order(&each.filter).cmp(&order(filter)))
    }

    pub fn own(&self, filter: &str) -> Option<&Subscription> {
        self.place(filter).ok().map(|place| &self.own[place])
    }

    /// `None` if none of the session's own subscriptions wants the message.
    #[inline]
    pub fn grant(&self, topic: &str, is_from_itself: bool) -> Option<Grant> {
        let wildcards = self.own.iter().take_while(|each| !order(&each.filter).0);
        let matching = wildcards.filter(|each| mqtt::matches(&each.filter, topic)).chain(self.own(topic));
        let wanting = matching.filter(|each| !(each.no_local && is_from_itself));
        wanting.fold(None, |grant, each| Some(grant.unwrap_or_default().with(each)))
    }

    pub fn count_own(&self) -> usize {
        self.own.len()
    }

    /// Frees the filter of a feed, whose consumer is then to be cancelled.
    pub fn unsubscribe(&mut self, filter: &str) -> Option<SessionId> {
        let feed = self.subscribed(filter)?;
        feed.phase = Phase::Retired;
        Some(feed.session)
    }

    pub fn feed(&mut self, session: SessionId) -> Option<&mut Feed> {
        self.feeds.iter_mut().find(|feed| feed.session == session)
    }

    pub fn subscribed(&mut self, filter: &str) -> Option<&mut Feed> {
        self.feeds.iter_mut().find(|feed| feed.phase == Phase::Subscribed && *feed.subscription.filter == *filter)
    }

    /// Returns whether a completion of this session is that of its close.
    pub fn forget_if_closing(&mut self, session: SessionId) -> bool {
        self.feeds.extract_if(.., |feed| feed.session == session && feed.phase == Phase::Closing).count() > 0
    }

    pub fn add_feed(&mut self, subscription: Subscription) -> SessionId {
        let session =
            (CONFIRMED + 1..).find(|id| self.feeds.iter().all(|feed| feed.session != *id)).expect("they are few");
        let address = Address::parse(&subscription.filter).and_then(Result::ok);
        let work = address.map(|Address { queue, rest, .. }| {
            let [name, by_topic] = [GROUP, BY_TOPIC].map(|name| subscription.arguments.get(name)?.as_str());
            let name = name.or(by_topic).unwrap_or_default();
            // As in FluxMQ, each filter makes another group of a name.
            let group = if rest.is_empty() { name.into() } else { format!("{name}@{rest}").into() };
            Work { queue: queue.into(), group, unsettled: by_topic.map(|_| HashMap::default()) }
        });
        self.feeds.push(Feed { session, subscription, work, phase: Phase::Subscribed });
        session
    }

    pub fn change(&mut self, removed: &[Name], added: Vec<Subscription>) {
        removed.iter().for_each(|filter| _ = self.place(filter).map(|place| self.own.remove(place)));
        self.own.reserve_exact(added.len());
        for new in added.into_iter().filter(|new| Source::of(&new.filter) == Source::Own) {
            match self.place(&new.filter) {
                Ok(place) => self.own[place] = new,
                Err(place) => self.own.insert(place, new),
            }
        }
        self.has_no_local = self.own.iter().any(|each| each.no_local);
    }
}

impl Connection {
    pub fn retire(&mut self, session: SessionId) {
        self.subscriptions.feed(session).into_iter().for_each(|feed| feed.phase = Phase::Retired);
        self.return_unsent(session);
    }

    fn close_feeds_if(&mut self, is_done: impl Fn(&Feed, &Flights) -> bool) {
        for feed in &mut self.subscriptions.feeds {
            if feed.phase != Phase::Closing && is_done(feed, &self.outbound.flights) {
                (feed.phase, feed.work) = (Phase::Closing, None);
                self.line.client.session(feed.session).close();
            }
        }
    }

    #[inline]
    pub fn close_retired_feeds(&mut self) {
        self.close_feeds_if(|feed, flights| {
            let unsettled = feed.work.as_ref().and_then(|work| work.unsettled.as_ref());
            feed.phase == Phase::Retired && unsettled.is_none_or(HashMap::is_empty) && !flights.awaits(feed.session)
        });
    }

    pub fn close_feeds(&mut self) {
        self.close_feeds_if(|_, _| true);
    }
}
