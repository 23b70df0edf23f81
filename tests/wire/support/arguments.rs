//! What the tests of queue arguments share.

use leveret::message::{Field, Properties, Property, TableBuilder, TableRef};
use serde_json::Value;

use super::*;

/// Where a queue's messages are kept.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Transient,
    OneCopy,
    Replicated,
}

pub const KINDS: [Kind; 3] = [Kind::Transient, Kind::OneCopy, Kind::Replicated];

/// Runs a test for each kind of queue, each time in a vhost of its own.
pub fn for_each_kind(test: impl Fn(&Endpoint, Kind)) {
    let node = Node::start();
    for kind in KINDS {
        println!("{kind:?}");
        test(&node.scratch_vhost(), kind);
    }
}

/// Arguments that send dead letters to a queue.
pub fn dead_letters_to(queue: &str) -> TableBuilder {
    table().string("x-dead-letter-exchange", "").string("x-dead-letter-routing-key", queue)
}

/// The properties of a persistent message with these headers.
pub fn with_headers(headers: TableBuilder) -> Vec<u8> {
    Properties::rewrite(PERSISTENT, &[(Property::Headers, Some(headers.view().entries()))]).unwrap()
}

pub fn expiring(millis: u64) -> Vec<u8> {
    Properties::rewrite(PERSISTENT, &[(Property::Expiration, Some(millis.to_string().as_bytes()))]).unwrap()
}

impl Endpoint {
    /// One of the queue's counts of dead letters.
    pub fn dead_letters(&self, queue: &str, count: &str) -> Value {
        self.http("GET", &self.path_of("queues", queue)).1["dead_letters"][count].clone()
    }
}

impl Received {
    pub fn headers(&self) -> TableRef<'_> {
        Properties::parse(&self.properties).unwrap().headers
    }

    pub fn delivery_count(&self) -> Option<i64> {
        self.headers().get("x-delivery-count").and_then(Field::as_int)
    }

    /// The queue, reason and count of each entry in `x-death`.
    pub fn deaths(&self) -> Vec<String> {
        let entries = self.headers().get("x-death").and_then(Field::as_array).into_iter().flatten();
        let describe = |entry: TableRef| ["queue", "reason", "count"].map(|name| entry.get(name).unwrap().to_string());
        entries.map(|entry| describe(entry.as_table().unwrap()).join(" ")).collect()
    }
}

impl Wire {
    #[track_caller]
    pub fn declare_as(&mut self, kind: Kind, queue: &str, arguments: TableBuilder) -> &mut Self {
        match kind {
            Kind::Transient => self.call(declare(queue).arguments(&arguments.finish())),
            Kind::OneCopy => {
                self.call(declare(queue).durable().arguments(&arguments.string("x-queue-type", "classic").finish()))
            }
            Kind::Replicated => self.call(declare(queue).durable().arguments(&arguments.finish())),
        };
        self
    }

    /// Declares a durable queue.
    #[track_caller]
    pub fn declare_with(&mut self, queue: &str, arguments: TableBuilder) -> &mut Self {
        self.declare_as(Kind::Replicated, queue, arguments)
    }

    /// Waits for a message, and removes it.
    #[track_caller]
    pub fn next_from(&mut self, queue: &str) -> Received {
        wait_until("a message arrives", || self.counts(queue).0 > 0);
        self.call(get(queue).no_ack())
    }

    #[track_caller]
    pub fn next_unacknowledged(&mut self, queue: &str) -> Received {
        wait_until("a message arrives", || self.counts(queue).0 > 0);
        self.call(get(queue))
    }

    /// Waits for a message, and rejects it.
    #[track_caller]
    pub fn discard_next(&mut self, queue: &str) -> &mut Self {
        let tag = self.next_unacknowledged(queue).delivery_tag();
        self.send(reject(tag))
    }

    /// Whether each of the first `count` publishes of each of the first channels was stored.
    #[track_caller]
    pub fn outcomes<const CHANNELS: usize>(&mut self, count: usize) -> [Vec<bool>; CHANNELS] {
        let mut outcomes = [(); CHANNELS].map(|()| Vec::new());
        while outcomes.iter().any(|channel| channel.len() < count) {
            let reply = self.reply();
            let (BasicAck { delivery_tag, multiple } | BasicNack { delivery_tag, multiple, .. }) = reply.method()
            else {
                panic!("not a confirm: {reply:?}");
            };
            let (channel, tag) = (&mut outcomes[usize::from(reply.channel) - 1], delivery_tag as usize);
            assert!(tag == channel.len() + 1 || multiple && tag > channel.len(), "{reply:?} is out of order");
            channel.resize(tag, matches!(reply.method(), BasicAck { .. }));
        }
        outcomes
    }

    /// Returns once everything that the channel has sent is durable.
    #[track_caller]
    pub fn reopen(&mut self) -> &mut Self {
        self.call(CLOSE_CHANNEL);
        self.call(OPEN_CHANNEL);
        self
    }
}
