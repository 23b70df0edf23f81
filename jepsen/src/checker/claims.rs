//! A connection gets a claim once and loses it once, so no two can each have held it before the other.

use std::collections::BTreeMap;

use super::Finding;
use crate::history::{Action, Micros, Op, Process, seconds};

/// A process held the claim at `since` or earlier, and at `until` or later.
struct Tenure {
    since: Micros,
    until: Micros,
}

pub fn one_holder(ops: &[Op]) -> Finding {
    let mut claims: BTreeMap<&str, BTreeMap<Process, Tenure>> = BTreeMap::new();
    for op in ops {
        if let Action::Hold { claim } = op.action {
            let tenures = claims.entry(claim).or_default();
            let Tenure { since, until } = tenures.entry(op.process).or_insert(Tenure { since: op.end, until: 0 });
            (*since, *until) = (op.end.min(*since), op.start.max(*until));
        }
    }
    let describe = |(process, Tenure { since, until }): (&Process, &Tenure)| {
        format!("process {} on {} ({:.3} to {:.3} s)", process.id, process.node, seconds(*since), seconds(*until))
    };
    let mut finding = Finding::new("never two holders");
    for (claim, tenures) in &claims {
        for holder @ (process, own) in tenures {
            let rival = tenures.range(..process).find(|(_, other)| own.since < other.until && other.since < own.until);
            finding.expect(rival.is_none(), || {
                format!("{claim} was held by {} and {}", rival.map(describe).unwrap_or_default(), describe(holder))
            });
        }
    }
    finding
}
