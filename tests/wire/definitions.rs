//! Exporting and importing definitions.

use serde_json::{Value, json};

use crate::command_line::complaint;
use crate::support::*;

/// With the oddities of RabbitMQ 3's and 4's exports.
fn from_rabbitmq() -> Value {
    json!({
        "rabbit_version": "3.13.7", "product_name": "RabbitMQ",
        "users": [
            { "name": "app", "password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR",
              "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": "management,monitoring", "limits": { "max-channels": 9 } },
            { "name": "CN=device", "password_hash": "", "hashing_algorithm": null, "tags": [], "limits": [] },
        ],
        "vhosts": [{ "name": "shop", "limits": [], "metadata": { "description": "d", "tags": ["t"], "default_queue_type": "undefined" } }],
        "permissions": [{ "user": "app", "vhost": "shop", "configure": "", "write": ".*", "read": ".*" }],
        "topic_permissions": [
            { "user": "app", "vhost": "shop", "exchange": "events", "write": "^order", "read": "" },
            { "user": "app", "vhost": "shop", "exchange": "", "write": ".*", "read": ".*" },
        ],
        "parameters": [
            { "vhost": "shop", "component": "vhost-limits", "name": "limits", "value": { "max-queues": 50 } },
            { "vhost": "shop", "component": "operator_policy", "name": "cap",
              "value": { "pattern": "", "definition": { "max-length": 7, "ha-mode": "all" }, "priority": 0, "apply-to": "queues" } },
        ],
        "global_parameters": [{ "name": "cluster_name", "value": "prod" }, { "name": "internal_cluster_id", "value": "x" }],
        "policies": [
            { "vhost": "shop", "name": "ha", "pattern": "^old", "apply-to": "all", "priority": 1, "definition": { "ha-mode": "all" } },
            { "vhost": "shop", "name": "ttl", "pattern": "", "apply-to": "queues", "priority": 0,
              "definition": { "ha-mode": "exactly", "ha-params": 2, "message-ttl": 60000, "queue-master-locator": "min-masters" } },
        ],
        "queues": [
            { "name": "orders", "vhost": "shop", "durable": true, "auto_delete": false, "arguments": { "x-queue-type": "classic" } },
            { "name": "old", "vhost": "shop", "durable": true, "auto_delete": false, "type": "classic", "arguments": [] },
            { "name": "amq.gen-abc", "vhost": "shop", "durable": false, "auto_delete": true, "arguments": {} },
            { "name": "safe", "vhost": "shop", "durable": true, "auto_delete": false, "type": "quorum", "arguments": {} },
        ],
        "exchanges": [
            { "name": "events", "vhost": "shop", "type": "topic", "durable": true, "auto_delete": false, "internal": false, "arguments": {} },
            { "name": "amq.rabbitmq.log", "vhost": "shop", "type": "topic", "durable": true, "internal": true, "arguments": {} },
        ],
        "bindings": [
            { "source": "events", "vhost": "shop", "destination": "orders", "destination_type": "queue", "routing_key": "order.#", "arguments": {} },
            { "source": "amq.fanout", "vhost": "shop", "destination": "events", "destination_type": "exchange", "routing_key": "", "arguments": {} },
        ],
    })
}

#[test]
fn an_export_of_rabbitmq_comes_in_working_and_replicated() {
    let node = Node::start();
    for _ in 0..2 {
        assert_eq!(node.post("/api/definitions", &from_rabbitmq()), (204, Value::Null));
    }
    let app = node.as_user("app", "test12").in_vhost("shop").connect();
    assert_eq!(app.publish("events", "order.new", "one").drain("orders"), ["one"]);
    let queue = |name: &str| node.api(&format!("queues/shop/{name}"));
    let expected = json!({ "max-length": 7, "message-ttl": 60000, "queue-master-locator": "min-masters" });
    assert_eq!(queue("orders")["effective_policy_definition"], expected);
    assert_eq!(
        [&queue("old")["policy"], &queue("safe")["type"], &node.api("overview")["cluster_name"]],
        ["ha", "quorum", "prod"]
    );
    assert!(!node.api("definitions").to_string().contains("one_copy"));
}

#[test]
fn an_export_imports_to_the_same_definitions() {
    let (mut first, second) = (Node::start(), Node::start());
    first.post("/api/definitions", &from_rabbitmq());
    first.add_user("slow", "", EVERYTHING);
    let mut wire = first.wire();
    wire.call(declare("single").durable().arguments(&queue_type("classic")));
    wire.call(declare("private").exclusive());
    wire.call(bind("private", "amq.topic", "#"));
    let exported = first.api("definitions");
    assert!(exported.to_string().contains("one_copy") && !exported.to_string().contains("private"));
    assert_eq!(second.post("/api/definitions", &exported).0, 204);
    assert_eq!(second.api("definitions"), exported);
    second.as_user("slow", "secret").wire();

    second.http("PUT", "/api/vhosts/copy");
    let mut one = first.api("definitions/shop");
    assert_eq!(second.post("/api/definitions/copy", &one).0, 204);
    one["original_vhost_name"] = "copy".into();
    assert_eq!(second.api("definitions/copy"), one);
    first.restart(Node::kill);
    for section in ["users", "permissions", "topic_permissions", "parameters", "global_parameters"] {
        assert_eq!(first.api("definitions")[section], exported[section]);
    }
}

#[test]
fn a_fault_is_named_and_nothing_is_imported() {
    let node = Node::start();
    let before = node.api("definitions");
    let federation = json!({ "vhost": "shop", "component": "federation-upstream", "name": "up", "value": { "uri": "amqp://u:hunter2@h" } });
    for (pointer, value, reason) in [
        ("/bindings/1/destination", json!("none"), "bindings[1] 'amq.fanout': no exchange 'none'"),
        ("/queues/1/arguments", json!({ "x-message-ttl": -1 }), "queues[1] 'old': invalid arg 'x-message-ttl'"),
        ("/queues/1/vhost", json!("none"), "queues[1] 'old': vhost none not found"),
        ("/queues/1/vhost", Value::Null, "queues[1] 'old': it has no vhost"),
        ("/queues/1/durable", json!("maybe"), "queues[1].durable: expected true or false"),
        (
            "/queues/1",
            json!({ "name": "q", "vhost": "/", "argumnets": {} }),
            "unknown field \"argumnets\"; did you mean arguments?",
        ),
        ("/parameters/0", federation, "parameters[0] 'up': Leveret does not have the component 'federation-upstream'"),
        ("/policies/0/definition", json!({ "federation-upstream-set": "all" }), "policies[0] 'ha': Validation failed"),
        ("/exchanges/0/type", json!("x-other"), "exchanges[0] 'events': unknown exchange type 'x-other'"),
        ("/permissions/0/user", json!("none"), "permissions[0] 'none': vhost_or_user_not_found"),
        ("/permissions/0/read", json!("("), "permissions[0] 'app': read is not a valid regular expression"),
        (
            "/users/0/hashing_algorithm",
            json!("bcrypt"),
            "users[0] 'app': hashing_algorithm \"bcrypt\" is not supported",
        ),
        ("", json!({ "queus": [] }), "does not have the section \"queus\""),
        ("", json!([]), "an object"),
    ] {
        let mut document = from_rabbitmq();
        *document.pointer_mut(pointer).unwrap() = value;
        let (status, body) = node.post("/api/definitions", &document);
        let given = body["reason"].as_str().unwrap_or_default();
        assert!(status == 400 && given.contains(reason) && !given.contains("hunter2"), "{pointer}: {status} {body}");
    }
    assert_eq!(node.api("definitions"), before);
}

#[test]
fn a_file_is_imported_at_each_start_however_it_was_saved() {
    let (file, text) =
        (tempfile::NamedTempFile::new().unwrap(), format!("\u{feff}{:#}", from_rabbitmq()).replace('\n', "\r\n"));
    let node = || Node::new().setting("DEFINITIONS_FILE", file.path().to_str().unwrap());
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&file, bytes).unwrap();
        let mut node = node().started();
        node.as_user("app", "test12").in_vhost("shop").connect().publish("events", "order.new", "kept");
        node.restart(Node::stop);
        assert_eq!(node.as_user("app", "test12").in_vhost("shop").connect().drain("orders"), ["kept"]);
    }
    std::fs::write(&file, "{\n\"queues\": [,]}").unwrap();
    let line = complaint(node().setting("LOG_LEVEL", "error"));
    assert!(line.contains(file.path().to_str().unwrap()) && line.contains("line 2"), "{line}");
}

#[test]
fn a_queue_that_no_longer_matches_the_file_does_not_stop_the_next_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, from_rabbitmq().to_string()).unwrap();
    let mut node = Node::new().setting("DEFINITIONS_FILE", file.path().to_str().unwrap()).started();
    node.put("/api/permissions/shop/guest", &json!({ "configure": ".*", "write": "", "read": "" }));
    assert_eq!(node.send("PATCH", "/api/queues/shop/orders/arguments", &json!({ "x-max-length": 5 })).0, 200);
    node.http("DELETE", "/api/queues/shop/safe");
    node.restart(Node::stop);
    assert_eq!(node.api("queues/shop/orders")["arguments"]["x-max-length"], 5);
    assert_eq!(node.api("queues/shop/safe")["type"], "quorum");
    assert!(node.log().contains("queues[0] 'orders'"));
}
