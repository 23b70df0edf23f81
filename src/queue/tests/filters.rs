//! Random consumers with selectors on a queue, under random disk timing.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use super::rig::Rig;
use super::trial::consumer;
use crate::ids::ConsumerId;
use crate::message::{Message, Properties, Property, TableBuilder};
use crate::queue::*;

/// Messages come in this many colours. A consumer of the colour after the last takes them all.
pub const COLOURS: u64 = 3;

pub fn filter(colour: u64) -> Filter {
    let selector = (colour < COLOURS).then(|| Selector::parse(&format!("serial % {COLOURS} = {colour}")).unwrap());
    Filter { selector, ..Filter::default() }
}

pub fn takes(colour: u64, serial: u64) -> bool {
    colour == COLOURS || serial % COLOURS == colour
}

/// Publishes a few messages, and returns their serial numbers.
pub fn publish(rig: &mut Rig, next: &mut u64, priority: u8, durable: bool, random: &mut StdRng) -> Vec<u64> {
    let (mut chunk, mut serials) = (crate::message::ChunkBuilder::default(), Vec::new());
    for _ in 0..*[1, 1, 3, 12].choose(random).unwrap() {
        *next += random.random_range(1..=COLOURS);
        let headers = TableBuilder::default().int("serial", *next as i64);
        let properties = &Properties::rewrite(&[0, 0], &[(Property::Headers, Some(headers.view().entries()))]).unwrap();
        chunk.push(&Message { exchange: b"", routing_key: b"", properties, body: &[0; 300] });
        serials.push(*next);
    }
    let arrival = Arrival { priority, ..Arrival::new(chunk.finish(), durable, &mut rig.context) };
    rig.queue.publish(arrival, false, &mut rig.context);
    serials
}

/// The id and the serial number of each message.
pub fn contents(delivery: &Delivery) -> impl Iterator<Item = (MessageId, u64)> {
    let serial = |message: Message<'_>| message.read_properties().headers.get("serial").unwrap().as_int().unwrap();
    (delivery.first..).zip(delivery.chunk.messages(delivery.indexes.clone()).map(move |each| serial(each) as u64))
}

/// Dispatches between random steps of the disk, and if `fully`, until nothing is left to do.
pub fn run(rig: &mut Rig, fully: bool, random: &mut StdRng, mut hear: impl FnMut(&mut Rig, ConsumerId, Notice)) {
    loop {
        let effects = rig.dispatch();
        let mut busy = !effects.is_empty() || rig.queue.alarm().is_some_and(|time| time <= rig.context.now);
        for effect in effects {
            let Effect::Notify(to, notice) = effect else { panic!("{effect:?}") };
            if let Notice::Offer(messages) = notice {
                rig.queue.flow(to, Flow::Grant(messages));
            } else if let Notice::Deliver(delivery) = &notice {
                rig.queue.flow(to, Flow::Sent(delivery.chunk.stored_bytes(delivery.indexes.clone())));
            }
            hear(rig, to, notice);
        }
        (0..5).for_each(|kind| busy |= (fully || random.random()) && rig.step(kind));
        if !(busy && fully) {
            return;
        }
    }
}

#[test]
fn a_selector_takes_the_first_messages_that_match_and_leaves_the_rest_as_they_were() {
    for seed in 0..60 {
        println!("seed {seed}");
        let (mut random, mut next) = (StdRng::seed_from_u64(seed), 0);
        let (durable, max_priority) = (random.random(), random.random_range(0..2));
        let mut rig = Rig::new(Config { max_priority, ..Config::default() }, durable);
        // Messages by their order of delivery, and consumers with their colour and prefetch.
        let (mut ready, mut seen) = (BTreeSet::<(u8, u64)>::new(), BTreeSet::new());
        let (mut consumers, mut held) =
            (BTreeMap::<u32, (u64, usize)>::new(), Vec::<(u32, MessageId, (u8, u64))>::new());
        for number in 0..300 {
            match random.random_range(0..20) {
                0..6 => {
                    let priority = random.random_range(0..=max_priority);
                    let serials = publish(&mut rig, &mut next, priority, durable, &mut random);
                    ready.extend(serials.into_iter().map(|serial| (!priority, serial)));
                }
                6..15 if !held.is_empty() => {
                    let (holder, id, key) = held.swap_remove(random.random_range(0..held.len()));
                    let outcome = if random.random_bool(0.8) { Outcome::Ack } else { Outcome::Requeue };
                    ready.extend((outcome == Outcome::Requeue).then_some(key));
                    rig.queue.settle(consumer(holder), id..id + 1, outcome, &rig.context);
                }
                15 | 16 if consumers.len() < 3 => {
                    let (colour, prefetch) =
                        (random.random_range(0..=COLOURS), *[1, 5, 999].choose(&mut random).unwrap());
                    let subscription = Subscription { prefetch, asks: random.random_bool(0.2), ..Default::default() };
                    let terms = Terms { filter: filter(colour), ..Terms::default() };
                    rig.queue.subscribe(consumer(number), subscription, &terms, &mut rig.context).unwrap();
                    rig.queue.open(consumer(number), subscription);
                    consumers.insert(number, (colour, prefetch.into()));
                }
                17 if let Some((leaver, _)) = consumers.pop_first() => {
                    ready.extend(held.extract_if(.., |(holder, ..)| *holder == leaver).map(|(.., key)| key));
                    rig.queue.release(consumer(leaver), &rig.context);
                }
                _ => {
                    (rig.context.short_of_memory, rig.context.sole_voter) = (random.random_bool(0.3), random.random());
                    rig.queue.tick(&rig.context);
                }
            }
            let fully = random.random_bool(0.3);
            run(&mut rig, fully, &mut random, |_, to, notice| {
                let Notice::Deliver(delivery) = notice else { return };
                for (id, serial) in contents(&delivery) {
                    let first = *ready.iter().find(|(_, each)| takes(consumers[&to.number].0, *each)).unwrap();
                    assert_eq!((serial, delivery.redelivered), (first.1, !seen.insert(serial)));
                    ready.remove(&first);
                    held.push((to.number, id, first));
                }
            });
            assert_eq!(rig.queue.status().ready, ready.len() as u64);
            for (number, (colour, prefetch)) in consumers.iter().filter(|_| fully) {
                let holds = held.iter().filter(|(holder, ..)| holder == number).count();
                assert!(
                    holds == *prefetch || holds < *prefetch && !ready.iter().any(|(_, each)| takes(*colour, *each))
                );
            }
        }
    }
}
