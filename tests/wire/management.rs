//! The management API: lists, statistics, connections, bindings, publishing and getting.

use serde_json::{Value, json};

use crate::support::*;

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|each| each["name"].as_str().unwrap()).collect()
}

#[test]
fn lists_are_filtered_sorted_paged_and_cut_to_columns() {
    let node = Node::start();
    let mut wire = node.wire();
    for (name, depth) in [("b", 1), ("Ab", 3), ("a.c", 0), ("d", 2), ("abc", 0)] {
        wire.queue_with(name, &vec!["x"; depth]);
    }
    for (query, expected) in [
        ("", &["Ab", "a.c", "abc", "b", "d"][..]),
        ("name=aB", &["Ab", "abc"]),
        ("name=a.c", &["a.c"]),
        ("name=%5Ea.c&use_regex=true", &["a.c", "abc"]),
        ("sort=name&sort_reverse=true", &["d", "b", "abc", "a.c", "Ab"]),
        ("sort=messages", &["a.c", "abc", "b", "d", "Ab"]),
        ("sort=message_stats.publish_details.rate&sort_reverse=true&name=b", &["Ab", "b", "abc"]),
        ("sort=dead_letters.held", &["Ab", "a.c", "abc", "b", "d"]),
    ] {
        assert_eq!(names(&node.api(&format!("queues/%2f/?{query}"))), expected, "{query}");
    }
    let page = node.api("queues?page=2&page_size=2&name=a&sort=messages&columns=name,messages,arguments.x-queue-type");
    let items = json!([{ "name": "Ab", "messages": 3, "arguments": { "x-queue-type": "classic" } }]);
    let expected = json!({ "total_count": 5, "filtered_count": 3, "item_count": 1, "page": 2, "page_size": 2, "page_count": 2, "items": items });
    assert_eq!(page, expected);
    assert_eq!(names(&node.api("exchanges?page=2&page_size=2&name=amq")["items"]), ["amq.headers", "amq.match"]);
    assert_eq!(node.api("queues?page=1&name=none")["page_count"], 0);
    for query in ["page=0", "page=9", "page=x", "page=1&page_size=501", "page=1&name=(&use_regex=true"] {
        assert_eq!(node.http("GET", &format!("/api/queues?{query}")).0, 400, "{query}");
    }
}

#[test]
fn keda_and_nservicebus_find_what_they_read() {
    let node = Node::start();
    node.put("/api/queues/%2f/jobs", &json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
    node.connect().bind("other", "amq.topic", "k").publish("", "jobs", "x");
    let page = node.api("queues/%2F?page=1&use_regex=true&pagination=false&name=%5Ejobs&page_size=100");
    assert_eq!(page["page_count"], 1);
    for queue in [&page["items"][0], &node.api("queues/%2F/jobs")] {
        assert_eq!(["messages", "messages_ready", "messages_unacknowledged"].map(|name| &queue[name]), [1, 1, 0]);
        let rates = ["publish_details", "deliver_get_details"].map(|name| &queue["message_stats"][name]["rate"]);
        assert!(rates.iter().all(|rate| rate.is_number()), "{queue}");
    }

    let overview = node.api("overview");
    assert_eq!((&overview["rabbitmq_version"], &overview["disable_stats"]), (&json!("4.2.0"), &json!(false)));
    let flags = node.api("feature-flags");
    assert!(flags.as_array().unwrap().iter().any(|flag| flag["name"] == "stream_queue" && flag["state"] == "enabled"));
    let policy =
        json!({ "pattern": "^jobs$", "apply-to": "quorum_queues", "definition": { "delivery-limit": 100_000 } });
    assert_eq!(node.put("/api/policies/%2F/nsb.jobs.delivery-limit", &policy).0, 201);
    let queue = &node.api("queues/%2F/?page=1&page_size=100")["items"][0];
    assert_eq!((&queue["type"], &queue["policy"]), (&json!("quorum"), &json!("nsb.jobs.delivery-limit")));
    assert_eq!([&queue["delivery_limit"], &queue["effective_policy_definition"]["delivery-limit"]], [100_000; 2]);
    assert_eq!(node.api("queues/%2F/other/bindings")[1]["properties_key"], "k");
    assert_eq!(node.api("exchanges/%2F/amq.topic/bindings/destination"), json!([]));
}

#[test]
fn a_request_for_history_gets_the_present() {
    let node = Node::start();
    node.wire().queue_with("q", &["a", "b"]).sync();
    let queue = &node.api("queues?lengths_age=60&lengths_incr=5")[0];
    assert_eq!(queue["messages_ready_details"]["samples"][0]["sample"], 2);
    assert_eq!(queue["message_stats"]["publish_details"]["samples"][0]["sample"], 2);
}

#[test]
fn counters_follow_what_clients_do_and_outlive_them() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &["a", "b", "c"]).send_content(publish("", "nowhere"), &[0, 0], "");
    let first = wire.call(get("q")).delivery_tag();
    wire.send(nack(first).requeue()).call(get("q").no_ack());
    wire.call(consume("q", "c"));
    let last = [wire.delivery(), wire.delivery()][1].delivery_tag();
    wire.send(ack(last).multiple());
    wire.close();
    let totals =
        |stats: &Value, names: &str| names.split(' ').map(|name| stats[name].as_u64().unwrap()).collect::<Vec<_>>();
    for stats in [&node.api("overview")["message_stats"], &node.api("vhosts/%2f")["message_stats"]] {
        assert_eq!(
            totals(stats, "publish drop_unroutable get get_no_ack deliver deliver_get redeliver ack"),
            [4, 1, 1, 1, 2, 4, 1, 2]
        );
    }
    assert_eq!(totals(&node.api("queues/%2f/q")["message_stats"], "publish deliver_get redeliver"), [3, 4, 1]);
    let mut wire = node.wire();
    wait_until("a rate shows", || {
        wire.enqueue("q", &["d"; 10]);
        node.api("queues/%2f/q")["message_stats"]["publish_details"]["rate"].as_f64().unwrap() > 1.0
    });
}

#[test]
fn channels_and_consumers_show_their_state_until_they_end() {
    let node = Node::start();
    let (mut wire, single) = (node.wire(), table().bool("x-single-active-consumer", true).finish());
    wire.call(declare("q").arguments(&single));
    wire.enqueue("q", &["a", "b", "c"]).call(qos(2));
    for tag in ["first", "second"] {
        wire.call(consume("q", tag));
    }
    wire.take_exactly(2);
    wire.open_channel(2).call(confirm_select());
    let channels = node.api("channels?columns=number,confirm,prefetch_count,consumer_count,messages_unacknowledged");
    let channel = |number, confirm, count| json!({ "number": number, "confirm": confirm, "prefetch_count": count, "consumer_count": count, "messages_unacknowledged": count });
    assert_eq!(channels, json!([channel(1, false, 2), channel(2, true, 0)]));
    let consumers = || node.api("consumers?columns=consumer_tag,activity_status");
    let status = |tag, status| json!({ "consumer_tag": tag, "activity_status": status });
    assert_eq!(consumers(), json!([status("first", "single_active"), status("second", "waiting")]));
    assert_eq!(node.api("queues/%2f/q")["single_active_consumer_tag"], "first");
    wire.on(1).call(cancel("first"));
    assert_eq!(consumers(), json!([status("second", "single_active")]));
    wire.call(CLOSE_CHANNEL);
    assert_eq!((consumers(), node.api("connections?columns=channels")), (json!([]), json!([{ "channels": 1 }])));
    let login = format!("authorization: {}", node.basic_login());
    assert_eq!(node.fetch("DELETE /api/connections/username/guest", &[&login, "x-reason: maintenance"]).0, 204);
    assert_eq!(wire.connection_error(), "320 CONNECTION_FORCED - maintenance");
}

#[test]
fn bindings_that_differ_only_in_arguments_are_deleted_one_by_one() {
    let broker = Broker::start();
    broker.connect().queue("q");
    let between = broker.path_of("bindings", "e/amq.headers/q/q");
    for (key, arguments) in
        [("", json!({})), ("a.* /é~", json!({})), ("k", json!({ "a": 1 })), ("k", json!({ "a": 2 }))]
    {
        assert_eq!(broker.post(&between, &json!({ "routing_key": key, "arguments": arguments })).0, 201);
    }
    for left in (0..4).rev() {
        let key = broker.http("GET", &between).1[0]["properties_key"].as_str().unwrap().replace('%', "%25");
        assert_eq!([(); 2].map(|()| broker.http("DELETE", &format!("{between}/{key}")).0), [204, 404]);
        assert_eq!(broker.http("GET", &between).1.as_array().unwrap().len(), left);
    }
}

#[test]
fn a_message_keeps_its_properties_and_bytes_through_publish_and_get() {
    let node = Node::start();
    node.wire().declare_with(
        "q",
        table().int("x-max-length", 1).string("x-overflow", "reject-publish").int("x-delivery-limit", 1),
    );
    let properties = json!({ "content_type": "a/b", "headers": { "n": [1, { "k": true }] }, "priority": 3, "timestamp": 1u64 << 40, "app_id": "z" });
    let send = |properties: &Value| {
        let message =
            json!({ "routing_key": "q", "payload": "/wAB", "payload_encoding": "base64", "properties": properties });
        node.post("/api/exchanges/%2f/amq.default/publish", &message)
    };
    assert_eq!(send(&properties), (200, json!({ "routed": true })));
    for bad in [
        json!({}),
        json!({ "priority": 256 }),
        json!({ "colour": "red" }),
        json!({ "user_id": "other" }),
        json!({ "headers": 1 }),
    ] {
        assert_eq!(send(&bad).0, 400, "{bad}");
    }
    let take =
        |mode: &str| node.post("/api/queues/%2f/q/get", &json!({ "count": 9, "ackmode": mode, "encoding": "auto" })).1;
    for mode in ["ack_requeue_true", "reject_requeue_true", "ack_requeue_true", "ack_requeue_false"] {
        let got = take(mode);
        assert_eq!([&got[0]["payload"], &got[0]["properties"], &got[1]], [&json!("/wAB"), &properties, &Value::Null]);
    }
    assert_eq!((take("ack_requeue_false"), node.api("connections")), (json!([]), json!([])));
}

#[test]
fn a_vhosts_default_queue_type_and_its_protection_are_enforced() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.call(declare("older").durable());
    assert_eq!(node.put("/api/vhosts/%2f", &json!({ "default_queue_type": "quorum" })).0, 204);
    for queue in
        [declare("older").durable(), declare("newer").durable(), declare("newer").durable(), declare("passing")]
    {
        wire.call(queue);
    }
    let kinds: Vec<_> =
        ["older", "newer", "passing"].map(|name| node.api(&format!("queues/%2f/{name}"))["type"].take()).into();
    assert_eq!(kinds, ["classic", "quorum", "classic"]);
    let protection = "/api/vhosts/%2f/deletion/protection";
    let steps =
        [("POST", protection), ("DELETE", "/api/vhosts/%2f"), ("DELETE", protection), ("DELETE", "/api/vhosts/%2f")];
    assert_eq!(steps.map(|(method, path)| node.http(method, path).0), [204, 412, 204, 204]);
}

#[test]
fn low_disk_fails_the_health_checks_and_refuses_a_publish() {
    let node = Node::new().setting("DISK_FREE_LIMIT", "1000PB").started();
    for check in ["alarms", "local-alarms"] {
        let (status, body) = node.http("GET", &format!("/api/health/checks/{check}"));
        assert_eq!((status, &body["alarms"]), (503, &json!([{ "node": node.name(), "resource": "disk" }])));
    }
    assert_eq!(node.post("/api/exchanges/%2f/amq.topic/publish", &json!({ "routing_key": "", "payload": "" })).0, 503);
    assert_eq!(node.cli(&["status"], "").status.code(), Some(1));
}

#[test]
fn requests_that_would_cost_far_more_than_their_size_are_refused() {
    let node = Node::start();
    node.wire().queue_with(&"a".repeat(255), &[]).queue_with("q", &[]);
    let refusal = |(status, answer): (u16, Value)| format!("{status} {}", answer["reason"]);
    let backtracking = "/api/queues?use_regex=true&name=%5E((%3F%3Da)a%7Ca)*%5C1b";
    assert_eq!(refusal(node.http("GET", backtracking)), r#"400 "the regular expression in name takes too much work""#);
    let publish = |payload: &str, headers: Value| {
        let message = json!({ "routing_key": "q", "payload": payload, "properties": { "headers": headers } });
        node.post("/api/exchanges/%2f/amq.default/publish", &message)
    };
    assert!(refusal(publish("", json!({ "a": vec![json!({ "": 0 }); 30_000] }))).contains("at most 50000 values"));
    let large = r#"[{"\,"#.repeat(MIB / 2);
    assert_eq!(publish(&large, json!({})), (200, json!({ "routed": true })));
    assert!(node.wire().drain("q", 1) == [large]);
}
