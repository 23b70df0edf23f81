//! More messages than memory, consumers that stall, and disk that runs low or comes back.

use std::time::Duration;

use crate::support::*;

const BODY_SIZE: usize = 32 * KIB;

/// Publishes numbered messages with this many bytes in all, and returns their count once they are confirmed.
fn fill(node: &Node, destination: Method, mode: &[u8], bytes: usize) -> usize {
    let (mut wire, mut body, count) = (node.wire(), noise(BODY_SIZE), bytes / BODY_SIZE);
    wire.call(confirm_select());
    for number in 0..count {
        body[..8].copy_from_slice(&(number as u64).to_be_bytes());
        wire.send_content(destination, mode, &body);
    }
    wire.await_confirms(0, count as u64);
    count
}

/// Consumes and acknowledges what [`fill`] published, checking its order.
fn drain_in_order(wire: &mut Wire, queue: &str, count: usize) {
    wire.call(qos(200));
    wire.call(consume(queue, queue));
    for number in 0..count as u64 {
        let delivery = wire.delivery();
        assert_eq!((&delivery.body[..8], delivery.body.len()), (&number.to_be_bytes()[..], BODY_SIZE));
        wire.send(ack(delivery.delivery_tag()));
    }
    assert_eq!(wire.counts(queue), (0, 1));
}

fn backlog_outgrows_memory(declare: Method, mode: &[u8]) {
    let mut node = Node::new().setting("MEMORY_LIMIT", "64MiB").started();
    let mut wire = node.wire();
    wire.call(declare);
    let count = fill(&node, publish("", "q"), mode, 256 * MIB);
    wait_until("the backlog has left memory", || node.memory_bytes() < 192 * MIB);
    drain_in_order(&mut wire, "q", count);
}

#[test]
fn a_persistent_backlog_larger_than_memory_comes_back_in_order() {
    backlog_outgrows_memory(declare("q").durable(), PERSISTENT);
}

#[test]
fn a_transient_backlog_larger_than_memory_comes_back_in_order() {
    backlog_outgrows_memory(declare("q"), TRANSIENT);
}

#[test]
fn transient_messages_that_spilled_from_a_classic_queue_are_gone_after_a_restart() {
    let mut node = Node::new().setting("MEMORY_LIMIT", "64MiB").started();
    node.wire().call(declare("q").durable().arguments(&queue_type("classic")));
    node.connect().publish("", "q", "first");
    fill(&node, publish("", "q"), TRANSIENT, 96 * MIB);
    node.connect().publish("", "q", "last");
    node.restart(Node::kill);
    assert_eq!(node.wire().counts("q"), (2, 0));
    assert_eq!(node.connect().drain("q"), ["first", "last"]);
}

#[test]
fn disk_space_comes_back_while_one_old_message_is_unacknowledged() {
    let node = Node::start();
    let mut holder = node.wire();
    holder.queue_with("q", &["old"]).hold("q", 1);
    let count = fill(&node, publish("", "q"), PERSISTENT, 300 * MIB);
    assert!(node.disk_bytes() > 250 * MIB);
    drain_in_order(&mut node.wire(), "q", count);
    let shrank = holds_within(Duration::from_secs(60), || node.disk_bytes() < 100 * MIB);
    assert!(shrank, "the data directory still takes {} MiB", node.disk_bytes() / MIB);
    assert_eq!(holder.send(reject(1).requeue()).drain("q", 1), ["old again"]);
}

#[test]
fn a_consumer_that_stops_reading_holds_up_nobody() {
    let node = Node::new().setting("MEMORY_LIMIT", "64MiB").started();
    let (mut stalled, mut healthy) = (node.wire(), node.wire());
    node.connect().bind("stalled", "amq.fanout", "").bind("healthy", "amq.fanout", "");
    stalled.call(consume("stalled", "sleeper").no_ack());
    let count = fill(&node, publish("amq.fanout", ""), PERSISTENT, 96 * MIB);
    drain_in_order(&mut healthy, "healthy", count);
    assert!(healthy.counts("stalled").0 > count / 2, "the backlog was handed to a consumer that does not read");
    for number in 0..count as u64 {
        assert_eq!(stalled.delivery().body[..8], number.to_be_bytes());
    }
}

#[test]
fn low_disk_blocks_publishers_while_consumers_go_on() {
    let mut node = Node::start();
    node.connect().queue("q").publish("", "q", "a").publish("", "q", "b");
    node.stop();
    let node = node.setting("DISK_FREE_LIMIT", "1000TiB").started();
    let (mut publisher, mut consumer) = (node.wire(), node.wire());
    publisher.call(confirm_select());
    publisher.enqueue("q", &["blocked"]).on(0).expect(ConnectionBlocked { reason: "low on disk" });
    consumer.call(qos(1));
    consumer.call(consume("q", "worker"));
    assert_eq!(consumer.delivery().text(), "a");
    assert_eq!(consumer.send(ack(1)).delivery().text(), "b");
    consumer.close();
    publisher.expect_silence();
}
