//! SASL, `open`, idle timeouts, and the connection as the management API shows it.

use leveret::frontend::amqp10::codec::{HEADER, SASL_HEADER};
use rcgen::DnType::CommonName;
use serde_json::json;

use super::peer::*;
use crate::support::{Authority, EVERYTHING, Endpoint, Node, settles_at};

fn refused_open(endpoint: &Endpoint, change: impl FnOnce(&mut Open)) -> String {
    let mut peer = Peer::dial(endpoint);
    assert!(peer.log_in());
    peer.open(change);
    peer.connection_error()
}

#[test]
fn sasl_admits_only_who_is_known() {
    let node = Node::start();
    assert!(Peer::dial(&node).log_in_with("ANONYMOUS", b""));
    for (mechanism, response) in [("PLAIN", "\0guest\0wrong"), ("PLAIN", "guest"), ("EXTERNAL", ""), ("CRAM-MD5", "")] {
        let mut peer = Peer::dial(&node);
        assert!(!peer.log_in_with(mechanism, response.as_bytes()));
        assert_eq!(peer.frame(), None);
    }
    let mut peer = Peer::dial(&node);
    assert_eq!((peer.write(HEADER).read(8).unwrap(), peer.frame()), (SASL_HEADER.to_vec(), None));
}

#[test]
fn a_certificate_logs_in_over_tls() {
    let authority = Authority::new();
    let node =
        authority.node().setting("TLS_CLIENT_CA", &authority.path("ca.pem")).setting("TLS_LOGIN_FROM", "common_name");
    let node = node.started();
    node.add_user("sensor", "", EVERYTHING);
    let mut peer = Peer::dial(&authority.client(&node, Some((&authority, &[(CommonName, "sensor")]))));
    assert!(peer.log_in_with("EXTERNAL", b""));
    peer.open(|_| {});
    peer.begin();
    peer.attach(sender(0, "/queue/q"));
    assert_eq!(peer.publish(0, &data("x")), "accepted");
    assert_eq!(node.api("connections?columns=user,ssl"), json!([{ "user": "sensor", "ssl": true }]));
}

#[test]
fn a_refused_open_says_why() {
    let node = Node::start();
    let (vhost, user) = (node.scratch_vhost(), node.add_user("app", "", EVERYTHING));
    assert_eq!(refused_open(&node.in_vhost("missing"), |_| {}), "not-found");
    assert_eq!(refused_open(&user.in_vhost(&vhost.vhost), |_| {}), "unauthorized-access");
    assert_eq!(refused_open(&node, |open| open.max_frame_size = 511.into()), "invalid-field");
    assert_eq!(refused_open(&node, |open| open.idle_time_out = Some(1)), "invalid-field");
    assert_eq!(node.put("/api/user-limits/app/max-connections", &json!({ "value": 0 })).0, 204);
    assert_eq!(refused_open(&user, |_| {}), "resource-limit-exceeded");
}

#[test]
fn both_ends_keep_their_idle_timeouts() {
    let node = Node::new().setting("HEARTBEAT_SECONDS", "2").started();
    let mut peer = Peer::dial(&node);
    assert!(peer.log_in());
    assert_eq!(peer.open(|open| open.idle_time_out = Some(200)).idle_time_out, Some(1000));
    // The broker beats until it gives the silent client up.
    let frames: Vec<_> = std::iter::from_fn(|| peer.frame()).collect();
    assert!(frames.len() > 2 && frames.iter().all(|frame| frame.len() == 8));
    assert!(node.log().contains("missed heartbeats"));
}

#[test]
fn the_api_shows_a_connection_with_its_links_and_closes_it() {
    let node = Node::start();
    node.wire().queue_with("q", &["x"]);
    let named = [(Symbol::from("connection_name"), Value::from("billing"))];
    let mut peer = Peer::connect_with(&node, |open| open.properties = Some(named.into_iter().collect()));
    peer.attach(receiver(0, "/queues/q"));
    peer.credit(0, 0, 5).delivery();
    let shown = json!([{ "protocol": "AMQP 1-0", "user_provided_name": "billing", "channels": 1 }]);
    settles_at(shown, || node.api("connections?columns=protocol,user_provided_name,channels"));
    assert_eq!(node.api("channels?columns=messages_unacknowledged"), json!([{ "messages_unacknowledged": 1 }]));
    assert_eq!(node.api("consumers")[0]["queue"]["name"], "q");
    assert_eq!(node.http("DELETE", "/api/connections/username/guest").0, 204);
    assert_eq!(peer.connection_error(), "connection:forced");
    assert_eq!(node.wire().counts("q"), (1, 0));
}
