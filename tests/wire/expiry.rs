//! `x-message-ttl`, `expiration` and `x-expires`.

use std::time::{Duration, Instant};

use crate::support::*;

const HOUR: u64 = 3_600_000;

#[test]
fn a_message_expires_wherever_it_stands_with_nobody_reading() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.queue_with("dead", &[]).declare_as(kind, "q", dead_letters_to("dead").int("x-message-ttl", HOUR as i64));
        let began = Instant::now();
        for (body, ttl) in [("long", 10 * HOUR), ("second", 200), ("first", 100), ("last", HOUR)] {
            wire.send_content(publish("", "q"), &expiring(ttl), body);
        }
        let letter = wire.next_from("dead");
        assert!(began.elapsed() >= Duration::from_millis(100));
        assert_eq!(letter.deaths(), ["q expired 1"]);
        let mut dead = [letter.text(), wire.next_from("dead").text()];
        dead.sort();
        assert_eq!(dead, ["first", "second"]);
        assert_eq!(wire.drain("q", 2), ["long", "last"]);
    });
}

#[test]
fn a_zero_ttl_reaches_only_a_consumer_that_has_room() {
    for_each_kind(|broker, kind| {
        for limit in [qos(1), qos(1).global()] {
            let mut wire = broker.wire();
            wire.queue_with("dead", &[]).declare_as(kind, "q", dead_letters_to("dead").int("x-message-ttl", 0));
            wire.enqueue("q", &["nobody"]).call(limit);
            wire.call(consume("q", "c"));
            assert_eq!(wire.enqueue("q", &["taken", "no room"]).take_exactly(1), ["taken"]);
            assert_eq!(wire.drain("dead", 2), ["nobody", "no room"]);
            assert_eq!(wire.reopen().drain("dead", 1), ["taken"]);
        }
    });
}

#[test]
fn deadlines_pass_while_the_node_is_down() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).declare_with("q", dead_letters_to("dead"));
    for (number, body) in numbered(600).iter().enumerate() {
        wire.send_content(publish("", "q"), &expiring(if number % 2 == 0 { HOUR } else { 1500 }), body);
    }
    wire.reopen();
    node.restart(Node::stop);
    let mut wire = node.wire();
    wire.await_depth("q", 300);
    assert_eq!(wire.drain("q", 300), Vec::from_iter(numbered(600).into_iter().step_by(2)));
    wait_until("every dead letter has arrived", || wire.counts("dead").0 >= 300);
}

#[test]
fn an_expiration_beyond_ten_years_is_refused() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).send_content(publish("", "q"), &expiring(315_360_000_000), "kept");
    let error = wire.send_content(publish("", "q"), &expiring(315_360_000_001), "").channel_error();
    assert_eq!(error, "406 PRECONDITION_FAILED - invalid expiration '315360000001': {value_too_large,315360000001}");
    assert_eq!(wire.drain("q", 1), ["kept"]);
}

/// Unlike a passive declare, the API does not count as a use.
fn await_deletion(broker: &Endpoint, queue: &str) {
    settles_at(404, || broker.http("GET", &broker.path_of("queues", queue)).0);
}

#[test]
fn a_queue_expires_once_its_last_consumer_has_left() {
    for_each_kind(|broker, kind| {
        let (mut wire, expires) = (broker.wire(), || table().int("x-expires", 1000));
        wire.declare_as(kind, "used", expires()).call(consume("used", "c"));
        wire.declare_as(kind, "unused", expires());
        await_deletion(broker, "unused");
        let left = Instant::now();
        wire.call(cancel("c"));
        await_deletion(broker, "used");
        assert!(left.elapsed() >= Duration::from_secs(1));
    });
}

#[test]
fn a_get_or_a_declare_puts_off_the_expiry_of_a_queue() {
    let node = Node::start();
    let (mut wire, expires) = (node.wire(), || table().int("x-expires", 2000));
    for queue in ["got", "declared", "idle"] {
        wire.declare_with(queue, expires());
    }
    wait_until("the idle queue has expired", || {
        wire.send(get("got")).expect(BasicGetEmpty { reserved: "" });
        assert!(wire.has_queue("declared"));
        node.http("GET", &node.path_of("queues", "idle")).0 == 404
    });
    assert!(wire.has_queue("got") && wire.has_queue("declared"));
}

#[test]
fn an_unused_queue_expires_after_a_restart() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("q", table().int("x-expires", 1000)).call(consume("q", "c"));
    node.restart(Node::kill);
    await_deletion(&node, "q");
}
