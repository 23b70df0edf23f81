//! Starting, stopping and watching the process.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::*;

/// The single line with which a node refuses to start.
#[track_caller]
pub fn complaint(mut node: Node) -> String {
    node.spawn();
    assert!(node.await_exit().code().is_some_and(|code| code != 0));
    assert_eq!(node.log().lines().count(), 1);
    node.log()
}

#[test]
fn the_probes_need_no_login() {
    let node = Node::start();
    assert_eq!(["/healthz", "/readyz"].map(|path| node.status_without_login(path)), [Some(200); 2]);
}

#[test]
fn sigterm_and_sigint_close_clients_with_320() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut node = Node::start();
        let mut wire = node.wire();
        node.signal(signal);
        let expected = "320 CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'";
        assert_eq!(wire.connection_error(), expected);
        wire.on(0).send(ConnectionCloseOk).expect_hang_up();
        assert!(node.await_exit().success());
    }
}

#[test]
fn clients_that_do_not_answer_cannot_prevent_a_clean_stop() {
    let mut node = Node::start();
    let (_undecided, mut stalled) = (node.dial(), node.wire());
    stalled.queue_with("q", &[&"x".repeat(MIB)[..]; 20]).call(consume("q", "sleeper"));
    node.restart(Node::stop);
    assert_eq!(node.wire().counts("q"), (20, 0));
}

#[test]
fn a_second_process_on_a_data_directory_is_refused_and_harms_nothing() {
    let first = Node::start();
    first.connect().queue("q").publish("", "q", "kept");
    let data_dir = first.data_dir().display().to_string();
    let line = complaint(Node::new().option("--data-dir", &data_dir));
    assert!(line.contains(&data_dir) && line.contains("in use"), "{line}");
    assert_eq!(first.connect().drain("q"), ["kept"]);
}

#[test]
fn a_port_in_use_is_named() {
    for port in [AMQP_PORT, HTTP_PORT] {
        let node = Node::new();
        let address = format!("{}:{port}", node.host);
        let _squatter = TcpListener::bind(&address).unwrap();
        let line = complaint(node);
        assert!(line.contains(&address) && line.contains("in use"), "{line}");
    }
}

#[test]
fn a_misspelt_or_malformed_variable_is_named() {
    for (name, value) in [("MEMORY_LIMT", "64MiB"), ("MEMORY_LIMIT", "plenty"), ("LOG_FORMAT", "xml")] {
        let line = complaint(Node::new().setting(name, value));
        assert!(line.to_uppercase().contains(name), "{line}");
    }
}

fn with_config(text: &str) -> (Node, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    (Node::new().option("--config", file.path().to_str().unwrap()), file)
}

#[test]
fn a_misspelt_key_in_the_file_is_named() {
    let (node, _file) = with_config("chanel_max = 7");
    let line = complaint(node);
    assert!(line.contains("chanel_max"), "{line}");
}

#[test]
fn a_variable_overrides_the_file() {
    let (node, _file) = with_config("channel_max = 7\nheartbeat_seconds = 5");
    let node = node.setting("HEARTBEAT_SECONDS", "9").started();
    node.dial().log_in().expect(ConnectionTune { channel_max: 7, frame_max: FRAME_MAX, heartbeat: 9 });
}

#[test]
fn json_logs_are_one_object_a_line_and_hold_no_password() {
    let mut node = Node::new().setting("LOG_FORMAT", "json").setting("ADMIN_PASSWORD", "sesame").started();
    node.as_user("admin", "sesame").wire().close();
    node.as_user("admin", "sesame-street").dial().log_in().connection_error();
    node.stop();
    let log = node.log();
    assert!(!log.is_empty() && !log.contains("sesame"));
    for line in log.lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(event["level"].is_string() && event["timestamp"].is_string(), "{line}");
    }
}

#[test]
fn perf_gets_back_everything_that_it_publishes() {
    let broker = Broker::start();
    for options in ["-p 2 -c 2 -q 2", "--queue-type classic --transient --auto-ack --confirm 0"] {
        let arguments = ["perf", "--json", "--count", "2000", "--url", &broker.amqp_url()];
        let output = leveret().args(arguments).args(options.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!([&result["published"], &result["received"]], [2000; 2], "{result}");
    }
}
