//! WebSocket, HTTP and CoAP.

use std::net::UdpSocket;

use base64::prelude::*;
use coap_lite::{CoapOption, MessageClass, MessageType, RequestType};
use fe2o3_amqp::{Receiver, Sender};
use fe2o3_amqp_types::messaging::{
    ApplicationProperties, Data, Header, Message, MessageId, Properties as Properties10,
};
use fe2o3_amqp_types::primitives::{Binary, SimpleValue};
use serde_json::json;

use crate::support::*;

fn web_device(endpoint: &Endpoint, headers: &[(&'static str, &str)]) -> Device {
    endpoint.knock_on(Box::new(endpoint.web_socket(endpoint.socket(WEB_PORTS).1, headers).unwrap()), hello(V5, ""))
}

fn web_wire(endpoint: &Endpoint) -> Wire {
    let (tcp, socket) = endpoint.socket(WEB_PORTS);
    let web = endpoint.web_socket(socket, &[("sec-websocket-protocol", "amqp")]).unwrap();
    Wire::over((tcp, Box::new(web)), endpoint.clone()).opened()
}

struct Coap(UdpSocket);

impl Coap {
    fn to(node: &Node) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect((&*node.host, 5683)).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
        Self(socket)
    }

    fn post(path: &str, query: &str, body: &str) -> coap_lite::Packet {
        let mut request = coap_lite::Packet::new();
        request.header.set_type(MessageType::Confirmable);
        (request.header.code, request.header.message_id) = (MessageClass::Request(RequestType::Post), rand::random());
        request.set_token(noise(4));
        path.split('/').for_each(|level| request.add_option(CoapOption::UriPath, level.into()));
        query.split_terminator('&').for_each(|pair| request.add_option(CoapOption::UriQuery, pair.into()));
        request.payload = body.into();
        request
    }

    /// The code of the answer.
    fn ask(&self, request: &coap_lite::Packet) -> String {
        let mut datagram = [0; 1500];
        self.0.send(&request.to_bytes().unwrap()).unwrap();
        let length = self.0.recv(&mut datagram).unwrap();
        let answer = coap_lite::Packet::from_bytes(&datagram[..length]).unwrap();
        assert_eq!((answer.header.message_id, answer.get_token()), (request.header.message_id, request.get_token()));
        answer.header.get_code()
    }
}

const GUEST: &str = "username=guest&password=guest";

#[test]
fn mqtt_and_amqp_pass_large_messages_over_websocket_with_and_without_tls() {
    let authority = Authority::new();
    let (node, large) = (authority.node().started(), noise(3 * MIB));
    for (endpoint, queue) in [(Endpoint::clone(&node), "plain"), (authority.client(&node, None), "secure")] {
        let (mut device, mut wire) =
            (web_device(&endpoint, &[("sec-websocket-protocol", "mqtt")]), web_wire(&endpoint));
        device.subscribe("down", options(1));
        node.connect().queue(queue).bind(queue, "amq.topic", queue);
        wire.call(consume(queue, "c").no_ack());
        assert_eq!(device.publish(publication(queue, &large, 1)), 0);
        assert!(wire.delivery().body == large);
        wire.send_content(publish("amq.topic", "down"), PERSISTENT, &large);
        assert!(device.message().payload == large);
        device.leave();
        wire.close();
    }
}

#[test]
fn a_page_of_another_site_is_not_a_local_client() {
    let node = Node::start();
    assert_eq!(web_device(&node, &[("origin", "http://localhost:3000")]).verdict(), 0);
    assert_eq!(web_device(&node, &[("origin", "https://example.com")]).verdict(), 0x86);
    assert_eq!(web_device(&node, &[("x-forwarded-for", "192.0.2.1")]).verdict(), 0x86);
    assert_eq!(web_device(&node.add_user("app", "", EVERYTHING), &[("origin", "https://example.com")]).verdict(), 0);
    assert!(node.web_socket(node.socket(WEB_PORTS).1, &[("sec-websocket-protocol", "v12.stomp")]).is_none());
}

#[test]
fn a_web_socket_takes_no_large_message_before_the_login() {
    let node = Node::start();
    let mut web = node.web_socket(node.socket(WEB_PORTS).1, &[]).unwrap();
    let connect = Packet::Connect(hello(V5, "")).encode().unwrap();
    let (first, rest) = connect.as_ref().split_at(1);
    web.0.send(first.to_vec().into()).unwrap();
    // The broker may hang up before all of it is sent.
    _ = web.0.send([rest, &b"\xc0\0".repeat(MIB)].concat().into());
    assert!(!matches!(web.0.read(), Ok(tungstenite::Message::Binary(_))));
}

#[test]
fn http_publishes_for_any_user_with_the_permission_and_names_a_bad_field() {
    let node = Node::start();
    let (user, body) =
        (node.add_user("app", "", EVERYTHING), json!({ "topic": "a/b", "payload": "aGk=", "retain": true }));
    assert_eq!(user.post("/publish", &body), (200, json!({ "status": "ok" })));
    assert_eq!(super::retained::greeting(&node, "#"), [("a/b".into(), "hi".into())]);

    assert_eq!(node.as_user("app", "wrong").post("/publish", &body).0, 401);
    assert_eq!(node.add_user("reader", "", ["", "", ".*"]).post("/publish", &body).0, 403);
    assert_eq!(user.post("/publish?vhost=elsewhere", &body).0, 403);
    assert_eq!(user.http("GET", "/publish").0, 405);
    let by_header = |secret| node.fetch("POST /publish", &["x-fluxmq-username: app", secret]).0;
    assert_eq!(["authorization: secret", "authorization: wrong"].map(by_header), [400, 401]);
    let bad = [
        (json!({}), "topic"),
        (json!({ "topic": "a/#" }), "topic"),
        (json!({ "topic": "a", "payload": "not base64" }), "payload"),
        (json!({ "topic": "a", "qos": 3 }), "qos"),
        (json!({ "topic": "a", "qos": -1 }), "qos"),
        (json!({ "topic": "a", "retain": "yes" }), "retain"),
        (json!({ "topic": "a", "paylod": "" }), "paylod"),
    ];
    for (body, field) in bad {
        let (status, answer) = user.post("/publish", &body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(field), "{body}: {status} {answer}");
    }
}

#[test]
fn coap_needs_a_login_and_stores_a_repeated_request_once() {
    let node = Node::new().setting("COAP_PORT", "5683").started();
    let (coap, client) = (Coap::to(&node), node.connect());
    client.queue("q").bind("q", "amq.topic", "a.#");
    node.add_user("reader", "", ["", "", ".*"]);
    let first = Coap::post("a/b", GUEST, "once");
    assert_eq!([coap.ask(&first), coap.ask(&first)], ["2.04"; 2]);
    let mut same_id = first;
    same_id.payload = "after a restart".into();
    assert_eq!(coap.ask(&same_id), "2.04");
    assert_eq!(coap.ask(&Coap::post("mqtt/publish/a", GUEST, "old path")), "2.04");

    let refused = [
        ("a", "", "4.01"),
        ("a", "username=guest&password=wrong", "4.01"),
        ("a", "username=reader&password=secret", "4.03"),
        ("a/#", GUEST, "4.00"),
        ("mqtt/a", GUEST, "4.00"),
        ("a", "retain=true", "4.00"),
    ];
    for (path, query, code) in refused {
        assert_eq!(coap.ask(&Coap::post(path, query, "refused")), code, "{path}?{query}");
    }
    let mut in_blocks = Coap::post("a", GUEST, "a part");
    in_blocks.add_option(CoapOption::Block1, vec![0x0E]);
    coap.0.send(b"\x40").unwrap();
    assert_eq!(coap.ask(&in_blocks), "4.02");
    assert_eq!(client.drain("q"), ["once", "after a restart", "old path"]);
}

/// What a consumer sees of a message: its body, content type, correlation id and the header `k`.
type Seen = [Option<String>; 4];

#[test]
fn every_protocol_reaches_every_protocol_that_consumes() {
    use lapin::BasicProperties;
    use leveret::message::{Properties, Property};

    let node = Node::new().setting("COAP_PORT", "5683").started();
    let client = node.connect();
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut consumers = Vec::<(&str, Box<dyn FnMut() -> Seen>)>::new();
    for (name, mut wire) in [("amqp", node.wire()), ("amqp-ws", web_wire(&node))] {
        client.queue(name).bind(name, "amq.topic", "t.x");
        wire.call(consume(name, "c").no_ack());
        let next = move || {
            let delivery = wire.delivery();
            let (properties, find) =
                (Properties::parse(&delivery.properties).unwrap(), |it| Properties::find(&delivery.properties, it));
            assert!(properties.persistent);
            let header = properties.headers.get("k").and_then(|field| field.as_bytes());
            [Some(&*delivery.body), find(Property::ContentType), find(Property::CorrelationId), header]
                .map(|it| it.map(lossy))
        };
        consumers.push((name, Box::new(next)));
    }
    for (name, mut device) in
        [("v3", node.device(hello(V3, ""))), ("v5", node.device(hello(V5, ""))), ("v5-ws", web_device(&node, &[]))]
    {
        device.subscribe("t/+", options(1));
        let next = move || {
            let v5::Publish { topic_name, qos_pid, payload, properties, .. } = device.message();
            assert_eq!((&*topic_name, qos_pid.qos()), ("t/x", at_qos(1)));
            let header =
                properties.user_properties.iter().find(|each| &*each.name == "k").map(|it| it.value.as_bytes());
            let content_type = properties.content_type.as_deref().map(str::as_bytes);
            [Some(&*payload), content_type, properties.correlation_data.as_deref(), header].map(|it| it.map(lossy))
        };
        consumers.push((name, Box::new(next)));
    }
    client.queue("amqp10").bind("amqp10", "amq.topic", "t.x");
    let (_connection, mut session) = run(crate::amqp10::client::connect(&node, 65_536));
    let mut sender = run(Sender::attach(&mut session, "out", "/exchanges/amq.topic/t.x")).unwrap();
    let mut receiver = run(Receiver::attach(&mut session, "in", "/queues/amqp10")).unwrap();
    let next = move || {
        let message = run(receiver.recv::<Data>()).unwrap().into_message();
        let properties = message.properties.unwrap_or_default();
        let header = message.application_properties.and_then(|all| all.get("k").cloned());
        let id = properties.correlation_id.map(|id| if let MessageId::String(id) = id { id } else { panic!("{id:?}") });
        let header = header.map(|it| if let SimpleValue::String(text) = it { text } else { panic!("{it:?}") });
        [Some(lossy(&message.body.0)), properties.content_type.map(|name| name.as_str().to_owned()), id, header]
    };
    consumers.push(("amqp10", Box::new(next)));
    // The first `count` parts of it must arrive.
    let mut expect = |body: &str, count: usize| {
        for (name, next) in &mut consumers {
            let (sent, count) = ([body, "application/json", "c1", "v"], if *name == "v3" { 1 } else { count });
            assert_eq!(
                next(),
                std::array::from_fn(|place| (place < count).then(|| sent[place].to_owned())),
                "{body} to {name}"
            );
        }
    };

    let basic: BasicProperties = headers([("k", string("v"))]).with_content_type("application/json".into());
    client.publish_with("amq.topic", "t.x", "amqp", basic.with_correlation_id("c1".into()).with_delivery_mode(2));
    expect("amqp", 4);
    web_wire(&node).send_content(publish("amq.topic", "t.x"), PERSISTENT, "amqp-ws").sync();
    expect("amqp-ws", 1);
    let message = Message::builder()
        .header(Header::builder().durable(true).build())
        .properties(Properties10::builder().content_type("application/json").correlation_id("c1".to_owned()).build())
        .application_properties(ApplicationProperties::builder().insert("k", "v").build());
    assert!(run(sender.send(message.data(Binary::from(b"amqp10".to_vec())).build())).unwrap().is_accepted());
    expect("amqp10", 4);
    node.device(hello(V3, "")).publish(publication("t/x", "v3", 2));
    expect("v3", 1);
    let properties = PublishProperties {
        content_type: Some("application/json".into()),
        correlation_data: Some("c1".into()),
        user_properties: user_properties(&[("k", "v")]),
        ..Default::default()
    };
    for (name, mut device) in [("v5", node.device(hello(V5, ""))), ("v5-ws", web_device(&node, &[]))] {
        device.publish(v5::Publish { properties: properties.clone(), ..publication("t/x", name, 1) });
        expect(name, 4);
    }
    node.post("/publish", &json!({ "topic": "t/x", "payload": BASE64_STANDARD.encode("http"), "qos": 1 }));
    expect("http", 1);
    let mut post = Coap::post("t/x", GUEST, "coap");
    post.add_option(CoapOption::ContentFormat, vec![50]);
    Coap::to(&node).ask(&post);
    expect("coap", 2);
}

#[test]
fn text_and_the_way_back_cross_between_mqtt_and_amqp_1_0() {
    let node = Node::start();
    node.connect().queue("q").bind("q", "amq.topic", "up");
    let mut device = node.subscriber(hello(V5, "d"), "down/+", 1);
    let (payload_is_utf8, correlation_data) = (Some(true), Some(vec![0, 255].into()));
    let sent = PublishProperties {
        payload_is_utf8,
        correlation_data,
        response_topic: "down/d".try_into().ok(),
        ..Default::default()
    };
    device.publish(v5::Publish { properties: sent.clone(), ..publication("up", "ping", 1) });
    run(async {
        let (_connection, mut session) = crate::amqp10::client::connect(&node, 65_536).await;
        let mut receiver = Receiver::attach(&mut session, "in", "/queues/q").await.unwrap();
        let request = receiver.recv::<String>().await.unwrap().into_message();
        let properties = request.properties.unwrap();
        assert_eq!(request.body, "ping");
        let mut sender = Sender::attach(&mut session, "out", properties.reply_to.clone().unwrap()).await.unwrap();
        assert!(
            sender.send(Message::builder().properties(properties).value("pong").build()).await.unwrap().is_accepted()
        );
    });
    let answer = device.message();
    assert_eq!((payload(&answer), answer.properties), ("pong".into(), sent));
}
