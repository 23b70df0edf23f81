use std::io::{Read, Write};
use std::time::Duration;

use rcgen::DnType;
use serde_json::json;

use crate::support::*;

#[test]
fn a_connect_is_refused_with_its_reason() {
    let node = Node::start();
    for version in [V3, V5] {
        assert_eq!(node.as_user("guest", "wrong").knock(hello(version, "d")).verdict(), 0x86);
        assert_eq!(node.in_vhost("nowhere").knock(hello(version, "d")).verdict(), 0x86);
        assert_eq!(node.knock(hello(version, &"x".repeat(231))).verdict(), 0x85);
        assert_eq!(node.as_user("", "").knock(hello(version, "anonymous")).verdict(), 0);
    }
    assert_eq!(node.knock(lasting(V3, "", 0)).verdict(), 0x85);
    assert!(node.device(hello(V5, "")).connack.properties.assigned_client_id.is_some());
    let mut enhanced = hello(V5, "d");
    enhanced.properties.auth_method = Some("SCRAM-SHA-1".into());
    assert_eq!(node.knock(enhanced).verdict(), 0x8C);

    let (mut socket, mut answer) = (node.socket(MQTT_PORTS).1, Vec::new());
    socket.write_all(b"\x10\x0c\x00\x04MQTT\x06\x02\x00\x00\x00\x00").unwrap();
    socket.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, [0x20, 2, 0, 1]);
}

#[test]
fn permissions_hold_for_topics_and_for_the_sessions_of_others() {
    let node = Node::start();
    let user = node.add_user("sensor", "", ["^mqtt-subscription-s", ".*", ".*"]);
    let rights = json!({ "exchange": "amq.topic", "write": r"^own\.", "read": r"^own\." });
    assert!(node.put(&node.path_of("topic-permissions", "sensor"), &rights).0 < 300);
    for (version, refusal, reason) in [(V3, 0x80, None), (V5, 0x87, Some(Reason::NotAuthorized))] {
        let mut device = user.subscriber(hello(version, "s1"), "own/#", 1);
        assert_eq!([device.subscribe("#", options(1)), device.subscribe("$share/g/own/#", options(1))], [refusal; 2]);
        assert_eq!(device.publish(publication("own/a.b", "x", 1)), 0);
        device.send(retained("other", "x"));
        assert_eq!(device.end(), reason);
    }
    assert_eq!(super::retained::greeting(&node, "#"), []);
    let mut victim = node.subscriber(lasting(V5, "other", 100), "t", 1);
    assert_eq!(user.knock(hello(V5, "other")).verdict(), 0x87);
    assert_eq!(victim.untaken(), 0);
}

#[test]
fn a_shared_queue_cannot_be_ended_by_taking_its_last_member_s_client_id() {
    let node = Node::start();
    let user = node.add_user("sensor", "", ["^mqtt-subscription-", ".*", "^mqtt-subscription-"]);
    node.subscriber(lasting(V5, "worker", 100), "$share/g/t", 1).leave();
    assert_eq!(node.device(hello(V5, "p")).publish(publication("t", "kept", 1)), 0);
    assert_eq!(user.knock(hello(V5, "worker")).verdict(), 0x87);
    assert_eq!(node.device(lasting(V5, "worker", 100)).take(1), ["kept"]);
}

#[test]
fn a_topic_permission_may_name_the_client_id() {
    let node = Node::start();
    let user = node.add_user("fleet", "", EVERYTHING);
    let rights = json!({ "exchange": "amq.topic", "write": r"^up\.{client_id}$", "read": r"^{client_id}\." });
    assert!(node.put(&node.path_of("topic-permissions", "fleet"), &rights).0 < 300);
    let mut watcher = node.subscriber(hello(V5, "watcher"), "up/#", 1);
    let mut device = user.device(with_will(hello(V5, "a|b"), "up/a|b", "gone", 0));
    assert_eq!(["a|b/#", "b/#", "{client_id}/#"].map(|filter| device.subscribe(filter, options(1))), [1, 0x87, 0x87]);
    assert_eq!(device.publish(publication("up/a|b", "own", 1)), 0);
    device.send(publication("up/a", "another's", 1));
    assert_eq!(device.end(), Some(Reason::NotAuthorized));
    assert_eq!(watcher.take(2), ["own", "gone"]);
}

#[test]
fn a_disk_alarm_holds_publishes_within_the_node_s_memory_and_lets_subscribers_go_on() {
    let mut node = Node::start();
    node.subscriber(lasting(V5, "d", 100), "t", 1).leave();
    node.device(hello(V5, "p")).publish(publication("t", "stored", 1));
    node.stop();
    let node = node.setting("DISK_FREE_LIMIT", "1000TiB").setting("MEMORY_LIMIT", "512MiB").started();
    let mut device = node.device(lasting(V5, "d", 100));
    device.send(publication("t", "held", 1));
    assert_eq!((device.take(1), device.untaken()), (vec!["stored".into()], 0));
    let _successor = node.device(lasting(V5, "d", 100));
    assert_eq!(device.end(), Some(Reason::SessionTakenOver));

    // The node has room for one of these, and the kernel for none.
    let large = Packet::Publish(publication("t", vec![0; 48 * MIB], 1)).encode().unwrap();
    let mut first = node.device(hello(V5, "first"));
    first.write(large.as_ref());
    let (mut tcp, socket) = node.socket(MQTT_PORTS);
    let _second = node.knock_on(socket, hello(V5, "second"));
    tcp.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    assert!(tcp.write_all(large.as_ref()).is_err());
}

#[test]
fn a_bad_packet_ends_the_connection_with_its_reason() {
    let node = Node::new().setting("MAX_MESSAGE_SIZE", "1000").started();
    let encoded = |publish| Packet::Publish(publish).encode().unwrap().as_ref().to_vec();
    let cases = [
        (b"\x30\xff\xff\xff\xff\x01".to_vec(), Reason::MalformedPacket),
        (b"\x36\x06\x00\x01t\x00\x01\x00".to_vec(), Reason::MalformedPacket),
        (b"\x30\x04\x00\x01#\x00".to_vec(), Reason::TopicNameInvalid),
        (b"\x30\x07\x00\x01t\x03\x23\x00\x00".to_vec(), Reason::TopicAliasInvalid),
        (b"\x30\x07\x00\x01t\x02\x01\x01\xff".to_vec(), Reason::PayloadFormatInvalid),
        (b"\x30\xff\xff\x7f".to_vec(), Reason::PacketTooLarge),
        (b"\xf0\x00".to_vec(), Reason::ProtocolError),
        (b"\xe0\x07\x00\x05\x11\x00\x00\x00\x01".to_vec(), Reason::ProtocolError),
        (encoded(publication("t", [0; 1001], 0)), Reason::PacketTooLarge),
        (encoded(publication(&"t".repeat(256), "", 0)), Reason::TopicNameInvalid),
        (encoded(publication("a.b\n", "", 1)), Reason::TopicNameInvalid),
        (encoded(publication("a\u{FFFF}", "", 1)), Reason::TopicNameInvalid),
        (encoded(retained("$queue/q", "x")), Reason::ImplementationSpecificError),
        (encoded(publication("$queue/q/$ack", "", 0)), Reason::ImplementationSpecificError),
    ];
    for (bytes, reason) in cases {
        let mut device = node.device(hello(V5, "d"));
        device.publish(publication("t", "", 1));
        device.write(&bytes);
        assert_eq!(device.end(), Some(reason), "{bytes:?}");
    }
    let mut device = node.device(hello(V5, "d"));
    assert_eq!(["+a", "$share/a\nb/t"].map(|filter| device.subscribe(filter, options(0))), [0x8F; 2]);
    assert_eq!(node.knock(with_will(hello(V5, "w"), "t", &"x".repeat(1001), 0)).verdict(), 0x95);
}

#[test]
fn a_message_that_a_queue_refuses_is_not_acknowledged() {
    let node = Node::start();
    let arguments = json!({ "x-max-length": 0, "x-overflow": "reject-publish" });
    node.put(&node.path_of("queues", "full"), &json!({ "durable": true, "arguments": arguments }));
    assert_eq!(node.post("/api/bindings/%2F/e/amq.topic/q/full", &json!({ "routing_key": "t" })).0, 201);
    let (mut new, mut old) = (node.device(hello(V5, "new")), node.device(hello(V3, "old")));
    assert_eq!([1, 2].map(|level| new.publish(publication("t", "x", level))), [0x83; 2]);
    old.send(publication("t", "x", 1));
    assert_eq!(old.end(), None);
}

#[test]
fn a_certificate_logs_a_device_in_and_operators_see_and_close_it() {
    let authority = Authority::new();
    let node = authority.node().setting("TLS_CLIENT_CA", &authority.path("ca.pem")).started();
    node.add_user("CN=meter", "", EVERYTHING);
    let secure = authority.client(&node.as_user("", ""), Some((&authority, &[(DnType::CommonName, "meter")])));
    let mut device = secure.subscriber(hello(V5, "m1"), "t", 1);
    let listed = &node.api("connections")[0];
    let expected = [json!("CN=meter"), json!("MQTT 5-0"), json!("m1")];
    assert_eq!([&listed["user"], &listed["protocol"], &listed["client_properties"]["client_id"]], expected.each_ref());
    node.http("DELETE", "/api/connections/username/CN=meter");
    assert_eq!(device.end(), Some(Reason::AdministrativeAction));
}
