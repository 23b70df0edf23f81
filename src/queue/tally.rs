//! An amount of messages, as length limits count it.

use std::ops::{AddAssign, Range, SubAssign};

use serde::{Deserialize, Serialize};

use crate::message::Chunk;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub messages: u64,
    pub body_bytes: u64,
}

impl Tally {
    pub const UNLIMITED: Self = Self { messages: u64::MAX, body_bytes: u64::MAX };

    pub fn of(chunk: &Chunk, indexes: Range<u32>) -> Self {
        Self { messages: indexes.len() as u64, body_bytes: chunk.body_bytes(indexes).into() }
    }

    /// In either measure.
    pub fn exceeds(self, limit: Self) -> bool {
        self.messages > limit.messages || self.body_bytes > limit.body_bytes
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        let messages = self.messages.saturating_sub(other.messages);
        Self { messages, body_bytes: self.body_bytes.saturating_sub(other.body_bytes) }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.body_bytes += other.body_bytes;
    }
}

impl SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        self.messages -= other.messages;
        self.body_bytes -= other.body_bytes;
    }
}
