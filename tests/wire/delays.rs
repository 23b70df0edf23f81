//! The `x-delay` header.

use std::time::{Duration, Instant};

use leveret::message::{Field, Properties, Property};

use crate::support::*;

fn delayed(millis: i64) -> Vec<u8> {
    with_headers(table().int("x-delay", millis))
}

#[test]
fn messages_come_when_they_are_due_and_equal_delays_keep_their_order() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.declare_as(kind, "q", table()).call(consume("q", "c").no_ack());
        let began = Instant::now();
        wire.send_content(publish("", "q"), &delayed(3_600_000), "much later");
        wire.send_content(publish("", "q"), &delayed(-5), "now");
        numbered(50).iter().for_each(|body| _ = wire.send_content(publish("", "q"), &delayed(200), body));
        wire.send_content(publish("", "q"), &with_headers(table().string("x-delay", "300")), "last");
        let now = wire.delivery();
        assert_eq!((now.text(), now.headers().get("x-delay")), ("now".into(), None));
        assert_eq!(wire.delivery().text(), "0");
        assert!(began.elapsed() >= Duration::from_millis(200));
        assert_eq!(wire.take_exactly(50), [&numbered(50)[1..], &["last".into()]].concat());
    });
}

#[test]
fn a_message_is_routed_when_it_is_due_even_after_a_crash() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("blind", &[]).queue_with("q", &[]).call(bind("blind", "amq.direct", "blind"));
    let headers = table().int("x-delay", 2000).array("BCC", [Field::string(b"blind")]).int("mine", 1);
    wire.call(confirm_select());
    wire.send_content(publish("amq.direct", "key").mandatory(), &with_headers(headers), "x").await_confirms(0, 1);
    wire.call(bind("q", "amq.direct", "key"));
    node.restart(Node::kill);
    for queue in ["q", "blind"] {
        assert_eq!(node.wire().next_from(queue).properties, with_headers(table().int("mine", 1)));
    }
}

#[test]
fn an_expiration_starts_when_the_delay_ends() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).declare_with("q", dead_letters_to("dead"));
    let (began, properties) =
        (Instant::now(), Properties::rewrite(&delayed(200), &[(Property::Expiration, Some(b"150"))]));
    wire.send_content(publish("", "q"), &properties.unwrap(), "x");
    assert_eq!(wire.next_from("dead").deaths(), ["q expired 1"]);
    assert!(began.elapsed() >= Duration::from_millis(350));
}

#[test]
fn a_full_queue_holds_up_only_its_own_delayed_messages() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("free", &[])
        .declare_with("full", table().int("x-max-length", 1).string("x-overflow", "reject-publish"));
    (0..50).for_each(|_| _ = wire.send_content(publish("", "full"), &delayed(1), noise(64 * KIB)));
    assert_eq!(wire.send_content(publish("", "free"), &delayed(2), "through").drain("free", 1), ["through"]);
    (0..50).for_each(|_| _ = wire.next_from("full"));
}

#[test]
fn a_vhost_that_is_made_again_does_not_get_the_old_delayed_messages() {
    let node = Node::start();
    let vhost = node.scratch_vhost();
    vhost.wire().send_content(publish("", "q"), &delayed(1000), "old").reopen();
    assert_eq!(["DELETE", "PUT"].map(|method| node.http(method, &vhost.path()).0), [204, 201]);
    let mut wire = vhost.wire();
    wire.queue_with("q", &[]).send_content(publish("", "q"), &delayed(1200), "new");
    assert_eq!(wire.next_from("q").text(), "new");
}

#[test]
fn a_delay_needs_an_exchange_and_a_time_within_ten_years() {
    let node = Node::start();
    let mut wire = node.wire();
    assert!(wire.send_content(publish("missing", ""), &delayed(1), "").channel_error().starts_with("404"));
    assert!(wire.send_content(publish("", "q"), &delayed(i64::MAX), "").channel_error().contains("value_too_large"));
}
