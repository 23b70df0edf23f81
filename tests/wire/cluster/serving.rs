//! Any node serves any queue.

use leveret::message::{Properties, Property};

use crate::support::*;

#[test]
fn a_bind_or_unbind_on_one_node_is_obeyed_at_once_on_another() {
    let cluster = Cluster::start();
    let (mut binder, mut publisher) = (cluster[1].wire(), cluster[2].wire());
    binder.call(declare("q").durable());
    publisher.call(confirm_select());

    for (round, key) in (0..).zip(numbered(500)) {
        binder.call(bind("q", "amq.direct", &key));
        publisher
            .send_content(publish("amq.direct", &key).mandatory(), PERSISTENT, &key)
            .await_confirms(round, round + 1);
    }
    for key in numbered(20) {
        binder.call(unbind("q", "amq.direct", &key));
        assert_eq!(
            publisher.send_content(publish("amq.direct", &key).mandatory(), PERSISTENT, "").reply().method().name(),
            "basic.return"
        );
        assert_eq!(publisher.reply().method().name(), "basic.ack");
    }
    assert_eq!(cluster[0].wire().sweep("q", 500), numbered(500));
}

#[test]
fn every_kind_of_queue_is_used_through_other_nodes() {
    let cluster = Cluster::start();
    let [mut home, mut second, mut third] = [0, 1, 2].map(|place| cluster[place].wire());
    let classic = queue_type("classic");
    for declared in [declare("q"), declare("q").durable(), declare("q").durable().arguments(&classic)] {
        home.call(declared);
        second.store("q", &numbered(6));
        let got = third.call(get("q"));
        assert_eq!(got.text(), "0");
        third.send(ack(got.delivery_tag())).sync();

        second.open_channel(2).call(TxSelect);
        second.enqueue("q", &["rolled back"]).call(TxRollback);
        second.enqueue("q", &["committed"]).call(TxCommit);
        second.call(CLOSE_CHANNEL);
        assert_eq!(third.counts("q"), (6, 0));
        assert_eq!(second.on(1).call(purge("q")).method(), QueuePurgeOk { messages: 6 });

        third.call(consume("q", "worker"));
        assert_eq!(home.counts("q"), (0, 1));
        second.call(delete("q"));
        third.expect(BasicCancel { tag: "worker", no_wait: true });
    }
}

#[test]
fn consumer_priorities_hold_across_nodes() {
    let cluster = Cluster::start();
    let [mut publisher, mut low, mut high] = [0, 1, 2].map(|place| cluster[place].wire());
    publisher.call(declare("q").durable());
    low.call(consume("q", "low"));
    high.call(qos(2));
    high.call(consume("q", "high").arguments(&table().int("x-priority", 5).finish()));

    publisher.store("q", &numbered(4));
    assert_eq!(
        [&mut high, &mut low].map(|wire| [wire.delivery().text(), wire.delivery().text()]),
        [["0", "1"], ["2", "3"]]
    );
}

#[test]
fn a_direct_reply_crosses_nodes() {
    let cluster = Cluster::start();
    let (mut client, mut server) = (cluster[0].wire(), cluster[1].wire());
    server.call(declare("requests"));
    server.call(consume("requests", "server").no_ack());
    client.call(consume("amq.rabbitmq.reply-to", "client").no_ack());

    client.send_content(publish("", "requests"), &property(Property::ReplyTo, "amq.rabbitmq.reply-to"), "ping");
    let request = server.delivery();
    let address = str::from_utf8(Properties::parse(&request.properties).unwrap().reply_to.unwrap()).unwrap();
    server.send_content(publish("", address), TRANSIENT, "pong");
    assert_eq!(client.delivery().text(), "pong");
}

#[test]
fn a_message_of_100_mib_is_replicated() {
    let mut cluster = Cluster::start();
    let (queue, body) = (cluster.queue_led_by(1, "large", &table().finish()), noise(MIB).repeat(100));
    cluster[0].wire().store(&queue, &[&body]);
    cluster[1].kill();
    assert!(cluster[2].wire().call(get(&queue).no_ack()).body == body);
}
