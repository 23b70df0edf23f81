//! Each state of a device, and what leads to it.

use std::net::TcpListener;

use super::*;

#[test]
fn a_lost_or_silent_broker_is_a_connection_error_until_every_worker_is_back() {
    for protocol in ["protocol: 0-9-1", "protocol: 1.0"] {
        let mut node = Node::new();
        let properties = queue_at(&node, &format!("{protocol}, heartbeat: 1, reuse: false"));
        let properties = properties.replace("workers: 1", "workers: 3").replace("name: q", "name: /queues/q");
        let queue = if protocol.ends_with("1.0") { "q" } else { "/queues/q" };
        let mut collector = Collector::new(&device(&properties, TO_FILE));
        node = node.started();
        node.wire().queue_with(queue, &[]);
        node.kill();
        collector.spawn();
        collector.await_state("Connection error");
        node = node.started();
        collector.await_state("Connected");

        node.pause();
        collector.await_state("Connection error");
        node.resume();
        collector.await_state("Connected");
        node.wire().store(queue, &["after"]);
        wait_until("it is written", || !collector.records().is_empty());
        settles_at(3, || node.wire().counts(queue).1);
    }
}

#[test]
fn a_stop_ends_a_connect_that_gets_no_answer() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let properties = format!("address: '{}', connect_timeout: 300, queue: {{name: q}}", silent.local_addr().unwrap());
    let mut collector = Collector::start(&device(&properties, TO_FILE));
    let _held = silent.accept().unwrap();
    collector.stop();
}

#[test]
fn a_refusal_stops_the_device_with_the_state_that_names_it() {
    let node = Node::start();
    node.add_user("nobody", "", ["", "", ""]);
    node.wire().queue_with("q", &["kept"]);
    let (authentication, configuration) = ("Authentication error", "Configuration error");
    let cases = [
        ("queue: {name: q}, password: wrong", authentication, "ACCESS_REFUSED"),
        ("queue: {name: q}, vhost: missing", authentication, "vhost missing not found"),
        ("queue: {name: q}, username: nobody, password: secret", authentication, "ACCESS_REFUSED"),
        ("queue: {name: missing, passive: true}", configuration, "NOT_FOUND"),
        ("queue: {name: q, durable: false}", configuration, "PRECONDITION_FAILED"),
        ("queue: {name: q}, exchange: {name: x, passive: true}", configuration, "NOT_FOUND"),
        ("queue: {name: q}, exchange: {name: x, type: x-custom}", configuration, "x-custom"),
        ("protocol: 1.0, queue: {name: /queues/q}, username: guest, password: wrong", authentication, "login"),
        ("protocol: 1.0, queue: {name: /queues/q}, vhost: missing", authentication, "missing"),
        ("protocol: 1.0, queue: {name: /queues/q}, username: nobody, password: secret", authentication, "nobody"),
        ("protocol: 1.0, queue: {name: /queues/missing}", configuration, "missing"),
    ];
    for (properties, state, cause) in cases {
        let config = device(&format!("address: {}, {properties}", node.host), TO_FILE);
        Collector::start(&config).expect_end(state, cause);
    }
    for (path, cause) in [("no/such/folder", "cannot open"), ("/dev/full", "cannot write")] {
        let config = device(&queue_at(&node, ""), &format!("{{type: file, path: {path}}}"));
        Collector::start(&config).expect_end("Initialization error", cause);
    }
    node.wire().await_depth("q", 1);
}

#[test]
fn certificates_are_verified_by_default_and_can_log_in() {
    let authority = Authority::new();
    let node = authority.node().setting("TLS_CLIENT_CA", &authority.path("ca.pem"));
    let node = node.setting("TLS_LOGIN_FROM", "common_name").started();
    // The node's own certificate has this name, and serves as the client's too.
    node.add_user("broker", "", EVERYTHING);
    node.wire().queue_with("q", &[]);
    let start = |more: &str| {
        let queue = if more.contains("1.0") { "name: /queues/q" } else { "name: q" };
        let mut collector = Collector::new(&device(&queue_at(&node, more).replace("name: q", queue), TO_FILE));
        for file in ["ca.pem", "node.pem"] {
            fs::copy(authority.path(file), collector.path(file)).unwrap();
        }
        fs::write(collector.path("node.key"), encrypted(&authority.path("node.key"))).unwrap();
        collector.spawn();
        collector
    };
    for protocol in ["protocol: 0-9-1", "protocol: 1.0"] {
        start(&format!("{protocol}, tls: {{status: true}}")).expect_end("Certificate error", "certificate");
        start(&format!("{protocol}, tls: {{status: true, ca_name: ca.pem, server_name: other.example}}"))
            .expect_end("Certificate error", "other.example");
        start(&format!("{protocol}, tls: {{status: true, insecure_skip_verify: true}}")).await_state("Connected");
        let identity = "cert_name: node.pem, key_name: node.key, passphrase: '${SECRET}', max_tls_version: tls1.2";
        let collector =
            start(&format!("{protocol}, authentication: external, tls: {{status: true, ca_name: ca.pem, {identity}}}"));
        collector.await_state("Connected");
        let expected = serde_json::json!([{ "user": "broker", "ssl_protocol": "tlsv1.2" }]);
        settles_at(expected, || node.api("connections?columns=user,ssl_protocol"));
    }
}

/// The key in this file, under the passphrase `secret`.
fn encrypted(path: &str) -> String {
    let (_, plain) = pkcs8::der::pem::decode_vec(&fs::read(path).unwrap()).unwrap();
    let cipher = pkcs8::pkcs5::pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(10, &[1; 16], [2; 16]).unwrap();
    let key = pkcs8::PrivateKeyInfoRef::try_from(&plain[..]).unwrap().encrypt_with_params(cipher, "secret").unwrap();
    key.to_pem("ENCRYPTED PRIVATE KEY", pkcs8::LineEnding::LF).unwrap().to_string()
}
