//! FluxMQ's addresses, `$queue/<name>[/<key or filter>]`, which every protocol takes.

use crate::error::{Result, refusal, refuse};

pub const PREFIX: &str = "$queue/";
const MAX_BYTES: usize = 255;

/// A last level that asks for something other than storing the message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Ack,
    Nack,
    Reject,
    Commit,
}

impl Verb {
    fn parse(level: &str) -> Option<Self> {
        let verbs = [("$ack", Self::Ack), ("$nack", Self::Nack), ("$reject", Self::Reject), ("$commit", Self::Commit)];
        verbs.into_iter().find(|(name, _)| *name == level).map(|(_, verb)| verb)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address<'a> {
    pub queue: &'a str,
    /// A key to a publisher, and a filter to a consumer. It may be empty.
    pub rest: &'a str,
    pub verb: Option<Verb>,
}

impl<'a> Address<'a> {
    /// `None` for a name without the prefix.
    pub fn parse(text: &'a str) -> Option<Result<Self>> {
        let path = text.strip_prefix(PREFIX)?;
        Some(Self::parse_path(path).map_err(|why| refusal!(PreconditionFailed, "invalid address '{text}': {why}")))
    }

    fn parse_path(path: &'a str) -> Result<Self, &'static str> {
        let verb = path.rsplit_once('/').and_then(|(before, last)| Some((before, Verb::parse(last)?)));
        let (path, verb) = verb.map_or((path, None), |(before, verb)| (before, Some(verb)));
        let (queue, rest) = path.split_once('/').filter(|_| verb != Some(Verb::Commit)).unwrap_or((path, ""));
        match queue {
            _ if PREFIX.len() + path.len() > MAX_BYTES => Err("it is longer than 255 bytes"),
            "" | "+" | "#" => Err("it names no queue"),
            _ if queue.contains(['\r', '\n']) => Err("the queue's name has a line break"),
            _ if path.split('/').any(|level| Verb::parse(level).is_some()) => Err("a verb must be the last level"),
            _ => Ok(Self { queue, rest, verb }),
        }
    }

    /// The filter of a consumer's address, if it has one.
    pub fn filter(&self) -> Result<Option<&'a str>> {
        let filter = self.rest;
        if self.verb.is_some() {
            refuse!(PreconditionFailed, "an address that ends in a verb cannot be consumed from");
        }
        let mut levels = filter.rsplit('/').enumerate();
        if levels.any(|(place, level)| level.contains(['+', '#']) && level != "+" && (place, level) != (0, "#")) {
            refuse!(PreconditionFailed, "invalid filter '{filter}': + must be a whole level, and # the whole last one");
        }
        Ok(Some(filter).filter(|filter| !filter.is_empty()))
    }
}

/// What a filter sees of a message: the rest of its address, or the routing key that an exchange routed it by.
pub fn key_of<'a>(exchange: &[u8], routing_key: &'a [u8]) -> &'a [u8] {
    if !exchange.is_empty() {
        return routing_key;
    }
    let path = routing_key.strip_prefix(PREFIX.as_bytes()).unwrap_or_default();
    path.splitn(2, |byte| *byte == b'/').nth(1).unwrap_or_default()
}

/// As in MQTT, `+` stands for one level, and `#` for all the rest.
pub fn matches(filter: &str, key: &[u8]) -> bool {
    let mut levels = key.split(|byte| *byte == b'/').filter(|_| !key.is_empty());
    for wanted in filter.split('/') {
        match levels.next() {
            _ if wanted == "#" => return true,
            Some(level) if wanted == "+" || wanted.as_bytes() == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<(&str, &str, Option<Verb>)> {
        Address::parse(text).unwrap().ok().map(|Address { queue, rest, verb }| (queue, rest, verb))
    }

    #[test]
    fn the_first_level_is_the_queue_and_a_verb_comes_last() {
        assert_eq!(Address::parse("queue/orders"), None);
        assert_eq!(parse("$queue/orders"), Some(("orders", "", None)));
        assert_eq!(parse("$queue/orders/eu/de"), Some(("orders", "eu/de", None)));
        assert_eq!(parse("$queue/orders/eu/$ack"), Some(("orders", "eu", Some(Verb::Ack))));
        assert_eq!(parse("$queue/shop/events/$commit"), Some(("shop/events", "", Some(Verb::Commit))));
        for malformed in ["$queue/", "$queue//eu", "$queue/#", "$queue/$commit", "$queue/orders/$ack/eu"] {
            assert_eq!(parse(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn filters_match_level_by_level() {
        let keys = ["", "eu", "eu/de", "eu/de/berlin", "us/de"];
        let matching = |filter| Vec::from_iter(keys.into_iter().filter(|key| matches(filter, key.as_bytes())));
        assert_eq!(matching("#"), keys);
        assert_eq!(matching("eu/#"), ["eu", "eu/de", "eu/de/berlin"]);
        assert_eq!(matching("+/de"), ["eu/de", "us/de"]);
        assert_eq!(matching("+"), ["eu"]);
        for invalid in ["$queue/q/#/de", "$queue/q/eu#", "$queue/q/e+", "$queue/q/$ack"] {
            assert!(Address::parse(invalid).unwrap().unwrap().filter().is_err(), "{invalid}");
        }
    }
}
