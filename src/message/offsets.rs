//! The header in which a consumer of a stream finds each message's offset. It is added on the way out.

use super::{Message, Properties, Property, TableRef, put_short};

const HEADER: &str = "x-stream-offset";
/// The name with its length, a type, and the number.
const ENTRY_BYTES: usize = 1 + HEADER.len() + 1 + 8;
const HAS_HEADERS: u8 = 0x80 >> Property::Headers as u8;

/// Numbers consecutive messages, in one buffer for all.
pub struct Offsets {
    /// `None` if they are not from a stream.
    next: Option<u64>,
    properties: Vec<u8>,
}

impl From<Option<u64>> for Offsets {
    #[inline]
    fn from(next: Option<u64>) -> Self {
        Self { next, properties: Vec::new() }
    }
}

impl Offsets {
    #[inline]
    pub fn add_to<'a>(&'a mut self, message: Message<'a>) -> Message<'a> {
        let Some(offset) = self.next else { return message };
        self.next = Some(offset + 1);
        self.encode(&message, offset as i64);
        Message { properties: &self.properties, ..message }
    }

    fn encode(&mut self, message: &Message<'_>, offset: i64) {
        let (encoded, headers) = (Properties::split(message.properties).1, message.read_properties().headers);
        // It was read from a stream before, and published again as it was.
        let kept = headers.get(HEADER).map(|_| headers.without(&[HEADER]));
        let entries = TableRef::entries(kept.as_ref().map_or(headers, |kept| kept.view()));
        let earlier = [Property::ContentType, Property::ContentEncoding].map(|it| Properties::find(encoded, it));
        let start = 2 + earlier.into_iter().flatten().map(|text| 1 + text.len()).sum::<usize>();
        let end = if encoded[0] & HAS_HEADERS == 0 { start } else { start + 4 + headers.entries().len() };

        let out = &mut self.properties;
        out.clear();
        out.extend_from_slice(&encoded[..start]);
        out[0] |= HAS_HEADERS;
        out.extend_from_slice(&((entries.len() + ENTRY_BYTES) as u32).to_be_bytes());
        out.extend_from_slice(entries);
        put_short(out, HEADER.as_bytes());
        out.push(b'l');
        out.extend_from_slice(&offset.to_be_bytes());
        out.extend_from_slice(&encoded[end..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::TableBuilder;

    #[test]
    fn the_offset_is_the_last_header_and_all_else_stays() {
        let headers = TableBuilder::default().int(HEADER, 99).string("kept", "yes");
        let all = [
            (Property::ContentType, &b"json"[..]),
            (Property::ContentEncoding, b""),
            (Property::Headers, headers.view().entries()),
            (Property::MessageId, b"id"),
        ];
        let mut offsets = Offsets::from(Some(0));
        for present in 0..16 {
            let chosen = all.iter().enumerate().filter(|(place, _)| present >> place & 1 == 1);
            let chosen = Vec::from_iter(chosen.map(|(_, (property, value))| (*property, Some(*value))));
            let properties = &Properties::rewrite(&[0, 0], &chosen).unwrap();
            let message = Message { exchange: b"", routing_key: b"", properties, body: b"" };
            let expected = message.read_properties().headers.without(&[HEADER]).int(HEADER, present);
            let expected = message.properties_with(&[(Property::Headers, Some(expected.view().entries()))]);
            assert_eq!(offsets.add_to(message).properties, expected);
        }
    }
}
