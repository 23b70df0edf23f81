//! Prints the live rates, and decides when the run is over.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::ledger::Counts;
use super::run::Run;
use crate::cli::interrupts::Interrupts;

const SECOND: u64 = 1_000_000_000;
const TICK: Duration = Duration::from_millis(10);
/// A duplicate of the last message arrives after everything else.
const LINGER: Duration = Duration::from_millis(200);

/// Progress goes to stderr, so that stdout holds only the result. Failing to show it must not stop the clean-up.
pub fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Returns `true` once everything is accounted for, or `false` when the broker has stopped making progress.
pub async fn watch(run: &Run<'_>, interrupts: &mut Interrupts) -> Result<bool> {
    let end = run.options.seconds().map_or(u64::MAX, |seconds| u64::from(seconds) * SECOND);
    let patience = u64::from(run.options.timeout) * SECOND;
    let (mut shown, mut shown_at, mut was_interrupted) = (Counts::default(), 0, false);
    note(format_args!(
        "{:>6} {:>13} {:>13} {:>13} {:>13}",
        "time", "published/s", "confirmed/s", "received/s", "backlog"
    ));
    loop {
        tokio::select! {
            () = sleep(TICK.min(Duration::from_nanos(end.checked_sub(run.now()).unwrap_or(u64::MAX)))) => {}
            () = interrupts.next() => {
                if std::mem::replace(&mut was_interrupted, true) {
                    bail!("interrupted before every message was accounted for");
                }
                note("waiting for the messages in flight; Ctrl-C again skips that");
                run.stopped.set(true);
            }
        }
        let (now, counts) = (run.now(), run.ledger.borrow().counts);
        if now >= end {
            run.stopped.set(true);
        }
        if now / SECOND > shown_at / SECOND {
            show_rates(run, counts, shown, now, now - shown_at);
            (shown, shown_at) = (counts, now);
        }
        if !run.is_publishing() && run.ledger.borrow().unconfirmed() == 0 && run.missing() == 0 {
            sleep(LINGER).await;
            return Ok(true);
        }
        if now - run.last_publish.get().max(run.last_arrival.get()) > patience {
            return Ok(false);
        }
    }
}

fn show_rates(run: &Run<'_>, counts: Counts, before: Counts, now: u64, elapsed: u64) {
    let rate = |count: fn(Counts) -> u64| (count(counts) - count(before)) as f64 * SECOND as f64 / elapsed as f64;
    let mut line = format!(
        "{:>5}s {:>13.0} {:>13.0} {:>13.0} {:>13}",
        now / SECOND,
        rate(|counts| counts.published),
        rate(|counts| counts.confirmed),
        rate(|counts| counts.received),
        (counts.published - counts.nacked).saturating_sub(counts.received),
    );
    if counts.nacked > before.nacked {
        line += &format!("  {} nacked", counts.nacked - before.nacked);
    }
    if let Some(reason) = &*run.blocked.borrow() {
        line += &format!("  blocked by the broker: {reason}");
    }
    note(line);
}
