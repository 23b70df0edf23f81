//! `x-message-deduplication`.

use std::time::Duration;

use leveret::message::TableBuilder;

use crate::support::*;

fn deduplicating(arguments: TableBuilder) -> TableBuilder {
    arguments.bool("x-message-deduplication", true)
}

/// Publishes each key as its own body.
fn send<'a>(wire: &'a mut Wire, keys: &[&str]) -> &'a mut Wire {
    for key in keys {
        wire.send_content(publish("", "q"), &with_headers(table().string("x-deduplication-header", key)), key);
    }
    wire
}

#[test]
fn a_duplicate_within_the_window_is_confirmed_and_stored_once() {
    for_each_kind(|broker, kind| {
        let mut wire = broker.wire();
        wire.declare_as(kind, "q", deduplicating(table().int("x-cache-size", 2))).call(confirm_select());
        send(&mut wire, &["a", "b", "a", "c", "b", "a"]).enqueue("q", &["no key", "no key"]).await_confirms(0, 8);
        assert_eq!(wire.drain("q", 6), ["a", "b", "c", "a", "no key", "no key"]);
    });
}

#[test]
fn keys_outlive_their_messages_and_a_crash() {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.declare_with("q", deduplicating(table()));
    assert_eq!(send(&mut wire, &["a"]).drain("q", 1), ["a"]);
    wire.reopen();
    node.restart(Node::kill);
    assert_eq!(send(&mut node.wire(), &["a", "b"]).call(get("q")).text(), "b");
}

#[test]
fn a_key_is_forgotten_after_its_time() {
    let node = Node::start();
    let mut wire = node.wire();
    send(wire.declare_with("q", deduplicating(table().int("x-cache-ttl", 20))), &["a"]).await_depth("q", 1);
    std::thread::sleep(Duration::from_millis(30));
    assert_eq!(send(&mut wire, &["a"]).drain("q", 2), ["a", "a"]);
}

#[test]
fn neither_a_retry_nor_a_refused_publish_is_a_duplicate() {
    let node = Node::start();
    let mut wire = node.wire();
    let arguments = dead_letters_to("q").int("x-max-length", 1).string("x-overflow", "reject-publish");
    send(wire.declare_with("q", deduplicating(arguments)), &["a", "b"]).discard_next("q");
    assert_eq!(wire.next_from("q").deaths(), ["q rejected 1"]);
    assert_eq!(send(&mut wire, &["a", "b"]).drain("q", 1), ["b"]);
}
