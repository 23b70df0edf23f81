//! Failover is a pause.

use std::time::Instant;

use crate::support::*;

/// Load through nodes 0 and 1, on queues that node 2 leads.
fn load_on_the_last_node(cluster: &Cluster) -> Load {
    let [consumed, kept] = ["consumed", "kept"].map(|name| cluster.queue_led_by(2, name, &table().finish()));
    Load::start(&cluster[0], &cluster[1], &consumed, &kept)
}

#[test]
fn clients_of_other_nodes_see_no_error_when_the_leader_is_killed() {
    let mut cluster = Cluster::start();
    let load = load_on_the_last_node(&cluster);
    cluster[2].kill();
    println!("gap in confirms, leader killed: {:?}", load.finish());
}

#[test]
fn clients_of_other_nodes_see_no_error_when_the_leader_is_paused_and_resumed() {
    let mut cluster = Cluster::start();
    let load = load_on_the_last_node(&cluster);
    cluster[2].pause();
    load.await_progress(200);
    cluster[2].resume();
    cluster.await_balance();
    println!("gap in confirms, leader stopped: {:?}", load.finish());
}

#[test]
fn a_durable_queue_without_arguments_outlives_its_node() {
    let mut cluster = Cluster::start();
    let queue = cluster.queue_led_by(2, "orders", &table().finish());
    let mut wire = cluster[2].wire();
    wire.store(&queue, &numbered(100)).hold(&queue, 2);
    cluster[2].wipe();

    let mut wire = cluster[0].wire();
    let first = wire.call(get(&queue).no_ack());
    assert!(first.text() == "0" && first.redelivered());
    assert_eq!(wire.sweep(&queue, 99), numbered(100)[1..]);
}

#[test]
fn every_node_is_killed_and_nothing_confirmed_is_lost() {
    let mut cluster = Cluster::start();
    let queues = [0, 1, 2].map(|place| cluster.queue_led_by(place, &format!("q{place}"), &table().finish()));
    let mut wire = cluster[0].wire();
    queues.iter().for_each(|queue| _ = wire.store(queue, &numbered(100)));

    cluster.iter_mut().for_each(Node::kill);
    let began = Instant::now();
    cluster.iter_mut().for_each(Node::spawn);
    cluster[1].await_ready();
    let mut wire = cluster[1].wire();
    queues.iter().for_each(|queue| _ = wire.store(queue, &["100"]));
    println!("all three killed, time to the first confirm: {:?}", began.elapsed());
    queues.iter().for_each(|queue| assert_eq!(wire.sweep(queue, 101), numbered(101)));
}

#[test]
fn a_rolling_restart_loses_nothing_for_a_client_that_reconnects() {
    let mut cluster = Cluster::start();
    let mut longest = std::time::Duration::ZERO;
    for place in 0..3 {
        let [consumed, kept] =
            ["consumed", "kept"].map(|name| cluster.queue_led_by(place, &format!("{name}{place}"), &table().finish()));
        let other = Endpoint::clone(&cluster[(place + 1) % 3]);
        let (load, mut wire) = (Load::start(&other, &other, &consumed, &kept), cluster[place].wire());

        let began = Instant::now();
        cluster[place].signal(rustix::process::Signal::TERM);
        assert_eq!(wire.connection_error_code(), 320);
        drop(wire);
        // A reconnecting client declares again, which must not wait for the lease of the node that left.
        let mut wire = other.wire();
        wire.call(declare(&format!("after{place}")).durable());
        wire.store(&format!("after{place}"), &["x"]);
        longest = longest.max(began.elapsed());

        assert!(cluster[place].await_exit().success());
        cluster[place].restart(|_| {});
        cluster.await_balance();
        longest = longest.max(load.finish());
    }
    println!("rolling restart, longest gap: {longest:?}");
}

#[test]
fn a_node_without_a_majority_blocks_its_publishers_and_recovers_by_itself() {
    let mut cluster = Cluster::start();
    let mut wire = cluster[0].wire();
    wire.call(declare("q").durable());
    wire.call(confirm_select());
    cluster[1..].iter_mut().for_each(Node::kill);

    assert_eq!(wire.enqueue("q", &["in flight"]).reply().method().name(), "connection.blocked");
    assert!(!cluster[0].is_ready());
    wire.enqueue("q", &["held"]);

    cluster[1].spawn();
    let (mut unblocked, mut confirmed) = (false, 0);
    while !unblocked || confirmed < 2 {
        match wire.reply().method() {
            ConnectionUnblocked => unblocked = true,
            BasicAck { delivery_tag, .. } => confirmed = delivery_tag,
            other => panic!("{other:?}"),
        }
    }
    cluster[0].await_ready();
    assert_eq!(wire.sweep("q", 2), ["in flight", "held"]);
}

#[test]
fn a_replica_that_is_far_behind_catches_up_by_snapshot_under_load() {
    let mut cluster = Cluster::start_with(&[("REPLICA_LOG_ENTRIES", "100")]);
    let [consumed, kept] = ["consumed", "kept"].map(|name| cluster.queue_led_by(1, name, &table().finish()));
    let load = Load::start(&cluster[0], &cluster[0], &consumed, &kept);

    // The log is purged in the background, so the replica stays away until it has needed a snapshot.
    let sent = (0..5).any(|_| {
        cluster[2].kill();
        // Each window of the load takes an entry, so these outrun the log however slow the machine is.
        (0..14).for_each(|_| load.await_progress(500));
        let began = Instant::now();
        while began.elapsed().as_secs() < 4 {
            load.await_progress(500);
        }
        cluster[2].restart(|_| {});
        holds_within(PATIENCE / 2, || cluster[..2].iter().any(|node| node.log().contains("sent a snapshot")))
    });
    assert!(sent, "no snapshot was sent");
    // The rebuilt replica is now needed for a majority.
    cluster[1].restart(Node::wipe);
    cluster.await_balance();
    load.finish();
}
