//! Messages as JSON Lines.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::body::Decoder;
use super::config::Device;
use super::file::Output;
use super::http::Endpoint;
use crate::message::amqp10::{body_to_json, creation_time, has_encoded_body, plain_value};
use crate::message::{Message, Properties, Property};
use crate::relay::{Shipment, Target, blocking};
use crate::shard::wall_clock;

/// How every record begins.
pub const START: &[u8] = b"{\"device\":";
const BATCH_BYTES: usize = 4 << 20;

pub enum Sink {
    File(Arc<Output>),
    Http(Arc<Endpoint>),
}

pub struct Lines {
    sink: Sink,
    decoder: Decoder,
    parses_json: bool,
    /// Up to the end of the queue's name, in a string that is still open.
    head: Vec<u8>,
    /// The last time that was written, in milliseconds and as text.
    time: (i64, String),
    batch: Vec<u8>,
    records: usize,
}

/// Without the quotes.
fn put_text(out: &mut Vec<u8>, text: &str) {
    // Most text needs no escape, and this test runs on many bytes at once.
    if text.bytes().fold(true, |is_plain, byte| is_plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')) {
        return out.extend_from_slice(text.as_bytes());
    }
    struct Bare;
    impl serde_json::ser::Formatter for Bare {
        fn begin_string<W: ?Sized>(&mut self, _: &mut W) -> std::io::Result<()> {
            Ok(())
        }

        fn end_string<W: ?Sized>(&mut self, _: &mut W) -> std::io::Result<()> {
            Ok(())
        }
    }
    _ = serde::Serialize::serialize(text, &mut serde_json::Serializer::with_formatter(out, Bare));
}

fn put_field(out: &mut Vec<u8>, name: &str, text: &str) {
    [",\"", name, "\":\""].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    put_text(out, text);
    out.push(b'"');
}

/// In valid JSON, a line break is only ever white space.
fn put_json(out: &mut Vec<u8>, json: &str) {
    out.extend_from_slice(b",\"message\":");
    out.extend(json.trim_ascii().bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
}

fn format_time(millis: i64) -> Option<String> {
    OffsetDateTime::from_unix_timestamp_nanos(i128::from(millis) * 1_000_000).ok()?.format(&Rfc3339).ok()
}

impl Lines {
    pub fn new(device: &Device, decoder: Decoder, sink: Sink) -> Self {
        let mut head = [START, b"\""].concat();
        put_text(&mut head, &device.name);
        head.extend_from_slice(b"\",\"request\":\"");
        put_text(&mut head, &device.subscription.queue);
        let time = (i64::MIN, String::new());
        Self { sink, decoder, parses_json: device.parses_json, head, time, batch: Vec::new(), records: 0 }
    }

    /// The message's own time, if it has one that a calendar can show, or else now.
    fn put_time(&mut self, properties: &[u8]) {
        let stamp = || Some(i64::from_be_bytes(Properties::find(properties, Property::Timestamp)?.try_into().ok()?));
        let own = creation_time(properties).or_else(|| stamp()?.checked_mul(1000));
        let mut show = |millis: i64| {
            millis == self.time.0 && !self.time.1.is_empty()
                || format_time(millis).map(|text| self.time = (millis, text)).is_some()
        };
        if !own.is_some_and(&mut show) {
            show(wall_clock() as i64);
        }
        put_field(&mut self.batch, "time", &self.time.1);
    }

    fn put_body(&mut self, body: &[u8]) {
        let out = &mut self.batch;
        let Some(text) = str::from_utf8(body).ok().filter(|_| memchr::memchr(0, body).is_none()) else {
            out.extend_from_slice(b",\"message_base64\":\"");
            let start = out.len();
            out.resize(start + body.len().div_ceil(3) * 4, 0);
            BASE64_STANDARD.encode_slice(body, &mut out[start..]).expect("there is room");
            out.push(b'"');
            if self.parses_json {
                put_field(out, "error", "json_parser: the body is not text");
            }
            return;
        };
        let json = text.strip_prefix('\u{feff}').unwrap_or(text);
        match self.parses_json.then(|| serde_json::from_str::<IgnoredAny>(json)) {
            Some(Ok(_)) => put_json(out, json),
            parsed => {
                put_field(out, "message", text);
                if let Some(Err(why)) = parsed {
                    put_field(out, "error", &format!("json_parser: {why}"));
                }
            }
        }
    }
}

impl Target for Lines {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        let decompressed = self.decoder.decompress(&message)?;
        self.batch.extend_from_slice(&self.head);
        if !message.routing_key.is_empty() {
            self.batch.push(b'/');
            put_text(&mut self.batch, &String::from_utf8_lossy(message.routing_key));
        }
        self.batch.push(b'"');
        self.put_time(message.properties);
        match decompressed {
            Some(body) => self.put_body(&body),
            None if !has_encoded_body(message.properties) => self.put_body(message.body),
            None => match plain_value(message.body).ok_or_else(|| body_to_json(message.body)) {
                Ok((bytes, _)) => self.put_body(bytes),
                Err(Ok(value)) => put_json(&mut self.batch, &value.to_string()),
                Err(Err(_)) => self.put_body(message.body),
            },
        }
        self.batch.extend_from_slice(b"}\n");
        self.records += 1;
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_BYTES || matches!(&self.sink, Sink::Http(http) if self.records >= http.batch_size)
    }

    fn ship(&mut self) -> Shipment {
        let next = Vec::with_capacity((self.batch.len() * 2).min(BATCH_BYTES + (64 << 10)));
        let batch = std::mem::replace(&mut self.batch, next);
        self.records = 0;
        match &self.sink {
            Sink::File(output) => {
                let output = output.clone();
                blocking(move || output.write(&batch))
            }
            Sink::Http(endpoint) => {
                let endpoint = endpoint.clone();
                blocking(move || endpoint.post(&batch))
            }
        }
    }
}
