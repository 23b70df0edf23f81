//! Packets. `mqtt_proto` reads and writes them, and those of 3.1.1 are treated as MQTT 5's without properties.
//!
//! Only PUBLISH and the acknowledgements are framed here, so that a message costs no allocation.

mod decode;
mod encode;
mod fault;

pub use decode::{Packet, Publish, decode_connect, measure, version};
pub use encode::Dialect;
pub use fault::Fault;

/// Of any packet but PUBLISH. A will and a password may each take 64 KiB.
pub const MAX_CONTROL_BYTES: usize = 256 << 10;
pub const MAX_PROPERTY_BYTES: usize = 64 << 10;
/// The most that a length can say.
pub const MAX_REMAINING_BYTES: usize = (1 << 28) - 1;

pub const PUBLISH: u8 = 0x30;
pub const SUBACK: u8 = 0x90;
pub const UNSUBACK: u8 = 0xB0;
pub const PINGRESP: [u8; 2] = [0xD0, 0];

/// Reason codes of acknowledgements.
pub mod code {
    pub const SUCCESS: u8 = 0;
    pub const NO_MATCHING_SUBSCRIBERS: u8 = 0x10;
    pub const NO_SUBSCRIPTION: u8 = 0x11;
    /// Also the first of the failures.
    pub const UNSPECIFIED: u8 = 0x80;
    pub const REFUSED: u8 = 0x83;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const FILTER_INVALID: u8 = 0x8F;
    pub const ID_NOT_FOUND: u8 = 0x92;
    pub const QUOTA_EXCEEDED: u8 = 0x97;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    Puback = 0x40,
    Pubrec = 0x50,
    Pubrel = 0x62,
    Pubcomp = 0x70,
}
