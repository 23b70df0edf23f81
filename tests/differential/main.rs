//! Runs random sequences of operations on Leveret and on RabbitMQ, and compares what a client sees.
//!
//! `make differential RABBITMQ=host`. It is not part of `make test`, because it needs a RabbitMQ.

mod compare;
mod differences;
mod encoding;
mod generate;
mod step;
mod subject;
#[path = "../wire/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the wire tests use the rest")]
mod support;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::Parser;

use compare::{Pace, Pair};
use support::{Endpoint, Node};

#[derive(Parser)]
struct Options {
    /// The host of a RabbitMQ 4.2 with the management plugin, on its standard ports, that admits guest/guest
    rabbitmq: String,
    /// The host of a running Leveret, such as one node of a cluster, in place of a node that is started for the run
    #[arg(long)]
    leveret: Option<String>,
    /// How many sequences to run
    #[arg(long, default_value_t = 2000)]
    sequences: u64,
    /// The seed of the first sequence; the others count up from it
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many to run at once, each in a scratch vhost
    #[arg(long, default_value_t = 24)]
    jobs: u64,
    /// Begin no further sequence after this many have differed
    #[arg(long, default_value_t = 5)]
    max_differences: usize,
    /// The time to spend on shrinking each sequence that differs
    #[arg(long, default_value_t = 120)]
    shrink_seconds: u64,
}

#[derive(Debug, Default)]
struct Tally {
    agreed: AtomicUsize,
    /// Of those, the ones that agreed only at the careful pace.
    needed_care: AtomicUsize,
    steps: AtomicUsize,
    differed: AtomicUsize,
}

fn check(pair: &Pair, seed: u64, shrink_time: Duration, tally: &Tally) {
    let steps = generate::sequence(seed);
    let outcome = pair.run(&steps, Pace::QUICK).or_else(|hasty| {
        let taken = pair.run(&steps, Pace::CAREFUL)?;
        println!("seed {seed} differed only at the quick pace, after step {}", hasty.steps.len());
        tally.needed_care.fetch_add(1, Relaxed);
        Ok(taken)
    });
    match outcome {
        Ok(taken) => {
            tally.agreed.fetch_add(1, Relaxed);
            tally.steps.fetch_add(taken, Relaxed);
        }
        Err(mismatch) => {
            tally.differed.fetch_add(1, Relaxed);
            println!("seed {seed} differs:\n{}", pair.shrink(mismatch, shrink_time));
        }
    }
}

fn main() -> ExitCode {
    let (options, began) = (Options::parse(), Instant::now());
    let node = options.leveret.is_none().then(Node::start);
    let leveret = options.leveret.map(Endpoint::new).or(node.as_deref().cloned()).unwrap();
    let rabbitmq = Endpoint::new(options.rabbitmq);
    let (next, tally) = (AtomicU64::new(0), Tally::default());
    let work = || {
        let theirs = rabbitmq.scratch_vhost_named(&format!("differential-{:016x}", rand::random::<u64>()));
        let ours = leveret.scratch_vhost_named(&theirs.vhost);
        let pair = Pair([ours.clone(), theirs.clone()]);
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        numbers
            .take_while(|number| *number < options.sequences && tally.differed.load(Relaxed) < options.max_differences)
            .for_each(|number| {
                check(&pair, options.seed + number, Duration::from_secs(options.shrink_seconds), &tally)
            });
    };
    std::thread::scope(|scope| (0..options.jobs.min(options.sequences)).for_each(|_| _ = scope.spawn(work)));
    println!("{tally:?} in {:.0?}", began.elapsed());
    if tally.differed.into_inner() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
