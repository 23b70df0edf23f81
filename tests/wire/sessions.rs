//! The cookie with which the web console logs in.

use serde_json::json;

use crate::support::*;

const BY_COOKIE: &str = "x-leveret-session: 1";

/// The `Set-Cookie` line's value.
fn log_in(user: &Endpoint, more: &[&str]) -> String {
    let login = format!("authorization: {}", user.basic_login());
    let (status, head, body) = user.fetch_with_head("POST /api/session", &[&[&*login], more].concat());
    assert_eq!(status, 204, "{body}");
    head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap().into()
}

/// A header that brings a new session's cookie.
pub fn cookie_of(user: &Endpoint) -> String {
    format!("cookie: theme=dark; {}", log_in(user, &[]).split(';').next().unwrap())
}

pub fn works(node: &Endpoint, cookie: &str) -> bool {
    node.fetch("GET /api/whoami", &[BY_COOKIE, cookie]).0 == 200
}

#[test]
fn a_session_holds_on_every_node_until_its_logout() {
    let mut cluster = Cluster::start();
    let (cookie, other) = (cookie_of(&cluster[0]), cookie_of(&cluster[0]));
    assert!(cluster.iter().all(|node| works(node, &cookie)));
    assert_eq!(cluster[1].fetch("DELETE /api/session", &[BY_COOKIE, &cookie]).0, 204);
    assert!(cluster.iter().all(|node| !works(node, &cookie) && works(node, &other)));

    cluster[1].kill();
    cluster[2].kill();
    let attention = || cluster[0].fetch("GET /api/attention", &[BY_COOKIE, &other]).1;
    wait_until("the last node knows that it is alone", || attention().contains("no_majority"));
    assert_eq!(cluster[0].http("POST", "/api/session").0, 503);
}

#[test]
fn a_session_outlives_a_restart_and_new_tags_but_not_its_password_or_user() {
    let mut node = Node::new().setting("PASSWORD_HASHING", "sha256").started();
    let user = node.add_user("ann", "management", EVERYTHING);
    let cookie = cookie_of(&user);
    node.restart(Node::kill);
    node.put("/api/users/ann", &json!({ "password": "secret", "tags": "monitoring" }));
    assert_eq!(node.fetch("GET /api/nodes", &[BY_COOKIE, &cookie]).0, 200);
    assert_eq!(node.fetch("POST /api/session", &[BY_COOKIE, &cookie]).0, 401, "a cookie has renewed itself");

    // The very same hash must not bring a session back.
    let before = node.api("users/ann");
    node.put("/api/users/ann", &json!({ "password": "other", "tags": "monitoring" }));
    node.put("/api/users/ann", &before);
    assert!(!works(&node, &cookie));
    let cookie = cookie_of(&user);
    node.http("DELETE", "/api/users/ann");
    node.put("/api/users/ann", &before);
    assert!(!works(&node, &cookie) && works(&node, &cookie_of(&user)));
}

#[test]
fn a_session_expires() {
    let node = Node::new().setting("LOGIN_TIMEOUT_SECONDS", "1").started();
    let cookie = cookie_of(&node);
    wait_until("it has expired", || !works(&node, &cookie));
}

#[test]
fn one_login_too_many_ends_the_oldest() {
    let node = Node::start();
    let cookies = Vec::from_iter((0..110).map(|_| cookie_of(&node)));
    assert_eq!(cookies.iter().filter(|cookie| works(&node, cookie)).count(), 100);
    assert!(!works(&node, &cookies[0]) && works(&node, &cookies[109]));
}

#[test]
fn a_cookie_is_kept_from_scripts_and_from_other_sites() {
    let node = Node::start();
    assert!(log_in(&node, &[]).ends_with("; HttpOnly; SameSite=Strict; Max-Age=28800"));
    assert!(log_in(&node, &["x-forwarded-proto: https"]).contains("; Secure;"));

    let (cookie, host) = (cookie_of(&node), format!("host: {}:15672", node.host));
    let status = |request, more: &[&str]| node.fetch(request, &[&[&*cookie, &host], more].concat()).0;
    for request in ["GET /api/users", "PUT /api/vhosts/new"] {
        assert_eq!(status(request, &[]), 401);
        assert_eq!(status(request, &[BY_COOKIE, "sec-fetch-site: same-site"]), 401);
        assert_eq!(status(request, &[BY_COOKIE, "origin: http://elsewhere.example"]), 401);
        // It is guest's, who is local only.
        assert_eq!(status(request, &[BY_COOKIE, "x-forwarded-for: 192.0.2.1"]), 401);
    }
    assert_eq!(status("PUT /api/vhosts/new", &[BY_COOKIE, &format!("origin: http://{}:15672", node.host)]), 201);
    let login = format!("authorization: {}", node.basic_login());
    assert_eq!(node.fetch("POST /api/session", &[&login, "sec-fetch-site: cross-site"]).0, 401);
}

#[test]
fn a_refused_session_does_not_ask_the_browser_for_a_password() {
    let node = Node::start();
    let remembered = format!("authorization: {}", node.basic_login());
    let forged = format!("cookie: leveret_session={}Z3Vlc3Q", "A".repeat(43));
    for header in ["accept: */*", "cookie: leveret_session=;;=é", &forged, &remembered] {
        let (status, head, _) = node.fetch_with_head("GET /api/whoami", &[BY_COOKIE, header]);
        assert!(status == 401 && !head.contains("www-authenticate"), "{header}: {head}");
    }
    let (status, head, _) = node.as_user("guest", "wrong").fetch_with_head("POST /api/session", &[]);
    assert!(status == 401 && !head.contains("www-authenticate") && !head.contains("set-cookie"), "{head}");
}
