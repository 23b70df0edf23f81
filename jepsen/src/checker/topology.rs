//! Searches for an order of the changes to each queue that explains every answer.
//!
//! Each publish is then fitted in alone. While a change is under way, one node may obey it before another does, so
//! publishes owe an order to the acknowledged changes, but not to each other.

use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use crate::history::{Action, Op, Outcome, Step, seconds};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Absent,
    Unbound,
    Bound,
}

/// The state after a step, unless its answer is impossible in this one.
fn apply(state: State, step: Step, succeeded: bool) -> Option<State> {
    let exists = state != State::Absent;
    match step {
        Step::Declare => Some(state.max(State::Unbound)),
        Step::Delete => Some(State::Absent),
        Step::Unbind => Some(state.min(State::Unbound)),
        Step::Bind => (succeeded == exists).then_some(if exists { State::Bound } else { state }),
        Step::PublishToQueue => (succeeded == exists).then_some(state),
        Step::PublishToBinding => (succeeded == (state == State::Bound)).then_some(state),
    }
}

type Call<'a> = (Step, &'a Op);

pub fn check(ops: &[Op]) -> [Finding; 2] {
    let mut keys: BTreeMap<u64, [Vec<Call<'_>>; 2]> = BTreeMap::new();
    for op in ops {
        if let Action::Topology { key, step } = op.action {
            let is_publish = matches!(step, Step::PublishToQueue | Step::PublishToBinding);
            keys.entry(key).or_default()[usize::from(is_publish)].push((step, op));
        }
    }
    let (mut linearizable, mut obeyed) =
        (Finding::new("changes are linearizable"), Finding::new("publishes obey them"));
    for (key, [mut changes, publishes]) in keys {
        let describe = |(step, op): Call<'_>| {
            let (node, start, end) = (op.process.node, seconds(op.start), seconds(op.end));
            format!("topology-{key}: {step:?} on {node}, from {start:.3} to {end:.3} s, cannot be {:?}", op.outcome)
        };
        linearizable.checked += changes.len();
        if let Some(call) = first_impossible(&changes) {
            linearizable.violations.push(describe(call));
            continue;
        }
        // A refusal acknowledges nothing that a publish could obey.
        changes.retain(|(_, op)| !matches!(op.outcome, Outcome::Fail(_)));
        for publish in publishes.into_iter().filter(|(_, op)| !matches!(op.outcome, Outcome::Unknown(_))) {
            // A later change may be answered by a node that is behind the one that took the publish.
            let earlier = changes.iter().copied().filter(|(_, op)| op.start <= publish.1.end);
            // A change that ends after the publish may owe its answer to one of those, so it proves nothing.
            let impossible = first_impossible(&Vec::from_iter(earlier.chain([publish])));
            obeyed.expect(impossible.is_none_or(|(_, op)| op.end > publish.1.end), || describe(publish));
        }
    }
    [linearizable, obeyed]
}

/// Follows every possible order at once, through time, and returns the call at whose end none is left.
fn first_impossible<'a>(calls: &[Call<'a>]) -> Option<Call<'a>> {
    let mut events = Vec::new();
    for (index, (_, op)) in calls.iter().enumerate() {
        events.push((op.start, false, index));
        // A call with an unknown outcome stays open for ever.
        events.extend((!matches!(op.outcome, Outcome::Unknown(_))).then_some((op.end, true, index)));
    }
    events.sort_unstable();

    // A world is a state, and those of the open calls that have had their effect.
    let (mut open, mut worlds) = (BTreeSet::new(), BTreeSet::from([(State::Absent, BTreeSet::new())]));
    for (_, is_end, index) in events {
        if !is_end {
            open.insert(index);
            continue;
        }
        let mut frontier: Vec<_> = worlds.iter().cloned().collect();
        while let Some((state, done)) = frontier.pop() {
            for &next in open.difference(&done) {
                let (step, op) = calls[next];
                let Some(state) = apply(state, step, !matches!(op.outcome, Outcome::Fail(_))) else { continue };
                // An unknown call is never marked as done. That lets it act twice, but keeps the search small.
                let mut done = done.clone();
                done.extend((!matches!(op.outcome, Outcome::Unknown(_))).then_some(next));
                if worlds.insert((state, done.clone())) {
                    frontier.push((state, done));
                }
            }
        }
        open.remove(&index);
        worlds =
            worlds.into_iter().filter_map(|(state, mut done)| done.remove(&index).then_some((state, done))).collect();
        if worlds.is_empty() {
            return Some(calls[index]);
        }
    }
    None
}
