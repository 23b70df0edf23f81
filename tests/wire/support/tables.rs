//! Encoded tables and properties, well-formed or not.

use leveret::message::{Properties, Property, Table, TableBuilder};

pub const TRANSIENT: &[u8] = b"\x00\x00";
pub const PERSISTENT: &[u8] = b"\x10\x00\x02";

pub fn table() -> TableBuilder {
    TableBuilder::default()
}

pub fn queue_type(name: &str) -> Table {
    table().string("x-queue-type", name).finish()
}

/// Properties of which one is set.
pub fn property(property: Property, value: impl AsRef<[u8]>) -> Vec<u8> {
    Properties::rewrite(TRANSIENT, &[(property, Some(value.as_ref()))]).unwrap()
}

/// A value of a type that states its own length.
pub fn sized(tag: u8, value: &[u8]) -> Vec<u8> {
    [&[tag][..], &(value.len() as u32).to_be_bytes(), value].concat()
}

/// A table entry. The value begins with its type.
pub fn entry(name: &str, value: &[u8]) -> Vec<u8> {
    [&[name.len() as u8][..], name.as_bytes(), value].concat()
}

/// The entries of a table that has `levels` levels, itself included.
pub fn nested(levels: usize) -> Vec<u8> {
    (1..levels).fold(Vec::new(), |inner, _| entry("t", &sized(b'F', &inner)))
}
