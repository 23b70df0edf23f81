//! What becomes of a message's sections.

use fe2o3_amqp_types::messaging::MessageId;
use lapin::BasicProperties;
use lapin::types::AMQPValue;
use leveret::message::{Reader, amqp10};
use serde_json::json;

use super::peer::*;
use crate::support::{Node, dead_letters_to, headers, table};

/// Properties, application properties, two data sections and a footer, none in its shortest encoding.
const BARE: &[u8] = b"\x00\xa3\x14amqp:properties:list\xd0\0\0\0\x0d\0\0\0\x01\x80\0\0\0\0\0\0\0\x07\
    \x00\x53\x74\xc1\x1a\x04\xb1\0\0\0\x06region\xa1\x02eu\xa1\x02CC\xa1\x04boss\
    \x00\x53\x75\xb0\0\0\0\x03one\x00\x53\x75\xa0\x03two\
    \x00\x53\x78\xc1\x05\x02\xa3\x01k\x41";

fn annotated<const N: usize>(header: Header, annotations: [(&str, Value); N]) -> Vec<u8> {
    let annotations =
        MessageAnnotations(annotations.into_iter().map(|(name, value)| (OwnedKey::from(name), value)).collect());
    [serde_amqp::to_vec(&header).unwrap(), serde_amqp::to_vec(&annotations).unwrap(), BARE.into()].concat()
}

#[test]
fn the_bare_message_is_untouched_by_routing_delay_expiry_and_a_restart() {
    let mut node = Node::start();
    node.connect().queue("dead");
    node.wire().declare_with("q", dead_letters_to("dead"));
    assert_eq!(node.post("/api/bindings/%2f/e/amq.headers/q/q", &json!({ "arguments": { "region": "eu" } })).0, 201);
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/exchanges/amq.headers"));
    let (header, mine) = (Header::builder().durable(true).ttl(1).build(), described("example:type", 'c'));
    let message =
        annotated(header, [("x-opt-mine", mine.clone()), ("x-delay", 1.into()), ("x-exchange", "forged".into())]);
    assert_eq!(peer.post(0, &message, false).outcomes(1), ["accepted"]);
    node.wire().await_depth("dead", 1);
    let browsed = node.browse("dead", "").remove(0);
    assert_eq!([&browsed["payload"], &browsed["properties"]["message_id"]], [&json!("onetwo"), &json!("7")]);

    node.restart(Node::stop);
    let mut peer = Peer::connect(&node);
    peer.attach(receiver(0, "/queues/dead"));
    let letter = peer.credit(0, 0, 1).delivery();
    assert!(letter.bytes.ends_with(BARE));
    // The types crate cannot decode the array of maps in x-opt-deaths, so the sections are taken apart here.
    let mut sections = Reader(&letter.bytes);
    let [header, annotations] = [(); 2].map(|()| amqp10::Value::read(&mut sections).unwrap());
    assert_eq!(decoded::<Header>(header), Header::builder().durable(true).build());
    let find = |name: &str| {
        annotations.entries().unwrap().flatten().find(|(key, _)| key.bytes == name.as_bytes()).map(|(_, value)| value)
    };
    let shown =
        ["x-opt-mine", "x-delay", "x-exchange", "x-first-death-reason"].map(|name| find(name).map(decoded::<Value>));
    assert_eq!(shown, [Some(mine), None, Some("".into()), Some("expired".into())]);
    let [death] = find("x-opt-deaths").unwrap().fields().unwrap();
    let death = leveret::message::json::to_json(amqp10::to_table(death).unwrap().view());
    assert_eq!([&death["queue"], &death["count"], &death["ttl"]], [&json!("q"), &json!(1), &json!(1)]);
}

fn decoded<T: serde::de::DeserializeOwned>(value: amqp10::Value<'_>) -> T {
    let mut bytes = Vec::new();
    value.write(&mut bytes);
    serde_amqp::from_slice(&bytes).unwrap()
}

#[test]
fn a_backup_keeps_the_bare_message() {
    let (old, new, folder) = (Node::start(), Node::start(), tempfile::tempdir().unwrap());
    old.connect().queue("q");
    let (mut peer, file) = (Peer::connect(&old), folder.path().join("backup"));
    peer.attach(sender(0, "/queues/q"));
    assert_eq!(peer.post(0, BARE, false).outcomes(1), ["accepted"]);
    assert_eq!(
        [old.run(&["backup", file.to_str().unwrap()]).0, new.run(&["restore", file.to_str().unwrap()]).0],
        [0, 0]
    );
    let mut peer = Peer::connect(&new);
    peer.attach(receiver(0, "/queues/q"));
    assert!(peer.credit(0, 0, 1).delivery().bytes.ends_with(BARE));
}

#[test]
fn priorities_deduplication_and_copies_work() {
    let node = Node::start();
    node.wire()
        .queue_with("copy", &[])
        .declare_with("q", table().int("x-max-priority", 9).bool("x-message-deduplication", true));
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/queues/q"));
    for (priority, key) in [(1, "a"), (8, "b"), (9, "a")] {
        let annotations = [("x-deduplication-header", key.into()), ("x-cc", Value::List(vec!["copy".into()]))];
        peer.post(0, &annotated(Header::builder().priority(priority).build(), annotations), false).outcomes(1);
    }
    peer.attach(receiver(1, "/queues/q"));
    assert_eq!(
        Vec::from_iter(peer.drain(1, 0, 5).iter().map(|each| each.message().header.unwrap().priority.0)),
        [8, 1]
    );
    assert_eq!(node.wire().counts("copy").0, 3);
}

#[test]
fn a_value_survives_a_trip_through_a_0_9_1_client() {
    let node = Node::start();
    let (client, mut peer) = (node.connect(), Peer::connect(&node));
    client.queue("there").queue("back");
    peer.attach(sender(0, "/queues/there"));
    let id = MessageId::Uuid([0xab; 16].into());
    let properties = Properties::builder().message_id(id).reply_to("/queues/a%20b").group_id("app".to_string()).build();
    let body = Body::Value(fe2o3_amqp_types::messaging::AmqpValue(Value::List(vec![1.into(), "two".into()])));
    let application = ApplicationProperties::builder().insert("n", -3i32).insert("flag", true).build();
    let sent = Message::builder().properties(properties).application_properties(application).body(body).build();
    assert_eq!(peer.publish(0, &sent), "accepted");

    let seen = client.get("there").unwrap();
    let expected: BasicProperties = headers([("n", AMQPValue::LongInt(-3)), ("flag", AMQPValue::Boolean(true))]);
    let expected = expected.with_message_id("urn:uuid:abababab-abab-abab-abab-abababababab".into());
    assert_eq!(
        seen.properties,
        expected.with_reply_to("a b".into()).with_app_id("app".into()).with_type("amqp-1.0".into())
    );
    client.publish_with("", "back", &seen.data, seen.properties.clone());
    peer.attach(receiver(1, "/queues/back"));
    let back = peer.credit(1, 0, 1).delivery().message();
    assert_eq!((back.properties, back.body), (sent.properties, sent.body));
    assert_eq!(back.application_properties.unwrap().0.get("n"), Some(&(-3i32).into()));
}

#[test]
fn a_0_9_1_client_cannot_forge_a_bare_message() {
    use crate::support::publish;
    let node = Node::start();
    assert_eq!(
        node.wire().send_content(publish("", "q"), b"\0\x02\0\0\0\x01\x01\0\0", "x").connection_error_code(),
        501
    );
}
