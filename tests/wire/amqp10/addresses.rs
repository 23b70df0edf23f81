//! Where links and messages go, and who may send them there.

use serde_json::json;

use super::peer::*;
use crate::support::{Node, settles_at};

fn with(properties: Properties) -> AnyMessage {
    Message { properties: Some(properties), ..data("x") }
}

#[test]
fn every_form_of_target_reaches_its_queue() {
    let node = Node::start();
    let (client, mut peer) = (node.connect(), Peer::connect(&node));
    client.queue("a/b c").bind("a/b c", "amq.topic", "k/1");
    let targets = [
        ("/queues/a%2Fb%20c", "ignored"),
        ("/exchanges/amq.topic/k%2F1", "ignored"),
        ("/exchange/amq.topic/k%2F1", "ignored"),
        ("/exchange/amq.topic", "k/1"),
        ("/topic/k%2F1", "ignored"),
        ("/amq/queue/a%2Fb c", "ignored"),
        ("/queue/a%2Fb c", "ignored"),
        ("/queue", "a/b c"),
        ("a%2Fb c", "ignored"),
    ];
    for (address, subject) in targets {
        peer.attach(sender(0, address));
        assert_eq!(peer.publish(0, &with(Properties::builder().subject(subject).build())), "accepted", "{address}");
        peer.detach(0);
    }
    assert_eq!(client.drain("a/b c").len(), targets.len());
}

#[test]
fn a_link_without_a_target_takes_each_address_from_its_message() {
    let node = Node::start();
    let (client, mut peer) = (node.connect(), Peer::connect(&node));
    client.queue("q");
    peer.attach(sender(0, Target::default()));
    for to in ["/queues/q", "/queues/missing", "/exchanges/missing", "/nonsense/", "/queues/q"] {
        peer.post(0, &encoded(&with(Properties::builder().to(to).build())), false);
    }
    let outcomes = peer.post(0, &encoded(&data("x")), false).outcomes(6);
    assert_eq!(outcomes, ["accepted", "released", "not-found", "invalid-field", "accepted", "precondition-failed"]);
    assert_eq!(peer.post(0, &encoded(&data("x")), true).link_error(), "precondition-failed");
    assert_eq!(client.drain("q").len(), 2);
}

#[test]
fn a_refused_link_leaves_its_session_usable() {
    let node = Node::start();
    node.connect().queue("mine").queue("theirs");
    let mut peer = Peer::connect(&node.add_user("app", "", ["^$", "^amq.default$", "^mine"]));
    let browse = Source {
        distribution_mode: Some(fe2o3_amqp_types::messaging::DistributionMode::Copy),
        .."/queues/mine".into()
    };
    let filtered = Source::builder().address("/queues/mine").filter(
        [("f".into(), described("example:unknown", 1))].into_iter().collect::<fe2o3_amqp_types::messaging::FilterSet>(),
    );
    let refusals = [
        (receiver(0, "/queues/mine-missing"), "not-found"),
        (receiver(0, "/queues/theirs"), "unauthorized-access"),
        (receiver(0, "/queue/mine-new"), "unauthorized-access"),
        (receiver(0, browse), "not-implemented"),
        (receiver(0, filtered.build()), "not-implemented"),
        (sender(0, "/queues/missing"), "not-found"),
        (sender(0, "/exchanges/amq.topic"), "unauthorized-access"),
        (sender(0, "/exchanges/a/b/c"), "invalid-field"),
        (sender(0, &*format!("/queues/{}", "q".repeat(256))), "invalid-field"),
    ];
    for (attach, condition) in refusals {
        assert_eq!(peer.refusal(attach.clone()), condition, "{attach:?}");
    }
    peer.attach(sender(0, "/queues/mine"));
    assert_eq!(peer.publish(0, &data("x")), "accepted");
    let forged = with(Properties::builder().user_id(Binary::from(b"guest".to_vec())).build());
    assert_eq!(peer.publish(0, &forged), "precondition-failed");
}

#[test]
fn a_topic_source_has_a_queue_for_as_long_as_it_is_attached() {
    let node = Node::start();
    let mut peer = Peer::connect(&node);
    peer.attach(receiver(0, "/topic/a.*"));
    node.connect().publish("amq.topic", "b.1", "other").publish("amq.topic", "a.1", "mine");
    assert_eq!(texts(&peer.drain(0, 0, 5)), ["mine"]);
    peer.detach(0);
    settles_at(json!([]), || node.api("queues"));
}

#[test]
fn direct_reply_to_reaches_a_volatile_source_from_either_protocol() {
    let node = Node::start();
    let (mut asker, mut server) = (Peer::connect(&node), Peer::connect(&node));
    let source = Source::builder().dynamic(true).capabilities(vec![Symbol::from("rabbitmq:volatile-queue")]).build();
    let answer = asker.attach(Attach { snd_settle_mode: SenderSettleMode::Settled, ..receiver(0, source) });
    let address = answer.source.unwrap().address.unwrap();
    server.attach(sender(0, &*address));
    assert_eq!(server.publish(0, &data("one")), "accepted");
    node.connect().publish("", address.strip_prefix("/queues/").unwrap(), "two");
    assert_eq!(texts(&asker.drain(0, 0, 5)), ["one", "two"]);
}

#[test]
fn the_links_of_a_deleted_queue_are_detached() {
    let node = Node::start();
    node.connect().queue("q");
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/queues/q"));
    peer.attach(receiver(1, "/queues/q"));
    assert_eq!(node.http("DELETE", &node.path_of("queues", "q")).0, 204);
    assert_eq!(peer.link_error(), "resource-deleted");
    assert_eq!([peer.publish(0, &data("x")), peer.link_error()], ["released", "resource-deleted"]);
}
