use std::time::Duration;

use v5::RetainHandling;

use crate::support::*;

/// The topics and payloads that a new subscription is greeted with.
pub fn greeting(endpoint: &Endpoint, filter: &str) -> Vec<(String, String)> {
    let mut device = endpoint.subscriber(hello(V5, ""), filter, 1);
    device.subscribe("$end", options(1));
    device.publish(publication("$end", "", 1));
    let messages = std::iter::repeat_with(|| device.message()).take_while(|message| message.retain);
    messages.map(|message| (message.topic_name.to_string(), payload(&message))).collect()
}

fn topics(endpoint: &Endpoint, filter: &str) -> Vec<String> {
    greeting(endpoint, filter).into_iter().map(|(topic, _)| topic).collect()
}

#[test]
fn the_last_retained_message_of_each_topic_outlives_a_crash() {
    let mut node = Node::start();
    let (mut publisher, large) = (node.device(hello(V3, "p")), "x".repeat(100 * KIB));
    let all =
        [("a", "0"), ("a/b", &large), ("a/b", "new"), ("a/c.d", &large), ("ab", "1"), ("a/gone", "2"), ("a/gone", "")];
    all.into_iter().for_each(|(topic, body)| _ = publisher.publish(retained(topic, body)));
    node.restart(Node::kill);

    assert!(greeting(&node, "a/+") == [("a/b".into(), "new".into()), ("a/c.d".into(), large)]);
    assert_eq!(topics(&node, "a/#"), ["a", "a/b", "a/c.d"]);
    assert_eq!(topics(&node, "+"), ["a", "ab"]);
    assert_eq!(topics(&node, "a"), ["a"]);
    assert_eq!(topics(&node.scratch_vhost(), "#"), NOTHING);
}

#[test]
fn retained_messages_come_page_by_page_before_newer_ones() {
    let node = Node::start();
    let (mut publisher, names) =
        (node.device(hello(V5, "p")), Vec::from_iter((0..1500).map(|it| format!("t/{it:04}"))));
    names.iter().for_each(|topic| publisher.send(retained(topic, [b'x'; 1000])));
    names.iter().for_each(|_| assert!(matches!(publisher.reply(), Some(Packet::Puback(_)))));
    assert!(topics(&node, "t/#") == names);
    assert_eq!(topics(&node, "+/1499"), ["t/1499"]);
}

#[test]
fn subscription_options_decide_about_retained_messages() {
    let node = Node::start();
    let (mut device, mut publisher) = (node.device(hello(V5, "s")), node.device(hello(V5, "p")));
    publisher.publish(retained("t", "0"));
    let steps = [
        (RetainHandling::DoNotSend, false, None),
        (RetainHandling::SendAtSubscribeIfNotExist, true, None),
        (RetainHandling::SendAtSubscribe, false, Some("2")),
    ];
    for (number, (retain_handling, retain_as_published, greeted)) in (1..).zip(steps) {
        device.subscribe("t", SubscriptionOptions { retain_handling, retain_as_published, ..options(1) });
        greeted.into_iter().for_each(|body| assert_eq!(device.take(1), [body]));
        publisher.publish(retained("t", number.to_string()));
        let live = device.message();
        assert_eq!((payload(&live), live.retain), (number.to_string(), retain_as_published));
    }
}

#[test]
fn retained_messages_that_wait_their_turn_end_with_their_subscription() {
    let node = Node::start();
    let (mut publisher, mut narrow) = (node.device(hello(V5, "p")), hello(V5, "s"));
    ["a/1", "a/2", "b"].into_iter().for_each(|topic| _ = publisher.publish(retained(topic, topic)));
    narrow.properties.receive_max = Some(1);
    let mut device = node.subscriber(narrow, "a/+", 1);
    let first = device.peek();
    device.subscribe("b", options(1));
    device.unsubscribe("b");
    device.subscribe("b", SubscriptionOptions { retain_handling: RetainHandling::DoNotSend, ..options(1) });
    publisher.publish(publication("b", "live", 1));
    device.acknowledge(&first);
    assert_eq!(device.take(2), ["a/2", "live"]);
}

#[test]
fn messages_expire_in_sessions_and_on_the_shelf() {
    let node = Node::start();
    node.subscriber(lasting(V5, "away", 100), "t/+", 1).leave();
    let mut publisher = node.device(hello(V5, "p"));
    for (topic, seconds) in [("t/short", 1), ("t/long", 100)] {
        let properties = PublishProperties { message_expiry_interval: Some(seconds), ..Default::default() };
        publisher.publish(v5::Publish { properties, ..retained(topic, "x") });
    }
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!(topics(&node, "t/+"), ["t/long"]);
    let message = node.device(lasting(V5, "away", 100)).message();
    assert_eq!(&*message.topic_name, "t/long");
    assert!((50..100).contains(&message.properties.message_expiry_interval.unwrap()));
}
