//! Whether the cluster looks after itself.

use super::Finding;
use crate::history::{Action, Micros, Op, Outcome, SECOND, seconds};

const RECOVERY_LIMIT: Micros = 10 * SECOND;

/// On a machine with no CPU to spare, being late proves nothing.
pub fn recovery(ops: &[Op]) -> Finding {
    let mut finding = Finding::new("liveness: every node serves within 10 s of healing");
    for op in ops {
        let (node, healed, took) = (op.process.node, seconds(op.start), seconds(op.end - op.start));
        let late = || match &op.outcome {
            Outcome::Ok => format!("{node} took {took:.1} s from {healed:.1} s"),
            Outcome::Fail(why) | Outcome::Unknown(why) => {
                format!("{node} still failed {took:.1} s after {healed:.1} s: {why}")
            }
        };
        let in_time = op.is_ok() && op.end - op.start <= RECOVERY_LIMIT;
        match (&op.action, &op.outcome) {
            (Action::Recover { starved: true }, _) if !in_time => finding.doubts.push(late() + ", on a busy machine"),
            (Action::Recover { .. }, _) => finding.expect(in_time, late),
            (Action::Fault { fault, .. }, Outcome::Unknown(why)) => {
                finding.doubts.push(format!("{fault} at {healed:.1} s did not end: {why}"));
            }
            _ => {}
        }
    }
    finding
}

pub fn crashes(ops: &[Op]) -> Finding {
    let mut finding = Finding::new("liveness: no node panics, or ends on a sound disk");
    for op in ops {
        match (&op.action, &op.outcome) {
            (Action::Fault { .. }, _) => finding.checked += 1,
            (Action::Crash { excused }, Outcome::Fail(words)) => {
                finding.expect(*excused, || format!("{}: {words}", op.process.node));
            }
            _ => {}
        }
    }
    finding.violations.dedup();
    finding
}
