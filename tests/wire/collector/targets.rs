//! Standard output, files that rotate, HTTP, and other brokers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use super::*;

#[test]
fn standard_output_has_only_records_and_a_rotated_file_is_begun_again() {
    let node = Node::start();
    node.wire().queue_with("q", &["one"]);
    let mut collector = Collector::start(&device(&queue_at(&node, ""), "{type: stdout}"));
    wait_until("it is written", || !collector.read("stdout").is_empty());
    collector.stop();
    assert_eq!(collector.read("stdout").parse::<Value>().unwrap()["message"], "one");

    let collector = Collector::start(&device(&queue_at(&node, ""), TO_FILE));
    for body in ["two", "three"] {
        node.wire().store("q", &[body]);
        assert_eq!(collector.await_messages(1), [body]);
        fs::rename(collector.path("out.jsonl"), collector.path("old.jsonl")).unwrap();
    }
}

/// Answers one request, and returns its head and the messages of its records.
fn answer(listener: &TcpListener, status: u16) -> (String, Vec<String>) {
    let mut accepted = None;
    wait_until("a request comes", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut socket, mut head) = (BufReader::new(accepted.unwrap().0), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert!(socket.read_line(&mut head).unwrap() > 0);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    socket.read_exact(&mut body).unwrap();
    write!(socket.get_mut(), "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
    let records = body.lines().map(|line| line.unwrap().parse::<Value>().unwrap());
    (head, records.map(|record| record["message"].as_str().unwrap().into()).collect())
}

#[test]
fn an_http_endpoint_gets_batches_until_it_takes_them() {
    let (node, listener) = (Node::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    node.wire().queue_with("q", &[]).store("q", &numbered(20));
    let target = format!(
        "{{type: http, url: 'http://{}/in?key=hunter2', batch_size: 4, headers: {{X-Token: '${{SECRET}}'}}}}",
        listener.local_addr().unwrap()
    );
    let collector = Collector::start(&device(&queue_at(&node, ""), &target));
    let (head, _) = answer(&listener, 503);
    assert!(head.starts_with("POST /in?key=hunter2 ") && head.contains("x-token: secret"), "{head}");
    collector.await_state("Connection error");
    let mut taken = Vec::new();
    while taken.len() < 20 {
        let (_, batch) = answer(&listener, 204);
        assert!(batch.len() <= 4);
        taken.extend(batch);
    }
    assert_eq!(taken, numbered(20));
    collector.await_state("Connected");

    node.wire().store("q", &["refused"]);
    answer(&listener, 401);
    collector.await_state("Authentication error");
    assert!(!collector.read("log").contains("hunter2"));
    collector.expect_end("Authentication error", "401");
    assert_eq!(node.wire().sweep("q", 1), ["refused"]);
}

#[test]
fn another_broker_gets_messages_as_they_are_and_an_unroutable_one_waits() {
    let (from, to) = (Node::start(), Node::start());
    let (mut source, mut target) = (from.wire(), to.wire());
    let properties = property(leveret::message::Property::ContentType, "text/plain");
    source.queue_with("q", &[]).send_content(publish("", "q"), &properties, "one");
    target.queue_with("out", &[]);
    let exchange = format!("{{type: amqp, address: {}, exchange: amq.direct}}", to.host);
    let mut collector = Collector::start(&device(&queue_at(&from, ""), &exchange));
    collector.await_state("Connection error");
    target.call(bind("out", "amq.direct", "q"));
    target.await_depth("out", 1);
    let arrived = target.call(get("out").no_ack());
    assert_eq!((arrived.text(), arrived.properties), ("one".into(), properties));
    collector.stop();

    source.store("q", &numbered(500));
    let address = format!("{{type: amqp, protocol: 1.0, address: {}, queue: /queues/out}}", to.host);
    let mut collector = Collector::start(&device(&queue_at(&from, ""), &address));
    assert_eq!(target.sweep("out", 500), numbered(500));
    collector.stop();
    assert_eq!(source.counts("q"), (0, 0));
}
