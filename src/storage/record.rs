//! The encoding of stored records: a format version, then postcard.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The format of the data directory, and of every record in it.
pub const FORMAT: u8 = 1;

pub fn encode(value: &impl Serialize) -> Bytes {
    // Measuring first is cheaper than growing, above all for a record that holds chunks.
    let encode = |record| {
        let mut bytes = Vec::with_capacity(postcard::experimental::serialized_size(record)?);
        postcard::to_io(record, &mut bytes)?;
        postcard::Result::Ok(bytes)
    };
    encode(&(FORMAT, value)).expect("records have no field that fails to encode").into()
}

pub fn try_decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    match bytes {
        [FORMAT, encoded @ ..] => Ok(postcard::from_bytes(encoded)?),
        _ => anyhow::bail!("a record is not of format {FORMAT}"),
    }
}

/// For records that this node stored, where one that cannot be read means a damaged disk.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    try_decode(bytes).unwrap_or_else(|error| super::fail("read", format!("{}: {error}", std::any::type_name::<T>())))
}
