//! Random readers and groups on a stream, under random disk timing, retention and crashes.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use super::filters::{COLOURS, contents, filter, publish, run, takes};
use super::rig::{Rig, Shelf};
use super::trial::consumer;
use crate::queue::*;

#[derive(Clone, Copy)]
struct Reader {
    colour: u64,
    prefetch: usize,
    /// The offset that it has come to. `None` for a member of the group of its colour.
    position: Option<u64>,
}

#[derive(Default)]
struct Group {
    seen: BTreeSet<u64>,
    /// Each with the first entry that is sure to have it.
    acknowledged: BTreeMap<u64, usize>,
}

#[derive(Default)]
struct Model {
    /// By offset: the serial number, the time, and the entry that stores it.
    log: Vec<(u64, Millis, usize)>,
    readers: BTreeMap<u32, Reader>,
    groups: BTreeMap<u64, Group>,
    held: Vec<(u32, MessageId, u64, Option<GroupNumber>)>,
}

impl Model {
    fn wanted(&self, colour: u64, offsets: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
        offsets.filter(move |offset| takes(colour, self.log[*offset as usize].0))
    }

    fn is_held(&self, colour: u64, offset: u64) -> bool {
        self.held
            .iter()
            .any(|&(holder, _, at, group)| at == offset && group.is_some() && self.readers[&holder].colour == colour)
    }

    fn hear(&mut self, rig: &Rig, to: u32, delivery: &Delivery) {
        let (Reader { colour, position, .. }, first) = (self.readers[&to], rig.queue.outline().unwrap().first_offset);
        let mut position = position;
        for (offset, (id, serial)) in (delivery.offset().unwrap()..).zip(contents(delivery)) {
            let (stored, _, entry) = self.log[offset as usize];
            assert!(stored == serial && takes(colour, serial) && entry <= rig.committed);
            if let Some(position) = &mut position {
                assert!(offset >= *position && !delivery.redelivered);
                assert_eq!(self.wanted(colour, first.max(*position)..offset).next(), None, "skipped");
                *position = offset + 1;
            } else {
                assert!(!self.is_held(colour, offset));
                let group = self.groups.entry(colour).or_default();
                assert!(
                    (group.seen.insert(offset) || delivery.redelivered) && !group.acknowledged.contains_key(&offset)
                );
            }
            let group = if let Source::Group(number) = delivery.source { Some(number) } else { None };
            self.held.push((to, id, offset, group));
        }
        self.readers.get_mut(&to).unwrap().position = position;
    }

    /// Whoever has room has had all that the stream still has for it.
    fn check_at_rest(&self, rig: &Rig) {
        let Outline { first_offset: first, next_offset: next, .. } = rig.queue.outline().unwrap();
        assert_eq!((next, rig.queue.stored_messages()), (self.log.len() as u64, next - first));
        for (number, &Reader { colour, prefetch, position }) in &self.readers {
            let holds = self.held.iter().filter(|(holder, ..)| holder == number).count();
            let is_done = |offset: &u64| match position {
                Some(position) => *offset < position,
                None => self.is_held(colour, *offset) || self.is_acknowledged(colour, *offset),
            };
            assert!(holds == prefetch || holds < prefetch && self.wanted(colour, first..next).all(|it| is_done(&it)));
        }
        let config = rig.queue.config();
        let expired =
            |offset: u64| config.max_age.is_some_and(|age| self.log[offset as usize].1 + age <= rig.context.now);
        assert!(!(first..next).any(expired) && rig.queue.status().ready_bytes <= config.limit().body_bytes);
        let consumed = |offset| (0..=COLOURS).any(|colour| self.is_acknowledged(colour, offset));
        assert!(
            config.max_length_bytes.is_some()
                || (0..first).all(|it| expired(it) || config.is_work_queue() && consumed(it))
        );
    }

    fn is_acknowledged(&self, colour: u64, offset: u64) -> bool {
        self.groups.get(&colour).is_some_and(|group| group.acknowledged.contains_key(&offset))
    }

    fn subscribe(&mut self, rig: &mut Rig, number: u32, random: &mut StdRng) {
        let (colour, prefetch) = (random.random_range(0..=COLOURS), *[1, 5, 999].choose(random).unwrap());
        let (outline, time) = (rig.queue.outline().unwrap(), random.random_range(0..=rig.context.now + 1));
        let offset = random.random_range(0..=outline.next_offset);
        let (start, expected) = match random.random_range(0..6) {
            0 => (Start::Next, Some(outline.next_offset)),
            1 => (Start::Offset(offset), Some(offset)),
            2 => (Start::Time(time), Some(self.log.partition_point(|(_, at, _)| *at < time) as u64)),
            _ => (Start::First, None),
        };
        let (position, group) =
            (expected.map(|it| it.max(outline.first_offset)), expected.is_none().then(|| "g".into()));
        let terms = Terms { filter: filter(colour), start: Some(start), group, ..Terms::default() };
        let subscription = Subscription { prefetch, asks: random.random_bool(0.2), ..Default::default() };
        assert_eq!(rig.queue.subscribe(consumer(number), subscription, &terms, &mut rig.context), Ok(true));
        let told = position.map(|offset| Effect::Notify(consumer(number), Notice::Position(offset)));
        assert_eq!(rig.context.effects.pop(), told);
        rig.queue.open(consumer(number), subscription);
        self.readers.insert(number, Reader { colour, prefetch: prefetch.into(), position });
    }
}

#[test]
fn readers_and_groups_skip_nothing_through_paging_retention_and_reloads() {
    let mut removed_as_consumed = 0;
    for seed in 0..80 {
        println!("seed {seed}");
        let (mut random, mut next, mut model) = (StdRng::seed_from_u64(seed), 0, Model::default());
        let mut sometimes = |value| random.random_bool(0.3).then_some(value);
        let (max_age, max_length_bytes, keep_acknowledged) = (sometimes(200), sometimes(20_000), sometimes(20));
        let config =
            Config { kind: QueueType::Stream, max_age, max_length_bytes, keep_acknowledged, ..Config::default() };
        let mut rig = Rig::new(config, true);
        for number in 0..300 {
            match random.random_range(0..40) {
                0..10 => {
                    let (now, entry) = (rig.context.now, rig.written + 1);
                    let serials = publish(&mut rig, &mut next, 0, true, &mut random);
                    model.log.extend(serials.into_iter().map(|serial| (serial, now, entry)));
                }
                10..26 => {
                    for _ in 0..model.held.len().min(random.random_range(1..20)) {
                        let (holder, id, offset, group) =
                            model.held.remove(random.random_range(0..model.held.len().min(3)));
                        let outcome = if random.random_bool(0.9) { Outcome::Ack } else { Outcome::Requeue };
                        if group.is_some() && outcome == Outcome::Ack {
                            let group = model.groups.get_mut(&model.readers[&holder].colour).unwrap();
                            group.acknowledged.insert(offset, rig.written + 1);
                        }
                        rig.queue.settle_in_stream(consumer(holder), group, id..id + 1, outcome, &rig.context);
                    }
                }
                26..31 if model.readers.len() < 5 => model.subscribe(&mut rig, number, &mut random),
                31 | 32 if let Some((leaver, _)) = model.readers.pop_first() => {
                    model.held.retain(|(holder, ..)| *holder != leaver);
                    rig.queue.release(consumer(leaver), &rig.context);
                }
                33 => {
                    let last = random.random_range(rig.committed..=rig.written);
                    (rig, model.readers, model.held) = (rig.reloaded(last), BTreeMap::new(), Vec::new());
                    model.log.retain(|(.., entry)| *entry <= last);
                    model.groups.values_mut().for_each(|group| group.acknowledged.retain(|_, entry| *entry <= last));
                }
                34..36 => {
                    (rig.context.short_of_memory, rig.context.sole_voter) = (random.random_bool(0.3), random.random());
                    rig.queue.tick(&rig.context);
                }
                _ => rig.context.now += random.random_range(0..30),
            }
            let fully = random.random_bool(0.3);
            run(&mut rig, fully, &mut random, |rig, to, notice| {
                if let Notice::Deliver(delivery) = notice {
                    model.hear(rig, to.number, &delivery);
                }
            });
            if fully {
                model.check_at_rest(&rig);
            }
        }
        if (max_age, max_length_bytes) == (None, None) {
            removed_as_consumed += rig.queue.outline().unwrap().first_offset;
        }
        rig.queue.destroy(&mut rig.context);
        run(&mut rig, true, &mut random, |_, _, _| {});
        assert!(rig.queue.is_gone() && rig.queue.consumers().next().is_none());
        assert_eq!(*rig.disk.0.lock(), [Shelf::default(), Shelf::default()]);
    }
    assert!(removed_as_consumed > 0);
}
