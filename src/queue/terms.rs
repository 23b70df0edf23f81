//! The arguments of consumers. One that is known is enforced or refused.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::arguments::{Checked, STREAMS_ONLY, count, flag, integer, interval, invalid, name, text, unacceptable};
use super::{Config, Filter, Millis, QueueType, Selector};
use crate::error::Result;
use crate::ids::Name;
use crate::message::{Field, TableRef};

/// The group of those who name none, where a stream's consumers share its messages.
pub const DEFAULT_GROUP: &str = "default";
const MAX_VALUES_BYTES: usize = 16 << 10;
/// In seconds this is the year 5138, and in milliseconds 1973.
const LEAST_MILLIS: u64 = 100_000_000_000;
const STREAM_ARGUMENTS: [&str; 6] = [
    "x-stream-offset",
    "x-stream-filter",
    "x-stream-match-unfiltered",
    "x-consumer-group",
    "x-auto-commit",
    "x-single-active-consumer",
];

/// Where in a stream a consumer, or a new group, begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    First,
    /// The last batch that was written.
    Last,
    Next,
    Offset(u64),
    Time(Millis),
    Ago(Millis),
}

impl Start {
    fn parse(field: Field<'_>) -> Option<Self> {
        let Some(text) = field.as_str() else {
            let time = field.as_timestamp().map(|seconds| Self::Time(seconds.saturating_mul(1000)));
            return time.or(field.as_int().map(|offset| Self::Offset(offset.max(0) as u64)));
        };
        // All but RabbitMQ's three words and its intervals are FluxMQ's forms.
        Some(match text.split_once('=').unwrap_or(("", text)) {
            ("", "first" | "earliest") => Self::First,
            ("", "last") => Self::Last,
            ("", "next" | "latest") => Self::Next,
            ("timestamp", time) => {
                Self::Time(time.parse().ok().map(|time| if time < LEAST_MILLIS { time * 1000 } else { time })?)
            }
            ("" | "offset", offset) => offset.parse().map(Self::Offset).or(interval(field).map(Self::Ago)).ok()?,
            _ => return None,
        })
    }
}

/// How a group works. Its members must agree on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manner {
    /// Only `$commit` moves its stored position.
    pub manual_commit: bool,
    pub single_active: bool,
}

/// What a consumer reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub filter: Filter,
    /// By default a group starts with the first message, and any other consumer with the next.
    pub start: Option<Start>,
    pub group: Option<Name>,
    pub manner: Manner,
}

/// What the arguments of `basic.consume` ask for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ConsumerArguments {
    pub priority: i64,
    pub timeout: Option<Millis>,
    pub terms: Terms,
}

fn filter_values(field: Field<'_>) -> Checked<BTreeSet<Vec<u8>>> {
    if field.value().len() > MAX_VALUES_BYTES {
        return Err(format!("\"longer than {MAX_VALUES_BYTES} bytes\""));
    }
    let items = field.as_array().map_or_else(|| vec![field], Vec::from_iter);
    items.into_iter().map(|item| item.as_bytes().map(Vec::from).ok_or_else(|| unacceptable(item))).collect()
}

impl ConsumerArguments {
    pub fn parse(arguments: TableRef<'_>, config: &Config, queue: &dyn Display) -> Result<Self> {
        let mut parsed = Self::default();
        for (name, field) in arguments.iter() {
            let name = String::from_utf8_lossy(name);
            let checked = match config.kind != QueueType::Stream && STREAM_ARGUMENTS.contains(&&*name) {
                true => Err(STREAMS_ONLY.into()),
                false => parsed.take(&name, field),
            };
            checked.map_err(|why| invalid(&name, queue, why))?;
        }
        if config.kind == QueueType::Stream {
            parsed.fit_to_stream(arguments, config, queue)?;
        }
        Ok(parsed)
    }

    fn take(&mut self, argument: &str, field: Field<'_>) -> Checked<()> {
        let Terms { filter, start, group, manner } = &mut self.terms;
        match argument {
            "x-priority" => self.priority = integer(field)?,
            "x-consumer-timeout" => self.timeout = Some(count(field)?),
            // As in JMS, an empty selector is none.
            "x-selector" if text(field)?.trim().is_empty() => {}
            "x-selector" => filter.selector = Some(Selector::parse(text(field)?).map_err(|why| format!("\"{why}\""))?),
            "x-stream-offset" => {
                let why = || format!("{{invalid_stream_offset_arg,{{{},{field}}}}}", field.type_name());
                *start = Some(Start::parse(field).ok_or_else(why)?);
            }
            "x-stream-filter" => filter.values = Some((filter_values(field)?, false)),
            "x-stream-match-unfiltered" => drop(flag(field)?),
            "x-consumer-group" => *group = Some(name(field)?).filter(|name| !name.is_empty()),
            "x-auto-commit" => {
                manner.manual_commit = !field.as_str().and_then(|text| text.parse().ok()).map_or(flag(field), Ok)?
            }
            "x-single-active-consumer" => manner.single_active = flag(field)?,
            _ => {}
        }
        Ok(())
    }

    fn fit_to_stream(&mut self, arguments: TableRef<'_>, config: &Config, queue: &dyn Display) -> Result<()> {
        let Terms { filter, group, manner, .. } = &mut self.terms;
        if let Some((_, unfiltered)) = &mut filter.values {
            *unfiltered = arguments.get("x-stream-match-unfiltered").and_then(Field::as_bool) == Some(true);
        }
        manner.single_active |= config.single_active_consumer;
        if manner.single_active || config.is_work_queue() {
            group.get_or_insert_with(|| DEFAULT_GROUP.into());
        }
        let for_groups =
            [("x-priority", arguments.get("x-priority").is_some()), ("x-auto-commit", manner.manual_commit)];
        match for_groups.into_iter().find(|(_, given)| *given && group.is_none()) {
            Some((name, _)) => Err(invalid(name, queue, "\"on a stream it needs x-consumer-group\"")),
            None => Ok(()),
        }
    }
}
