use mqtt_proto::Pid;

use crate::support::*;

#[test]
fn a_message_arrives_once_at_the_lower_qos_in_either_version() {
    let node = Node::start();
    for version in [V3, V5] {
        let mut subscribers =
            [0, 1, 2].map(|level| node.subscriber(hello(version, &format!("s{level}")), "a/+", level));
        let mut publisher = node.device(hello(version, "p"));
        for level in 0..3 {
            assert_eq!(publisher.publish(publication("a/b", [level], level)), 0);
            for (granted, subscriber) in (0..).zip(&mut subscribers) {
                let message = subscriber.message();
                assert_eq!((&*message.topic_name, &*message.payload), ("a/b", &[level][..]));
                assert_eq!((message.qos_pid.qos(), message.dup), (at_qos(level.min(granted)), false));
            }
        }
    }
}

#[test]
fn filters_match_as_mqtt_says_whatever_the_routing_key_is() {
    let node = Node::start();
    let topics = ["a", "a/b", "a.b", "a/10.0.0.1/c", "a/*", "/a", "$a/b"];
    let cases: [(&str, &[&str]); 8] = [
        ("#", &["a", "a/b", "a.b", "a/10.0.0.1/c", "a/*", "/a"]),
        ("a/#", &["a", "a/b", "a/10.0.0.1/c", "a/*"]),
        ("+", &["a", "a.b"]),
        ("+/+", &["a/b", "a/*", "/a"]),
        ("a/+/c", &["a/10.0.0.1/c"]),
        ("a.b", &["a.b"]),
        ("a/*", &["a/*"]),
        ("$a/#", &["$a/b"]),
    ];
    let mut subscribers = cases.map(|(filter, _)| node.subscriber(hello(V5, ""), filter, 1));
    subscribers.iter_mut().for_each(|each| assert_eq!(each.subscribe("$end", options(1)), 1));
    let mut publisher = node.device(hello(V3, "p"));
    topics.into_iter().chain(["$end"]).for_each(|topic| _ = publisher.publish(publication(topic, "", 1)));
    for ((filter, expected), mut subscriber) in cases.into_iter().zip(subscribers) {
        let found = std::iter::repeat_with(|| subscriber.message().topic_name.to_string());
        assert_eq!(Vec::from_iter(found.take_while(|topic| topic != "$end")), expected, "{filter}");
    }
}

#[test]
fn properties_are_kept_and_overlapping_subscriptions_give_one_copy() {
    let node = Node::start();
    let (mut subscriber, mut publisher) = (node.device(hello(V5, "s")), node.device(hello(V5, "p")));
    assert_eq!(publisher.publish(publication("t/1", "unheard", 1)), 0x10);
    let identified = |id: u32| v5::SubscribeProperties { subscription_id: id.try_into().ok(), ..Default::default() };
    subscriber.subscribe_with("t/#", options(0), identified(300));
    subscriber.subscribe("t/1", options(1));
    let properties = PublishProperties {
        payload_is_utf8: Some(true),
        response_topic: "reply/he.re".try_into().ok(),
        correlation_data: Some(vec![0, 255].into()),
        user_properties: user_properties(&[("k", "1"), ("CC", "2"), ("k", "3")]),
        content_type: Some("text/plain".into()),
        ..Default::default()
    };
    publisher.publish(v5::Publish { properties: properties.clone(), ..publication("t/1", "first", 1) });
    let message = subscriber.message();
    assert_eq!(message.properties, PublishProperties { subscription_id: 300.try_into().ok(), ..properties });
    assert_eq!(message.qos_pid.qos(), at_qos(1));

    assert_eq!([subscriber.unsubscribe("t/1"), subscriber.unsubscribe("t/1")], [0, 0x11]);
    publisher.publish(publication("t/1", "second", 1));
    let message = subscriber.message();
    assert_eq!((payload(&message), message.qos_pid.qos()), ("second".into(), at_qos(0)));
}

#[test]
fn no_local_leaves_out_the_clients_own_messages() {
    let node = Node::start();
    let mut device = node.device(hello(V5, "me"));
    device.subscribe("t", SubscriptionOptions { no_local: true, ..options(1) });
    device.publish(publication("t", "mine", 1));
    node.device(hello(V5, "other")).publish(publication("t", "theirs", 1));
    assert_eq!(device.take(1), ["theirs"]);
}

#[test]
fn aliases_stand_for_topics_in_both_directions() {
    let node = Node::start();
    let mut connect = hello(V5, "me");
    connect.properties.topic_alias_max = Some(1);
    let mut device = node.subscriber(connect, "#", 1);
    let aliased = |topic, alias| {
        let properties = PublishProperties { topic_alias: Some(alias), ..Default::default() };
        v5::Publish { properties, ..publication(topic, "", 1) }
    };
    for (topic, expected) in [("a", ("a", Some(1))), ("", ("", Some(1))), ("b", ("b", None)), ("", ("b", None))] {
        device.publish(aliased(topic, 7));
        let message = device.message();
        assert_eq!((&*message.topic_name, message.properties.topic_alias), expected);
    }
    device.send(aliased("", 8));
    assert_eq!(device.end(), Some(Reason::ProtocolError));
}

#[test]
fn a_client_gets_no_more_and_nothing_larger_than_it_takes() {
    let node = Node::start();
    let mut connect = hello(V5, "small");
    (connect.properties.receive_max, connect.properties.max_packet_size) = (Some(2), Some(100));
    let (mut subscriber, mut publisher) = (node.subscriber(connect, "t", 1), node.device(hello(V5, "p")));
    for body in ["0", &"x".repeat(100), "1", "2"] {
        publisher.publish(publication("t", body, 1));
    }
    let [first, _] = [subscriber.peek(), subscriber.peek()];
    assert_eq!(subscriber.untaken(), 0);
    subscriber.acknowledge(&first);
    assert_eq!(subscriber.take(1), ["2"]);
}

#[test]
fn a_backlog_of_many_windows_and_a_large_message_arrive_in_order() {
    let node = Node::start();
    let mut connect = hello(V5, "slow");
    connect.properties.receive_max = Some(10);
    let (mut subscriber, mut publisher) = (node.subscriber(connect, "t", 1), node.device(hello(V3, "p")));
    let (bodies, large) = (Vec::from_iter((0..3000).map(|number| format!("{number:2000}"))), noise(5 * MIB));
    for (id, body) in (1..).zip(&bodies) {
        publisher.send(v5::Publish {
            qos_pid: mqtt_proto::QosPid::Level1(Pid::try_from(id).unwrap()),
            ..publication("t", body, 1)
        });
    }
    for id in 1..=3000 {
        assert!(matches!(publisher.reply(), Some(Packet::Puback(ack)) if ack.pid.value() == id));
    }
    publisher.publish(publication("t", &large, 1));
    assert!(subscriber.take(3000) == bodies && subscriber.message().payload == large);
}

#[test]
fn a_shared_subscription_gives_each_message_to_one_member_and_ends_with_the_last() {
    let node = Node::start();
    let [mut one, mut other] = [V3, V5].map(|version| node.subscriber(hello(version, ""), "$share/g/t/+", 1));
    let mut publisher = node.device(hello(V5, "p"));
    numbered(4).iter().for_each(|body| _ = publisher.publish(publication("t/x", body, 1)));
    assert_eq!(one.take(2), ["0", "2"]);
    assert_eq!(payload(&other.peek()), "1");
    drop(other);
    assert_eq!(one.take(2), ["1", "3"]);

    assert_eq!(one.unsubscribe("$share/g/t/+"), 0);
    assert_eq!(publisher.publish(publication("t/x", "late", 1)), 0x10);
    assert_eq!(node.api("queues"), serde_json::json!([]));
}
