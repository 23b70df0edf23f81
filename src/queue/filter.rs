//! Which messages a consumer wants.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Selector;
use super::death::Step;
use crate::address;
use crate::ids::Name;
use crate::message::{Chunk, Message};

const VALUE_HEADER: &str = "x-stream-filter-value";
/// What looking at a message costs a step, beyond its properties.
const MESSAGE_COST: usize = 64;

/// A message must pass every part.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    /// From a `$queue/` address.
    pub key: Option<Name>,
    /// From `x-stream-filter`, with whether a message without a value passes.
    pub values: Option<(BTreeSet<Vec<u8>>, bool)>,
    pub selector: Option<Selector>,
}

impl Filter {
    pub fn takes_all(&self) -> bool {
        self.key.as_deref().is_none_or(|key| key == "#") && !self.reads_properties()
    }

    pub(super) fn reads_properties(&self) -> bool {
        self.values.is_some() || self.selector.is_some()
    }

    pub(super) fn takes(&self, message: &Message<'_>, step: &mut Step) -> bool {
        let mut cost = MESSAGE_COST;
        let key = || address::key_of(message.exchange, message.routing_key);
        let mut takes = self.key.as_ref().is_none_or(|filter| address::matches(filter, key()));
        if takes && self.reads_properties() {
            let properties = message.read_properties();
            let has_value = |(values, unfiltered): &(BTreeSet<_>, bool)| {
                let value = properties.headers.get(VALUE_HEADER).and_then(|value| value.as_bytes());
                value.map_or(*unfiltered, |value| values.contains(value))
            };
            cost += properties.headers.entries().len();
            takes = self.values.as_ref().is_none_or(has_value)
                && self.selector.as_ref().is_none_or(|selector| selector.matches(message, &properties, &mut cost));
        }
        step.spend(cost);
        takes
    }

    /// The first stretch of at most `most` messages that pass. None before it does. It is empty if the indexes, or
    /// the step, ran out first.
    pub(super) fn find(&self, chunk: &Chunk, indexes: Range<u32>, most: u32, step: &mut Step) -> Range<u32> {
        if self.takes_all() {
            return indexes.start..indexes.end.min(indexes.start.saturating_add(most));
        }
        let mut found = indexes.start..indexes.start;
        for message in chunk.messages(indexes) {
            if found.len() == most as usize || !step.spend(0) {
                break;
            } else if self.takes(&message, step) {
                found.end += 1;
            } else if found.is_empty() {
                found = found.end + 1..found.end + 1;
            } else {
                break;
            }
        }
        found
    }
}
