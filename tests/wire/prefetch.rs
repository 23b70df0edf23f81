//! `basic.qos`, for each consumer and for a whole channel.

use crate::support::*;

/// A channel on which the queue "q" holds the messages a to e, after these calls.
fn after(broker: &Endpoint, calls: &[Method]) -> Wire {
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b", "c", "d", "e"]);
    for &method in calls {
        wire.call(method);
    }
    wire
}

#[test]
fn every_way_of_settling_makes_room_for_one_more() {
    let broker = Broker::start();
    let mut wire = after(&broker, &[qos(2), consume("q", "worker")]);
    assert_eq!(wire.take_exactly(2), ["a", "b"]);
    assert_eq!(wire.send(ack(2)).take_exactly(1), ["c"]);
    assert_eq!(wire.send(reject(1).requeue()).take_exactly(1), ["a again"]);
    assert_eq!(wire.send(nack(4).multiple()).take_exactly(2), ["d", "e"]);
}

#[test]
fn each_consumer_keeps_the_limit_that_it_started_with() {
    let broker = Broker::start();
    let mut wire = after(&broker, &[qos(1), consume("q", "first"), qos(2)]);
    assert_eq!(wire.take_exactly(1), ["a"]);
    wire.call(consume("q", "second"));
    assert_eq!(wire.take_exactly(2), ["b", "c"]);
    assert_eq!(wire.send(ack(1)).take_exactly(1), ["d"]);
}

#[test]
fn py_amqp_can_raise_the_limit_of_a_running_consumer() {
    let node = Node::start();
    let mut wire = node.dial();
    wire.start();
    let properties = table().string("product", "py-amqp").finish();
    let response = leveret::frontend::amqp091::codec::Long(b"");
    wire.send(ConnectionStartOk { properties: properties.view(), mechanism: "ANONYMOUS", response, locale: "en_US" });
    wire.tune(2047, FRAME_MAX, 0).open().queue_with("q", &["a", "b", "c"]).call(qos(1));
    wire.call(consume("q", "worker"));
    assert_eq!(wire.take_exactly(1), ["a"]);
    wire.call(qos(2));
    assert_eq!(wire.take_exactly(1), ["b"]);
}

#[test]
fn no_limit_holds_back_gets_or_no_ack_consumers() {
    let node = Node::start();
    let mut wire = after(&node, &[qos(1), qos(1).global(), get("q"), get("q"), consume("q", "worker")]);
    assert_eq!(wire.take_exactly(1), ["c"]);
    wire.call(consume("q", "tap").no_ack());
    assert_eq!(wire.take_exactly(2), ["d", "e"]);
}

#[test]
fn a_global_limit_is_shared_by_the_consumers_of_several_queues() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b"]).call(declare("other"));
    wire.enqueue("other", &["x", "y", "z"]).call(qos(3).global());
    wire.call(consume("q", "first"));
    assert_eq!(wire.take_exactly(2), ["a", "b"]);
    wire.call(consume("other", "second"));
    assert_eq!(wire.take_exactly(1), ["x"]);
    assert_eq!(wire.send(ack(1)).take_exactly(1), ["y"]);
    assert_eq!(wire.counts("other"), (1, 1));
}

#[test]
fn a_consumer_of_an_empty_queue_takes_no_share_of_a_global_limit() {
    let broker = Broker::start();
    let calls = [qos(1).global(), declare("idle"), consume("idle", "first"), consume("q", "second")];
    let mut wire = after(&broker, &calls);
    for (tag, body) in (1..).zip(["a", "b", "c", "d", "e"]) {
        assert_eq!(wire.delivery().text(), body);
        wire.send(ack(tag));
    }
    assert_eq!(wire.enqueue("idle", &["z"]).delivery().text(), "z");
}

#[test]
fn a_global_limit_changes_under_running_consumers() {
    let broker = Broker::start();
    let mut wire = after(&broker, &[qos(1).global(), consume("q", "worker")]);
    assert_eq!(wire.take_exactly(1), ["a"]);
    wire.call(qos(3).global());
    assert_eq!(wire.take_exactly(2), ["b", "c"]);
    wire.call(qos(1).global());
    assert_eq!(wire.send(ack(2).multiple()).take_exactly(0), NOTHING);
    wire.call(qos(0).global());
    assert_eq!(wire.take_exactly(2), ["d", "e"]);
}

#[test]
fn a_first_global_limit_counts_what_is_already_delivered() {
    let broker = Broker::start();
    let mut wire = after(&broker, &[consume("q", "worker")]);
    assert_eq!(wire.take_exactly(5).len(), 5);
    wire.call(qos(6).global());
    assert_eq!(wire.enqueue("q", &["f", "g"]).take_exactly(1), ["f"]);
}

#[test]
fn both_limits_apply_when_the_global_one_is_set_last() {
    let broker = Broker::start();
    let mut wire = after(&broker, &[qos(2), qos(3).global(), consume("q", "first")]);
    assert_eq!(wire.take_exactly(2), ["a", "b"]);
    wire.call(consume("q", "second"));
    assert_eq!(wire.take_exactly(1), ["c"]);
}

#[test]
fn a_limit_for_each_consumer_lifts_the_global_one() {
    let broker = Broker::start();
    let mut wire = after(&broker, &[qos(1).global(), qos(2), consume("q", "worker")]);
    assert_eq!(wire.take_exactly(2), ["a", "b"]);
}

#[test]
fn what_a_full_channel_cannot_take_goes_to_another() {
    let broker = Broker::start();
    let mut full = after(&broker, &[qos(1).global(), consume("q", "worker")]);
    assert_eq!(full.take_exactly(1), ["a"]);
    assert_eq!(broker.connect().consume("q").take(4), ["b", "c", "d", "e"]);
}

#[test]
fn a_consumer_under_a_global_limit_keeps_its_priority() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(qos(3).global());
    wire.call(consume("q", "high"));
    wire.open_channel(2).call(consume("q", "low").arguments(&table().int("x-priority", -1).finish()));
    wire.enqueue("q", &["0", "1", "2", "3"]);
    assert_eq!([(); 4].map(|()| wire.delivery().channel), [1, 1, 1, 2]);
}

#[test]
fn consumers_under_separate_global_limits_take_turns_at_single_messages() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).open_channel(2);
    for channel in [1, 2] {
        wire.on(channel).call(qos(5).global());
        wire.call(consume("q", "c"));
    }
    assert_eq!([(); 4].map(|()| wire.enqueue("q", &["x"]).delivery().channel), [1, 2, 1, 2]);
}
