//! How queue arguments are checked, and compared when a queue is declared again.

use leveret::message::TableBuilder;

use crate::support::*;

#[track_caller]
fn refusal(wire: &mut Wire, arguments: TableBuilder) -> String {
    let error = wire.refusal(declare("q").durable().arguments(&arguments.finish()));
    error.replace("406 PRECONDITION_FAILED - ", "").replace(" for queue 'q' in vhost '/'", "")
}

#[test]
fn a_wrong_type_or_range_is_refused_with_its_reason() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for (arguments, reason) in [
        (table().string("x-message-ttl", "1"), r#"'x-message-ttl': "expected integer, got longstr""#),
        (table().int("x-max-length", -1), "'x-max-length': {value_negative,-1}"),
        (table().int("x-expires", 0), "'x-expires': {value_zero,0}"),
        (table().int("x-max-priority", 256), "'x-max-priority': {max_value_exceeded,256}"),
        (table().string("x-overflow", "zz"), "'x-overflow': invalid_overflow"),
        (table().string("x-queue-mode", "zz"), r#"'x-queue-mode': "unsupported queue mode 'zz'""#),
        (
            table().string("x-dead-letter-routing-key", "k"),
            "'x-dead-letter-routing-key': routing_key_but_no_dlx_defined",
        ),
    ] {
        assert_eq!(refusal(&mut wire, arguments), format!("invalid arg {reason}"));
    }
}

#[test]
fn a_redeclare_is_compared_before_it_is_checked() {
    let broker = Broker::start();
    assert_eq!(
        refusal(broker.wire().queue_with("q", &[]), table().int("x-message-ttl", -1)),
        "inequivalent arg 'x-message-ttl': received the value '-1' of type 'long' but current is none"
    );
}

#[test]
fn a_back_off_needs_a_minimum_that_is_not_above_its_maximum() {
    let node = Node::start();
    let (mut wire, retrying) = (node.wire(), || table().string("x-delayed-retry-type", "all"));
    assert!(refusal(&mut wire, retrying()).contains("x-delayed-retry-min is required"));
    let inverted = retrying().int("x-delayed-retry-min", 2).int("x-delayed-retry-max", 1);
    assert!(refusal(&mut wire, inverted).contains("smaller than x-delayed-retry-min"));
}

#[test]
fn a_redeclare_with_a_value_of_another_type_names_only_the_values() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("q", table().int("x-max-length", 5));
    let refusal = wire.refusal(declare("q").durable().arguments(&table().string("x-max-length", "many").finish()));
    assert!(refusal.ends_with("received 'many' but current is '5'"), "{refusal}");
}
