//! Messages that are published to a topic, over MQTT, HTTP or CoAP, and any message as MQTT shows it.
//!
//! They get the routing key and the AMQP 0-9-1 properties that RabbitMQ gives them. What those cannot express is
//! kept as [`Extras`], which the plainest messages do without.

use std::borrow::Cow;
use std::collections::BTreeMap;

use mqtt_proto::v5::{PacketType, PublishProperties, UserProperty};
use mqtt_proto::{Encodable, TopicName};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::properties::ORIGINAL;
use super::{BLIND_COPIES, Chunk, Field, Message, Properties, Property, TableBuilder, amqp10};
use crate::address;
use crate::error::{Result, refuse};

pub const EXCHANGE: &str = "amq.topic";
/// That of a routing key.
pub const MAX_TOPIC_BYTES: usize = 255;
const MAX_RETAINED_BYTES: usize = 8 << 20;
/// Ten years, which is the most that a queue takes.
const MAX_EXPIRY_SECONDS: u32 = 315_360_000;
/// Begins an [original](Properties::split) that is [`Extras`].
const PROTOCOL: u8 = b'M';
pub(super) const RESPONSE_TOPIC: &str = "x-reply-to-topic";
pub(super) const CORRELATION_DATA: &str = "x-correlation-id";
/// How AMQP 1.0 names a response topic, up to its key.
pub(super) const RESPONSE_ADDRESS: &str = "/exchanges/amq.topic/";
/// RabbitMQ's content type for a body of encoded AMQP 1.0 sections.
const SECTIONS: &str = "message/vnd.rabbitmq.amqp";

/// RabbitMQ's key for a topic or a filter. It cannot tell a dot from a slash.
pub fn routing_key(topic: &str) -> String {
    topic.replace('/', ".").replace('+', "*")
}

/// The key by which subscriptions are bound. A dot becomes a slash, so that it does not begin a level.
pub fn exact_key(topic: &str) -> String {
    topic.chars().map(|letter| if letter == '+' { '*' } else { swap_separator(letter) }).collect()
}

pub fn filter_of(binding_key: &str) -> String {
    binding_key.chars().map(|letter| if letter == '*' { '+' } else { swap_separator(letter) }).collect()
}

fn swap_separator(letter: char) -> char {
    match letter {
        '/' => '.',
        '.' => '/',
        other => other,
    }
}

/// A control character or a noncharacter. A client may hang up on a text that has one (MQTT 5, 1.5.4), and would do
/// so at each redelivery.
#[inline]
pub fn is_disallowed(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{FDD0}'..='\u{FDEF}') || u32::from(letter) & 0xFFFE == 0xFFFE
}

#[inline]
pub fn topic_letter(letter: char) -> char {
    if letter == '+' || letter == '#' || is_disallowed(letter) { '_' } else { letter }
}

fn put_topic_of(routing_key: &[u8], topic: &mut String) {
    topic.extend(String::from_utf8_lossy(routing_key).chars().map(|letter| topic_letter(swap_separator(letter))));
    topic.extend(routing_key.is_empty().then_some('_'));
}

/// A filter that begins with a wildcard does not match a topic that begins with `$` [MQTT-4.7.2-1].
pub fn matches(filter: &str, topic: &str) -> bool {
    !(topic.starts_with('$') && filter.starts_with(['+', '#'])) && address::matches(filter, topic.as_bytes())
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extras<'a> {
    pub exactly_once: bool,
    pub retain: bool,
    /// One with a dot, which the routing key does not give back.
    topic: Option<&'a str>,
    /// The id of a client that may not want the message itself.
    pub publisher: Option<&'a str>,
    /// In milliseconds since the Unix epoch.
    expires: Option<u64>,
    /// Encoded as in MQTT 5, without their length, the expiry and the alias.
    properties: &'a [u8],
}

impl<'a> Extras<'a> {
    #[inline]
    pub fn of(message: &Message<'a>) -> Option<Self> {
        postcard::from_bytes(Properties::split(message.properties).0.strip_prefix(&[PROTOCOL])?).ok()
    }

    /// The Payload Format Indicator, which is encoded first.
    pub fn is_text(&self) -> bool {
        self.properties.starts_with(&[1, 1])
    }

    /// The second key that the message is routed by, for subscriptions.
    pub fn exact_key(&self) -> Option<String> {
        self.topic.map(exact_key)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Publication<'a> {
    pub topic: &'a str,
    pub qos: u8,
    pub retain: bool,
    pub properties: Option<&'a PublishProperties>,
    pub publisher: Option<&'a str>,
    pub payload: &'a [u8],
}

/// What a publication needs to be a message.
pub struct Translated<'a> {
    exchange: &'static str,
    key: SmallVec<[u8; 256]>,
    properties: Cow<'static, [u8]>,
    body: &'a [u8],
}

impl Translated<'_> {
    #[inline]
    pub fn message(&self) -> Message<'_> {
        let Self { exchange, key, properties, body } = self;
        Message { exchange: exchange.as_bytes(), routing_key: key, properties, body }
    }

    pub fn chunk(&self) -> Chunk {
        Chunk::from_iter([self.message()])
    }
}

pub fn check_topic(topic: &str) -> Result<()> {
    let why = match topic {
        "" => "is empty",
        _ if topic.len() > MAX_TOPIC_BYTES => "is longer than 255 bytes",
        _ if topic.contains(|letter| topic_letter(letter) != letter) => "has a wildcard or a control character",
        _ => return Ok(()),
    };
    refuse!(PreconditionFailed, "the topic {why}")
}

impl<'a> Publication<'a> {
    /// The topic must have passed [`check_topic`]. The clock is read only for a message that expires.
    #[inline]
    pub fn translate(&self, now: impl FnOnce() -> u64) -> Result<Translated<'a>> {
        let &Self { topic, qos, retain, publisher, payload, .. } = self;
        let (to_queue, mut key) = (topic.starts_with(address::PREFIX), SmallVec::from_slice(topic.as_bytes()));
        if retain && to_queue {
            refuse!(PreconditionFailed, "a message to a $queue/ topic cannot have retain set");
        }
        if retain && payload.len() > MAX_RETAINED_BYTES {
            refuse!(PreconditionFailed, "the payload of a retained message exceeds {MAX_RETAINED_BYTES} bytes");
        }
        let dotted = !to_queue && key.contains(&b'.');
        key.iter_mut().filter(|byte| **byte == b'/' && !to_queue).for_each(|byte| *byte = b'.');
        let extras =
            Extras { exactly_once: qos == 2, retain, topic: dotted.then_some(topic), publisher, ..Extras::default() };
        // Only the delivery mode.
        let plain: &[u8] = if qos == 0 { b"\x10\x00\x01" } else { b"\x10\x00\x02" };
        let properties = match self.properties {
            None if extras == Extras::default() => Cow::Borrowed(plain),
            None => wrap(&extras, plain).into(),
            Some(properties) => {
                let seconds = properties.message_expiry_interval.map(|seconds| seconds.min(MAX_EXPIRY_SECONDS));
                let expires = seconds.map(|seconds| now() + u64::from(seconds.max(1)) * 1000);
                let kept = PublishProperties { message_expiry_interval: None, topic_alias: None, ..properties.clone() };
                let extras = Extras { expires, properties: &encode(&kept), ..extras };
                wrap(&extras, &to_amqp(properties, seconds, plain)?).into()
            }
        };
        Ok(Translated { exchange: if to_queue { "" } else { EXCHANGE }, key, properties, body: payload })
    }
}

fn wrap(extras: &Extras<'_>, properties: &[u8]) -> Vec<u8> {
    let original = postcard::to_extend(extras, vec![PROTOCOL]).expect("a vector takes anything");
    [&ORIGINAL, &(original.len() as u32).to_be_bytes()[..], &original, properties].concat()
}

fn to_amqp(properties: &PublishProperties, expiry_seconds: Option<u32>, plain: &[u8]) -> Result<Vec<u8>> {
    let PublishProperties { response_topic, correlation_data, user_properties, content_type, .. } = properties;
    let texts = user_properties.iter().flat_map(|each| [&each.name, &each.value]).chain(content_type);
    if texts.into_iter().any(|text| text.contains('\0')) {
        refuse!(SyntaxError, "a property has a null character");
    }
    // The first of each name counts. In AMQP, CC and BCC would be routing keys.
    let usable = |each: &&UserProperty| each.name.len() <= 255 && !["CC", BLIND_COPIES].contains(&&*each.name);
    let mut headers: BTreeMap<&str, &[u8]> =
        user_properties.iter().rev().filter(usable).map(|each| (&*each.name, each.value.as_bytes())).collect();
    let response_key = response_topic.as_deref().map(routing_key);
    headers.extend(response_key.iter().map(|key| (RESPONSE_TOPIC, key.as_bytes())));
    let is_short_text = |bytes: &&[u8]| bytes.len() <= 255 && !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
    let correlation_id = correlation_data.as_deref().filter(is_short_text);
    headers.extend(correlation_data.as_deref().filter(|_| correlation_id.is_none()).map(|all| (CORRELATION_DATA, all)));

    let table = headers.iter().fold(TableBuilder::default(), |table, (name, value)| table.string(name, value));
    let expiration = expiry_seconds.map(|seconds| (u64::from(seconds) * 1000).to_string());
    let changes = [
        (Property::ContentType, content_type.as_deref().map(str::as_bytes).filter(is_short_text)),
        (Property::Headers, (!headers.is_empty()).then(|| table.view().entries())),
        (Property::CorrelationId, correlation_id),
        (Property::Expiration, expiration.as_deref().map(str::as_bytes)),
    ];
    Ok(Properties::rewrite(plain, &changes).expect("the delivery mode alone is well formed"))
}

/// Without their length, so that more can follow.
pub fn encode(properties: &PublishProperties) -> Vec<u8> {
    let mut encoded = Vec::new();
    properties.encode(&mut encoded).expect("a vector takes anything");
    encoded.drain(..=encoded.iter().position(|byte| *byte < 0x80).unwrap_or(0));
    encoded
}

/// MQTT's variable byte integer.
#[inline]
pub fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

/// Undoes [`encode`].
pub fn decode(entries: &[u8]) -> PublishProperties {
    let mut encoded = Vec::with_capacity(entries.len() + 4);
    put_length(&mut encoded, entries.len());
    encoded.extend_from_slice(entries);
    PublishProperties::decode(&encoded, &mut 0, PacketType::Publish).unwrap_or_default()
}

/// An accepted message of any protocol, as a subscriber gets it.
pub struct View<'a> {
    message: Message<'a>,
    basic: Properties<'a>,
    extras: Option<Extras<'a>>,
}

fn text_of(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= u16::MAX.into() && !text.contains(is_disallowed))
}

fn user_property((name, field): (&[u8], Field<'_>)) -> Option<UserProperty> {
    let number = || field.as_int().map(|number| number.to_string()).or(field.as_float().map(|it| it.to_string()));
    let value = match field.as_bytes() {
        Some(bytes) => text_of(bytes)?.into(),
        None => number().or(field.as_bool().map(|flag| flag.to_string()))?.into(),
    };
    Some(UserProperty { name: text_of(name)?.into(), value })
}

impl<'a> View<'a> {
    #[inline]
    pub fn of(message: Message<'a>) -> Self {
        Self { basic: message.read_properties(), extras: Extras::of(&message), message }
    }

    #[inline]
    pub fn extras(&self) -> Extras<'a> {
        self.extras.unwrap_or_default()
    }

    #[inline]
    pub fn qos(&self) -> u8 {
        u8::from(self.basic.persistent) + u8::from(self.extras().exactly_once)
    }

    /// The body, or the string or binary that an AMQP 1.0 value holds.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.value().flatten().map_or(self.message.body, |(bytes, _)| bytes)
    }

    /// `None` unless the body is encoded sections.
    #[inline]
    fn value(&self) -> Option<Option<(&'a [u8], bool)>> {
        amqp10::has_encoded_body(self.message.properties).then(|| amqp10::plain_value(self.message.body))
    }

    /// Appends the topic.
    pub fn put_topic(&self, topic: &mut String) {
        let Message { exchange, routing_key: key, .. } = self.message;
        match self.extras().topic {
            // A dead letter may have another key by now.
            Some(own) if routing_key(own).as_bytes() == key => topic.push_str(own),
            _ if exchange.is_empty() && key.starts_with(address::PREFIX.as_bytes()) => {
                topic.extend(String::from_utf8_lossy(key).chars().map(topic_letter));
            }
            _ => put_topic_of(key, topic),
        }
    }

    /// In milliseconds since the Unix epoch. A dead letter no longer expires.
    #[inline]
    pub fn expires(&self) -> Option<u64> {
        self.basic.expiration.and(self.extras().expires)
    }

    /// The seconds that are left. For a message of another protocol, only the whole time is known.
    #[inline]
    pub fn expiry(&self, now: impl FnOnce() -> u64) -> Option<u32> {
        let whole = str::from_utf8(self.basic.expiration?).ok()?.parse::<u64>().ok()? / 1000;
        let left = self.expires().map_or(whole, |expires| expires.saturating_sub(now()).div_ceil(1000));
        left.min(whole).try_into().ok()
    }

    /// As [`encode`] gives them, and without the expiry.
    #[inline]
    pub fn properties(&self) -> Cow<'a, [u8]> {
        match self.extras {
            Some(extras) => extras.properties.into(),
            None if self.message.properties.len() <= 3 && self.message.properties[0] & !0x10 == 0 => Cow::default(),
            None => encode(&self.converted()).into(),
        }
    }

    fn converted(&self) -> PublishProperties {
        let (find, headers) = (|property| Properties::find(self.message.properties, property), self.basic.headers);
        let header = |name| {
            let field = headers.get(name).filter(|field| matches!(field.tag, b'S' | b'x'));
            field.map(Field::value).filter(|bytes| bytes.len() <= u16::MAX.into())
        };
        let addressed =
            find(Property::ReplyTo).and_then(|to| amqp10::unquote(text_of(to)?.strip_prefix(RESPONSE_ADDRESS)?));
        let value = self.value();
        let response_topic = header(RESPONSE_TOPIC).or(addressed.as_deref().map(str::as_bytes)).and_then(|key| {
            let mut topic = String::new();
            put_topic_of(key, &mut topic);
            TopicName::try_from(&*topic).ok()
        });
        let others =
            headers.iter().filter(|(name, _)| ![RESPONSE_TOPIC, CORRELATION_DATA].map(str::as_bytes).contains(name));
        PublishProperties {
            response_topic,
            correlation_data: find(Property::CorrelationId).or(header(CORRELATION_DATA)).map(|it| it.to_vec().into()),
            user_properties: others.filter_map(user_property).collect(),
            content_type: if value == Some(None) {
                Some(SECTIONS)
            } else {
                find(Property::ContentType).and_then(text_of)
            }
            .map(Into::into),
            payload_is_utf8: value.flatten().and_then(|(_, is_text)| is_text.then_some(true)),
            ..PublishProperties::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_topic_comes_back_as_it_was_published() {
        let mut random = StdRng::seed_from_u64(9);
        for _ in 0..2000 {
            let topic: String = (0..random.random_range(1..8))
                .map(|_| ['a', '/', '.', '*', '$', 'é'].choose(&mut random).unwrap())
                .collect();
            let (qos, retain) = (random.random_range(0..3), random.random());
            let translated =
                Publication { topic: &topic, qos, retain, ..Publication::default() }.translate(|| 0).unwrap();
            let (view, mut found) = (View::of(translated.message()), String::new());
            view.put_topic(&mut found);
            assert_eq!((&found, view.qos(), view.extras().retain), (&topic, qos, retain));
            assert_eq!(translated.message().routing_key, routing_key(&topic).as_bytes());
        }
    }

    #[test]
    fn the_expiry_counts_down_in_whole_seconds() {
        let properties = PublishProperties { message_expiry_interval: Some(6), ..PublishProperties::default() };
        let publication = Publication { topic: "t", properties: Some(&properties), ..Publication::default() };
        let translated = publication.translate(|| 1000).unwrap();
        let left = [0, 1001, 4000, 7000].map(|now| View::of(translated.message()).expiry(|| now));
        assert_eq!(left, [6, 6, 3, 0].map(Some));
    }
}
