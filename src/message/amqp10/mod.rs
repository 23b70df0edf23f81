//! AMQP 1.0 messages, and their conversion to and from the stored form.
//!
//! A message is stored with the properties and the body that an AMQP 0-9-1 consumer gets, so that routing and queues
//! read one format. Its own sections go before those properties, untouched, as their [original](super::Properties).

mod fields;
mod inbound;
mod json;
mod original;
mod outbound;
#[cfg(test)]
mod tests;
mod value;
pub mod write;

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Properties, Property, Reader};
pub use fields::{put_table, to_table};
pub use inbound::{Sections, Stored};
pub use json::body_to_json;
pub use original::{creation_time, subject};
pub use outbound::{Handling, encode};
pub use value::{Value, code};

/// The descriptors of a message's sections.
pub mod section {
    pub const HEADER: u8 = 0x70;
    pub const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub const ANNOTATIONS: u8 = 0x72;
    pub const PROPERTIES: u8 = 0x73;
    pub const APPLICATION_PROPERTIES: u8 = 0x74;
    pub const DATA: u8 = 0x75;
    pub const SEQUENCE: u8 = 0x76;
    pub const VALUE: u8 = 0x77;
    pub const FOOTER: u8 = 0x78;
}

/// The 0-9-1 `type` of a message whose body is encoded sections.
const ENCODED_BODY: &[u8] = b"amqp-1.0";
const BASIC_TYPE: &[u8] = b"x-basic-type";
const COPIES: &[u8] = b"x-cc";
/// The annotations that each delivery gets anew.
const OURS: [&[u8]; 3] = [b"x-exchange", b"x-routing-key", b"x-stream-offset"];

pub const QUEUES: &str = "/queues/";

/// Whether a stored message's body is encoded sections.
pub fn has_encoded_body(properties: &[u8]) -> bool {
    Properties::find(properties, Property::Type) == Some(ENCODED_BODY)
}

/// The bytes of an encoded body that is one string or binary, and whether they are a string.
pub fn plain_value(body: &[u8]) -> Option<(&[u8], bool)> {
    let mut reader = Reader(body);
    let value = Value::read(&mut reader)
        .ok()
        .filter(|it| it.descriptor() == Some(section::VALUE) && !it.is_described_twice())?;
    let is_text = value.kind() == code::STRING && str::from_utf8(value.bytes).is_ok();
    (reader.0.is_empty() && (is_text || value.kind() == code::BINARY)).then_some((value.bytes, is_text))
}

/// A name as a part of an address.
pub fn quote(name: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(name, RESERVED)
}

/// Undoes [`quote`], if that gives a name.
pub fn unquote(part: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(part).decode_utf8().ok().filter(|name| name.len() <= 255)
}
