//! Permissions and limits, and how their changes reach open connections.

use leveret::message::Property;
use serde_json::json;

use crate::support::*;

#[test]
fn a_refusal_names_the_right_the_resource_and_the_user() {
    let broker = Broker::start();
    let mut wire = broker.add_user("narrow", "", ["^mine", "^mine", "^mine"]).wire();
    wire.call(declare("mine.q").durable());
    let refused = |what: &str| format!("403 ACCESS_REFUSED - {what} in vhost '/' refused for user 'narrow'");
    assert_eq!(wire.refusal(declare("yours")), refused("configure access to queue 'yours'"));
    assert_eq!(wire.refusal(consume("missing", "")), refused("read access to queue 'missing'"));
    wire.send_content(publish("", "mine.q"), &[0, 0], "");
    assert_eq!(wire.channel_error(), refused("write access to exchange 'amq.default'"));
}

#[test]
fn a_change_of_permissions_reaches_publishers_and_consumers_at_once() {
    let node = Node::start();
    let (mut publisher, mut consumer) = (node.add_user("u", "", EVERYTHING).wire(), node.as_user("u", "secret").wire());
    publisher.queue_with("kept", &[]).queue_with("lost", &["held"]);
    consumer.call(consume("kept", "stays"));
    consumer.call(consume("lost", "goes"));
    let held = consumer.delivery().delivery_tag();
    node.put(&node.path_of("permissions", "u"), &json!({ "configure": "", "write": "", "read": "^kept$" }));
    consumer.expect(BasicCancel { tag: "goes", no_wait: true });
    assert!(publisher.send_content(publish("", "kept"), &[0, 0], "").channel_error().starts_with("403"));
    node.wire().enqueue("lost", &["private"]).enqueue("kept", &["open"]);
    assert_eq!(consumer.send(ack(held)).take_exactly(1), ["open"]);
    assert_eq!(node.wire().counts("lost"), (1, 0));
}

#[test]
fn deleting_a_user_closes_its_connections_and_takes_its_permissions() {
    let node = Node::start();
    let (mut wire, mut other) = (node.add_user("u", "", EVERYTHING).wire(), node.wire());
    assert_eq!(node.http("DELETE", "/api/users/u").0, 204);
    assert_eq!(wire.connection_error(), "320 CONNECTION_FORCED - user 'u' is deleted");
    other.sync();
    node.put("/api/users/u", &json!({ "password": "secret", "tags": "" }));
    assert!(node.as_user("u", "secret").dial().refused_vhost().starts_with("530"));
}

#[test]
fn topic_permissions_cover_every_key_of_a_publish_and_of_a_binding() {
    let broker = Broker::start();
    let mut wire = broker.add_user("a.b", "", EVERYTHING).wire();
    let rights = json!({ "exchange": "amq.topic", "write": "^{username}$", "read": "^news" });
    assert_eq!(broker.put(&broker.path_of("topic-permissions", "a.b"), &rights).0, 201);
    wire.queue_with("q", &[]).call(bind("q", "amq.topic", "news.#"));
    assert!(wire.refusal(bind("q", "amq.topic", "#")).contains("read access to topic '#' in exchange 'amq.topic'"));
    wire.send_content(publish("amq.topic", "a.b"), &[0, 0], "")
        .send_content(publish("amq.direct", "any"), &[0, 0], "")
        .sync();
    for header in ["CC", "BCC"] {
        let copy = with_headers(table().array(header, [leveret::message::Field::string(b"news")]));
        assert!(wire.send_content(publish("amq.topic", "a.b"), &copy, "").channel_error().contains("topic 'news'"));
    }
    wire.send_content(publish("amq.topic", "a.b"), &[0, 0], "").send_content(
        publish("amq.topic", "other"),
        &[0, 0],
        "",
    );
    assert!(wire.channel_error().contains("write access to topic 'other'"));
}

#[test]
fn only_an_impersonator_may_publish_as_another_user() {
    let node = Node::start();
    let (claim, message) = (property(Property::UserId, "guest"), publish("", "q"));
    node.add_user("i", "impersonator", EVERYTHING).wire().send_content(message, &claim, "").sync();
    let mut administrator = node.add_user("a", "administrator", EVERYTHING).wire();
    assert!(administrator.send_content(message, &claim, "").channel_error().starts_with("406"));
}

#[test]
fn limits_refuse_what_is_over_them_and_free_their_room_again() {
    let node = Node::start();
    let (user, limit) = (node.add_user("u", "", EVERYTHING), |path: &str, value: i64| {
        assert_eq!(node.put(&format!("/api/{path}"), &json!({ "value": value })).0, 204);
    });
    limit("user-limits/u/max-connections", 1);
    limit("user-limits/u/max-channels", 2);
    limit("vhost-limits/%2f/max-connections", 2);
    limit("vhost-limits/%2f/max-queues", 1);
    let (mut wire, _other) = (user.wire(), node.wire());
    assert!(node.dial().refused_vhost().ends_with("refused for user 'guest': connection limit (2) is reached"));
    limit("vhost-limits/%2f/max-connections", -1);
    assert!(user.dial().refused_vhost().ends_with("user connection limit (1) is reached"));
    wire.queue_with("one", &[]).queue_with("one", &[]);
    assert!(wire.refusal(declare("two")).ends_with("queue limit in vhost '/' (1) is reached"));
    wire.open_channel(2).call(CLOSE_CHANNEL);
    assert!(wire.open_channel(3).on(4).send(OPEN_CHANNEL).connection_error().ends_with("user limit of (2)"));
    drop(wire);
    wait_until("the connection is gone", || node.api("connections/username/u") == json!([]));
    user.wire().open_channel(2);
    assert_eq!(node.put("/api/user-limits/u/max-queues", &json!({ "value": 1 })).0, 400);
}

#[test]
fn no_way_of_declaring_sends_dead_letters_to_a_forbidden_exchange() {
    let node = Node::start();
    node.wire().queue_with("private", &[]).call(bind("private", "amq.fanout", ""));
    let mut wire = node.add_user("u", "", ["^mine", "^amq.default$", "^mine"]).wire();
    let forbidden = |table: leveret::message::TableBuilder| table.string("x-dead-letter-exchange", "amq.fanout");
    wire.queue_with("mine.dead", &[]);
    wire.declare_with("mine", forbidden(dead_letters_to("mine.dead").int("x-max-length", 0))).enqueue("mine", &["a"]);
    wire.await_depth("mine.dead", 1);
    assert_eq!(node.wire().counts("private"), (0, 0));
    assert!(wire.refusal(declare("mine").arguments(&forbidden(table()).finish())).starts_with("403"));
}

#[test]
fn a_user_who_has_lost_its_vhost_learns_nothing_more_of_it() {
    let node = Node::start();
    let mut wire = node.add_user("u", "", EVERYTHING).wire();
    wire.queue_with("q", &[]);
    node.http("DELETE", &node.path_of("permissions", "u"));
    assert_eq!(wire.refusal(declare("q").passive()), "403 ACCESS_REFUSED - access to vhost '/' refused for user 'u'");
}
