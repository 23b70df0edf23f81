//! The result of a run, for people and as JSON.

use std::fmt;

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::ledger::Counts;
use super::run::Run;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    counts: Counts,
    unconfirmed: u64,
    /// Unknown when the run was cut short, since the rest may still be in the queues.
    lost: Option<u64>,
    seconds: f64,
    published_per_second: f64,
    received_per_second: f64,
    confirm_latency_ms: Option<Latency>,
    delivery_latency_ms: Option<Latency>,
    pub error: Option<String>,
}

#[derive(Serialize)]
struct Latency {
    min: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

impl Latency {
    fn of(histogram: &Histogram<u64>) -> Option<Self> {
        let milliseconds = |quantile| (histogram.value_at_quantile(quantile) / 1000) as f64 / 1000.0;
        let [min, p50, p90, p99, p99_9, max] = [0.0, 0.5, 0.9, 0.99, 0.999, 1.0].map(milliseconds);
        (!histogram.is_empty()).then_some(Self { min, p50, p90, p99, p99_9, max })
    }
}

impl Report {
    /// `ending` says whether the run finished or stalled, or else what cut it short.
    pub fn new(run: &Run<'_>, ending: Result<bool>) -> Self {
        let (ledger, blocked) = (run.ledger.borrow(), run.blocked.borrow());
        let (counts, unconfirmed) = (ledger.counts, ledger.unconfirmed());
        // Without confirms, a blocked producer's last messages are still in its socket.
        let lost = (ending.is_ok() && (blocked.is_none() || run.options.confirm > 0)).then(|| run.missing());
        // A burst that ends in a stall must not pass for a high rate.
        let end =
            if matches!(ending, Ok(true)) { run.last_publish.get().max(run.last_arrival.get()) } else { run.now() };
        let stall = format!("no progress for {} s", run.options.timeout);
        let mut faults = Vec::from_iter(match (ending, &*blocked) {
            (Ok(true), _) => None,
            (Ok(false), None) => Some(stall),
            (Ok(false), Some(reason)) => Some(format!("{stall}, blocked by the broker: {reason}")),
            (Err(error), _) => Some(format!("{error:#}")),
        });
        let tallies = [
            (lost.unwrap_or(0), "lost"),
            (counts.duplicated, "duplicated"),
            (counts.damaged, "damaged"),
            (counts.nacked, "nacked"),
            (unconfirmed, "never confirmed"),
        ];
        faults.extend(tallies.iter().filter(|(count, _)| *count > 0).map(|(count, fault)| format!("{count} {fault}")));
        // At a fixed rate, the last message stands for a whole interval.
        let scheduled = run.options.rate.map_or(0.0, |rate| counts.published as f64 / f64::from(rate));
        let seconds = (end.max(1) as f64 / 1e9).max(scheduled);
        Self {
            counts,
            unconfirmed,
            lost,
            seconds,
            published_per_second: (counts.published as f64 / seconds).round(),
            received_per_second: (counts.received as f64 / seconds).round(),
            confirm_latency_ms: Latency::of(&ledger.confirm_latency),
            delivery_latency_ms: Latency::of(&ledger.delivery_latency),
            error: (!faults.is_empty()).then(|| faults.join("; ")),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { published, confirmed, received, redelivered, duplicated, .. } = self.counts;
        writeln!(
            f,
            "published {published} ({}/s), confirmed {confirmed}, in {:.2} s",
            self.published_per_second, self.seconds
        )?;
        writeln!(f, "received  {received} ({}/s)", self.received_per_second)?;
        let rows = [("confirm", &self.confirm_latency_ms), ("delivery", &self.delivery_latency_ms)];
        if rows.iter().any(|(_, latency)| latency.is_some()) {
            writeln!(f, "latency, ms       min       p50       p90       p99     p99.9       max")?;
        }
        for (name, latency) in rows {
            if let Some(Latency { min, p50, p90, p99, p99_9, max }) = latency {
                writeln!(f, "  {name:<9} {min:9.3} {p50:9.3} {p90:9.3} {p99:9.3} {p99_9:9.3} {max:9.3}")?;
            }
        }
        let lost = self.lost.map_or("unknown".into(), |lost| lost.to_string());
        write!(f, "lost {lost}, duplicated {duplicated}, redelivered {redelivered}")
    }
}
