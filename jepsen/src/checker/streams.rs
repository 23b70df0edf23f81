//! What the readers of streams saw at each offset.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Finding;
use crate::history::{Action, Op, Reader, seconds};

pub fn check(ops: &[Op]) -> [Finding; 5] {
    let [mut agreement, mut once, mut gapless, mut complete, mut flagged] = [
        "all readers agree on every offset",
        "no publish is stored twice",
        "readers skip nothing",
        "groups skip nothing",
        "every repeat is flagged",
    ]
    .map(Finding::new);
    let (mut ids, mut offsets, mut positions) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut stored, mut done, mut sent_as_new) = (BTreeSet::new(), HashSet::new(), HashSet::new());
    for op in ops {
        let Action::Read { stream, reader, offset, id, redelivered, acknowledged } = op.action else { continue };
        let seen = || format!("{stream} gave {} offset {offset} at {:.3} s", op.process.node, seconds(op.end));
        let (first_id, first_offset) =
            (*ids.entry((stream, offset)).or_insert(id), *offsets.entry(id).or_insert(offset));
        agreement.expect(first_id == id, || format!("{} with message {id:?}, but earlier with {first_id:?}", seen()));
        once.expect(first_offset == offset, || format!("{}, with the message of offset {first_offset}", seen()));
        let is_new = match reader {
            Reader::From(start) => {
                stored.insert((stream, offset));
                let next = positions.entry(op.process).or_insert(start);
                gapless.expect((start..=*next).contains(&offset), || format!("{}, where {next} was next", seen()));
                offset >= std::mem::replace(next, (offset + 1).max(*next))
            }
            // Members hear in any order, so a flagged delivery may seem to come first.
            Reader::Group => {
                done.extend(acknowledged.then_some((stream, offset)));
                redelivered || sent_as_new.insert((stream, offset))
            }
        };
        flagged.expect(is_new || redelivered, || format!("{} again as new", seen()));
    }
    // The last reader reads a stream whole, and then waits for its group.
    let drained = ops.iter().filter(|op| op.is_ok()).filter_map(|op| match op.action {
        Action::Drain { queue } => Some(queue),
        _ => None,
    });
    let drained = HashSet::<_>::from_iter(drained);
    for (stream, offset) in stored.into_iter().filter(|(stream, _)| drained.contains(stream)) {
        complete
            .expect(done.contains(&(stream, offset)), || format!("the group of {stream} went past offset {offset}"));
    }
    [agreement, once, gapless, complete, flagged]
}
