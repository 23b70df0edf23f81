//! The deliveries that a session has not settled, as ranges of tags.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use crate::queue::MessageId;
use crate::shard::protocol::Epoch;

/// Messages with consecutive tags and consecutive ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Held {
    pub first_tag: u64,
    pub first: MessageId,
    pub count: u64,
    pub epoch: Epoch,
    pub consumer: u32,
}

impl Held {
    /// Takes off the messages before `tag`.
    fn split_before(&mut self, tag: u64) -> Self {
        let front = Self { count: tag - self.first_tag, ..*self };
        (self.first_tag, self.first, self.count) = (tag, self.first + front.count, self.count - front.count);
        front
    }
}

#[derive(Debug, Default)]
pub struct Unacked {
    /// By their last tag, so that acknowledging from the front leaves the key as it is.
    ranges: BTreeMap<u64, Held>,
    last_tag: u64,
}

impl Unacked {
    /// Returns the first of `count` new tags.
    pub fn issue(&mut self, count: u64) -> u64 {
        self.last_tag += count;
        self.last_tag + 1 - count
    }

    pub fn insert(&mut self, held: Held) {
        self.ranges.insert(held.first_tag + held.count - 1, held);
    }

    /// Removes the first range that lies within `tags`.
    pub fn take_first_of(&mut self, tags: &Range<u64>) -> Option<Held> {
        let next = self.ranges.range_mut(tags.start..).next();
        let (&last, rest) = next.filter(|(_, held)| held.first_tag.max(tags.start) < tags.end)?;
        let mut own = rest.split_before(tags.end.min(last + 1));
        if rest.count == 0 {
            self.ranges.remove(&last);
        }
        if own.first_tag < tags.start {
            self.insert(own.split_before(tags.start));
        }
        Some(own)
    }

    /// Removes a tag, and with `multiple` all before it. Fails, and removes nothing, if the tag is not held.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool) -> Option<SmallVec<[Held; 2]>> {
        if multiple && tag == 0 {
            return Some(std::mem::take(&mut self.ranges).into_values().collect());
        }
        let (&last, rest) = self.ranges.range_mut(tag..).next().filter(|(_, held)| held.first_tag <= tag)?;
        let mut own = rest.split_before(tag + 1);
        if rest.count == 0 {
            self.ranges.remove(&last);
        }
        let mut taken = SmallVec::new();
        if multiple {
            while let Some(earlier) = self.ranges.first_entry().filter(|earlier| *earlier.key() < tag) {
                taken.push(earlier.remove());
            }
        } else if own.first_tag < tag {
            self.insert(own.split_before(tag));
        }
        taken.push(own);
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn ranges_behave_as_single_tags_would() {
        let (mut random, mut unacked, mut model) = (StdRng::seed_from_u64(7), Unacked::default(), BTreeMap::new());
        for _ in 0..20_000 {
            if random.random_bool(0.2) {
                let (count, first) = (random.random_range(1..9), random.random_range(0..1000));
                let first_tag = unacked.issue(count);
                unacked.insert(Held { first_tag, first, count, epoch: 0, consumer: 0 });
                model.extend((first_tag..).zip(first..first + count));
            }
            let (tag, multiple) =
                ((unacked.last_tag + 2).saturating_sub(random.random_range(0..30)), random.random_bool(0.1));
            let chosen = |each: &u64| *each == tag || multiple && (tag == 0 || *each < tag);
            let valid = model.contains_key(&tag) || multiple && tag == 0;
            let expected = valid.then(|| model.extract_if(.., |each, _| chosen(each)).collect::<Vec<_>>());
            let singly = |held: Held| (held.first_tag..).zip(held.first..held.first + held.count);
            assert_eq!(unacked.take(tag, multiple).map(|taken| taken.into_iter().flat_map(singly).collect()), expected);

            let tags = tag..tag + random.random_range(0..4);
            let taken = std::iter::from_fn(|| unacked.take_first_of(&tags)).flat_map(singly);
            assert_eq!(Vec::from_iter(taken), Vec::from_iter(model.extract_if(tags, |_, _| true)));
        }
    }
}
