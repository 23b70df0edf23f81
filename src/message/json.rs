//! Field tables and message properties as JSON, in the shapes of RabbitMQ's management API.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::properties::{assemble, walk};
use super::{Field, Property, Table, TableBuilder, TableRef, put_long, put_short};
use crate::error::{Result, refusal, refuse};

/// Each byte that is not UTF-8 becomes three, and an export must stay fit for import.
fn key(name: &[u8]) -> String {
    let text = String::from_utf8_lossy(name);
    text[..text.floor_char_boundary(255)].to_owned()
}

pub fn to_json(table: TableRef<'_>) -> Value {
    table.distinct().map(|(name, field)| (key(name), value_of(field))).collect()
}

pub fn serialize<S: Serializer>(table: &Table, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    to_json(table.view()).serialize(serializer)
}

pub fn value_of(field: Field<'_>) -> Value {
    let scalar = field.as_int().map(Value::from).or(field.as_float().map(Value::from));
    let nested = || field.as_table().map(to_json).or_else(|| Some(field.as_array()?.map(value_of).collect()));
    scalar.or(field.as_bool().map(Value::from)).or_else(nested).unwrap_or_else(|| {
        match (field.type_name(), field.encoded()) {
            ("void", _) => Value::Null,
            ("timestamp", seconds) => number(seconds).into(),
            ("decimal", [scale, digits @ ..]) => (number(digits) as f64 / 10f64.powi((*scale).into())).into(),
            (_, text) => String::from_utf8_lossy(text).into(),
        }
    })
}

/// Erlang writes an empty object as a list.
pub fn object_of(value: Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(object) => Some(object),
        other => (other.is_null() || other.as_array().is_some_and(Vec::is_empty)).then(Map::new),
    }
}

pub fn from_json(object: &Map<String, Value>) -> Result<Table> {
    TableRef::parse(&encode_entries(object)?).map(Table::from).map_err(|why| refusal!(PreconditionFailed, "{why}"))
}

/// The entries that would not come back from JSON as what they are, such as timestamps, decimals and bytes.
pub fn inexact(table: TableRef<'_>) -> Table {
    let survives = |name: &[u8], field: Field<'_>| {
        let again = from_json(&Map::from_iter([(key(name), value_of(field))]));
        again.is_ok_and(|again| again.get(name).is_some_and(|again| again.equivalent(field)))
    };
    let changed = table.distinct().filter(|(name, field)| !survives(name, *field));
    changed.fold(TableBuilder::default(), |all, (name, field)| all.field(name, field)).finish()
}

/// Takes each of the [`inexact`] entries in place of its JSON, unless that has been edited since.
pub fn from_json_and(mut object: Map<String, Value>, exact: TableRef<'_>) -> Result<Table> {
    let kept =
        Vec::from_iter(exact.distinct().filter(|(name, field)| object.get(&key(name)) == Some(&value_of(*field))));
    kept.iter().for_each(|(name, _)| _ = object.remove(&key(name)));
    let plain = from_json(&object)?.view().without(&[]);
    Ok(kept.into_iter().fold(plain, |all, (name, field)| all.field(name, field)).finish())
}

fn encode_entries(object: &Map<String, Value>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (name, value) in object {
        if name.len() > 255 {
            refuse!(PreconditionFailed, "a key has at most 255 bytes");
        }
        put_short(&mut out, name.as_bytes());
        encode(value, &mut out)?;
    }
    Ok(out)
}

fn encode(value: &Value, out: &mut Vec<u8>) -> Result<()> {
    let mut sized = |tag, bytes: &[u8]| {
        out.push(tag);
        put_long(out, bytes);
    };
    match value {
        Value::String(text) => sized(b'S', text.as_bytes()),
        Value::Object(object) => sized(b'F', &encode_entries(object)?),
        Value::Array(items) => {
            let mut encoded = Vec::new();
            items.iter().try_for_each(|item| encode(item, &mut encoded))?;
            sized(b'A', &encoded);
        }
        Value::Null => out.push(b'V'),
        Value::Bool(flag) => out.extend([b't', u8::from(*flag)]),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => out.extend([b'l'].into_iter().chain(whole.to_be_bytes())),
            None => out.extend([b'd'].into_iter().chain(number.as_f64().unwrap_or(f64::NAN).to_be_bytes())),
        },
    }
    Ok(())
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// In the order of the wire, each with the width of its number, or 0.
const PROPERTIES: [(&str, usize); 14] = [
    ("content_type", 0),
    ("content_encoding", 0),
    ("headers", 0),
    ("delivery_mode", 1),
    ("priority", 1),
    ("correlation_id", 0),
    ("reply_to", 0),
    ("expiration", 0),
    ("message_id", 0),
    ("timestamp", 8),
    ("type", 0),
    ("user_id", 0),
    ("app_id", 0),
    ("cluster_id", 0),
];
const HEADERS: usize = Property::Headers as usize;

/// For a message that the broker has accepted.
pub fn properties_to_json(encoded: &[u8]) -> Value {
    let mut all = Map::new();
    _ = walk(encoded, |place, bytes| {
        let (name, width) = PROPERTIES[place as usize];
        let value = match width {
            _ if place as usize == HEADERS => to_json(TableRef::parse(bytes).unwrap_or_default()),
            0 => String::from_utf8_lossy(bytes).into(),
            _ => number(bytes).into(),
        };
        all.insert(name.into(), value);
    });
    all.into()
}

pub fn properties_from_json(object: &Map<String, Value>) -> Result<Vec<u8>> {
    let mut values: [Option<Vec<u8>>; 14] = Default::default();
    for (name, value) in object.iter().filter(|(_, value)| !value.is_null()) {
        let Some(place) = PROPERTIES.iter().position(|(known, _)| known == name) else {
            refuse!(PreconditionFailed, "unknown message property '{name}'");
        };
        let (width, text) = (PROPERTIES[place].1, value.as_str().map_or_else(|| value.to_string(), String::from));
        let (bytes, expected) = match value {
            Value::Object(headers) if place == HEADERS => (Some(from_json(headers)?.view().entries().into()), ""),
            _ if place == HEADERS => (None, "an object"),
            _ if width == 0 => {
                let fits = text.len() <= 255 && !value.is_object() && !value.is_array();
                (fits.then(|| text.into_bytes()), "a string of at most 255 bytes")
            }
            _ => {
                let number = text.parse::<u64>().ok().filter(|number| width == 8 || *number <= 255);
                (number.map(|number| number.to_be_bytes()[8 - width..].into()), "a whole number in its range")
            }
        };
        values[place] =
            Some(bytes.ok_or_else(|| refusal!(PreconditionFailed, "property '{name}' must be {expected}"))?);
    }
    Ok(assemble(values.each_ref().map(Option::as_deref), Vec::new()))
}
