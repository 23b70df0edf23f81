//! Opening, closing and misusing channels.

use crate::support::*;

#[test]
fn a_channel_must_be_opened_first() {
    let broker = Broker::start();
    for method in [qos(1), CLOSE_CHANNEL, ChannelCloseOk] {
        let error = broker.wire().on(7).send(method).connection_error();
        assert_eq!(error, "504 CHANNEL_ERROR - expected 'channel.open'");
    }
}

#[test]
fn a_channel_cannot_be_opened_twice() {
    let broker = Broker::start();
    assert_eq!(broker.wire().send(OPEN_CHANNEL).connection_error(), "504 CHANNEL_ERROR - second 'channel.open' seen");
}

#[test]
fn channel_max_limits_how_many_channels_are_open_and_not_their_numbers() {
    let broker = Broker::start();
    let mut wire = broker.dial();
    wire.log_in().tune(2, FRAME_MAX, 0).open().open_channel(65_535);
    assert_eq!(
        wire.on(2).send(OPEN_CHANNEL).connection_error(),
        "530 NOT_ALLOWED - number of channels opened (2) has reached the negotiated channel_max (2)"
    );
}

#[test]
fn a_reopened_channel_starts_afresh() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("orders", &["a"]).hold("orders", 1).call(confirm_select());
    wire.call(CLOSE_CHANNEL);
    wire.open_channel(1).call(TxSelect);
    wire.await_depth("orders", 1);
    assert_eq!(wire.call(get("orders")).delivery_tag(), 1);
}

#[test]
fn a_channel_error_spares_the_other_channels() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("orders", &[]).call(consume("orders", "worker"));
    assert!(wire.open_channel(2).refusal(get("missing")).starts_with("404"));
    assert_eq!(wire.enqueue("orders", &["a"]).delivery().channel, 1);
}

#[test]
fn a_failed_channel_ignores_methods_and_content_until_close_ok() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("orders", &[]);
    wire.send(get("missing")).send(declare("late").durable()).enqueue("orders", &["late"]);
    assert!(wire.channel_error().starts_with("404"));
    assert!(!wire.has_queue("late"));
    assert_eq!(wire.enqueue("orders", &["on time"]).drain("orders", 1), ["on time"]);
}

#[test]
fn channel_closes_that_cross_are_both_answered() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    assert_eq!(wire.send(get("missing")).reply().method().name(), "channel.close");
    wire.send(CLOSE_CHANNEL).expect(ChannelCloseOk);
    wire.send(ChannelCloseOk).open_channel(1).sync();
}

#[test]
fn pipelined_methods_are_answered_in_order() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let methods = [declare("q").durable(), qos(1), bind("q", "amq.direct", "k"), get("q"), delete("q"), CLOSE_CHANNEL];
    wire.write(&methods.map(|method| method_frame(1, method)).concat());
    assert_eq!(
        methods.map(|_| wire.reply().method().name()),
        ["queue.declare_ok", "basic.qos_ok", "queue.bind_ok", "basic.get_empty", "queue.delete_ok", "channel.close_ok"]
    );
}

#[test]
fn no_wait_methods_take_effect_without_a_reply() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let (front, back) = (declare_exchange("front", "fanout"), declare_exchange("back", "fanout"));
    for method in [front, back, bind_exchange("back", "front"), declare("q"), bind("q", "back", ""), purge("q")] {
        wire.send(method.no_wait());
    }
    wire.send(consume("q", "worker").no_wait()).send_content(publish("front", ""), TRANSIENT, "a");
    assert_eq!(wire.delivery().text(), "a");
    for method in [cancel("worker"), unbind_exchange("back", "front"), delete("q"), delete_exchange("back")] {
        wire.send(method.no_wait());
    }
    wire.send(confirm_select().no_wait()).sync();
    assert!(!wire.has_queue("q") && !wire.has_exchange("back"));
}

#[test]
fn a_no_wait_method_still_reports_its_error() {
    let broker = Broker::start();
    let error = broker.wire().refusal(declare("missing").passive().no_wait());
    assert_eq!(error, "404 NOT_FOUND - no queue 'missing' in vhost '/'");
}

#[test]
fn methods_that_only_a_broker_sends_are_invalid() {
    let broker = Broker::start();
    for method in [QueueBindOk, ChannelFlowOk { active: true }, ChannelCloseOk, CLOSE_CONNECTION] {
        let error = broker.wire().send(method).connection_error();
        assert_eq!(error, "503 COMMAND_INVALID - unimplemented method", "{method:?}");
    }
}

#[test]
fn what_rabbitmq_does_not_implement_closes_the_connection() {
    let broker = Broker::start();
    for (method, text) in [
        (BasicQos { prefetch_size: 5, prefetch_count: 0, global: false }, "prefetch_size!=0 (5)"),
        (BasicRecover { requeue: false }, "requeue=false"),
        (BasicRecoverAsync { requeue: false }, "requeue=false"),
        (ChannelFlow { active: false }, "active=false"),
    ] {
        assert_eq!(broker.wire().send(method).connection_error(), format!("540 NOT_IMPLEMENTED - {text}"));
    }
    let error = broker.wire().send_content(publish("", "q").immediate(), TRANSIENT, "a").connection_error();
    assert_eq!(error, "540 NOT_IMPLEMENTED - immediate=true");
}

#[test]
fn relics_that_old_clients_send_are_acknowledged() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.send(ChannelFlow { active: true }).expect(ChannelFlowOk { active: true });
    wire.send(AccessRequest { realm: "/data", flags: 0 }).expect(AccessRequestOk { ticket: 1 });
}
