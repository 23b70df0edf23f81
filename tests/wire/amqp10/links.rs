//! Credit, windows and outcomes.

use serde_json::json;

use super::peer::*;
use crate::support::{KIB, Node, dead_letters_to, numbered, table};

fn receiving(node: &Node, bodies: &[&str]) -> Peer {
    node.wire().queue_with("q", bodies).sync();
    let mut peer = Peer::connect(node);
    peer.attach(receiver(0, "/queues/q"));
    peer
}

fn modified(failed: bool, undeliverable: bool, note: &str) -> DeliveryState {
    let message_annotations = Some([(Symbol::from("x-opt-note"), Value::from(note))].into_iter().collect());
    DeliveryState::Modified(Modified {
        delivery_failed: Some(failed),
        undeliverable_here: Some(undeliverable),
        message_annotations,
    })
}

#[test]
fn credit_counts_what_is_on_its_way_and_a_drain_voids_the_rest() {
    let node = Node::start();
    let mut peer = receiving(&node, &["0", "1", "2", "3", "4"]);
    peer.credit(0, 0, 2);
    assert_eq!(texts(&[peer.delivery(), peer.delivery()]), ["0", "1"]);
    // As if the client had not seen those two yet.
    assert_eq!(texts(&peer.drain(0, 0, 3)), ["2"]);
    assert_eq!(texts(&peer.drain(0, 3, 10)), ["3", "4"]);
    let mut wire = node.wire();
    assert_eq!(wire.enqueue("q", &["5"]).counts("q"), (1, 1));
    assert_eq!(peer.credit(0, 13, 1).delivery().text(), "5");
}

#[test]
fn nothing_follows_the_echo_that_stops_a_link() {
    let node = Node::start();
    let mut peer = receiving(&node, &[]);
    let stop = Flow { echo: true, ..peer.flow(0, 0, 0) };
    let echo = next!(peer.credit(0, 0, 100).send(stop), Flow);
    assert_eq!((echo.delivery_count, echo.link_credit, echo.drain), (Some(0), Some(0), false));
    assert_eq!(node.wire().enqueue("q", &["x"]).counts("q"), (1, 1));
}

#[test]
fn a_closed_session_window_holds_back_frames_and_pins_few_messages() {
    let (node, body) = (Node::start(), "x".repeat(100 * KIB));
    let mut wire = node.wire();
    wire.queue_with("q", &[&*body; 60]).sync();
    let mut peer = Peer::connect_with(&node, |open| open.max_frame_size = 65_536.into());
    peer.attach(receiver(0, "/queues/q"));
    peer.window = 3;
    peer.credit(0, 0, 60);
    assert_eq!([(); 3].map(|()| next!(peer, Transfer).more), [true, false, true]);
    peer.window = 0;
    let echo = Flow { echo: true, ..peer.session_flow() };
    assert_eq!(next!(peer.send(echo), Flow).next_outgoing_id, 3);
    assert!(wire.counts("q").0 >= 30);
    peer.window = 1000;
    peer.send(peer.session_flow()).delivery();
    assert!((2..60).all(|_| peer.delivery().text() == body));
}

#[test]
fn each_outcome_has_its_effect() {
    let node = Node::start();
    let mut wire = node.wire();
    wire.queue_with("dead", &[]).declare_with("q", dead_letters_to("dead").int("x-delivery-limit", 9));
    wire.enqueue("q", &["accepted", "released", "rejected", "failed", "undeliverable"]).sync();
    let mut peer = Peer::connect(&node);
    peer.attach(receiver(0, "/queues/q"));
    let states = [ACCEPTED, RELEASED, REJECTED, modified(true, false, "again"), modified(true, true, "hopeless")];
    for (delivery, state) in peer.drain(0, 0, 5).iter().zip(states) {
        peer.settle(delivery.id, delivery.id, state);
    }
    let again = peer.drain(0, 5, 5);
    assert_eq!(texts(&again), ["released", "failed"]);
    let headers = again.iter().map(|each| each.message().header.unwrap());
    assert_eq!(
        Vec::from_iter(headers.map(|header| (header.first_acquirer, header.delivery_count))),
        [(false, 0), (false, 1)]
    );
    assert_eq!(again[1].annotation("x-opt-note"), Some("again".into()));
    assert_eq!(wire.next_from("dead").text(), "rejected");
    assert_eq!(wire.next_from("dead").headers().get("x-opt-note").unwrap().as_str(), Some("hopeless"));

    peer.settle(again[0].id, again[0].id, modified(false, false, &"x".repeat(2 * KIB)));
    assert_eq!(peer.link_error(), "precondition-failed");
    assert_eq!(wire.counts("q"), (2, 0));

    let message_annotations = Some([("x-death".into(), Value::Null)].into_iter().collect());
    let forged = Modified { delivery_failed: None, undeliverable_here: Some(true), message_annotations };
    assert_eq!(peer.settle(0, 0, DeliveryState::Modified(forged)).connection_error(), "invalid-field");
}

#[test]
fn one_disposition_settles_the_deliveries_of_several_links() {
    let node = Node::start();
    let (mut peer, mut wire) = (receiving(&node, &["0", "1", "2"]), node.wire());
    wire.queue_with("r", &["3", "4", "5"]).sync();
    peer.attach(receiver(1, "/queues/r"));
    for (handle, count, credit) in [(0, 0, 2), (1, 0, 2), (0, 2, 1), (1, 2, 1)] {
        assert_eq!(peer.drain(handle, count, credit).len(), credit as usize);
    }
    // Unsettled, as a receiver in the second settle mode sends it.
    let state = Some(ACCEPTED);
    peer.send(Disposition { role: Role::Receiver, first: 1, last: Some(4), settled: false, state, batchable: false });
    assert!(next!(peer, Disposition).settled);
    assert_eq!(next!(peer.settle(6, u32::MAX, ACCEPTED).send(End { error: None }), End).error, None);
    assert_eq!([wire.drain("q", 1), wire.drain("r", 1)], [["0 again"], ["5 again"]]);
}

#[test]
fn settled_refused_and_unroutable_publishes_each_get_their_own_answer() {
    let node = Node::start();
    node.wire().declare_with("q", table().int("x-max-length", 3).string("x-overflow", "reject-publish"));
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/queue"));
    let to =
        |queue: &str| encoded(&Message { properties: Some(Properties::builder().subject(queue).build()), ..data("x") });
    peer.post(0, &to("q"), true).post(0, &to("nowhere"), true);
    ["q", "nowhere", "q", "q"].into_iter().for_each(|queue| _ = peer.post(0, &to(queue), false));
    assert_eq!(peer.outcomes(4), ["accepted", "released", "accepted", "resource-limit-exceeded"]);
}

#[test]
fn what_came_before_a_close_is_stored_when_that_is_answered() {
    let mut node = Node::start();
    node.connect().queue("q");
    let mut peer = Peer::connect(&node);
    peer.attach(Attach { snd_settle_mode: SenderSettleMode::Settled, ..sender(0, "/queues/q") });
    // The frames behind an attach wait for it.
    peer.send(sender(1, "/queue/new"));
    numbered(100).iter().for_each(|body| _ = peer.post(0, &encoded(&data(body)), true));
    next!(peer.send(Close { error: None }), Attach);
    next!(peer, Flow);
    assert_eq!(peer.connection_error(), "");
    node.restart(Node::kill);
    assert_eq!(node.connect().drain("q"), numbered(100));
}

#[test]
fn an_alarm_holds_up_a_publisher_but_not_the_consumer_in_its_session() {
    let mut node = Node::start();
    node.connect().queue("q").publish("", "q", "0").publish("", "q", "1");
    node.stop();
    let node = node.setting("DISK_FREE_LIMIT", "1000TiB").started();
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/queues/q"));
    peer.attach(receiver(1, "/queues/q"));
    peer.post(0, &encoded(&data("blocked")), false);
    assert_eq!(texts(&peer.drain(1, 0, 1)), ["0"]);
    assert_eq!(texts(&peer.settle(0, 0, RELEASED).drain(1, 1, 5)), ["0", "1"]);
}

#[test]
fn a_link_counts_as_a_channel_of_its_user() {
    let node = Node::start();
    assert_eq!(node.put("/api/user-limits/guest/max-channels", &json!({ "value": 1 })).0, 204);
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/topic/a"));
    assert_eq!(peer.refusal(sender(1, "/topic/a")), "not-allowed");
    peer.detach(0);
    peer.attach(sender(0, "/topic/a"));
}
