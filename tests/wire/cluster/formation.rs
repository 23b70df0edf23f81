//! How nodes find each other, and whom they refuse.

use crate::support::*;

#[test]
fn nodes_form_one_cluster_once_the_last_of_them_has_started() {
    let mut cluster = Cluster::of(vec![Node::new(), Node::new(), Node::new()], &[]);
    for place in [2, 0] {
        cluster[place].spawn();
        settles_at(Some(200), || cluster[place].status_without_login("/healthz"));
    }
    assert!(!holds_within(std::time::Duration::from_millis(500), || cluster[0].is_ready() || cluster[2].is_ready()));

    cluster[1].spawn();
    cluster.await_ready();
    let status = cluster.status();
    let replicated = status["shards"].as_array().unwrap().iter().filter(|shard| shard["kind"] == "replicated");
    assert_eq!(replicated.map(|shard| shard["voters"].as_array().unwrap().len()).collect::<Vec<_>>(), [3; 6]);
    let shown = cluster.must(&["status"]);
    assert!(cluster.iter().all(|node| shown.contains(&format!("{}  ", node.name()))), "{shown}");
}

#[test]
fn a_node_with_another_secret_is_refused_and_both_say_so() {
    let member = Node::new().setting("CLUSTER_SECRET", SECRET).started();
    let mut stranger = Node::new().setting("CLUSTER_SECRET", &SECRET.to_uppercase()).option("--peers", &member.host);
    stranger.spawn();

    for node in [&member, &stranger] {
        wait_until("the refusal is logged", || node.log().contains("it has a different cluster secret"));
    }
    assert!(!stranger.is_ready());
}

#[test]
fn a_node_of_another_cluster_is_refused_and_both_say_so() {
    let [member, mut stranger] = [(); 2].map(|()| Node::new().setting("CLUSTER_SECRET", SECRET).started());
    stranger.stop();
    let stranger = stranger.option("--peers", &member.host).started();

    wait_until("the refusal is logged", || member.log().contains("its data directory belongs to another cluster"));
    wait_until("the refusal is logged", || stranger.log().contains("belong to different clusters"));
    assert_eq!(member.http("GET", "/api/nodes").1.as_array().unwrap().len(), 1);
}

#[test]
fn a_member_does_not_start_without_the_secret() {
    let mut cluster = Cluster::start();
    cluster[2].stop();
    let output =
        leveret().args(["serve", "--bind", &cluster[2].host, "--data-dir"]).arg(cluster[2].data_dir()).output();
    assert!(String::from_utf8(output.unwrap().stderr).unwrap().contains("belongs to a cluster"));
}

#[test]
fn a_wiped_node_replaces_its_old_self_and_reports_what_it_alone_had() {
    let mut cluster = Cluster::start();
    let mut wire = cluster[2].wire();
    wire.call(declare("replicated").durable());
    wire.call(declare("one-copy").durable().arguments(&queue_type("classic")));
    wire.call(bind("one-copy", "amq.direct", "key"));
    wire.store("replicated", &["kept"]).store("one-copy", &["lost"]);

    cluster[2].restart(Node::wipe);
    cluster.await_balance();
    assert_eq!(cluster.status()["losses"][0]["first"][0], "queue 'one-copy' in vhost '/'");
    cluster[0].kill();

    cluster[1].connect().publish("amq.direct", "key", "new");
    assert_eq!(cluster[2].connect().drain("one-copy"), ["new"]);
    assert_eq!(cluster[2].connect().drain("replicated"), ["kept"]);
}

#[test]
fn one_surviving_disk_is_recovered_and_grows_again() {
    let mut cluster = Cluster::start();
    let queue = cluster.queue_led_by(0, "orders", &table().finish());
    cluster[1].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[0].wire().store(&queue, &numbered(10)).call(declare_exchange("last", "fanout").durable());
    cluster[0].kill();
    cluster[1..].iter_mut().for_each(Node::wipe);

    let data_dir = cluster[0].data_dir();
    let unconfirmed = cluster.command(&["recover", "--data-dir", data_dir.to_str().unwrap()]);
    let warning = String::from_utf8(unconfirmed.stderr).unwrap();
    assert!(!unconfirmed.status.success() && warning.contains("are lost") && warning.contains("--yes"), "{warning}");
    cluster.must(&["recover", "--data-dir", data_dir.to_str().unwrap(), "--yes"]);

    cluster.iter_mut().for_each(Node::spawn);
    cluster.await_ready();
    assert_eq!(cluster[2].wire().sweep(&queue, 10), numbered(10));
    assert_eq!(cluster[1].wire().store("one-copy", &["new"]).sweep("one-copy", 1), ["new"]);
}
