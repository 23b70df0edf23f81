//! `tx.select`, `tx.commit` and `tx.rollback`.

use crate::support::*;

/// A transactional channel, on which the queue "q" holds these messages.
fn transaction(broker: &Endpoint, bodies: &[&str]) -> Wire {
    let mut wire = broker.wire();
    wire.queue_with("q", bodies).call(TxSelect);
    wire
}

#[test]
fn publishes_take_effect_at_commit_and_never_after_a_rollback() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &[]);
    wire.enqueue("q", &["rolled back"]).call(TxRollback);
    assert_eq!(wire.enqueue("q", &["a", "b"]).counts("q"), (0, 0));
    wire.call(TxSelect);
    wire.call(TxCommit);
    wire.call(TxCommit);
    assert_eq!(broker.connect().drain("q"), ["a", "b"]);
}

#[test]
fn closing_the_channel_rolls_back() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &["a"]);
    wire.hold("q", 1).send(ack(1)).enqueue("q", &["uncommitted"]).call(CLOSE_CHANNEL);
    assert_eq!(wire.open_channel(1).drain("q", 1), ["a again"]);
}

#[test]
fn acks_and_rejects_take_effect_at_commit() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &["a", "b", "c"]);
    wire.hold("q", 3).send(ack(1)).send(reject(2).requeue()).send(nack(3));
    assert_eq!(wire.counts("q"), (0, 0));
    wire.call(TxCommit);
    wire.await_depth("q", 1);
    wire.call(CLOSE_CHANNEL);
    assert_eq!(wire.open_channel(1).drain("q", 1), ["b again"]);
}

#[test]
fn a_rollback_leaves_messages_unacknowledged_under_their_tags() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &["a", "b", "c"]);
    wire.hold("q", 3).send(reject(2).requeue()).send(ack(3).multiple()).call(TxRollback);
    assert_eq!(wire.counts("q"), (0, 0));
    wire.send(ack(2).multiple()).call(TxCommit);
    wire.call(CLOSE_CHANNEL);
    assert_eq!(wire.open_channel(1).drain("q", 1), ["c again"]);
}

#[test]
fn an_ack_frees_prefetch_only_at_commit() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &["a", "b"]);
    wire.call(qos(1));
    wire.call(consume("q", "worker"));
    assert_eq!(wire.delivery().text(), "a");
    assert_eq!(wire.send(ack(1)).take_exactly(0), NOTHING);
    wire.call(TxCommit);
    assert_eq!(wire.delivery().text(), "b");
}

#[test]
fn tags_and_exchanges_are_checked_without_waiting_for_the_commit() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &["a"]);
    assert_eq!(wire.hold("q", 1).send(ack(1)).refusal(ack(1)), "406 PRECONDITION_FAILED - unknown delivery tag 1");
    wire.call(TxSelect);
    let error = wire.send_content(publish("missing", ""), TRANSIENT, "a").channel_error();
    assert_eq!(error, "404 NOT_FOUND - no exchange 'missing' in vhost '/'");
}

#[test]
fn a_mandatory_message_is_returned_at_commit() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &[]);
    let unroutable = publish("", "nowhere").mandatory();
    wire.send_content(unroutable, TRANSIENT, "rolled back").call(TxRollback);
    wire.send_content(unroutable, TRANSIENT, "committed").sync();
    let returned = BasicReturn { code: 312, text: "NO_ROUTE", exchange: b"", routing_key: b"nowhere" };
    assert_eq!(wire.send(TxCommit).expect(returned).text(), "committed");
    wire.expect(TxCommitOk);
}

#[test]
fn a_message_is_routed_when_it_is_published_and_not_at_commit() {
    let broker = Broker::start();
    let mut wire = transaction(&broker, &[]);
    wire.send_content(publish("amq.fanout", ""), PERSISTENT, "early").call(bind("q", "amq.fanout", ""));
    wire.send_content(publish("amq.fanout", ""), PERSISTENT, "bound").call(unbind("q", "amq.fanout", ""));
    wire.call(TxCommit);
    assert_eq!(broker.connect().drain("q"), ["bound"]);
}

#[test]
fn transactions_need_a_select_and_exclude_confirms() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for method in [TxCommit, TxRollback] {
        assert_eq!(wire.refusal(method), "406 PRECONDITION_FAILED - channel is not transactional");
    }
    wire.call(TxSelect);
    assert_eq!(wire.refusal(confirm_select()), "406 PRECONDITION_FAILED - cannot switch from tx to confirm mode");
    wire.call(confirm_select());
    assert_eq!(wire.refusal(TxSelect), "406 PRECONDITION_FAILED - cannot switch from confirm to tx mode");
}

#[test]
fn a_transaction_holds_65_536_operations_and_no_more() {
    let node = Node::start();
    let mut wire = transaction(&node, &[]);
    let message = [method_frame(1, publish("", "q")), header_frame(1, TRANSIENT, 0)].concat();
    wire.write(&message.repeat(65_536)).call(TxCommit);
    assert!(wire.write(&message.repeat(65_537)).channel_error().starts_with("406 PRECONDITION_FAILED"));
    assert_eq!(wire.counts("q"), (65_536, 0));
}

#[test]
fn a_transaction_holds_no_more_than_128_mib() {
    let node = Node::start();
    let (mut wire, body) = (transaction(&node, &[]), vec![0; MIB]);
    for _ in 0..127 {
        wire.send_content(publish("", "q"), TRANSIENT, &body);
    }
    wire.sync();
    let error = wire.send_content(publish("", "q"), TRANSIENT, body.repeat(2)).channel_error();
    assert!(error.starts_with("406 PRECONDITION_FAILED"), "{error}");
    assert_eq!(wire.counts("q"), (0, 0));
}

#[test]
fn a_commit_fails_if_a_queue_of_its_publishes_was_deleted() {
    let broker = Broker::start();
    let (mut wire, mut other) = (broker.wire(), broker.wire());
    wire.queue_with("q", &[]).call(TxSelect);
    wire.enqueue("q", &["for the old queue"]).sync();
    other.call(delete("q"));
    other.queue_with("q", &[]);
    assert_eq!(wire.refusal(TxCommit), "406 PRECONDITION_FAILED - partial tx completion");

    wire.call(TxSelect);
    wire.enqueue("q", &["for no queue"]).sync();
    other.call(delete("q"));
    assert!(wire.send(TxCommit).connection_error().starts_with("506 RESOURCE_ERROR - failed to deliver message"));
}

#[test]
fn a_commit_of_acks_succeeds_although_their_queue_is_gone() {
    let node = Node::start();
    let mut wire = transaction(&node, &["a"]);
    wire.hold("q", 1).send(ack(1)).call(delete("q"));
    wire.send(TxCommit).expect(TxCommitOk);
}
