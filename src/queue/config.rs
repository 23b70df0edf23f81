//! What arguments and policies ask of a queue.

use serde::{Deserialize, Serialize};

use super::{Millis, Tally};
use crate::ids::Name;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

impl Overflow {
    pub(super) const NAMES: [(&str, Self); 3] = [
        ("drop-head", Self::DropHead),
        ("reject-publish", Self::RejectPublish),
        ("reject-publish-dlx", Self::RejectPublishDlx),
    ];
}

/// Which requeued messages back off before they are delivered again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Retry {
    #[default]
    Disabled,
    All,
    /// Those that were rejected, or whose consumer was lost.
    Failed,
    /// Those that were nacked.
    Returned,
}

impl Retry {
    pub(super) const NAMES: [(&str, Self); 4] =
        [("disabled", Self::Disabled), ("all", Self::All), ("failed", Self::Failed), ("returned", Self::Returned)];
}

/// How the priorities of messages map to a queue's lanes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Priorities {
    #[default]
    Ignored,
    UpTo(u8),
    /// Normal and high, as in a quorum queue of RabbitMQ.
    TwoLevels,
}

impl Priorities {
    #[inline]
    pub fn lane(self, priority: u8) -> u8 {
        match self {
            Self::Ignored => 0,
            Self::UpTo(max) => priority.min(max),
            Self::TwoLevels => (priority > 4).into(),
        }
    }
}

/// Most fields are named after their argument.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    pub name: Name,
    pub kind: QueueType,
    /// A durable queue is replicated unless it asks for this.
    pub one_copy: bool,
    /// The queue asks for a leader on the node of the client that declares it.
    pub client_local: bool,
    pub single_active_consumer: bool,
    pub max_priority: u8,
    /// Not an argument, but a flag of the declare.
    pub auto_delete: bool,
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_routing_key: Option<Name>,
    /// The dead-letter strategy is `at-least-once`.
    pub holds_unroutable: bool,
    pub delivery_limit: Option<u64>,
    pub retry: Retry,
    pub retry_min: Millis,
    pub retry_max: Option<Millis>,
    pub consumer_timeout: Option<Millis>,
    pub deduplicates: bool,
    pub deduplication_header: Option<Name>,
    pub cache_size: Option<u64>,
    pub cache_ttl: Option<Millis>,
    pub max_age: Option<Millis>,
    pub keep_acknowledged: Option<Millis>,
}

impl Config {
    pub fn priorities(&self) -> Priorities {
        match (self.max_priority, self.kind) {
            (0, QueueType::Classic) | (_, QueueType::Stream) => Priorities::Ignored,
            (0, QueueType::Quorum) => Priorities::TwoLevels,
            (max, _) => Priorities::UpTo(max),
        }
    }

    /// A stream whose consumers always share its messages, and that removes those which all groups have acknowledged.
    pub fn is_work_queue(&self) -> bool {
        self.keep_acknowledged.is_some()
    }

    /// A stream that keeps its messages whoever reads them, and so refuses what would take one out.
    pub fn is_log(&self) -> bool {
        self.kind == QueueType::Stream && !self.is_work_queue()
    }

    /// As in RabbitMQ, a stream pays no heed to a message's `expiration`.
    pub(super) fn ttl(&self, expiration: Option<Millis>) -> Option<Millis> {
        expiration.into_iter().chain(self.message_ttl).min().filter(|_| self.kind != QueueType::Stream)
    }

    pub(super) fn limit(&self) -> Tally {
        Tally { messages: self.max_length.unwrap_or(u64::MAX), body_bytes: self.max_length_bytes.unwrap_or(u64::MAX) }
    }

    pub(super) fn shows_delivery_count(&self) -> bool {
        self.kind == QueueType::Quorum || self.delivery_limit.is_some()
    }

    pub(super) fn counts_returns(&self) -> bool {
        self.shows_delivery_count() || self.retry != Retry::Disabled
    }

    /// How long a returned message waits. `failures` includes this return, if it `failed`.
    pub(super) fn back_off(&self, failed: bool, failures: u32) -> Option<Millis> {
        let applies =
            matches!((self.retry, failed), (Retry::All, _) | (Retry::Failed, true) | (Retry::Returned, false));
        let delay = self.retry_min.saturating_mul(failures.max(1).into()).min(self.retry_max.unwrap_or(self.retry_min));
        (applies && delay > 0).then_some(delay)
    }
}
