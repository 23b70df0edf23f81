//! Declaring, naming, locking, purging and deleting queues.

use crate::support::*;

const LOCKED: &str = "405 RESOURCE_LOCKED - cannot obtain exclusive access to locked queue 'q' in vhost '/'. \
    It could be originally declared on another connection or the exclusive property value does not match that of \
    the original declaration.";

fn inequivalent(argument: &str, difference: &str) -> String {
    format!("406 PRECONDITION_FAILED - inequivalent arg '{argument}' for queue 'q' in vhost '/': {difference}")
}

fn name_of(reply: &Received) -> &str {
    let QueueDeclareOk { queue, .. } = reply.method() else { panic!("{reply:?}") };
    queue
}

#[test]
fn a_redeclare_counts_ready_messages_and_consumers() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b", "c"]).call(qos(1));
    wire.call(consume("q", "worker"));
    wire.delivery();
    for redeclare in [declare("q").durable(), declare("q").passive(), declare("q").passive().auto_delete()] {
        wire.send(redeclare).expect(QueueDeclareOk { queue: "q", messages: 2, consumers: 1 });
    }
}

#[test]
fn a_redeclare_must_have_the_same_flags() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["kept"]);
    assert_eq!(wire.refusal(declare("q")), inequivalent("durable", "received 'false' but current is 'true'"));
    let error = wire.refusal(declare("q").durable().auto_delete());
    assert_eq!(error, inequivalent("auto_delete", "received 'true' but current is 'false'"));
    assert_eq!(wire.refusal(declare("q").durable().exclusive()), LOCKED);
    assert_eq!(wire.drain("q", 1), ["kept"]);
}

#[test]
fn a_redeclare_must_have_the_same_known_arguments() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let name = "x-single-active-consumer";
    let [on, off] = [true, false].map(|flag| table().bool(name, flag).finish());
    wire.call(declare("q").arguments(&on));
    let error = wire.refusal(declare("q").arguments(&off));
    assert_eq!(error, inequivalent(name, "received 'false' but current is 'true'"));
    let error = wire.refusal(declare("q"));
    assert_eq!(error, inequivalent(name, "received none but current is the value 'true' of type 'bool'"));
    wire.call(delete("q"));
    wire.call(declare("q"));
    let error = wire.refusal(declare("q").arguments(&on));
    assert_eq!(error, inequivalent(name, "received the value 'true' of type 'bool' but current is none"));
}

#[test]
fn a_redeclare_may_differ_in_unknown_arguments() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["kept"]);
    let arguments = table().string("x-team", "billing").int("weight", 2).finish();
    wire.send(declare("q").durable().arguments(&arguments));
    wire.expect(QueueDeclareOk { queue: "q", messages: 1, consumers: 0 });
}

#[test]
fn a_queue_with_no_type_is_redeclared_as_a_classic_one() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).call(declare("q").durable().arguments(&queue_type("classic")));
    let error = wire.refusal(declare("q").durable().arguments(&queue_type("quorum")));
    assert_eq!(error, inequivalent("x-queue-type", "received 'quorum' but current is 'classic'"));
    wire.call(declare("classic").durable().arguments(&queue_type("classic")));
    wire.call(declare("classic").durable());
}

#[test]
fn an_argument_of_the_wrong_kind_is_refused() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for (name, value) in [("x-queue-type", "heap"), ("x-single-active-consumer", "yes")] {
        let error = wire.refusal(declare("q").durable().arguments(&table().string(name, value).finish()));
        let expected = format!("406 PRECONDITION_FAILED - invalid arg '{name}' for queue 'q' in vhost '/': ");
        assert!(error.starts_with(&expected), "{error}");
    }
    assert!(!wire.has_queue("q"));
}

#[test]
fn a_quorum_queue_must_be_durable_and_shared() {
    let broker = Broker::start();
    let (mut wire, quorum) = (broker.wire(), queue_type("quorum"));
    let q = declare("q").arguments(&quorum);
    for (method, property) in
        [(q, "non-durable"), (q.durable().exclusive(), "exclusive-owner"), (q.durable().auto_delete(), "auto-delete")]
    {
        let expected = format!("406 PRECONDITION_FAILED - invalid property '{property}' for queue 'q' in vhost '/'");
        assert_eq!(wire.refusal(method), expected);
    }
}

#[test]
fn a_missing_queue_is_not_found_but_may_be_deleted() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for method in [declare("q").passive(), purge("q"), get("q"), consume("q", ""), bind("q", "amq.direct", "")] {
        assert_eq!(wire.refusal(method), "404 NOT_FOUND - no queue 'q' in vhost '/'");
    }
    wire.send(delete("q")).expect(QueueDeleteOk { messages: 0 });
}

#[test]
fn the_amq_prefix_is_reserved_for_names_that_the_broker_gives() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let error = wire.refusal(declare("amq.mine"));
    assert_eq!(error, "403 ACCESS_REFUSED - queue name 'amq.mine' contains reserved prefix 'amq.*'");
    let [first, second] = [(); 2].map(|()| name_of(&wire.call(declare("").exclusive())).to_owned());
    assert!(first.starts_with("amq.gen-") && first != second, "{first} and {second}");
    assert_eq!(wire.enqueue(&first, &["a"]).drain(&first, 1), ["a"]);
}

#[test]
fn a_name_may_hold_any_character_and_255_bytes() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for name in [" ;:*>/#é世.", "..", "nul\0byte", &"n".repeat(255)] {
        wire.queue_with(name, &[]).call(declare_exchange(name, "direct"));
        wire.call(bind(name, name, name));
        assert_eq!(wire.send_content(publish(name, name), PERSISTENT, name).drain(name, 1), [name]);
    }
}

#[test]
fn a_reply_text_that_is_too_long_ends_in_dots() {
    let broker = Broker::start();
    let error = broker.wire().refusal(get(&"n".repeat(255)));
    assert_eq!(error, format!("404 NOT_FOUND - no queue '{}...", "n".repeat(230)));
}

#[test]
fn line_breaks_are_dropped_from_names_except_in_the_basic_class() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    assert_eq!(name_of(&wire.call(declare("or\r\nders"))), "orders");
    wire.call(declare_exchange("sh\nop", "fanout"));
    wire.call(bind("orders\n", "\rshop", ""));
    wire.send_content(publish("shop", ""), TRANSIENT, "a").await_depth("ord\ners", 1);
    assert_eq!(wire.refusal(get("orders\n")), "404 NOT_FOUND - no queue 'orders\n' in vhost '/'");
    wire.send(delete("orders\n")).expect(QueueDeleteOk { messages: 1 });
}

#[test]
fn an_empty_name_means_the_queue_last_declared_on_the_channel() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("first", &["other"]).queue_with("last", &["a", "b", "c"]);
    assert_eq!(wire.call(get("").no_ack()).text(), "a");
    wire.send(purge("")).expect(QueuePurgeOk { messages: 2 });
    wire.call(consume("", "worker"));
    assert_eq!(wire.enqueue("last", &["d"]).delivery().text(), "d");
    wire.call(declare("first").passive());
    wire.send(delete("")).expect(QueueDeleteOk { messages: 1 });
}

#[test]
fn an_empty_name_and_an_empty_key_bind_the_last_queue_by_its_name() {
    let broker = Broker::start();
    let (mut wire, client) = (broker.wire(), broker.connect());
    wire.queue_with("q", &[]).call(bind("", "amq.direct", ""));
    client.publish("amq.direct", "", "empty key").publish("amq.direct", "q", "by name");
    wire.call(unbind("", "amq.direct", ""));
    assert_eq!(client.publish("amq.direct", "q", "unbound").drain("q"), ["by name"]);
}

#[test]
fn an_empty_name_is_not_found_on_a_channel_that_declared_nothing() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &[]).open_channel(2);
    let direct = "amq.direct";
    for method in [purge(""), delete(""), get(""), consume("", ""), bind("", direct, ""), unbind("", direct, "")] {
        assert_eq!(wire.refusal(method), "404 NOT_FOUND - no previously declared queue");
    }
    assert_eq!(wire.refusal(declare("").passive()), "404 NOT_FOUND - no queue '' in vhost '/'");
}

#[test]
fn an_exclusive_queue_is_locked_to_other_connections_except_for_publishing() {
    let broker = Broker::start();
    let (mut owner, mut other) = (broker.wire(), broker.wire());
    let q = declare("q");
    owner.call(q.exclusive());
    let uses = [get("q"), consume("q", ""), purge("q"), delete("q"), bind("q", "amq.direct", "")];
    for method in [q, q.exclusive(), q.passive()].into_iter().chain(uses) {
        assert_eq!(other.refusal(method), LOCKED);
    }
    other.enqueue("q", &["a"]);
    assert_eq!(owner.open_channel(2).drain("q", 1), ["a"]);
}

#[test]
fn the_owner_redeclares_an_exclusive_queue_as_exclusive_and_durable_or_not() {
    let broker = Broker::start();
    let mut owner = broker.wire();
    owner.call(declare("q").exclusive());
    owner.call(declare("q").exclusive().durable());
    assert_eq!(owner.refusal(declare("q")), LOCKED);
}

#[test]
fn an_exclusive_queue_outlives_its_channel_and_goes_with_its_connection() {
    let broker = Broker::start();
    let mut observer = broker.wire();
    for end in [Wire::close, drop] {
        let mut owner = broker.wire();
        owner.call(declare("q").exclusive());
        owner.call(CLOSE_CHANNEL);
        assert!(owner.open_channel(1).has_queue("q"));
        end(owner);
        wait_until("the queue is gone", || !observer.has_queue("q"));
    }
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_and_no_sooner() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.call(declare("q").durable().auto_delete());
    assert_eq!(wire.enqueue("q", &["a"]).drain("q", 1), ["a"]);
    for method in [consume("q", "first"), consume("q", "second"), cancel("first")] {
        wire.call(method);
    }
    assert_eq!(wire.enqueue("q", &["b"]).take_exactly(1), ["b"]);
    wire.call(cancel("second"));
    wait_until("the queue is gone", || !wire.has_queue("q"));
}

#[test]
fn an_auto_delete_queue_goes_when_its_consumer_vanishes() {
    let broker = Broker::start();
    let (mut worker, mut observer) = (broker.wire(), broker.wire());
    worker.call(declare("q").auto_delete());
    worker.call(consume("q", "worker"));
    drop(worker);
    wait_until("the queue is gone", || !observer.has_queue("q"));
}

#[test]
fn a_conditional_delete_spares_a_queue_with_messages_or_consumers() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let error = wire.queue_with("q", &["a"]).refusal(delete("q").if_empty());
    assert_eq!(error, "406 PRECONDITION_FAILED - queue 'q' in vhost '/' not empty");
    wire.queue_with("busy", &[]).call(consume("busy", "worker"));
    let error = wire.open_channel(2).refusal(delete("busy").if_unused());
    assert_eq!(error, "406 PRECONDITION_FAILED - queue 'busy' in vhost '/' in use");
    wire.send(delete("q").if_unused()).expect(QueueDeleteOk { messages: 1 });
}

#[test]
fn a_purge_spares_unacknowledged_messages() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b", "c"]).hold("q", 1);
    wire.send(purge("q")).expect(QueuePurgeOk { messages: 2 });
    assert_eq!(wire.send(reject(1).requeue()).enqueue("q", &["d"]).drain("q", 2), ["a again", "d"]);
}

#[test]
fn a_new_queue_inherits_nothing_from_a_deleted_one_of_its_name() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["acked", "requeued", "ready"]).hold("q", 2).call(bind("q", "amq.fanout", ""));
    wire.send(delete("q")).expect(QueueDeleteOk { messages: 1 });
    wire.queue_with("q", &["a", "b"]).send(ack(1)).send(reject(2).requeue());
    wire.send_content(publish("amq.fanout", ""), PERSISTENT, "unbound");
    assert_eq!(wire.enqueue("q", &["c"]).drain("q", 3), ["a", "b", "c"]);
}

#[test]
fn a_queue_that_is_both_in_use_and_not_empty_is_refused_as_not_empty() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("q", &["a", "b"]).call(qos(1));
    wire.call(consume("q", "tag"));
    assert!(wire.refusal(delete("q").if_unused().if_empty()).ends_with("not empty"));
}
