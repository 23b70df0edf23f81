//! Messages as they are stored and passed around: encoded, and read in place.

mod chunk;
mod properties;
mod table;
mod wire;

pub use chunk::{Chunk, ChunkBuilder, ChunkId};
pub use properties::{Properties, Property};
pub use table::{Field, Table, TableBuilder, TableRef};
pub use wire::{Malformed, Reader, put_long, put_short};

/// A message, borrowed from a socket buffer or a [`Chunk`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// At most 255 bytes.
    pub exchange: &'a [u8],
    /// At most 255 bytes.
    pub routing_key: &'a [u8],
    /// AMQP 0-9-1 property flags, followed by the properties.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl Message<'_> {
    /// The bytes that the message takes in a chunk.
    pub fn stored_size(&self) -> usize {
        chunk::OVERHEAD + self.exchange.len() + self.routing_key.len() + self.properties.len() + self.body.len()
    }
}
