//! `x-selector`, on queues and on streams.

use leveret::message::TableBuilder;

use crate::support::*;

fn selecting(selector: &str) -> TableBuilder {
    table().string("x-selector", selector)
}

fn send_regions(wire: &mut Wire, queue: &str, regions: &[&str]) {
    for (number, region) in regions.iter().enumerate() {
        let headers = with_headers(table().string("region", region).int("n", number as i64));
        wire.send_content(publish("", queue), &headers, format!("{region}{number}"));
    }
}

#[test]
fn what_a_selector_passes_over_stays_for_other_consumers() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        send_regions(wire.declare_as(kind, "q", table()), "q", &["us", "eu", "us", "eu", "asia"]);
        let mut europe = broker.reader("q", 0, selecting("region = 'eu'"));
        assert_eq!(europe.take_exactly(2), ["eu1", "eu3"]);
        let mut late = broker.reader("q", 0, selecting("n > 2 AND JMSDeliveryMode = 'PERSISTENT'"));
        assert_eq!(late.take_exactly(1), ["asia4"]);
        europe.close();
        assert_eq!(late.take_exactly(1), ["eu3 again"]);
        assert_eq!(wire.drain("q", 3), ["us0", "eu1 again", "us2"]);
    });
}

#[test]
fn a_selector_finds_its_message_behind_a_backlog_on_disk_and_under_a_shared_limit() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("q", table()).store("q", &vec![[0; KIB]; 20_000]);
    send_regions(&mut wire, "q", &["eu", "eu"]);
    wire.reopen();
    node.restart(Node::stop);
    let mut wire = node.wire();
    wire.call(qos(1).global());
    wire.call(consume("q", "c").arguments(&selecting("region IS NOT NULL").finish()));
    assert_eq!(wire.take_exactly(1), ["eu0"]);
    assert_eq!(wire.send(ack(1)).take_exactly(1), ["eu1"]);
    assert_eq!(wire.counts("q").0, 20_000);
}

#[test]
fn a_selector_on_a_stream_skips_what_does_not_match() {
    let node = Node::start();
    let mut wire = node.wire();
    send_regions(wire.declare_with("s", stream()), "s", &["us", "eu", "us", "eu"]);
    let mut reader = node.reader("s", 9, selecting("region = 'eu'").string("x-stream-offset", "first"));
    assert_eq!(reader.entries(2), [(1, "eu1".into()), (3, "eu3".into())]);
    let mut member = node.reader("s", 9, selecting("region LIKE 'u_'").string("x-consumer-group", "g"));
    assert_eq!(member.take_exactly(2), ["us0", "us2"]);
    member.send(ack(2).multiple());
    member.close();
    assert_eq!(node.groups("s")["groups"][0]["offset"], 4);
}

#[test]
fn a_bad_selector_refuses_the_consumer_and_an_empty_one_takes_everything() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &["any"]);
    let prefix = "406 PRECONDITION_FAILED - invalid arg 'x-selector' for queue 'q' in vhost '/': ";
    for (arguments, why) in [
        (selecting("region ="), "\"expected '(' or a value at byte 8\""),
        (selecting(&"(".repeat(4000)), "\"it is nested more than 32 deep\""),
        (selecting(&"a".repeat(5000)), "\"it is longer than 4096 bytes\""),
        (table().int("x-selector", 1), "{unacceptable_type,long}"),
    ] {
        assert_eq!(wire.refusal(consume("q", "c").arguments(&arguments.finish())), format!("{prefix}{why}"));
    }
    assert_eq!(node.reader("q", 0, selecting(" ")).take_exactly(1), ["any"]);
}
