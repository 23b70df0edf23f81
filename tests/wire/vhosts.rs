//! Vhosts, through the HTTP API and the command line.

use std::process::Output;

use serde_json::json;

use crate::support::*;

fn vhosts_command(endpoint: &Endpoint, arguments: &[&str]) -> Output {
    leveret().arg("vhosts").args(arguments).args(["--url", &endpoint.http_url()]).output().unwrap()
}

#[test]
fn the_same_names_in_two_vhosts_are_different_things() {
    let broker = Broker::start();
    let other = broker.scratch_vhost();
    let (here, there) = (broker.connect(), other.connect());
    here.exchange("x", "fanout").bind("q", "x", "").bind("only here", "amq.fanout", "");
    there.exchange("x", "topic").bind("q", "x", "#").publish("x", "k", "there").publish("amq.fanout", "", "there");
    assert_eq!([here.publish("x", "", "here").drain("q"), there.drain("q")], [["here"], ["there"]]);
    assert_eq!(here.drain("only here"), NOTHING);
    assert!(!other.wire().has_queue("only here"));
}

#[test]
fn the_api_creates_lists_and_deletes_vhosts() {
    let broker = Broker::start();
    let other = broker.scratch_vhost();
    assert_eq!(broker.http("PUT", &other.path()).0, 204);
    assert_eq!(broker.http("GET", &other.path()).1["name"], other.vhost);
    assert_eq!(broker.http("GET", "/api/vhosts/%2F").1["name"], "/");
    assert!(broker.http("GET", "/api/vhosts").1.as_array().unwrap().iter().any(|vhost| vhost["name"] == other.vhost));
    assert_eq!(broker.http("DELETE", &other.path()).0, 204);
    for method in ["GET", "DELETE"] {
        let not_found = json!({"error": "Object Not Found", "reason": "Not Found"});
        assert_eq!(broker.http(method, &other.path()), (404, not_found));
    }
}

#[test]
fn deleting_a_vhost_closes_its_connections_and_no_others() {
    let broker = Broker::start();
    let other = broker.scratch_vhost();
    let (mut inside, mut outside) = (other.wire(), broker.wire());
    broker.http("DELETE", &other.path());
    // Now and then RabbitMQ says "down".
    let error = inside.connection_error().replace("is down", "is deleted");
    assert_eq!(error, format!("320 CONNECTION_FORCED - vhost '{}' is deleted", other.vhost));
    assert_eq!(other.dial().log_in().tune(2047, FRAME_MAX, 0).ask_for_vhost().connection_error_code(), 530);
    outside.sync();
}

#[test]
fn a_vhost_that_is_created_again_is_empty() {
    let broker = Broker::start();
    let other = broker.scratch_vhost();
    other.connect().exchange("x", "fanout").bind("q", "x", "").publish("x", "", "old");
    assert_eq!(["DELETE", "PUT"].map(|method| broker.http(method, &other.path()).0), [204, 201]);
    assert!(!other.wire().has_exchange("x"));
    assert_eq!(other.connect().queue("q").drain("q"), NOTHING);
}

#[test]
fn the_api_needs_a_login() {
    let broker = Broker::start();
    assert_eq!(broker.status_without_login("/api/vhosts"), Some(401));
    let refused = (401, json!({"error": "not_authorized", "reason": "Not_Authorized"}));
    assert_eq!(broker.as_user("guest", "wrong").http("GET", "/api/vhosts"), refused);
    assert_eq!(broker.as_user("nobody", "guest").http("PUT", "/api/vhosts/refused"), refused);
    assert_eq!(broker.http("GET", "/api/vhosts/refused").0, 404);
}

#[test]
fn the_command_line_adds_lists_and_deletes_vhosts() {
    let node = Node::new().setting("ADMIN_USER", "ada").setting("ADMIN_PASSWORD", "sesame").started();
    let admin = node.as_user("ada", "sesame");
    let listed = || String::from_utf8(vhosts_command(&admin, &["list"]).stdout).unwrap();
    assert!(vhosts_command(&admin, &["add", "shop/test"]).status.success());
    assert_eq!(listed().lines().collect::<Vec<_>>(), ["/", "shop/test"]);
    admin.in_vhost("shop/test").wire().close();
    assert!(vhosts_command(&admin, &["delete", "shop/test"]).status.success());
    assert_eq!(listed(), "/\n");
}

#[test]
fn a_command_that_fails_says_why_in_one_line() {
    let (node, stopped) = (Node::start(), Node::new());
    for output in [
        vhosts_command(&node.as_user("guest", "wrong"), &["list"]),
        vhosts_command(&node, &["delete", "missing"]),
        vhosts_command(&stopped, &["list"]),
    ] {
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stderr).lines().count(), 1, "{output:?}");
    }
}
