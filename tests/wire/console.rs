//! The web console's files, and the parts of the API that exist for it. console/tests has the tests in a browser.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_console_is_served_without_a_login_under_a_strict_policy() {
    let node = Node::start();
    let (status, head, page) = node.fetch_with_head("GET /", &["accept: */*"]);
    assert!(status == 200 && page.contains("<title>Leveret</title>"));
    assert!(head.contains("content-security-policy: default-src 'none';") && !head.contains("unsafe"), "{head}");

    let (_, head, _) = node.fetch_with_head("GET /console/main.js", &["accept: */*"]);
    assert!(head.contains("content-type: text/javascript"), "{head}");
    let tag = head.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap();
    assert_eq!(node.fetch("GET /console/main.js", &[&format!("if-none-match: {tag}")]), (304, String::new()));
    for path in ["missing.js", "views", "../eslint.config.js", "%2e%2e/eslint.config.js"] {
        assert_eq!(node.fetch(&format!("GET /console/{path}"), &["accept: */*"]).0, 404, "{path}");
    }
}

fn route(node: &Node, exchange: &str, key: &str, properties: &Value) -> (u16, Value) {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    let query = query.append_pair("routing_key", key).append_pair("properties", &properties.to_string()).finish();
    node.http("GET", &format!("/api/exchanges/%2f/{exchange}/route?{query}"))
}

#[test]
fn a_route_names_each_step_and_publishes_nothing() {
    let node = Node::start();
    node.put("/api/exchanges/%2f/shop", &json!({ "type": "topic", "arguments": { "alternate-exchange": "rest" } }));
    let client = node.connect();
    client.exchange("rest", "fanout").exchange("eu", "headers").queue("paid").queue("lost").queue("german");
    client.bind("paid", "shop", "*.paid").bind("lost", "rest", "").bind_exchange("eu", "shop", "eu.#");
    node.post("/api/bindings/%2f/e/eu/q/german", &json!({ "arguments": { "country": "de" } }));

    let step = |source, destination, kind, alternate| json!({ "source": source, "destination": destination, "destination_type": kind, "alternate": alternate });
    let steps = [step("shop", "rest", "exchange", true), step("rest", "lost", "queue", false)];
    assert_eq!(
        route(&node, "shop", "other", &json!({})).1,
        json!({ "queue_count": 1, "queues": ["lost"], "steps": steps })
    );
    let queues =
        |exchange, key, headers| route(&node, exchange, key, &json!({ "headers": headers })).1["queues"].take();
    assert_eq!(queues("shop", "eu.paid", json!({ "country": "de" })), json!(["german", "paid"]));
    assert_eq!(queues("shop", "eu.sent", json!({ "country": "fr" })), json!([]));
    assert_eq!(queues("amq.default", "paid", json!({ "CC": ["lost"] })), json!(["lost", "paid"]));
    assert_eq!(node.api("overview")["queue_totals"]["messages"], 0);

    assert_eq!(route(&node, "shop", &"k".repeat(256), &json!({})).0, 400);
    assert_eq!(route(&node, "shop", "k", &json!({ "headers": { "CC": 1 } })).0, 400);
    assert_eq!(route(&node, "missing", "k", &json!({})).0, 404);
}

#[test]
fn each_argument_in_effect_names_its_origin() {
    let node = Node::start();
    let arguments = json!({ "x-max-length": 100, "x-message-ttl": 5000, "x-overflow": "reject-publish" });
    node.put("/api/queues/%2f/q", &json!({ "durable": true, "arguments": arguments }));
    let policy = json!({ "max-length": 50, "message-ttl": 9000, "expires": 800_000, "dead-letter-exchange": "x" });
    node.put("/api/policies/%2f/p", &json!({ "pattern": "", "definition": policy }));
    node.put("/api/operator-policies/%2f/cap", &json!({ "pattern": "", "definition": { "expires": 700_000 } }));
    let row = |it: &Value| json!([it["name"], it["value"], it["origin"], it["policy"], it["declared"]]);
    assert_eq!(
        Value::from_iter(node.api("queues/%2f/q/arguments").as_array().unwrap().iter().map(row)),
        json!([
            ["x-dead-letter-exchange", "x", "policy", "p", null],
            ["x-expires", 700_000, "operator_policy", "cap", null],
            ["x-max-length", 50, "policy", "p", 100],
            ["x-message-ttl", 5000, "argument", null, 5000],
            ["x-overflow", "reject-publish", "argument", null, "reject-publish"],
        ])
    );
}

fn attention(user: &Endpoint, kind: &str) -> Value {
    user.api("attention").as_array().unwrap().iter().find(|each| each["kind"] == kind).cloned().unwrap_or_default()
}

#[test]
fn attention_counts_troubled_queues_and_names_the_worst_to_those_who_see_them() {
    let node = Node::new().setting("PASSWORD_HASHING", "sha256").started();
    assert_eq!(node.api("attention"), json!([]));
    let mut wire = node.wire();
    for size in 1..=6 {
        let queue = format!("q{size}");
        wire.declare_with(&queue, table().string("x-dead-letter-exchange", "missing").int("x-max-length", 0));
        wire.enqueue(&queue, &vec!["m"; size]);
    }
    let worst = [6, 5, 4, 3, 2].map(|size| json!({ "vhost": "/", "name": format!("q{size}"), "messages": size }));
    settles_at(json!({ "kind": "dead_letters_held", "count": 6, "queues": worst }), || {
        attention(&node, "dead_letters_held")
    });

    wire.queue_with("idle", &[]);
    wait_until("the queue is seen to grow", || {
        wire.enqueue("idle", &["m"]);
        attention(&node, "growing_without_consumer")["queues"][0]["name"] == "idle"
    });
    wire.call(qos(1));
    wire.call(consume("idle", "c"));
    assert_eq!(attention(&node, "growing_without_consumer"), Value::Null);

    node.http("PUT", "/api/vhosts/elsewhere");
    assert_eq!(node.in_vhost("elsewhere").add_user("out", "monitoring", EVERYTHING).api("attention"), json!([]));
}

#[test]
fn only_a_monitor_hears_of_an_alarm() {
    let node = Node::new().setting("DISK_FREE_LIMIT", "1000PB").started();
    settles_at(json!([{ "kind": "disk_alarm", "node": node.name() }]), || node.api("attention"));
    assert_eq!(node.add_user("plain", "management", EVERYTHING).api("attention"), json!([]));
}

#[test]
fn any_node_names_the_holders_of_claims_and_a_node_that_is_down() {
    let mut cluster = Cluster::start();
    let (mut first, mut second) = (cluster[1].wire(), cluster[2].wire());
    first.declare_with("jobs", table().bool("x-single-active-consumer", true)).call(consume("jobs", "one"));
    second.call(consume("jobs", "two"));
    second.call(declare("lock").exclusive());
    first.queue_with("solo", &[]).call(consume("solo", "only").exclusive());
    let row = |it: &Value| json!([it["kind"], it["queue"], it["node"], it["connection"], it["consumer_tag"]]);
    let expected = json!([
        ["single_active_consumer", "jobs", cluster[1].name(), first.name(), "one"],
        ["exclusive_queue", "lock", cluster[2].name(), second.name(), null],
        ["exclusive_consumer", "solo", cluster[1].name(), first.name(), "only"],
    ]);
    settles_at(expected, || Value::from_iter(cluster[0].api("claims").as_array().unwrap().iter().map(row)));

    second.declare_as(Kind::OneCopy, "local", table());
    cluster[2].kill();
    settles_at(json!(cluster[2].name()), || attention(&cluster[0], "node_down")["node"].take());
    settles_at(json!("local"), || attention(&cluster[0], "queues_down")["queues"][0]["name"].take());
    wait_until("shards lack a replica", || attention(&cluster[0], "shards_short")["count"].as_u64() > Some(0));
}
