//! The PROXY protocol, and who counts as being on this machine.

use serde_json::json;

use crate::support::*;

const REMOTE_V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 5672\r\n";
const LOOPBACK_V1: &[u8] = b"PROXY TCP6 ::1 ::1 4000 5672\r\n";
/// The same as `REMOTE_V1`, with an extension after the addresses.
const REMOTE_V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x07\xc0\0\x02\x01\x0f\xa0\x16\x28\x04\0\x01\0";
const HEALTH_CHECK_V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

fn behind(endpoint: &Endpoint, header: &[u8]) -> Endpoint {
    Endpoint { proxy_header: header.into(), ..endpoint.clone() }
}

#[test]
fn guest_and_anonymous_go_by_the_real_address() {
    let authority = Authority::new();
    let node = authority.node().setting("PROXY_FROM", "192.0.2.0/24, 127.0.0.0/8").started();
    for endpoint in [Endpoint::clone(&node), authority.client(&node, None)] {
        for header in [REMOTE_V1, REMOTE_V2, HEALTH_CHECK_V2, b"PROXY UNKNOWN\r\n"] {
            let far = behind(&endpoint, header);
            assert_eq!(far.dial().log_in().connection_error_code(), 403);
            assert_eq!(
                far.dial().log_in_with(&["authentication_failure_close"], "ANONYMOUS", b"").connection_error_code(),
                403
            );
            assert_eq!(["GET /api/whoami", "GET /readyz"].map(|request| far.fetch(request, &[]).0), [401, 200]);
        }
        behind(&endpoint, LOOPBACK_V1).wire();
    }
    assert!(node.log().contains("peer=192.0.2.7:4000"));
}

#[test]
fn a_connection_is_listed_under_its_clients_address() {
    let node = Node::new().setting("PROXY_FROM", "127.0.0.1").setting("ADMIN_PASSWORD", "sesame").started();
    for header in [REMOTE_V1, REMOTE_V2] {
        let far = behind(&node.as_user("admin", "sesame"), header);
        let wire = far.wire();
        let listed = || far.fetch("GET /api/connections?columns=name", &[]).1;
        assert_eq!(listed(), json!([{ "name": "192.0.2.7:4000 -> 192.0.2.1:5672" }]).to_string());
        wire.close();
        settles_at("[]".into(), listed);
    }
}

#[test]
fn a_listed_balancer_must_send_a_sound_header_and_nobody_else_may() {
    let listed = Node::new().setting("PROXY_FROM", "127.0.0.0/8").started();
    let long = [b"PROXY ", &[b'x'; 200][..]].concat();
    for header in
        [&b""[..], b"PROXY TCP4 nonsense\r\n", b"PROXY \xff\xfe\r\n", &long, b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x01x"]
    {
        behind(&listed, header).dial().write(b"AMQP\0\0\x09\x01").expect_hang_up();
    }
    assert_eq!(["GET /api/whoami", "GET /healthz"].map(|request| listed.fetch(request, &[]).0), [400, 200]);
    let other = Node::new().setting("PROXY_FROM", "192.0.2.1").started();
    assert_eq!(behind(&other, LOOPBACK_V1).dial().read(8).unwrap(), b"AMQP\0\0\x09\x01");
    assert_eq!(behind(&other, LOOPBACK_V1).fetch("GET /api/whoami", &[]).0, 400);
}

#[test]
fn guest_does_not_come_through_a_reverse_proxy_on_this_machine() {
    let node = Node::start();
    let login = format!("authorization: {}", node.basic_login());
    assert_eq!(node.fetch("GET /api/whoami", &[&login, "x-forwarded-for: 192.0.2.7"]).0, 401);
}
