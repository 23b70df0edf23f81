//! Failure tests after Jepsen's method: workloads use a real cluster while a nemesis harms it, everything goes into a
//! history, and checkers compare that history with the promises.
#![cfg(target_os = "linux")]

mod checker;
mod cluster;
mod history;
mod nemesis;
mod options;
mod report;
mod run;
mod workload;

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use clap::Parser;

use checker::Verdict;
use cluster::Network;
use options::Options;

pub fn main() -> ExitCode {
    match run_all(Options::parse()) {
        Ok(Verdict::Valid) => ExitCode::SUCCESS,
        Ok(Verdict::Invalid) => ExitCode::from(1),
        Ok(Verdict::Unknown) => ExitCode::from(3),
        Err(error) => {
            eprintln!("jepsen: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run_all(mut options: Options) -> anyhow::Result<Verdict> {
    // Before any thread exists, so that all of them are inside the namespace.
    let network = Network::enter()?;
    options.settle_faults(network.as_ref().err().map(String::as_str))?;
    // lapin's threads panic if it goes before them.
    let runtime = ManuallyDrop::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let first_seed = options.seed.unwrap_or_else(|| rand::random_range(0..1_000_000));
    let mut verdicts = Vec::new();
    for seed in (0..options.runs).map(|run| first_seed.wrapping_add(run)) {
        verdicts.push((runtime.block_on(run::run(&options, network.as_ref().ok(), seed))?, seed));
    }
    if options.runs > 1 {
        verdicts.iter().for_each(|(verdict, seed)| println!("seed {seed}: {verdict}"));
    }
    Ok(verdicts.into_iter().map(|(verdict, _)| verdict).max().unwrap_or(Verdict::Valid))
}
