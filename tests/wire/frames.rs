//! Framing, and input that breaks it.

use leveret::frontend::amqp091::codec::{BODY, HEADER, HEARTBEAT, METHOD};
use leveret::message::Property;

use crate::support::*;

fn publish_frame(channel: u16) -> Vec<u8> {
    method_frame(channel, publish("", "orders"))
}

#[test]
fn a_frame_that_cannot_be_read_is_a_frame_error() {
    let broker = Broker::start();
    for (case, bytes) in [
        ("wrong end marker", b"\x08\x00\x00\x00\x00\x00\x00\x00".to_vec()),
        ("unknown frame type", frame(9, 1, b"x")),
        ("heartbeat with a payload", frame(HEARTBEAT, 0, b"x")),
        ("no method", frame(METHOD, 1, b"")),
        ("truncated arguments", frame(METHOD, 1, b"\x00\x3c\x00\x0a\x00")),
        ("trailing bytes", frame(METHOD, 1, b"\x00\x5a\x00\x0a\x00")),
    ] {
        assert_eq!(broker.wire().write(&bytes).connection_error_code(), 501, "{case}");
    }
}

#[test]
fn a_name_must_be_utf_8() {
    let broker = Broker::start();
    let declare = frame(METHOD, 1, b"\x00\x32\x00\x0a\x00\x00\x02\xff\xfe\x04\x00\x00\x00\x00");
    assert_eq!(broker.wire().write(&declare).connection_error(), "501 FRAME_ERROR - Malformed UTF-8 in shortstr");
}

#[test]
fn input_that_rabbitmq_gives_no_reason_for_is_a_frame_error_too() {
    let node = Node::start();
    let with_properties = |properties: &[u8]| [publish_frame(1), header_frame(1, properties, 0)].concat();
    for (case, bytes) in [
        ("unknown method", frame(METHOD, 1, b"\x00\x3c\x00\xff")),
        ("unknown class", frame(METHOD, 1, b"\x00\xff\x00\x0a")),
        ("truncated header", [publish_frame(1), frame(HEADER, 1, b"\x00\x3c")].concat()),
        ("truncated property", with_properties(b"\x80\x00\x09a")),
        ("unknown field type", with_properties(&property(Property::Headers, entry("a", b"?")))),
    ] {
        assert_eq!(node.wire().write(&bytes).connection_error_code(), 501, "{case}");
    }
}

#[test]
fn a_frame_above_the_negotiated_size_is_a_frame_error() {
    let broker = Broker::start();
    let mut wire = broker.dial();
    wire.log_in().tune(2047, 8192, 0).open();
    wire.write(&[publish_frame(1), header_frame(1, TRANSIENT, 8192), frame(BODY, 1, &[0; 8192])].concat()).sync();
    wire.write(&[publish_frame(1), header_frame(1, TRANSIENT, 8193), frame(BODY, 1, &[0; 8193])].concat());
    assert_eq!(wire.connection_error_code(), 501);
}

#[test]
fn a_frame_on_the_wrong_kind_of_channel_is_unexpected() {
    let broker = Broker::start();
    assert_eq!(broker.wire().write(&frame(HEARTBEAT, 1, b"")).connection_error_code(), 505);
    assert_eq!(broker.wire().write(&frame(BODY, 0, b"x")).connection_error_code(), 505);
}

#[test]
fn content_frames_out_of_order_are_unexpected() {
    let broker = Broker::start();
    let (publish, header, body) =
        (&publish_frame(1)[..], &header_frame(1, TRANSIENT, 1)[..], &frame(BODY, 1, b"x")[..]);
    let (method, long_body) = (&method_frame(1, CLOSE_CHANNEL)[..], &frame(BODY, 1, b"xx")[..]);
    let no_method = "expected method frame, got non method frame instead";
    let no_header = "expected content header for class 60, got non content header frame instead";
    let no_body = "expected content body, got non content body frame instead";
    for (frames, text) in [
        (vec![header], no_method),
        (vec![body], no_method),
        (vec![publish, header, body, body], no_method),
        (vec![publish, method], no_header),
        (vec![publish, body], no_header),
        (vec![publish, header, method], no_body),
        (vec![publish, header, header], no_body),
        (vec![publish, header, long_body, method], no_body),
    ] {
        assert_eq!(broker.wire().write(&frames.concat()).connection_error(), format!("505 UNEXPECTED_FRAME - {text}"));
    }
}

#[test]
fn a_content_header_must_be_of_the_basic_class() {
    let broker = Broker::start();
    let header = frame(HEADER, 1, &[&[0, 50][..], &[0; 12]].concat());
    assert_eq!(
        broker.wire().write(&publish_frame(1)).write(&header).connection_error(),
        "505 UNEXPECTED_FRAME - expected content header for class 60, got one for class 50 instead"
    );
}

#[test]
fn frames_of_other_channels_and_heartbeats_may_come_between_those_of_a_message() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("orders", &[]).open_channel(2);
    wire.write(&[publish_frame(1), publish_frame(2), header_frame(2, TRANSIENT, 3)].concat());
    wire.write(&[header_frame(1, TRANSIENT, 3), frame(BODY, 1, b"o"), frame(BODY, 2, b"tw")].concat());
    wire.write(&[frame(HEARTBEAT, 0, b""), frame(BODY, 1, b""), frame(BODY, 2, b"o")].concat());
    assert_eq!(wire.drain("orders", 1), ["two"]);
    assert_eq!(wire.write(&frame(BODY, 1, b"ne")).drain("orders", 1), ["one"]);
}

#[test]
fn a_message_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("orders", &[]);
    for byte in [publish_frame(1), header_frame(1, PERSISTENT, 4), frame(BODY, 1, b"slow")].concat() {
        wire.write(&[byte]);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert_eq!(wire.drain("orders", 1), ["slow"]);
}

#[test]
fn half_a_message_is_dropped_with_its_connection() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.queue_with("orders", &["whole"]);
    wire.write(&[publish_frame(1), header_frame(1, PERSISTENT, 8), frame(BODY, 1, b"half")].concat());
    wire.close();
    assert_eq!(broker.connect().drain("orders"), ["whole"]);
}

#[test]
fn garbage_closes_only_its_own_connection() {
    let broker = Broker::start();
    let bystander = broker.connect();
    let mut consumer = bystander.queue("orders").consume("orders");
    assert_eq!(broker.wire().write(&[0xFF; 64]).connection_error_code(), 501);
    bystander.publish("", "orders", "still here");
    assert_eq!(consumer.take(1), ["still here"]);
}
