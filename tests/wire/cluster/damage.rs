//! Members whose disks are damaged.

use std::fs;

use serde_json::json;

use crate::support::*;

const QUICK: [(&str, &str); 1] = [("NODE_TIMEOUT_SECONDS", "3")];

fn lose_log(node: &Node) {
    change(&node.files(".log").pop().unwrap(), |log| log.truncate(100));
}

#[test]
fn a_damaged_member_rebuilds_from_its_peers_and_keeps_only_the_copies_that_matter() {
    let mut cluster = Cluster::start_with(&QUICK);
    cluster[2].wire().call(declare("replicated").durable());
    cluster[2].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[2].wire().store("replicated", &["a", "b"]).store("one-copy", &["only here"]);
    let shovel = json!({ "src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to" });
    assert_eq!(cluster[2].put("/api/parameters/shovel/%2f/mover", &json!({ "value": shovel })).0, 201);
    // Damage takes a whole write. Between two of the node's own confirms, that holds nothing from before.
    cluster[2].wire().call(declare_exchange("<spoilt>", "direct"));
    cluster[2].wire().store("one-copy", &["may go with it"]);
    cluster[2].kill();
    cluster[2].spoil(".log", "<spoilt>");
    cluster[2].restart(|_| {});
    assert!(cluster[2].log().contains("1 one-copy queues come back empty"));
    assert!(cluster.must(&["status"]).contains("1 queues lost their messages"));
    assert_eq!(cluster[0].http("DELETE", &cluster[0].path_of("queues", "one-copy")).0, 204);

    let lose_identity: fn(&Node) = |node| {
        ["node.json", "db/node.json"].iter().for_each(|file| fs::write(node.data_dir().join(file), "{").unwrap())
    };
    for harm in [lose_log, lose_identity] {
        cluster.await_balance();
        cluster[2].kill();
        harm(&cluster[2]);
        cluster[2].restart(|_| {});
    }
    assert_eq!(cluster[2].damaged_copies(), ["damaged-1", "damaged-3"]);
    cluster.await_balance();
    cluster[0].kill();
    assert_eq!(cluster[2].wire().sweep("replicated", 2), ["a", "b"]);

    let copy = cluster[2].data_dir().join("damaged-1");
    assert!(String::from_utf8(try_repair(&copy, &[]).stderr).unwrap().contains("Pass --alone"));
    assert!(repair(&copy, &["--alone"]).contains("shovel 'mover' in vhost '/': left out"));
    let alone = Node::new().option("--data-dir", copy.to_str().unwrap()).started();
    assert_eq!(alone.connect().drain("one-copy")[0], "only here");
    assert_eq!(alone.api("parameters/shovel"), json!([]));
}

#[test]
fn a_member_that_finds_damage_while_it_serves_rebuilds_without_a_supervisor() {
    let mut cluster = Cluster::start_with(&QUICK);
    let (queue, body) =
        (cluster.queue_led_by(2, "orders", &table().finish()), format!("<spoilt>{}", ".".repeat(8 * KIB)));
    cluster[2].wire().store(&queue, &[&body]);
    // The start moves it from the log to a blob file.
    cluster[2].restart(Node::stop);
    cluster[2].stop();
    cluster[2].spoil(".blob", "<spoilt>");
    cluster[2].restart(|_| {});
    settles_at(cluster[2].name().into(), || cluster.leader_of(&queue));

    assert!(cluster[0].wire().sweep(&queue, 1) == [body]);
    cluster[2].await_ready();
    assert!(cluster[2].log().contains("a read found damage"));
    assert_eq!(cluster[2].damaged_copies(), ["damaged-1"]);
}

#[test]
fn damaged_members_change_nothing_while_the_others_are_no_majority() {
    let mut cluster = Cluster::start_with(&QUICK);
    cluster[0].wire().call(declare("q").durable());
    cluster[0].wire().store("q", &["confirmed"]);
    cluster.iter_mut().for_each(Node::kill);
    let sound = Vec::from_iter(cluster.iter().map(|node| fs::read(node.files(".log").pop().unwrap()).unwrap()));
    cluster.iter().for_each(|node| node.spoil(".log", "leveret@"));
    let restore = |node: &mut Node, log| {
        node.stop();
        fs::write(node.files(".log").pop().unwrap(), log).unwrap();
        node.spawn();
    };

    cluster.iter_mut().for_each(Node::spawn);
    for node in &cluster[..] {
        wait_until("it waits", || node.log().contains("no member of its cluster answers"));
    }
    restore(&mut cluster[1], &sound[1]);
    wait_until("it still waits", || cluster[0].log().contains("has no majority without this node"));
    assert!(cluster.iter().all(|node| !node.is_ready() && node.damaged_copies().is_empty()));

    restore(&mut cluster[0], &sound[0]);
    cluster.await_ready();
    assert_eq!(cluster[2].damaged_copies(), ["damaged-1"]);
    assert_eq!(cluster[2].wire().sweep("q", 1), ["confirmed"]);
}
