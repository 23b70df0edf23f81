//! Policies and operator policies: their API, what they match, and what they do.

use serde_json::{Value, json};

use crate::support::*;

fn policy(pattern: &str, apply_to: &str, priority: i64, definition: Value) -> Value {
    json!({"pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition})
}

#[track_caller]
fn set(endpoint: &Endpoint, kind: &str, name: &str, pattern: &str, definition: Value) {
    let (status, answer) = endpoint.put(&endpoint.path_of(kind, name), &policy(pattern, "all", 0, definition));
    assert!(matches!(status, 201 | 204), "{answer}");
}

fn field(endpoint: &Endpoint, queue: &str, name: &str) -> Value {
    endpoint.http("GET", &endpoint.path_of("queues", queue)).1[name].clone()
}

#[test]
fn a_policy_is_added_replaced_listed_and_deleted() {
    let broker = Broker::start();
    for kind in ["policies", "operator-policies"] {
        let (path, mut body) = (broker.path_of(kind, "p"), policy("^a", "queues", -2, json!({"max-length": 2})));
        assert_eq!(broker.put(&path, &json!({"pattern": "", "definition": {"expires": 1}})).0, 201);
        let shown = broker.http("GET", &path).1;
        assert_eq!((&shown["apply-to"], &shown["priority"]), (&json!("all"), &json!(0)));
        assert_eq!(broker.put(&path, &body).0, 204);
        (body["name"], body["vhost"]) = (json!("p"), json!(broker.vhost));
        assert_eq!(broker.http("GET", &path), (200, body.clone()));
        assert_eq!(broker.http("GET", path.trim_end_matches("/p")).1, json!([body]));
        assert!(broker.http("GET", &format!("/api/{kind}")).1.as_array().unwrap().contains(&body));
        assert_eq!(["DELETE", "DELETE", "GET"].map(|method| broker.http(method, &path).0), [204, 404, 404]);
        assert_eq!(broker.put(&broker.in_vhost("missing").path_of(kind, "p"), &body).0, 404);
    }
}

#[test]
fn a_wrong_policy_is_refused_with_its_reason() {
    let broker = Broker::start();
    let defining = |definition| policy("", "all", 0, definition);
    for (kind, body, reason) in [
        ("policies", defining(json!({})), "no policy provided"),
        ("policies", defining(json!({"ha-mode": "all"})), r#"[{<<"ha-mode">>,<<"all">>}] are not recognised"#),
        ("policies", defining(json!({"max-length": -1})), "-1 is not a valid maximum length"),
        ("policies", defining(json!({"message-ttl": "5"})), r#"<<"5">> is not a valid message TTL"#),
        ("policies", defining(json!({"expires": 0})), "0 is not a valid queue expiry"),
        ("policies", defining(json!({"alternate-exchange": 1.5})), "1.5 is not a valid alternate exchange name"),
        ("policies", policy("(", "all", 0, json!({"expires": 1})), "pattern should be regular expression"),
        ("policies", policy("", "some", 0, json!({"expires": 1})), "apply-to 'some' unrecognised"),
        ("policies", json!({"pattern": ""}), "definition"),
        ("operator-policies", defining(json!({"dead-letter-exchange": "x"})), "are not recognised policy settings"),
    ] {
        let (status, answer) = broker.put(&broker.path_of(kind, "p"), &body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(reason), "{body}: {answer}");
        assert_eq!(broker.http("GET", &broker.path_of(kind, "p")).0, 404);
    }
}

#[test]
fn of_the_policies_that_match_the_highest_priority_applies() {
    let broker = Broker::start();
    let (mut wire, limit) = (broker.wire(), || json!({"max-length": 9}));
    wire.queue_with("early", &[]).queue_with("other", &[]);
    for (name, body) in [
        ("low", policy("^(?!other)", "queues", -1, limit())),
        ("high", policy("arl", "classic_queues", 1, limit())),
        ("exchanges", policy("", "exchanges", 9, limit())),
        ("quorum-only", policy("", "all", 5, json!({"delivery-limit": 3}))),
    ] {
        assert_eq!(broker.put(&broker.path_of("policies", name), &body).0, 201);
    }
    wire.queue_with("late", &[]).call(declare("quorum").durable().arguments(&queue_type("quorum")));
    let applied = || ["early", "late", "other", "quorum"].map(|queue| field(&broker, queue, "policy"));
    settles_at([json!("high"), json!("low"), Value::Null, json!("quorum-only")], applied);
    broker.http("DELETE", &broker.path_of("policies", "quorum-only"));
    set(&broker, "policies", "high", "^o", limit());
    settles_at([json!("low"), json!("low"), json!("high"), json!("low")], applied);
}

#[test]
fn an_operator_policy_lowers_limits_and_never_raises_them() {
    let broker = Broker::start();
    broker.wire().queue_with("q", &[]);
    let asked =
        json!({"max-length": 5, "message-ttl": 9000, "overflow": "reject-publish", "dead-letter-exchange": "x"});
    set(&broker, "policies", "p", "q", asked);
    set(&broker, "operator-policies", "o", "q", json!({"max-length": 7, "message-ttl": 8000, "overflow": "drop-head"}));
    let expected = json!({"max-length": 5, "message-ttl": 8000, "overflow": "drop-head", "dead-letter-exchange": "x"});
    settles_at(expected, || field(&broker, "q", "effective_policy_definition"));
    assert_eq!(field(&broker, "q", "operator_policy"), "o");
}

#[test]
fn a_limit_trims_a_live_queue_outlasts_a_restart_and_ends_with_its_policy() {
    let mut node = Node::start();
    node.wire().queue_with("q", &["a", "b", "c"]).queue_with("dead", &[]);
    set(
        &node,
        "policies",
        "p",
        "^q$",
        json!({"max-length": 2, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"}),
    );
    node.wire().await_depth("dead", 1);
    node.restart(Node::stop);
    let mut wire = node.wire();
    assert_eq!(wire.enqueue("q", &["d"]).drain("dead", 2).concat().replace(" again", ""), "ab");
    node.http("DELETE", &node.path_of("policies", "p"));
    wait_until("the limit is gone", || wire.enqueue("q", &["more"]).counts("q").0 > 2);
}

#[test]
fn the_lower_limit_holds_and_a_declared_dead_letter_exchange_wins() {
    let broker = Broker::start();
    let definition = json!({"max-length": 2, "dead-letter-exchange": "amq.fanout", "dead-letter-routing-key": "own"});
    set(&broker, "policies", "p", "^(tight|loose)$", definition);
    broker.connect().queue("own").bind("given", "amq.fanout", "");
    let mut wire = broker.wire();
    wire.call(declare("tight").durable().arguments(&table().int("x-max-length", 1).finish()));
    let loose = table().int("x-max-length", 9).string("x-dead-letter-exchange", "").finish();
    wire.call(declare("loose").durable().arguments(&loose));
    wire.enqueue("tight", &["a", "b", "c"]).enqueue("loose", &["x", "y", "z"]);
    assert_eq!([wire.drain("given", 2), wire.drain("own", 1)].concat(), ["a", "b", "x"]);
    wire.call(declare("loose").durable().arguments(&loose));
    assert!(wire.refusal(declare("loose").durable()).contains("inequivalent arg"));
}

#[test]
fn a_key_of_quorum_queues_works_on_classic_queues_that_a_policy_names() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]);
    let definition = json!({"delivery-limit": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    node.put(&node.path_of("policies", "p"), &policy("^q$", "classic_queues", 0, definition));
    wire.queue_with("q", &["poison"]).hold("q", 1).send(reject(1).requeue());
    assert_eq!(wire.drain("dead", 1), ["poison"]);
}

#[test]
fn an_idle_queue_expires_by_policy_while_it_is_watched() {
    let node = Node::start();
    node.wire().queue_with("q", &[]);
    set(&node, "policies", "p", "q", json!({"expires": 500}));
    settles_at(404, || node.http("GET", &node.path_of("queues", "q")).0);
}

#[test]
fn a_policy_gives_a_bound_exchange_an_alternate_unless_it_has_its_own() {
    let mut node = Node::start();
    node.wire().call(
        declare_exchange("own", "direct")
            .durable()
            .arguments(&table().string("alternate-exchange", "nowhere").finish()),
    );
    node.connect().exchange("early", "direct").bind("known", "early", "k").bind("rest", "amq.fanout", "");
    set(&node, "policies", "p", "^(own|early|late)$", json!({"alternate-exchange": "amq.fanout"}));
    node.restart(Node::kill);
    let client = node.connect();
    client.exchange("early", "direct").exchange("late", "direct");
    let outcome = || {
        ["own", "early", "late"].iter().for_each(|exchange| _ = client.publish(exchange, "", exchange));
        assert_eq!(client.publish("early", "k", "bound").drain("known"), ["bound"]);
        client.drain("rest")
    };
    assert_eq!(outcome(), ["early", "late"]);
    node.http("DELETE", &node.path_of("policies", "p"));
    assert_eq!(outcome(), NOTHING);
}

#[test]
fn policies_go_with_their_vhost() {
    let mut node = Node::start();
    let vhost = node.scratch_vhost();
    set(&vhost, "policies", "p", "", json!({"max-length": 1}));
    node.http("DELETE", &vhost.path());
    node.restart(Node::kill);
    node.http("PUT", &vhost.path());
    assert_eq!(node.http("GET", "/api/policies").1, json!([]));
}

#[test]
fn the_command_line_sets_lists_and_deletes_policies() {
    let node = Node::start();
    let run = |arguments: &[&str]| {
        let output = leveret().arg("policies").args(arguments).args(["--url", &node.http_url()]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    };
    run(&["set", "cap", "^a", r#"{"max-length": 5}"#, "--priority", "-1", "--apply-to", "queues"]).unwrap();
    run(&["set", "guard", "", r#"{"expires": 9}"#, "--operator"]).unwrap();
    assert_eq!(run(&["list"]).unwrap(), "cap\t^a\tqueues\t-1\t{\"max-length\":5}\n");
    assert_eq!(run(&["list", "--operator"]).unwrap(), "guard\t\tall\t0\t{\"expires\":9}\n");
    let error = run(&["set", "cap", "", r#"{"max-lenght": 5}"#]).unwrap_err();
    assert!(error.contains("max-lenght") && error.lines().count() == 1, "{error}");
    assert!(run(&["delete", "cap", "--vhost", "missing"]).is_err());
    run(&["delete", "cap"]).unwrap();
    assert_eq!(run(&["list"]).unwrap(), "");
}
