//! Why messages of a spool were passed over, so that it is read again only when some of them may go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::flights::Flights;
use crate::ids::ShardId;
use crate::queue::{MessageId, Shards};
use crate::topology::Topology;

const MAX_ADDRESSES: usize = 256;
/// Where only reading them all can tell, the forwarder first rests this long for each, which is far longer.
const REST_PER_MESSAGE: Duration = Duration::from_micros(20);

/// Messages whose exchange is missing, or routes them nowhere.
struct Unrouted {
    first: MessageId,
    count: u32,
    since: Instant,
    /// Their exchanges, and their routing keys where the exchange exists.
    addresses: BTreeSet<(Vec<u8>, Option<Vec<u8>>)>,
    /// The route of some depends on more than is in `addresses`.
    uncertain: bool,
}

#[derive(Default)]
pub struct Held {
    /// The first message that each late shard has missed.
    owed: BTreeMap<ShardId, MessageId>,
    unrouted: Option<Unrouted>,
    /// The last topology that was known to have no place for the unrouted.
    considered: Weak<Topology>,
    /// The first message that may go now.
    rewind: Option<MessageId>,
}

impl Held {
    pub fn owe(&mut self, shards: &Shards, id: MessageId) {
        for shard in shards {
            self.owed.entry(*shard).and_modify(|first| *first = id.min(*first)).or_insert(id);
        }
    }

    /// `address` is the exchange and the key, if nothing else decides the route.
    pub fn lack_route(&mut self, id: MessageId, address: Option<(&[u8], Option<&[u8]>)>) {
        let unrouted = self.unrouted.get_or_insert_with(|| Unrouted {
            first: id,
            count: 0,
            since: Instant::now(),
            addresses: BTreeSet::new(),
            uncertain: false,
        });
        (unrouted.first, unrouted.count) = (unrouted.first.min(id), unrouted.count.saturating_add(1));
        match address.filter(|_| unrouted.addresses.len() < MAX_ADDRESSES) {
            Some((exchange, key)) => _ = unrouted.addresses.insert((exchange.into(), key.map(Vec::from))),
            None => unrouted.uncertain = true,
        }
    }

    pub fn lacks_routes(&self) -> bool {
        self.unrouted.is_some()
    }

    pub fn reconsider(
        &mut self,
        topology: &Arc<Topology>,
        flights: &Flights,
        mut would_hold: impl FnMut(&[u8], Option<&[u8]>) -> bool,
    ) {
        let answering = self.owed.extract_if(.., |shard, _| !flights.is_late(*shard)).map(|(_, first)| first);
        self.rewind = answering.chain(self.rewind).min();
        if let Some(unrouted) = self.unrouted.as_ref().filter(|_| self.considered.as_ptr() != Arc::as_ptr(topology)) {
            let freed = unrouted.addresses.iter().any(|(exchange, key)| !would_hold(exchange, key.as_deref()));
            if freed || unrouted.uncertain && unrouted.since.elapsed() >= REST_PER_MESSAGE * unrouted.count {
                self.rewind = self.rewind.into_iter().chain([unrouted.first]).min();
                self.unrouted = None;
            } else if unrouted.uncertain {
                return;
            }
        }
        self.considered = Arc::downgrade(topology);
    }

    pub fn may_go(&self) -> bool {
        self.rewind.is_some()
    }

    pub fn take_rewind(&mut self, now: bool) -> Option<MessageId> {
        self.rewind.take_if(|_| now)
    }
}
