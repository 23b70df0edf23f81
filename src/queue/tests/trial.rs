//! Runs a queue beside its model, and compares them after every operation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use super::model::{Key, Model, State};
use super::rig::Rig;
use crate::ids::ConsumerId;
use crate::message::Field;
use crate::queue::*;

pub fn consumer(number: u32) -> ConsumerId {
    ConsumerId { number, ..ConsumerId::default() }
}

pub fn body(key: Key, size: u64) -> Vec<u8> {
    let mut body = [&[key.0.0][..], &key.1.to_be_bytes()].concat();
    body.resize(size as usize, 0);
    body
}

fn key_of(body: &[u8]) -> Key {
    (Reverse(body[0]), u64::from_be_bytes(*body[1..].first_chunk().unwrap()))
}

/// A delivery that has not been settled.
#[derive(Debug, Clone, Copy)]
pub struct Tag {
    pub consumer: u32,
    pub key: Key,
    pub id: MessageId,
    pub committed: bool,
}

/// An entry that is written in the middle of an operation has its direct effects, and some of the deaths.
#[derive(Clone, Default)]
struct Snapshot {
    model: Model,
    at_most: BTreeSet<Key>,
}

pub struct Trial {
    pub random: StdRng,
    pub rig: Rig,
    pub model: Model,
    pub tags: Vec<Tag>,
    pub next_serial: u64,
    /// Older messages have been through a reload.
    first_since_reload: u64,
    delivered: BTreeSet<Key>,
    offers: Vec<ConsumerId>,
    dead: Vec<(u64, String)>,
    /// By entry, with the messages that outlived the operation.
    snapshots: BTreeMap<usize, (Snapshot, BTreeSet<Key>)>,
    before: Model,
}

impl Trial {
    pub fn new(random: StdRng, rig: Rig) -> Self {
        let model = Model { config: rig.queue.config().clone(), ..Model::default() };
        let (tags, delivered, offers, dead, before) = Default::default();
        let snapshots = BTreeMap::from([(0, Default::default())]);
        Self {
            random,
            rig,
            model,
            tags,
            next_serial: 0,
            first_since_reload: 0,
            delivered,
            offers,
            dead,
            snapshots,
            before,
        }
    }

    /// Call before an operation.
    pub fn begin(&mut self) {
        self.before = self.model.clone();
    }

    /// Gives the queue its disk, in a random order, until it has done what the model does.
    pub fn conclude(&mut self, first_new: u64, mut touched: bool) {
        let at_most = self.before.items.keys().chain(self.model.items.keys()).copied().collect();
        let mut returned = self.model.clone();
        self.model.catch_up(first_new);
        returned.items.extend(self.model.items.clone());
        let first_entry = self.rig.written + 1;
        for patience in (0..10_000).rev() {
            assert!(patience > 0, "stuck at {}: {:?}", self.model.now, self.rig.queue);
            if std::mem::take(&mut touched) || self.rig.queue.alarm().is_some_and(|alarm| alarm <= self.model.now) {
                self.rig.dispatch().into_iter().for_each(|effect| self.observe(effect));
            }
            let due = self.rig.queue.alarm().is_some_and(|alarm| alarm <= self.model.now);
            if !due && !self.model.can_deliver() && self.offers.is_empty() {
                break;
            }
            touched = self.rig.step(self.random.random_range(0..6));
            if let Some(asking) = self.offers.pop_if(|_| self.random.random_bool(0.3)) {
                self.rig.queue.flow(asking, Flow::Grant(self.random.random_range(1..5)));
                touched = true;
            }
        }
        self.model.finish();
        self.snapshot(first_entry, Snapshot { model: returned, at_most });
        self.compare();
        while self.random.random_bool(0.7) {
            let next_entry = self.rig.written + 1;
            if self.rig.step(self.random.random_range(0..5)) {
                assert_eq!(self.rig.dispatch(), [], "the disk alone changes nothing");
            }
            self.snapshot_exactly(next_entry);
        }
    }

    fn snapshot(&mut self, first_entry: usize, snapshot: Snapshot) {
        let at_least = BTreeSet::from_iter(self.model.keys(|item| item.durable));
        self.snapshots
            .extend((first_entry..=self.rig.written).map(|entry| (entry, (snapshot.clone(), at_least.clone()))));
        self.snapshots = self.snapshots.split_off(&self.rig.committed);
    }

    fn snapshot_exactly(&mut self, first_entry: usize) {
        if first_entry <= self.rig.written {
            let at_most = self.model.items.keys().copied().collect();
            self.snapshot(first_entry, Snapshot { model: self.model.clone(), at_most });
        }
    }

    fn observe(&mut self, effect: Effect) {
        match effect {
            Effect::Notify(to, Notice::Deliver(delivery)) => {
                self.check_delivery(to.number, &delivery);
                self.rig.queue.flow(to, Flow::Sent(delivery.chunk.stored_bytes(delivery.indexes)));
            }
            Effect::Notify(to, Notice::Offer(_)) => self.offers.push(to),
            Effect::Notify(to, Notice::Cancelled) => assert!(!self.model.consumers.contains_key(&to.number)),
            Effect::Notify(_, Notice::Drained(_) | Notice::Spent(_) | Notice::Position(_) | Notice::Watch)
            | Effect::TimedOut { .. } => {}
            Effect::Forward(letters) => self.dead.extend(letters.chunk.all().map(|letter| {
                let reason = letter.read_properties().headers.get("x-last-death-reason").unwrap();
                (key_of(letter.body).1, reason.to_string())
            })),
            other => panic!("unexpected {other:?}"),
        }
    }

    fn check_delivery(&mut self, to: u32, delivery: &Delivery) {
        let model = &mut self.model;
        for (id, message) in (delivery.first..).zip(delivery.chunk.messages(delivery.indexes.clone())) {
            let key = key_of(message.body);
            let any_lane = model.config.priorities() == Priorities::TwoLevels;
            assert_eq!(model.ready().into_iter().find(|first| !any_lane || first.0 == key.0), Some(key));
            assert!(model.room(to) > 0);
            for (number, other) in &model.consumers {
                let outranks = other.priority > model.consumers[&to].priority;
                assert!(!outranks || model.room(*number) == 0, "a consumer of higher priority had room");
            }
            let repeated = !self.delivered.insert(key);
            assert!(delivery.redelivered == repeated || delivery.redelivered && key.1 < self.first_since_reload);

            let item = model.items.get_mut(&key).unwrap();
            let count = message.read_properties().headers.get("x-delivery-count").and_then(Field::as_int);
            let shown = item.returns > 0 && model.config.shows_delivery_count();
            assert_eq!(count, shown.then_some(item.returns.into()));
            item.state = State::Held(to, model.config.consumer_timeout.map(|timeout| model.now + timeout));
            self.tags.push(Tag { consumer: to, key, id, committed: delivery.committed });
        }
    }

    fn compare(&mut self) {
        let model = &mut self.model;
        let expected = Status {
            ready: model.ready().len() as u64,
            ready_bytes: model.ready_bytes(),
            unacknowledged: model.keys(|item| matches!(item.state, State::Held(..))).len() as u64,
            backing_off: model.keys(|item| matches!(item.state, State::BackingOff(_))).len() as u64,
            consumers: model.consumers.len() as u32,
            ..Status::default()
        };
        assert_eq!(self.rig.queue.status(), expected);
        let mut expected = Vec::from_iter(model.dead.drain(..).map(|(serial, reason)| (serial, reason.to_string())));
        expected.sort();
        self.dead.sort();
        assert_eq!(std::mem::take(&mut self.dead), expected);
    }

    /// Pages through the queue, or a frozen copy of it.
    pub fn browse(&mut self) {
        use crate::queue::State::*;
        let frozen = self.random.random_bool(0.3).then(|| self.rig.queue.frozen());
        let queue = frozen.as_ref().unwrap_or(&self.rig.queue);
        let state = *[None, Some(Ready), Some(Unacknowledged), Some(BackingOff)].choose(&mut self.random).unwrap();
        let (mut ids, mut found) = (Selection::everything(), Vec::new());
        while !ids.is_empty() {
            let most = *[1, 7, 1000].choose(&mut self.random).unwrap();
            let page = queue.browse(&Selection { ids, state, most }, &self.rig.context);
            assert!(page.parcels.iter().map(|parcel| parcel.chunk.count()).sum::<u32>() <= most);
            for parcel in &page.parcels {
                found.extend(parcel.chunk.all().map(|message| (key_of(message.body), parcel.state)));
            }
            ids = page.rest;
        }
        let expected = self.model.items.iter().map(|(key, item)| match item.state {
            State::Ready => (*key, Ready),
            State::Held(..) => (*key, Unacknowledged),
            State::BackingOff(_) => (*key, BackingOff),
        });
        assert_eq!(found, Vec::from_iter(expected.filter(|(_, own)| state.is_none_or(|state| state == *own))));
        assert_eq!(queue.stored_messages(), self.model.items.len() as u64);
    }

    /// Crashes, with some of the entries that were not yet known to be committed.
    pub fn reload(&mut self) {
        let entry = self.random.random_range(self.rig.committed..=self.rig.written);
        let found = BTreeSet::from_iter(self.rig.reloaded(entry).bodies().iter().map(|body| key_of(body)));
        let (Snapshot { mut model, at_most }, at_least) = self.snapshots[&entry].clone();
        assert!(found.is_superset(&at_least), "lost {:?}", at_least.difference(&found));
        assert!(found.is_subset(&at_most), "{:?} came back", found.difference(&at_most));
        if found.iter().any(|key| !model.items.contains_key(key)) {
            // Rejected, and not yet buried: the model no longer knows it.
            return;
        }
        model.items.retain(|key, _| found.contains(key));
        assert!(model.items.values().all(|item| item.durable));
        model
            .items
            .values_mut()
            .filter(|item| matches!(item.state, State::Held(..)))
            .for_each(|item| item.state = State::Ready);
        model.seen.retain(|_| self.rig.context.has_journal);
        let Model { items, seen, .. } = model;
        self.model = Model { items, seen, consumers: BTreeMap::new(), ..self.model.clone() };
        self.rig = self.rig.reloaded(entry);
        self.snapshots.clear();
        self.snapshot_exactly(entry);
        self.tags.retain(|tag| tag.committed);
        self.first_since_reload = self.next_serial;
        self.begin();
    }
}
