//! The regular expression of a policy or a permission.

use std::fmt;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const MAX_TEXT_BYTES: usize = 4 << 10;
const MAX_COMPILED_BYTES: usize = 256 << 10;
/// A count of steps, and not a time, so that every replica gives up on the same names.
const MAX_BACKTRACKS: usize = 20_000;

/// Matches bytes, and has the lookaround that RabbitMQ's users rely on, as in `^(?!amq\.)`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("it is longer than {MAX_TEXT_BYTES} bytes"));
        }
        Self::compile(text, MAX_COMPILED_BYTES)
    }

    fn compile(text: &str, max_bytes: usize) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(text);
        builder.bytes_mode(BytesMode::Ascii).backtrack_limit(MAX_BACKTRACKS);
        builder.delegate_size_limit(max_bytes).delegate_dfa_size_limit(max_bytes);
        builder.build().map(Self).map_err(|error| error.to_string())
    }

    /// A name that takes too many steps does not match.
    pub fn matches(&self, name: &str) -> bool {
        self.decide(name).unwrap_or(false)
    }

    /// `None` if the name takes too many steps.
    pub fn decide(&self, name: &str) -> Option<bool> {
        self.0.is_match(name.as_bytes()).ok()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    /// What one release has stored must load in the next, even if it compiles it to something larger.
    fn try_from(stored: String) -> Result<Self, String> {
        Self::compile(&stored, 16 * MAX_COMPILED_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_unanchored_and_may_look_ahead() {
        for (pattern, hit, miss) in
            [("der", "orders", "odd"), (r"^(?!amq\.).*", "café", "amq.gen"), (r"^é\.\w{2,200}$", "é.ab", "é.a")]
        {
            let pattern = Pattern::new(pattern).unwrap();
            assert!(pattern.matches(hit) && !pattern.matches(miss), "{pattern}");
        }
    }

    #[test]
    fn size_and_work_are_bounded() {
        for pattern in ["(", &"a".repeat(5000), "((a{100}){100}){100}", &"(".repeat(2000)] {
            assert!(Pattern::new(pattern).is_err());
        }
        assert!(!Pattern::new(r"^((?=a)a|a)*\1b").unwrap().matches(&"a".repeat(255)));
    }
}
