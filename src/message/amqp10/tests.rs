use fe2o3_amqp_types::messaging::message::__private::Deserializable;
use fe2o3_amqp_types::messaging::{Body, Message as Decoded};
use rand::prelude::*;

use super::*;
use crate::message::{Death, Field, Message, Properties, Property, Reason, TableBuilder};

const HEAD: &[u8] = b"\x00\x53\x70\xc0\x06\x03\x41\x50\x05\x52\x09\
    \x00\x53\x72\xc1\x16\x04\xa3\x03x-a\xc0\x04\x02\x43\x54\xff\xa3\x03x-b\xe0\x03\x01\x50\x07";
const BARE: &[u8] = b"\x00\x53\x73\xc0\x0b\x04\xa1\x02id\x40\x40\xa1\x02to\
    \x00\x53\x74\xc1\x06\x02\xa1\x01k\x55\x80\
    \x00\x53\x75\xa0\x02ab\x00\x53\x75\xa0\x00\x00\x53\x75\xb0\0\0\0\x01c\
    \x00\x53\x78\xc1\x01\x00";

fn sent(properties: &[u8], body: &[u8]) -> Vec<u8> {
    let (message, mut out) = (Message { exchange: b"e", routing_key: b"k", properties, body }, Vec::new());
    let rest = encode(&mut out, &message, Handling::default());
    [&out[..], rest[0], rest[1]].concat()
}

#[test]
fn a_message_is_stored_as_0_9_1_and_comes_back_as_it_was() {
    let (whole, mut buffer) = ([HEAD, BARE].concat(), Vec::new());
    let Stored { properties, body } = Sections::parse(&whole).unwrap().store(&mut buffer).unwrap();
    let expected = serde_json::json!({
        "headers": { "x-a": [0, -1], "x-b": [7], "k": -128 },
        "delivery_mode": 2, "priority": 5, "expiration": "9", "message_id": "id",
    });
    assert_eq!((crate::message::json::properties_to_json(properties), &*body), (expected, &b"abc"[..]));
    assert_eq!(subject(properties), Some(&b"to"[..]));
    assert!(sent(properties, &body).ends_with(BARE));
}

#[test]
fn a_damaged_message_is_refused_or_can_be_stored_dead_lettered_and_sent() {
    let (mut random, mut buffer, mut accepted) = (StdRng::seed_from_u64(10), Vec::new(), 0);
    for _ in 0..30_000 {
        let mut bytes = [HEAD, BARE].concat();
        (0..random.random_range(1..3)).for_each(|_| *bytes.choose_mut(&mut random).unwrap() = random.random());
        let Ok(Stored { properties, body }) = Sections::parse(&bytes).and_then(|sections| sections.store(&mut buffer))
        else {
            continue;
        };
        let death = Death { queue: "q", reason: Reason::Expired, seconds: 1, again: false, rekeyed: false };
        let mut letter = death.record(&Message { exchange: b"", routing_key: b"", properties, body: &body });
        for properties in [properties, &letter] {
            assert!(Sections::parse(&sent(properties, &body)).is_ok());
        }
        // As a backup may bring it.
        *letter.choose_mut(&mut random).unwrap() = random.random();
        if Properties::parse(&letter).is_ok() {
            sent(&letter, &body);
        }
        accepted += 1;
    }
    assert!(accepted > 1000);
}

#[test]
fn any_0_9_1_bytes_become_a_message_that_a_strict_decoder_takes() {
    let inner = TableBuilder::default().field(b"\xff", Field::string(b"\xff")).timestamp("t", u64::MAX).finish();
    let headers = TableBuilder::default().table("x-t", &inner).field(b"\xfe", Field::string(b"\0")).int("x-death", 1);
    let odd = [Property::ContentType, Property::ReplyTo, Property::MessageId, Property::AppId]
        .map(|each| (each, Some(&b"\xff\0"[..])));
    let changes =
        [&odd[..], &[(Property::Headers, Some(headers.view().entries())), (Property::Type, Some(ENCODED_BODY))]]
            .concat();
    let bytes = sent(&Properties::rewrite(&[0, 0], &changes).unwrap(), b"no sections");
    let decoded: Deserializable<Decoded<Body<serde_amqp::Value>>> = serde_amqp::from_slice(&bytes).unwrap();
    assert!(decoded.0.body.is_data());
}
