//! Adding, draining and removing nodes.

use crate::support::*;

#[test]
fn one_node_grows_to_three_and_five_and_shrinks_to_three_under_load() {
    let mut first = Node::start();
    let queues = numbered(6);
    for queue in queues.iter().map(String::as_str).chain(["consumed", "kept"]) {
        first.wire().call(declare(queue).durable());
    }
    queues.iter().for_each(|queue| _ = first.wire().store(queue, &["from the first day"]));
    first.stop();

    let mut cluster = Cluster::of(vec![first, Node::new(), Node::new()], &[]);
    cluster[0].restart(|_| {});
    let load = Load::start(&cluster[0], &cluster[0], "consumed", "kept");
    cluster[1..].iter_mut().for_each(Node::spawn);
    cluster.await_ready();
    cluster.await_balance();

    cluster.add_node();
    cluster.add_node();
    cluster.await_balance();
    for node in &cluster[..] {
        wait_until("each node leads a queue", || queues.iter().any(|queue| cluster.leader_of(queue) == node.name()));
    }
    cluster[2].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[2].wire().store("one-copy", &["moves too"]);

    for place in [2, 1] {
        let name = cluster[place].name();
        assert!(String::from_utf8(cluster.command(&["remove", &name]).stderr).unwrap().contains("drain it first"));
        cluster.must(&["drain", &name]);
        cluster.must(&["remove", &name]);
        let mut removed = cluster.remove_node(place);
        wait_until("it has noticed", || removed.log().contains("has been removed") && !removed.is_ready());
        removed.stop();
    }
    cluster.await_balance();
    load.finish();
    assert_eq!(cluster[1].wire().sweep("one-copy", 1), ["moves too"]);

    // None of the first three nodes is left.
    cluster[0].kill();
    queues.iter().for_each(|queue| assert_eq!(cluster[2].wire().sweep(queue, 1), ["from the first day"]));
}

#[test]
fn a_dead_node_with_one_copy_queues_is_removed_only_by_force_and_can_join_again() {
    let mut cluster = Cluster::start_with(&[("NODE_TIMEOUT_SECONDS", "3")]);
    cluster[2].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[2].kill();
    let name = cluster[2].name();

    let refusal = || String::from_utf8(cluster.command(&["remove", &name]).stderr).unwrap();
    wait_until("it is known to be dead", || refusal().contains("has the only copy of 1 queues"));
    cluster.must(&["remove", "--force", &name]);
    assert_eq!(cluster[1].wire().store("one-copy", &["new"]).sweep("one-copy", 1), ["new"]);

    cluster[2].restart(|_| {});
    cluster.await_balance();
    assert!(cluster[2].log().contains("starts as a new one"));
}

#[test]
fn a_drained_node_is_not_ready_and_takes_its_share_again_when_undrained() {
    let mut cluster = Cluster::start();
    let queue = cluster.queue_led_by(2, "orders", &table().finish());
    cluster[2].wire().store(&queue, &numbered(10));

    cluster.must(&["drain", &cluster[2].host]);
    settles_at(false, || cluster[2].is_ready());
    cluster.must(&["undrain", &cluster[2].host]);
    cluster.await_ready();
    cluster.await_balance();

    cluster[0].kill();
    assert_eq!(cluster[2].wire().sweep(&queue, 10), numbered(10));
}
