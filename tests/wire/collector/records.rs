//! What becomes of each kind of message.

use std::io::Write;

use fe2o3_amqp::Sender;
use fe2o3_amqp_types::messaging::{ApplicationProperties, Message, Properties};
use fe2o3_amqp_types::primitives::{OrderedMap, Timestamp};
use flate2::write::GzEncoder;
use leveret::message::Property::{self, ContentEncoding};
use serde_json::json;

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_device_declares_binds_and_writes_what_its_keys_match() {
    let broker = Broker::start();
    let config = format!(
        "- id: 7
  name: audit
  type: rabbitmq
  pipelines: [json_parser]
  target: {TO_FILE}
  properties:
    address: [{host}:1, {host}]
    vhost: '{}'
    authentication: amqplain
    workers: 1
    exchange: {{name: events}}
    queue: {{name: trail, key: [shop.*.failed, 42], arguments: {{x-max-length: 100}}}}
",
        broker.vhost,
        host = broker.host
    );
    let (mut collector, mut wire) = (Collector::start(&config), broker.wire());
    collector.await_state("Connected");
    let stamped = property(Property::Timestamp, 86_400u64.to_be_bytes());
    wire.send_content(publish("events", "shop.cart.failed"), &stamped, "{\"n\":\n 123456789012345678901234567890}\n");
    wire.send_content(publish("events", "shop.cart.done"), PERSISTENT, "unbound");
    for body in [&b"say \"hi\"\n"[..], b"\xff\x00", b""] {
        wire.send_content(publish("events", "42"), PERSISTENT, body);
    }
    let records = collector.await_records(4);
    let first = r#"{"device":"audit","request":"trail/shop.cart.failed","time":"1970-01-02T00:00:00Z","message":{"n":  123456789012345678901234567890}}"#;
    assert_eq!(collector.read("out.jsonl").lines().next(), Some(first));
    assert_eq!(
        [&records[1]["message"], &records[2]["message_base64"], &records[3]["message"]],
        ["say \"hi\"\n", "/wA=", ""]
    );
    assert!(records[1]["error"].as_str().unwrap().starts_with("json_parser"));
    collector.stop();
    assert_eq!(wire.counts("trail"), (0, 0));
}

#[test]
fn a_message_that_can_never_be_written_is_dead_lettered_and_a_bomb_takes_little_memory() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let dead_letters =
        table().string("x-dead-letter-exchange", "").string("x-dead-letter-routing-key", "dead").finish();
    wire.queue_with("dead", &[]).call(declare("q").durable().arguments(&dead_letters));
    // 1 GiB of zeros.
    let (bomb, zipped) = (gzip(&vec![0; MIB]).repeat(1024), property(ContentEncoding, "gzip"));
    let messages = [
        (&zipped, gzip(b"first")),
        (&zipped, b"not gzip".into()),
        (&zipped, bomb),
        (&property(ContentEncoding, "br"), b"unknown".into()),
        (&PERSISTENT.to_vec(), vec![b'x'; 9 * MIB]),
        (&PERSISTENT.to_vec(), b"last".into()),
    ];
    for (properties, body) in messages {
        wire.send_content(publish("", "q"), properties, body);
    }
    let properties = format!(
        "address: {}, vhost: '{}', workers: 1, queue: {{name: q, passive: true}}, content_encoding: auto,
         max_buffer_size: 8MB, max_decompression_size: 2MB",
        broker.host, broker.vhost
    );
    let mut collector = Collector::start(&device(&properties, TO_FILE));
    assert_eq!(collector.await_messages(2), ["first", "last"]);
    wire.await_depth("dead", 4);
    assert!(collector.read("log").contains("decompresses past 2097152 bytes"));
    let status = fs::read_to_string(format!("/proc/{}/status", collector.process.as_ref().unwrap().id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    assert!(peak.trim().parse::<usize>().unwrap() * KIB < 400 * MIB, "{peak} KiB");
    collector.stop();
    assert_eq!(wire.counts("q"), (0, 0));
}

#[test]
fn amqp_1_0_selects_rejects_and_writes_values_as_json() {
    let node = Node::start();
    node.add_user("reader", "", EVERYTHING);
    node.wire().queue_with("q", &[]);
    run(async {
        let (_connection, mut session) = crate::amqp10::client::connect(&node, 65_536).await;
        let mut sender = Sender::attach(&mut session, "out", "/queues/q").await.unwrap();
        let in_zone = |zone: &str| {
            Message::builder().application_properties(ApplicationProperties::builder().insert("zone", zone).build())
        };
        let dated = Properties::builder().subject("paid").creation_time(Timestamp::from(1500)).build();
        sender.send(in_zone("north").properties(dated).value("text").build()).await.unwrap();
        sender.send(in_zone("south").value("left").build()).await.unwrap();
        sender.send(in_zone("north").value(OrderedMap::from_iter([(1, vec![-2.5, 3.0])])).build()).await.unwrap();
        sender.send(in_zone("north").data(vec![b'x'; 5000]).build()).await.unwrap();
        sender.send(in_zone("north").data_batch([b"one ".to_vec(), b"two".to_vec()]).build()).await.unwrap();
    });
    let properties = format!(
        "protocol: 1.0, address: {}, username: reader, password: '${{SECRET}}', workers: 1, max_buffer_size: 4KB,
         queue: {{name: /queues/q}}, selector: \"zone = 'north'\"",
        node.host
    );
    let mut collector = Collector::start(&device(&properties, TO_FILE));
    assert_eq!(collector.await_messages(3), [json!("text"), json!({ "1": [-2.5, 3.0] }), json!("one two")]);
    let first = &collector.records()[0];
    assert_eq!([&first["request"], &first["time"]], ["/queues/q/paid", "1970-01-01T00:00:01.5Z"]);
    collector.stop();
    assert_eq!(node.wire().counts("q"), (1, 0));
}

#[test]
fn a_stop_acknowledges_all_that_was_written_and_a_restart_repeats_nothing() {
    let broker = Broker::start();
    let bodies = numbered(6000);
    broker.wire().queue_with("q", &[]).store("q", &bodies);
    let mut collector = Collector::start(&device(&queue_at(&broker, "prefetch_count: 20"), TO_FILE));
    wait_until("some are written", || !collector.records().is_empty());
    collector.stop();
    assert_eq!(broker.wire().counts("q"), (bodies.len() - collector.records().len(), 0));

    let config = device(&queue_at(&broker, "protocol: 1.0, username: guest, password: guest"), TO_FILE);
    fs::write(collector.path("devices.yaml"), config.replace("name: q", "name: /queues/q")).unwrap();
    collector.spawn();
    assert_eq!(collector.await_messages(bodies.len()), bodies);
    collector.stop();
    assert_eq!(broker.wire().counts("q"), (0, 0));
}
