//! What a queue should do, one message at a time and all in memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use crate::message::Reason;
use crate::queue::{Config, Millis, Outcome, Overflow, Retry};

/// The lane, and a serial number, which the body repeats. They sort in the order of delivery.
pub type Key = (Reverse<u8>, u64);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Ready,
    BackingOff(Millis),
    /// With the consumer, and its timeout.
    Held(u32, Option<Millis>),
}

#[derive(Debug, Clone, Default)]
pub struct Item {
    pub size: u64,
    pub durable: bool,
    pub deadline: Option<Millis>,
    pub state: State,
    pub returns: u32,
    pub failures: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Consumer {
    pub prefetch: u64,
    pub priority: i64,
    pub asks: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Model {
    pub config: Config,
    pub now: Millis,
    pub items: BTreeMap<Key, Item>,
    pub consumers: BTreeMap<u32, Consumer>,
    pub seen: VecDeque<(u8, Millis)>,
    pub dead: Vec<(u64, &'static str)>,
}

impl Model {
    pub fn keys(&self, wanted: impl Fn(&Item) -> bool) -> Vec<Key> {
        self.items.iter().filter(|(_, item)| wanted(item)).map(|(key, _)| *key).collect()
    }

    pub fn ready(&self) -> Vec<Key> {
        self.keys(|item| item.state == State::Ready)
    }

    pub fn ready_bytes(&self) -> u64 {
        self.ready().iter().map(|key| self.items[key].size).sum()
    }

    pub fn held_by(&self, consumer: u32) -> Vec<Key> {
        self.keys(|item| matches!(item.state, State::Held(holder, _) if holder == consumer))
    }

    pub fn room(&self, consumer: u32) -> u64 {
        self.consumers[&consumer].prefetch.saturating_sub(self.held_by(consumer).len() as u64)
    }

    pub fn can_deliver(&self) -> bool {
        !self.ready().is_empty() && self.consumers.keys().any(|consumer| self.room(*consumer) > 0)
    }

    fn is_over(&self, messages: u64, bytes: u64) -> bool {
        self.config.max_length.is_some_and(|max| messages > max)
            || self.config.max_length_bytes.is_some_and(|max| bytes > max)
    }

    fn kill(&mut self, key: Key, reason: Reason) {
        self.items.remove(&key);
        self.dead.extend(self.config.dead_letter_exchange.is_some().then_some((key.1, reason.name())));
    }

    /// Each message comes with its deduplication key. Returns the indexes of those that are refused.
    pub fn publish(&mut self, messages: Vec<(Key, Item, Option<u8>)>) -> Vec<u32> {
        let free = self.consumers.iter().filter(|(_, consumer)| !consumer.asks);
        let mut passing: u64 = free.map(|(number, _)| self.room(*number)).sum();
        let (mut length, mut bytes, mut refused) = (self.ready().len() as u64, self.ready_bytes(), Vec::new());
        for (index, (key, item, name)) in (0..).zip(messages) {
            let name = name.filter(|_| self.config.deduplicates);
            let (size, ttl) = (self.config.cache_size.unwrap_or(0), self.config.cache_ttl.unwrap_or(0));
            let mut window = self.seen.iter().rev().take(size as usize);
            if window.any(|(seen, time)| Some(*seen) == name && time + ttl >= self.now) {
                continue;
            }
            if self.config.overflow != Overflow::DropHead && self.is_over(length + 1, bytes + item.size) {
                refused.push(index);
                if self.config.overflow == Overflow::RejectPublishDlx {
                    self.kill(key, Reason::MaxLength);
                }
                continue;
            }
            match passing {
                _ if item.deadline == Some(self.now) => {}
                0 => (length, bytes) = (length + 1, bytes + item.size),
                _ => passing -= 1,
            }
            self.seen.extend(name.map(|name| (name, self.now)));
            self.items.insert(key, item);
        }
        refused
    }

    pub fn settle(&mut self, key: Key, outcome: Outcome) {
        let Some(item) = self.items.get_mut(&key) else { return };
        item.state = State::Ready;
        match outcome {
            Outcome::Ack => _ = self.items.remove(&key),
            Outcome::Reject => self.kill(key, Reason::Rejected),
            Outcome::Undo => {}
            Outcome::Requeue | Outcome::Fail => {
                let Config { retry, retry_min, retry_max, delivery_limit, .. } = self.config;
                item.returns += 1;
                item.failures += u32::from(outcome == Outcome::Fail);
                let kind = if outcome == Outcome::Fail { Retry::Failed } else { Retry::Returned };
                if delivery_limit.is_some_and(|limit| u64::from(item.returns) > limit) {
                    self.kill(key, Reason::DeliveryLimit);
                } else if retry == Retry::All || retry == kind {
                    let delay = (retry_min * u64::from(item.failures.max(1))).min(retry_max.unwrap_or(retry_min));
                    item.state = State::BackingOff(self.now + delay);
                }
            }
        }
    }

    pub fn release(&mut self, consumer: u32, outcome: Outcome) {
        self.held_by(consumer).into_iter().for_each(|key| self.settle(key, outcome));
    }

    pub fn purge(&mut self) -> u64 {
        self.items.extract_if(.., |_, item| !matches!(item.state, State::Held(..))).count() as u64
    }

    /// What happens before consumers are served. Messages from this serial number on are new, and so are spared.
    pub fn catch_up(&mut self, first_new: u64) {
        for key in self.keys(|_| true) {
            if let Some(State::Held(consumer, Some(timeout))) = self.items.get(&key).map(|item| item.state)
                && timeout < self.now
            {
                self.release(consumer, Outcome::Fail);
                self.consumers.remove(&consumer);
            }
        }
        for (key, item) in self.items.clone().into_iter().filter(|(_, item)| !matches!(item.state, State::Held(..))) {
            if key.1 < first_new && item.deadline.is_some_and(|deadline| deadline <= self.now) {
                let too_much = self.config.overflow == Overflow::DropHead && self.is_over(1, item.size);
                self.kill(key, if too_much { Reason::MaxLength } else { Reason::Expired });
            } else if matches!(item.state, State::BackingOff(until) if until < self.now) {
                self.settle(key, Outcome::Undo);
            }
        }
    }

    /// What happens once consumers have taken all they can.
    pub fn finish(&mut self) {
        self.catch_up(u64::MAX);
        while self.config.overflow == Overflow::DropHead && self.is_over(self.ready().len() as u64, self.ready_bytes())
        {
            self.kill(self.ready()[0], Reason::MaxLength);
        }
    }
}
