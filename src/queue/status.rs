//! The counts that a queue shows.

use serde::{Deserialize, Serialize};

use super::Queue;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacknowledged: u64,
    /// Returned messages that are waiting to be retried.
    pub backing_off: u64,
    pub consumers: u32,
    pub dead_letters: DeadLetters,
}

/// The shard counts these. `dropped` and `cyclic` start at zero under each leader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetters {
    /// Dead letters from the queue that have not been published on yet.
    pub held: u64,
    /// Those that were routed nowhere.
    pub dropped: u64,
    /// Those that would have gone round for ever.
    pub cyclic: u64,
    /// Dead letters and delayed messages for the queue, which wait because it is full.
    pub waiting: u64,
}

impl Queue {
    pub fn status(&self) -> Status {
        let mut status = Status {
            ready: self.ready_tally.messages,
            ready_bytes: self.ready_tally.body_bytes,
            unacknowledged: self.held,
            backing_off: self.backing_off.count,
            consumers: self.consumers.count(),
            dead_letters: DeadLetters::default(),
        };
        self.stream.iter().for_each(|stream| self.count_stream(stream, &mut status));
        status
    }

    /// The messages that are ready or held.
    pub fn messages(&self) -> u64 {
        self.ready_tally.messages + self.held
    }
}
