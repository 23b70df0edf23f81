//! What people write: the value of a setting, a permission, message ids, a cursor, a selector, an address, and a table.
#![no_main]

use leveret::address::Address;
use leveret::auth::{PasswordHash, Right, Rule};
use leveret::broker::Cursor;
use leveret::message::json::{from_json, to_json};
use leveret::message::{Message, Properties, Property, TableBuilder};
use leveret::queue::{Selector, parse_ids};
use leveret::settings::{Settings, from_environment};

/// One of each type.
const VARIABLES: [&str; 9] =
    ["BIND", "DATA_DIR", "AMQP_PORT", "PEERS", "ADVERTISE", "LOG_FORMAT", "LOG_LEVEL", "MAX_MESSAGE_SIZE", "FRAME_MAX"];

fn select(selector: &Selector) {
    let headers = TableBuilder::default().string("s", "aé%_b").int("n", i64::MIN).bool("b", true).finish();
    let encoded = Properties::rewrite(&[0, 0], &[(Property::Headers, Some(headers.view().entries()))]).unwrap();
    let message = Message { exchange: b"", routing_key: b"", properties: &encoded, body: b"" };
    selector.matches(&message, &message.read_properties(), &mut 0);
}

// Each input goes to one parser, so that compiling a pattern does not set the pace of all.
libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (parser, text) = input;
    match usize::from(parser) {
        place @ 0..9 => {
            let variable = format!("LEVERET_{}", VARIABLES[place]);
            _ = from_environment([(variable.into(), text.into())], &[]).and_then(Settings::load);
        }
        9 if text.len() < 40 => {
            _ = Rule::new(Right::Read, text.into(), &[("username", text)]).map(|rule| rule.allows(text));
        }
        10..32 => _ = (parse_ids(text), Cursor::decode(text), PasswordHash::import(text, None)),
        32..48 => _ = Address::parse(text).map(|address| address?.filter()),
        48..64 => {
            if let Some(table) = serde_json::from_str(text).ok().and_then(|object| from_json(&object).ok()) {
                let shown = to_json(table.view());
                assert!(from_json(shown.as_object().expect("a table is an object")).is_ok_and(|again| again == table));
            }
        }
        _ => Selector::parse(text).iter().for_each(select),
    }
});
