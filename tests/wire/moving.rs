//! Redriving and moving messages, and changing a queue's arguments.

use leveret::message::Property;
use serde_json::{Value, json};

use crate::support::*;

fn change(broker: &Endpoint, queue: &str, changes: Value) -> (u16, Value) {
    broker.send("PATCH", &format!("{}/arguments", broker.path_of("queues", queue)), &changes)
}

#[test]
fn chosen_dead_letters_return_to_their_own_queue_as_they_first_came() {
    for_each_kind(|broker, kind| {
        let (mut wire, vhost) = (broker.wire(), &*broker.vhost);
        wire.declare_as(kind, "dead", table()).queue_with("bystander", &[]).call(bind("bystander", "amq.direct", "a"));
        for queue in ["a", "b"] {
            wire.declare_as(kind, queue, dead_letters_to("dead").bool("x-message-deduplication", true)).call(bind(
                queue,
                "amq.direct",
                queue,
            ));
        }
        for (number, queue) in (0..).zip(["a", "b", "a"]) {
            let keyed = with_headers(table().int("x-deduplication-header", number));
            wire.send_content(publish("amq.direct", queue), &keyed, number.to_string()).discard_next(queue);
            wire.await_depth("dead", number as usize + 1);
        }
        let (status, text) = broker.run(&["redrive", "dead", "1-2", "--vhost", vhost]);
        assert_eq!((status, &*text), (0, "moved 2 messages back to where they died\n"));
        let message = wire.call(get("a").no_ack());
        assert!(matches!(message.method(), BasicGetOk { exchange: b"amq.direct", routing_key: b"a", .. }));
        assert_eq!((message.text(), message.deaths()), ("2".into(), vec!["a rejected 1".into()]));
        assert_eq!([wire.drain("b", 1), wire.drain("dead", 1)], [["1"], ["0"]]);
        assert_eq!(wire.counts("bystander").0, 2);
        assert_eq!(broker.run(&["redrive", "dead", "1", "--vhost", vhost]).0, 1);
    });
}

#[test]
fn what_is_refused_or_has_no_origin_stays_in_its_place() {
    let node = Node::start();
    let mut wire = node.wire();
    let small = dead_letters_to("dead").int("x-max-length", 2).string("x-overflow", "reject-publish-dlx");
    wire.declare_with("small", small)
        .queue_with("dead", &[])
        .queue_with("q", &["held", "a", "b", "c", "d"])
        .hold("q", 1);
    let (status, text) = node.run(&["redrive", "q", "--all", "--json"]);
    assert!(status == 1 && text.contains("\"without_origin\": 4"), "{text}");
    let (status, text) = node.run(&["redrive", "q", "--all", "--to", "small"]);
    assert!(status == 1 && text.contains("moved 2") && text.contains("2 messages stay"), "{text}");
    assert_eq!([wire.drain("small", 2), wire.drain("q", 2)], [["a", "b"], ["c", "d"]]);
    assert_eq!(wire.counts("dead"), (0, 0));
    for body in [json!({"all": true}), json!({"to": "small"}), json!({"to": "missing", "all": true})] {
        assert_eq!(node.send("POST", "/api/queues/%2f/q/move", &body).0, 400, "{body}");
    }
}

#[test]
fn a_redrive_follows_only_a_history_that_the_broker_wrote() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).queue_with("parked", &[]).declare_with("q", dead_letters_to("dead"));
    wire.enqueue("q", &["real"]).discard_next("q");
    wire.await_depth("dead", 1);
    assert_eq!(node.run(&["redrive", "dead", "--all", "--to", "parked"]).0, 0);
    let death = table().string("queue", "q").finish();
    let history = with_headers(table().array("x-death", [leveret::message::Field::table(death.view())]));
    wire.send_content(publish("", "parked"), &history, "forged").await_depth("parked", 2);
    assert_eq!(node.run(&["redrive", "parked", "--all"]).0, 1);
    assert_eq!([wire.drain("q", 1), wire.drain("parked", 1)], [["real"], ["forged"]]);
}

#[test]
fn a_redrive_of_all_ends_although_the_messages_die_again() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).declare_with("q", dead_letters_to("dead").int("x-max-length", 0));
    wire.store("q", &numbered(12_000)).await_depth("dead", 12_000);
    assert_eq!(node.run(&["redrive", "dead", "--all"]), (0, "moved 12000 messages back to where they died\n".into()));
    assert!(wire.sweep("dead", 12_000) == numbered(12_000));
}

#[test]
fn a_move_between_other_nodes_keeps_the_order_and_outlives_the_death_of_all() {
    let mut cluster = Cluster::start();
    cluster.await_balance();
    let [from, to] = [1, 2].map(|node| cluster.queue_led_by(node, &format!("q{node}"), &table().finish()));
    cluster[0].wire().store(&from, &numbered(500));
    assert_eq!(cluster[0].run(&["redrive", &from, "--all", "--to", &to]).0, 0);
    cluster.iter_mut().for_each(Node::kill);
    cluster.iter_mut().for_each(Node::spawn);
    cluster.await_ready();
    let mut wire = cluster[0].wire();
    assert_eq!((wire.sweep(&to, 500), wire.counts(&from)), (numbered(500), (0, 0)));
}

#[test]
fn changed_arguments_act_at_once_and_survive_a_restart() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[])
        .declare_with("q", table().int("x-message-ttl", 600_000).int("mine", 1))
        .store("q", &numbered(5));
    let changes = json!({"x-max-length": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-ttl": null});
    let (status, arguments) = change(&node, "q", changes);
    assert_eq!((status, &arguments["mine"], arguments.get("x-message-ttl")), (200, &json!(1), None));
    assert_eq!(wire.drain("dead", 3), numbered(3));
    assert!(node.log().contains("/api/queues/%2f/q/arguments"), "the change is audited");
    node.restart(Node::kill);
    let mut wire = node.wire();
    wire.declare_with("q", dead_letters_to("dead").int("x-max-length", 2)).store("q", &["5"]);
    assert_eq!(payloads(&node.browse("q", "")), ["4", "5"]);
}

#[test]
fn a_queue_that_gains_priorities_keeps_its_bindings() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &["old"]).call(bind("q", "amq.fanout", ""));
    assert_eq!(change(&node, "q", json!({"x-max-priority": 5})).0, 200);
    wire.send_content(publish("amq.fanout", ""), &property(Property::Priority, [4]), "urgent");
    assert_eq!(wire.drain("q", 2), ["urgent", "old"]);
    wire.call(unbind("q", "amq.fanout", ""));
    assert_eq!(wire.send_content(publish("amq.fanout", ""), PERSISTENT, "unbound").counts("q"), (0, 0));
}

#[test]
fn a_wrong_or_impossible_change_is_refused_whole() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("q", &["a"]);
    let wrong = [
        ("x-message-ttl", json!(-1)),
        ("x-dead-letter-routing-key", json!("k")),
        ("x-queue-type", json!("quorum")),
        ("x-single-active-consumer", json!(true)),
    ];
    for (name, value) in wrong {
        let (status, answer) = change(&node, "q", json!({"x-max-length": 0, name: value}));
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(name), "{answer}");
    }
    assert_eq!(["one", "two"].map(|name| change(&node, "q", json!({ name: "x".repeat(100 * KIB) })).0), [200, 400]);
    assert_eq!(wire.drain("q", 1), ["a"]);
}
