//! Delivery tags, and settling them.

use crate::support::*;

fn unknown_tag(tag: u64) -> String {
    format!("406 PRECONDITION_FAILED - unknown delivery tag {tag}")
}

/// A channel that holds the first `count` of the messages a to e, from the queue "q".
fn holding(broker: &Endpoint, count: usize) -> Wire {
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b", "c", "d", "e"]).hold("q", count);
    wire
}

/// What the queue holds once the channel has given back its unacknowledged messages.
#[track_caller]
fn left_after_close(wire: &mut Wire, count: usize) -> Vec<String> {
    wire.call(CLOSE_CHANNEL);
    wire.open_channel(1).drain("q", count)
}

#[test]
fn a_get_says_how_many_messages_remain() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b"]);
    for (delivery_tag, messages) in [(1, 1), (2, 0)] {
        let expected = BasicGetOk { delivery_tag, redelivered: false, exchange: b"", routing_key: b"q", messages };
        wire.send(get("q")).expect(expected);
    }
    wire.send(get("q")).expect(BasicGetEmpty { reserved: "" });
}

#[test]
fn gets_and_consumers_share_the_tags_of_their_channel() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 1);
    assert_eq!(wire.call(get("q").no_ack()).delivery_tag(), 2);
    wire.queue_with("other", &["z"]).call(consume("other", "worker"));
    assert_eq!(wire.delivery().delivery_tag(), 3);
    assert_eq!(wire.open_channel(2).call(get("q")).delivery_tag(), 1);
}

#[test]
fn acks_may_come_in_any_order() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 4);
    wire.send(ack(4)).send(ack(2));
    assert_eq!(left_after_close(&mut wire, 3), ["a again", "c again", "e"]);
}

#[test]
fn a_multiple_ack_covers_every_queue_up_to_its_tag_and_skips_what_is_settled() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 2);
    wire.queue_with("other", &["z"]).hold("other", 1).hold("q", 2);
    wire.send(reject(2).requeue()).send(ack(4).multiple());
    assert_eq!(left_after_close(&mut wire, 3), ["b again", "d again", "e"]);
    assert_eq!(wire.counts("other"), (0, 0));
}

#[test]
fn tag_zero_with_multiple_means_everything_even_when_that_is_nothing() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 2);
    wire.send(ack(0).multiple()).send(ack(0).multiple()).hold("q", 2).send(nack(0).multiple().requeue());
    assert_eq!(wire.drain("q", 3), ["c again", "d again", "e"]);
    assert_eq!(left_after_close(&mut wire, 0), NOTHING);
}

#[test]
fn a_tag_that_was_never_given_closes_the_channel() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for tag in [0, 42, u64::MAX] {
        for method in [ack(tag), nack(tag), reject(tag)] {
            assert_eq!(wire.refusal(method), unknown_tag(tag));
        }
    }
}

#[test]
fn a_tag_is_settled_only_once() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 2);
    assert_eq!(wire.send(ack(2)).refusal(ack(2).multiple()), unknown_tag(2));
    wire.await_depth("q", 4);
    assert_eq!(wire.call(get("q").no_ack()).summary(), "a again");
    assert_eq!(wire.refusal(ack(1)), unknown_tag(1));
}

#[test]
fn a_multiple_ack_beyond_the_last_tag_settles_nothing() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 2);
    assert_eq!(wire.refusal(ack(3).multiple()), unknown_tag(3));
    assert_eq!(wire.drain("q", 5), ["a again", "b again", "c", "d", "e"]);
}

#[test]
fn a_requeued_message_returns_to_its_own_place() {
    let node = Node::start();
    let mut wire = holding(&node, 4);
    wire.send(reject(3).requeue()).send(nack(1).requeue()).send(reject(4).requeue()).send(reject(2));
    assert_eq!(wire.drain("q", 4), ["a again", "c again", "d again", "e"]);
}

#[test]
fn a_nack_without_requeue_drops_messages() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 4);
    wire.send(nack(3).multiple());
    assert_eq!(left_after_close(&mut wire, 2), ["d again", "e"]);
}

#[test]
fn a_consumer_gets_what_it_requeues_under_a_new_tag() {
    let broker = Broker::start();
    let client = broker.connect();
    let mut consumer = client.queue("q").publish("", "q", "a").consume("q");
    done(consumer.delivery().reject(lapin::options::BasicRejectOptions { requeue: true }));
    let again = consumer.delivery();
    assert_eq!((text(&again).as_str(), again.delivery_tag, again.redelivered), ("a", 2, true));
}

#[test]
fn a_recover_redelivers_everything_and_retires_the_old_tags() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b"]).hold("q", 1).call(consume("q", "worker"));
    assert_eq!(wire.take_exactly(1), ["b"]);
    wire.call(BasicRecover { requeue: true });
    assert_eq!(wire.take_exactly(2), ["a again", "b again"]);
    assert_eq!(wire.send(BasicRecoverAsync { requeue: true }).take_exactly(2), ["a again", "b again"]);
    assert_eq!(wire.send(ack(6)).refusal(ack(4)), unknown_tag(4));
}

#[test]
fn a_no_ack_delivery_is_gone_for_good() {
    let broker = Broker::start();
    let mut wire = holding(&broker, 1);
    wire.call(consume("q", "worker").no_ack());
    assert_eq!(wire.take_exactly(4), ["b", "c", "d", "e"]);
    assert_eq!(left_after_close(&mut wire, 1), ["a again"]);
}

#[test]
fn an_ack_just_before_the_socket_closes_counts() {
    let node = Node::start();
    holding(&node, 2).send(ack(1));
    assert_eq!(node.wire().drain("q", 4), ["b again", "c", "d", "e"]);
}
