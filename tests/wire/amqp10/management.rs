//! The management link.

use fe2o3_amqp_types::messaging::AmqpValue;

use super::peer::*;
use crate::support::{Endpoint, Node};

fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

fn get(map: &Value, key: &str) -> Value {
    let Value::Map(entries) = map else { panic!("{map:?}") };
    entries.get(&Value::from(key)).unwrap().clone()
}

fn manager(endpoint: &Endpoint) -> Peer {
    let mut peer = Peer::connect(endpoint);
    for attach in [sender(0, "/management"), receiver(1, "/management")] {
        peer.attach(Attach { name: "pair".into(), snd_settle_mode: SenderSettleMode::Settled, ..attach });
    }
    peer.credit(1, 0, 100);
    peer
}

impl Peer {
    fn ask(&mut self, method: &str, path: &str, body: Value) -> &mut Self {
        let properties = Properties::builder().message_id(7u64).to(path).subject(method).reply_to("$me").build();
        self.post(
            0,
            &encoded(&Message::builder().properties(properties).body(Body::Value(AmqpValue(body))).build()),
            true,
        )
    }

    fn request(&mut self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let answer = self.ask(method, path, body).delivery().message();
        let (properties, Body::Value(AmqpValue(body))) = (answer.properties.unwrap(), answer.body) else {
            panic!("no value")
        };
        assert_eq!(properties.correlation_id, Some(7u64.into()));
        (properties.subject.unwrap().parse().unwrap(), body)
    }
}

#[test]
fn queues_exchanges_and_bindings_are_declared_and_deleted() {
    let node = Node::start();
    let (mut peer, client) = (manager(&node), node.connect());
    let quorum = || map([("arguments", map([("x-queue-type", "quorum".into())]))]);
    let (status, queue) = peer.request("PUT", "/queues/a%20b", quorum());
    assert_eq!((status, get(&queue, "type"), get(&queue, "leader")), (201, "quorum".into(), node.name().into()));
    assert_eq!(peer.request("PUT", "/queues/a%20b", quorum()).0, 200);
    assert_eq!(peer.request("PUT", "/exchanges/e", map([("type", "headers".into())])).0, 204);
    let ends = [("source", "e".into()), ("destination_queue", "a b".into()), ("arguments", map([("n", 1.into())]))];
    assert_eq!(peer.request("POST", "/bindings", map(ends)).0, 204);
    client.publish("", "a b", "x").publish("", "a b", "y");
    assert_eq!(get(&peer.request("GET", "/queues/a%20b", Value::Null).1, "message_count"), 2u64.into());
    assert_eq!(
        peer.request("DELETE", "/queues/a%20b/messages", Value::Null),
        (200, map([("message_count", 2u64.into())]))
    );

    let listing = "/bindings?src=e&dstq=a+b&key=";
    let Value::List(bindings) = peer.request("GET", listing, Value::Null).1 else { panic!("no list") };
    let Value::String(location) = get(&bindings[0], "location") else { panic!("no location") };
    assert_eq!([(); 2].map(|()| peer.request("DELETE", &location, Value::Null).0), [204; 2]);
    assert_eq!(peer.request("GET", listing, Value::Null).1, Value::List(Vec::new()));
    assert_eq!(peer.request("DELETE", "/exchanges/e", Value::Null).0, 204);
    assert_eq!(peer.request("DELETE", "/queues/a%20b", Value::Null).0, 200);
    assert!(!node.wire().has_queue("a b") && !node.wire().has_exchange("e"));
}

#[test]
fn a_refused_request_has_its_status_and_a_missing_permission_ends_the_session() {
    let node = Node::start();
    node.connect().queue("q");
    let mut peer = manager(&node.add_user("app", "", ["^(q|amq.*)$", "", ""]));
    let requests = [
        ("GET", "/queues/missing", Value::Null, 404),
        ("PUT", "/queues/q", map([("durable", false.into())]), 409),
        ("PUT", "/queues/q", map([("durable", "yes".into())]), 400),
        ("PUT", "/queues/q", map([("lazy", true.into())]), 400),
        ("PUT", "/queues/amq.mine", map([]), 403),
        ("PUT", "/exchanges/q", map([("type", "odd".into())]), 400),
        ("DELETE", "/queues/", Value::Null, 400),
        ("GET", "/users", Value::Null, 400),
        ("PUT", "/auth/tokens", Value::Binary(b"secret".to_vec().into()), 204),
    ];
    for (method, path, body, status) in requests {
        assert_eq!(peer.request(method, path, body).0, status, "{method} {path}");
    }
    assert_eq!(condition(next!(peer.ask("PUT", "/queues/other", map([])), End).error), "unauthorized-access");
    peer.send(End { error: None }).begin();

    let mut peer = manager(&node);
    assert_eq!(
        peer.ask("PUT", "/auth/tokens", Value::Binary(b"wrong".to_vec().into())).connection_error(),
        "not-allowed"
    );
}

#[test]
fn a_user_who_has_lost_the_vhost_sees_no_bindings() {
    let node = Node::start();
    let mut peer = manager(&node.add_user("former", "", [""; 3]));
    assert_eq!(node.http("DELETE", &node.path_of("permissions", "former")).0, 204);
    peer.ask("GET", "/bindings?src=amq.topic&dstq=q&key=k", Value::Null);
    assert_eq!(condition(next!(peer, End).error), "unauthorized-access");
}
