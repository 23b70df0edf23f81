//! Declaring, binding and deleting exchanges.

use crate::support::*;

#[test]
fn every_vhost_has_the_standard_exchanges() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let kinds = ["direct", "fanout", "topic", "headers"].map(|kind| (format!("amq.{kind}"), kind));
    for (name, kind) in kinds.into_iter().chain([("amq.match".into(), "headers")]) {
        assert!(wire.has_exchange(&name), "{name}");
        wire.call(declare_exchange(&name, kind).durable());
    }
    wire.call(declare_exchange("amq.rabbitmq.trace", "topic").durable().internal());
}

#[test]
fn only_the_default_vhost_has_the_log_exchange() {
    let broker = Broker::start();
    assert!(broker.in_vhost("/").wire().has_exchange("amq.rabbitmq.log"));
    assert!(!broker.scratch_vhost().wire().has_exchange("amq.rabbitmq.log"));
}

#[test]
fn exchanges_with_the_amq_prefix_can_be_neither_made_nor_deleted() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let error = wire.refusal(declare_exchange("amq.mine", "direct"));
    assert_eq!(error, "403 ACCESS_REFUSED - exchange name 'amq.mine' contains reserved prefix 'amq.*'");
    for name in ["amq.direct", "amq.mine"] {
        let expected = format!("403 ACCESS_REFUSED - deletion of system exchange '{name}' in vhost '/' not allowed");
        assert_eq!(wire.refusal(delete_exchange(name)), expected);
    }
}

#[test]
fn the_default_exchange_takes_nothing_but_publishes() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]);
    let (declare, direct) = (declare_exchange("", "direct"), "amq.direct");
    let bindings = [bind("q", "", "k"), unbind("q", "", "q"), bind_exchange("", direct), bind_exchange(direct, "")];
    for method in [declare, declare.passive(), delete_exchange("")].into_iter().chain(bindings) {
        assert_eq!(wire.refusal(method), "403 ACCESS_REFUSED - operation not permitted on the default exchange");
    }
}

#[test]
fn a_redeclare_must_have_the_same_type_and_flags() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let x = declare_exchange("x", "direct");
    wire.call(x);
    for (method, name, received, current) in [
        (declare_exchange("x", "topic"), "type", "topic", "direct"),
        (x.durable(), "durable", "true", "false"),
        (x.auto_delete(), "auto_delete", "true", "false"),
        (x.internal(), "internal", "true", "false"),
    ] {
        let subject = format!("406 PRECONDITION_FAILED - inequivalent arg '{name}' for exchange 'x' in vhost '/'");
        assert_eq!(wire.refusal(method), format!("{subject}: received '{received}' but current is '{current}'"));
    }
    wire.call(x.arguments(&table().string("x-team", "billing").finish()));
    wire.call(declare_exchange("x", "ignored").durable().passive());
}

#[test]
fn an_unknown_type_is_refused() {
    let broker = Broker::start();
    let error = broker.wire().refusal(declare_exchange("x", "x-magic"));
    assert_eq!(error, "406 PRECONDITION_FAILED - unknown exchange type 'x-magic'");
}

#[test]
fn a_missing_exchange_is_not_found() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]);
    let bindings = [bind("q", "x", ""), bind("missing", "x", ""), bind_exchange("x", "amq.direct")];
    for method in [declare_exchange("x", "direct").passive(), bind_exchange("y", "x")].into_iter().chain(bindings) {
        assert_eq!(wire.refusal(method), "404 NOT_FOUND - no exchange 'x' in vhost '/'");
    }
}

#[test]
fn removing_what_does_not_exist_succeeds() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).send(delete_exchange("x")).expect(ExchangeDeleteOk);
    wire.send(unbind_exchange("y", "x")).expect(ExchangeUnbindOk);
    for (queue, exchange) in [("q", "amq.direct"), ("q", "x"), ("missing", "amq.direct")] {
        wire.send(unbind(queue, exchange, "k")).expect(QueueUnbindOk);
    }
}

#[test]
fn an_exchange_is_in_use_while_bindings_lead_from_it() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for method in [declare_exchange("x", "fanout"), declare_exchange("y", "fanout"), bind_exchange("y", "x")] {
        wire.call(method);
    }
    let error = wire.refusal(delete_exchange("x").if_unused());
    assert_eq!(error, "406 PRECONDITION_FAILED - exchange 'x' in vhost '/' in use");
    wire.call(delete_exchange("y").if_unused());
    wire.call(delete_exchange("x").if_unused());
}

#[test]
fn a_deleted_exchange_takes_its_bindings_in_both_directions() {
    let broker = Broker::start();
    let client = broker.connect();
    client.exchange("x", "fanout").bind_exchange("x", "amq.fanout", "").bind("old", "x", "");
    broker.wire().call(delete_exchange("x"));
    client.exchange("x", "fanout").bind("new", "x", "").publish("amq.fanout", "", "far").publish("x", "", "near");
    assert_eq!(client.drain("old"), NOTHING);
    assert_eq!(client.drain("new"), ["near"]);
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding_and_no_sooner() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(declare_exchange("x", "direct").auto_delete());
    for method in [unbind("q", "x", "never bound"), bind("q", "x", "a"), bind("q", "x", "b"), unbind("q", "x", "a")] {
        wire.call(method);
        assert!(wire.has_exchange("x"), "after {method:?}");
    }
    wire.call(unbind("q", "x", "b"));
    assert!(!wire.has_exchange("x"));
}

#[test]
fn a_cancel_deletes_a_whole_chain_of_auto_delete_entities() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for method in [declare_exchange("front", "topic"), declare_exchange("back", "fanout"), declare("q")] {
        wire.call(method.auto_delete());
    }
    for method in [bind_exchange("back", "front"), bind("q", "back", ""), consume("q", "worker"), cancel("worker")] {
        wire.call(method);
    }
    wait_until("the first exchange is gone", || !wire.has_exchange("front"));
    assert!(!wire.has_exchange("back") && !wire.has_queue("q"));
}

#[test]
fn an_internal_exchange_is_reached_only_through_a_binding() {
    let broker = Broker::start();
    let (mut wire, client) = (broker.wire(), broker.connect());
    wire.call(declare_exchange("inner", "fanout").internal());
    client.bind("q", "inner", "").bind_exchange("inner", "amq.fanout", "");
    let error = wire.send_content(publish("inner", ""), TRANSIENT, "direct").channel_error();
    assert_eq!(error, "403 ACCESS_REFUSED - cannot publish to internal exchange 'inner' in vhost '/'");
    assert_eq!(client.publish("amq.fanout", "", "routed").drain("q"), ["routed"]);
}

#[test]
fn a_headers_binding_needs_a_known_match_mode() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]);
    for (mode, fault) in [(table().string("x-match", "most"), "value"), (table().int("x-match", 1), "type")] {
        let error = wire.refusal(bind("q", "amq.headers", "").arguments(&mode.finish()));
        assert!(error.starts_with(&format!("406 PRECONDITION_FAILED - Invalid x-match field {fault} ")), "{error}");
    }
}
