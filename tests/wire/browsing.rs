//! Paging through messages without consuming them.

use leveret::message::{Field, Property};
use serde_json::{Value, json};

use crate::support::*;

const HOUR: i64 = 3_600_000;

#[test]
fn each_state_shows_its_own_messages_and_looking_changes_nothing() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        let retrying = table().string("x-delayed-retry-type", "returned").int("x-delayed-retry-min", HOUR);
        wire.declare_as(kind, "q", retrying.string("x-dead-letter-exchange", "missing"));
        wire.enqueue("q", &["unacked", "dead", "later", "acked", "first", "second"]).hold("q", 4);
        wire.send(reject(2)).send(nack(3).requeue()).send(ack(4)).counts("q");
        let shown = ["ready", "unacknowledged", "backing-off", "held"]
            .map(|state| broker.browse("q", &format!("state={state}&count=1")));
        assert_eq!(shown.each_ref().map(|all| payloads(all).join(" ")), ["first second", "unacked", "later", "dead"]);
        assert!(shown[2][0]["due_at"].is_u64() && shown[2][0]["delivery_count"] == 1);
        assert_eq!(shown[3][0]["properties"]["headers"]["x-first-death-reason"], "rejected");
        assert_eq!(wire.drain("q", 2), ["first", "second"]);
    });
}

#[test]
fn a_backlog_on_disk_is_paged_in_the_order_of_delivery_and_ids_choose_from_it() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("q", table().int("x-max-priority", 5));
    numbered(25).chunks(5).for_each(|bodies| _ = wire.store("q", bodies));
    wire.send_content(publish("", "q"), &property(Property::Priority, [3]), "urgent").reopen();
    node.restart(Node::stop);
    let all = node.browse("q", "count=4");
    assert_eq!(payloads(&all), [&["urgent".into()], &numbered(25)[..]].concat());
    assert_eq!([&all[0]["id"], &all[8]["id"]], ["3:0", "7"]);
    assert_eq!(payloads(&node.browse("q", "ids=23-99,7,3:0&count=2")), ["urgent", "7", "23", "24"]);
}

#[test]
fn bodies_are_cut_and_blind_copies_stay_hidden() {
    let node = Node::start();
    let headers = with_headers(table().array("BCC", [Field::string(b"secret")]).int("mine", 1));
    node.wire().queue_with("q", &[]).send_content(publish("", "q"), &headers, b"abc\xff").reopen();
    let fields = ["/payload", "/payload_encoding", "/payload_bytes", "/properties/headers"];
    let shown = |query| Value::from_iter(fields.map(|field| node.browse("q", query)[0].pointer(field).cloned()));
    assert_eq!(shown("truncate=2"), json!(["ab", "string", 4, {"mine": 1}]));
    assert_eq!(shown("count=1"), json!(["YWJj/w==", "base64", 4, {"mine": 1}]));
}

#[test]
fn a_bad_request_says_what_is_wrong() {
    let node = Node::start();
    node.wire().queue_with("q", &["a"]);
    for (query, fault) in [
        ("count=0", "count"),
        ("count=1001", "count"),
        ("state=gone", "gone"),
        ("cursor=AAEFAQ", "cursor"),
        ("ids=9-3", "9-3"),
        ("ids=256:1", "256:1"),
        ("cuont=3", "cuont"),
    ] {
        let (status, answer) = node.http("GET", &format!("/api/queues/%2f/q/messages?{query}"));
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(fault), "{query}: {answer}");
    }
    assert_eq!(node.http("GET", "/api/queues/%2f/missing/messages").0, 404);
}

#[test]
fn any_node_shows_the_queues_and_delayed_messages_of_all() {
    let cluster = Cluster::start();
    cluster.await_balance();
    let queue = &cluster.queue_led_by(1, "q", &table().finish());
    cluster[2].wire().store(queue, &numbered(30));
    // Each connection uses one shard.
    for bodies in numbered(30).chunks(5) {
        let mut wire = cluster[1].wire();
        bodies.iter().for_each(|body| {
            _ = wire.send_content(publish("", queue), &with_headers(table().int("x-delay", HOUR)), body)
        });
        wire.reopen();
    }
    assert_eq!(payloads(&cluster[0].browse(queue, "count=7")), numbered(30));
    let delayed = cluster[0].delayed();
    let mut bodies = payloads(&delayed);
    bodies.sort_by_key(|body| body.parse::<u32>().unwrap());
    assert_eq!(bodies, numbered(30));
    assert!(delayed[0]["due_at"].is_u64());
}

#[test]
fn a_user_sees_and_changes_only_what_its_permissions_cover() {
    let node = Node::start();
    let (mut wire, delayed) = (node.wire(), with_headers(table().int("x-delay", HOUR)));
    for queue in ["mine", "theirs"] {
        wire.queue_with(queue, &[queue]).send_content(publish("", queue), &delayed, queue).reopen();
    }
    node.put("/api/users/ann", &json!({"password": "secret", "tags": "management"}));
    node.put("/api/permissions/%2f/ann", &json!({"configure": "^mine$", "write": "^$", "read": "^mine$"}));
    let ann = node.as_user("ann", "secret");
    assert_eq!([payloads(&ann.browse("mine", "")), payloads(&ann.delayed())], [["mine"]; 2]);
    assert_eq!(ann.send("PATCH", "/api/queues/%2f/mine/arguments", &json!({"x-max-length": 5})).0, 200);
    let refused = [
        ann.http("GET", "/api/queues/%2f/theirs/messages"),
        ann.send("POST", "/api/queues/%2f/mine/move", &json!({"to": "theirs", "all": true})),
        ann.send("POST", "/api/queues/%2f/mine/redrive", &json!({"all": true})),
        ann.send("PATCH", "/api/queues/%2f/theirs/arguments", &json!({"x-max-length": 0})),
        ann.send("PATCH", "/api/queues/%2f/mine/arguments", &json!({"x-dead-letter-exchange": "amq.direct"})),
        ann.http("POST", "/api/backup"),
        ann.http("POST", "/api/restore"),
    ];
    assert_eq!(refused.map(|(status, _)| status), [401; 7]);
}

#[test]
fn peek_prints_a_table_that_no_message_can_steer_and_a_cursor_that_goes_on() {
    let node = Node::start();
    node.wire().queue_with("q", &["\x1b[2Jone", "two"]).reopen();
    let (status, text) = node.run(&["peek", "q", "-n", "1"]);
    assert!(status == 0 && text.contains("\\u{1b}[2Jone") && !text.contains("two"), "{text}");
    let (_, json) = node.run(&["peek", "q", "--json", "--cursor", text.split_whitespace().last().unwrap()]);
    let page: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((payloads(page["items"].as_array().unwrap()), &page["cursor"]), (vec!["two"], &Value::Null));
    assert_eq!(node.run(&["peek", "--delayed"]), (0, "no messages\n".into()));
    assert_eq!(node.run(&["peek", "missing"]).0, 5);
}
