//! Properties that parse can be read to any depth, stored in a chunk, and dead-lettered, and still parse after that.
#![no_main]

use std::hint::black_box;

use leveret::archive::Part;
use leveret::broker::Directives;
use leveret::message::json::to_json;
use leveret::message::{Chunk, Death, Field, Message, Properties, Property, Reason, cycle};
use leveret::queue::{Label, parse_expiration};

fn read(field: Field<'_>) {
    black_box((field.as_int(), field.as_float(), field.as_bool(), field.as_str(), field.type_name()));
    black_box((field.to_string(), field.equivalent(field)));
    field.as_array().into_iter().flatten().for_each(read);
    field.as_table().into_iter().flat_map(|table| table.iter()).for_each(|(_, field)| read(field));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // As a restore gets them.
    if let Some(chunk) = postcard::from_bytes::<Part>(bytes).ok().and_then(|part| part.to_chunk().ok()) {
        assert!(Part::new(Label::default(), &chunk).to_chunk().is_ok_and(|again| again.all().eq(chunk.all())));
    }
    let Ok(properties @ Properties { headers, .. }) = Properties::parse(bytes) else { return };
    headers.iter().for_each(|(_, field)| read(field));
    black_box((headers.sorted(), to_json(headers), Directives::read(headers).is_ok(), cycle(headers).count()));
    black_box(properties.expiration.map(parse_expiration));

    assert_eq!(Properties::rewrite(bytes, &[]).as_deref(), Ok(bytes));
    let rewritten = Properties::rewrite(bytes, &[(Property::Expiration, None)]).expect("they parsed");
    assert_eq!(Properties::parse(&rewritten), Ok(Properties { expiration: None, ..properties }));

    let (exchange, routing_key) = bytes[..bytes.len().min(255)].split_at(usize::from(bytes[0]).min(bytes.len()));
    let message = Message { exchange, routing_key, properties: bytes, body: &rewritten };
    let death = Death { queue: "q", reason: Reason::Expired, seconds: 1, again: false, rekeyed: false };
    let first = death.record(&message);
    let second = Death { again: true, ..death }.record(&Message { properties: &first, ..message });
    let letter = Message { properties: &second, body: &[], ..message };
    assert_eq!(Vec::from_iter(cycle(letter.read_properties().headers)), ["q"]);

    let chunk = Chunk::from_iter([message, letter]).joined(&Chunk::from_iter([message]));
    assert_eq!(Vec::from_iter(chunk.all()), [message, letter, message]);
    assert_eq!(chunk.outline().body_bytes(1..3) as usize, rewritten.len());
});
