//! No AMQP 1.0 frame upsets the decoder, and a message that is accepted leaves with its bare part unchanged.
#![no_main]

use fe2o3_amqp_types::performatives::Performative;
use fe2o3_amqp_types::sasl::SaslInit;
use leveret::frontend::amqp10::codec::{Disposition, Frame, Transfer, put_value};
use leveret::message::amqp10::{Handling, Sections, Stored, Value, encode, section, to_table};
use leveret::message::{Death, Message, Properties, Reader, Reason};

fn sent(properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let rest = encode(&mut out, &Message { exchange: b"e", routing_key: b"k", properties, body }, Handling::default());
    [&out[..], rest[0], rest[1]].concat()
}

fn bare(mut message: &[u8]) -> &[u8] {
    while let mut reader = Reader(message)
        && Value::read(&mut reader).is_ok_and(|value| value.descriptor() < Some(section::PROPERTIES))
    {
        message = reader.0;
    }
    message
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = Frame::split(&mut &bytes[..], 4096);
    if let Ok(performative) = Value::read(&mut Reader(bytes)) {
        let frame = Frame { kind: 0, channel: 0, performative, payload: &[] };
        _ = (Transfer::read(performative), Disposition::read(performative), to_table(performative));
        _ = frame.decode::<SaslInit>();
        // The answer to an attach repeats most of it.
        if let Ok(decoded) = frame.decode::<Performative>() {
            put_value(&mut Vec::new(), &decoded);
        }
    }

    let mut buffer = Vec::new();
    if let Ok(Stored { properties, body }) = Sections::parse(bytes).and_then(|sections| sections.store(&mut buffer)) {
        let death = Death { queue: "q", reason: Reason::Expired, seconds: 1, again: false, rekeyed: false };
        let letter = death.record(&Message { exchange: b"", routing_key: b"", properties, body: &body });
        for properties in [properties, &letter] {
            assert_eq!(bare(&sent(properties, &body)), bare(bytes));
        }
    }

    // From AMQP 0-9-1, or from a backup.
    if Properties::parse(bytes).is_ok() {
        let message = sent(bytes, b"body");
        assert!(Properties::split(bytes).1 != bytes || Sections::parse(&message).is_ok());
    }
});
