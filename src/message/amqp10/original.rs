//! What is stored of a message beside its 0-9-1 form: all of its annotations, bare message and footer, but the body.
//!
//! ```text
//! original = 1:u8 digest:u64 count:u32 annotations:long bare:long framing:long footer
//! ```

use super::{Value, section};
use crate::message::{Malformed, Properties, Property, Reader};

pub(super) const PROTOCOL: u8 = 1;

pub(super) struct Original<'a> {
    /// Of the headers that the message was stored with. Others show that the broker has changed them since.
    pub digest: u64,
    /// The keys and values of the message annotations, and their number.
    pub annotations: (u32, &'a [u8]),
    /// The properties and the application properties.
    pub bare: &'a [u8],
    /// What stood before the bytes of each data section.
    pub framing: &'a [u8],
    pub footer: &'a [u8],
}

impl<'a> Original<'a> {
    /// It may come from a backup, so nothing in it is trusted.
    #[inline]
    pub fn of(properties: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(Properties::split(properties).0.strip_prefix(&[PROTOCOL])?);
        let mut read = || {
            let (digest, annotations) = (reader.u64()?, (reader.u32()?, reader.long()?));
            let (bare, framing) = (reader.long()?, reader.long()?);
            Ok::<_, Malformed>(Self { digest, annotations, bare, framing, footer: reader.0 })
        };
        read().ok()
    }

    /// Null, if the bare message does not have it.
    pub fn section(&self, descriptor: u8) -> Value<'a> {
        let mut reader = Reader(self.bare);
        let mut sections = std::iter::from_fn(|| Value::read(&mut reader).ok());
        sections.find(|section| section.descriptor() == Some(descriptor)).unwrap_or(Value::NULL)
    }
}

/// The subject of a stored message, or its `type` if it came by another protocol.
pub fn subject(properties: &[u8]) -> Option<&[u8]> {
    let Some(original) = Original::of(properties) else { return Properties::find(properties, Property::Type) };
    let [_, _, _, subject] = original.section(section::PROPERTIES).fields().ok()?;
    subject.octets().ok()?
}

/// In milliseconds, for a stored message that came by AMQP 1.0.
pub fn creation_time(properties: &[u8]) -> Option<i64> {
    let [.., created] = Original::of(properties)?.section(section::PROPERTIES).fields::<10>().ok()?;
    created.timestamp()
}
