//! What is durable survives a restart, clean or not, and nothing else does.

use crate::support::*;

const ENDINGS: [fn(&mut Node); 2] = [Node::stop, Node::kill];

/// The bodies in a queue. A restart may flag any of them as redelivered.
fn bodies(node: &Node, queue: &str) -> Vec<String> {
    node.connect().drain(queue)
}

#[test]
fn durable_vhosts_exchanges_queues_and_bindings_survive() {
    for end in ENDINGS {
        let mut node = Node::start();
        node.http("PUT", "/api/vhosts/shop");
        let shop = node.in_vhost("shop");
        let client = shop.connect();
        client.exchange("front", "topic").exchange("back", "headers").bind_exchange("back", "front", "a.*");
        client.bind_with("q", "back", "", fields([("k", string("v"))]));
        node.restart(end);
        let client = shop.connect();
        client.publish("front", "a.b", "no").publish_with("front", "a.b", "yes", headers([("k", string("v"))]));
        assert_eq!(client.drain("q"), ["yes"]);
    }
}

#[test]
fn a_queue_keeps_its_arguments() {
    let mut node = Node::start();
    let arguments = table().string("x-queue-type", "quorum").bool("x-single-active-consumer", true).finish();
    node.wire().call(declare("q").durable().arguments(&arguments));
    node.restart(Node::kill);
    let mut wire = node.wire();
    assert!(wire.refusal(declare("q").durable().arguments(&queue_type("quorum"))).starts_with("406"));
    wire.call(declare("q").durable().arguments(&arguments));
}

#[test]
fn what_is_not_durable_is_gone_with_its_bindings() {
    for end in ENDINGS {
        let mut node = Node::start();
        let mut wire = node.wire();
        for method in
            [declare("transient"), declare("exclusive").durable().exclusive(), declare_exchange("x", "fanout")]
        {
            wire.call(method);
        }
        wire.queue_with("durable", &[]).call(bind("durable", "x", ""));
        wire.enqueue("transient", &["old"]).call(bind("transient", "amq.fanout", ""));
        node.restart(end);
        let (mut wire, client) = (node.wire(), node.connect());
        assert!(!wire.has_queue("transient") && !wire.has_queue("exclusive") && !wire.has_exchange("x"));
        client.exchange("x", "fanout").queue("transient").publish("x", "", "a").publish("amq.fanout", "", "b");
        assert_eq!([client.drain("durable"), client.drain("transient")], [NOTHING; 2]);
    }
}

#[test]
fn only_a_classic_queue_loses_its_transient_messages() {
    for end in ENDINGS {
        let mut node = Node::start();
        let mut wire = node.wire();
        wire.queue_with("default", &[]).call(bind("default", "amq.fanout", ""));
        for kind in ["classic", "quorum"] {
            wire.call(declare(kind).durable().arguments(&queue_type(kind)));
            wire.call(bind(kind, "amq.fanout", ""));
        }
        wire.call(confirm_select());
        for (body, mode) in [("a", TRANSIENT), ("B", PERSISTENT), ("c", TRANSIENT), ("D", PERSISTENT)] {
            wire.send_content(publish("amq.fanout", ""), mode, body);
        }
        wire.await_confirms(0, 4);
        drop(wire);
        node.restart(end);
        assert_eq!(["default", "quorum", "classic"].map(|queue| bodies(&node, queue).concat()), ["aBcD", "aBcD", "BD"]);
    }
}

#[test]
fn messages_keep_their_order_and_properties_over_several_restarts() {
    let mut node = Node::start();
    let properties = headers([("k", string("v"))]).with_delivery_mode(2).with_message_id("id".into());
    for (body, end) in ["a", "b"].into_iter().zip(ENDINGS) {
        node.connect().bind("q", "amq.topic", "#").publish_with("amq.topic", "k", body, properties.clone());
        node.restart(end);
    }
    let client = node.connect();
    let first = client.publish("", "q", "c").get("q").unwrap();
    assert_eq!((text(&first).as_str(), first.exchange.as_str(), first.routing_key.as_str()), ("a", "amq.topic", "k"));
    assert_eq!(first.properties, properties);
    assert_eq!(client.drain("q"), ["b", "c"]);
}

#[test]
fn an_unacknowledged_message_comes_back_in_its_place_and_flagged() {
    for end in ENDINGS {
        let mut node = Node::start();
        node.connect().queue("q").publish("", "q", "a").publish("", "q", "b");
        let mut wire = node.wire();
        wire.hold("q", 1);
        node.restart(end);
        assert_eq!(node.wire().call(get("q").no_ack()).summary(), "a again");
        assert_eq!(bodies(&node, "q"), ["b"]);
    }
}

#[test]
fn acks_are_durable_at_close_ok_and_at_commit_ok() {
    let mut node = Node::start();
    for (channel, barrier) in [(1, CLOSE_CHANNEL), (0, CLOSE_CONNECTION), (1, TxCommit)] {
        node.connect().queue("q").publish("", "q", "a").publish("", "q", "b").publish("", "q", "c");
        let mut wire = node.wire();
        if barrier == TxCommit {
            wire.call(TxSelect);
        }
        wire.hold("q", 3).send(ack(1)).send(reject(3)).on(channel).call(barrier);
        node.restart(Node::kill);
        assert_eq!(bodies(&node, "q"), ["b"], "after {barrier:?}");
    }
}

#[test]
fn publishes_are_durable_at_commit_ok() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &[]).call(TxSelect);
    wire.enqueue("q", &["a", "b"]).call(TxCommit);
    wire.enqueue("q", &["uncommitted"]);
    node.restart(Node::kill);
    assert_eq!(bodies(&node, "q"), ["a", "b"]);
}

#[test]
fn a_clean_stop_keeps_publishes_and_acks_that_nobody_waited_for() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &["a"]).hold("q", 1).send(ack(1)).enqueue("q", &["b"]).sync();
    node.restart(Node::stop);
    assert_eq!(bodies(&node, "q"), ["b"]);
}

#[test]
fn what_was_purged_deleted_or_unbound_stays_so() {
    let mut node = Node::start();
    node.connect().exchange("x", "fanout").bind("purged", "amq.fanout", "").bind("reborn", "amq.fanout", "");
    node.connect().queue("deleted").publish("amq.fanout", "", "old");
    let mut wire = node.wire();
    let removals = [delete("deleted"), delete("reborn"), delete_exchange("x"), unbind("purged", "amq.fanout", "")];
    for method in removals.into_iter().chain([declare("reborn").durable(), purge("purged")]) {
        wire.call(method);
    }
    node.restart(Node::kill);
    assert!(!node.wire().has_queue("deleted") && !node.wire().has_exchange("x"));
    node.connect().publish("amq.fanout", "", "new");
    assert_eq!([bodies(&node, "purged"), bodies(&node, "reborn")], [NOTHING; 2]);
}

#[test]
fn a_fanout_copy_survives_when_the_others_are_settled_or_deleted() {
    let mut node = Node::start();
    let client = node.connect();
    for queue in numbered(12) {
        client.bind(&queue, "amq.fanout", "");
    }
    client.publish("amq.fanout", "", "shared");
    (1..6).for_each(|queue| assert_eq!(client.drain(&queue.to_string()), ["shared"]));
    (6..12).for_each(|queue| drop(node.wire().call(delete(&queue.to_string()))));
    client.close();
    node.restart(Node::kill);
    assert_eq!(bodies(&node, "0"), ["shared"]);
    assert_eq!(bodies(&node, "1"), NOTHING);
}

#[test]
fn a_frozen_process_goes_on_where_it_stopped() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &["a"]).call(confirm_select());
    node.pause();
    wire.enqueue("q", &["b"]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    node.resume();
    wire.await_confirms(0, 1);
    assert_eq!(wire.drain("q", 2), ["a", "b"]);
}

/// Kills a node whose last write is of 20 KiB, and changes its write-ahead log.
fn damaged_node(damage: impl FnOnce(&mut Vec<u8>)) -> Node {
    let mut node = Node::start();
    node.wire().call(declare("q").durable());
    node.wire().store("q", &["confirmed"]).store("q", &[noise(20 * KIB)]);
    node.kill();

    let files = std::fs::read_dir(node.data_dir().join("db")).unwrap().map(|entry| entry.unwrap().path());
    let log = files.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max().unwrap();
    let mut bytes = std::fs::read(&log).unwrap();
    damage(&mut bytes);
    std::fs::write(log, bytes).unwrap();
    node
}

#[test]
fn a_last_write_that_a_power_cut_tore_is_dropped_without_an_operator() {
    let mut node = damaged_node(|log| {
        let torn = (log.len() - 10 * KIB).next_multiple_of(512);
        log[torn..].fill(0);
    });
    // A real cut comes before the fsync, and so before the mark that follows it.
    std::fs::remove_file(node.data_dir().join("db/synced")).unwrap();
    node.restart(|_| {});
    assert_eq!(node.connect().drain("q"), ["confirmed"]);
}

#[test]
fn a_log_that_has_lost_synced_writes_stops_the_node() {
    let mut node = damaged_node(|log| log.truncate(100));
    node.spawn();
    assert!(!node.await_exit().success());
    assert!(node.log().contains("has lost writes that had been synced"), "{}", node.log());
}
