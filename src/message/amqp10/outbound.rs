//! From the stored form to the sections of a transfer.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use super::code::*;
use super::fields::{put_pair, put_seconds, urn_to_uuid};
use super::inbound::put_headers;
use super::original::Original;
use super::section::*;
use super::{BASIC_TYPE, COPIES, ENCODED_BODY, OURS, QUEUES, Sections, Value, quote, write};
use crate::message::mqtt::{self, Extras};
use crate::message::properties::walk;
use crate::message::{Field, Message, Property, Reader, TableRef};

const DEATHS: &[u8] = b"x-opt-deaths";

/// What the broker knows of a delivery.
#[derive(Debug, Clone, Copy, Default)]
pub struct Handling {
    pub first_acquirer: bool,
    pub failures: u32,
    /// In a stream.
    pub offset: Option<u64>,
}

/// The 0-9-1 properties, by their places.
type Basic<'a> = [Option<&'a [u8]>; 14];

/// Appends the start of a message that the broker has accepted, and returns the rest: its body, and what follows.
#[inline]
pub fn encode<'a>(out: &mut Vec<u8>, message: &Message<'a>, handling: Handling) -> [&'a [u8]; 2] {
    let mut basic = Basic::default();
    _ = walk(message.properties, |place, value| basic[place as usize] = Some(value));
    let (headers, original) = (basic[Property::Headers as usize].unwrap_or_default(), Original::of(message.properties));
    put_header(out, &basic, handling);
    write::descriptor(out, ANNOTATIONS);
    write::compound(out, MAP, |out| {
        let own = match &original {
            Some(Original { digest, annotations: (count, items), .. }) if *digest == xxh3_64(headers) => {
                out.extend_from_slice(items);
                *count as usize
            }
            Some(original) => put_changed_annotations(out, original, TableRef::checked(headers)),
            None => put_converted_annotations(out, TableRef::checked(headers), basic[Property::Type as usize]),
        };
        for (name, value) in OURS.into_iter().zip([message.exchange, message.routing_key]) {
            write::sized(out, SYMBOL, name);
            write::string(out, value);
        }
        let offset = handling.offset.map(|offset| {
            write::sized(out, SYMBOL, OURS[2]);
            write::fixed(out, LONG, &offset.to_be_bytes());
        });
        own + 4 + offset.map_or(0, |()| 2)
    });
    match original {
        Some(original) => {
            out.extend_from_slice(original.bare);
            [put_framing(out, original.framing, message.body), original.footer]
        }
        None => {
            put_converted(out, &basic, message.body, Extras::of(message));
            [message.body, &[]]
        }
    }
}

#[inline]
fn put_header(out: &mut Vec<u8>, basic: &Basic<'_>, handling: Handling) {
    write::short_list(out, HEADER, 5, |out| {
        write::flag(out, basic[Property::DeliveryMode as usize] == Some(&[2]));
        optional(out, basic[Property::Priority as usize], |out, priority| write::fixed(out, UBYTE, priority));
        let ttl = basic[Property::Expiration as usize].and_then(|ttl| str::from_utf8(ttl).ok()?.parse::<u64>().ok());
        optional(out, ttl, |out, ttl| write::uint(out, ttl.try_into().unwrap_or(u32::MAX)));
        write::flag(out, handling.first_acquirer);
        write::uint(out, handling.failures);
    });
}

#[inline]
fn optional<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    match value {
        Some(value) => put(out, value),
        None => out.push(NULL),
    }
}

/// Writes all data sections but the content of the last, and returns that.
#[inline]
fn put_framing<'a>(out: &mut Vec<u8>, mut framing: &[u8], mut body: &'a [u8]) -> &'a [u8] {
    fn length(reader: &mut Reader<'_>) -> Option<usize> {
        reader.u8().ok()?;
        Value::read(reader).ok()?;
        match reader.u8().ok()? {
            NULL => Some(0),
            BINARY => reader.u8().ok().map(usize::from),
            _ => reader.u32().ok().map(|length| length as usize),
        }
    }
    while let mut reader = Reader(framing)
        && let Some(length) = length(&mut reader).filter(|_| !reader.0.is_empty())
    {
        out.extend_from_slice(&framing[..framing.len() - reader.0.len()]);
        out.extend_from_slice(body.split_off(..length).unwrap_or_default());
        framing = reader.0;
    }
    out.extend_from_slice(framing);
    body
}

/// The name of the annotation that a header becomes.
fn annotation_name(header: &[u8]) -> Option<&[u8]> {
    match header {
        b"CC" => Some(COPIES),
        b"x-death" => Some(DEATHS),
        _ => (header.starts_with(b"x-") && header.is_ascii() && !OURS.contains(&header)).then_some(header),
    }
}

fn put_annotation(out: &mut Vec<u8>, (header, field): (&[u8], Field<'_>)) -> usize {
    match annotation_name(header) {
        Some(DEATHS) if header != DEATHS => put_deaths(out, field),
        Some(name) => put_pair(out, SYMBOL, name, field),
        None => 0,
    }
}

#[inline]
fn put_converted_annotations(out: &mut Vec<u8>, headers: TableRef<'_>, kind: Option<&[u8]>) -> usize {
    let kind = kind.map(|kind| put_pair(out, SYMBOL, BASIC_TYPE, Field::string(kind)));
    kind.unwrap_or(0) + headers.iter().map(|header| put_annotation(out, header)).sum::<usize>()
}

/// The message's own annotations, with whatever the broker has since added to its headers or taken from them.
fn put_changed_annotations(out: &mut Vec<u8>, original: &Original<'_>, headers: TableRef<'_>) -> usize {
    let (count, items) = original.annotations;
    let (own, mut stored) = ([&count.to_be_bytes(), items].concat(), Vec::new());
    let own = Value { descriptors: &[], code: MAP | WIDE, bytes: &own };
    let [id, _, _, _, _, correlation] = original.section(PROPERTIES).fields().unwrap_or([Value::NULL; 6]);
    _ = put_headers(&mut stored, own, original.section(APPLICATION_PROPERTIES), [id, correlation]);
    let [before, now] = [TableRef::checked(&stored), headers].map(|table| BTreeSet::from_iter(table.iter()));
    let changed = BTreeSet::from_iter(before.symmetric_difference(&now).filter_map(|(name, _)| annotation_name(name)));
    let entries = own.entries().into_iter().flatten().map_while(Result::ok);
    let kept = entries.filter(|(key, _)| !changed.contains(key.bytes));
    let kept = kept.map(|(key, value)| [key, value].iter().for_each(|item| item.write(out))).count();
    2 * kept + now.difference(&before).map(|header| put_annotation(out, *header)).sum::<usize>()
}

fn put_deaths(out: &mut Vec<u8>, history: Field<'_>) -> usize {
    let mut deaths = history.as_array().into_iter().flatten().filter_map(Field::as_table).peekable();
    if deaths.peek().is_none() {
        return 0;
    }
    write::symbol(out, DEATHS);
    write::compound(out, ARRAY, |out| {
        out.push(MAP | WIDE);
        deaths.map(|death| write::element(out, |out| death.iter().map(|fact| put_fact(out, fact)).sum())).count()
    });
    2
}

/// One entry of a death.
fn put_fact(out: &mut Vec<u8>, (name, field): (&[u8], Field<'_>)) -> usize {
    match name {
        // The history keeps only the time of the first death of each kind.
        b"time" => {
            return [&b"first-time"[..], b"last-time"].map(|name| put_pair(out, SYMBOL, name, field)).iter().sum();
        }
        b"original-expiration" => {
            write::symbol(out, "ttl");
            write::uint(out, field.as_str().and_then(|ttl| ttl.parse().ok()).unwrap_or(u32::MAX));
        }
        b"count" => {
            write::symbol(out, name);
            write::fixed(out, ULONG, &field.as_int().unwrap_or(0).to_be_bytes());
        }
        b"reason" => [name, field.as_bytes().unwrap_or_default()].iter().for_each(|text| write::symbol(out, text)),
        b"routing-keys" => {
            write::symbol(out, name);
            let keys = field.as_array().into_iter().flatten().filter_map(Field::as_str);
            write::texts(out, STRING, keys.map(str::as_bytes));
        }
        _ => return put_pair(out, SYMBOL, name, field),
    }
    2
}

/// The bare message of one that came by another protocol, up to its body.
#[inline]
fn put_converted(out: &mut Vec<u8>, basic: &Basic<'_>, body: &[u8], from_mqtt: Option<Extras<'_>>) {
    use Property::*;
    let get = |property: Property| basic[property as usize];
    let put_id = |out: &mut Vec<u8>, id: &[u8]| match urn_to_uuid(id) {
        Some(uuid) => write::fixed(out, UUID, &uuid),
        None => write::sized(out, if str::from_utf8(id).is_ok() { STRING } else { BINARY }, id),
    };
    let shown = [MessageId, UserId, ReplyTo, CorrelationId, ContentType, ContentEncoding, Timestamp, AppId];
    let headers = TableRef::checked(get(Headers).unwrap_or_default());
    let [response_key, correlation_data] = [mqtt::RESPONSE_TOPIC, mqtt::CORRELATION_DATA]
        .map(|name| from_mqtt.and_then(|_| headers.get(name)?.as_bytes()));
    if shown.into_iter().any(|property| get(property).is_some()) || response_key.or(correlation_data).is_some() {
        write::descriptor(out, PROPERTIES);
        write::compound(out, LIST, |out| {
            optional(out, get(MessageId), put_id);
            optional(out, get(UserId), |out, user| write::sized(out, BINARY, user));
            out.extend_from_slice(&[NULL, NULL]);
            let reply_to =
                get(ReplyTo).map(|queue| (QUEUES, queue)).or(response_key.map(|key| (mqtt::RESPONSE_ADDRESS, key)));
            optional(out, reply_to, |out, (start, name)| {
                write::string(out, format!("{start}{}", quote(&String::from_utf8_lossy(name))))
            });
            optional(out, get(CorrelationId).or(correlation_data), put_id);
            optional(out, get(ContentType), write::symbol);
            optional(out, get(ContentEncoding), write::symbol);
            out.push(NULL);
            optional(out, get(Timestamp), put_seconds);
            optional(out, get(AppId), write::string);
            11
        });
    }
    // Application properties hold no lists or maps.
    let mut simple =
        headers.iter().filter(|(name, field)| !name.starts_with(b"x-") && !matches!(field.tag, b'A' | b'F')).peekable();
    if simple.peek().is_some() {
        write::descriptor(out, APPLICATION_PROPERTIES);
        write::compound(out, MAP, |out| simple.map(|(name, field)| put_pair(out, STRING, name, field)).sum());
    }
    if from_mqtt.is_some_and(|extras| extras.is_text()) {
        write::descriptor(out, super::section::VALUE);
        write::size(out, STRING, body.len());
    } else if get(Type) != Some(ENCODED_BODY) || !Sections::is_body(body) {
        write::descriptor(out, DATA);
        write::size(out, BINARY, body.len());
    }
}
