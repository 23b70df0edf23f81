//! Routes for one turn, by one version of the topology. Runs of messages with one destination are routed once.

use std::sync::Arc;

use smallvec::SmallVec;

use super::reply_to;
use crate::auth::Right;
use crate::broker::Principal;
use crate::error::{Result, refuse};
use crate::ids::QueueId;
use crate::message::{Message, TableRef};
use crate::queue::Priorities;
use crate::topology::{DecidedBy, Envelope, Exchange, Route, ShardKind, Target, Topology, Vhost};

pub struct Router {
    pub topology: Arc<Topology>,
    vhost: Vhost,
    /// The last one, to which the client may publish.
    exchange: Option<Arc<Exchange>>,
    key: Vec<u8>,
    pub route: Route,
    /// `route` holds for any message with this exchange and, unless the exchange alone decides, this key.
    pub reusable: bool,
}

/// Finds an exchange that the sender may publish to.
pub fn enter<'a>(vhost: &'a Vhost, sender: &Principal, name: &str) -> Result<&'a Arc<Exchange>> {
    sender.check_exchange(vhost, Right::Write, name)?;
    let exchange = vhost.exchange(name)?;
    if exchange.def.internal {
        refuse!(AccessRefused, "cannot publish to internal {}", exchange.def);
    }
    Ok(exchange)
}

impl Router {
    pub fn new(topology: Arc<Topology>, vhost: &str) -> Result<Box<Self>> {
        let vhost = topology.vhost(vhost)?.clone();
        Ok(Box::new(Self {
            topology,
            vhost,
            exchange: None,
            key: Vec::new(),
            route: Route::default(),
            reusable: false,
        }))
    }

    /// Returns whether the route is that of the previous message. `alias` is a second spelling of its key, which
    /// needs no permission of its own.
    #[inline]
    pub fn route(
        &mut self,
        sender: &Principal,
        message: &Message<'_>,
        headers: TableRef<'_>,
        copies: &[&str],
        alias: Option<&str>,
    ) -> Result<bool> {
        let same_exchange = self.exchange.as_ref().is_some_and(|last| last.def.name.as_bytes() == message.exchange);
        let same_keys = || self.key == message.routing_key && copies.is_empty() && alias.is_none();
        if self.reusable && same_exchange && (self.route.decided_by == DecidedBy::Exchange || same_keys()) {
            return Ok(true);
        }
        self.reusable = false;
        let exchange = match &mut self.exchange {
            Some(last) if same_exchange => last,
            last => last.insert(enter(&self.vhost, sender, &String::from_utf8_lossy(message.exchange))?.clone()),
        };
        let key = String::from_utf8_lossy(message.routing_key);
        let mut keys: SmallVec<[&str; 4]> = std::iter::once(&*key).chain(copies.iter().copied()).collect();
        keys.iter().try_for_each(|key| sender.check_topic(&self.vhost, Right::Write, &exchange.def, key))?;
        keys.extend(alias);
        let envelope = Envelope { keys: &keys, headers, properties: message.properties };
        self.vhost.route(exchange, &envelope, &mut self.route);
        if message.exchange.is_empty() {
            let replies = keys.iter().filter_map(|key| reply_to::resolve(key, &self.topology));
            replies.for_each(|target| self.route.add(target));
        }
        message.routing_key.clone_into(&mut self.key);
        self.reusable = copies.is_empty() && alias.is_none() && self.route.decided_by != DecidedBy::Message;
        Ok(false)
    }

    /// Where a message goes that is also to be retained.
    pub fn retained(&self) -> Target {
        let (shard, queue) = (self.topology.shelf_shard(), QueueId::retained(self.vhost.def.id));
        Target { shard, kind: ShardKind::Replicated, priorities: Priorities::Ignored, queue }
    }
}
