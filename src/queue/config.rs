//! What arguments and policies ask of a queue.

use serde::{Deserialize, Serialize};

use super::Millis;
use crate::ids::Name;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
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

/// Most fields are named after their argument.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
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
}
