//! Random operations, arguments, disk timing and crashes, against a simple model.

mod filters;
mod model;
mod rig;
mod streams;
mod trial;

use std::cmp::Reverse;

use rand::prelude::*;

use super::*;
use crate::message::{Chunk, ChunkBuilder, Message, Properties, Property, TableBuilder};
use model::{Consumer, Item, State};
use rig::{Rig, Shelf};
use trial::{Trial, body, consumer};

/// `QUEUE_SEEDS=FIRST..END` runs others.
const SEEDS: Range<u64> = 0..150;
const OPERATIONS: usize = 250;

fn sometimes(random: &mut StdRng, chance: f64, values: Range<u64>) -> Option<u64> {
    random.random_bool(chance).then(|| random.random_range(values))
}

/// Picks the arguments that a policy may change at any time.
fn with_random_limits(config: Config, random: &mut StdRng) -> Config {
    let overflows = [Overflow::RejectPublish, Overflow::RejectPublishDlx, Overflow::DropHead, Overflow::DropHead];
    // The model does not know which of two levels is next.
    let overflows = &overflows[..if config.priorities() == Priorities::TwoLevels { 2 } else { 4 }];
    Config {
        message_ttl: sometimes(random, 0.3, 0..60).map(|ttl| ttl / 5 * 25),
        max_length: sometimes(random, 0.3, 0..60),
        max_length_bytes: sometimes(random, 0.2, 0..20_000),
        overflow: *overflows.choose(random).unwrap(),
        dead_letter_exchange: random.random_bool(0.6).then(|| "dead".into()),
        ..config
    }
}

fn random_config(random: &mut StdRng, deduplicates: bool) -> Config {
    let config = Config {
        kind: if random.random_bool(0.25) { QueueType::Quorum } else { QueueType::Classic },
        max_priority: sometimes(random, 0.3, 1..4).unwrap_or(0) as u8,
        delivery_limit: sometimes(random, 0.3, 0..4),
        retry: if random.random_bool(0.4) { Retry::NAMES.choose(random).unwrap().1 } else { Retry::Disabled },
        retry_min: random.random_range(1..30),
        retry_max: sometimes(random, 0.5, 30..90),
        consumer_timeout: sometimes(random, 0.2, 1..100),
        deduplicates,
        cache_size: Some(random.random_range(1..20)),
        cache_ttl: Some(random.random_range(1..200)),
        ..Config::default()
    };
    with_random_limits(config, random)
}

impl Trial {
    fn publish(&mut self, durable: bool) {
        let Self { random, model, rig, .. } = self;
        let priority = model.config.priorities().lane(random.random_range(0..8));
        let expiration = sometimes(random, 0.3, 0..300).map(|ttl| ttl.saturating_sub(30));
        let ttl = expiration.into_iter().chain(model.config.message_ttl).min();
        let deadline = ttl.map(|ttl| model.now + ttl + ttl.min(1));
        let (mut chunk, mut messages) = (ChunkBuilder::default(), Vec::new());
        for _ in 0..*[1, 1, 2, 5, 12].choose(random).unwrap() {
            let (key, size) = ((Reverse(priority), self.next_serial), random.random_range(9..900));
            let name = sometimes(random, 0.7, 0..40).map(|name| name as u8);
            let headers: TableBuilder =
                name.iter().fold(Default::default(), |table, name| table.string("x-deduplication-header", [*name]));
            let properties =
                &Properties::rewrite(&[0, 0], &[(Property::Headers, Some(headers.view().entries()))]).unwrap();
            chunk.push(&Message { exchange: b"", routing_key: b"", properties, body: &body(key, size) });
            messages.push((key, Item { size, durable, deadline, ..Item::default() }, name));
            self.next_serial += 1;
        }
        let arrival = Arrival { priority, expiration, ..Arrival::new(chunk.finish(), durable, &mut rig.context) };
        let refused = rig.queue.publish(arrival, false, &mut rig.context).refused;
        assert_eq!(Vec::from_iter(refused.into_iter().flatten()), model.publish(messages));
    }

    /// Settles a delivery, with those that follow it. It may be one that the queue has taken back since.
    fn settle(&mut self) {
        let at = self.random.random_range(0..self.tags.len());
        let (first, most) = (self.tags[at], *[1, 3, 50].choose(&mut self.random).unwrap());
        let follows = (first.id..).zip(&self.tags[at..]).take(most);
        let count = follows.take_while(|(id, tag)| (tag.id, tag.consumer) == (*id, first.consumer)).count();
        let tags: Vec<_> = self.tags.drain(at..at + count).collect();
        let held = self.model.held_by(first.consumer);
        let outcomes = [Outcome::Ack, Outcome::Ack, Outcome::Reject, Outcome::Requeue, Outcome::Fail, Outcome::Undo];
        let outcomes = &outcomes[..if tags.iter().all(|tag| held.contains(&tag.key)) { 6 } else { 3 }];
        let outcome = *outcomes.choose(&mut self.random).unwrap();
        tags.iter().for_each(|tag| self.model.settle(tag.key, outcome));
        self.rig.queue.settle(consumer(first.consumer), first.id..first.id + count as u64, outcome, &self.rig.context);
    }

    fn subscribe(&mut self, number: u32) {
        let prefetch = *[0, 1, 1, 3, 10, 30].choose(&mut self.random).unwrap();
        let (priority, asks) = (self.random.random_range(0..2), self.random.random_bool(0.2));
        let subscription = Subscription { prefetch, priority, asks, ..Subscription::default() };
        assert_eq!(
            self.rig.queue.subscribe(consumer(number), subscription, &Terms::default(), &mut self.rig.context),
            Ok(false)
        );
        self.rig.queue.open(consumer(number), subscription);
        let prefetch = if prefetch == 0 { u32::MAX.into() } else { prefetch.into() };
        self.model.consumers.insert(number, Consumer { prefetch, priority, asks });
    }

    fn operate(&mut self, number: u32, durability: f64, most_consumers: usize) {
        self.begin();
        let (first_new, mut touched) = (self.next_serial, true);
        let leaver = self.model.consumers.keys().copied().choose(&mut self.random);
        let Self { random, model, rig: Rig { queue, context, .. }, .. } = self;
        match (random.random_range(0..100), leaver) {
            (0..35, _) => {
                let durable = random.random_bool(durability);
                self.publish(durable);
            }
            (35..60, _) if !self.tags.is_empty() => self.settle(),
            (60..65, _) if model.consumers.len() < most_consumers => self.subscribe(number),
            (65..67, Some(leaver)) => {
                model.consumers.remove(&leaver);
                assert_eq!(queue.cancel(consumer(leaver)), model.consumers.is_empty());
            }
            (67..70, Some(leaver)) => {
                model.consumers.remove(&leaver);
                model.release(leaver, Outcome::Fail);
                queue.release(consumer(leaver), context);
            }
            (70, _) => assert_eq!(queue.purge(context), model.purge()),
            (71, _) => {
                model.config = with_random_limits(model.config.clone(), random);
                queue.reconfigure(model.config.clone(), context);
            }
            (72..75, _) => self.reload(),
            (75..85, _) => {
                (context.short_of_memory, context.sole_voter) = (random.random_bool(0.4), random.random());
                queue.tick(context);
            }
            _ => {
                model.now += random.random_range(0..40);
                (context.now, touched) = (model.now, false);
            }
        }
        self.conclude(first_new, touched);
        if self.random.random_bool(0.1) {
            self.browse();
        }
    }

    fn finish_writes(&mut self) {
        while (0..5).fold(false, |any, kind| any | self.rig.step(kind)) | self.rig.queue.has_changes() {
            self.rig.dispatch();
        }
    }

    /// An idle queue keeps no chunk, and a deleted one leaves nothing on disk.
    fn end(mut self) {
        self.rig.context.short_of_memory = true;
        for _ in 0..4 {
            self.finish_writes();
            self.rig.queue.tick(&self.rig.context);
        }
        assert_eq!(self.rig.queue.cache.resident, 0);
        assert!(self.rig.queue.runs.len() <= self.model.keys(|item| matches!(item.state, State::Held(..))).len());
        self.rig.queue.destroy(&mut self.rig.context);
        self.rig.dispatch();
        self.finish_writes();
        assert!(self.rig.queue.is_gone());
        assert_eq!(*self.rig.disk.0.lock(), [Shelf::default(), Shelf::default()]);
    }
}

#[test]
fn credit_bounds_deliveries_and_a_drain_voids_the_rest() {
    let (mut rig, id) = (Rig::new(Config::default(), false), consumer(1));
    let subscription = Subscription { credited: true, ..Subscription::default() };
    rig.queue.subscribe(id, subscription, &Terms::default(), &mut rig.context).unwrap();
    rig.queue.open(id, subscription);
    // Returns the number of messages delivered, and the drain that has ended.
    let mut turn = |published: usize, credit: Option<(u64, Option<u32>)>| {
        for _ in 0..published {
            let message = Message { exchange: b"", routing_key: b"", properties: b"\0\0", body: b"" };
            let arrival = Arrival::new(Chunk::from_iter([message]), false, &mut rig.context);
            rig.queue.publish(arrival, false, &mut rig.context);
        }
        credit.into_iter().for_each(|(limit, drain)| rig.queue.flow(id, Flow::Credit { limit, drain }));
        rig.dispatch().into_iter().fold((0, None), |(count, spent), effect| match effect {
            Effect::Notify(_, Notice::Deliver(delivery)) if spent.is_none() => (count + delivery.indexes.len(), None),
            Effect::Notify(_, Notice::Spent(number)) => (count, Some(number)),
            other => panic!("{other:?}"),
        })
    };
    assert_eq!(turn(6, None), (0, None));
    assert_eq!(turn(0, Some((2, None))), (2, None));
    assert_eq!(turn(0, Some((3, Some(7)))), (1, Some(7)));
    assert_eq!(turn(0, Some((50, Some(8)))), (3, Some(8)));
    assert_eq!(turn(2, None), (0, None));
    assert_eq!(turn(0, Some((7, None))), (1, None));
}

#[test]
fn a_queue_does_what_its_model_does_through_paging_and_reloads() {
    let chosen = std::env::var("QUEUE_SEEDS").ok();
    let bounds = chosen.as_deref().and_then(|seeds| seeds.split_once(".."));
    for seed in bounds.map_or(SEEDS, |(first, end)| first.parse().unwrap()..end.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        let (durability, most_consumers) =
            (*[0.0, 0.6, 1.0, 1.0].choose(&mut random).unwrap(), random.random_range(0..4));
        // Among transient keys, it depends on the timing of writes which durable ones a reload brings back.
        let deduplicates = durability != 0.6 && random.random_bool(0.3);
        let rig = Rig::new(random_config(&mut random, deduplicates), durability > 0.0);
        println!("seed {seed}");
        let mut trial = Trial::new(random, rig);
        (0..OPERATIONS as u32).for_each(|number| trial.operate(number, durability, most_consumers));
        trial.end();
    }
}
