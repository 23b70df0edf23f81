//! Any node answers for the whole cluster, and its changes reach the others.

use serde_json::json;

use crate::support::*;

#[test]
fn any_node_sees_limits_and_closes_the_clients_of_all() {
    let mut cluster = Cluster::start();
    cluster[0].add_user("u", "", EVERYTHING);
    let users: Vec<_> = cluster.iter().map(|node| node.as_user("u", "secret")).collect();
    let (mut first, mut second) = (users[1].wire(), users[2].wire());
    first.queue_with("q", &["a", "b"]).call(qos(1));
    first.call(consume("q", "far"));
    first.take_exactly(1);
    for node in cluster.iter() {
        let totals =
            node.api("overview?columns=object_totals.connections,object_totals.consumers,queue_totals.messages");
        assert_eq!(
            totals,
            json!({ "object_totals": { "connections": 2, "consumers": 1 }, "queue_totals": { "messages": 2 } })
        );
        assert_eq!(node.api("queues/%2f/q")["consumer_details"][0]["channel_details"]["node"], cluster[1].name());
        assert!(node.api("nodes").as_array().unwrap().iter().all(|each| each["mem_used"].as_u64() > Some(0)));
    }
    cluster[0].put("/api/user-limits/u/max-connections", &json!({ "value": 2 }));
    assert!(users[0].dial().refused_vhost().ends_with("user connection limit (2) is reached"));

    let name = second.name().replace(' ', "%20").replace('>', "%3E");
    assert_eq!(cluster[0].http("DELETE", &format!("/api/connections/{name}")).0, 204);
    assert_eq!(second.connection_error_code(), 320);
    cluster[2].http("DELETE", "/api/permissions/%2f/u");
    first.expect(BasicCancel { tag: "far", no_wait: true });
    cluster[0].http("DELETE", "/api/users/u");
    assert_eq!(first.connection_error_code(), 320);

    let critical = |node: &Node| node.http("GET", "/api/health/checks/node-is-quorum-critical");
    assert_eq!(critical(&cluster[0]).0, 200);
    cluster[2].stop();
    wait_until("the other two are needed", || critical(&cluster[0]).1["queues"][0]["name"] == "q");
    assert_eq!(cluster[0].api("nodes?columns=running&sort=running")[0], json!({ "running": false }));
}

#[test]
fn a_publish_to_a_queue_whose_node_is_down_is_answered_as_an_outage() {
    let mut cluster = Cluster::start();
    cluster[2].wire().call(declare("one-copy").durable().arguments(&queue_type("classic")));
    cluster[2].kill();
    assert!(holds_within(2 * PATIENCE, || cluster[0].log().contains("has not answered")));
    let message = json!({ "routing_key": "one-copy", "payload": "", "payload_encoding": "string", "properties": {} });
    wait_until("it is refused", || cluster[0].post("/api/exchanges/%2f/amq.default/publish", &message).0 == 503);
}
