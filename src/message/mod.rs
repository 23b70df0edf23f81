//! Messages as they are stored and passed around: encoded, and read in place.

pub mod amqp10;
mod chunk;
mod death;
pub mod json;
pub mod mqtt;
mod offsets;
mod properties;
mod table;
mod wire;

pub use chunk::{Chunk, ChunkBuilder, ChunkId};
pub use death::{Death, Origin, Reason, cycle};
pub use offsets::Offsets;
pub use properties::{Properties, Property};
pub use table::{Field, Table, TableBuilder, TableRef};
pub use wire::{Malformed, Reader, put_long, put_short};

/// The header with routing keys that consumers do not get to see.
pub const BLIND_COPIES: &str = "BCC";

/// A message, borrowed from a socket buffer or a [`Chunk`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// At most 255 bytes.
    pub exchange: &'a [u8],
    /// At most 255 bytes.
    pub routing_key: &'a [u8],
    /// AMQP 0-9-1 property flags, followed by the properties. See [`Properties::split`] for what may precede them.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// For a message that the broker has accepted, and so has checked.
    pub fn read_properties(&self) -> Properties<'a> {
        Properties::parse(self.properties).expect("the properties were checked at the publish")
    }

    /// The properties of an accepted message, with some of them set or removed.
    pub fn properties_with(&self, changes: &[(Property, Option<&[u8]>)]) -> Vec<u8> {
        Properties::rewrite(self.properties, changes).expect("the properties were checked at the publish")
    }

    /// The message as its publisher gets it back.
    pub fn returned(self) -> Chunk {
        let headers = self.read_properties().headers;
        let shown = headers.get(BLIND_COPIES).map(|_| {
            self.properties_with(&[(Property::Headers, Some(headers.without(&[BLIND_COPIES]).view().entries()))])
        });
        Chunk::from_iter([Message { properties: shown.as_deref().unwrap_or(self.properties), ..self }])
    }

    /// The bytes that the message takes in a chunk.
    pub fn stored_size(&self) -> usize {
        chunk::OVERHEAD + self.exchange.len() + self.routing_key.len() + self.properties.len() + self.body.len()
    }
}
