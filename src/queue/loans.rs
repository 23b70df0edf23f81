//! Which node holds which message, in a queue with a delivery limit.
//!
//! That is journalled before a delivery goes out. So a message that takes down both its consumer's node and the
//! queue's leader is still counted as returned, and in the end reaches its limit.

use std::ops::Range;

use super::{Context, MessageId, Queue};
use crate::ids::{ClientId, ConsumerId, Incarnation};

/// Only so many ranges are journalled, the oldest first, which keeps the queue's record small.
pub(super) const MAX_LOANS: usize = 1024;

impl Queue {
    /// Whether a delivery must wait for the queue's changes to be committed.
    pub fn journals_deliveries(&self) -> bool {
        self.config.delivery_limit.is_some()
    }

    pub(super) fn lend(&mut self, ids: Range<MessageId>, node: Incarnation) {
        self.loans.insert(ids, node);
        self.unsaved.touch_record();
    }

    /// Call after a load. What was lent is held by a stand-in consumer of each node, to be
    /// [suspended](Self::suspend) if the node turns out to be alive, and [released](Self::release) if not.
    pub fn resume_loans(&mut self, context: &Context) {
        for (mut ids, node) in std::mem::take(&mut self.loans) {
            let stand_in = ConsumerId { client: ClientId::of_api(node), ..ConsumerId::default() };
            while let Some(ready) = self.first_ready(ids.start, context).filter(|ready| ready.start < ids.end) {
                let part = ready.start..ready.end.min(ids.end);
                ids.start = part.end;
                self.loans.insert(part.clone(), node);
                self.hold(stand_in, part, context);
            }
        }
    }

    /// Gives ready messages of one run to a holder that is not subscribed.
    pub(super) fn hold(&mut self, holder: ConsumerId, ids: Range<MessageId>, context: &Context) {
        self.fetch_sizes(ids.start, context);
        self.take_ready(&ids, context);
        self.held += ids.end - ids.start;
        self.consumers.hold(holder, ids);
    }
}
