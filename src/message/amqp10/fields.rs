//! Converts between AMQP 1.0 values and the fields of tables, as RabbitMQ does.

use super::code::*;
use super::{Value, write};
use crate::message::table::MAX_NESTING;
use crate::message::{Field, Malformed, Table, TableRef, put_long, put_short};

const URN: &str = "urn:uuid:";

/// The types that both protocols encode alike.
const ALIKE: [(u8, u8); 9] = [
    (UBYTE, b'B'),
    (BYTE, b'b'),
    (USHORT, b'u'),
    (SHORT, b's'),
    (UINT, b'i'),
    (INT, b'I'),
    (LONG, b'l'),
    (FLOAT, b'f'),
    (DOUBLE, b'd'),
];

pub(super) fn uuid_to_urn(uuid: &[u8]) -> [u8; 45] {
    let mut urn = *b"urn:uuid:00000000-0000-0000-0000-000000000000";
    let digits = uuid.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    for (place, digit) in urn.iter_mut().filter(|place| **place == b'0').zip(digits) {
        *place = b"0123456789abcdef"[usize::from(digit)];
    }
    urn
}

pub(super) fn urn_to_uuid(urn: &[u8]) -> Option<[u8; 16]> {
    let digits = str::from_utf8(urn.strip_prefix(URN.as_bytes())?).ok()?.replace('-', "");
    let uuid = u128::from_str_radix(&digits, 16).ok()?.to_be_bytes();
    uuid_to_urn(&uuid).eq_ignore_ascii_case(urn).then_some(uuid)
}

/// Leaves out the entries that a table cannot hold.
pub fn to_table(map: Value<'_>) -> Result<Table, Malformed> {
    let mut entries = Vec::new();
    put_entries(&mut entries, map, 1, Some)?;
    TableRef::parse(&entries).map(Table::from)
}

/// Appends the entries for which `rename` has a name.
pub(super) fn put_entries<'a>(
    out: &mut Vec<u8>,
    map: Value<'a>,
    depth: usize,
    rename: fn(&'a [u8]) -> Option<&'a [u8]>,
) -> Result<(), Malformed> {
    for entry in map.entries()? {
        let ((key, value), start) = (entry?, out.len());
        if let Some(name) = key.octets().ok().flatten().filter(|name| name.len() <= 255).and_then(rename) {
            put_short(out, name);
            if !put_field(out, value, depth + 1)? {
                out.truncate(start);
            }
        }
    }
    Ok(())
}

/// Returns false, and appends nothing, for a type that tables do not have.
fn put_field(out: &mut Vec<u8>, value: Value<'_>, depth: usize) -> Result<bool, Malformed> {
    let small = || value.bytes.first().copied().unwrap_or(0);
    match value.kind() {
        _ if !value.descriptors.is_empty() => return Ok(false),
        BINARY | STRING | SYMBOL => {
            out.push(b'S');
            put_long(out, value.bytes);
        }
        NULL => out.push(b'V'),
        TRUE | FALSE | BOOL => out.extend([b't', value.flag()?.into()]),
        UINT0 | UINT8 => write::fixed(out, b'i', &u32::from(small()).to_be_bytes()),
        INT8 => write::fixed(out, b'I', &i32::from(small() as i8).to_be_bytes()),
        LONG8 => write::fixed(out, b'l', &i64::from(small() as i8).to_be_bytes()),
        ULONG0 | ULONG8 | ULONG => write::fixed(out, b'l', &value.unsigned().unwrap_or(0).to_be_bytes()),
        TIMESTAMP => write::fixed(out, b'T', &(value.timestamp().unwrap_or(0).max(0) / 1000).to_be_bytes()),
        UUID => {
            out.push(b'S');
            put_long(out, &uuid_to_urn(value.bytes));
        }
        LIST | MAP | ARRAY if depth > MAX_NESTING => return Err(Malformed::TooDeep),
        kind @ (LIST | MAP | ARRAY) => {
            write::fixed(out, if kind == MAP { b'F' } else { b'A' }, &[0; 4]);
            let start = out.len();
            match kind {
                MAP => put_entries(out, value, depth, Some)?,
                _ => value.items()?.try_for_each(|item| put_field(out, item?, depth + 1).map(drop))?,
            }
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        kind => match ALIKE.iter().find(|(code, _)| *code == kind) {
            Some((_, tag)) => write::fixed(out, *tag, value.bytes),
            None => return Ok(false),
        },
    }
    Ok(true)
}

/// Writes a map with strings for keys.
pub fn put_table(out: &mut Vec<u8>, table: TableRef<'_>) {
    write::compound(out, MAP, |out| table.iter().map(|(name, field)| put_pair(out, STRING, name, field)).sum());
}

/// Returns the number of items that it wrote. A name that is no symbol is written as a string.
pub(super) fn put_pair(out: &mut Vec<u8>, key: u8, name: &[u8], field: Field<'_>) -> usize {
    if key == SYMBOL && name.is_ascii() {
        write::symbol(out, name)
    } else {
        write::string(out, name)
    }
    put_value(out, field);
    2
}

pub(super) fn put_seconds(out: &mut Vec<u8>, seconds: &[u8]) {
    let seconds = seconds.try_into().map_or(0, i64::from_be_bytes);
    write::fixed(out, TIMESTAMP, &seconds.saturating_mul(1000).to_be_bytes());
}

fn put_value(out: &mut Vec<u8>, field: Field<'_>) {
    match (field.tag, field.value()) {
        (b'S', text) if !text.contains(&0) && str::from_utf8(text).is_ok() => write::sized(out, STRING, text),
        (b'S' | b'x', bytes) => write::sized(out, BINARY, bytes),
        (b't', flag) => write::flag(out, flag != [0]),
        (b'L', bytes) => write::fixed(out, LONG, bytes),
        (b'T', seconds) => put_seconds(out, seconds),
        (b'D', &[scale, a, b, c, d]) => {
            let number = f64::from(i32::from_be_bytes([a, b, c, d])) / 10f64.powi(scale.into());
            write::fixed(out, DOUBLE, &number.to_be_bytes());
        }
        (b'A', _) => {
            write::compound(out, LIST, |out| {
                field.as_array().into_iter().flatten().map(|item| put_value(out, item)).count()
            });
        }
        (b'F', _) => {
            let entries = field.as_table().unwrap_or_default().iter();
            write::compound(out, MAP, |out| entries.map(|(name, field)| put_pair(out, SYMBOL, name, field)).sum());
        }
        (tag, bytes) => {
            write::fixed(out, ALIKE.iter().find(|alike| alike.1 == tag).map_or(NULL, |alike| alike.0), bytes)
        }
    }
}
