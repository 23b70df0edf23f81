//! Field tables as JSON.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::reply::{Refusal, Result};
use crate::message::{Field, Table, TableRef, put_long, put_short};

pub fn to_json(table: TableRef<'_>) -> Value {
    table.iter().map(|(name, field)| (String::from_utf8_lossy(name), value_of(field))).collect()
}

pub fn serialize<S: Serializer>(table: &Table, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    to_json(table.view()).serialize(serializer)
}

fn value_of(field: Field<'_>) -> Value {
    let scalar = field.as_int().map(Value::from).or(field.as_float().map(Value::from));
    let nested = || field.as_table().map(to_json).or_else(|| Some(field.as_array()?.map(value_of).collect()));
    scalar.or(field.as_bool().map(Value::from)).or_else(nested).unwrap_or_else(|| {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        match (field.type_name(), field.encoded()) {
            ("void", _) => Value::Null,
            ("timestamp", seconds) => number(seconds).into(),
            ("decimal", [scale, digits @ ..]) => (number(digits) as f64 / 10f64.powi((*scale).into())).into(),
            (_, text) => String::from_utf8_lossy(text).into(),
        }
    })
}

pub fn from_json(object: &Map<String, Value>) -> Result<Table> {
    TableRef::parse(&encode_entries(object)?).map(Table::from).map_err(|why| Refusal::bad_request(why.to_string()))
}

fn encode_entries(object: &Map<String, Value>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (name, value) in object {
        if name.len() > 255 {
            return Err(Refusal::bad_request("a key has at most 255 bytes"));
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
