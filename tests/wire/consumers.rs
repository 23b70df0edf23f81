//! Who gets a message: tags, turns, priorities, exclusivity and cancellation.

use crate::support::*;

fn consumer_of(delivery: &Received) -> String {
    let BasicDeliver { tag, .. } = delivery.method() else { panic!("{delivery:?}") };
    String::from_utf8_lossy(tag).into()
}

/// Publishes a message to "q", and says which consumer gets it.
fn next_receiver(wire: &mut Wire) -> String {
    consumer_of(&wire.enqueue("q", &["a"]).delivery())
}

#[test]
fn an_unacked_message_is_redelivered_when_its_consumer_disconnects() {
    let broker = Broker::start();
    let (worker, standby) = (broker.connect(), broker.connect());
    let mut consumer = worker.queue("orders").publish("", "orders", "one coffee").consume("orders");
    let first = consumer.delivery();
    worker.close();
    let second = standby.consume("orders").delivery();
    assert_eq!((first.redelivered, second.redelivered), (false, true));
    assert_eq!(text(&second), "one coffee");
}

#[test]
fn consume_ok_precedes_the_first_delivery() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a"]).send(consume("q", "worker"));
    assert_eq!(wire.receive().unwrap().method(), BasicConsumeOk { tag: "worker" });
    let expected =
        BasicDeliver { tag: b"worker", delivery_tag: 1, redelivered: false, exchange: b"", routing_key: b"q" };
    assert_eq!(wire.delivery().method(), expected);
}

#[test]
fn consumers_take_turns() {
    let broker = Broker::start();
    let client = broker.connect();
    let mut consumers = [(); 2].map(|()| client.queue("q").consume("q"));
    for body in numbered(6) {
        client.publish("", "q", body);
    }
    assert_eq!(consumers.each_mut().map(|consumer| consumer.take(3)), [["0", "2", "4"], ["1", "3", "5"]]);
}

#[test]
fn consumers_share_a_burst_evenly() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(consume("q", "first"));
    wire.call(consume("q", "second"));
    wire.write(&[method_frame(1, publish("", "q")), header_frame(1, TRANSIENT, 0)].concat().repeat(10));
    assert_eq!((0..10).filter(|_| consumer_of(&wire.delivery()) == "first").count(), 5);
}

#[test]
fn an_empty_tag_is_replaced_by_a_fresh_one() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]);
    let replies = [(); 2].map(|()| wire.call(consume("q", "")));
    let [BasicConsumeOk { tag: first }, BasicConsumeOk { tag: second }] = replies.each_ref().map(Received::method)
    else {
        unreachable!()
    };
    assert!(first.starts_with("amq.ctag-") && first != second, "{first} and {second}");
}

#[test]
fn a_tag_is_taken_on_its_own_channel_until_it_is_cancelled() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(consume("q", "worker"));
    wire.open_channel(2);
    for method in [consume("q", "worker"), cancel("worker"), consume("q", "worker")] {
        wire.call(method);
    }
    let error = wire.send(consume("q", "worker")).connection_error();
    assert_eq!(error, "530 NOT_ALLOWED - attempt to reuse consumer tag 'worker'");
}

#[test]
fn cancelling_an_unknown_tag_succeeds() {
    let broker = Broker::start();
    broker.wire().send(cancel("nobody")).expect(BasicCancelOk { tag: "nobody" });
}

#[test]
fn a_cancelled_consumer_gets_nothing_more_and_keeps_what_it_has() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b"]).call(consume("q", "worker"));
    assert_eq!(wire.take_exactly(2), ["a", "b"]);
    wire.call(cancel("worker"));
    wire.enqueue("q", &["c"]).await_depth("q", 1);
    assert_eq!(wire.send(ack(1)).send(reject(2).requeue()).drain("q", 2), ["b again", "c"]);
    wire.expect_silence();
}

#[test]
fn a_cancel_in_full_flow_loses_nothing_and_nothing_follows_cancel_ok() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a"; 3000]).call(consume("q", "worker").no_ack());
    wire.send(cancel("worker"));
    let delivered = (0..).take_while(|_| wire.receive().unwrap().method() != BasicCancelOk { tag: "worker" }).count();
    wire.await_depth("q", 3000 - delivered);
    wire.expect_silence();
}

#[test]
fn deleting_a_queue_cancels_its_consumers_and_spares_their_channel() {
    let broker = Broker::start();
    let client = broker.connect();
    let mut consumer = client.queue("q").consume("q");
    broker.wire().call(delete("q"));
    assert!(consumer.receive().is_none());
    assert_eq!(client.queue("q").publish("", "q", "a").drain("q"), ["a"]);
}

#[test]
fn only_a_client_that_understands_it_is_told_of_a_cancel() {
    let broker = Broker::start();
    let (mut modern, mut old) = (broker.wire(), broker.dial());
    modern.queue_with("q", &[]).call(consume("q", "worker"));
    old.log_in_with(&[], "ANONYMOUS", b"").tune(2047, FRAME_MAX, 0).open().call(consume("q", "worker"));
    broker.wire().call(delete("q"));
    modern.expect(cancel("worker").no_wait());
    assert_eq!(old.take_exactly(0), NOTHING);
    modern.queue_with("q", &[]).call(consume("q", "worker"));
}

#[test]
fn an_exclusive_consumer_is_the_only_one() {
    let broker = Broker::start();
    let (mut holder, mut other) = (broker.wire(), broker.wire());
    let in_use = "403 ACCESS_REFUSED - queue 'q' in vhost '/' in exclusive use";
    holder.queue_with("q", &[]).call(consume("q", "shared"));
    assert_eq!(other.refusal(consume("q", "").exclusive()), in_use);
    holder.call(cancel("shared"));
    holder.call(consume("q", "alone").exclusive());
    assert_eq!(other.refusal(consume("q", "")), in_use);
    other.send(get("q")).expect(BasicGetEmpty { reserved: "" });
    drop(holder);
    settles_at((0, 0), || other.counts("q"));
    other.call(consume("q", "").exclusive());
}

#[test]
fn a_lower_priority_is_served_only_while_the_higher_ones_are_full() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(qos(2));
    wire.call(consume("q", "low").arguments(&table().int("x-priority", -1).finish()));
    wire.call(consume("q", "normal"));
    wire.call(consume("q", "high").arguments(&table().int("x-priority", 10).finish()));
    assert_eq!([(); 5].map(|()| next_receiver(&mut wire)), ["high", "high", "normal", "normal", "low"]);
    wire.send(ack(1)).counts("q");
    assert_eq!(next_receiver(&mut wire), "high");
}

#[test]
fn a_consumer_priority_must_be_an_integer() {
    let broker = Broker::start();
    let priority = table().string("x-priority", "high").finish();
    let error = broker.wire().queue_with("q", &[]).refusal(consume("q", "").arguments(&priority));
    assert!(error.starts_with("406 PRECONDITION_FAILED - invalid arg 'x-priority' for queue 'q' in vhost '/': "));
}

fn single_active_queue(broker: &Broker) -> Wire {
    let mut wire = broker.wire();
    wire.call(declare("q").durable().arguments(&table().bool("x-single-active-consumer", true).finish()));
    wire
}

#[test]
fn single_active_consumers_take_over_in_the_order_they_came() {
    let broker = Broker::start();
    let mut wire = single_active_queue(&broker);
    for tag in ["first", "second", "third"] {
        wire.call(consume("q", tag));
    }
    assert_eq!(wire.counts("q"), (0, 3));
    for tag in ["first", "second", "third"] {
        assert_eq!([(); 2].map(|()| next_receiver(&mut wire)), [tag; 2]);
        wire.send(ack(0).multiple()).call(cancel(tag));
    }
}

#[test]
fn a_standby_gets_nothing_while_the_active_consumer_is_full_and_everything_when_it_vanishes() {
    let broker = Broker::start();
    let (mut active, mut standby) = (single_active_queue(&broker), broker.wire());
    active.call(qos(1));
    active.call(consume("q", "active"));
    standby.call(consume("q", "standby"));
    assert_eq!(active.enqueue("q", &["a", "b"]).take_exactly(1), ["a"]);
    standby.expect_silence();
    drop(active);
    assert_eq!(standby.take_exactly(2), ["a again", "b"]);
}

#[test]
fn a_single_active_consumer_cannot_be_exclusive() {
    let broker = Broker::start();
    let error = single_active_queue(&broker).refusal(consume("q", "").exclusive());
    assert_eq!(error, "403 ACCESS_REFUSED - queue 'q' in vhost '/' in exclusive use");
}

#[test]
fn equal_consumers_take_turns_message_by_message_through_a_batch() {
    const COUNT: usize = 150;
    let broker = Broker::start();
    let mut consumers = [(); 3].map(|()| broker.wire());
    consumers.iter_mut().for_each(|wire| _ = wire.queue_with("q", &[]).call(consume("q", "c").no_ack()));
    let frames = numbered(COUNT).into_iter().flat_map(|body| {
        [method_frame(1, publish("", "q")), header_frame(1, PERSISTENT, body.len()), frame(3, 1, body.as_bytes())]
    });
    broker.wire().write(&Vec::from_iter(frames).concat()).sync();
    for (turn, wire) in consumers.iter_mut().enumerate() {
        let expected = Vec::from_iter(numbered(COUNT).into_iter().skip(turn).step_by(3));
        assert_eq!(Vec::from_iter(expected.iter().map(|_| wire.delivery().text())), expected);
    }
}
