//! What can be written, and how soon.

use bytes::Bytes;

use super::{Family, Key};

#[derive(Debug)]
pub enum Op {
    Put(Family, Key, Bytes),
    Delete(Family, Key),
    /// Deletes a value of this many bytes, which the janitor then reclaims.
    Free(Family, Key, u64),
    /// From the first key up to but excluding the second.
    DeleteRange(Family, Key, Key),
    /// Takes a chunk from its segment to the open one, unless it has been deleted.
    Move(Key, Bytes),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Nobody is waiting.
    #[default]
    Lazy,
    /// Done once it can be read.
    Now,
    /// Done once it is fsynced.
    Sync,
    /// Like `Sync`, and nothing is written after it.
    Last,
}

impl Op {
    pub(super) fn is_scratch(&self) -> bool {
        matches!(
            self,
            Self::Put(Family::Scratch, ..)
                | Self::Delete(Family::Scratch, _)
                | Self::Free(Family::Scratch, ..)
                | Self::DeleteRange(Family::Scratch, ..)
        )
    }

    /// About the room that it takes in a batch.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Put(_, key, value) | Self::Move(key, value) => 24 + key.len() + value.len(),
            _ => 64,
        }
    }
}
