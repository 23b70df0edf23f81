//! Length limits, and what happens beyond them.

use leveret::message::{Property, TableBuilder};

use crate::support::*;

fn limited(length: i64, overflow: &str) -> TableBuilder {
    dead_letters_to("dead").int("x-max-length", length).string("x-overflow", overflow)
}

fn enqueue_numbered(wire: &mut Wire, count: usize) -> &mut Wire {
    wire.enqueue("q", &Vec::from_iter(numbered(count).iter().map(String::as_str)))
}

#[test]
fn the_head_is_dropped_in_order_down_to_the_exact_limit() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.queue_with("dead", &[]).declare_as(kind, "q", limited(3, "drop-head"));
        assert_eq!(enqueue_numbered(&mut wire, 200).call(get("q").no_ack()).text(), "197");
        assert_eq!(wire.drain("q", 2), ["198", "199"]);
        assert_eq!(wire.drain("dead", 197), numbered(197));
    });
}

#[test]
fn a_consumer_with_room_gets_a_burst_larger_than_the_limit() {
    for_each_kind(|broker, kind| {
        for overflow in ["drop-head", "reject-publish"] {
            let mut wire = broker.wire();
            wire.declare_as(kind, "q", limited(1, overflow)).call(consume("q", "c"));
            assert_eq!(enqueue_numbered(&mut wire, 100).take_exactly(100), numbered(100));
            wire.reopen().call(delete("q"));
        }
    });
}

#[test]
fn a_byte_limit_holds_for_messages_that_are_only_on_disk() {
    let mut node = Node::start();
    node.wire().declare_with("q", table().int("x-max-length-bytes", 10)).enqueue("q", &["aaa", "bbb", "cccc"]).reopen();
    node.restart(Node::kill);
    let mut wire = node.wire();
    assert_eq!(wire.enqueue("q", &["dddd"]).counts("q"), (2, 0));
    assert_eq!(wire.drain("q", 2), ["cccc", "dddd"]);
}

#[test]
fn each_refused_publish_is_nacked_on_its_own_channel() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        let arguments = table().int("x-max-length-bytes", 12).string("x-overflow", "reject-publish");
        wire.declare_as(kind, "q", arguments).queue_with("other", &[]).call(confirm_select());
        wire.open_channel(2).call(confirm_select());
        let publishes = [
            (1, "q", "four"),
            (2, "q", "too long to fit"),
            (1, "other", "x"),
            (2, "q", "five5"),
            (2, "q", "four"),
            (1, "q", "four"),
            (1, "q", "1"),
            (2, "nowhere", "x"),
        ];
        let frames = publishes.map(|(channel, queue, body)| {
            let header = header_frame(channel, PERSISTENT, body.len());
            [method_frame(channel, publish("", queue)), header, frame(3, channel, body.as_bytes())].concat()
        });
        assert_eq!(wire.write(&frames.concat()).outcomes(4), [[true, true, false, true], [false, true, false, true]]);
        assert_eq!(wire.drain("q", 3), ["four", "five5", "1"]);
    });
}

#[test]
fn a_fanout_is_nacked_if_one_queue_is_full_and_still_reaches_the_others() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.queue_with("dead", &[]).declare_as(kind, "full", limited(2, "reject-publish-dlx"));
        wire.declare_as(kind, "free", table()).call(confirm_select());
        ["full", "free"].iter().for_each(|queue| _ = wire.call(bind(queue, "amq.fanout", "")));
        numbered(4).iter().for_each(|body| _ = wire.send_content(publish("amq.fanout", ""), PERSISTENT, body));
        assert_eq!(wire.outcomes(4), [[true, true, false, false]]);
        assert_eq!((wire.drain("full", 2), wire.drain("free", 4)), (numbered(2), numbered(4)));
        assert_eq!(wire.next_from("dead").deaths(), ["full maxlen 1"]);
        assert_eq!(wire.drain("dead", 1), ["3"]);
    });
}

#[test]
fn a_transaction_with_a_refused_publish_fails() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.declare_as(kind, "q", limited(1, "reject-publish")).call(TxSelect);
        assert_eq!(wire.enqueue("q", &["a", "b"]).refusal(TxCommit), "406 PRECONDITION_FAILED - partial tx completion");
        assert_eq!(wire.drain("q", 1), ["a"]);
    });
}

#[test]
fn a_quorum_queue_delivers_two_high_priorities_for_each_normal_one() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("q", table().string("x-queue-type", "quorum")).store("q", &["a", "b"]).call(get("q").no_ack());
    // A purge begins the round again.
    wire.call(purge("q"));
    wire.call(confirm_select());
    for (tag, priority) in (0..).zip([0, 4, 1, 5, 9, 7, 6, 8]) {
        wire.send_content(publish("", "q"), &property(Property::Priority, [priority]), priority.to_string());
        wire.await_confirms(tag, tag + 1);
    }
    assert_eq!(wire.drain("q", 8), ["5", "9", "0", "7", "6", "4", "8", "1"]);
}

#[test]
fn messages_that_expire_at_once_take_no_room() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("q", limited(1, "reject-publish").int("x-message-ttl", 0)).call(confirm_select());
    let publish = [method_frame(1, publish("", "q")), header_frame(1, PERSISTENT, 0)].concat();
    wire.write(&publish.repeat(6)).await_confirms(0, 6);
}

#[test]
fn a_message_that_a_queue_could_never_keep_dies_of_that_even_with_no_time_to_live() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let arguments = dead_letters_to("dead").int("x-max-length-bytes", 4).int("x-message-ttl", 0);
    wire.queue_with("dead", &[]).declare_with("q", arguments).enqueue("q", &["fits", "too long", "fits"]);
    let deaths = [(); 3].map(|()| wire.next_from("dead").deaths().concat());
    assert_eq!(deaths, ["q expired 1", "q maxlen 1", "q expired 1"]);
}

#[test]
fn a_full_queue_counts_on_the_room_under_a_global_prefetch() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("q", limited(1, "reject-publish"));
    wire.call(BasicQos { prefetch_size: 0, prefetch_count: 2, global: true });
    wire.call(consume("q", "c"));
    let burst = [method_frame(1, publish("", "q")), header_frame(1, PERSISTENT, 0)].concat().repeat(5);
    let publish_burst = || {
        let mut publisher = broker.wire();
        publisher.call(confirm_select());
        publisher.write(&burst).outcomes(5)
    };
    wire.counts("q");
    assert_eq!(publish_burst(), [[true, true, true, false, false]]);
    (1..=3).for_each(|tag| _ = (wire.delivery(), wire.send(ack(tag))));
    assert_eq!(wire.counts("q"), (0, 1));
    assert_eq!(publish_burst(), [[true, true, true, false, false]]);
}
