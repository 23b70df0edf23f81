//! Publisher confirms: in order, one outcome each, and one output for each run of equal outcomes.

use std::collections::VecDeque;
use std::ops::Range;

use rangemap::RangeSet;

use super::{Mode, Session};
use crate::broker::outbox::Outbox;
use crate::broker::{Output, Traffic};
use crate::error::{Result, refuse};
use crate::ids::SessionId;

/// Publishes of the session that follow one another in a flight.
struct Span {
    flight: u64,
    places: Range<u32>,
    last_tag: u64,
    stored: Option<bool>,
}

impl Span {
    /// Its parts, in order, each with one outcome.
    fn split(&self, refused: &RangeSet<u32>) -> Vec<Self> {
        let stored = refused.gaps(&self.places).map(|places| (places, true));
        let mut parts: Vec<_> =
            refused.overlapping(&self.places).map(|places| (places.clone(), false)).chain(stored).collect();
        parts.sort_unstable_by_key(|(places, _)| places.start);
        let part = |(places, stored): (Range<u32>, bool)| {
            let last_tag = self.last_tag - u64::from(self.places.end.saturating_sub(places.end));
            Self { flight: self.flight, places, last_tag, stored: Some(stored) }
        };
        parts.into_iter().map(part).collect()
    }
}

#[derive(Default)]
pub struct Confirms {
    published: u64,
    confirmed: u64,
    spans: VecDeque<Span>,
    pub failed: bool,
}

impl Confirms {
    /// Counts the publish that the outbox gets next.
    #[inline]
    pub fn expect(&mut self, session: SessionId, outbox: &mut Outbox) {
        self.published += 1;
        let (flight, gathered) = (outbox.next_flight, outbox.gathered());
        let place = gathered.packer.count;
        match self.spans.back_mut().filter(|span| span.flight == flight) {
            Some(span) if span.places.end == place => (span.places.end, span.last_tag) = (place + 1, self.published),
            earlier => {
                gathered.sessions.extend(earlier.is_none().then_some(session));
                self.spans.push_back(Span { flight, places: place..place + 1, last_tag: self.published, stored: None });
            }
        }
    }

    pub fn outstanding(&self) -> u64 {
        self.published - self.confirmed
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

    pub(in crate::broker) fn landed(&mut self, flight: u64, refused: &RangeSet<u32>) {
        let confirms = &mut self.state.confirms;
        let [start, end] =
            [flight, flight + 1].map(|flight| confirms.spans.partition_point(|span| span.flight < flight));
        if refused.is_empty() {
            confirms.spans.range_mut(start..end).for_each(|span| span.stored = Some(true));
        } else {
            let later = confirms.spans.split_off(end);
            let own = confirms.spans.split_off(start);
            confirms.spans.extend(own.iter().flat_map(|span| span.split(refused)).chain(later));
        }
        while let Some(Span { last_tag, stored: Some(stored), .. }) =
            confirms.spans.pop_front_if(|span| span.stored.is_some())
        {
            confirms.failed |= !stored;
            if confirms.spans.front().is_some_and(|next| next.stored == Some(stored)) {
                continue;
            }
            let count = last_tag - std::mem::replace(&mut confirms.confirmed, last_tag);
            if let Mode::Confirm = self.state.mode {
                self.shared.outbox.count(Traffic::Answered, count);
                self.shared.outbox.count(Traffic::Confirm, if stored { count } else { 0 });
                self.shared.outputs.push_back(Output::Confirm { session: self.id, tag: last_tag, count, stored });
            }
        }
    }
}
