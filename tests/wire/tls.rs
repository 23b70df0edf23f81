//! TLS for clients, and logins by certificate.

use rcgen::DnType::{CommonName, CustomDnType, OrganizationName};
use serde_json::json;

use crate::command_line::complaint;
use crate::support::*;

#[test]
fn large_and_small_messages_cross_tls_to_a_consumer_that_reads_late() {
    let authority = Authority::new();
    let node = authority.node().started();
    let (secure, large) = (authority.client(&node, None), "x".repeat(3 * MIB));
    let bodies = [&large, "small", &large, &large, "last"];
    let mut wire = secure.wire();
    wire.queue_with("q", &bodies).call(consume("q", "").no_ack());
    let listed = node.api("connections?columns=ssl,ssl_protocol,port");
    assert_eq!(listed, json!([{ "ssl": true, "ssl_protocol": "tlsv1.3", "port": AMQPS_PORT }]));
    assert!(wire.take_exactly(5) == bodies);
    wire.close();
    assert_eq!(secure.fetch("GET /api/whoami", &[]).0, 200);
}

#[test]
fn the_commands_speak_tls_and_verify_the_broker() {
    let authority = Authority::new();
    let mut node = authority.node().setting("AMQP_PORT", "0");
    node.spawn();
    node.await_ready();
    assert!(std::net::TcpStream::connect((&*node.host, AMQP_PORT)).is_err());
    let [https, amqps] = [format!("https://{}:{HTTPS_PORT}", node.host), format!("amqps://{}", node.host)];
    for command in [&["status", "--url", &https][..], &["perf", "--count", "3000", "--url", &amqps]] {
        let trusting = leveret().args(command).args(["--ca", &authority.path("ca.pem")]).output().unwrap();
        assert!(trusting.status.success(), "{trusting:?}");
        let wary = leveret().args(command).output().unwrap();
        assert!(!wary.status.success() && String::from_utf8_lossy(&wary.stderr).contains("certificate"), "{wary:?}");
    }
    let wary = leveret().args(["status", "--url", &https]).output().unwrap();
    assert!(String::from_utf8_lossy(&wary.stderr).contains("(see --ca)"), "{wary:?}");
}

#[test]
fn a_certificate_logs_in_the_user_that_it_names() {
    let authority = Authority::new();
    let email = CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]);
    let subject = [(OrganizationName, "Müller, Inc"), (CommonName, "sensor"), (email, "s@example")];
    let whole = r"EMAILADDRESS=s@example,CN=sensor,O=M\C3\BCller\, Inc";
    for (from, user) in [("distinguished_name", whole), ("common_name", "sensor"), ("dns", "device.example")] {
        let node = authority
            .node()
            .setting("TLS_CLIENT_CA", &authority.path("ca.pem"))
            .setting("TLS_LOGIN_FROM", from)
            .started();
        let (device, stranger) = (authority.client(&node, Some((&authority, &subject))), authority.client(&node, None));
        let external = |endpoint: &Endpoint| {
            let mut wire = endpoint.dial();
            wire.log_in_with(&["authentication_failure_close"], "EXTERNAL", b"guest");
            wire
        };
        assert_eq!(external(&device).connection_error_code(), 403);
        let rights = json!({ "user": user, "vhost": "/", "configure": "", "write": "", "read": "" });
        assert_eq!(
            node.post("/api/definitions", &json!({ "users": [{ "name": user }], "permissions": [rights] })).0,
            204
        );
        let mut wire = external(&device);
        wire.tune(2047, FRAME_MAX, 0).open();
        assert_eq!(
            node.api("connections?columns=user,auth_mechanism"),
            json!([{ "user": user, "auth_mechanism": "EXTERNAL" }])
        );
        assert_eq!([&stranger, &*node].map(|endpoint| external(endpoint).connection_error_code()), [403; 2]);
    }
}

#[test]
fn a_required_certificate_must_be_there_and_be_trusted() {
    let (authority, other) = (Authority::new(), Authority::new());
    let node = authority.node().setting("TLS_CLIENT_CA", &authority.path("ca.pem"));
    let node = node.setting("TLS_REQUIRE_CLIENT_CERTIFICATE", "true").started();
    let status = |issuer: Option<&Authority>| {
        let subject = [(CommonName, "guest")];
        authority.client(&node, issuer.map(|issuer| (issuer, &subject[..]))).fetch("GET /api/whoami", &[]).0
    };
    assert_eq!([None, Some(&other), Some(&authority)].map(status), [0, 0, 200]);
}

#[test]
fn a_renewed_certificate_is_used_without_a_restart_and_a_broken_one_is_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let node = old.node().started();
    let (mut open, serves) = (old.client(&node, None).wire(), |authority: &Authority| {
        authority.client(&node, None).fetch("GET /healthz", &[]).0 == 200
    });
    std::fs::write(old.path("node.key"), "half written").unwrap();
    wait_until("the node has noticed", || node.log().contains("keeping the TLS certificates as they were"));
    assert!(serves(&old) && !serves(&new));
    new.certify(&node.host, &old);
    wait_until("the new certificate is served", || serves(&new));
    assert!(!serves(&old));
    open.sync();
    let check = |within: &str| node.http("GET", &format!("/api/health/checks/certificate-expiration/{within}")).0;
    assert_eq!(["1/years", "5000/years"].map(check), [200, 503]);
}

#[test]
fn files_that_do_not_fit_stop_the_start_with_their_names() {
    let (authority, other) = (Authority::new(), Authority::new());
    other.certify("elsewhere", &other);
    for (name, file) in
        [("TLS_KEY", other.path("node.key")), ("TLS_KEY", other.path("ca.pem")), ("TLS_CLIENT_CA", other.path("none"))]
    {
        let line = complaint(authority.node().setting(name, &file));
        assert!(line.contains(&file), "{line}");
    }
    assert!(complaint(Node::new().setting("TLS_KEY", "k")).contains("tls_key needs tls_certificate"));
}

#[test]
fn the_overview_says_which_listeners_have_tls() {
    let authority = Authority::new();
    let overview = authority.node().started().api("overview");
    let secure = overview["listeners"].as_array().unwrap().iter().filter(|listener| listener["tls"] == true);
    let protocols = Vec::from_iter(secure.map(|listener| &listener["protocol"]));
    assert_eq!(protocols, ["amqp/ssl", "https", "https/web-mqtt", "mqtt/ssl"]);
}
