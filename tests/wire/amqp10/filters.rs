//! Selectors, streams and groups, as filters and link properties reach them.

use fe2o3_amqp_types::primitives::Timestamp;

use super::peer::*;
use crate::support::{Node, done, fields, numbered, string, table};

fn filtered(handle: u32, address: &str, filter: Value) -> Attach {
    receiver(handle, Source::builder().address(address).filter([("f".into(), filter)].into_iter().collect()).build())
}

fn selector(text: &str) -> Value {
    described("apache.org:selector-filter:string", text)
}

/// The bodies "0" to "5", with a region, a subject and a value for stream filters.
fn filled(node: &Node, target: impl Into<Target>) -> Peer {
    let mut peer = Peer::connect(node);
    peer.attach(sender(9, target));
    for (body, region) in numbered(6).iter().zip(["eu", "us", "it's"].into_iter().cycle()) {
        let message = Message {
            properties: Some(Properties::builder().subject(format!("s{body}")).build()),
            application_properties: Some(ApplicationProperties::builder().insert("region", region).build()),
            message_annotations: Some(MessageAnnotations::builder().insert("x-stream-filter-value", region).build()),
            ..data(body)
        };
        assert_eq!(peer.publish(9, &message), "accepted");
    }
    peer
}

#[test]
fn a_selector_leaves_the_rest_of_a_queue_to_others() {
    let node = Node::start();
    let mut peer = filled(&node, "/queue/q");
    assert_eq!(peer.refusal(filtered(0, "/queues/q", selector("region = = 'eu'"))), "precondition-failed");
    assert!(peer.attach(filtered(0, "/queues/q", selector("region = 'eu'"))).source.unwrap().filter.is_some());
    assert_eq!(texts(&peer.drain(0, 0, 9)), ["0", "3"]);
    peer.attach(filtered(1, "/queues/q", selector("JMSType = 's4'")));
    assert_eq!(texts(&peer.drain(1, 0, 9)), ["4"]);
    assert_eq!(node.connect().drain("q"), ["1", "2", "5"]);
}

#[test]
fn each_filter_chooses_its_part_of_a_stream() {
    let node = Node::start();
    node.wire().declare_with("s", table().string("x-queue-type", "stream"));
    let mut peer = filled(&node, "/queues/s");
    let wanted = |name: &str, value: &str| Value::Map([(name.into(), value.into())].into_iter().collect());
    let filters = [
        (described("rabbitmq:stream-offset-spec", 4u64), &[4, 5][..]),
        (
            described("rabbitmq:stream-offset-spec", Value::Timestamp(Timestamp::from_milliseconds(1))),
            &[0, 1, 2, 3, 4, 5],
        ),
        (described("rabbitmq:stream-offset-spec", "next"), &[]),
        (described("rabbitmq:stream-filter", Value::List(vec!["us".into()])), &[1, 4]),
        (described("amqp:sql-filter", "region <> 'us' AND properties.subject > 's2'"), &[3, 5]),
        (described("amqp:properties-filter", wanted("subject", "&s:2")), &[2]),
        (described("amqp:application-properties-filter", wanted("region", "it's")), &[2, 5]),
    ];
    for (filter, offsets) in filters {
        let cursor = (!format!("{filter:?}").contains("offset")).then(|| [("cursor".into(), "earliest".into())]);
        peer.attach(Attach {
            properties: cursor.map(FromIterator::from_iter),
            ..filtered(0, "/queues/s", filter.clone())
        });
        let found = Vec::from_iter(peer.drain(0, 0, 9).iter().map(|each| each.annotation("x-stream-offset").unwrap()));
        assert_eq!(found, Vec::from_iter(offsets.iter().map(|offset| Value::Long(*offset))), "{filter:?}");
        peer.detach(0);
    }
    let (client, from) = (node.connect(), fields([("x-stream-offset", 4.into())]));
    done(client.channel.basic_qos(1, Default::default()));
    let seen = client.consume_with("s", Default::default(), from).delivery().properties.headers().clone();
    let [region, offset] = [string("us"), 4i64.into()];
    assert_eq!(
        seen,
        Some(fields([("region", region.clone()), ("x-stream-filter-value", region), ("x-stream-offset", offset)]))
    );
}

#[test]
fn the_queue_capability_makes_a_queue_whose_groups_each_get_every_message() {
    let node = Node::start();
    let mut peer = filled(&node, Target::builder().address("jobs").capabilities(vec![Symbol::from("queue")]).build());
    let member = |handle, address: &str, group: &str| Attach {
        properties: Some([("consumer-group".into(), group.into())].into_iter().collect()),
        ..receiver(handle, address)
    };
    for attach in [
        member(0, "$queue/jobs", "a"),
        member(1, "$queue/jobs", "a"),
        member(2, "$queue/jobs", "b"),
        member(3, "$queue/jobs/s2", "c"),
    ] {
        peer.attach(attach);
    }
    assert_eq!([texts(&peer.drain(0, 0, 2)), texts(&peer.drain(1, 0, 9))], [&["0", "1"][..], &["2", "3", "4", "5"]]);
    assert_eq!([texts(&peer.drain(2, 0, 9)), texts(&peer.drain(3, 0, 9))], [numbered(6), vec!["2".into()]]);

    peer.attach(sender(4, Target::default()));
    let addressed = Message { properties: Some(Properties::builder().to("$queue/new").build()), ..data("x") };
    assert_eq!(peer.publish(4, &addressed), "accepted");
    peer.attach(receiver(5, "$queue/new"));
    assert_eq!(texts(&peer.drain(5, 0, 9)), ["x"]);
}
