//! Streams: offsets, filters, retention, and what they refuse.

use std::time::{Duration, SystemTime};

use leveret::message::{Field, TableBuilder};
use serde_json::json;

use crate::support::*;

/// The stream `s`, with "0" to "4", each in a write of its own.
fn stocked(broker: &Endpoint) -> Wire {
    let mut wire = broker.wire();
    wire.declare_with("s", stream());
    numbered(5).iter().for_each(|body| _ = wire.store("s", &[body]));
    wire
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

#[test]
fn each_consumer_reads_from_the_offset_that_it_asks_for() {
    let broker = Broker::start();
    let mut wire = stocked(&broker);
    let boundary = since_epoch().as_secs() + 1;
    wait_until("the next second has begun", || since_epoch().as_secs() >= boundary);
    let at = |offset| table().int("x-stream-offset", offset);
    let by_time = table().timestamp("x-stream-offset", boundary);
    let starts = [
        (from("first"), 0),
        (from("1h"), 0),
        (from("last"), 4),
        (from("next"), 5),
        (table(), 5),
        (at(2), 2),
        (at(6), 6),
        (by_time, 5),
    ];
    let readers = starts.map(|(arguments, first)| (broker.reader("s", 100, arguments), first));
    wire.store("s", &["5", "6"]);
    for (mut reader, first) in readers {
        assert_eq!(reader.entries(7 - first as usize), entries(first..7));
    }
}

#[test]
fn fluxmq_spells_offsets_in_strings() {
    let node = Node::start();
    let mut wire = stocked(&node);
    let stored_at = node.browse("s", "ids=4")[0]["stored_at"].as_u64().unwrap();
    wait_until("the clock has moved", || since_epoch().as_millis() > stored_at.into());
    wire.store("s", &["5"]);
    for (offset, first) in [("earliest", 0), ("3", 3), ("offset=1", 1), (&format!("timestamp={}", stored_at + 1), 5)] {
        assert_eq!(node.reader("s", 1, from(offset)).delivery().offset(), first);
    }
}

#[test]
fn every_way_to_settle_only_makes_room_for_the_next_message() {
    let broker = Broker::start();
    let mut wire = stocked(&broker);
    let mut reader = broker.reader("s", 1, from("first"));
    for (offset, settle) in [ack(1), nack(2).requeue(), reject(3), reject(4).requeue()].into_iter().enumerate() {
        assert_eq!(reader.take_exactly(1), [offset.to_string()]);
        reader.send(settle);
    }
    assert_eq!(reader.take_exactly(1), ["4"]);
    wire.await_depth("s", 5);
}

#[test]
fn a_message_keeps_its_route_and_headers_and_never_expires() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("s", stream()).call(bind("s", "amq.topic", "#"));
    let headers = table().string("kept", "yes").int("x-stream-offset", 77).array("BCC", [Field::string(b"hidden")]);
    wire.send_content(publish("", "s"), &expiring(0), "brief");
    wire.send_content(publish("amq.topic", "a.b"), &with_headers(headers), noise(300 * KIB)).await_depth("s", 2);
    let mut reader = broker.reader("s", 9, from("first"));
    assert_eq!(reader.entries(1), [(0, "brief".into())]);
    let routed = reader.delivery();
    assert!(matches!(routed.method(), BasicDeliver { exchange: b"amq.topic", routing_key: b"a.b", .. }));
    assert_eq!((routed.offset(), routed.body.len(), routed.headers().get("BCC")), (1, 300 * KIB, None));
    assert_eq!(routed.headers().get("kept"), Some(Field::string(b"yes")));
}

#[test]
fn a_filter_takes_the_messages_that_have_one_of_its_values() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("s", stream());
    for (count, value) in ["eu", "us", "", "asia", "eu"].into_iter().enumerate() {
        let headers = if value.is_empty() { table() } else { table().string("x-stream-filter-value", value) };
        wire.send_content(publish("", "s"), &with_headers(headers), count.to_string()).await_depth("s", count + 1);
    }
    let one = || from("first").string("x-stream-filter", "eu");
    let two = from("first").array("x-stream-filter", [Field::string(b"us"), Field::string(b"asia")]);
    assert_eq!(broker.reader("s", 9, one()).take_exactly(2), ["0", "4"]);
    assert_eq!(broker.reader("s", 9, two).take_exactly(2), ["1", "3"]);
    assert_eq!(broker.reader("s", 9, one().bool("x-stream-match-unfiltered", true)).take_exactly(3), ["0", "2", "4"]);
}

#[test]
fn a_stream_refuses_what_it_cannot_do() {
    let broker = Broker::start();
    let (mut wire, name) = (stocked(&broker), "queue 's' in vhost '/'");
    let unlimited = format!("406 PRECONDITION_FAILED - consumer prefetch count is not set for stream {name}");
    assert_eq!(wire.refusal(consume("s", "c")), unlimited);
    for arguments in [from("5x"), from("0s"), table().int("x-priority", 1)] {
        wire.call(qos(1));
        assert!(
            wire.refusal(consume("s", "c").arguments(&arguments.finish()))
                .starts_with("406 PRECONDITION_FAILED - invalid arg")
        );
    }
    for (method, why) in [
        (consume("s", "c").no_ack(), "automatic acknowledgement not supported by stream"),
        (get("s"), "basic.get not supported by stream queues"),
        (purge("s"), "queue.purge not supported by stream queues"),
    ] {
        let mut wire = broker.wire();
        wire.call(qos(1));
        assert_eq!(wire.send(method).connection_error(), format!("540 NOT_IMPLEMENTED - {why} {name}"));
    }

    let plain = stream().finish();
    let new = || declare("new").arguments(&plain);
    for declare in
        [new(), new().durable().exclusive(), new().durable().auto_delete(), declare("").durable().arguments(&plain)]
    {
        assert!(wire.refusal(declare).starts_with("406"));
    }
    let mut refusal = |arguments: TableBuilder| wire.refusal(declare("new").durable().arguments(&arguments.finish()));
    for argument in ["x-message-ttl", "x-expires", "x-max-length", "x-max-priority", "x-delivery-limit"] {
        let expected =
            format!("invalid arg '{argument}' for queue 'new' in vhost '/' of queue type rabbit_stream_queue");
        assert_eq!(refusal(stream().int(argument, 5)), format!("406 PRECONDITION_FAILED - {expected}"));
    }
    assert!(refusal(stream().string("x-max-age", "1w")).ends_with("invalid_max_age"));
    assert!(refusal(stream().int("x-stream-filter-size-bytes", 8)).starts_with("406"));
    assert!(refusal(table().string("x-max-age", "1h")).starts_with("406"));
    assert!(wire.refusal(declare("s").durable()).contains("inequivalent arg 'x-queue-type'"));
    let older = stream().string("x-max-age", "1h").finish();
    assert!(wire.refusal(declare("s").durable().arguments(&older)).contains("inequivalent arg 'x-max-age'"));
    let filtered = table().string("x-stream-filter", "eu").finish();
    assert!(wire.queue_with("q", &[]).refusal(consume("q", "c").arguments(&filtered)).starts_with("406"));
}

#[test]
fn retention_removes_the_oldest_messages_and_offsets_go_on() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("small", stream().int("x-max-length-bytes", 3)).store("small", &numbered(10));
    wire.declare_with("brief", stream().string("x-max-age", "1s")).store("brief", &numbered(10));
    assert_eq!(node.reader("small", 9, table().int("x-stream-offset", 1)).entries(3), entries(7..10));
    node.restart(Node::kill);
    let mut wire = node.wire();
    wire.await_depth("brief", 0);
    node.restart(Node::kill);
    let mut reader = node.reader("brief", 9, from("first"));
    node.wire().store("brief", &["10"]);
    assert_eq!(reader.entries(1), entries(10..11));
}

#[test]
fn a_policy_sets_retention_unless_it_has_a_key_that_streams_cannot_obey() {
    let node = Node::start();
    let mut wire = stocked(&node);
    wire.queue_with("sq", &[]);
    let applies = |apply_to: &str, definition| {
        let policy = json!({"pattern": "^s", "apply-to": apply_to, "definition": definition});
        assert!(matches!(node.put(&node.path_of("policies", "p"), &policy).0, 201 | 204));
        ["s", "sq"].map(|queue| node.api(&format!("queues/%2f/{queue}"))["policy"] == "p")
    };
    assert_eq!(applies("all", json!({"max-length": 1})), [false, true]);
    assert_eq!(applies("streams", json!({"message-ttl": 1})), [false, false]);
    assert_eq!(wire.counts("s").0, 5);
    assert_eq!(applies("queues", json!({"max-length-bytes": 2})), [true, true]);
    wire.await_depth("s", 2);
    assert_eq!(applies("all", json!({"max-age": "1s", "stream-max-segment-size-bytes": 1000})), [true, false]);
    wire.await_depth("s", 0);
    assert_eq!(node.put(&node.path_of("policies", "p"), &json!({"pattern": "", "definition": {"max-age": 5}})).0, 400);
}

#[test]
fn a_stream_larger_than_the_cache_is_read_back_from_disk_and_frees_it_when_deleted() {
    let mut node = Node::start();
    let mut wire = node.wire();
    let bodies = Vec::from_iter((0..800).map(|_| noise(64 * KIB)));
    wire.declare_with("s", stream()).store("s", &bodies);
    node.restart(Node::stop);
    let mut readers = [0, 300].map(|first| (node.reader("s", 10, table().int("x-stream-offset", first)), first));
    for step in 0..500 {
        for (reader, first) in &mut readers {
            let delivery = reader.delivery();
            assert!(delivery.offset() == *first + step && delivery.body == bodies[delivery.offset() as usize]);
            reader.send(ack(delivery.delivery_tag()));
        }
    }
    node.wire().call(delete("s"));
    while !matches!(readers[0].0.receive().unwrap().method(), BasicCancel { .. }) {}
    wait_until("the disk is freed", || node.disk_bytes() < 25 * MIB);
}

#[test]
fn the_api_shows_a_stream_and_takes_nothing_out_of_it() {
    let node = Node::start();
    let definitions = json!({"queues": [{"name": "s", "vhost": "/", "durable": true, "auto_delete": false,
        "arguments": {"x-queue-type": "stream", "x-max-age": "7D", "x-initial-cluster-size": 3}}]});
    assert!(node.post("/api/definitions", &definitions).0 < 300);
    node.wire().store("s", &numbered(5)).queue_with("q", &[]);
    let (_reader, path) = (node.reader("s", 2, from("first")), node.path_of("queues", "s"));
    let shown = node.api("queues/%2f/s");
    assert_eq!(json!([shown["type"], shown["messages"], shown["consumers"]]), json!(["stream", 5, 1]));
    assert_eq!(payloads(&node.browse("s", "count=2&ids=1-3")), ["1", "2", "3"]);
    assert_eq!(node.post(&format!("{path}/get"), &json!({"count": 1, "ackmode": "ack_requeue_false"})).0, 400);
    assert_eq!(node.post(&format!("{path}/move"), &json!({"all": true, "to": "q"})).0, 400);
    assert_eq!(node.http("DELETE", &format!("{path}/contents")).0, 400);
    let metrics = node.fetch("GET /metrics/per-object", &[]).1;
    assert!(
        metrics.lines().any(|line| line.contains("messages_ready{") && line.contains("\"s\"") && line.ends_with(" 5"))
    );
}

#[test]
fn a_backup_keeps_offsets_times_and_groups() {
    let (old, directory) = (Node::start(), tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let (file, mut wire) = (directory.path().join("backup").display().to_string(), old.wire());
    wire.declare_with("s", stream().int("x-max-length-bytes", 4)).store("s", &numbered(8));
    wire.declare_with("empty", stream().int("x-max-length-bytes", 0)).store("empty", &numbered(3));
    let mut member = old.reader("s", 3, group("g"));
    assert_eq!(member.entries(3), entries(4..7));
    member.send(ack(2)).call(CLOSE_CHANNEL);
    assert_eq!(old.run(&["backup", &file]).0, 0);

    let mut new = Node::start();
    assert_eq!(new.run(&["restore", &file]).0, 0);
    new.restart(Node::kill);
    assert_eq!(new.browse("s", ""), old.browse("s", ""));
    assert_eq!((new.groups("s"), new.groups("empty")), (old.groups("s"), old.groups("empty")));
    assert_eq!(new.groups("empty")["next_offset"], 3);
    assert_eq!(new.reader("s", 9, group("g")).entries(3), [4, 6, 7].map(|offset| (offset, offset.to_string())));
}

#[test]
fn a_repair_leaves_a_gap_where_a_message_was_lost() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("s", stream());
    (0..5).for_each(|number| _ = wire.store("s", &[format!("<message {number}>{}", ".".repeat(5 * KIB))]));
    let mut member = node.reader("s", 1, group("g").bool("x-single-active-consumer", true));
    member.delivery();
    member.send(ack(1)).call(CLOSE_CHANNEL);
    wire.call(declare("marks the log as synced").durable());
    node.kill();
    node.spoil(".log", "<message 2>");
    node.spoil(".log", "<message 4>");
    assert!(repair(&node.data_dir(), &[]).contains("kept 3 messages, lost 2"));
    node.restart(|_| {});
    node.wire().store("s", &["new"]);
    let offsets = |mut reader: Wire, count| Vec::from_iter(reader.entries(count).into_iter().map(|(offset, _)| offset));
    assert_eq!(offsets(node.reader("s", 9, from("first")), 4), [0, 1, 3, 5]);
    assert_eq!(offsets(node.reader("s", 9, group("g")), 3), [1, 3, 5]);
}
