//! The rules of headers exchanges.

use crate::error::{Result, refuse};
use crate::message::TableRef;

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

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

pub fn matches(binding: TableRef<'_>, headers: TableRef<'_>) -> bool {
    let mode = binding.get("x-match").and_then(|mode| mode.as_bytes()).unwrap_or(b"all");
    let counts = |name: &[u8]| name != b"x-match" && (mode.ends_with(b"-with-x") || !name.starts_with(b"x-"));
    // A void value asks only that the header be present.
    let mut outcomes = binding
        .iter()
        .filter(|(name, _)| counts(name))
        .map(|(name, wanted)| headers.get(name).is_some_and(|found| wanted.is_void() || wanted.equivalent(found)));
    if mode.starts_with(b"any") { outcomes.any(|hit| hit) } else { outcomes.all(|hit| hit) }
}
