//! The arguments of queues and consumers. One that is known is enforced or refused; the others are only kept.

use std::fmt::Display;

use super::Millis;
use super::config::{Config, Overflow, QueueType, Retry};
use crate::error::{Result, refusal, refuse};
use crate::ids::Name;
use crate::message::{Field, TableBuilder, TableRef};

/// Arguments that a redeclare must repeat, in the order in which RabbitMQ compares them.
const COMPARED: [&str; 28] = [
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-max-priority",
    "x-overflow",
    "x-queue-mode",
    "x-queue-version",
    "x-single-active-consumer",
    "x-quorum-initial-group-size",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
    "x-delivery-limit",
    "x-queue-leader-locator",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
    "x-message-deduplication",
    "x-deduplication-header",
    "x-cache-size",
    "x-cache-ttl",
];

const FOR_STREAMS_ONLY: [&str; 5] = [
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
    KEEP_ACKNOWLEDGED,
];
/// Of the other arguments that are compared, those that a stream takes.
const FOR_STREAMS_TOO: [&str; 7] = [
    "x-max-length-bytes",
    "x-queue-leader-locator",
    "x-single-active-consumer",
    "x-message-deduplication",
    "x-deduplication-header",
    "x-cache-size",
    "x-cache-ttl",
];
pub const KEEP_ACKNOWLEDGED: &str = "x-keep-acknowledged";
pub(super) const STREAMS_ONLY: &str = "\"only streams take it\"";

/// Ten years, as in RabbitMQ.
pub const MAX_EXPIRY: Millis = 315_360_000_000;
const MAX_SEGMENT_BYTES: u64 = 3_000_000_000;
const MAX_CACHE_SIZE: u64 = 1_000_000;

/// The errors of these checks are RabbitMQ's, which are Erlang terms.
pub(super) type Checked<T> = std::result::Result<T, String>;

pub(super) fn unacceptable(field: Field<'_>) -> String {
    format!("{{unacceptable_type,{}}}", field.type_name())
}

pub(super) fn integer(field: Field<'_>) -> Checked<i64> {
    field.as_int().ok_or_else(|| format!("\"expected integer, got {}\"", field.type_name()))
}

fn unsigned(number: i64) -> Checked<u64> {
    number.try_into().map_err(|_| format!("{{value_negative,{number}}}"))
}

pub(super) fn count(field: Field<'_>) -> Checked<u64> {
    unsigned(integer(field)?)
}

fn positive(number: u64) -> Checked<u64> {
    if number == 0 { Err("{value_zero,0}".into()) } else { Ok(number) }
}

fn at_most(max: u64, number: u64) -> Checked<u64> {
    if number > max { Err(format!("{{max_value_exceeded,{number}}}")) } else { Ok(number) }
}

fn expiry(number: i64) -> Checked<Millis> {
    at_most(MAX_EXPIRY, unsigned(number)?).map_err(|_| format!("{{value_too_large,{number}}}"))
}

pub(super) fn flag(field: Field<'_>) -> Checked<bool> {
    field.as_bool().ok_or_else(|| unacceptable(field))
}

pub(super) fn text(field: Field<'_>) -> Checked<&str> {
    field.as_str().ok_or_else(|| unacceptable(field))
}

pub(super) fn name(field: Field<'_>) -> Checked<Name> {
    let name = text(field)?;
    at_most(255, name.len() as u64).map(|_| name.into()).map_err(|_| "\"longer than 255 bytes\"".into())
}

/// A number and a unit, such as `7D`.
pub(super) fn interval(field: Field<'_>) -> Checked<Millis> {
    const DAY: u64 = 86_400;
    let (text, units) =
        (text(field)?, [('s', 1), ('m', 60), ('h', 3600), ('D', DAY), ('M', 30 * DAY), ('Y', 365 * DAY)]);
    let read = |(unit, seconds): (char, u64)| {
        let digits = text.strip_suffix(unit).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()))?;
        Some(digits.parse::<u64>().ok().filter(|number| *number > 0)?.saturating_mul(seconds * 1000))
    };
    units.into_iter().find_map(read).ok_or_else(|| "invalid_max_age".into())
}

fn one_of<T: Copy>(field: Field<'_>, choices: &[(&str, T)], otherwise: &str) -> Checked<T> {
    let chosen = text(field)?;
    choices.iter().find(|(name, _)| *name == chosen).map(|(_, value)| *value).ok_or_else(|| otherwise.into())
}

pub(super) fn invalid(name: &str, queue: &dyn Display, why: impl Display) -> crate::error::Error {
    refusal!(PreconditionFailed, "invalid arg '{name}' for {queue}: {why}")
}

/// Reads a message's `expiration` property.
pub fn parse_expiration(expiration: &[u8]) -> Result<Millis> {
    let text = String::from_utf8_lossy(expiration);
    let parsed = text.parse().map_err(|_| "no_integer".into()).and_then(expiry);
    parsed.map_err(|why| refusal!(PreconditionFailed, "invalid expiration '{text}': {why}"))
}

impl Config {
    /// Checks each argument, and how they fit together. `queue` describes the queue, for errors.
    pub fn parse(arguments: TableRef<'_>, queue: &dyn Display) -> Result<Self> {
        let config = Self::parse_each(arguments, queue)?;
        for name in arguments.iter().filter_map(|(name, _)| str::from_utf8(name).ok()) {
            let for_queues =
                COMPARED.contains(&name) && !FOR_STREAMS_TOO.contains(&name) || name == "x-queue-master-locator";
            let for_queues = for_queues && !(config.is_work_queue() && name.starts_with("x-dead-letter-"));
            match (config.kind == QueueType::Stream, FOR_STREAMS_ONLY.contains(&name)) {
                (false, true) => return Err(invalid(name, queue, STREAMS_ONLY)),
                (true, false) if for_queues => {
                    refuse!(PreconditionFailed, "invalid arg '{name}' for {queue} of queue type rabbit_stream_queue")
                }
                _ => {}
            }
        }
        if config.dead_letter_routing_key.is_some() && config.dead_letter_exchange.is_none() {
            return Err(invalid("x-dead-letter-routing-key", queue, "routing_key_but_no_dlx_defined"));
        }
        if config.retry != Retry::Disabled && config.retry_min == 0 {
            return Err(invalid("x-delayed-retry-type", queue, "\"x-delayed-retry-min is required\""));
        }
        if config.retry_max.is_some_and(|max| max < config.retry_min) {
            return Err(invalid("x-delayed-retry-max", queue, "\"smaller than x-delayed-retry-min\""));
        }
        Ok(config)
    }

    /// Checks each argument by itself. Any mixture of valid arguments and policies passes, and makes sense.
    pub fn parse_each(arguments: TableRef<'_>, queue: &dyn Display) -> Result<Self> {
        let mut config = Self::default();
        for (name, field) in arguments.iter() {
            let name = String::from_utf8_lossy(name);
            config.take(&name, field).map_err(|why| invalid(&name, queue, why))?;
        }
        Ok(config)
    }

    fn take(&mut self, argument: &str, field: Field<'_>) -> Checked<()> {
        match argument {
            "x-queue-type" => match text(field)? {
                "classic" => self.one_copy = true,
                "quorum" => self.kind = QueueType::Quorum,
                "stream" => self.kind = QueueType::Stream,
                other => return Err(format!("\"unsupported queue type '{other}'\"")),
            },
            "x-quorum-initial-group-size" => self.one_copy |= positive(count(field)?)? == 1,
            "x-queue-leader-locator" | "x-queue-master-locator" => {
                let choices = [
                    ("client-local", true),
                    ("balanced", false),
                    ("random", false),
                    ("least-leaders", false),
                    ("min-masters", false),
                ];
                self.client_local = one_of(field, &choices, "invalid_queue_locator_arg")?;
            }
            "x-single-active-consumer" => self.single_active_consumer = flag(field)?,
            "x-max-priority" => self.max_priority = at_most(255, count(field)?)? as u8,
            "x-message-ttl" => self.message_ttl = Some(expiry(integer(field)?)?),
            "x-expires" => self.expires = Some(positive(expiry(integer(field)?)?)?),
            "x-max-length" => self.max_length = Some(count(field)?),
            "x-max-length-bytes" => self.max_length_bytes = Some(count(field)?),
            "x-overflow" => self.overflow = one_of(field, &Overflow::NAMES, "invalid_overflow")?,
            "x-dead-letter-exchange" => self.dead_letter_exchange = Some(name(field)?),
            "x-dead-letter-routing-key" => self.dead_letter_routing_key = Some(name(field)?),
            "x-dead-letter-strategy" => {
                let choices = [("at-most-once", false), ("at-least-once", true)];
                self.holds_unroutable = one_of(field, &choices, "invalid_dlx_strategy")?;
            }
            // A negative limit means none.
            "x-delivery-limit" => self.delivery_limit = integer(field)?.try_into().ok(),
            "x-delayed-retry-type" => self.retry = one_of(field, &Retry::NAMES, "invalid_delayed_retry_type")?,
            "x-delayed-retry-min" => self.retry_min = positive(expiry(integer(field)?)?)?,
            "x-delayed-retry-max" => self.retry_max = Some(positive(expiry(integer(field)?)?)?),
            "x-consumer-timeout" => self.consumer_timeout = Some(count(field)?),
            "x-message-deduplication" => self.deduplicates = flag(field)?,
            "x-deduplication-header" => self.deduplication_header = Some(name(field)?),
            "x-cache-size" => self.cache_size = Some(at_most(MAX_CACHE_SIZE, positive(count(field)?)?)?),
            "x-cache-ttl" => self.cache_ttl = Some(positive(expiry(integer(field)?)?)?),
            // Every backlog is on disk already.
            "x-max-in-memory-length" | "x-max-in-memory-bytes" => drop(count(field)?),
            "x-queue-mode" => {
                one_of(field, &[("default", ()), ("lazy", ())], &format!("\"unsupported queue mode '{field}'\""))?
            }
            "x-queue-version" => match count(field)? {
                1 | 2 => {}
                other => return Err(format!("\"unsupported queue version '{other}'\"")),
            },
            "x-max-age" => self.max_age = Some(interval(field)?),
            KEEP_ACKNOWLEDGED => self.keep_acknowledged = Some(interval(field)?),
            // A stream has no segments or Bloom filters, and is replicated like any queue.
            "x-stream-max-segment-size-bytes" => drop(at_most(MAX_SEGMENT_BYTES, count(field)?)?),
            "x-stream-filter-size-bytes" if !(16..=255).contains(&count(field)?) => {
                return Err("\"not from 16 to 255\"".into());
            }
            "x-initial-cluster-size" => drop(positive(count(field)?)?),
            _ => {}
        }
        Ok(())
    }

    /// Refuses a redeclare whose arguments ask for another queue than `current` did.
    pub fn check_redeclare(&self, current: TableRef<'_>, received: TableRef<'_>, queue: &dyn Display) -> Result<()> {
        // Only the type is validated. Any other wrong value shows as a difference, as in RabbitMQ.
        let asked: TableBuilder = received.iter().filter(|(name, _)| *name == b"x-queue-type").collect();
        let (kind, asked) = (self.kind.name(), Self::parse(asked.view(), queue)?.kind.name());
        // An address may have made the queue before its application came to declare it, as a plain durable one.
        if kind != asked && !(self.is_work_queue() && received.get("x-queue-type").is_none()) {
            refuse!(
                PreconditionFailed,
                "inequivalent arg 'x-queue-type' for {queue}: received '{asked}' but current is '{kind}'"
            );
        }
        if received.get(KEEP_ACKNOWLEDGED).is_some() {
            check_equivalent(&[KEEP_ACKNOWLEDGED], current, received, queue)?;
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
    let plain = |field: Field<'_>| if field.is_void() { "'undefined'".into() } else { format!("'{field}'") };
    let typed = |field: Option<Field<'_>>| {
        field.map_or("none".into(), |field| format!("the value {} of type '{}'", plain(field), field.type_name()))
    };
    for name in names {
        let (received, current) = match (received.get(name), current.get(name)) {
            (None, None) => continue,
            (Some(a), Some(b)) if a.equivalent(b) => continue,
            (Some(a), Some(b)) => (plain(a), plain(b)),
            (a, b) => (typed(a), typed(b)),
        };
        refuse!(
            PreconditionFailed,
            "inequivalent arg '{name}' for {subject}: received {received} but current is {current}"
        );
    }
    Ok(())
}
