//! From the sections of a transfer to the stored form.

use std::borrow::Cow;
use std::io::Write;

use xxhash_rust::xxh3::xxh3_64;

use super::code::*;
use super::fields::{put_entries, uuid_to_urn};
use super::section::*;
use super::{BASIC_TYPE, COPIES, ENCODED_BODY, OURS, QUEUES, Value, original, unquote};
use crate::message::properties::ORIGINAL;
use crate::message::{BLIND_COPIES, Malformed, Property, Reader, put_long, put_short};

type Result<T> = std::result::Result<T, Malformed>;

/// A message as it arrived. Sections that it lacks are null or empty.
pub struct Sections<'a> {
    header: Value<'a>,
    annotations: Value<'a>,
    pub properties: Value<'a>,
    application: Value<'a>,
    /// The last two, encoded.
    bare: &'a [u8],
    /// The first section of the body.
    pub body: Value<'a>,
    /// All sections of the body, and then the footer.
    rest: &'a [u8],
    footer: &'a [u8],
    /// The bytes that are not the content of the body.
    pub overhead: usize,
}

/// A message's properties and body, as the broker takes them.
pub struct Stored<'a> {
    pub properties: &'a [u8],
    pub body: Cow<'a, [u8]>,
}

impl<'a> Sections<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let [header, annotations, properties, application, body] = [Value::NULL; 5];
        let (bare, rest, footer, overhead) = (&[][..], &[][..], &[][..], bytes.len());
        let mut found = Self { header, annotations, properties, application, bare, body, rest, footer, overhead };
        let (mut reader, mut last, mut from_bare) = (Reader(bytes), 0, None);
        while let start @ [_, ..] = reader.0 {
            let section = Value::read(&mut reader)?;
            let kind = section.descriptor().ok_or(Malformed::Expected("a section"))?;
            let in_body = |kind| (DATA..=VALUE).contains(&kind);
            if !(kind > last && !(in_body(last) && in_body(kind)) || kind == last && matches!(kind, DATA | SEQUENCE)) {
                return Err(Malformed::Expected("sections in their order"));
            }
            match (kind, section.kind()) {
                // Only a value can be described once more.
                _ if kind != VALUE && section.is_described_twice() => return Err(Malformed::Expected("a section")),
                (HEADER, LIST) => found.header = section,
                (DELIVERY_ANNOTATIONS, MAP | NULL) => {}
                (ANNOTATIONS, MAP | NULL) => found.annotations = section,
                (PROPERTIES, LIST) => found.properties = section,
                (APPLICATION_PROPERTIES, MAP | NULL) => found.application = section,
                (DATA, BINARY | NULL) | (SEQUENCE, LIST) | (VALUE, _) => {
                    found.overhead -= section.bytes.len();
                    if kind != last {
                        (found.body, found.rest) = (section, start);
                    }
                }
                (FOOTER, MAP | NULL) => found.footer = start,
                _ => return Err(Malformed::Expected("a section")),
            }
            if matches!(kind, PROPERTIES | APPLICATION_PROPERTIES) {
                let from = *from_bare.get_or_insert(start);
                found.bare = &from[..from.len() - reader.0.len()];
            }
            last = kind;
        }
        Ok(found)
    }

    /// Whether the bytes are a body, with at most a footer after it.
    pub(super) fn is_body(bytes: &[u8]) -> bool {
        !bytes.is_empty() && Sections::parse(bytes).is_ok_and(|sections| sections.rest.len() == bytes.len())
    }

    /// Writes the properties into `out`, in place of what it held.
    #[inline]
    pub fn store<'b>(&self, out: &'b mut Vec<u8>) -> Result<Stored<'b>>
    where
        'a: 'b,
    {
        out.clear();
        out.extend_from_slice(&ORIGINAL);
        let is_data = matches!(self.body.descriptor(), None | Some(DATA));
        let (mut body, mut kind) = (Cow::Borrowed(self.rest), Some(ENCODED_BODY).filter(|_| !is_data));
        let digest_at = out.len() + 5;
        long(out, |out| {
            out.push(original::PROTOCOL);
            out.extend_from_slice(&[0; 12]);
            let (count_at, mut count) = (out.len() - 4, 0u32);
            long(out, |out| {
                for entry in self.annotations.entries()? {
                    let (key, value) = entry?;
                    if !OURS.contains(&key.bytes) {
                        [key, value].iter().for_each(|item| item.write(out));
                        kind = kind.or(value.octets().ok().flatten().filter(|_| key.bytes == BASIC_TYPE));
                        count += 2;
                    }
                }
                Ok(())
            })?;
            out[count_at..count_at + 4].copy_from_slice(&count.to_be_bytes());
            put_long(out, self.bare);
            long(out, |out| if is_data { self.unframe(out).map(|data| body = data) } else { Ok(()) })?;
            out.extend_from_slice(if is_data { self.footer } else { &[] });
            Ok(())
        })?;
        let digest = self.convert(out, kind)?;
        out[digest_at..digest_at + 8].copy_from_slice(&digest.to_be_bytes());
        Ok(Stored { properties: out, body })
    }

    /// Joins the data sections, and appends what stood before each.
    #[inline]
    fn unframe(&self, framing: &mut Vec<u8>) -> Result<Cow<'a, [u8]>> {
        let mut reader = Reader(&self.rest[..self.rest.len().saturating_sub(self.footer.len())]);
        let mut data = Cow::Borrowed(&[][..]);
        while let start @ [_, ..] = reader.0 {
            let bytes = Value::read(&mut reader)?.bytes;
            framing.extend_from_slice(&start[..start.len() - reader.0.len() - bytes.len()]);
            if data.is_empty() { data = bytes.into() } else { data.to_mut().extend_from_slice(bytes) }
        }
        Ok(data)
    }

    /// Appends the 0-9-1 properties, and returns the digest of their headers.
    #[inline]
    fn convert(&self, out: &mut Vec<u8>, kind: Option<&[u8]>) -> Result<u64> {
        let [durable, priority, ttl] = self.header.fields()?;
        let [id, user, _, _, reply_to, correlation, content_type, encoding, _, created, group] =
            self.properties.fields()?;
        let mut basic = Basic { start: out.len(), out };
        basic.out.extend_from_slice(&[0, 0]);
        basic.short(Property::ContentType, content_type.octets()?);
        basic.short(Property::ContentEncoding, encoding.octets()?);

        let start = basic.out.len();
        long(basic.out, |out| put_headers(out, self.annotations, self.application, [id, correlation]))?;
        let digest = xxh3_64(&basic.out[start + 4..]);
        if basic.out.len() > start + 4 {
            _ = basic.begin(Property::Headers)
        } else {
            basic.out.truncate(start)
        }

        if !self.header.is_null() {
            basic.begin(Property::DeliveryMode).push(1 + u8::from(durable.flag()?));
        }
        if let Some(priority) = priority.uint()? {
            basic.begin(Property::Priority).push(priority.min(255) as u8);
        }
        basic.id(Property::CorrelationId, correlation);
        let reply_to = reply_to.text()?;
        let queue = reply_to.and_then(|address| unquote(address.strip_prefix(QUEUES)?));
        basic.short(Property::ReplyTo, queue.as_deref().or(reply_to).map(str::as_bytes));
        ttl.uint()?.into_iter().for_each(|ttl| basic.number(Property::Expiration, ttl.into()));
        basic.id(Property::MessageId, id);
        if let Some(created) = created.timestamp() {
            basic.begin(Property::Timestamp).extend_from_slice(&(created.max(0) / 1000).to_be_bytes());
        }
        basic.short(Property::Type, kind);
        // To leave it out would let it past the check against the login.
        if user.bytes.len() > 255 {
            return Err(Malformed::Expected("a user-id of at most 255 bytes"));
        }
        basic.short(Property::UserId, user.octets()?.filter(|user| !user.is_empty()));
        basic.short(Property::AppId, group.octets()?);
        Ok(digest)
    }
}

/// Appends the entries of the 0-9-1 headers.
pub(super) fn put_headers(
    out: &mut Vec<u8>,
    annotations: Value<'_>,
    application: Value<'_>,
    ids: [Value<'_>; 2],
) -> Result<()> {
    put_entries(out, annotations, 1, |name| match name {
        COPIES => Some(b"CC"),
        _ if OURS.contains(&name) || name.starts_with(b"x-basic-") || name == b"x-death" => None,
        _ => name.starts_with(b"x-").then_some(name),
    })?;
    // As headers, these two would be taken for routing keys.
    put_entries(out, application, 1, |name| (name != b"CC" && name != BLIND_COPIES.as_bytes()).then_some(name))?;
    for (name, id) in [&b"x-message-id"[..], b"x-correlation-id"].into_iter().zip(ids) {
        if id.kind() == BINARY || id.kind() == STRING && id.bytes.len() > 255 {
            put_short(out, name);
            out.push(if id.kind() == BINARY { b'x' } else { b'S' });
            put_long(out, id.bytes);
        }
    }
    Ok(())
}

/// Appends what `content` writes, behind its length.
#[inline]
fn long(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    content(out)?;
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// 0-9-1 properties that are being written, in their order.
struct Basic<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl Basic<'_> {
    #[inline]
    fn begin(&mut self, property: Property) -> &mut Vec<u8> {
        self.out[self.start + property as usize / 8] |= 0x80 >> (property as usize % 8);
        self.out
    }

    #[inline]
    fn short(&mut self, property: Property, value: Option<&[u8]>) {
        if let Some(value) = value.filter(|value| value.len() <= 255) {
            put_short(self.begin(property), value);
        }
    }

    fn number(&mut self, property: Property, number: u64) {
        let mut digits = std::io::Cursor::new([0; 20]);
        _ = write!(digits, "{number}");
        self.short(property, Some(&digits.get_ref()[..digits.position() as usize]));
    }

    #[inline]
    fn id(&mut self, property: Property, id: Value<'_>) {
        match (id.kind(), id.unsigned()) {
            (STRING, _) => self.short(property, Some(id.bytes)),
            (UUID, _) => self.short(property, Some(&uuid_to_urn(id.bytes))),
            (_, Some(number)) => self.number(property, number),
            _ => {}
        }
    }
}
