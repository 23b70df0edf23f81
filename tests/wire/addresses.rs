//! FluxMQ's `$queue/` addresses.

use serde_json::json;

use crate::support::*;

#[test]
fn the_first_publish_makes_a_durable_queue_that_consumers_share() {
    let mut node = Node::start();
    let publishers = [(); 4].map(|()| node.wire());
    std::thread::scope(|scope| {
        publishers
            .into_iter()
            .for_each(|mut wire| _ = scope.spawn(move || _ = wire.store("$queue/jobs/new", &["job"])));
    });
    node.restart(Node::kill);
    let mut wire = node.wire();
    wire.call(declare("jobs").durable());
    assert_eq!((wire.counts("jobs").0, wire.has_queue("$queue/jobs/new")), (4, false));
    let got = wire.call(get("$queue/jobs").no_ack());
    assert!(matches!(got.method(), BasicGetOk { routing_key: b"$queue/jobs/new", messages: 3, .. }));
    let mut workers = ["$queue/jobs", "jobs"].map(|name| node.reader(name, 1, table()));
    assert_eq!(workers.each_mut().map(|worker| worker.delivery().offset()), [1, 2]);
    assert_eq!(wire.counts("jobs"), (1, 2));
    wire.call(purge("jobs"));
    assert!(matches!(wire.send(get("jobs")).reply().method(), BasicGetEmpty { .. }));
}

#[test]
fn a_filter_picks_keys_and_makes_a_group_of_its_own() {
    let node = Node::start();
    let mut readers =
        ["eu/#", "+/de", "#"].map(|filter| node.reader(&format!("$queue/orders/{filter}"), 0, group("g")));
    let mut wire = node.wire();
    for key in ["eu", "eu/de", "us/de", "us"] {
        wire.send_content(publish("", &format!("$queue/orders/{key}")), PERSISTENT, key);
    }
    wire.call(bind("orders", "amq.direct", "eu/fr"));
    wire.send_content(publish("amq.direct", "eu/fr"), PERSISTENT, "bound");
    assert_eq!(readers[0].take_exactly(3), ["eu", "eu/de", "bound"]);
    assert_eq!(readers[1].take_exactly(2), ["eu/de", "us/de"]);
    assert_eq!(readers[2].take_exactly(5).len(), 5);
    assert_eq!(node.groups("orders")["groups"][1]["id"], "g@+/de");
    assert_eq!([wire.commit("orders", "g", 1), wire.commit("orders", "g@#", 1)], [false, true]);
}

#[test]
fn a_message_is_removed_once_it_was_for_some_group_and_every_group_is_past_it() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("w", stream().string("x-keep-acknowledged", "1s"));
    let [mut quick, mut slow] = ["quick", "slow"].map(|name| node.reader("$queue/w/eu", 0, group(name)));
    for key in ["eu", "eu", "us"] {
        wire.store(&format!("$queue/w/{key}"), &[key]);
    }
    let first = || node.groups("w")["first_offset"].clone();
    assert_eq!([quick.take_exactly(2), slow.take_exactly(2)], [["eu"; 2]; 2]);
    quick.send(ack(2).multiple());
    slow.send(ack(1));
    settles_at(json!(1), first);
    slow.send(ack(2));
    settles_at(json!(2), first);
    let mut late = node.reader("$queue/w/us", 0, table());
    assert_eq!(late.take_exactly(1), ["us"]);
    late.send(ack(1));
    settles_at(json!(3), first);
}

#[test]
fn an_address_reaches_a_declared_queue_and_a_queue_of_that_very_name_wins() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("plain", &[]).queue_with("$queue/plain/literal", &["own"]);
    wire.store("$queue/plain/us", &["us"]).store("$queue/plain/eu", &["eu"]);
    assert_eq!(node.reader("$queue/plain/literal", 0, table()).take_exactly(1), ["own"]);
    let mut picky = node.reader("$queue/plain/eu", 0, table());
    assert_eq!(picky.take_exactly(1), ["eu"]);
    assert_eq!(wire.drain("plain", 1), ["us"]);
    let refusal = wire.refusal(consume("$queue/plain", "c").arguments(&group("g").finish()));
    assert!(refusal.starts_with("406") && refusal.contains("x-consumer-group"), "{refusal}");

    let message = json!({"routing_key": "$queue/posted/x", "payload": "hello"});
    assert_eq!(node.post("/api/exchanges/%2f/amq.default/publish", &message).1, json!({"routed": true}));
    assert_eq!(wire.drain("posted", 1), ["hello"]);
}

#[test]
fn a_use_that_is_refused_makes_no_queue() {
    let node = Node::start();
    let mut wire = node.wire();
    for key in ["$queue/", "$queue/q/$ack/x", "$queue/q/$ack"] {
        assert!(wire.send_content(publish("", key), PERSISTENT, "").channel_error().starts_with("406"), "{key}");
    }
    assert!(wire.send_content(publish("", "$queue/q/$commit"), PERSISTENT, "").channel_error().starts_with("404"));
    assert!(wire.refusal(consume("$queue/q/#/x", "c")).contains("invalid filter"));
    assert!(wire.refusal(consume("$queue/q", "c").arguments(&from("soon").finish())).starts_with("406"));
    assert!(wire.refusal(get("$queue/q/eu")).contains("only a consumer can have a filter"));
    assert!(wire.refusal(consume("$queue/amq.q", "c")).starts_with("403"));

    let mut user = node.add_user("user", "", ["^$", ".*", ".*"]).wire();
    let refused = "403 ACCESS_REFUSED - configure access to queue 'q' in vhost '/' refused for user 'user'";
    assert_eq!(user.refusal(consume("$queue/q", "c")), refused);
    assert_eq!(user.send_content(publish("", "$queue/q"), PERSISTENT, "").channel_error(), refused);
    let mut blind = node.add_user("blind", "", [".*", ".*", "^\\$queue"]).wire();
    assert!(blind.refusal(consume("$queue/q", "c")).contains("read access to queue 'q'"));
    assert!(!wire.has_queue("q"));

    wire.call(consume("$queue/q", "c"));
    user.store("$queue/q", &["allowed now"]);
    assert_eq!(wire.take_exactly(1), ["allowed now"]);
    assert!(blind.send_content(publish("", "$queue/q/$commit"), PERSISTENT, "").channel_error().starts_with("403"));
}
