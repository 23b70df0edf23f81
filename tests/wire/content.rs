//! Bodies and properties arrive as they were sent, or are refused.

use lapin::BasicProperties;
use leveret::message::Property;

use crate::support::*;

#[test]
fn every_property_arrives_unchanged() {
    let broker = Broker::start();
    let client = broker.connect();
    let properties = headers([("k", string("v"))])
        .with_content_type("application/json".into())
        .with_content_encoding("gzip".into())
        .with_delivery_mode(2)
        .with_priority(7)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("message".into())
        .with_timestamp(1_700_000_000)
        .with_type("order.created".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into());
    for properties in [properties, BasicProperties::default()] {
        client.queue("q").publish_with("", "q", "a", properties.clone());
        assert_eq!(client.get("q").unwrap().properties, properties);
    }
}

#[test]
fn every_field_type_arrives_unchanged() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let widths = b"VtbBsuIifDldT".iter().zip([0, 1, 1, 1, 2, 2, 4, 4, 4, 5, 8, 8, 8]);
    let mut values: Vec<_> = widths.map(|(&tag, width)| [vec![tag], vec![1; width]].concat()).collect();
    values.extend([sized(b'S', b"text"), sized(b'x', b"\x00\xff\xce"), sized(b'A', b"b\x01V"), sized(b'F', b"\x01aV")]);
    // The names are in order, because RabbitMQ sorts them.
    let entries = ('a'..).zip(&values).flat_map(|(name, value)| entry(&name.to_string(), value));
    let properties = property(Property::Headers, entries.collect::<Vec<_>>());
    wire.queue_with("q", &[]).send_content(publish("", "q"), &properties, "a").await_depth("q", 1);
    assert_eq!(wire.call(get("q")).properties, properties);
}

#[test]
fn bodies_of_every_size_arrive_whole_and_in_order() {
    let broker = Broker::start();
    let client = broker.connect();
    let one_frame = FRAME_MAX as usize - 8;
    let bodies = [0, 1, one_frame, one_frame + 1, 0, 3 * MIB, 10].map(noise);
    for body in &bodies {
        client.queue("q").publish("", "q", body);
    }
    let mut consumer = client.consume("q");
    for body in bodies {
        assert!(consumer.delivery().data == body, "the body of {} bytes changed", body.len());
    }
}

#[test]
fn a_body_is_cut_to_the_frame_size_of_each_receiver() {
    let node = Node::start();
    let body = noise(200 * KIB);
    node.connect().queue("q").publish("", "q", &body).publish("", "q", &body);
    // `Wire` checks the size of every frame. RabbitMQ 3.13 accepts 4096, and 4.2 does not.
    let mut wire = node.dial();
    wire.log_in().tune(2047, 4096, 0).open();
    assert!(wire.call(get("q")).body == body);
    wire.call(consume("q", "worker"));
    assert!(wire.delivery().body == body);
}

#[test]
fn a_routing_key_may_hold_any_bytes() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(bind("q", "amq.topic", "*"));
    let (exchange, routing_key) = (&b"amq.topic"[..], &b"\xff\xfe"[..]);
    let publish = BasicPublish { reserved: 0, exchange, routing_key, mandatory: false, immediate: false };
    wire.send_content(publish, TRANSIENT, "a").await_depth("q", 1);
    wire.send(get("q")).expect(BasicGetOk { delivery_tag: 1, redelivered: false, exchange, routing_key, messages: 0 });
}

#[test]
fn the_user_id_must_be_that_of_the_publisher() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).send_content(publish("", "q"), &property(Property::UserId, "bob"), "forged");
    let expected = "406 PRECONDITION_FAILED - user_id property set to 'bob' but authenticated user was 'guest'";
    assert_eq!(wire.channel_error(), expected);
    wire.send_content(publish("", "q"), &property(Property::UserId, "guest"), "honest");
    assert_eq!(wire.drain("q", 1), ["honest"]);
}

#[test]
fn an_expiration_must_be_a_number_of_milliseconds() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for value in ["soon", "-1", ""] {
        let error = wire.send_content(publish("", "q"), &property(Property::Expiration, value), "a").channel_error();
        assert!(error.starts_with(&format!("406 PRECONDITION_FAILED - invalid expiration '{value}': ")), "{error}");
    }
}

#[test]
fn cc_and_bcc_must_be_arrays() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for name in ["CC", "BCC"] {
        let properties = property(Property::Headers, entry(name, &sized(b'S', b"q")));
        let error = wire.send_content(publish("", "q"), &properties, "a").channel_error();
        assert!(error.starts_with("406 PRECONDITION_FAILED - invalid message: ") && error.contains(name), "{error}");
    }
}
