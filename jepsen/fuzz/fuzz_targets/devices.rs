//! Whatever decodes as an MQTT PUBLISH is stored so that a subscriber gets it back. Nothing else panics.
#![no_main]

use leveret::frontend::coap::Post;
use leveret::frontend::mqtt::codec::{self, Packet, Publish};
use leveret::message::mqtt::{self, Publication, View};
use leveret::message::{Message, Properties};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = coap_lite::Packet::from_bytes(bytes).map(|request| Post::read(&request));
    if Properties::parse(bytes).is_ok() {
        let view = View::of(Message { exchange: b"", routing_key: bytes, properties: bytes, body: b"" });
        view.put_topic(&mut String::new());
        _ = (view.expiry(|| 0), mqtt::decode(&view.properties()));
    }

    // With the right length, or few inputs would get any further.
    let Some((&first, body)) = bytes.split_first() else { return };
    let mut packet = vec![first];
    mqtt::put_length(&mut packet, body.len());
    packet.extend_from_slice(body);
    _ = (codec::measure(bytes), codec::version(&packet));
    for is_v5 in [false, true] {
        _ = codec::decode_connect(&packet, is_v5);
        let Ok(Packet::Publish(Publish { topic, qos, retain, properties, payload, .. })) = Packet::decode(&packet, is_v5)
        else {
            continue;
        };
        let publication = Publication { topic, qos, retain, properties: properties.as_deref(), publisher: None, payload };
        let Ok(translated) = publication.translate(|| 0) else { continue };
        let (view, mut found) = (View::of(translated.message()), String::new());
        view.put_topic(&mut found);
        assert!(found == topic || topic.is_empty());
        assert_eq!((view.qos(), view.extras().retain), (qos, retain));
        let mut expected = properties.as_deref().cloned().unwrap_or_default();
        expected.message_expiry_interval = None;
        assert_eq!(mqtt::decode(&view.properties()), expected);
    }
});
