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
fn a_node_catches_up_with_shards_that_left_and_came_back_while_it_was_away() {
    let mut cluster = Cluster::start();
    let queue = cluster.queue_led_by(0, "orders", &table().finish());
    cluster[0].wire().store(&queue, &numbered(10));
    cluster[2].stop();
    cluster.add_node();
    let moving = |shard: &serde_json::Value| shard["kind"] == "replicated" && shard["moving"] == true;
    let status = || cluster[0].api("cluster");
    let on_newcomer =
        |shard: &serde_json::Value| shard["replicas"].as_array().unwrap().contains(&cluster[3].name().into());
    wait_until("a shard has moved", || {
        status()["shards"]
            .as_array()
            .unwrap()
            .iter()
            .any(|shard| shard["kind"] == "replicated" && on_newcomer(shard) && !moving(shard))
    });
    assert_eq!(cluster[0].http("PUT", &format!("/api/cluster/nodes/{}/drain", cluster[3].host)).0, 204);

    cluster[2].restart(|_| {});
    cluster.must(&["drain", &cluster[3].host]);
    cluster[0].kill();
    assert_eq!(cluster[2].wire().sweep(&queue, 10), numbered(10));
}

#[test]
fn nodes_that_join_while_another_is_down_become_ready() {
    let mut cluster = Cluster::start();
    let queue = cluster.queue_led_by(0, "orders", &table().finish());
    cluster[0].wire().store(&queue, &numbered(10));
    cluster[2].stop();
    // Each brings new shards, of which the node that is down may be the founder.
    (0..2).for_each(|_| cluster.add_node());
    assert_eq!(cluster[4].wire().sweep(&queue, 10), numbered(10));

    cluster[2].restart(|_| {});
    cluster.await_balance();
}

#[test]
fn a_one_copy_queue_outlives_the_node_that_it_was_moving_to() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("definitions.json");
    std::fs::write(&file, "{}").unwrap();
    let mut cluster = Cluster::start_with(&[("DEFINITIONS_FILE", file.display().to_string().leak())]);
    cluster.add_node();
    cluster.await_balance();
    cluster[0].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[0].wire().store("one-copy", &numbered(10));

    // A node that waits for its definitions takes replicas but no lead, which halts a move when it has two voters.
    std::fs::remove_file(&file).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &file, rustix::fs::Mode::RUSR).unwrap();
    cluster[1..].iter_mut().for_each(Node::kill);
    cluster[1..].iter_mut().for_each(Node::spawn);
    let drain = format!("/api/cluster/nodes/{}/drain", cluster[0].host);
    settles_at(204, || cluster[0].http("PUT", &drain).0);
    let mut destination = None;
    wait_until("the destination votes", || {
        let shards = cluster.status()["shards"].as_array().cloned().unwrap_or_default();
        let moving = shards.iter().find(|shard| shard["queues"] == 1 && shard["voters"][1].is_string());
        destination = moving.and_then(|shard| cluster.iter().position(|node| shard["replicas"][0] == node.name()));
        destination.is_some()
    });

    let destination = destination.unwrap();
    cluster[destination].wipe();
    std::fs::remove_file(&file).unwrap();
    std::fs::write(&file, "{}").unwrap();
    for place in 1..4 {
        if place != destination {
            cluster[place].kill();
        }
        cluster[place].spawn();
    }
    cluster[1..].iter_mut().for_each(Node::await_ready);
    cluster.must(&["drain", &cluster[0].host]);
    assert!(cluster[0].log().contains("was moving to a node that is lost"));
    cluster[0].kill();
    assert_eq!(cluster[1].wire().sweep("one-copy", 10), numbered(10));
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

#[test]
fn a_shrink_is_refused_while_it_would_lose_a_queue_and_removed_nodes_can_return() {
    let mut cluster = Cluster::start_with(&[("NODE_TIMEOUT_SECONDS", "3")]);
    let keep = cluster[0].host.clone();
    cluster[2].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[2].wire().call(declare("replicated").durable());
    for queue in ["one-copy", "replicated"] {
        cluster[2].wire().store(queue, &["kept"]);
    }

    cluster[2].stop();
    let unknown = format!("{keep},nobody");
    for (keep, why) in
        [(&keep, "1 queues would be lost"), (&unknown, "is not in the cluster"), (&cluster[1].host, "remove itself")]
    {
        let refusal = String::from_utf8(cluster.command(&["shrink", "--keep", keep, "--patience", "0"]).stderr);
        assert!(refusal.as_ref().unwrap().contains(why), "{refusal:?}");
    }
    assert!(cluster[1].is_ready());

    cluster[2].restart(|_| {});
    cluster.must(&["shrink", "--keep", &keep]);
    cluster[1..].iter_mut().for_each(Node::kill);
    for queue in ["one-copy", "replicated"] {
        assert_eq!(cluster[0].wire().store(queue, &["new"]).sweep(queue, 2), ["kept", "new"]);
    }
    assert_eq!(cluster.must(&["shrink", "--keep", &keep]), "removed no node\n");

    cluster[1..].iter_mut().for_each(Node::spawn);
    cluster.await_ready();
    cluster.await_balance();
}

#[test]
fn a_shrink_removes_a_dead_node_that_has_no_only_copy() {
    let mut cluster = Cluster::start_with(&[("NODE_TIMEOUT_SECONDS", "3")]);
    let queue = cluster.queue_led_by(2, "orders", &table().finish());
    cluster[2].wire().store(&queue, &numbered(10));
    cluster.remove_node(2).kill();

    cluster.must(&["shrink", "--keep", &format!("{},{}", cluster[0].host, cluster[1].host)]);
    cluster.await_balance();
    assert_eq!(cluster[1].wire().sweep(&queue, 10), numbered(10));
}

#[test]
fn a_cluster_in_three_zones_survives_the_loss_of_its_largest() {
    let nodes = ["east", "west", "north", "north"].map(|zone| Node::new().setting("ZONE", zone));
    let mut cluster = Cluster::of(nodes.into(), &[]);
    cluster.iter_mut().for_each(Node::spawn);
    cluster.await_ready();
    cluster.await_balance();
    settles_at(3, || cluster.status()["topology_voters"].as_array().unwrap().len());
    assert_eq!(cluster.must(&["status"]).matches("north").count(), 2);
    let queues = numbered(8);
    for queue in &queues {
        cluster[0].wire().call(declare(queue).durable());
        cluster[0].wire().store(queue, &["before"]);
    }

    cluster[2..].iter_mut().for_each(Node::kill);
    cluster[0].wire().call(declare("a change of the topology").durable());
    for queue in &queues {
        assert_eq!(cluster[1].wire().store(queue, &["after"]).sweep(queue, 2), ["before", "after"]);
    }
}
