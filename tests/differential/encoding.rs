//! From a step's fields to the wire, and from the wire to text that can be compared.

use leveret::message::{Field, Properties, Property, Table, TableRef};
use serde_json::Value;

use crate::step::{Fields, Publish};
use crate::support::*;

pub fn encode_table(fields: &Fields) -> Table {
    let entries: Vec<_> = fields.iter().flat_map(|(name, value)| entry(name, &encode(value))).collect();
    TableRef::parse(&entries).unwrap().into()
}

fn encode(value: &Value) -> Vec<u8> {
    match value {
        Value::Null => b"V".into(),
        Value::Bool(flag) => vec![b't', u8::from(*flag)],
        Value::Number(number) => [&b"l"[..], &number.as_i64().unwrap().to_be_bytes()].concat(),
        Value::String(text) => sized(b'S', text.as_bytes()),
        Value::Array(items) => sized(b'A', &Vec::from_iter(items.iter().flat_map(encode))),
        Value::Object(fields) => sized(b'F', encode_table(fields).view().entries()),
    }
}

pub fn encode_properties(publish: &Publish, headers: &Table) -> Vec<u8> {
    let (priority, expiration) = (publish.priority.map(|level| [level]), publish.expiration.map(|ms| ms.to_string()));
    let changes = [
        (Property::Headers, Some(headers.view().entries()).filter(|entries| !entries.is_empty())),
        (Property::Priority, priority.as_ref().map(|level| &level[..])),
        (Property::Expiration, expiration.as_ref().map(String::as_bytes)),
    ];
    Properties::rewrite(if publish.persistent { PERSISTENT } else { TRANSIENT }, &changes).unwrap()
}

/// Tables are sorted, and the clock's readings are left out.
fn describe_table(table: TableRef<'_>) -> String {
    let entries = table.iter().map(|(name, field)| format!("{}: {}", name.escape_ascii(), describe(field)));
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    format!("{{{}}}", entries.join(", "))
}

fn describe(field: Field<'_>) -> String {
    match (field.as_table(), field.as_array()) {
        (Some(table), _) => describe_table(table),
        (_, Some(items)) => format!("[{}]", Vec::from_iter(items.map(describe)).join(", ")),
        _ if field.as_int().is_some() => format!("{field} as {}", field.type_name()),
        _ => field.to_string(),
    }
}

pub fn describe_message(message: &Received) -> String {
    let address = |exchange: &[u8], key: &[u8]| format!("'{}' '{}'", exchange.escape_ascii(), key.escape_ascii());
    let method = match message.method() {
        BasicDeliver { exchange, routing_key, .. } => address(exchange, routing_key),
        BasicGetOk { exchange, routing_key, messages, .. } => {
            format!("{} leaving {messages}", address(exchange, routing_key))
        }
        BasicReturn { code, exchange, routing_key, .. } => {
            format!("{} returned {code}", address(exchange, routing_key))
        }
        other => panic!("{other:?} has no content"),
    };
    let Properties { headers, persistent, priority, expiration, .. } = Properties::parse(&message.properties).unwrap();
    let (summary, headers, expiration) =
        (message.summary(), describe_table(headers), expiration.map(String::from_utf8_lossy));
    format!(
        "{summary} via {method}, persistent {persistent}, priority {priority:?}, expiration {expiration:?}, {headers}"
    )
}
