//! Confirms and returns.

use leveret::message::Property;

use crate::support::*;

fn no_route<'a>(exchange: &'a str, key: &'a str) -> Method<'a> {
    BasicReturn { code: 312, text: "NO_ROUTE", exchange: exchange.as_bytes(), routing_key: key.as_bytes() }
}

#[test]
fn confirms_come_in_order_and_once_each_wherever_the_messages_go() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("durable", &[]).call(declare("transient"));
    wire.call(declare("classic").durable().arguments(&queue_type("classic")));
    wire.call(confirm_select());
    for queue in ["durable", "nowhere", "transient", "classic"].repeat(250) {
        wire.enqueue(queue, &["a"]);
    }
    wire.await_confirms(0, 1000);
    assert_eq!(["durable", "transient", "classic"].map(|queue| wire.counts(queue).0), [250; 3]);
}

#[test]
fn confirms_count_from_the_first_select_on_each_channel() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["before"]).call(confirm_select());
    wire.enqueue("q", &["first"]).await_confirms(0, 1);
    wire.call(confirm_select());
    wire.enqueue("q", &["second"]).await_confirms(1, 2);
    wire.open_channel(2).call(confirm_select());
    wire.enqueue("q", &["first"]).await_confirms(0, 1);
}

#[test]
fn an_unroutable_mandatory_message_is_returned_whole_before_its_confirm() {
    let broker = Broker::start();
    let (mut wire, body) = (broker.wire(), noise(300 * KIB));
    wire.call(confirm_select());
    wire.send_content(publish("amq.direct", "k").mandatory(), PERSISTENT, &body);
    let returned = wire.expect(no_route("amq.direct", "k"));
    assert!(returned.properties == PERSISTENT && returned.body == body);
    wire.await_confirms(0, 1);
}

#[test]
fn only_unroutable_mandatory_messages_are_returned() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).send_content(publish("", "q").mandatory(), TRANSIENT, "routed");
    wire.send_content(publish("", "nowhere"), TRANSIENT, "dropped");
    wire.send_content(publish("", "nowhere").mandatory(), TRANSIENT, "returned");
    assert_eq!(wire.expect(no_route("", "nowhere")).text(), "returned");
    assert_eq!(wire.drain("q", 1), ["routed"]);
}

#[test]
fn a_returned_message_has_lost_its_bcc() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let properties = property(Property::Headers, entry("BCC", &sized(b'A', &sized(b'S', b"secret"))));
    wire.send_content(publish("", "nowhere").mandatory(), &properties, "a");
    assert_eq!(wire.expect(no_route("", "nowhere")).properties, property(Property::Headers, ""));
}

#[test]
fn a_publish_to_a_missing_exchange_closes_the_channel_and_keeps_what_came_before() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]);
    let message = |exchange| [method_frame(1, publish(exchange, "q")), header_frame(1, PERSISTENT, 0)].concat();
    wire.write(&[message(""), message("missing"), message("")].concat());
    assert_eq!(wire.channel_error(), "404 NOT_FOUND - no exchange 'missing' in vhost '/'");
    assert_eq!(wire.enqueue("q", &["last"]).drain("q", 2), ["", "last"]);
}

#[test]
fn each_publish_obeys_the_bindings_of_its_moment() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let to_k = publish("amq.direct", "k");
    wire.queue_with("q", &[]).send_content(to_k, PERSISTENT, "before");
    wire.send(bind("q", "amq.direct", "k").no_wait()).send_content(to_k, PERSISTENT, "bound");
    broker.wire().await_depth("q", 1);
    broker.wire().call(unbind("q", "amq.direct", "k"));
    wire.send_content(to_k, PERSISTENT, "after");
    assert_eq!(wire.enqueue("q", &["last"]).drain("q", 2), ["bound", "last"]);
}

#[test]
fn a_get_sees_the_publish_just_before_it() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]);
    for body in numbered(20) {
        assert_eq!(wire.enqueue("q", &[&body]).call(get("q").no_ack()).text(), body);
    }
}

#[test]
fn publishes_followed_at_once_by_a_close_are_kept() {
    let node = Node::start();
    let client = node.connect();
    for end in [Wire::close, drop] {
        let mut wire = node.wire();
        wire.queue_with("q", &[]);
        for body in numbered(300) {
            wire.enqueue("q", &[&body]);
        }
        end(wire);
        assert_eq!(client.consume("q").take(300), numbered(300));
        node.wire().call(delete("q"));
    }
}

#[test]
fn persistent_and_transient_messages_share_one_order() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.call(declare("q").durable().arguments(&queue_type("classic")));
    for (body, mode) in numbered(60).iter().zip([PERSISTENT, TRANSIENT, TRANSIENT].iter().cycle()) {
        wire.send_content(publish("", "q"), mode, body);
    }
    assert_eq!(wire.drain("q", 60), numbered(60));
}

#[test]
fn publishes_to_a_queue_that_is_deleted_meanwhile_all_get_an_outcome() {
    let node = Node::start();
    let (mut wire, mut other) = (node.wire(), node.wire());
    wire.queue_with("q", &[]).call(confirm_select());
    wire.enqueue("q", &["a"; 500]);
    other.send(delete("q"));
    wire.enqueue("q", &["a"; 500]).await_confirms(0, 1000);
}
