//! A body of AMQP values, as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::Value;
use super::code::*;
use super::fields::uuid_to_urn;
use crate::message::table::MAX_NESTING;
use crate::message::{Malformed, Reader};

/// Several sequence sections become a list of lists.
pub fn body_to_json(body: &[u8]) -> Result<Json, Malformed> {
    let (mut reader, mut sections) = (Reader(body), Vec::new());
    // Elements of arrays can take no bytes, and the JSON must not outgrow the body by much.
    let mut budget = body.len();
    while !reader.0.is_empty() {
        let section = Value::read(&mut reader)?;
        if section.descriptor() != Some(super::section::FOOTER) {
            sections.push(to_json(section, 0, &mut budget)?);
        }
    }
    Ok(if sections.len() == 1 { sections.remove(0) } else { sections.into() })
}

fn to_json(value: Value<'_>, depth: usize, budget: &mut usize) -> Result<Json, Malformed> {
    *budget = budget.checked_sub(1).filter(|_| depth <= MAX_NESTING).ok_or(Malformed::TooDeep)?;
    let mut inner = |item| to_json(item, depth + 1, budget);
    let signed =
        || value.bytes.iter().skip(1).fold(i64::from(value.bytes[0] as i8), |sum, &byte| sum << 8 | i64::from(byte));
    Ok(match value.kind() {
        _ if value.unsigned().is_some() => value.unsigned().into(),
        NULL => Json::Null,
        TRUE | FALSE | BOOL => value.flag()?.into(),
        BYTE | INT8 | LONG8 | SHORT | INT | LONG | TIMESTAMP => signed().into(),
        FLOAT => f32::from_bits(signed() as u32).into(),
        DOUBLE => f64::from_bits(signed() as u64).into(),
        UUID => String::from_utf8_lossy(&uuid_to_urn(value.bytes)["urn:uuid:".len()..]).into(),
        STRING | SYMBOL => value.text()?.into(),
        LIST | ARRAY => value.items()?.map(|item| inner(item?)).collect::<Result<_, _>>()?,
        MAP => {
            let mut object = serde_json::Map::new();
            for entry in value.entries()? {
                let (key, value) = entry?;
                // A key of keys would double its escapes at each level.
                let key = match inner(key)? {
                    Json::String(text) => text,
                    Json::Array(_) | Json::Object(_) => return Err(Malformed::Expected("a simple key")),
                    other => other.to_string(),
                };
                object.insert(key, inner(value)?);
            }
            object.into()
        }
        _ => BASE64_STANDARD.encode(value.bytes).into(),
    })
}
