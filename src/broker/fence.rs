//! Keeps deliveries from the holder of a claim while its node has no lease, since another may hold it by now.

use super::client::{Event, Happening, Output};
use crate::queue::Notice;

#[derive(Default)]
pub struct Fence {
    withheld: Vec<Event>,
    /// The connection is closing, so its claims may be lost whatever the lease says.
    closing: bool,
}

impl Fence {
    pub fn withholds(&self) -> bool {
        !self.withheld.is_empty()
    }

    /// Returns the events that may be handled now. `leased` must be read before the events are taken: a new
    /// incarnation is announced before its first lease.
    pub fn pass(&mut self, mut events: Vec<Event>, leased: bool) -> Vec<Event> {
        self.closing |= events
            .iter()
            .any(|event| matches!(event.0, Happening::Reincarnated(_) | Happening::Told(Output::Close(_))));
        if !self.withheld.is_empty() {
            self.withheld.append(&mut events);
            events = std::mem::take(&mut self.withheld);
        }
        if self.closing {
            for event in &mut events {
                if let Happening::Notice(_, _, notice @ Notice::Deliver(_)) = &mut event.0 {
                    // It ends a get, and means nothing to a consumer.
                    *notice = Notice::Drained(1);
                }
            }
        } else if !leased {
            std::mem::swap(&mut self.withheld, &mut events);
        }
        events
    }
}
