//! The rules of headers exchanges, and an index that spares them a look at every binding.

use std::sync::Arc;

use imbl::OrdSet;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::hashing::digest;
use crate::error::{Result, refuse};
use crate::message::{Field, TableRef};
use crate::topology::{Binding, Map};

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

/// The place in the index for bindings that ask for nothing.
const UNCONDITIONAL: u64 = 0;

pub fn check(binding: TableRef<'_>) -> Result<()> {
    match binding.get("x-match") {
        Some(mode) if mode.as_bytes().is_none() => {
            refuse!(
                PreconditionFailed,
                "Invalid x-match field type {} (value {mode}); expected longstr",
                mode.type_name()
            )
        }
        Some(mode) if !MODES.contains(&mode.as_str().unwrap_or_default()) => refuse!(
            PreconditionFailed,
            "Invalid x-match field value <<\"{mode}\">>; expected all, any, all-with-x, or any-with-x"
        ),
        _ => Ok(()),
    }
}

/// Whether one condition is enough, and the conditions. A void value asks only that the header be present.
fn conditions(binding: &Binding) -> (bool, impl Iterator<Item = (&[u8], Field<'_>)>) {
    let mode = binding.arguments.get("x-match").and_then(|mode| mode.as_bytes()).unwrap_or(b"all");
    let counts = |name: &[u8]| name != b"x-match" && (mode.ends_with(b"-with-x") || !name.starts_with(b"x-"));
    (mode.starts_with(b"any"), binding.arguments.view().iter().filter(move |(name, _)| counts(name)))
}

pub fn matches(binding: &Binding, headers: TableRef<'_>) -> bool {
    let (any, mut conditions) = conditions(binding);
    let is_met = |(name, wanted): (&[u8], Field<'_>)| {
        headers.get(name).is_some_and(|found| wanted.is_void() || wanted.equivalent(found))
    };
    if any { conditions.any(is_met) } else { conditions.all(is_met) }
}

/// The place in the index for a header with this value, or with any value if it is void.
fn place((name, value): (&[u8], Field<'_>)) -> u64 {
    if value.is_void() { xxh3_64(name) } else { digest(value, xxh3_64(name)) }
}

/// Bindings, by the hash of a condition. An `any` binding is under each of its conditions, and an `all` binding under
/// the one that the fewest others were under. What is found is checked in full, so that choice affects only speed.
#[derive(Clone, Default)]
pub struct Conditions(Map<u64, OrdSet<Arc<Binding>>>);

impl Conditions {
    pub fn add(&mut self, binding: &Arc<Binding>) {
        let (any, conditions) = conditions(binding);
        let mut places: Vec<_> = conditions.map(place).collect();
        if !any {
            let rarest = places.iter().min_by_key(|place| self.0.get(*place).map_or(0, OrdSet::len));
            places = vec![rarest.copied().unwrap_or(UNCONDITIONAL)];
        }
        for place in places {
            self.0.entry(place).or_default().insert(binding.clone());
        }
    }

    pub fn remove(&mut self, binding: &Arc<Binding>) {
        for place in conditions(binding).1.map(place).chain([UNCONDITIONAL]) {
            if self.0.get_mut(&place).is_some_and(|set| set.remove(binding).is_some() && set.is_empty()) {
                self.0.remove(&place);
            }
        }
    }

    pub fn matching<'a>(&'a self, headers: TableRef<'_>, visit: impl FnMut(&'a Arc<Binding>)) {
        // Both lists lose their repeats, or repeated headers and long `any` bindings would multiply the work.
        let mut places = SmallVec::<[u64; 32]>::from_slice(&[UNCONDITIONAL]);
        places.extend(headers.iter().flat_map(|header| [xxh3_64(header.0), place(header)]));
        places.retain(|place| self.0.contains_key(place));
        places.sort_unstable();
        places.dedup();
        let mut candidates: SmallVec<[_; 16]> = places.iter().flat_map(|place| &self.0[place]).collect();
        candidates.sort_unstable_by_key(|binding| Arc::as_ptr(binding));
        candidates.dedup_by_key(|binding| Arc::as_ptr(binding));
        candidates.into_iter().filter(|binding| matches(binding, headers)).for_each(visit);
    }
}
