//! The start of every body, which tells a consumer which message it holds and how old that is.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub producer: u16,
    /// Counts from 0 for each producer, in 48 bits.
    pub sequence: u64,
    /// Nanoseconds from the start of the run to when the message was due.
    pub due: u64,
}

impl Stamp {
    pub const SIZE: usize = 16;

    pub fn encode(self) -> [u8; Self::SIZE] {
        (u128::from(self.producer) << 112 | u128::from(self.sequence) << 64 | u128::from(self.due)).to_be_bytes()
    }

    pub fn decode(bytes: [u8; Self::SIZE]) -> Self {
        let bits = u128::from_be_bytes(bytes);
        Self { producer: (bits >> 112) as u16, sequence: (bits >> 64) as u64 & ((1 << 48) - 1), due: bits as u64 }
    }
}
