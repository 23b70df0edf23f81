//! The stated limits, and the settings that move them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use leveret::frontend::amqp091::codec::{Long, METHOD, PROTOCOL_HEADER};
use leveret::message::Property;

use crate::support::*;

#[test]
fn the_proposed_tuning_follows_the_settings() {
    let node = Node::new().setting("CHANNEL_MAX", "7").setting("FRAME_MAX", "16384");
    let node = node.setting("HEARTBEAT_SECONDS", "5").started();
    node.dial().log_in().expect(ConnectionTune { channel_max: 7, frame_max: 16_384, heartbeat: 5 });
}

#[test]
fn a_message_above_the_size_limit_closes_only_its_channel() {
    let node = Node::new().setting("MAX_MESSAGE_SIZE", "1MiB").started();
    let mut wire = node.wire();
    wire.queue_with("q", &[]).send_content(publish("", "q"), PERSISTENT, vec![0; MIB]);
    assert_eq!(
        wire.send_content(publish("", "q"), PERSISTENT, vec![0; MIB + 1]).channel_error(),
        "406 PRECONDITION_FAILED - message size 1048577 is larger than configured max size 1048576"
    );
    wire.await_depth("q", 1);
}

#[test]
fn an_absurd_size_is_refused_before_its_body_comes() {
    let node = Node::start();
    let mut wire = node.wire();
    let error = wire.send(publish("", "q")).write(&header_frame(1, TRANSIENT, usize::MAX)).channel_error();
    assert!(error.ends_with("is larger than configured max size 134217728"), "{error}");
}

#[test]
fn a_message_above_rabbitmqs_16_mib_is_accepted_and_survives_a_restart() {
    let mut node = Node::start();
    let (mut wire, body) = (node.wire(), noise(MIB).repeat(20));
    wire.queue_with("q", &[]).call(confirm_select());
    wire.send_content(publish("", "q"), PERSISTENT, &body).await_confirms(0, 1);
    node.restart(Node::kill);
    assert!(node.wire().call(get("q")).body == body);
}

#[test]
fn headers_nest_64_levels_deep_and_no_deeper() {
    let node = Node::start();
    let mut wire = node.wire();
    let [deep, too_deep] = [64, 65].map(|levels| property(Property::Headers, nested(levels)));
    wire.queue_with("q", &[]).send_content(publish("", "q"), &deep, "a").await_depth("q", 1);
    assert_eq!(wire.call(get("q")).properties, deep);
    assert_eq!(wire.send_content(publish("", "q"), &too_deep, "a").connection_error_code(), 501);
}

#[test]
fn arguments_nested_as_deep_as_a_frame_allows_are_a_frame_error() {
    let node = Node::start();
    let declare = [&b"\x00\x32\x00\x0a\x00\x00\x01q\x00"[..], &sized(b'F', &nested(15_000))[1..]].concat();
    assert_eq!(node.wire().write(&frame(METHOD, 1, &declare)).connection_error_code(), 501);
    assert!(!node.wire().has_queue("q"));
}

/// Whether a handshake ends in `connection.open-ok`, at whichever step a refusal would come.
fn admits(node: &Node) -> bool {
    let (mut wire, properties) = (node.dial(), Default::default());
    wire.write(PROTOCOL_HEADER);
    wire.send(ConnectionStartOk { properties, mechanism: "ANONYMOUS", response: Long(b""), locale: "en_US" });
    wire.send(ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 }).ask_for_vhost();
    let steps = ["connection.start", "connection.tune", "connection.open_ok"];
    steps.into_iter().all(|step| wire.receive().is_some_and(|reply| reply.method().name() == step))
}

#[test]
fn a_connection_above_the_limit_is_turned_away_until_another_closes() {
    let node = Node::new().setting("MAX_CONNECTIONS", "2").started();
    let (first, mut second) = (node.wire(), node.wire());
    assert!(!admits(&node));
    second.sync();
    first.close();
    wait_until("a connection is admitted", || admits(&node));
}

#[test]
fn a_handshake_that_stalls_at_any_step_is_dropped_and_a_finished_one_is_not() {
    let node = Node::new().setting("HANDSHAKE_TIMEOUT_SECONDS", "2").started();
    let mut finished = node.wire();
    let mut stalled = [(); 3].map(|()| node.dial());
    stalled[1].start();
    stalled[2].log_in().tune(2047, FRAME_MAX, 0);
    stalled.iter_mut().for_each(Wire::expect_hang_up);
    finished.sync();
}

/// Sends the head of a request that announces a body of this length, as `guest`.
fn begin_request(node: &Node, request: &str, length: usize) -> TcpStream {
    let (mut socket, login) = (node.socket([HTTP_PORT, HTTPS_PORT]).0, node.basic_login());
    let headers = format!("authorization: {login}\r\ncontent-length: {length}\r\nexpect: 100-continue");
    socket.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    // The broker asks for the body once the login has passed.
    assert_eq!(next_status(&socket), "HTTP/1.1 100 Continue");
    socket
}

/// Reads the head of one answer, and nothing after it.
fn next_status(socket: &TcpStream) -> String {
    let lines = BufReader::with_capacity(1, socket).lines().map(Result::unwrap);
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).first().cloned().unwrap_or_default()
}

#[test]
fn an_http_publish_whose_body_stalls_is_answered_with_408() {
    let node = Node::new().setting("HANDSHAKE_TIMEOUT_SECONDS", "1").started();
    let requests = ["POST /publish", "POST /api/exchanges/%2f/amq.topic/publish"];
    for socket in requests.map(|request| begin_request(&node, request, 100)) {
        assert_eq!(next_status(&socket), "HTTP/1.1 408 Request Timeout");
    }
}

#[test]
fn http_clients_that_never_log_in_make_room_for_a_probe_and_others_do_not() {
    let authority = Authority::new();
    // That leaves four sockets to HTTP, and no TLS handshake times out during the test.
    let node = authority.node().max_open_files(832).setting("HANDSHAKE_TIMEOUT_SECONDS", "600").started();
    let body = r#"{"topic":"a"}"#;
    let mut logged_in = begin_request(&node, "POST /publish", body.len());
    for port in [HTTP_PORT, HTTPS_PORT] {
        let _silent = [(); 8].map(|()| TcpStream::connect((&*node.host, port)).unwrap());
        wait_until("a probe gets through", || node.is_ready());
    }
    logged_in.write_all(body.as_bytes()).unwrap();
    assert_eq!(next_status(&logged_in), "HTTP/1.1 200 OK");
}
