//! Files that people write.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// UTF-8, or UTF-16 behind a byte order mark, as PowerShell saves it.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is not UTF-8 text");
    Ok(text)
}

pub fn read(path: &Path) -> Result<String> {
    let read = || anyhow::Ok(decode(&std::fs::read(path)?)?.into_owned());
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Whether `given` looks like a slip for `known`.
pub fn is_like(given: &str, known: &str) -> bool {
    given.len() < 64 && strsim::damerau_levenshtein(&given.trim().to_lowercase(), known) <= known.len() / 5 + 1
}
