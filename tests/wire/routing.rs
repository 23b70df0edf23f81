//! Which queues a message reaches.

use lapin::types::AMQPValue::{self, ByteArray, Double, FieldArray, LongLongInt, ShortShortInt, Void};

use crate::support::*;

fn keys<const N: usize>(keys: [&str; N]) -> AMQPValue {
    FieldArray(keys.map(string).to_vec().into())
}

#[test]
fn a_direct_exchange_matches_the_whole_key() {
    let broker = Broker::start();
    let client = broker.connect();
    let bindings = [("first", "k"), ("second", "k"), ("upper", "K"), ("wildcard", "#"), ("empty", "")];
    for (queue, key) in bindings {
        client.bind(queue, "amq.direct", key);
    }
    client.publish("amq.direct", "k", "a");
    assert_eq!(bindings.map(|(queue, _)| client.drain(queue).len()), [1, 1, 0, 0, 0]);
}

#[test]
fn a_queue_gets_one_copy_however_many_bindings_match() {
    let broker = Broker::start();
    let client = broker.connect();
    client.bind("q", "amq.fanout", "a").bind("q", "amq.fanout", "b").publish("amq.fanout", "z", "fanout");
    client.bind("q", "amq.topic", "#").bind("q", "amq.topic", "*.b").publish("amq.topic", "a.b", "topic");
    assert_eq!(client.drain("q"), ["fanout", "topic"]);
}

#[test]
fn a_fanout_reaches_every_kind_of_queue_and_each_settles_its_own_copy() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let (classic, quorum) = (queue_type("classic"), queue_type("quorum"));
    let typed = [declare("c").durable().arguments(&classic), declare("q").durable().arguments(&quorum)];
    for method in [declare("d").durable(), declare("t"), declare("e").exclusive()].into_iter().chain(typed) {
        wire.call(method);
        wire.call(bind("", "amq.fanout", "k"));
    }
    broker.connect().publish("amq.fanout", "", "a").publish("amq.fanout", "", "b");
    for queue in ["d", "t", "e", "c", "q"] {
        assert_eq!(wire.drain(queue, 2), ["a", "b"], "{queue}");
    }
}

#[test]
fn topic_patterns_match_words_and_an_empty_word_counts() {
    let broker = Broker::start();
    let client = broker.connect();
    let all = ["", ".", "a", "a.", "a.b", "a..c", "a.b.c", "a.b.b.c", "ab", "*"];
    let cases: [(&str, &[&str]); 13] = [
        ("#", &all),
        ("#.#", &all),
        ("", &[""]),
        (".", &["."]),
        ("*", &["a", "ab", "*"]),
        ("*.*", &[".", "a.", "a.b"]),
        ("#.*", &all[1..]),
        ("a.#", &all[2..8]),
        ("a.*.c", &["a..c", "a.b.c"]),
        ("a.#.c", &["a..c", "a.b.c", "a.b.b.c"]),
        ("#.b.#", &["a.b", "a.b.c", "a.b.b.c"]),
        ("#.b.c", &["a.b.c", "a.b.b.c"]),
        ("a*", &[]),
    ];
    for (pattern, _) in cases {
        client.bind(&format!("q {pattern}"), "amq.topic", pattern);
    }
    for key in all {
        client.publish("amq.topic", key, key);
    }
    for (pattern, expected) in cases {
        assert_eq!(client.drain(&format!("q {pattern}")), expected, "{pattern}");
    }
}

#[test]
fn a_pattern_of_many_hashes_does_not_stall_routing() {
    let node = Node::start();
    let client = node.connect();
    let words = "a.".repeat(100);
    client.bind("q", "amq.topic", &format!("{}z", "#.a.".repeat(40)));
    client.publish("amq.topic", &format!("{words}y"), "no").publish("amq.topic", &format!("{words}z"), "yes");
    assert_eq!(client.drain("q"), ["yes"]);
}

#[test]
fn one_unbind_undoes_a_repeated_bind_and_spares_similar_bindings() {
    let broker = Broker::start();
    let client = broker.connect();
    client.bind("q", "amq.topic", "a.*").bind("q", "amq.topic", "a.*").bind("q", "amq.topic", "a.*.c");
    client.bind("other", "amq.topic", "a.*").unbind("q", "amq.topic", "a.*", fields([]));
    client.publish("amq.topic", "a.b", "short").publish("amq.topic", "a.b.c", "long");
    assert_eq!([client.drain("q"), client.drain("other")], [["long"], ["short"]]);
}

#[test]
fn bindings_that_differ_in_arguments_are_distinct_whatever_their_order() {
    let broker = Broker::start();
    let (mut wire, client) = (broker.wire(), broker.connect());
    let (ab, ba) = (table().int("a", 1).int("b", 2).finish(), table().int("b", 2).int("a", 1).finish());
    wire.queue_with("q", &[]).call(bind("q", "amq.direct", "k").arguments(&ab));
    wire.call(bind("q", "amq.direct", "k"));
    wire.call(unbind("q", "amq.direct", "k"));
    client.publish("amq.direct", "k", "bound");
    wire.call(unbind("q", "amq.direct", "k").arguments(&ba));
    assert_eq!(client.publish("amq.direct", "k", "unbound").drain("q"), ["bound"]);
}

#[test]
fn the_match_mode_says_which_headers_count_and_how_many_must_match() {
    let broker = Broker::start();
    let client = broker.connect();
    let [a, b, x] = ["a", "b", "x-c"].map(|name| move || (name, string("yes")));
    let modes = ["all", "any", "all-with-x", "any-with-x"];
    for mode in modes {
        client.bind_with(mode, "amq.headers", "", fields([("x-match", string(mode)), a(), b(), x()]));
    }
    client.bind_with("unstated", "amq.headers", "", fields([a(), b(), x()]));
    let messages = [("abx", headers([a(), b(), x()])), ("ab", headers([a(), b()])), ("x", headers([x()]))];
    for (body, headers) in messages.into_iter().chain([("a", headers([a(), ("b", string("no"))]))]) {
        client.publish_with("amq.headers", "", body, headers);
    }
    assert_eq!(modes.map(|queue| client.drain(queue).join(" ")), ["abx ab", "abx ab a", "abx", "abx ab x a"]);
    assert_eq!(client.drain("unstated"), ["abx", "ab"]);
}

#[test]
fn all_of_no_headers_always_matches_and_any_of_them_never() {
    let broker = Broker::start();
    let client = broker.connect();
    for mode in ["all", "any"] {
        client.bind_with(mode, "amq.headers", "", fields([("x-match", string(mode))]));
    }
    client.publish("amq.headers", "", "no headers");
    assert_eq!([client.drain("all").len(), client.drain("any").len()], [1, 0]);
}

#[test]
fn headers_match_by_value_and_a_void_binding_asks_only_for_presence() {
    let broker = Broker::start();
    let client = broker.connect();
    for (queue, value) in [("void", Void), ("integer", LongLongInt(1)), ("string", string("1"))] {
        client.bind_with(queue, "amq.headers", "", fields([("a", value)]));
    }
    let bytes = ByteArray(b"1"[..].into());
    for (body, value) in [("void", Void), ("byte", ShortShortInt(1)), ("float", Double(1.0)), ("bytes", bytes)] {
        client.publish_with("amq.headers", "", body, headers([("a", value)]));
    }
    client.publish_with("amq.headers", "", "absent", headers([("b", Void)]));
    assert_eq!(client.drain("void"), ["void", "byte", "float", "bytes"]);
    assert_eq!([client.drain("integer"), client.drain("string")], [["byte"], ["bytes"]]);
}

#[test]
fn each_exchange_of_a_chain_filters_and_the_message_names_the_first() {
    let broker = Broker::start();
    let client = broker.connect();
    client.exchange("back", "direct").bind_exchange("back", "amq.topic", "a.*");
    client.bind("q", "back", "a.b").bind("q", "back", "z");
    client.publish("amq.topic", "z", "no").publish("amq.topic", "a.c", "no").publish("amq.topic", "a.b", "yes");
    let delivery = client.get("q").unwrap();
    assert_eq!((text(&delivery).as_str(), delivery.exchange.as_str()), ("yes", "amq.topic"));
}

#[test]
fn cycles_and_diamonds_of_exchanges_deliver_once() {
    let broker = Broker::start();
    let client = broker.connect();
    client.exchange("a", "fanout").exchange("b", "fanout").bind("q", "a", "").bind("q", "b", "");
    client.bind_exchange("b", "a", "").bind_exchange("a", "b", "").bind_exchange("a", "a", "");
    assert_eq!(client.publish("a", "", "once").drain("q"), ["once"]);
}

#[test]
fn an_unbound_exchange_gets_nothing_more() {
    let broker = Broker::start();
    let client = broker.connect();
    client.exchange("back", "fanout").bind_exchange("back", "amq.fanout", "").bind("q", "back", "");
    client.publish("amq.fanout", "", "bound");
    broker.wire().call(unbind_exchange("back", "amq.fanout"));
    assert_eq!(client.publish("amq.fanout", "", "unbound").drain("q"), ["bound"]);
}

#[test]
fn cc_and_bcc_add_routing_keys_and_nobody_sees_bcc() {
    let broker = Broker::start();
    let client = broker.connect();
    client.queue("to").queue("cc").queue("bcc");
    client.publish_with("", "to", "a", headers([("CC", keys(["cc", "to"])), ("BCC", keys(["bcc", "missing"]))]));
    for queue in ["to", "cc", "bcc"] {
        let delivery = client.get(queue).unwrap();
        assert_eq!(delivery.routing_key.as_str(), "to");
        assert_eq!(delivery.properties.headers(), &Some(fields([("CC", keys(["cc", "to"]))])));
        assert_eq!(client.drain(queue), NOTHING);
    }
}

#[test]
fn cc_keys_match_topic_patterns_and_other_items_are_skipped() {
    let broker = Broker::start();
    let client = broker.connect();
    let cc = FieldArray(vec![ShortShortInt(1), string("a.b")].into());
    client.bind("q", "amq.topic", "a.*").publish_with("amq.topic", "z", "copy", headers([("CC", cc)]));
    assert_eq!(client.publish("amq.topic", "z", "no copy").drain("q"), ["copy"]);
}
