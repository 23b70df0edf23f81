//! `kill -9` of the collector, the source and the target.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::prelude::*;

use super::*;

const ROUND: usize = 1000;

/// Publishes before each kill, so that there is something under way. `KILLS` asks for a longer run.
fn with_kills(collector: &mut Collector, nodes: &mut [Node]) -> BTreeSet<String> {
    let (seed, kills) = (rand::random(), std::env::var("KILLS").map_or(6, |kills| kills.parse().unwrap()));
    eprintln!("seed {seed}");
    let (mut random, bodies) = (StdRng::seed_from_u64(seed), numbered(kills * ROUND));
    for (round, bodies) in bodies.chunks(ROUND).enumerate() {
        nodes[0].wire().call(declare("q").durable());
        nodes[0].wire().store("q", bodies);
        collector.await_state("Connected");
        std::thread::sleep(Duration::from_millis(random.random_range(0..60)));
        match nodes.get_mut(round % (nodes.len() + 1)) {
            Some(node) => node.restart(Node::kill),
            None => {
                collector.signal(Signal::KILL);
                collector.await_exit();
                collector.spawn();
            }
        }
    }
    bodies.into_iter().collect()
}

#[test]
fn a_file_gets_every_message_in_whole_lines() {
    let mut nodes = [Node::start()];
    let mut collector = Collector::start(&device(&queue_at(&nodes[0], "prefetch_count: 50"), TO_FILE));
    let published = with_kills(&mut collector, &mut nodes);
    let written =
        || BTreeSet::from_iter(collector.records().iter().map(|it| it["message"].as_str().unwrap().to_owned()));
    wait_until("all are written", || written() == published);
}

#[test]
fn a_broker_gets_every_message() {
    let mut nodes = [Node::start(), Node::start()];
    let target = format!("{{type: amqp, address: {}, queue: out}}", nodes[1].host);
    let mut collector = Collector::start(&device(&queue_at(&nodes[0], "prefetch_count: 50"), &target));
    let mut missing = with_kills(&mut collector, &mut nodes);
    let mut wire = nodes[1].wire();
    wire.call(consume("out", "").no_ack());
    while !missing.is_empty() {
        missing.remove(&wire.delivery().text());
    }
}
