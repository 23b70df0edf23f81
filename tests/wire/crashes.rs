//! `kill -9` under confirmed load, over and over.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use crate::support::*;

const KILLS: usize = 20;
const QUEUES: [&str; 3] = ["default", "classic", "quorum"];
/// Publishers for each queue, and as many consumers.
const CLIENTS: usize = 2;
const UNCONFIRMED_MAX: u64 = 64;
const PREFETCH: u16 = 40;

/// Publishes until the broker dies, and returns the bodies that it confirmed.
fn publish_until_killed(mut wire: Wire, queue: &str, name: &str, progress: &AtomicU64) -> Vec<String> {
    let body = |number| format!("{name} message {number}");
    let (mut sent, mut confirmed) = (0, 0);
    loop {
        while sent < confirmed + UNCONFIRMED_MAX {
            sent += 1;
            wire.enqueue(queue, &[&body(sent)]);
        }
        let Some(reply) = wire.receive() else { return (1..=confirmed).map(body).collect() };
        let BasicAck { delivery_tag, multiple } = reply.method() else { panic!("{name} got {reply:?}") };
        assert!(delivery_tag == confirmed + 1 || multiple && delivery_tag > confirmed, "{name} got {reply:?}");
        confirmed = delivery_tag;
        progress.store(confirmed, Relaxed);
    }
}

/// Acknowledges in batches until the broker dies, so that some deliveries are always unacknowledged.
fn consume_until_killed(mut wire: Wire, progress: &AtomicU64) -> Vec<Received> {
    let mut deliveries = Vec::new();
    while let Some(delivery) = wire.receive() {
        let tag = delivery.delivery_tag();
        if tag.is_multiple_of(16) {
            wire.send(ack(tag - 3).multiple());
        }
        progress.store(tag, Relaxed);
        deliveries.push(delivery);
    }
    deliveries
}

#[derive(Default)]
struct Ledger {
    confirmed: Vec<String>,
    delivered: HashSet<String>,
    repeats: usize,
}

impl Ledger {
    fn record(&mut self, delivery: &Received) {
        if !self.delivered.insert(delivery.text()) {
            assert!(delivery.redelivered(), "{} came again without the flag", delivery.text());
            self.repeats += 1;
        }
    }
}

/// Kills the node once every client has handled at least `messages`.
fn load_and_kill(node: &mut Node, round: usize, messages: u64, ledger: &mut Ledger) {
    let mut pairs = Vec::new();
    for queue in QUEUES.repeat(CLIENTS) {
        let (mut publisher, mut consumer) = (node.wire(), node.wire());
        publisher.call(confirm_select());
        consumer.call(qos(PREFETCH));
        consumer.call(consume(queue, "worker"));
        pairs.push((queue, publisher, consumer));
    }
    let progress: Vec<[AtomicU64; 2]> = pairs.iter().map(|_| Default::default()).collect();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (index, ((queue, publisher, consumer), [published, consumed])) in
            (0..).zip(pairs.into_iter().zip(&progress))
        {
            let name = format!("round {round} {queue} publisher {index}");
            let publisher = scope.spawn(move || publish_until_killed(publisher, queue, &name, published));
            threads.push((publisher, scope.spawn(move || consume_until_killed(consumer, consumed))));
        }
        // The kill comes before any assertion, because only it ends the threads.
        let loaded = holds_within(PATIENCE, || progress.iter().flatten().all(|count| count.load(Relaxed) >= messages));
        node.kill();
        assert!(loaded, "a client stalled in round {round}: {progress:?}");
        for (publisher, consumer) in threads {
            ledger.confirmed.extend(publisher.join().unwrap());
            consumer.join().unwrap().iter().for_each(|delivery| ledger.record(delivery));
        }
    });
}

#[test]
fn twenty_kills_under_load_lose_nothing_confirmed_and_flag_every_repeat() {
    let (mut node, mut ledger) = (Node::start(), Ledger::default());
    node.wire().call(declare("default").durable());
    for kind in ["classic", "quorum"] {
        node.wire().call(declare(kind).durable().arguments(&queue_type(kind)));
    }

    for round in 0..KILLS {
        load_and_kill(&mut node, round, rand::random_range(20..300), &mut ledger);
        node.spawn();
        node.await_ready();
    }
    for queue in QUEUES {
        let mut wire = node.wire();
        let (left, _) = wire.counts(queue);
        wire.call(consume(queue, "sweeper").no_ack());
        (0..left).for_each(|_| ledger.record(&wire.delivery()));
    }

    let lost: Vec<_> = ledger.confirmed.iter().filter(|body| !ledger.delivered.contains(*body)).collect();
    assert!(lost.is_empty(), "{} of {} are lost, first {}", lost.len(), ledger.confirmed.len(), lost[0]);
    assert!(ledger.repeats > 0, "no kill caught a message unacknowledged");
}
