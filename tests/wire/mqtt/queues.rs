use serde_json::json;

use crate::support::*;

fn worker(node: &Node, filter: &str, group: &str) -> Device {
    let (mut device, user_properties) = (node.device(hello(V5, "")), user_properties(&[("consumer-group", group)]));
    assert_eq!(
        device.subscribe_with(filter, options(1), v5::SubscribeProperties { user_properties, subscription_id: None }),
        1
    );
    device
}

fn settle(device: &mut Device, topic: &str, message: &v5::Publish) -> u8 {
    let properties =
        PublishProperties { user_properties: message.properties.user_properties.clone(), ..Default::default() };
    device.publish(v5::Publish { properties, ..publication(topic, "", 1) })
}

#[test]
fn each_group_gets_every_message_and_settles_it_by_topic() {
    let node = Node::start();
    let mut publisher = node.device(hello(V3, "p"));
    publisher.publish(publication("$queue/orders/eu", "0", 1));
    publisher.publish(publication("$queue/orders/us", "1", 1));
    let (mut audit, mut europe) =
        (worker(&node, "$queue/orders", "audit"), worker(&node, "$queue/orders/eu/#", "shop"));
    assert_eq!(audit.take(2), ["0", "1"]);

    let message = europe.message();
    let position = [("message-id", "orders:0"), ("group-id", "shop@eu/#"), ("queue", "orders"), ("offset", "0")];
    assert_eq!(
        (&*message.topic_name, &message.properties.user_properties),
        ("$queue/orders/eu", &user_properties(&position))
    );
    assert_eq!(settle(&mut europe, "$queue/orders/$nack", &message), 0);
    assert_eq!(europe.take(1), ["0"]);
    assert_eq!([(); 2].map(|()| settle(&mut europe, "$queue/orders/eu/$ack", &message)), [0, 0x83]);
    [audit, europe].into_iter().for_each(Device::leave);

    publisher.publish(publication("$queue/orders/eu", "2", 1));
    assert_eq!(worker(&node, "$queue/orders/eu/#", "shop").take(1), ["2"]);
    assert_eq!(worker(&node, "$queue/orders", "audit").take(3), ["0", "1", "2"], "a PUBACK settles nothing");
}

#[test]
fn a_client_of_3_1_1_settles_by_its_puback_in_the_group_of_its_id() {
    let node = Node::start();
    let mut first = node.subscriber(hello(V3, "worker-1"), "$queue/jobs/#", 1);
    let client = node.connect();
    client.publish("", "$queue/jobs", "done").publish("", "$queue/jobs", "dropped");
    assert_eq!((first.take(1), payload(&first.peek())), (vec!["done".into()], "dropped".into()));
    first.leave();
    assert_eq!(node.subscriber(hello(V3, "worker-2"), "$queue/jobs/#", 1).take(1), ["dropped"]);
    assert_eq!(node.subscriber(hello(V3, "audit"), "$queue/jobs/#", 1).take(2), ["done", "dropped"]);
}

#[test]
fn a_reject_dead_letters_from_an_ordinary_queue_and_from_a_group() {
    let node = Node::start();
    let client = node.connect();
    let mut dead = client.queue("dead").consume("dead");
    let definition = json!({ "dead-letter-exchange": "", "dead-letter-routing-key": "dead" });
    assert!(
        node.put(&node.path_of("policies", "p"), &json!({ "pattern": "^(plain|made)$", "definition": definition })).0
            < 300
    );
    client.queue("plain");
    for queue in ["plain", "made"] {
        let mut device = worker(&node, &format!("$queue/{queue}"), "g");
        device.publish(publication(&format!("$queue/{queue}"), queue, 1));
        let message = device.message();
        assert_eq!(settle(&mut device, &format!("$queue/{queue}/$reject"), &message), 0);
        assert_eq!(dead.take(1), [queue]);
    }
}

#[test]
fn the_argument_x_consumer_group_names_a_group_that_settles_by_puback() {
    let node = Node::start();
    let join = |client_id| {
        let (mut device, user_properties) =
            (node.device(hello(V5, client_id)), user_properties(&[("x-consumer-group", "crew")]));
        let properties = v5::SubscribeProperties { user_properties, ..Default::default() };
        assert_eq!(device.subscribe_with("$queue/jobs", options(1), properties), 1);
        device
    };
    let (mut first, mut publisher) = (join("first"), node.device(hello(V5, "p")));
    publisher.publish(publication("$queue/jobs", "0", 1));
    assert_eq!(first.take(1), ["0"]);
    first.leave();
    publisher.publish(publication("$queue/jobs", "1", 1));
    assert_eq!(join("second").take(1), ["1"]);
}
