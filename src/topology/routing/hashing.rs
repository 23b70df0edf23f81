//! Exchanges that pick one destination for each message: by a consistent hash, by a remainder, or at random.
//!
//! The choice depends only on names and weights, so every node makes the same one, whatever the order of the binds.
//! The hashes are therefore part of the product: a change to them moves users' keys.

use std::sync::{Arc, OnceLock};

use imbl::OrdMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Envelope;
use crate::error::{Result, refuse};
use crate::message::{Field, Properties, Property, TableRef};
use crate::topology::{Binding, Destination};

const MAX_WEIGHT: u32 = 1_000_000;

/// Equal for values that are equivalent.
pub fn digest(value: Field<'_>, seed: u64) -> u64 {
    // Adding zero turns -0.0 into 0.0.
    let number = value.as_int().map(i64::to_be_bytes).or_else(|| Some((value.as_float()? + 0.0).to_be_bytes()));
    xxh3_64_with_seed(number.as_ref().map_or(value.encoded(), |bytes| bytes), seed)
}

/// What a consistent-hash exchange hashes.
#[derive(Clone)]
pub enum HashOn {
    RoutingKey,
    Header(Arc<[u8]>),
    Property(Property),
}

impl HashOn {
    pub fn parse(arguments: TableRef<'_>) -> Result<Self> {
        Ok(match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Self::RoutingKey,
            (Some(header), None) => match header.as_bytes() {
                Some(name) => Self::Header(name.into()),
                None => refuse!(PreconditionFailed, "invalid type '{}' for arg 'hash-header'", header.type_name()),
            },
            (None, Some(property)) => Self::Property(match property.as_str() {
                Some("correlation_id") => Property::CorrelationId,
                Some("message_id") => Property::MessageId,
                Some("timestamp") => Property::Timestamp,
                _ => refuse!(PreconditionFailed, "Unsupported property: {property}"),
            }),
            _ => refuse!(PreconditionFailed, "hash-header and hash-property are mutually exclusive"),
        })
    }

    /// Messages that lack the header or property all hash alike, as in RabbitMQ.
    pub fn hash(&self, message: &Envelope<'_>) -> u64 {
        match self {
            Self::RoutingKey => message.keys.iter().fold(0, |seed, key| xxh3_64_with_seed(key.as_bytes(), seed)),
            Self::Header(name) => message.headers.get(name).map_or(0, |value| digest(value, 0)),
            Self::Property(property) => Properties::find(message.properties, *property).map_or(0, xxh3_64),
        }
    }
}

/// The weight that a binding key of a consistent-hash exchange stands for.
pub fn parse_weight(key: &str) -> Result<u32> {
    match key.parse::<i128>() {
        Err(_) if key.is_empty() => refuse!(PreconditionFailed, "The binding key must be an integer: <<>>"),
        Err(_) => refuse!(PreconditionFailed, "The binding key must be an integer: <<\"{key}\">>"),
        Ok(..1) => refuse!(PreconditionFailed, "The binding key must be greater than 0"),
        Ok(weight) if weight > MAX_WEIGHT.into() => {
            refuse!(PreconditionFailed, "The binding key must not exceed {MAX_WEIGHT}")
        }
        Ok(weight) => Ok(weight as u32),
    }
}

#[derive(Clone)]
struct Member {
    weight: u32,
    /// The hash of the destination's name, so that a queue that is declared anew gets its keys back.
    seed: u64,
    destination: Destination,
}

#[derive(Clone, Default)]
pub struct Members {
    by_binding: OrdMap<Arc<Binding>, Member>,
    /// Made by the first message after a change, so that a run of binds does not pay for it.
    listed: OnceLock<Arc<[Member]>>,
}

impl Members {
    pub fn add(&mut self, binding: &Arc<Binding>, destination_name: &str, weight: u32) {
        let destination = binding.destination.clone();
        let seed = xxh3_64_with_seed(destination_name.as_bytes(), matches!(destination, Destination::Queue(_)).into());
        self.by_binding.insert(binding.clone(), Member { weight, seed, destination });
        self.listed.take();
    }

    pub fn remove(&mut self, binding: &Arc<Binding>) {
        self.by_binding.remove(binding);
        self.listed.take();
    }

    fn list(&self) -> &[Member] {
        self.listed.get_or_init(|| {
            let mut members: Vec<_> = self.by_binding.values().cloned().collect();
            members.sort_by_key(|member| (member.weight, member.seed));
            members.into()
        })
    }

    /// Each binding takes an equal share of the numbers.
    pub fn by_remainder(&self, number: u64) -> Option<&Destination> {
        let members = self.list();
        Some(&members[number.checked_rem(members.len() as u64)? as usize].destination)
    }

    /// Weighted rendezvous hashing: each member draws a number for the key, and the best draw wins. Shares follow the
    /// weights with no ring of points to store, and a change moves keys only to or from the member that changed.
    pub fn by_rendezvous(&self, hash: u64) -> Option<&Destination> {
        let draw = |member: &Member| xxh3_64_with_seed(&hash.to_le_bytes(), member.seed);
        // Among equal weights the highest draw wins, so the logarithm is taken only once for each weight.
        let finalists = self.list().chunk_by(|a, b| a.weight == b.weight).filter_map(|equals| {
            let (draw, member) = equals.iter().map(|member| (draw(member), member)).max_by_key(|(draw, _)| *draw)?;
            Some(((draw as f64 / u64::MAX as f64).ln() / f64::from(member.weight), member))
        });
        finalists.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, member)| &member.destination)
    }
}
