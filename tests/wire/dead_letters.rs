//! Dead letters: their history, and that none is lost or doubled on the way.

use leveret::message::{Field, TableBuilder};
use serde_json::json;

use crate::support::*;

fn to_exchange(exchange: &str) -> TableBuilder {
    table().string("x-dead-letter-exchange", exchange)
}

#[test]
fn the_history_counts_each_queue_and_reason_with_the_latest_first() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("work", dead_letters_to("wait"))
        .declare_with("wait", dead_letters_to("work").int("x-message-ttl", 1));
    wire.enqueue("work", &["job"]).discard_next("work").discard_next("work");
    let letter = wire.next_from("work");
    assert_eq!(letter.deaths(), ["wait expired 2", "work rejected 2"]);
    let summary = ["first-death-queue", "first-death-reason", "last-death-queue", "last-death-reason"];
    let summary = summary.map(|name| letter.headers().get(format!("x-{name}")).unwrap().to_string());
    assert_eq!(summary, ["work", "rejected", "wait", "expired"]);

    // A history that a client publishes is not continued.
    wire.send_content(publish("", "wait"), &letter.properties, "again");
    assert_eq!(wire.next_from("work").deaths(), ["wait expired 1"]);
}

#[test]
fn a_dead_letter_follows_its_copies_unless_it_gets_a_new_key() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.call(declare_exchange("dlx", "direct").internal());
    wire.declare_with("kept", to_exchange("dlx"));
    wire.declare_with("replaced", to_exchange("dlx").string("x-dead-letter-routing-key", "new"));
    for (queue, key) in [("by key", "kept"), ("by copy", "copy"), ("by new key", "new")] {
        wire.queue_with(queue, &[]).call(bind(queue, "dlx", key));
    }
    for queue in ["replaced", "kept"] {
        wire.send_content(publish("", queue), &with_headers(table().array("CC", [Field::string(b"copy")])), queue);
        wire.discard_next(queue);
    }
    let found = ["by key", "by new key", "by copy"].map(|queue| wire.drain(queue, 1));
    assert_eq!(found, [["kept"], ["replaced"], ["kept"]]);
}

#[test]
fn dead_letters_wait_in_order_for_their_exchange_also_through_a_crash() {
    let mut node = Node::start();
    let mut wire = node.wire();
    let arguments = to_exchange("late").string("x-dead-letter-strategy", "at-least-once");
    wire.declare_with("q", arguments).enqueue("q", &["a", "b", "c"]).discard_next("q").discard_next("q").reopen();
    assert_eq!(node.dead_letters("q", "held"), 2);
    wait_until("the log says so", || node.log().contains(r#"dead letters of queue "q" are held"#));
    node.restart(Node::kill);
    let mut wire = node.wire();
    wire.discard_next("q").queue_with("dead", &[]).call(declare_exchange("late", "fanout"));
    wire.call(bind("dead", "late", ""));
    assert_eq!(wire.drain("dead", 3), ["a", "b", "c"]);
    settles_at(json!(0), || node.dead_letters("q", "held"));
}

#[test]
fn a_policy_that_corrects_the_exchange_frees_the_held_letters() {
    let node = Node::start();
    let mut wire = node.wire();
    let send_to = |exchange| {
        node.put(
            &node.path_of("policies", "p"),
            &json!({"pattern": "^q$", "definition": {"dead-letter-exchange": exchange}}),
        )
    };
    wire.queue_with("q", &["a"]).queue_with("dead", &[]).call(bind("dead", "amq.fanout", ""));
    send_to("misspelt");
    wire.discard_next("q");
    settles_at(json!(1), || node.dead_letters("q", "held"));
    send_to("amq.fanout");
    assert_eq!(wire.drain("dead", 1), ["a"]);
}

#[test]
fn unroutable_and_cyclic_dead_letters_are_dropped_and_counted() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("lost", dead_letters_to("nowhere")).enqueue("lost", &["a"]).discard_next("lost");
    wire.declare_with("loop", dead_letters_to("loop").int("x-message-ttl", 1)).enqueue("loop", &["a", "b"]);
    settles_at(json!(1), || node.dead_letters("lost", "dropped"));
    settles_at(json!(2), || node.dead_letters("loop", "cyclic"));
    assert_eq!([wire.counts("lost"), wire.counts("loop")], [(0, 0); 2]);
    assert!(node.log().contains("routed nowhere") && node.log().contains("in a cycle"));
}

/// Two of three dead letters are then waiting for the queue "full".
fn overfill(broker: &Endpoint, kind: Kind) -> Wire {
    let mut wire = broker.wire();
    wire.declare_as(kind, "q", to_exchange("amq.fanout").int("x-max-length", 0));
    wire.declare_as(kind, "full", table().int("x-max-length", 1).string("x-overflow", "reject-publish"));
    wire.queue_with("free", &[]).call(bind("free", "amq.fanout", ""));
    wire.call(bind("full", "amq.fanout", ""));
    wire.enqueue("q", &["a", "b", "c"]).await_depth("free", 3);
    settles_at(json!(2), || broker.dead_letters("full", "waiting"));
    settles_at(json!(0), || broker.dead_letters("q", "held"));
    wire
}

#[test]
fn a_full_queue_gets_its_dead_letters_later_and_the_others_get_them_once() {
    for_each_kind(|broker, kind| {
        let mut wire = overfill(broker, kind);
        wire.call(purge("full"));
        assert_eq!([wire.drain("full", 1), wire.drain("full", 1)], [["b"], ["c"]]);
        assert_eq!(wire.drain("free", 3), ["a", "b", "c"]);
    });
}

#[test]
fn dead_letters_that_wait_for_room_survive_a_restart() {
    let mut node = Node::start();
    overfill(&node, Kind::Replicated);
    node.restart(Node::stop);
    let mut wire = node.wire();
    let letters = [(); 3].map(|()| wire.next_from("full"));
    assert_eq!(letters.each_ref().map(Received::text), ["a", "b", "c"]);
    assert_eq!(letters[2].deaths(), ["q maxlen 1"]);
}

#[test]
fn dead_letters_outlive_the_queue_that_they_died_in() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.queue_with("dead", &[]).declare_as(kind, "q", dead_letters_to("dead").int("x-max-length", 0));
        (0..100).for_each(|_| _ = wire.send_content(publish("", "q"), PERSISTENT, noise(64 * KIB)));
        wire.call(delete("q"));
        wire.await_depth("dead", 100);
    });
}

#[test]
fn no_rejected_message_is_lost_in_a_crash() {
    const COUNT: usize = 5000;
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).declare_with("q", dead_letters_to("dead")).call(consume("q", "c"));
    numbered(COUNT).iter().for_each(|body| _ = wire.send_content(publish("", "q"), PERSISTENT, body));
    (0..COUNT).for_each(|_| _ = wire.delivery());
    wire.send(nack(0).multiple()).reopen();
    node.restart(Node::kill);
    let mut wire = node.wire();
    assert_eq!(wire.counts("q"), (0, 0));
    wire.call(consume("dead", "c").no_ack());
    let mut missing = std::collections::BTreeSet::from_iter(numbered(COUNT));
    while !missing.is_empty() {
        missing.remove(&wire.delivery().text());
    }
}

#[test]
fn copies_stay_void_once_a_dead_letter_has_had_a_new_key() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("a", dead_letters_to("b")).declare_with("b", to_exchange("amq.direct"));
    wire.queue_with("c", &[]).call(bind("c", "amq.direct", "b"));
    wire.queue_with("copy", &[]).call(bind("copy", "amq.direct", "z"));
    wire.send_content(publish("", "a"), &with_headers(table().array("CC", [Field::string(b"z")])), "x");
    let letter = wire.discard_next("a").discard_next("b").next_from("c");
    let keys = |entry: Field| entry.as_table().unwrap().get("routing-keys").unwrap().as_array().unwrap().count();
    assert_eq!(Vec::from_iter(letter.headers().get("x-death").unwrap().as_array().unwrap().map(keys)), [1, 2]);
    assert_eq!(wire.counts("copy"), (0, 0));
}

#[test]
fn a_dead_letter_follows_its_blind_copies_and_never_shows_them() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.declare_with("q", to_exchange("amq.direct")).queue_with("dead", &[]).call(bind(
        "dead",
        "amq.direct",
        "secret",
    ));
    wire.send_content(publish("", "q"), &with_headers(table().array("BCC", [Field::string(b"secret")])), "x");
    let message = wire.next_unacknowledged("q");
    let letter = wire.send(reject(message.delivery_tag())).next_from("dead");
    assert_eq!(letter.deaths(), ["q rejected 1"]);
    for properties in [message.properties, letter.properties] {
        assert!(!String::from_utf8_lossy(&properties).contains("secret"));
    }
}

#[test]
fn a_backlog_of_held_letters_holds_up_no_other_and_keeps_its_order() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        let arguments = to_exchange("amq.direct").string("x-dead-letter-strategy", "at-least-once");
        wire.declare_as(kind, "q", arguments.int("x-max-length", 0)).call(bind("q", "amq.fanout", ""));
        wire.queue_with("open", &[]).queue_with("late", &[]).call(bind("open", "amq.direct", "open"));
        let bodies = Vec::from_iter((0..200).map(|number| format!("{number:<20000}")));
        for body in &bodies {
            wire.send_content(publish("amq.fanout", "late"), PERSISTENT, body);
            wire.send_content(publish("amq.fanout", "open"), PERSISTENT, body.trim());
        }
        assert_eq!(wire.drain("open", 200), numbered(200));
        settles_at(json!(200), || broker.dead_letters("q", "held"));
        wire.call(bind("late", "amq.direct", "late"));
        wire.send_content(publish("amq.fanout", "late"), PERSISTENT, "last");
        assert!(wire.drain("late", 201) == [&bodies[..], &["last".into()]].concat());
        assert_eq!(wire.counts("open"), (0, 0));
    });
}
