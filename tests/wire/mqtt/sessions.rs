use mqtt_proto::Pid;
use serde_json::json;

use super::retained::greeting;
use crate::support::*;

#[test]
fn a_session_collects_messages_and_repeats_the_unacknowledged_after_a_crash() {
    let mut node = Node::start();
    let mut first = node.subscriber(lasting(V3, "d", 0), "t/#", 1);
    assert!(!first.connack.session_present);
    assert_eq!(first.subscribe("$share/g/s", options(1)), 1);
    let mut publisher = node.device(hello(V5, "p"));
    publisher.publish(publication("t", "held", 1));
    let held = first.peek();
    node.restart(Node::kill);

    let mut publisher = node.device(hello(V5, "p"));
    publisher.publish(publication("t/2", "waiting", 2));
    let mut second = node.device(lasting(V5, "d", 100));
    assert!(second.connack.session_present);
    assert_eq!(second.message(), v5::Publish { dup: true, ..held });
    assert_eq!(second.take(1), ["waiting"]);
    publisher.publish(publication("s", "shared", 1));
    assert_eq!(second.take(1), ["shared"]);
    second.leave();

    assert!(!node.device(hello(V5, "d")).connack.session_present);
    assert_eq!(node.api("queues"), json!([]));
}

#[test]
fn qos_2_exchanges_go_on_where_a_connection_left_them() {
    let node = Node::start();
    let (mut subscriber, mut publisher) =
        (node.subscriber(lasting(V5, "s", 100), "t", 2), node.device(lasting(V5, "p", 100)));
    publisher.send(publication("t", "once", 2));
    assert!(matches!(publisher.reply(), Some(Packet::Pubrec(_))));
    let id = subscriber.peek().qos_pid.pid().unwrap();
    subscriber.send_ack(0x50, id);
    assert!(matches!(subscriber.reply(), Some(Packet::Pubrel(_))));
    drop((subscriber, publisher));

    let (mut subscriber, mut publisher) = (node.device(lasting(V5, "s", 100)), node.device(lasting(V5, "p", 100)));
    publisher.publish(v5::Publish { dup: true, ..publication("t", "once", 2) });
    assert!(matches!(subscriber.reply(), Some(Packet::Pubrel(release)) if release.pid == id));
    subscriber.send_ack(0x70, id);
    publisher.publish(publication("t", "next", 2));
    assert_eq!(subscriber.take(1), ["next"]);
    publisher.send_ack(0x62, Pid::default());
    assert!(matches!(publisher.reply(), Some(Packet::Pubcomp(ack)) if ack.reason_code as u8 == 0x92));
}

#[test]
fn messages_that_other_members_may_take_are_granted_qos_1_at_most() {
    let node = Node::start();
    let mut first = node.device(lasting(V5, "first", 100));
    assert_eq!(["$share/g/t", "$queue/jobs", "own"].map(|filter| first.subscribe(filter, options(2))), [1, 1, 2]);
    node.device(hello(V5, "p")).publish(publication("t", "x", 2));
    assert_eq!(first.peek().qos_pid.qos(), at_qos(1));
    drop(first);
    assert_eq!(node.subscriber(hello(V5, "second"), "$share/g/t", 1).take(1), ["x"]);
}

#[test]
fn a_session_ends_when_it_expires_or_its_queue_is_deleted() {
    let node = Node::new().setting("MQTT_MAX_SESSION_EXPIRY_SECONDS", "1000").started();
    let mut brief = node.subscriber(lasting(V5, "brief", 5000), "t", 1);
    assert_eq!(brief.connack.properties.session_expiry_interval, Some(1000));
    brief.subscribe("$share/g/t", options(1));
    let properties = v5::DisconnectProperties { session_expiry_interval: Some(1), ..Default::default() };
    brief.send(v5::Disconnect { properties, ..v5::Disconnect::new_normal() });
    settles_at(json!([]), || node.api("queues"));
    assert!(!node.device(lasting(V5, "brief", 100)).connack.session_present);

    node.subscriber(lasting(V5, "kept", 100), "t", 1).leave();
    assert_eq!(node.http("DELETE", &node.path_of("queues", "mqtt-subscription-keptqos1")).0, 204);
    assert!(!node.device(lasting(V5, "kept", 100)).connack.session_present);
}

#[test]
fn a_will_is_published_unless_the_client_says_goodbye_or_returns_in_time() {
    let mut node = Node::start();
    let mut watcher = node.subscriber(lasting(V5, "watcher", 100), "will", 1);
    node.device(with_will(hello(V3, "a"), "will", "polite", 0)).leave();
    drop(node.device(with_will(lasting(V5, "b", 100), "will", "returned", 50)));
    node.device(lasting(V5, "b", 100)).leave();
    drop(node.device(with_will(hello(V3, "c"), "will", "dropped", 0)));
    assert_eq!(watcher.take(1), ["dropped"]);
    drop(node.device(with_will(lasting(V5, "d", 100), "will", "delayed", 1)));
    assert_eq!(watcher.take(1), ["delayed"]);
    drop(node.device(with_will(lasting(V5, "e", 1), "will", "session ended", 1000)));
    assert_eq!(watcher.take(1), ["session ended"]);
    let mut silent = node.device(v5::Connect { keep_alive: 1, ..with_will(hello(V5, "f"), "will", "silent", 0) });
    assert_eq!((silent.end(), watcher.take(1)), (Some(Reason::KeepAliveTimeout), vec!["silent".into()]));

    watcher.leave();
    let _connected = node.device(with_will(hello(V3, "g"), "will", "node died", 0));
    node.restart(Node::kill);
    assert_eq!(node.device(lasting(V5, "watcher", 100)).take(1), ["node died"]);
}

#[test]
fn a_client_id_and_its_session_move_between_nodes_and_outlive_them() {
    let mut cluster = Cluster::start();
    let mut watcher = cluster[2].subscriber(hello(V5, "watcher"), "will", 1);
    let mut first = cluster[1].subscriber(with_will(lasting(V5, "d", 100), "will", "taken over", 0), "t", 1);
    let mut publisher = cluster[2].device(hello(V5, "p"));
    publisher.publish(retained("state", "on"));
    publisher.publish(publication("t", "0", 1));
    first.peek();

    let mut second = cluster[0].device(lasting(V5, "d", 100));
    assert!(second.connack.session_present);
    assert_eq!((first.end(), watcher.take(1)), (Some(Reason::SessionTakenOver), vec!["taken over".into()]));
    assert_eq!(payload(&second.peek()), "0");
    let _bystander = cluster[0].device(with_will(hello(V3, "bystander"), "will", "node died", 0));

    let bodies = numbered(60);
    for (number, body) in bodies.iter().enumerate().skip(1) {
        if number == 30 {
            cluster[0].kill();
        }
        assert_eq!(publisher.publish(publication("t", body, 1)), 0);
    }
    let mut third = cluster[1].device(lasting(V5, "d", 100));
    assert!(third.connack.session_present);
    assert_eq!(third.take(60), bodies);
    assert_eq!(watcher.take(1), ["node died"]);
    assert_eq!(greeting(&cluster[1], "+"), [("state".into(), "on".into())]);
}
