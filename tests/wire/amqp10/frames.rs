//! Frames and messages that are unusual, too large or wrong.

use leveret::frontend::amqp10::codec::AMQP;

use super::peer::*;
use crate::support::{KIB, Node};

/// A list in a list, and so on.
fn nested(levels: u32) -> Vec<u8> {
    let heads =
        (0..levels).rev().flat_map(|inner| [&[0xd0][..], &(inner * 9 + 5).to_be_bytes(), &[0, 0, 0, 1]].concat());
    heads.chain([0x40]).collect()
}

/// A described list or map of these encoded items.
fn composite(descriptor: u8, code: u8, items: &[&[u8]]) -> Vec<u8> {
    let bytes = items.concat();
    [
        &[0, 0x53, descriptor, code][..],
        &(bytes.len() as u32 + 4).to_be_bytes(),
        &(items.len() as u32).to_be_bytes(),
        &bytes,
    ]
    .concat()
}

#[test]
fn a_frame_that_makes_no_sense_closes_only_its_connection() {
    let node = Node::start();
    let attach = |source: &[u8]| composite(0x12, 0xd0, &[b"\xa1\x01n", b"\x43", b"\x41", b"\x40", b"\x40", source]);
    let bodies = [
        (attach(&nested(14_000)), "decode-error"),
        (attach(&[b"\x00\x53\x28".repeat(40_000), vec![0x45]].concat()), "decode-error"),
        (attach(b"\xb1\xff\xff\xff\xff"), "decode-error"),
        (attach(b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"), "decode-error"),
        (composite(0x14, 0xd0, &[b"\x52\x09"]), "session:unattached-handle"),
        (composite(0x10, 0xd0, &[]), "illegal-state"),
    ];
    for (body, condition) in bodies {
        assert_eq!(Peer::connect(&node).send_bytes(AMQP, &body).connection_error(), condition);
    }
    for start in [&b"\xff\xff\xff\xff"[..], b"\0\0\0\x04", b"\0\0\0\x08\x09\0\0\0"] {
        assert_eq!(Peer::connect(&node).write(start).connection_error(), "connection:framing-error");
    }
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/topic/a"));
    assert_eq!(peer.send(sender(0, "/topic/a")).connection_error(), "session:handle-in-use");
}

#[test]
fn an_empty_array_does_not_shift_the_fields_after_it() {
    let node = Node::start();
    let (mut fields, mut peer) = ([&b"\x40"[..]; 11], Peer::connect(&node));
    (fields[0], fields[9], fields[10]) = (b"\xa1\x01t", b"\xe0\x02\x00\xa3", b"\xa3\x05topic");
    let source = composite(0x28, 0xd0, &fields);
    peer.send_bytes(AMQP, &composite(0x12, 0xd0, &[b"\xa1\x01n", b"\x43", b"\x41", b"\x40", b"\x40", &source]));
    next!(peer, Attach);
    node.connect().publish("amq.topic", "t", "x");
    assert_eq!(texts(&peer.drain(0, 0, 1)), ["x"]);
}

#[test]
fn a_bad_message_is_rejected_and_its_link_goes_on() {
    let node = Node::new().setting("FRAME_MAX", "16384").started();
    let (mut peer, body) = (Peer::connect(&node), encoded(&data("x")));
    peer.attach(sender(0, "/queue/q"));
    let deep = composite(0x72, 0xd1, &[b"\xa3\x03x-a", &nested(1000)]);
    // Each of these bytes becomes five in a 0-9-1 header.
    let swelling = composite(0x72, 0xd1, &[b"\xa3\x03x-a", &composite(0, 0xd0, &[&b"\x43"[..]; 4000])[3..]]);
    for message in [&b"junk"[..], &body[..body.len() - 1], &[&body[..], &deep].concat(), &deep, &swelling, &body] {
        peer.post(0, message, false);
    }
    assert_eq!(peer.outcomes(6), [&["decode-error"; 4][..], &["link:message-size-exceeded", "accepted"]].concat());
}

#[test]
fn the_frames_of_two_links_may_alternate_and_a_delivery_may_be_aborted() {
    let node = Node::start();
    let mut peer = Peer::connect(&node);
    peer.attach(sender(0, "/queue/q"));
    peer.attach(sender(1, "/queue/q"));
    let (part, [first, second]) = (
        |handle, id| Transfer { more: true, ..transfer(handle, id) },
        ["first", "second"].map(|text| encoded(&data(text))),
    );
    peer.send_part(part(0, 0), b"half").send_part(Transfer { aborted: true, ..transfer(0, 0) }, b"");
    peer.send_part(part(0, 1), &first[..2]).send_part(part(1, 2), &second[..7]);
    peer.send_part(Transfer { delivery_id: None, ..transfer(0, 1) }, &first[2..])
        .send_part(transfer(1, 2), &second[7..]);
    assert_eq!(peer.outcomes(2), ["accepted"; 2]);
    assert_eq!(node.connect().drain("q"), ["first", "second"]);
}

#[test]
fn a_message_above_either_end_s_limit_detaches_its_link_and_loses_nothing() {
    let node = Node::new().setting("MAX_MESSAGE_SIZE", "100KiB").started();
    let mut peer = Peer::connect(&node);
    assert_eq!(peer.attach(sender(0, "/queue/q")).max_message_size, Some(100 << 10));
    assert_eq!(peer.publish(0, &data(&"x".repeat(KIB))), "accepted");
    (0..3).for_each(|_| _ = peer.send_part(Transfer { more: true, ..transfer(0, 1) }, &[0; 60 * KIB]));
    assert_eq!(peer.link_error(), "link:message-size-exceeded");
    peer.attach(Attach { max_message_size: Some(500), ..receiver(0, "/queues/q") });
    assert_eq!(peer.credit(0, 0, 1).link_error(), "link:message-size-exceeded");
    assert_eq!(node.wire().counts("q"), (1, 0));
}
