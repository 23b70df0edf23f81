//! Delivery counts and limits, back-off, and consumer timeouts.

use std::time::{Duration, Instant};

use leveret::message::TableBuilder;

use crate::support::*;

const HOUR: i64 = 3_600_000;

fn backing_off(kind: &str, min: i64) -> TableBuilder {
    table().string("x-delayed-retry-type", kind).int("x-delayed-retry-min", min)
}

#[test]
fn every_way_of_returning_a_message_counts_towards_its_limit() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.queue_with("dead", &[]).declare_as(kind, "q", dead_letters_to("dead").int("x-delivery-limit", 2));
        assert_eq!(wire.enqueue("q", &["poison", "fine"]).call(get("q")).delivery_count(), None);
        assert_eq!(wire.send(nack(1).requeue()).call(get("q")).delivery_count(), Some(1));
        assert_eq!(wire.send(reject(2).requeue()).call(get("q")).delivery_count(), Some(2));
        assert_eq!(wire.reopen().next_from("dead").deaths(), ["q delivery_limit 1"]);
        assert_eq!(wire.drain("q", 1), ["fine"]);
    });
}

#[test]
fn counts_and_back_offs_survive_a_crash() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("q", backing_off("returned", HOUR).int("x-delivery-limit", 9)).enqueue("q", &["later", "twice"]);
    wire.hold("q", 2).send(nack(1).requeue()).send(reject(2).requeue()).hold("q", 1).reopen();
    node.restart(Node::kill);
    let mut wire = node.wire();
    assert_eq!(wire.counts("q"), (1, 0));
    let message = wire.call(get("q"));
    assert_eq!((message.text(), message.delivery_count()), ("twice".into(), Some(2)));
    wire.send(get("q")).expect(BasicGetEmpty { reserved: "" });
    wire.send(purge("q")).expect(QueuePurgeOk { messages: 1 });
}

#[test]
fn the_back_off_grows_with_each_failure_and_lets_other_messages_pass() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.declare_as(kind, "q", backing_off("failed", 100).int("x-delayed-retry-max", 250)).call(consume("q", "c"));
        let mut tag = wire.enqueue("q", &["job"]).delivery().delivery_tag();
        for delay in [100, 200, 250] {
            let rejected = Instant::now();
            tag = wire.send(reject(tag).requeue()).delivery().delivery_tag();
            assert!(rejected.elapsed() >= Duration::from_millis(delay));
        }
        wire.declare_as(kind, "slow", backing_off("all", HOUR)).enqueue("slow", &["failing", "next"]);
        let tag = wire.call(get("slow")).delivery_tag();
        assert_eq!(wire.send(nack(tag).requeue()).drain("slow", 1), ["next"]);
    });
}

#[test]
fn a_timeout_cancels_only_its_consumer_and_a_late_ack_still_counts() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.declare_as(kind, "q", table().int("x-consumer-timeout", 50)).enqueue("q", &["patient", "late", "left"]);
        wire.call(qos(1));
        wire.call(consume("q", "patient").arguments(&table().int("x-consumer-timeout", HOUR).finish()));
        assert_eq!(wire.delivery().text(), "patient");
        wire.call(qos(2));
        wire.call(consume("q", "slow"));
        assert_eq!([wire.delivery().text(), wire.delivery().text()], ["late", "left"]);
        wire.expect(BasicCancel { tag: "slow", no_wait: true });
        assert_eq!(wire.counts("q"), (2, 1));
        assert_eq!(wire.send(ack(2)).drain("q", 1), ["left again"]);
    });
}

#[test]
fn a_message_that_crashes_its_node_reaches_its_limit_and_the_one_behind_it_is_spared() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).declare_with("q", dead_letters_to("dead").int("x-delivery-limit", 1));
    wire.enqueue("q", &["poison", "fine"]).reopen();
    for count in [None, Some(1)] {
        let mut wire = node.wire();
        wire.await_depth("q", 2);
        let message = wire.call(get("q"));
        assert_eq!((message.text(), message.delivery_count()), ("poison".into(), count));
        node.restart(Node::kill);
    }
    let mut wire = node.wire();
    assert_eq!(wire.next_from("dead").deaths(), ["q delivery_limit 1"]);
    assert_eq!(wire.next_from("q").delivery_count(), None);
}

#[test]
fn messages_that_back_off_can_be_passed_and_purged_while_they_are_only_on_disk() {
    const COUNT: usize = 700;
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("q", backing_off("all", HOUR)).call(consume("q", "c"));
    for _ in 0..COUNT {
        let tag = wire.enqueue("q", &["failing"]).delivery().delivery_tag();
        wire.send(nack(tag).requeue());
    }
    wire.reopen();
    node.restart(Node::kill);
    let mut wire = node.wire();
    assert_eq!(wire.enqueue("q", &["fresh"]).drain("q", 1), ["fresh"]);
    wire.send(purge("q")).expect(QueuePurgeOk { messages: COUNT as u32 });
}
