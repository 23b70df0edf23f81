//! Pure functions from a history to findings. An operation with an unknown outcome never counts against the broker.

mod claims;
mod liveness;
mod messages;
mod streams;
#[cfg(test)]
mod tests;
mod topology;

use std::fmt;

use crate::history::Op;
use crate::workload::Workload;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Valid,
    Unknown,
    Invalid,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Valid => "valid",
            Self::Unknown => "UNKNOWN",
            Self::Invalid => "INVALID",
        })
    }
}

/// What one checker made of the history.
#[derive(Debug, Default)]
pub struct Finding {
    pub promise: String,
    /// How many cases it looked at. With none, it has shown nothing.
    pub checked: usize,
    pub violations: Vec<String>,
    /// What kept it from deciding.
    pub doubts: Vec<String>,
}

impl Finding {
    fn new(promise: &str) -> Self {
        Self { promise: promise.into(), ..Self::default() }
    }

    fn expect(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.checked += 1;
        self.violations.extend((!holds).then(violation));
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            _ if !self.violations.is_empty() => Verdict::Invalid,
            _ if !self.doubts.is_empty() || self.checked == 0 => Verdict::Unknown,
            _ => Verdict::Valid,
        }
    }
}

pub fn check(ops: &[Op], workloads: &[Workload]) -> Vec<Finding> {
    let of_workload = |&workload: &Workload| {
        let log = messages::Log::new(ops, workload.destinations());
        let findings = match workload {
            Workload::Queue => vec![log.lost(), log.phantoms(), log.order(), log.repeats(), log.stored_twice()],
            Workload::Timers => vec![log.lost(), log.phantoms(), log.early()],
            Workload::Streams => {
                [log.lost(), log.phantoms(), log.order()].into_iter().chain(streams::check(ops)).collect()
            }
            Workload::Claims => vec![claims::one_holder(ops)],
            Workload::Topology => topology::check(ops).into(),
        };
        findings.into_iter().map(move |found| Finding { promise: format!("{workload}: {}", found.promise), ..found })
    };
    workloads.iter().flat_map(of_workload).chain([liveness::recovery(ops), liveness::crashes(ops)]).collect()
}
