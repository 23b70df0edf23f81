//! The keys of a policy's definition, and how their values combine with each other and with arguments.

use crate::message::{Field, Table, TableBuilder};
use crate::queue::{Config, QueueType};

/// What holds when a policy and an argument both give a value. On a stream the policy always does, as in RabbitMQ.
#[derive(Clone, Copy, PartialEq)]
enum Winner {
    Lower,
    Argument,
    Policy,
    /// As in RabbitMQ, whose two queue types disagree.
    PolicyIfQuorum,
}

struct Key {
    name: &'static str,
    /// As RabbitMQ's errors call it.
    noun: &'static str,
    winner: Winner,
    for_operators: bool,
    /// The types of queue to which RabbitMQ applies a policy that has this key.
    types: &'static [QueueType],
}

const KEYS: [Key; 24] = {
    use QueueType::{Classic, Quorum, Stream};
    use Winner::*;
    const QUEUES: &[QueueType] = &[Classic, Quorum];
    const ALL: &[QueueType] = &[Classic, Quorum, Stream];
    const fn key(
        name: &'static str,
        noun: &'static str,
        winner: Winner,
        for_operators: bool,
        types: &'static [QueueType],
    ) -> Key {
        Key { name, noun, winner, for_operators, types }
    }
    [
        key(ALTERNATE_EXCHANGE, "alternate exchange name", Argument, false, ALL),
        key("consumer-timeout", "consumer timeout", Lower, false, ALL),
        key("dead-letter-exchange", "dead letter exchange name", Argument, false, QUEUES),
        key("dead-letter-routing-key", "dead letter routing key", Argument, false, QUEUES),
        key("dead-letter-strategy", "dead letter strategy", Argument, false, &[Quorum]),
        key("delayed-retry-max", "maximum retry delay", Lower, false, &[Quorum]),
        key("delayed-retry-min", "minimum retry delay", Lower, false, &[Quorum]),
        key("delayed-retry-type", "delayed retry type", Policy, false, &[Quorum]),
        key("delivery-limit", "delivery limit", Lower, true, &[Quorum]),
        key("expires", "queue expiry", Lower, true, QUEUES),
        key("initial-cluster-size", "cluster size", Policy, false, &[Stream]),
        key("max-age", "max age", Policy, false, &[Stream]),
        key("max-in-memory-bytes", "maximum memory in bytes", Lower, true, &[Quorum]),
        key("max-in-memory-length", "maximum length in memory", Lower, true, &[Quorum]),
        key("max-length", "maximum length", Lower, true, QUEUES),
        key("max-length-bytes", "maximum length in bytes", Lower, true, ALL),
        key("message-ttl", "message TTL", Lower, true, QUEUES),
        key("overflow", "overflow value", PolicyIfQuorum, true, QUEUES),
        key("queue-leader-locator", "queue leader locator value", Policy, false, ALL),
        key("queue-master-locator", "queue master locator value", Policy, false, &[Classic]),
        key("queue-mode", "queue-mode value", Argument, false, &[Classic]),
        key("queue-version", "queue-version value", Argument, true, ALL),
        key("stream-filter-size-bytes", "filter size", Policy, false, ALL),
        key("stream-max-segment-size-bytes", "segment size", Policy, false, &[Stream]),
    ]
};

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

impl Key {
    fn argument(&self) -> String {
        format!("x-{}", self.name)
    }

    /// A value is valid where the argument of the same name would be.
    fn takes(&self, value: Field<'_>) -> bool {
        if self.name == ALTERNATE_EXCHANGE {
            return value.as_str().is_some();
        }
        Config::parse_each(TableBuilder::default().field(self.argument(), value).finish().view(), &"").is_ok()
    }

    /// A negative limit means none, and so is the highest.
    fn choose<'a>(&self, preferred: Option<Field<'a>>, other: Option<Field<'a>>) -> Option<Field<'a>> {
        let limit = |value: &Field<'_>| value.as_int().filter(|_| self.winner == Winner::Lower).map(i64::cast_unsigned);
        preferred.into_iter().chain(other).min_by_key(limit)
    }
}

fn erlang(value: Field<'_>) -> String {
    if value.as_bytes().is_some() { format!("<<\"{value}\">>") } else { value.to_string() }
}

pub fn check(definition: &Table, operator: bool) -> Result<(), String> {
    let mut unknown = Vec::new();
    for (name, value) in definition.view().iter() {
        match KEYS.iter().find(|key| key.name.as_bytes() == name && (key.for_operators || !operator)) {
            Some(key) if key.takes(value) => {}
            Some(key) => return Err(format!("{} is not a valid {}", erlang(value), key.noun)),
            None => unknown.push(format!("{{{},{}}}", erlang(Field::string(name)), erlang(value))),
        }
    }
    if !unknown.is_empty() {
        return Err(format!("[{}] are not recognised policy settings", unknown.join(",")));
    }
    if *definition == Table::default() { Err("no policy provided".into()) } else { Ok(()) }
}

pub fn suits(definition: &Table, kind: QueueType) -> bool {
    KEYS.iter().all(|key| key.types.contains(&kind) || definition.get(key.name).is_none())
}

pub fn suits_work_queues(definition: &Table) -> bool {
    let suits = |key: &Key| key.types.contains(&QueueType::Stream) || key.name.starts_with("dead-letter-");
    KEYS.iter().all(|key| suits(key) || definition.get(key.name).is_none())
}

/// Whether a queue that is not a stream can do all that the definition asks.
pub fn suits_queues(definition: &Table) -> bool {
    KEYS.iter().all(|key| key.types != [QueueType::Stream] || definition.get(key.name).is_none())
}

/// The lower of two limits holds, and otherwise the operator's value.
pub fn combine(policy: Option<&Table>, operator: Option<&Table>) -> Table {
    let entries = KEYS.iter().filter_map(|key| {
        let [policy, operator] = [policy, operator].map(|definition| definition?.get(key.name));
        Some((key.name.as_bytes(), key.choose(operator, policy)?))
    });
    entries.collect::<TableBuilder>().finish()
}

/// The arguments that would ask for what these arguments and this definition ask for together.
pub fn merge(arguments: &Table, definition: &Table, kind: QueueType) -> Table {
    let overrides = KEYS.iter().filter_map(|key| {
        let (name, policy) = (key.argument(), Some(definition.get(key.name)?));
        let policy_wins = matches!(
            (key.winner, kind),
            (Winner::Policy, _) | (Winner::PolicyIfQuorum, QueueType::Quorum) | (_, QueueType::Stream)
        );
        let argument = arguments.get(&name).filter(|_| !policy_wins);
        Some((name, key.choose(argument, policy)?))
    });
    let overrides = overrides.fold(TableBuilder::default(), |all, (name, value)| all.field(name, value)).finish();
    let others = arguments.view().iter().filter(|(name, _)| overrides.get(name).is_none());
    others.chain(overrides.view().iter()).collect::<TableBuilder>().finish()
}
