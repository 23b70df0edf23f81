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

impl Vhost {
    /// The queue that a `$queue/` address puts messages in, unless a queue has that very name.
    fn addressed(&self, key: &str) -> Option<&Arc<QueueDef>> {
        self.queues.get(Address::parse(key)?.ok().filter(|address| address.verb.is_none())?.queue)
    }

    /// Visits each exchange once at most, so cycles of bindings and of alternate exchanges end.
    pub fn route(&self, exchange: &Exchange, message: &Envelope<'_>, route: &mut Route) {
        route.targets.clear();
        route.decided_by = exchange.decided_by();
        if exchange.def.name.is_empty() {
            let queues = message.keys.iter().filter_map(|key| self.queues.get(*key).or_else(|| self.addressed(key)));
            route.targets.extend(queues.map(|queue| queue.target));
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
                        Destination::Queue(target) => route.targets.push(*target),
                        Destination::Exchange(name) => follow(name),
                    }
                });
                // As in RabbitMQ, a binding to an exchange is a match, even if it leads to no queue.
                current.alternate.iter().filter(|_| !matched).for_each(follow);
                route.decided_by = route.decided_by.max(current.decided_by());
                next = waiting.pop();
            }
        }
        route.targets.sort_unstable();
        route.targets.dedup();
    }
}
