//! `/api/queues`.

use serde_json::json;

use crate::support::*;

#[test]
fn a_queue_is_declared_shown_and_deleted() {
    let broker = Broker::start();
    let path = broker.path_of("queues", "q");
    let arguments = json!({"x-max-priority": 3, "x-queue-type": "classic", "mine": {"list": [1.5, true, "text"]}});
    let body = json!({"durable": true, "arguments": arguments});
    assert_eq!([broker.put(&path, &body).0, broker.put(&path, &body).0], [201, 204]);
    let (status, answer) = broker.put(&path, &json!({"durable": true, "arguments": {"x-max-priority": 4}}));
    assert!(status == 400 && answer["reason"].as_str().unwrap().starts_with("inequivalent arg 'x-max-priority'"));
    broker.wire().call(declare("q").durable().arguments(&table().int("x-max-priority", 3).finish()));
    let shown = broker.http("GET", &path).1;
    let shown = json!(["name", "type", "durable", "auto_delete", "exclusive", "arguments"].map(|name| &shown[name]));
    assert_eq!(shown, json!(["q", "classic", true, false, false, arguments]));
    assert_eq!(["DELETE", "DELETE", "GET"].map(|method| broker.http(method, &path).0), [204, 404, 404]);
}

#[test]
fn queues_are_listed_by_name_with_their_counts_and_purged() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("b", &["1", "2", "3"]).hold("b", 1).queue_with("a", &[]).call(consume("a", "tag"));
    let listed = || {
        let list = broker.http("GET", broker.path_of("queues", "").trim_end_matches('/')).1;
        let columns = ["name", "messages", "messages_ready", "messages_unacknowledged", "consumers"];
        json!(Vec::from_iter(list.as_array().unwrap().iter().map(|queue| columns.map(|name| &queue[name]))))
    };
    settles_at(json!([["a", 0, 0, 0, 1], ["b", 3, 2, 1, 0]]), listed);
    for guarded in ["a?if-unused=true", "b?if-empty=true"] {
        assert_eq!(broker.http("DELETE", &broker.path_of("queues", guarded)).0, 400);
    }
    assert_eq!(broker.http("DELETE", &broker.path_of("queues", "b/contents")).0, 204);
    settles_at(json!([["a", 0, 0, 0, 1], ["b", 1, 0, 1, 0]]), listed);
}

#[test]
fn an_exclusive_queue_is_shown_but_left_alone() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.call(declare("mine").exclusive());
    assert_eq!(broker.http("GET", &broker.path_of("queues", "mine")).1["exclusive"], true);
    for path in ["mine", "mine/contents"] {
        assert_eq!(broker.http("DELETE", &broker.path_of("queues", path)).0, 400);
    }
    assert!(wire.has_queue("mine"));
}

#[test]
fn what_amqp_could_not_carry_is_refused() {
    let (node, long) = (Node::start(), "n".repeat(256));
    let deep = (0..70).fold(json!({}), |inner, _| json!({"t": inner}));
    for (name, arguments) in [(&*long, json!({})), ("a%0Ab", json!({})), ("q", json!({&long: 1})), ("q", deep)] {
        assert_eq!(node.put(&node.path_of("queues", name), &json!({"arguments": arguments})).0, 400);
    }
    assert_eq!(node.http("GET", "/api/queues").1, json!([]));
}
