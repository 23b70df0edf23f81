//! Shovels, as RabbitMQ's parameters define them and its API shows them.

use leveret::message::json::properties_to_json;
use serde_json::{Value, json};

use crate::support::*;

/// From the queue `in` to the queue `out` of the same cluster, apart from the keys in `more`.
fn define(at: &Endpoint, more: Value) -> (u16, String) {
    let mut value = json!({
        "src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out", "reconnect-delay": 0.2,
    });
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let (status, answer) = at.put("/api/parameters/shovel/%2f/s", &json!({ "value": value }));
    (status, answer["reason"].as_str().unwrap_or_default().into())
}

#[track_caller]
fn await_state(at: &Endpoint, state: &str) -> Value {
    let mut status = Value::Null;
    settles_at(json!(state), || {
        status = at.api("shovels")[0].clone();
        status["state"].clone()
    });
    status
}

#[test]
fn a_shovel_moves_messages_in_order_to_another_broker_and_shows_no_password() {
    let (mut from, to) = (Node::start(), Node::start());
    let uri = to.add_user("mover", "", EVERYTHING).amqp_url();
    from.wire().queue_with("in", &[]).store("in", &numbered(3000));
    assert_eq!(define(&from, json!({ "dest-uri": [&uri], "dest-queue-args": { "x-max-priority": 3 } })).0, 201);
    settles_at(json!(3000), || from.api("shovels/%2f")[0]["forwarded"].clone());
    assert_eq!(to.wire().sweep("out", 3000), numbered(3000));
    assert_eq!(to.api("queues/%2f/out")["arguments"]["x-max-priority"], 3);
    let columns = "name,vhost,type,state,node,src_uri,src_queue,dest_uri,dest_protocol,remaining";
    let expected = json!([{
        "name": "s", "vhost": "/", "type": "dynamic", "state": "running", "node": from.name(), "src_uri": "amqp://",
        "src_queue": "in", "dest_uri": format!("amqp://{}:5672", to.host), "dest_protocol": "amqp091", "remaining": "unlimited",
    }]);
    assert_eq!(from.api(&format!("shovels?columns={columns}")), expected);

    assert_eq!(from.http("DELETE", "/api/shovels/vhost/%2f/s/restart").0, 204);
    settles_at(json!(0), || from.api("shovels/vhost/%2f/s")["forwarded"].clone());
    from.restart(Node::stop);
    from.wire().store("in", &["after a restart"]);
    assert_eq!(to.wire().sweep("out", 1), ["after a restart"]);

    assert_eq!(define(&from, json!({ "dest-uri": uri.replace("secret", "secret2") })).0, 204);
    assert!(await_state(&from, "terminated")["reason"].as_str().unwrap().contains("ACCESS_REFUSED"));
    let shown = [from.api("shovels").to_string(), from.api("shovels/vhost/%2f/s").to_string(), from.log()];
    assert!(!shown.concat().contains("secret"), "{shown:?}");

    let exported = from.api("definitions");
    assert_eq!(from.http("DELETE", "/api/parameters/shovel/%2f/s").0, 204);
    assert_eq!(from.api("shovels"), json!([]));
    assert_eq!(from.post("/api/definitions", &exported).0, 204);
    assert_eq!(from.api("parameters/shovel"), exported["parameters"]);
}

#[test]
fn a_missing_or_full_destination_leaves_messages_in_the_source() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("in", &[]).store("in", &numbered(10));
    define(&node, json!({ "dest-predeclared": true }));
    assert!(await_state(&node, "terminated")["reason"].as_str().unwrap().contains("NOT_FOUND"));
    assert_eq!(wire.counts("in"), (10, 0));

    let limit = table().int("x-max-length", 4).string("x-overflow", "reject-publish").finish();
    wire.call(declare("out").durable().arguments(&limit));
    await_state(&node, "blocked");
    settles_at(json!(6), || node.api("queues/%2f/in")["messages"].clone());
    wire.call(purge("out"));
    settles_at(json!(2), || node.api("queues/%2f/in")["messages"].clone());

    wire.call(purge("out"));
    settles_at(json!(0), || node.api("queues/%2f/in")["messages"].clone());

    wire.call(delete("out"));
    wire.store("in", &["late"]);
    wait_until("it is missed", || node.api("shovels")[0]["reason"].to_string().contains("NOT_FOUND"));
    wire.call(declare("out").durable());
    assert_eq!(wire.drain("out", 1), ["late"]);
    await_state(&node, "running");
}

#[test]
fn a_shovel_of_an_exchange_sets_headers_and_properties_and_one_with_a_count_deletes_itself() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("out", &[]).call(bind("out", "amq.direct", "a.b"));
    let keys = json!({
        "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "a.*", "dest-queue": null,
        "dest-exchange": "amq.direct", "dest-add-forward-headers": true, "dest-add-timestamp-header": true,
        "dest-publish-properties": { "app_id": "mover" },
    });
    define(&node, keys);
    await_state(&node, "running");
    wire.send_content(publish("amq.topic", "a.b"), PERSISTENT, "one").await_depth("out", 1);
    let properties = properties_to_json(&wire.call(get("out").no_ack()).properties);
    let hop = &properties["headers"]["x-shovelled"][0];
    assert_eq!([&hop["shovel-name"], &hop["src-exchange"], &properties["app_id"]], ["s", "amq.topic", "mover"]);
    assert!(properties["delivery_mode"] == 2 && properties["headers"]["x-shovelled-timestamp"].is_u64());

    wire.queue_with("in", &["1", "2", "3", "4", "5"]);
    for (after, moved) in [(json!(2), 2), (json!("queue-length"), 5)] {
        define(&node, json!({ "src-delete-after": after }));
        settles_at(json!([]), || node.api("parameters/shovel"));
        assert_eq!([wire.counts("in").0, wire.counts("out").0], [5 - moved, moved]);
    }
}

#[test]
fn each_key_is_enforced_or_refused() {
    let node = Node::start();
    let cases = [
        (json!({ "src-uri": null }), "src-uri is missing"),
        (json!({ "src-uri": "amqp://me:hunter2@host?colour=red" }), "src-uri: amqp:// takes"),
        (json!({ "dest-uri": "me:hunter2@host" }), "dest-uri: expected amqp://"),
        (json!({ "src-exchange": "x" }), "either src-queue or src-exchange"),
        (json!({ "dest-protocol": "amqp10" }), "dest-protocol: expected amqp091"),
        (json!({ "ack-mode": "no-ack" }), "ack-mode: expected on-confirm"),
        (json!({ "src-prefetch-count": 70_000 }), "src-prefetch-count: expected 0 to 65535"),
        (json!({ "dest-queue": "x".repeat(256) }), "dest-queue: expected a string"),
        (json!({ "dest-publish-properties": { "colour": "red" } }), "unknown message property"),
        (json!({ "dest-qeue": "x" }), "does not have the key \"dest-qeue\""),
    ];
    for (keys, expected) in cases {
        let (status, reason) = define(&node, keys);
        assert!(status == 400 && reason.contains(expected) && !reason.contains("hunter2"), "{status} {reason}");
    }
}

#[test]
fn a_shovel_may_do_only_what_its_user_may() {
    let node = Node::start();
    let (maker, _other) =
        (node.add_user("maker", "policymaker", ["^(in|out)$", ".*", "^in$"]), node.scratch_vhost_named("b"));
    for uri in ["amqp:///b", "amqp://guest@", "amqp://localhost", "amqps://a:b@localhost?cacertfile=/etc/passwd"] {
        assert_eq!(define(&maker, json!({ "src-uri": uri })).0, 400, "{uri}");
    }
    node.wire().queue_with("private", &["kept"]).queue_with("in", &["moved"]);
    assert_eq!(define(&maker, json!({ "src-queue": "private" })).0, 201);
    assert!(await_state(&node, "terminated")["reason"].as_str().unwrap().contains("refused for user 'maker'"));
    assert_eq!(node.api("definitions")["parameters"][0]["user"], "maker");
    assert_eq!(maker.http("GET", "/api/shovels").0, 401);

    define(&maker, json!({}));
    assert_eq!(node.wire().sweep("out", 1), ["moved"]);
    assert_eq!(node.http("DELETE", "/api/users/maker").0, 204);
    await_state(&node, "terminated");
    assert_eq!(node.wire().counts("private"), (1, 0));
}

#[test]
fn a_shovel_runs_on_one_node_and_moves_when_that_dies() {
    let mut cluster = Cluster::start();
    cluster[0].wire().queue_with("in", &[]).queue_with("out", &[]);
    define(&cluster[0], json!({ "src-prefetch-count": 20 }));
    let holder = await_state(&cluster[0], "running")["node"].clone();
    let place = (0..3).find(|place| holder == cluster[*place].name()).unwrap();
    let other = Endpoint::clone(&cluster[(place + 1) % 3]);
    assert_eq!(other.wire().counts("in").1, 1);

    other.wire().store("in", &numbered(2000));
    cluster[place].kill();
    other.wire().store("in", &["last"]);
    let (mut missing, mut wire) = (std::collections::BTreeSet::from_iter(numbered(2000)), other.wire());
    missing.insert("last".into());
    wire.call(consume("out", "").no_ack());
    while !missing.is_empty() {
        missing.remove(&wire.delivery().text());
    }
    assert_ne!(await_state(&other, "running")["node"], holder);
}

#[test]
fn a_message_that_cannot_be_moved_ends_the_shovel_and_stays() {
    let (node, remote) = (Node::new().setting("MAX_MESSAGE_SIZE", "1KiB").started(), Node::start());
    let unreadable = property(leveret::message::Property::CorrelationId, b"\xff");
    let cases = [
        ("a", PERSISTENT, 2 * KIB, "the limit is"),
        ("b", PERSISTENT, 9 * MIB, "sent more"),
        ("c", &unreadable, 1, "UTF-8"),
    ];
    for (queue, properties, size, why) in cases {
        let mut wire = remote.wire();
        wire.queue_with(queue, &[]).send_content(publish("", queue), properties, vec![0; size]).await_depth(queue, 1);
        define(&node, json!({ "src-uri": remote.amqp_url(), "src-queue": queue }));
        wait_until(why, || node.api("shovels")[0]["reason"].to_string().contains(why));
        // Several times the reconnect delay.
        let runs = node.log().matches("a shovel runs").count();
        assert!(
            !holds_within(std::time::Duration::from_millis(600), || node.log().matches("a shovel runs").count() > runs)
        );
        settles_at((1, 0), || wire.counts(queue));
    }
}
