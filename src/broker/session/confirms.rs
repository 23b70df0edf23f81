//! Publisher confirms: in order, one outcome each, and one output for each run of equal outcomes.

use std::collections::VecDeque;

use super::{Mode, Session};
use crate::broker::Output;
use crate::broker::outbox::Outbox;
use crate::error::{Result, refuse};
use crate::ids::SessionId;

/// The session's publishes in one flight.
struct Span {
    flight: u64,
    last_tag: u64,
    stored: Option<bool>,
}

#[derive(Default)]
pub struct Confirms {
    published: u64,
    confirmed: u64,
    spans: VecDeque<Span>,
    failed: bool,
}

impl Confirms {
    /// Counts a publish that is in the outbox.
    #[inline]
    pub fn expect(&mut self, session: SessionId, outbox: &mut Outbox) {
        self.published += 1;
        match self.spans.back_mut().filter(|span| span.flight == outbox.next_flight) {
            Some(span) => span.last_tag = self.published,
            None => {
                self.spans.push_back(Span { flight: outbox.next_flight, last_tag: self.published, stored: None });
                outbox.gathered().sessions.push(session);
            }
        }
    }

    /// Whether any publish since the last call was not stored.
    pub fn take_failure(&mut self) -> bool {
        std::mem::take(&mut self.failed)
    }
}

impl Session<'_> {
    pub fn select_confirms(&mut self) -> Result<()> {
        if let Mode::Transaction(_) = self.state.mode {
            refuse!(PreconditionFailed, "cannot switch from tx to confirm mode");
        }
        self.state.mode = Mode::Confirm;
        self.done()
    }

    pub(in crate::broker) fn landed(&mut self, flight: u64, stored: bool) {
        let confirms = &mut self.state.confirms;
        let Ok(place) = confirms.spans.binary_search_by_key(&flight, |span| span.flight) else { return };
        confirms.spans[place].stored = Some(stored);
        while let Some(Span { last_tag, stored: Some(stored), .. }) =
            confirms.spans.pop_front_if(|span| span.stored.is_some())
        {
            confirms.failed |= !stored;
            if confirms.spans.front().is_some_and(|next| next.stored == Some(stored)) {
                continue;
            }
            let count = last_tag - std::mem::replace(&mut confirms.confirmed, last_tag);
            if let Mode::Confirm = self.state.mode {
                self.shared.outputs.push_back(Output::Confirm { session: self.id, tag: last_tag, count, stored });
            }
        }
    }
}
