//! Reads a body as `content_encoding` says.

use std::io::Read;

use anyhow::{Error, Result};
use flate2::bufread::MultiGzDecoder;

use super::config::Device;
use crate::message::amqp10::{has_encoded_body, plain_value};
use crate::message::{Message, Properties, Property};
use crate::relay::{Shipment, Target};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Auto,
}

pub struct Decoder {
    encoding: Encoding,
    limit: usize,
}

impl Decoder {
    pub fn new(device: &Device) -> Self {
        Self { encoding: device.encoding, limit: device.max_decompression_bytes.min(device.terms.buffer_bytes) }
    }

    /// `None` for a body that is to be taken as it came.
    pub fn decompress(&self, message: &Message<'_>) -> Result<Option<Vec<u8>>, String> {
        let named = || Properties::find(message.properties, Property::ContentEncoding).unwrap_or_default();
        match self.encoding {
            Encoding::Identity => return Ok(None),
            Encoding::Gzip => {}
            Encoding::Auto => match &*named().trim_ascii().to_ascii_lowercase() {
                // Spring and Celery put the character set here.
                b"" | b"identity" | b"utf-8" | b"utf8" | b"binary" => return Ok(None),
                b"gzip" | b"x-gzip" => {}
                other => return Err(format!("its content encoding \"{}\" is unknown", other.escape_ascii())),
            },
        }
        let value = has_encoded_body(message.properties).then(|| plain_value(message.body)).flatten();
        let (mut body, packed) = (Vec::new(), value.map_or(message.body, |(bytes, _)| bytes));
        match MultiGzDecoder::new(packed).take(self.limit as u64 + 1).read_to_end(&mut body) {
            Err(why) => Err(format!("its body is not gzip: {why}")),
            Ok(size) if size > self.limit => Err(format!("its body decompresses past {} bytes", self.limit)),
            Ok(_) => Ok(Some(body)),
        }
    }
}

/// Another broker, which gets bodies decompressed.
pub struct Decoding<T>(pub Decoder, pub T);

impl<T: Target> Target for Decoding<T> {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        let Some(body) = self.0.decompress(&message)? else { return self.1.pack(message) };
        // Whatever describes the old body goes.
        let stale = [(Property::ContentEncoding, None), (Property::Type, None)];
        let stale = &stale[..1 + usize::from(has_encoded_body(message.properties))];
        let properties = Properties::rewrite(Properties::split(message.properties).1, stale);
        let properties = properties.map_err(|why| why.to_string())?;
        self.1.pack(Message { properties: &properties, body: &body, ..message })
    }

    fn is_full(&self) -> bool {
        self.1.is_full()
    }

    fn ship(&mut self) -> Shipment {
        self.1.ship()
    }

    async fn failure(&mut self) -> Error {
        self.1.failure().await
    }

    async fn close(self) {
        self.1.close().await;
    }
}
