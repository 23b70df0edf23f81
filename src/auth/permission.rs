//! What a stored user may do in a vhost.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ids::Name;
use crate::pattern::Pattern;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub const ALL: [Self; 3] = [Self::Configure, Self::Write, Self::Read];

    pub fn name(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

/// A regular expression for names or routing keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// As it was given.
    pub text: String,
    pattern: Pattern,
}

impl Rule {
    /// Each `{variable}` stands for its value, taken literally. As in RabbitMQ, no text means `^$`.
    pub fn new(right: Right, text: String, variables: &[(&str, &str)]) -> Result<Self, String> {
        let mut pieces = text.split('{');
        let mut expanded = if text.is_empty() { "^$" } else { pieces.next().unwrap_or_default() }.to_owned();
        for piece in pieces.filter(|_| !text.is_empty()) {
            let known = |(name, value): &(&str, &str)| {
                Some(fancy_regex::escape(value).into_owned() + piece.strip_prefix(name)?.strip_prefix('}')?)
            };
            expanded += &variables.iter().find_map(known).unwrap_or_else(|| format!("{{{piece}"));
        }
        let pattern = Pattern::new(&expanded);
        let pattern = pattern.map_err(|why| format!("{} is not a valid regular expression: {why}", right.name()))?;
        Ok(Self { text, pattern })
    }

    #[inline]
    pub fn allows(&self, name: &str) -> bool {
        self.text == ".*" || self.pattern.matches(name)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub vhost: Name,
    pub user: Name,
    /// In the order of [`Right::ALL`].
    pub rules: [Rule; 3],
}

impl Permission {
    pub fn new(vhost: Name, user: Name, [configure, write, read]: [String; 3]) -> Result<Self, String> {
        let rule = |right, text| Rule::new(right, text, &[]);
        let rules = [rule(Right::Configure, configure)?, rule(Right::Write, write)?, rule(Right::Read, read)?];
        Ok(Self { vhost, user, rules })
    }

    pub fn full(vhost: Name, user: Name) -> Self {
        Self::new(vhost, user, [".*"; 3].map(String::from)).expect("the pattern is valid")
    }
}

/// Limits the keys with which a user may publish to a topic exchange, and bind to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicPermission {
    pub vhost: Name,
    pub user: Name,
    pub exchange: Name,
    pub write: Rule,
    pub read: Rule,
}

impl TopicPermission {
    pub fn new(vhost: Name, user: Name, exchange: Name, [write, read]: [String; 2]) -> Result<Self, String> {
        let rule = |right, text| Rule::new(right, text, &[("username", &user), ("vhost", &vhost)]);
        Ok(Self { write: rule(Right::Write, write)?, read: rule(Right::Read, read)?, vhost, user, exchange })
    }

    #[inline]
    pub fn allows(&self, right: Right, key: &str, client: Option<&ClientName>) -> bool {
        let rule = if right == Right::Write { &self.write } else { &self.read };
        let Some(client) = client.filter(|_| rule.text.contains("{client_id}")) else { return rule.allows(key) };
        let mut compiled = client.rule.lock();
        if compiled.as_ref().is_none_or(|compiled| compiled.text != rule.text) {
            let variables = [("username", &*self.user), ("vhost", &self.vhost), ("client_id", &client.id)];
            *compiled = Rule::new(right, rule.text.clone(), &variables).ok().map(Box::new);
        }
        compiled.as_ref().is_some_and(|rule| rule.allows(key))
    }
}

/// What `{client_id}` stands for on one connection.
#[derive(Debug)]
pub struct ClientName {
    id: Name,
    /// The last one that needed it, since compiling costs far more than a publish.
    rule: Mutex<Option<Box<Rule>>>,
}

impl ClientName {
    pub fn new(id: Name) -> Arc<Self> {
        Arc::new(Self { id, rule: Mutex::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_taken_literally_and_other_braces_are_left() {
        let rule = Rule::new(Right::Write, r"^{username}\.x{2}$".into(), &[("username", "a.*")]).unwrap();
        assert!(rule.allows("a.*.xx") && !rule.allows("abc.xx") && !rule.allows("a.*.x"));
        let nothing = Rule::new(Right::Read, String::new(), &[]).unwrap();
        assert!(nothing.allows("") && !nothing.allows("a"));
    }
}
