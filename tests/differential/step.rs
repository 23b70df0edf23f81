//! What a sequence is made of.

use std::fmt;

use serde_json::{Map, Value};

pub type Name = &'static str;
pub type Fields = Map<String, Value>;

pub const OBSERVER: u16 = 1;
pub const CONTROL: u16 = 2;
/// In confirm mode.
pub const PUBLISHER: u16 = 3;
pub const TRANSACTIONS: u16 = 4;
pub const GETTER: u16 = 5;
/// One consumer each, since deliveries from different queues have no order.
pub const CONSUMERS: [u16; 3] = [6, 7, 8];

/// Stands for a TTL that runs out before the next step. Its true length depends on the pace of the run.
pub const SHORT: u64 = 77;
/// A TTL that outlasts the sequence.
pub const LONG: u64 = 600_000;

#[derive(Clone)]
pub struct Step {
    pub channel: u16,
    pub action: Action,
    /// The arguments, the headers or the policy's definition.
    pub fields: Fields,
}

#[derive(Debug, Clone, Copy)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Ack,
    Nack { requeue: bool },
    Reject { requeue: bool },
}

#[derive(Debug, Clone, Copy)]
pub struct Publish {
    pub exchange: Name,
    pub key: Name,
    /// Sent in one go, so that a broker may handle them as a batch.
    pub count: usize,
    pub padding: usize,
    pub mandatory: bool,
    pub persistent: bool,
    pub priority: Option<u8>,
    pub expiration: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub enum Action {
    DeclareQueue {
        queue: Name,
        auto_delete: bool,
    },
    DeleteQueue {
        queue: Name,
        if_unused: bool,
        if_empty: bool,
    },
    Purge(Name),
    DeclareExchange {
        exchange: Name,
        kind: Name,
        auto_delete: bool,
        internal: bool,
    },
    DeleteExchange {
        exchange: Name,
        if_unused: bool,
    },
    Bind {
        bound: bool,
        source: Name,
        to: Destination,
        key: Name,
    },
    SetPolicy {
        collection: Name,
        name: Name,
        pattern: Name,
        apply_to: Name,
        priority: usize,
    },
    DeletePolicy {
        collection: Name,
        name: Name,
    },
    Publish(Publish),
    Get {
        queue: Name,
        no_ack: bool,
    },
    /// Gets every message.
    Drain(Name),
    Consume {
        queue: Name,
        prefetch: u16,
        global: bool,
        no_ack: bool,
        exclusive: bool,
    },
    Cancel,
    /// `which` picks one of the channel's unacknowledged deliveries.
    Settle {
        which: usize,
        multiple: bool,
        outcome: Outcome,
    },
    Recover,
    Commit,
    Rollback,
    CloseChannel,
}

impl Step {
    pub fn new(channel: u16, action: Action) -> Self {
        Self { channel, action, fields: Fields::new() }
    }

    pub fn with(self, fields: Fields) -> Self {
        Self { fields, ..self }
    }

    pub fn is(&self, field: &str, text: &str) -> bool {
        self.fields.get(field).is_some_and(|value| value == text)
    }

    pub fn has_short_ttl(&self) -> bool {
        self.fields.values().any(|value| *value == SHORT)
            || matches!(self.action, Action::Publish(Publish { expiration: Some(SHORT), .. }))
    }

    /// Whether the step may change a queue or cause a delivery.
    pub fn touches_queues(&self) -> bool {
        !matches!(self.action, Action::DeclareExchange { .. } | Action::DeleteExchange { .. } | Action::Bind { .. })
    }

    /// Variants that are simpler in one respect.
    pub fn simplifications(&self) -> Vec<Self> {
        let without = |name: &String| self.fields.clone().into_iter().filter(|(other, _)| other != name).collect();
        let mut simpler: Vec<_> = self.fields.keys().map(|name| self.clone().with(without(name))).collect();
        if let Action::Publish(publish) = self.action {
            let variants = [
                (publish.count > 1, Publish { count: publish.count - 1, ..publish }),
                (publish.priority.is_some(), Publish { priority: None, ..publish }),
                (publish.expiration.is_some(), Publish { expiration: None, ..publish }),
            ];
            let variants = variants.into_iter().filter(|(differs, _)| *differs);
            simpler.extend(variants.map(|(_, publish)| Self { action: Action::Publish(publish), ..self.clone() }));
        }
        simpler
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {}: {:?}", self.channel, self.action)?;
        if self.fields.is_empty() { Ok(()) } else { write!(f, " {}", Value::from(self.fields.clone())) }
    }
}
