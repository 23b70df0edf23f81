//! From an exchange and a message to queues.

mod exchange;
mod hashing;
mod headers;
#[cfg(test)]
mod tests;
mod topic;

use std::sync::Arc;

use foldhash::HashSet;

pub use exchange::Exchange;

use super::{Destination, QueueDef, Target, Vhost};
use crate::address::Address;
use crate::ids::Name;
use crate::message::TableRef;

/// What routing may read of a message.
#[derive(Debug, Clone, Copy)]
pub struct Envelope<'a> {
    /// The routing key, and those from the `CC` and `BCC` headers.
    pub keys: &'a [&'a str],
    pub headers: TableRef<'a>,
    /// Encoded.
    pub properties: &'a [u8],
}

/// What another message must have in common with this one to be sure of the same route.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DecidedBy {
    Exchange,
    /// The exchange and the keys.
    Key,
    /// Nothing is enough.
    #[default]
    Message,
}

/// Where a message goes. It is reused, so that routing does not allocate.
#[derive(Debug, Default)]
pub struct Route {
    /// Sorted, and each once.
    pub targets: Vec<Target>,
    pub decided_by: DecidedBy,
}

impl Route {
    pub fn add(&mut self, target: Target) {
        if let Err(place) = self.targets.binary_search(&target) {
            self.targets.insert(place, target);
        }
    }
}

/// One step of a message, from an exchange.
#[derive(Clone, Copy)]
pub enum Hop<'a> {
    Queue(Target),
    Exchange(&'a Name),
    Alternate(&'a Name),
}

impl Vhost {
    /// The queue that a `$queue/` address puts messages in, unless a queue has that very name.
    fn addressed(&self, key: &str) -> Option<&Arc<QueueDef>> {
        self.queues.get(Address::parse(key)?.ok().filter(|address| address.verb.is_none())?.queue)
    }

    pub fn route(&self, exchange: &Exchange, message: &Envelope<'_>, route: &mut Route) {
        self.trace(exchange, message, route, |_, _| {});
    }

    /// Visits each exchange once at most, so cycles of bindings and of alternate exchanges end.
    #[inline]
    pub fn trace(
        &self,
        exchange: &Exchange,
        message: &Envelope<'_>,
        route: &mut Route,
        mut note: impl FnMut(&Name, Hop<'_>),
    ) {
        route.targets.clear();
        route.decided_by = exchange.decided_by();
        if exchange.def.name.is_empty() {
            let queues = message.keys.iter().filter_map(|key| self.queues.get(*key).or_else(|| self.addressed(key)));
            route.targets.extend(queues.map(|queue| queue.target));
            route.targets.iter().for_each(|target| note(&exchange.def.name, Hop::Queue(*target)));
        } else {
            let (mut next, mut waiting, mut seen) = (Some(exchange), Vec::new(), HashSet::default());
            while let Some(current) = next {
                let mut follow = |name| {
                    if name != &exchange.def.name && seen.insert(name) {
                        waiting.extend(self.exchanges.get(name).map(|onward| &**onward));
                    }
                };
                let mut matched = false;
                current.matching(message, |destination| {
                    matched = true;
                    match destination {
                        Destination::Queue(target) => {
                            note(&current.def.name, Hop::Queue(*target));
                            route.targets.push(*target);
                        }
                        Destination::Exchange(name) => {
                            note(&current.def.name, Hop::Exchange(name));
                            follow(name);
                        }
                    }
                });
                // As in RabbitMQ, a binding to an exchange is a match, even if it leads to no queue.
                if let Some(name) = current.alternate.as_ref().filter(|_| !matched) {
                    note(&current.def.name, Hop::Alternate(name));
                    follow(name);
                }
                route.decided_by = route.decided_by.max(current.decided_by());
                next = waiting.pop();
            }
        }
        route.targets.sort_unstable();
        route.targets.dedup();
    }
}
