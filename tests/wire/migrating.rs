//! `leveret migrate`. Another Leveret stands in for RabbitMQ, whose API it has.

use std::process::{Command, Stdio};

use leveret::message::Property::{Expiration, Priority, UserId};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

fn migrate(from: &Endpoint, to: &Endpoint, more: &[&str]) -> Command {
    let mut command = leveret();
    command.args(["migrate", "--json", "--from", &from.http_url(), "--to", &to.http_url()]).args(more);
    command
}

#[track_caller]
fn must(mut command: Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn definitions_and_messages_arrive_as_they_were() {
    let (from, to) = (Node::start(), Node::start());
    let (app, admin) = (from.add_user("app", "", EVERYTHING), to.add_user("admin", "administrator", ["", "", ""]));
    from.put("/api/users/admin", &json!({ "password": "older", "tags": "administrator" }));
    from.put("/api/policies/%2f/cap", &json!({ "pattern": "^jobs$", "definition": { "max-length": 50 } }));
    let mut wire = app.wire();
    wire.call(declare("jobs").durable().arguments(&table().int("x-max-priority", 5).finish()));
    wire.call(bind("jobs", "amq.topic", "#"));
    let properties = [property(UserId, "app"), property(Priority, [4]), property(Expiration, "600000")];
    for (properties, body) in properties.iter().zip(["first", "urgent", "last"]) {
        wire.send_content(publish("amq.topic", "job.new"), properties, body);
    }
    wire.await_depth("jobs", 3);
    wire.call(declare("log").durable().arguments(&stream().finish()));
    wire.store("log", &numbered(3));

    let planned = must(migrate(&from, &admin, &["--dry-run"]));
    assert_eq!([&planned["messages"], &planned["definitions"]["queues"]], [6, 2]);
    assert_eq!(to.api("queues"), json!([]));

    let counts = must(migrate(&from, &admin, &[]));
    let expected = json!([
        { "vhost": "/", "queue": "jobs", "moved": 3, "rabbitmq": 0, "leveret": 3 },
        { "vhost": "/", "queue": "log", "moved": 3, "rabbitmq": 3, "leveret": 3 },
    ]);
    assert_eq!(counts["queues"], expected);
    assert_eq!(to.api("queues/%2f/jobs")["policy"], "cap");
    let mut moved = to.as_user("app", "secret").wire();
    for (place, body) in [(1, "urgent"), (0, "first"), (2, "last")] {
        let message = moved.call(get("jobs").no_ack());
        assert!(matches!(message.method(), BasicGetOk { exchange: b"amq.topic", routing_key: b"job.new", .. }));
        assert_eq!((message.text(), &message.properties), (body.into(), &properties[place]));
    }

    // A second run takes up the stream where the first left it.
    wire.store("log", &["3"]);
    assert_eq!(must(migrate(&from, &to.as_user("admin", "older"), &[]))["moved"], 1);
    assert_eq!(to.reader("log", 10, crate::support::from("first")).entries(4), entries(0..4));
}

#[test]
fn a_message_expires_in_its_new_queue() {
    let (from, to) = (Node::start(), Node::start());
    from.wire().queue_with("q", &["brief"]);
    to.put("/api/operator-policies/%2f/ttl", &json!({ "pattern": "q", "definition": { "message-ttl": 100 } }));
    assert_eq!(must(migrate(&from, &to, &["--keep-classic"]))["moved"], 1);
    to.wire().await_depth("q", 0);
    assert_eq!(to.api("definitions")["queues"][0]["one_copy"], true);
}

#[test]
fn what_does_not_carry_over_is_named_and_stops_the_run_unless_it_is_waived() {
    let (from, to) = (Node::start(), Node::start());
    let mut wire = from.wire();
    wire.queue_with("q", &["moved"]).call(declare("brief").auto_delete());
    wire.enqueue("brief", &["kept"]).call(declare_exchange("x", "fanout").durable());
    to.wire().call(declare_exchange("x", "topic").durable());
    for options in [&["--dry-run"][..], &[]] {
        let output = migrate(&from, &to, options).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !output.status.success() && said.contains("exchanges[0] 'x'") && said.contains("auto-delete"),
            "{said}"
        );
    }
    assert_eq!(to.api("queues"), json!([]));
    assert_eq!(must(migrate(&from, &to, &["--skip-unsupported"]))["moved"], 1);
    assert_eq!(wire.counts("brief"), (1, 0));
}

#[test]
fn an_interrupted_run_goes_on_in_order_and_following_takes_new_queues() {
    let (from, to) = (Node::start(), Node::start());
    let (mut wire, bodies) = (from.wire(), numbered(20_000));
    wire.queue_with("q", &[]).store("q", &bodies);
    let follow = || migrate(&from, &to, &["--follow", "600"]).stdout(Stdio::null()).spawn().unwrap();
    let depth =
        |queue| to.http("GET", &format!("/api/queues/%2f/{queue}")).1["messages"].as_u64().unwrap_or(0) as usize;
    let interrupt = |mut run: std::process::Child| {
        kill_process(Pid::from_child(&run), Signal::INT).unwrap();
        assert_eq!(run.wait().unwrap().code(), Some(1));
    };
    let first = follow();
    wait_until("some have moved", || depth("q") > 0);
    interrupt(first);
    assert_eq!(wire.counts("q").0 + depth("q"), bodies.len());

    let second = follow();
    settles_at(bodies.len(), || depth("q"));
    wire.call(declare("later").durable());
    wire.store("later", &["new"]);
    settles_at(1, || depth("later"));
    wire.call(bind("later", "amq.direct", "key"));
    settles_at(2, || to.api("queues/%2f/later/bindings").as_array().unwrap().len());
    interrupt(second);
    assert_eq!(must(migrate(&from, &to, &["--follow", "0"]))["left"], 0);
    assert!(to.wire().sweep("q", bodies.len()) == bodies);
}
