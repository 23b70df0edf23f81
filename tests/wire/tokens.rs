//! Logins with JSON Web Tokens.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use base64::prelude::*;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use leveret::frontend::amqp091::codec::Long;
use parking_lot::Mutex;
use rcgen::{KeyPair, PublicKeyData};
use serde_json::{Value, json};

use crate::command_line::complaint;
use crate::support::*;

const ISSUER: &str = "https://issuer.example";
const ALL: &str = "rabbitmq.configure:*/* rabbitmq.write:*/* rabbitmq.read:*/*";

/// Good claims, but for the `changes`. `null` removes one.
fn claims(changes: Value) -> Value {
    let mut claims = json!({ "sub": "app", "iss": ISSUER, "aud": ["other", "rabbitmq"], "exp": get_current_timestamp() + 600, "scope": ALL });
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

fn hmac(secret: &str, changes: Value) -> String {
    jsonwebtoken::encode(&Header::default(), &claims(changes), &EncodingKey::from_secret(secret.as_bytes()).unwrap())
        .unwrap()
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn signed(key: &KeyPair, id: &str) -> String {
    let header = Header { kid: Some(id.into()), ..Header::new(Algorithm::ES256) };
    jsonwebtoken::encode(
        &header,
        &claims(json!({})),
        &EncodingKey::from_ec_pem(key.serialize_pem().as_bytes()).unwrap(),
    )
    .unwrap()
}

fn node_with(setting: &str, value: &str) -> Node {
    Node::new().setting("JWT_ISSUER", ISSUER).setting(setting, value)
}

fn admits(node: &Node, token: &str) -> bool {
    node.as_user("", token).dial().log_in().reply().method().name() == "connection.tune"
}

fn update(secret: &str) -> Method<'_> {
    ConnectionUpdateSecret { secret: Long(secret.as_bytes()), reason: "renewed" }
}

#[test]
fn a_token_must_be_signed_current_and_meant_for_this_broker() {
    let (node, now) = (node_with("JWT_SECRET", SECRET).started(), get_current_timestamp());
    assert!(admits(&node, &hmac(SECRET, json!({}))));
    let unsigned =
        [json!({ "alg": "none" }), claims(json!({}))].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let mut bad = vec![hmac("another secret, just as long as the first", json!({})), unsigned.join(".") + "."];
    for change in [
        json!({ "exp": now - 2 }),
        json!({ "exp": null }),
        json!({ "nbf": now + 600 }),
        json!({ "aud": "other" }),
        json!({ "aud": null }),
        json!({ "iss": "https://other.example" }),
        json!({ "iss": null }),
        json!({ "sub": null }),
    ] {
        bad.push(hmac(SECRET, change));
    }
    for token in bad {
        assert!(!admits(&node, &token), "{token}");
        assert!(!node.log().contains(token.split('.').nth(1).unwrap()));
    }
    node.wire();
}

#[test]
fn scopes_grant_vhosts_names_topics_and_tags() {
    let node = node_with("JWT_SECRET", SECRET).setting("JWT_SCOPE_CLAIMS", "scope,realm.roles").started();
    node.http("PUT", "/api/vhosts/other");
    let scope = "rabbitmq.configure:%2F/{sub}-* rabbitmq.write:%2F/amq.topic/news.* elsewhere.read:*/*";
    let token = hmac(SECRET, json!({ "scope": scope, "realm": { "roles": ["rabbitmq.tag:monitoring"] } }));
    let app = node.as_user("ignored", &token);
    let mut wire = app.wire();
    wire.call(declare("app-1"));
    wire.send_content(publish("amq.topic", "news.today"), &[0, 0], "").sync();
    assert!(wire.refusal(declare("other-1")).ends_with("refused for user 'app'"));
    assert!(wire.refusal(get("app-1")).starts_with("403"));
    assert!(wire.send_content(publish("amq.topic", "sport"), &[0, 0], "").channel_error().starts_with("403"));
    assert!(app.in_vhost("other").dial().refused_vhost().starts_with("530"));
    assert_eq!(app.api("whoami"), json!({ "name": "app", "tags": ["monitoring"], "is_internal_user": false }));
    let bearer = format!("authorization: Bearer {token}");
    assert_eq!(["GET /api/nodes", "GET /api/users"].map(|request| node.fetch(request, &[&bearer]).0), [200, 401]);
}

#[test]
fn a_connection_ends_with_its_token_unless_it_brings_a_new_one() {
    let node = node_with("JWT_SECRET", SECRET).started();
    let brief = node.as_user("", &hmac(SECRET, json!({ "exp": get_current_timestamp() + 5 })));
    let (mut renewing, mut expiring) = (brief.wire(), brief.wire());
    renewing.queue_with("q", &[]).call(consume("q", "c"));
    renewing
        .on(0)
        .send(update(&hmac(SECRET, json!({ "scope": "rabbitmq.configure:*/*" }))))
        .expect(ConnectionUpdateSecretOk);
    renewing.on(1).expect(BasicCancel { tag: "c", no_wait: true });
    assert_eq!(expiring.connection_error(), "320 CONNECTION_FORCED - credential expired");
    renewing.call(declare("still-here"));
    assert_eq!(
        renewing.on(0).send(update(&hmac(SECRET, json!({ "sub": "somebody else" })))).connection_error_code(),
        530
    );
}

#[test]
fn a_public_key_verifies_but_is_never_a_shared_secret() {
    let (key, file) = (new_key(), tempfile::NamedTempFile::new().unwrap());
    let node = || node_with("JWT_KEY_FILE", file.path().to_str().unwrap());
    std::fs::write(&file, key.serialize_pem()).unwrap();
    assert!(complaint(node()).contains("private key"));
    std::fs::write(&file, key.public_key_pem()).unwrap();
    let node = node().started();
    assert!(admits(&node, &signed(&key, "any")));
    assert!(!admits(&node, &signed(&new_key(), "any")));
    assert!(!admits(&node, &hmac(&key.public_key_pem(), json!({}))));
}

#[test]
fn rotated_keys_are_fetched_but_not_for_every_bad_token() {
    let (issuer, served) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new((String::new(), 0))));
    let (url, shared) = (format!("http://{}/keys", issuer.local_addr().unwrap()), served.clone());
    std::thread::spawn(move || {
        for mut socket in issuer.incoming().flatten().take(100) {
            BufReader::new(&socket).lines().find(|line| line.as_ref().map_or(true, String::is_empty));
            let (body, fetches) = &mut *shared.lock();
            *fetches += 1;
            _ = write!(socket, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    let publish = |key: &KeyPair, id: &str| {
        let [x, y] = [1, 33].map(|start| BASE64_URL_SAFE_NO_PAD.encode(&key.der_bytes()[start..start + 32]));
        let keys = json!([{ "kty": "unknown" }, { "kty": "EC", "crv": "P-256", "kid": id, "x": x, "y": y }]);
        served.lock().0 = json!({ "keys": keys }).to_string();
    };
    let (node, [old, new]) = (node_with("JWT_JWKS_URL", &url).started(), [(); 2].map(|()| new_key()));
    publish(&old, "old");
    assert!(admits(&node, &signed(&old, "old")));
    assert!((0..50).all(|number| !admits(&node, &signed(&new, &number.to_string()))));
    assert!(served.lock().1 < 25);
    publish(&new, "new");
    wait_until("the new key is known", || admits(&node, &signed(&new, "new")));
    assert!(!admits(&node, &signed(&old, "old")));
}

#[test]
fn unsafe_settings_are_refused() {
    assert!(complaint(Node::new().setting("JWT_SECRET", SECRET)).contains("needs jwt_issuer"));
    assert!(complaint(node_with("JWT_JWKS_URL", "http://issuer.example/keys")).contains("https://"));
}

#[test]
fn a_device_has_the_topics_of_its_token_until_that_expires_and_its_will_outlives_it() {
    let node = node_with("JWT_SECRET", SECRET).started();
    let scope = "rabbitmq.configure:*/mqtt-* rabbitmq.write:*/*/{sub}.* rabbitmq.read:*/*/{sub}.*";
    let holder = |seconds: u64| {
        node.as_user("any", &hmac(SECRET, json!({ "scope": scope, "exp": get_current_timestamp() + seconds })))
    };
    let mut watcher = holder(600).subscriber(hello(V5, "watcher"), "app/#", 1);
    assert_eq!(watcher.subscribe("#", options(1)), 0x87);
    assert_eq!(holder(600).knock(with_will(hello(V5, "d"), "other", "", 0)).verdict(), 0x87);
    assert_eq!(node.as_user("any", &hmac(&"x".repeat(32), json!({}))).knock(hello(V5, "d")).verdict(), 0x86);
    let mut device = holder(600).device(hello(V5, "d"));
    assert_eq!(device.publish(publication("app/state", "on", 1)), 0);
    device.send(publication("other", "refused", 1));
    assert_eq!(device.end(), Some(Reason::NotAuthorized));

    // On a slow machine a token may expire before it has been used.
    let knock = |seconds| holder(seconds).knock(with_will(hello(V5, "brief"), "app/state", "expired", 0));
    let mut brief = [2, 5, 20].into_iter().map(knock).find(|device| device.verdict() == 0).unwrap();
    assert_eq!(brief.end(), Some(Reason::MaximumConnectTime));
    assert_eq!(watcher.take(2), ["on", "expired"]);
}
