//! The arguments of queues and consumers. One that is known is enforced or refused; the others are only kept.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::error::{Result, refusal, refuse};
use crate::message::{Field, TableRef};

/// Arguments that a redeclare must repeat.
const COMPARED: [&str; 3] = ["x-max-priority", "x-single-active-consumer", "x-quorum-initial-group-size"];

const UNSUPPORTED: [&str; 16] = [
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delayed-retry-max",
    "x-delayed-retry-min",
    "x-delayed-retry-type",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-message-deduplication",
    "x-message-ttl",
    "x-overflow",
    "x-stream-offset",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

/// What the arguments ask of a queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    pub kind: QueueType,
    /// A durable queue is replicated unless it asks for this.
    pub one_copy: bool,
    pub single_active_consumer: bool,
    pub max_priority: u8,
    /// Not an argument, but a flag of the declare.
    pub auto_delete: bool,
}

impl Config {
    /// `queue` describes the queue, for errors.
    pub fn parse(arguments: TableRef<'_>, queue: &dyn Display) -> Result<Self> {
        let mut config = Self::default();
        for (name, field) in arguments.iter() {
            let name = String::from_utf8_lossy(name);
            let invalid = |why| refusal!(PreconditionFailed, "invalid arg '{name}' for {queue}: {why}");
            config.take(&name, field).map_err(invalid)?;
        }
        Ok(config)
    }

    fn take(&mut self, name: &str, field: Field<'_>) -> Result<(), String> {
        let unacceptable = || format!("{{unacceptable_type,{}}}", field.type_name());
        match name {
            "x-queue-type" => match field.as_str().ok_or_else(unacceptable)? {
                "classic" => self.one_copy = true,
                "quorum" => self.kind = QueueType::Quorum,
                other => return Err(format!("\"unsupported queue type '{other}'\"")),
            },
            "x-quorum-initial-group-size" => match field.as_int().ok_or_else(unacceptable)? {
                size @ ..1 => return Err(format!("{{value_negative,{size}}}")),
                size => self.one_copy |= size == 1,
            },
            "x-single-active-consumer" => self.single_active_consumer = field.as_bool().ok_or_else(unacceptable)?,
            "x-max-priority" => {
                let max = field.as_int().ok_or_else(unacceptable)?;
                self.max_priority = max.try_into().map_err(|_| format!("{{max_value_exceeded,{max}}}"))?;
            }
            name if UNSUPPORTED.contains(&name) => return Err("not supported by this release".into()),
            _ => {}
        }
        Ok(())
    }

    /// Refuses a redeclare whose arguments ask for another queue than `current` did.
    pub fn check_redeclare(&self, current: TableRef<'_>, received: TableRef<'_>, queue: &dyn Display) -> Result<()> {
        let (kind, asked) = (self.kind.name(), Self::parse(received, queue)?.kind.name());
        if kind != asked {
            refuse!(
                PreconditionFailed,
                "inequivalent arg 'x-queue-type' for {queue}: received '{asked}' but current is '{kind}'"
            );
        }
        check_equivalent(&COMPARED, current, received, queue)
    }
}

/// Refuses a redeclare that changes one of the named arguments.
pub fn check_equivalent(
    names: &[&str],
    current: TableRef<'_>,
    received: TableRef<'_>,
    subject: &dyn Display,
) -> Result<()> {
    let typed = |field: Option<Field<'_>>| {
        field.map_or("none".into(), |field| format!("the value '{field}' of type '{}'", field.type_name()))
    };
    for name in names {
        let (received, current) = match (received.get(name), current.get(name)) {
            (None, None) => continue,
            (Some(a), Some(b)) if a.equivalent(b) => continue,
            (Some(a), Some(b)) if a.type_name() == b.type_name() => (format!("'{a}'"), format!("'{b}'")),
            (a, b) => (typed(a), typed(b)),
        };
        refuse!(
            PreconditionFailed,
            "inequivalent arg '{name}' for {subject}: received {received} but current is {current}"
        );
    }
    Ok(())
}

pub fn consumer_priority(arguments: TableRef<'_>, queue: &dyn Display) -> Result<i64> {
    if let Some(name) = UNSUPPORTED.iter().find(|name| arguments.get(name).is_some()) {
        refuse!(PreconditionFailed, "invalid arg '{name}' for {queue}: not supported by this release");
    }
    arguments.get("x-priority").map_or(Ok(0), |field| {
        let kind = field.type_name();
        field.as_int().ok_or_else(|| {
            refusal!(PreconditionFailed, "invalid arg 'x-priority' for {queue}: \"expected integer, got {kind}\"")
        })
    })
}
