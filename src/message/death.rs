//! Dead letters: the `x-death` history, as RabbitMQ writes it.

use std::collections::BTreeMap;

use super::{BLIND_COPIES, Field, Message, Properties, Property, Table, TableBuilder, TableRef};

const HISTORY: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["rejected", "expired", "maxlen", "delivery_limit"][self as usize]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    /// Since the Unix epoch.
    pub seconds: u64,
    /// The broker wrote the message's history. One that a client published is replaced, as in RabbitMQ 4.
    pub again: bool,
    /// An earlier death gave it a routing key in place of its own, and of those in `CC`.
    pub rekeyed: bool,
}

fn history(headers: TableRef<'_>) -> impl Iterator<Item = TableRef<'_>> {
    headers.get(HISTORY).and_then(Field::as_array).into_iter().flatten().filter_map(Field::as_table)
}

fn text<'a>(entry: TableRef<'a>, name: &str) -> &'a str {
    entry.get(name).and_then(Field::as_str).unwrap_or_default()
}

/// The queues that a dead letter has died in since a client last rejected it. To enter one again would be a cycle.
pub fn cycle(headers: TableRef<'_>) -> impl Iterator<Item = &str> {
    history(headers)
        .take_while(|entry| text(*entry, "reason") != Reason::Rejected.name())
        .map(|entry| text(entry, "queue"))
}

/// The queue that a dead letter last died in, and how it had got there.
pub struct Origin<'a> {
    pub queue: &'a str,
    pub exchange: &'a str,
    pub routing_key: &'a str,
}

impl<'a> Origin<'a> {
    pub fn of(message: &Message<'a>) -> Option<Self> {
        let entry = history(message.read_properties().headers).next()?;
        let key = entry.get("routing-keys").and_then(|keys| keys.as_array()?.next()?.as_str());
        // A client may have written the history.
        let short = |name: &'a str| Some(name).filter(|name| name.len() <= 255);
        let (exchange, routing_key) = (short(text(entry, "exchange"))?, short(key.unwrap_or_default())?);
        Some(Self { queue: entry.get("queue")?.as_str()?, exchange, routing_key })
    }
}

impl Death<'_> {
    /// The properties of the dead letter: with this death recorded, and without `expiration`.
    pub fn record(&self, message: &Message<'_>) -> Vec<u8> {
        let Properties { headers, expiration, .. } = message.read_properties();
        let earlier = || history(headers).filter(|_| self.again);
        let same =
            |entry: &TableRef<'_>| (text(*entry, "queue"), text(*entry, "reason")) == (self.queue, self.reason.name());
        let latest = match earlier().find(same) {
            Some(entry) => {
                let count = entry.get("count").and_then(Field::as_int).unwrap_or(0);
                entry.without(&["count"]).int("count", count + 1).finish()
            }
            None => self.first_entry(message, headers, expiration),
        };
        let entries = std::iter::once(latest.view()).chain(earlier().filter(|entry| !same(entry)));

        let summary: &[&str] = if self.again { &LAST } else { &[FIRST, LAST].concat() };
        let mut headers = headers.without(&[summary, &[HISTORY]].concat()).array(HISTORY, entries.map(Field::table));
        let values = [message.exchange, self.queue.as_bytes(), self.reason.name().as_bytes()];
        for (name, value) in summary.iter().zip(values.iter().cycle()) {
            headers = headers.string(name, value);
        }
        message.properties_with(&[(Property::Headers, Some(headers.view().entries())), (Property::Expiration, None)])
    }

    fn first_entry(&self, message: &Message<'_>, headers: TableRef<'_>, expiration: Option<&[u8]>) -> Table {
        let listed =
            |name| headers.get(name).and_then(Field::as_array).into_iter().flatten().filter_map(Field::as_bytes);
        let mut hidden = BTreeMap::<_, usize>::new();
        listed(BLIND_COPIES).for_each(|key| *hidden.entry(key).or_default() += 1);
        // RabbitMQ takes each blind key out where it first occurs, which need not be in `BCC`.
        let copies = listed("CC").chain(listed(BLIND_COPIES)).filter(|_| !self.rekeyed);
        let keys = std::iter::once(message.routing_key)
            .chain(copies)
            .filter(|key| hidden.get_mut(key).filter(|left| **left > 0).map(|left| *left -= 1).is_none());
        let mut entry = TableBuilder::default();
        if let Some(expiration) = expiration {
            entry = entry.string("original-expiration", expiration);
        }
        entry
            .int("count", 1)
            .string("reason", self.reason.name())
            .string("queue", self.queue)
            .timestamp("time", self.seconds)
            .string("exchange", message.exchange)
            .array("routing-keys", keys.map(Field::string))
            .finish()
    }
}
