//! What a released version has stored opens whole in this one.
//!
//! `tests/formats/N.tar.gz` holds a data directory of format N with every kind of record, its backup and its definitions.
//! The file of a released format never changes.

use std::fs;
use std::path::Path;
use std::process::Command;

use leveret::message::Property;
use serde_json::{Value, json};

use crate::amqp10::peer::{self, Peer};
use crate::mqtt::retained::greeting;
use crate::sessions::{cookie_of, works};
use crate::support::*;

/// The longest time that a message can wait.
const TEN_YEARS: i64 = 3650 * 86_400_000;
const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1.tar.gz");

fn new_node() -> Node {
    let for_ever = u32::MAX.to_string();
    Node::new().setting("MQTT_MAX_SESSION_EXPIRY_SECONDS", &for_ever).setting("LOGIN_TIMEOUT_SECONDS", &for_ever)
}

fn tar(home: &Path, arguments: &[&str]) {
    assert!(Command::new("tar").current_dir(home).args(arguments).status().unwrap().success());
}

fn keyed(key: &str) -> Vec<u8> {
    with_headers(table().string("x-deduplication-header", key))
}

fn large() -> String {
    "large".repeat(2 * KIB)
}

fn huge() -> String {
    "huge".repeat(80 * KIB)
}

fn define(node: &Node) {
    let policy = |definition: Value| json!({ "pattern": "^ruled$", "definition": definition });
    let shovel = json!({ "src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to" });
    node.add_user("reader", "monitoring", ["", "", ".*"]);
    for (path, body) in [
        ("vhosts/shop", json!({ "description": "A shop", "tags": "old", "default_queue_type": "quorum" })),
        ("vhost-limits/shop/max-queues", json!({ "value": 9 })),
        ("user-limits/reader/max-channels", json!({ "value": 9 })),
        ("topic-permissions/%2f/reader", json!({ "exchange": "amq.topic", "write": "^$", "read": "^news" })),
        ("policies/%2f/short", policy(json!({ "max-length": 2 }))),
        ("operator-policies/%2f/shorter", policy(json!({ "max-length": 1 }))),
        ("global-parameters/note", json!({ "value": { "kept": [1, "two"] } })),
        ("parameters/shovel/%2f/mover", json!({ "value": shovel })),
        ("exchanges/%2f/hashed", json!({ "type": "x-consistent-hash", "arguments": { "hash-header": "h" } })),
    ] {
        assert!(matches!(node.put(&format!("/api/{path}"), &body).0, 201 | 204), "{path}");
    }
    assert_eq!(node.post("/api/bindings/%2f/e/amq.headers/e/hashed", &json!({ "arguments": { "a": 1 } })).0, 201);
}

fn fill(node: &Node) {
    let mut wire = node.wire();
    for (queue, kind) in [("one-copy", Kind::OneCopy), ("replicated", Kind::Replicated)] {
        wire.declare_as(kind, queue, table().int("x-max-priority", 3).int("x-delivery-limit", 5));
        wire.call(bind(queue, "amq.fanout", ""));
        wire.store(queue, &["returned", "acknowledged"]);
        let tags = [(); 2].map(|()| wire.call(get(queue)).delivery_tag());
        wire.send(ack(tags[1])).send(nack(tags[0]).requeue());
        wire.send_content(publish("", queue), &property(Property::Priority, [2]), "unkept").next_from(queue);
    }
    for queue in ["ruled", "twin-1", "twin-2", "twin-3", "twin-4", "twin-5", "twin-6"] {
        wire.queue_with(queue, &[]).call(bind(queue, "amq.fanout", ""));
    }
    wire.send_content(publish("amq.fanout", ""), PERSISTENT, large());
    wire.declare_with("purged", table()).store("purged", &numbered(9)).call(purge("purged"));
    wire.store("purged", &["after"]);
    wire.declare_with("full", table().int("x-max-length", 1).string("x-overflow", "reject-publish"));
    wire.declare_with("spills", dead_letters_to("full").int("x-max-length", 0)).store("spills", &["a", "b"]);
    wire.declare_with("holds", table().string("x-dead-letter-exchange", "late").int("x-max-length", 0));
    wire.store("holds", &["letter"]);
    wire.declare_with("expires", table().int("x-message-ttl", TEN_YEARS)).store("expires", &["in time"]);
    wire.send_content(publish("", "expires"), &with_headers(table().int("x-delay", TEN_YEARS)), "delayed");
    let back_off = table().string("x-delayed-retry-type", "all").int("x-delayed-retry-min", TEN_YEARS);
    let tag = wire.declare_with("rests", back_off).store("rests", &["resting"]).call(get("rests")).delivery_tag();
    wire.send(nack(tag).requeue());
    wire.declare_with("unique", table().bool("x-message-deduplication", true).int("x-cache-ttl", TEN_YEARS));
    wire.send_content(publish("", "unique"), &keyed("seen"), "first");
    wire.declare_with("stream", stream()).store("stream", &numbered(3));
    wire.declare_with("sections", table());
    wire.declare_with("huge", table()).store("huge", &[huge()]);
    wire.close();
    settles_at(json!(1), || node.dead_letters("full", "waiting"));

    let mut member = node.reader("stream", 2, group("readers").string("x-selector", "colour IS NULL"));
    member.entries(2);
    member.call(cancel("reader"));
    member.send(ack(1)).call(CLOSE_CHANNEL);

    let mut peer = Peer::connect(node);
    peer.attach(peer::sender(0, "/queues/sections"));
    assert_eq!(peer.publish(0, &peer::data("of AMQP 1.0")), "accepted");

    node.subscriber(lasting(V5, "sleeper", u32::MAX), "news/#", 1).leave();
    let mut device = node.device(hello(V5, "sensor"));
    device.publish(publication("news/today", "missed", 1));
    device.publish(retained("state/small", "on"));
    device.publish(retained("state/large", large()));
}

/// All that a backup keeps too.
fn check_messages(node: &Node) {
    let mut wire = node.wire();
    for queue in ["one-copy", "replicated"] {
        let [returned, shared] = [(); 2].map(|()| wire.call(get(queue).no_ack()));
        assert_eq!((returned.summary(), returned.delivery_count()), ("returned again".into(), Some(1)));
        assert!(shared.text() == large() && wire.counts(queue).0 == 0);
    }
    assert!((1..=6).all(|twin| wire.next_from(&format!("twin-{twin}")).text() == large()));
    assert_eq!(wire.store("ruled", &["newest"]).drain("ruled", 1), ["newest"]);
    let singles = ["purged", "expires", "unique", "full", "full"].map(|queue| wire.next_from(queue).text());
    assert_eq!(singles, ["after", "in time", "first", "a", "b"]);
    assert!(wire.next_from("huge").text() == huge());
    assert_eq!(payloads(&node.delayed()), ["delayed"]);
    assert_eq!(node.api("queues/%2f/rests")["messages"], 1);
    wire.call(declare_exchange("late", "fanout"));
    settles_at(json!(0), || node.dead_letters("holds", "held"));

    assert_eq!(node.reader("stream", 9, from("first")).entries(3), entries(0..3));
    let mut member = node.reader("stream", 9, group("readers").string("x-selector", "colour IS NULL"));
    assert_eq!(member.entries(2), entries(1..3));

    let mut peer = Peer::connect(node);
    peer.attach(peer::receiver(0, "/queues/sections"));
    assert_eq!(peer::texts(&peer.drain(0, 0, 9)), ["of AMQP 1.0"]);
    assert!(greeting(node, "state/#") == [("state/large".into(), large()), ("state/small".into(), "on".into())]);
}

/// Later versions may export more fields.
#[track_caller]
fn check_definitions(node: &Node, home: &Path) {
    let stored: Value = serde_json::from_slice(&fs::read(home.join("definitions.json")).unwrap()).unwrap();
    let now = node.api("definitions");
    for (list, entries) in stored.as_object().unwrap().iter().filter_map(|(list, all)| Some((list, all.as_array()?))) {
        for entry in entries {
            let same = |other: &Value| entry.as_object().unwrap().iter().all(|(key, value)| other[key] == *value);
            assert!(now[list].as_array().unwrap().iter().any(same), "{list} lacks {entry}");
        }
    }
}

#[test]
fn a_data_directory_of_format_1_opens_whole() {
    let node = new_node();
    let home = node.data_dir().with_file_name("");
    tar(&home, &["-xzf", ARCHIVE, "--no-same-owner"]);
    let node = node.started();
    check_definitions(&node, &home);
    check_messages(&node);

    let mut wire = node.wire();
    wire.send_content(publish("", "unique"), &keyed("seen"), "repeat").enqueue("unique", &["new"]);
    assert_eq!(wire.next_from("unique").text(), "new");
    assert_eq!(node.api("queues/%2f/rests")["messages_delayed"], 1);
    assert_eq!(node.device(lasting(V5, "sleeper", u32::MAX)).take(1), ["missed"]);
    assert_eq!(wire.store("from", &["shovelled"]).next_from("to").text(), "shovelled");
    assert!(works(&node, &fs::read_to_string(home.join("cookie")).unwrap()));
}

#[test]
fn a_backup_of_format_1_is_restored_whole() {
    let node = new_node().started();
    let home = node.data_dir().with_file_name("");
    tar(&home, &["-xzf", ARCHIVE, "--no-same-owner", "backup", "definitions.json"]);
    let (status, text) = node.run(&["restore", home.join("backup").to_str().unwrap()]);
    assert_eq!(status, 0, "{text}");
    check_definitions(&node, &home);
    check_messages(&node);
}

#[test]
#[ignore = "writes the file of the present format"]
fn write_the_format() {
    let mut node = new_node().started();
    let home = node.data_dir().with_file_name("");
    define(&node);
    fill(&node);
    // What is older is then in tables, blob files and a segment, and what is newer in the write-ahead log.
    node.restart(Node::stop);
    node.wire().declare_with("newer", table());
    assert_eq!(node.run(&["backup", home.join("backup").to_str().unwrap()]).0, 0);
    fs::write(home.join("definitions.json"), node.api("definitions").to_string()).unwrap();
    fs::write(home.join("cookie"), cookie_of(&node)).unwrap();
    node.kill();
    // RocksDB's own log names this machine's paths.
    let files = ["--exclude=LOG*", "--owner=0", "--group=0", "data", "backup", "definitions.json", "cookie"];
    tar(&home, &[&["-czf", ARCHIVE], &files[..]].concat());
}
