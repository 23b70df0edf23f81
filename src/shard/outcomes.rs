//! The answers that a request would not get again if it were carried out twice: refusals, and purge counts.
//!
//! They are journalled in the same entry as the position that marks their request as heard.

use std::collections::{BTreeMap, VecDeque};

use super::protocol::Answer;
use crate::ids::Incarnation;

/// Far more than links can have unanswered. A repeat of an older request is answered as uncertain.
const MAX_WEIGHT: usize = if cfg!(test) { 8 } else { 32 << 10 };

/// A node, and the number of its request.
pub type RequestId = (Incarnation, u64);

#[derive(Default)]
pub struct Outcomes {
    /// With whether each has been handed over for the journal.
    answers: BTreeMap<RequestId, (Answer, bool)>,
    order: VecDeque<RequestId>,
    weight: usize,
    deleted: Vec<RequestId>,
}

fn weight(answer: &Answer) -> usize {
    if let Answer::Refused(ranges) = answer { ranges.len() } else { 1 }
}

impl Outcomes {
    pub fn load(stored: Vec<(RequestId, Answer)>) -> Self {
        Self {
            order: stored.iter().map(|(request, _)| *request).collect(),
            weight: stored.iter().map(|(_, answer)| weight(answer)).sum(),
            answers: stored.into_iter().map(|(request, answer)| (request, (answer, true))).collect(),
            deleted: Vec::new(),
        }
    }

    pub fn get(&self, request: RequestId) -> Option<Answer> {
        self.answers.get(&request).map(|(answer, _)| answer.clone())
    }

    /// `forget` hears of the requests that have to make room.
    pub fn insert(&mut self, request: RequestId, answer: Answer, mut forget: impl FnMut(RequestId)) {
        self.weight += weight(&answer);
        while let Some(oldest) = self.order.pop_front_if(|_| self.weight > MAX_WEIGHT) {
            let (answer, saved) = self.answers.remove(&oldest).expect("the order lists the answers");
            self.weight -= weight(&answer);
            self.deleted.extend(saved.then_some(oldest));
            forget(oldest);
        }
        self.order.push_back(request);
        self.answers.insert(request, (answer, false));
    }

    pub fn take_changes(&mut self, mut write: impl FnMut(RequestId, Option<&Answer>)) {
        self.deleted.drain(..).for_each(|request| write(request, None));
        for request in self.order.iter().rev() {
            let Some((answer, saved @ false)) = self.answers.get_mut(request) else { break };
            *saved = true;
            write(*request, Some(answer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_outcome_is_either_reloaded_or_reported_as_forgotten() {
        let (mut outcomes, mut disk, mut forgotten) = (Outcomes::default(), BTreeMap::new(), Vec::new());
        let request = |number| (Incarnation(1), number);
        for number in 0..100 {
            outcomes.insert(request(number), Answer::Purged(number), |(_, old)| forgotten.push(old));
            if number % 11 == 0 {
                outcomes.take_changes(|request, answer| match answer {
                    Some(answer) => _ = disk.insert(request, answer.clone()),
                    None => _ = disk.remove(&request),
                });
            }
        }
        let outcomes = Outcomes::load(disk.into_iter().collect());
        assert_eq!(forgotten, Vec::from_iter(0..92));
        for number in 0..100 {
            assert_eq!(outcomes.get(request(number)), (number >= 92).then_some(Answer::Purged(number)));
        }
    }
}
