//! A real client, whose sessions, links and flow control owe nothing to the broker's.

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};

use super::peer::{Binary, Header, Message, Source};
use crate::support::{AMQP_PORT, Cluster, Endpoint, MIB, Node, noise, run, table};

pub async fn connect(endpoint: &Endpoint, frame_max: u32) -> (ConnectionHandle<()>, SessionHandle<()>) {
    let login = SaslProfile::Plain { username: endpoint.user.clone(), password: endpoint.password.clone() };
    let builder = Connection::builder().container_id("test").max_frame_size(frame_max).sasl_profile(login);
    let mut connection = builder.open(&*format!("amqp://{}:{AMQP_PORT}", endpoint.host)).await.unwrap();
    let session = Session::begin(&mut connection).await.unwrap();
    (connection, session)
}

#[test]
fn more_messages_than_any_window_go_through_in_order_and_are_gone_after_the_close() {
    let node = Node::start();
    node.wire().queue_with("q", &[]);
    run(async {
        let (mut connection, mut session) = connect(&node, 65_536).await;
        let mut sender = Sender::attach(&mut session, "out", "/queues/q").await.unwrap();
        let mut outcomes = Vec::new();
        for number in 0..5000u32 {
            outcomes.push(sender.send_batchable(Message::builder().value(number).build()).await.unwrap());
        }
        for outcome in outcomes {
            assert!(outcome.await.unwrap().is_accepted());
        }
        let mut receiver = Receiver::attach(&mut session, "in", "/queues/q").await.unwrap();
        for number in 0..5000 {
            let delivery = receiver.recv::<u32>().await.unwrap();
            assert_eq!(*delivery.body(), number);
            receiver.accept(&delivery).await.unwrap();
        }
        receiver.close().await.unwrap();
        sender.close().await.unwrap();
        session.end().await.unwrap();
        connection.close().await.unwrap();
    });
    assert_eq!(node.wire().counts("q"), (0, 0));
}

#[test]
fn a_large_message_crosses_in_many_frames_both_ways() {
    let (node, body) = (Node::start(), Binary::from(noise(3 * MIB)));
    node.wire().queue_with("q", &[]);
    run(async {
        let (_connection, mut session) = connect(&node, 4096).await;
        let mut sender = Sender::attach(&mut session, "out", "/queues/q").await.unwrap();
        let mut receiver = Receiver::attach(&mut session, "in", "/queues/q").await.unwrap();
        for _ in 0..2 {
            assert!(sender.send(Message::builder().value(body.clone()).build()).await.unwrap().is_accepted());
            assert!(*receiver.recv::<Binary>().await.unwrap().body() == body);
        }
    });
}

#[test]
fn a_request_is_answered_on_a_dynamic_source() {
    let node = Node::start();
    run(async {
        let (_connection, mut session) = connect(&node, 65_536).await;
        let builder = Receiver::builder().name("replies").source(Source::builder().dynamic(true).build());
        let mut replies = builder.attach(&mut session).await.unwrap();
        let address = replies.source().as_ref().unwrap().address.clone().unwrap();
        let (_other, mut elsewhere) = connect(&node, 65_536).await;
        let mut sender = Sender::attach(&mut elsewhere, "out", address).await.unwrap();
        assert!(sender.send("pong").await.unwrap().is_accepted());
        assert_eq!(replies.recv::<String>().await.unwrap().body(), "pong");
        replies.close().await.unwrap();
    });
    assert_eq!(node.api("queues"), serde_json::json!([]));
}

#[test]
fn links_and_their_credit_outlive_the_leader_of_their_queue() {
    let mut cluster = Cluster::start();
    let address = format!("/queues/{}", cluster.queue_led_by(2, "q", &table().finish()));
    let durable =
        |number: u32| Message::builder().header(Header::builder().durable(true).build()).value(number).build();
    run(async {
        let (_connection, mut session) = connect(&cluster[0], 65_536).await;
        let mut sender = Sender::attach(&mut session, "out", &*address).await.unwrap();
        let builder = Receiver::builder().name("in").source(&*address).credit_mode(CreditMode::Manual);
        let mut receiver = builder.attach(&mut session).await.unwrap();
        receiver.set_credit(3).await.unwrap();
        assert!(sender.send(durable(0)).await.unwrap().is_accepted());
        assert_eq!(*receiver.recv::<u32>().await.unwrap().body(), 0);
        cluster[2].kill();
        for number in 1..6 {
            assert!(sender.send(durable(number)).await.unwrap().is_accepted());
        }
        // The first was not settled, so it comes again, and takes one of the two credits that were left.
        assert_eq!(*receiver.recv::<u32>().await.unwrap().body(), 0);
        // On a busy machine the lead may move once more, which brings the unsettled ones again.
        assert!(*receiver.recv::<u32>().await.unwrap().body() <= 1);
        let mut other = Receiver::attach(&mut session, "other", &*address).await.unwrap();
        let mut next = 0;
        while next <= 1 {
            next = *other.recv::<u32>().await.unwrap().body();
        }
        assert_eq!(next, 2);
    });
}
