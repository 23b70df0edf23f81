//! The properties of AMQP 0-9-1's basic class, read in place.

use super::table::TableRef;
use super::wire::{Malformed, Reader, put_long, put_short};

/// The properties that the broker reads or writes, numbered by their place on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Property {
    ContentType = 0,
    ContentEncoding = 1,
    Headers = 2,
    DeliveryMode = 3,
    Priority = 4,
    CorrelationId = 5,
    ReplyTo = 6,
    Expiration = 7,
    MessageId = 8,
    Timestamp = 9,
    Type = 10,
    UserId = 11,
    AppId = 12,
}

const HEADERS: u32 = Property::Headers as u32;
const DELIVERY_MODE: u32 = Property::DeliveryMode as u32;
const PRIORITY: u32 = Property::Priority as u32;
const REPLY_TO: u32 = Property::ReplyTo as u32;
const EXPIRATION: u32 = Property::Expiration as u32;
const TIMESTAMP: u32 = Property::Timestamp as u32;
const USER_ID: u32 = Property::UserId as u32;
const COUNT: usize = 14;
/// Flags that AMQP 0-9-1 does not have. They announce an original, behind its length.
pub(super) const ORIGINAL: [u8; 2] = [0, 2];

/// What routing and the queue need to know about a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a> {
    pub headers: TableRef<'a>,
    pub persistent: bool,
    pub priority: Option<u8>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
}

/// Visits the place and the value, without any length prefix, of each property that is present.
#[inline]
pub(super) fn walk<'a>(encoded: &'a [u8], mut visit: impl FnMut(u32, &'a [u8])) -> Result<(), Malformed> {
    let mut reader = Reader(Properties::split(encoded).1);
    let mut flags = reader.u16()?;
    if flags & 0b11 != 0 {
        return Err(Malformed::PropertyFlags);
    }
    while flags != 0 {
        let place = flags.leading_zeros();
        flags ^= 0x8000 >> place;
        let value = match place {
            HEADERS => reader.long(),
            DELIVERY_MODE | PRIORITY => reader.take(1),
            TIMESTAMP => reader.take(8),
            _ => reader.short(),
        };
        visit(place, value?);
    }
    reader.finish()
}

impl<'a> Properties<'a> {
    /// The *original* and the 0-9-1 properties. An original is what another protocol needs to give its message back
    /// as it came. Its first byte names the protocol, and everything else here skips it and keeps it.
    #[inline]
    pub fn split(encoded: &[u8]) -> (&[u8], &[u8]) {
        let Some(mut reader) = encoded.strip_prefix(&ORIGINAL).map(Reader) else { return (&[], encoded) };
        reader.long().map_or((&[], encoded), |original| (original, reader.0))
    }

    #[inline]
    pub fn parse(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let (mut found, mut headers) = (Self::default(), None);
        walk(encoded, |place, value| match place {
            HEADERS => headers = Some(value),
            DELIVERY_MODE => found.persistent = value == [2],
            PRIORITY => found.priority = Some(value[0]),
            REPLY_TO => found.reply_to = Some(value),
            EXPIRATION => found.expiration = Some(value),
            USER_ID => found.user_id = Some(value),
            _ => {}
        })?;
        if let Some(entries) = headers {
            found.headers = TableRef::parse(entries)?;
        }
        Ok(found)
    }

    /// The encoded value of one property.
    pub fn find(encoded: &[u8], property: Property) -> Option<&[u8]> {
        let mut found = None;
        walk(encoded, |place, value| found = found.or((place == property as u32).then_some(value))).ok().and(found)
    }

    /// The properties of `encoded`, apart from those that `over` has too.
    pub fn overlay(encoded: &[u8], over: &[u8]) -> Result<Vec<u8>, Malformed> {
        let mut values = [None; COUNT];
        [encoded, over]
            .into_iter()
            .try_for_each(|all| walk(all, |place, value| values[place as usize] = Some(value)))?;
        Ok(assemble(values, Vec::new()))
    }

    /// Encodes the properties again, with some of them set or removed.
    pub fn rewrite(encoded: &[u8], changes: &[(Property, Option<&[u8]>)]) -> Result<Vec<u8>, Malformed> {
        let mut values = [None; COUNT];
        walk(encoded, |place, value| values[place as usize] = Some(value))?;
        for &(property, value) in changes {
            values[property as usize] = value;
        }
        let mut out = Vec::with_capacity(encoded.len() + 64);
        out.extend_from_slice(&encoded[..encoded.len() - Self::split(encoded).1.len()]);
        Ok(assemble(values, out))
    }
}

pub(super) fn assemble(values: [Option<&[u8]>; COUNT], mut out: Vec<u8>) -> Vec<u8> {
    let (start, mut flags) = (out.len(), 0u16);
    out.extend_from_slice(&[0, 0]);
    for (place, value) in (0..).zip(values) {
        let Some(value) = value else { continue };
        flags |= 0x8000 >> place;
        match place {
            HEADERS => put_long(&mut out, value),
            DELIVERY_MODE | PRIORITY | TIMESTAMP => out.extend_from_slice(value),
            _ => put_short(&mut out, value),
        }
    }
    out[start..start + 2].copy_from_slice(&flags.to_be_bytes());
    out
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_rewrite_changes_only_what_it_names() {
        let encoded = b"\x92\x00\x04json\x02\x03old";
        let changes = [(Property::ReplyTo, None), (Property::Expiration, Some(&b"50"[..]))];
        assert_eq!(Properties::rewrite(encoded, &changes).unwrap(), b"\x91\x00\x04json\x02\x0250");
    }

    #[test]
    fn random_bytes_are_refused_or_encode_back_to_themselves() {
        let (mut random, mut accepted) = (StdRng::seed_from_u64(2), 0);
        for _ in 0..50_000 {
            let mut bytes = (random.random::<u16>() & random.random::<u16>()).to_be_bytes().to_vec();
            bytes.extend((0..random.random_range(0..12)).map(|_| random.random_range(0..3u8)));
            if Properties::parse(&bytes).is_ok() {
                assert_eq!(Properties::rewrite(&bytes, &[]).unwrap(), bytes);
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
