//! What people write: the value of a setting, a permission, message ids, a cursor, a selector, an address, and a table.
#![no_main]

use leveret::address::Address;
use leveret::auth::{PasswordHash, Right, Rule};
use leveret::broker::Cursor;
use leveret::message::json::{from_json, to_json};
use leveret::queue::{Selector, parse_ids};
use leveret::settings::{Settings, from_environment};

/// One of each type, and then any name at all.
const VARIABLES: [&str; 9] =
    ["BIND", "DATA_DIR", "AMQP_PORT", "PEERS", "ADVERTISE", "LOG_FORMAT", "LOG_LEVEL", "MAX_MESSAGE_SIZE", "FRAME_MAX"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    for name in VARIABLES.into_iter().chain((text.len() < 24).then_some(text)) {
        _ = from_environment([(format!("LEVERET_{name}").into(), text.into())], &[]).and_then(Settings::load);
    }
    _ = (parse_ids(text), Cursor::decode(text), PasswordHash::import(text, None));
    _ = (Selector::parse(text), Address::parse(text).map(|address| address?.filter()));
    if text.len() < 40 {
        _ = Rule::new(Right::Read, text.into(), &[("username", text)]).map(|rule| rule.allows(text));
    }
    if let Some(table) = serde_json::from_str(text).ok().and_then(|object| from_json(&object).ok()) {
        let shown = to_json(table.view());
        assert!(from_json(shown.as_object().expect("a table is an object")).is_ok_and(|again| again == table));
    }
});
