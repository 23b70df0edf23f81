//! Alternate exchanges, and the exchange types that RabbitMQ has in plugins.

use lapin::BasicProperties;

use crate::support::*;

const QUEUES: [&str; 3] = ["a", "b", "c"];

/// Declares a durable exchange with string arguments.
fn exchange_with(wire: &mut Wire, name: &str, kind: &str, arguments: &[(&str, &str)]) {
    let arguments = arguments.iter().fold(table(), |all, (name, value)| all.string(name, value)).finish();
    wire.call(declare_exchange(name, kind).durable().arguments(&arguments));
}

fn hashing(endpoint: &Endpoint, kind: &str, arguments: &[(&str, &str)]) -> Client {
    exchange_with(&mut endpoint.wire(), "hash", kind, arguments);
    let client = endpoint.connect();
    QUEUES.iter().for_each(|queue| _ = client.bind(queue, "hash", "5"));
    client
}

/// Publishes 60 numbered messages, and returns what each queue got. Each message must arrive once.
#[track_caller]
fn spread(client: &Client, address: impl Fn(&str) -> (String, BasicProperties)) -> [Vec<String>; 3] {
    for body in numbered(60) {
        let (key, properties) = address(&body);
        client.publish_with("hash", &key, &body, properties);
    }
    let shares = QUEUES.map(|queue| client.drain(queue));
    let mut all = shares.concat();
    all.sort_by_key(|body| body.parse::<usize>().unwrap());
    assert_eq!(all, numbered(60));
    shares
}

fn by_key(body: &str) -> (String, BasicProperties) {
    (body.into(), BasicProperties::default())
}

#[test]
fn a_message_follows_alternate_exchanges_until_a_binding_matches() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    exchange_with(&mut wire, "first", "direct", &[("alternate-exchange", "second")]);
    exchange_with(&mut wire, "second", "topic", &[("alternate-exchange", "amq.fanout")]);
    let client = broker.connect();
    client.bind("a", "first", "one").bind("b", "second", "*").bind("c", "amq.fanout", "");
    ["one", "two", "th.ree"].iter().for_each(|key| _ = client.publish("first", key, key));
    assert_eq!(QUEUES.map(|queue| client.drain(queue)), [["one"], ["two"], ["th.ree"]]);
}

#[test]
fn a_message_is_returned_from_a_cycle_a_missing_alternate_or_a_dead_end() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for (name, alternate) in [("ping", "pong"), ("pong", "ping"), ("lost", "missing"), ("bound", "amq.fanout")] {
        exchange_with(&mut wire, name, "fanout", &[("alternate-exchange", alternate)]);
    }
    broker.connect().bind("a", "amq.fanout", "").bind_exchange("lost", "bound", "");
    for exchange in ["ping", "lost", "bound"] {
        let returned = wire.send_content(publish(exchange, "").mandatory(), TRANSIENT, exchange).reply();
        assert!(matches!(returned.method(), BasicReturn { code: 312, .. }) && returned.text() == exchange);
    }
}

#[test]
fn wrong_exchange_arguments_and_weights_are_refused() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let mut refusal = |kind, arguments: leveret::message::TableBuilder| {
        wire.refusal(declare_exchange("x", kind).arguments(&arguments.finish()))
            .replace("406 PRECONDITION_FAILED - ", "")
    };
    let error = refusal("direct", table().int("alternate-exchange", 1));
    assert_eq!(error, "invalid type 'long' for arg 'alternate-exchange' in exchange 'x' in vhost '/'");
    let error = refusal("x-consistent-hash", table().string("hash-header", "h").string("hash-property", "message_id"));
    assert_eq!(error, "hash-header and hash-property are mutually exclusive");
    assert_eq!(refusal("x-consistent-hash", table().string("hash-property", "type")), "Unsupported property: type");
    assert!(!wire.has_exchange("x"));
    hashing(&broker, "x-consistent-hash", &[]);
    for (weight, why) in [("0", "greater than 0"), ("-1", "greater than 0"), ("1.5", "an integer: <<\"1.5\">>")] {
        let expected = format!("406 PRECONDITION_FAILED - The binding key must be {why}");
        assert_eq!(wire.refusal(bind("a", "hash", weight)), expected);
    }
}

#[test]
fn weights_are_bounded() {
    let node = Node::start();
    hashing(&node, "x-consistent-hash", &[]).bind("a", "hash", "1000000");
    assert!(node.wire().refusal(bind("a", "hash", "1000001")).ends_with("must not exceed 1000000"));
}

#[test]
fn hashed_keys_keep_their_queues_across_a_restart() {
    for kind in ["x-consistent-hash", "x-modulus-hash"] {
        let mut node = Node::start();
        let before = spread(&hashing(&node, kind, &[]), by_key);
        assert!(before.iter().all(|share| !share.is_empty()));
        node.restart(Node::stop);
        assert_eq!(spread(&node.connect(), by_key), before);
    }
}

#[test]
fn an_unbound_queue_leaves_its_keys_to_the_others() {
    let node = Node::start();
    let client = hashing(&node, "x-consistent-hash", &[]);
    let [a, _, c] = spread(&client, by_key);
    client.unbind("b", "hash", "5", fields([]));
    let after = spread(&client, by_key);
    assert!(after[1].is_empty() && a.iter().all(|key| after[0].contains(key)));
    assert!(c.iter().all(|key| after[2].contains(key)));
}

#[test]
fn a_header_or_a_property_is_hashed_in_place_of_the_key() {
    type Carrier = fn(&str) -> BasicProperties;
    let cases: [(_, Carrier); 4] = [
        (("hash-header", "user"), |body| headers([("user", string(body))])),
        (("hash-property", "message_id"), |body| BasicProperties::default().with_message_id(body.into())),
        (("hash-property", "correlation_id"), |body| BasicProperties::default().with_correlation_id(body.into())),
        (("hash-property", "timestamp"), |body| BasicProperties::default().with_timestamp(body.parse().unwrap())),
    ];
    for (argument, properties) in cases {
        let broker = Broker::start();
        let client = hashing(&broker, "x-consistent-hash", &[argument]);
        let shares = spread(&client, |body| ("same".into(), properties(body)));
        assert!(shares.iter().all(|share| !share.is_empty()), "{argument:?}");
        assert_eq!(spread(&client, |body| (body.into(), properties(body))), shares);
        assert!(spread(&client, by_key).contains(&numbered(60)));
    }
}

#[test]
fn a_random_exchange_draws_anew_for_each_message_of_a_batch() {
    let node = Node::start();
    hashing(&node, "x-random", &[]);
    let mut wire = node.wire();
    let one = [method_frame(1, publish("hash", "same")), header_frame(1, TRANSIENT, 0)].concat();
    wire.write(&one.repeat(300));
    settles_at(300, || QUEUES.iter().map(|queue| wire.counts(queue).0).sum());
    assert!(QUEUES.iter().all(|queue| wire.counts(queue).0 > 40));
}

#[test]
fn a_delayed_exchange_routes_as_the_type_that_it_names() {
    let node = Node::start();
    let mut wire = node.wire();
    for kind in ["nope", "x-delayed-message"] {
        let arguments = table().string("x-delayed-type", kind).finish();
        let error = wire.refusal(declare_exchange("later", "x-delayed-message").arguments(&arguments));
        assert!(error.starts_with("406") && error.contains("'x-delayed-type'"), "{error}");
    }
    exchange_with(&mut wire, "later", "x-delayed-message", &[("x-delayed-type", "topic")]);
    let client = node.connect();
    client.bind("a", "later", "*.b").publish("later", "a.b", "matches").publish("later", "a.c", "does not");
    assert_eq!(client.drain("a"), ["matches"]);
}
