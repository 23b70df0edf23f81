//! Passwords, and the audit of logins and changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use crate::support::*;

#[test]
fn hashes_that_rabbitmq_made_keep_working() {
    let node = Node::start();
    // Of "test12", with the salt 90 8D C6 0A.
    for (algorithm, hash) in [
        ("sha256", "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"),
        ("sha512", "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc="),
        ("md5", "kI3GChNpte2FApYFXScl+0dIluk="),
    ] {
        let user = json!({ "password_hash": hash, "hashing_algorithm": format!("rabbit_password_hashing_{algorithm}"), "tags": "management" });
        assert!(node.put("/api/users/u", &user).0 < 300);
        assert_eq!(
            ["test12", "test13"].map(|password| node.as_user("u", password).http("GET", "/api/whoami").0),
            [200, 401]
        );
        assert_eq!(node.api("users/u")["password_hash"], hash);
    }
    for bad in [json!({ "password_hash": "not base64", "tags": "" }), json!({ "password_hash": "AAAA", "tags": "" })] {
        assert!(node.put("/api/users/u", &bad).1["reason"].as_str().unwrap().starts_with("password_hash"));
    }
}

#[test]
fn a_blank_password_is_refused_although_its_hash_matches() {
    let node = Node::start();
    let hash = leveret::auth::PasswordHash::new(leveret::auth::Hashing::Sha256, b"").export();
    assert_eq!(node.put("/api/users/u", &json!({ "password_hash": hash, "tags": "management" })).0, 201);
    assert_eq!(node.as_user("u", "").http("GET", "/api/whoami").0, 401);
    assert_eq!(node.as_user("u", "").dial().log_in().connection_error_code(), 403);
}

#[test]
fn a_password_is_stored_slowly_hashed_and_a_new_one_replaces_it_at_once() {
    let mut node = Node::start();
    let old = node.add_user("u", "management", EVERYTHING);
    assert_eq!(node.api("users/u")["hashing_algorithm"], "leveret_password_hashing_argon2id");
    old.wire();
    assert_eq!(node.put("/api/users/u", &json!({ "password": "newer", "tags": "management" })).0, 204);
    for _ in 0..2 {
        assert_eq!(old.dial().log_in().connection_error_code(), 403);
        node.as_user("u", "newer").wire();
        node.restart(Node::kill);
    }
    node.put("/api/users/u", &json!({ "tags": "management" }));
    assert_eq!(["newer", ""].map(|password| node.as_user("u", password).http("GET", "/api/whoami").0), [401; 2]);
}

#[test]
fn a_storm_of_wrong_passwords_holds_up_no_other_user() {
    let mut node = Node::start();
    let [victim, bystander] = ["victim", "bystander"].map(|name| node.add_user(name, "", EVERYTHING));
    // A node that has seen a right password answers for that user without the slow hash.
    node.restart(Node::stop);
    let (over, refused) = (AtomicBool::new(false), || node.log().matches("login refused").count());
    let mut storm: Vec<_> = (0..300).map(|_| victim.as_user("victim", "wrong").dial()).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| storm.iter_mut().take_while(|_| !over.load(Relaxed)).for_each(|wire| _ = wire.log_in()));
        wait_until("the storm has begun", || refused() > 2);
        bystander.wire().queue_with("q", &["through"]);
        over.store(true, Relaxed);
    });
    assert!(refused() < 300, "the bystander waited for the whole storm");
}

#[test]
fn refused_logins_and_changes_are_audited_as_text_and_without_secrets() {
    let node = Node::new().setting("LOG_LEVEL", "error").started();
    node.put("/api/users/u", &json!({ "password": "hunter2", "tags": "" }));
    let (status, error) = node.put("/api/users/u", &json!({ "password": 20252026, "tags": "" }));
    assert_eq!((status, &error["reason"].as_str().unwrap()[..27]), (400, "password: expected a string"));
    node.as_user("evil\nINFO forged", "hunter3").dial().log_in().connection_error();
    node.as_user("u", "hunter2").dial().refused_vhost();
    node.as_user("u", "hunter2").http("DELETE", "/api/users/guest");
    node.as_user("u", "hunter4").http("GET", "/api/overview");
    node.api("auth/hash_password/hunter5");
    node.http("POST", "/api/auth/hash_password/hunter6");
    let log = node.log();
    let lines: Vec<_> = log.lines().collect();
    let expected = [
        r#"user="guest" method=PUT path="/api/users/u" status=201"#,
        "status=400",
        r#"user="evil\nINFO forged" reason="invalid credentials""#,
        "access to vhost '/' refused for user 'u'",
        r#"user="u" reason="Not management user""#,
        r#"protocol="HTTP""#,
    ];
    assert_eq!(lines.len(), expected.len(), "{log}");
    for (line, part) in lines.iter().zip(expected) {
        assert!(line.contains("audit: ") && line.contains("peer=127.") && line.contains(part), "{line}");
    }
    assert!(!log.contains("hunter") && !log.contains("20252026"));
}

#[test]
fn an_administrator_from_the_settings_gets_into_a_cluster_that_exists() {
    let mut node = Node::start();
    node.http("PUT", "/api/vhosts/older");
    node.stop();
    let node = node.setting("ADMIN_PASSWORD", "sesame").started();
    node.as_user("admin", "sesame").in_vhost("older").wire().queue_with("q", &["in"]);
}
