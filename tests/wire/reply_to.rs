//! Direct reply-to: replies that go straight to a channel, with no queue.

use lapin::BasicProperties;
use lapin::options::BasicConsumeOptions;
use leveret::message::{Properties, Property};

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn send_request(wire: &mut Wire) -> &mut Wire {
    wire.send_content(publish("", "requests"), &property(Property::ReplyTo, REPLY_TO), "ping")
}

/// Starts a reply consumer on the current channel, and returns the address that a responder sees.
fn reply_address(wire: &mut Wire) -> String {
    wire.queue_with("requests", &[]).call(consume(REPLY_TO, "replies").no_ack());
    send_request(wire).await_depth("requests", 1);
    let request = wire.call(get("requests").no_ack());
    String::from_utf8(Properties::parse(&request.properties).unwrap().reply_to.unwrap().into()).unwrap()
}

#[test]
fn each_requester_gets_the_reply_to_its_own_request() {
    let broker = Broker::start();
    let (responder, requesters) = (broker.connect(), [broker.connect(), broker.connect()]);
    let mut requests = responder.queue("requests").consume("requests");
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut replies = requesters.each_ref().map(|client| client.consume_with(REPLY_TO, no_ack, fields([])));
    for (client, name) in requesters.iter().zip(["Ada", "Bob"]) {
        client.publish_with("", "requests", name, BasicProperties::default().with_reply_to(REPLY_TO.into()));
    }
    for request in [requests.delivery(), requests.delivery()].iter().rev() {
        let address = request.properties.reply_to().as_ref().unwrap();
        responder.publish("", address.as_str(), format!("hello {}", text(request)));
    }
    assert_eq!(replies.each_mut().map(|consumer| consumer.take(1)), [["hello Ada"], ["hello Bob"]]);
}

#[test]
fn an_address_takes_many_replies_in_order_and_counts_as_a_route() {
    let broker = Broker::start();
    let (mut requester, mut responder) = (broker.wire(), broker.wire());
    let address = reply_address(&mut requester);
    assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
    responder.call(confirm_select());
    for (number, body) in (0..).zip(["a", "b", "c"]) {
        responder.send_content(publish("", &address).mandatory(), TRANSIENT, body).await_confirms(number, number + 1);
    }
    assert_eq!(requester.take_exactly(3), ["a", "b", "c"]);
}

#[test]
fn a_passive_declare_tells_whether_the_requester_still_listens() {
    let broker = Broker::start();
    let (mut requester, mut responder) = (broker.wire(), broker.wire());
    let address = reply_address(&mut requester);
    assert_eq!(responder.counts(&address), (0, 1));
    requester.call(cancel("replies"));
    wait_until("the address is gone", || !responder.has_queue(&address));
}

#[test]
fn a_reply_that_nobody_waits_for_is_confirmed_and_dropped() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let address = reply_address(&mut wire);
    wire.call(CLOSE_CHANNEL);
    wire.open_channel(1).call(consume(REPLY_TO, "replies").no_ack());
    broker.connect().publish("", &address, "late").publish("", "amq.rabbitmq.reply-to.nonsense", "lost");
    assert_eq!(wire.take_exactly(0), NOTHING);
}

#[test]
fn a_channel_has_at_most_one_reply_consumer_which_cannot_acknowledge() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    assert_eq!(wire.refusal(consume(REPLY_TO, "")), "406 PRECONDITION_FAILED - reply consumer cannot acknowledge");
    wire.call(consume(REPLY_TO, "").no_ack());
    assert_eq!(wire.refusal(consume(REPLY_TO, "").no_ack()), "406 PRECONDITION_FAILED - reply consumer already set");
}

#[test]
fn a_request_needs_a_reply_consumer_on_its_own_channel() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let missing = "406 PRECONDITION_FAILED - fast reply consumer does not exist";
    wire.call(consume(REPLY_TO, "replies").no_ack());
    assert_eq!(send_request(wire.open_channel(2)).channel_error(), missing);
    wire.on(1).call(cancel("replies"));
    assert_eq!(send_request(&mut wire).channel_error(), missing);
}

#[test]
fn the_pseudo_queue_can_be_declared_but_not_read() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for method in [declare(REPLY_TO), declare(REPLY_TO).passive()] {
        wire.send(method).expect(QueueDeclareOk { queue: REPLY_TO, messages: 0, consumers: 1 });
    }
    assert_eq!(wire.refusal(get(REPLY_TO)), "404 NOT_FOUND - no queue 'amq.rabbitmq.reply-to' in vhost '/'");
}
