//! The command line.

use std::path::PathBuf;

use anyhow::bail;
use clap::{ValueEnum, value_parser};

use crate::nemesis::{Aim, Fault};
use crate::workload::Workload;

/// Injects failures into a Leveret cluster and checks its promises.
#[derive(clap::Parser)]
#[command(after_help = "Exit status: 0 valid, 1 a promise was broken, 2 could not run, 3 no verdict.")]
pub struct Options {
    /// The broker to test
    #[arg(long, value_name = "FILE", default_value = "target/release/leveret")]
    pub leveret: PathBuf,
    /// The size of the cluster
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=9))]
    pub nodes: u8,
    /// The workloads, which run side by side [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// The faults to draw from [default: all that can run here]
    #[arg(long, value_delimiter = ',')]
    pub faults: Vec<Fault>,
    /// The nodes that a fault hits [default: drawn for each fault]
    #[arg(long)]
    pub aim: Option<Aim>,
    /// The most faults at a time
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(1..))]
    pub overlap: u8,
    /// For how long each run starts new faults
    #[arg(long, default_value_t = 120)]
    pub seconds: u32,
    /// Decides the faults, their order and their lengths [default: random]
    #[arg(long)]
    pub seed: Option<u64>,
    /// How many runs, each with a new cluster and the next seed
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub runs: u64,
    /// Where each run leaves a folder with its report, its history and the nodes' logs
    #[arg(long, value_name = "DIR", default_value = "target/jepsen")]
    pub out: PathBuf,
    /// Keep the nodes' data directories too
    #[arg(long)]
    pub keep_data: bool,
}

impl Options {
    pub fn workloads(&self) -> Vec<Workload> {
        let wanted = |workload: &Workload| self.workloads.is_empty() || self.workloads.contains(workload);
        Workload::value_variants().iter().copied().filter(wanted).collect()
    }

    /// A fault that cannot run is an error when it was asked for, and is otherwise left out.
    pub fn settle_faults(&mut self, why_no_network: Option<&str>) -> anyhow::Result<()> {
        let obstacle = |fault: Fault| match fault {
            _ if fault.needs_peers() && self.nodes < 3 => Some("it needs three nodes"),
            _ if fault.needs_network() => why_no_network,
            _ => None,
        };
        if let Some((fault, why)) = self.faults.iter().find_map(|&fault| Some((fault, obstacle(fault)?))) {
            bail!("cannot inject {fault}: {why}");
        }
        if self.faults.is_empty() {
            for &fault in Fault::value_variants() {
                match obstacle(fault) {
                    Some(why) => println!("leaving out {fault}: {why}"),
                    None => self.faults.push(fault),
                }
            }
        }
        Ok(())
    }
}
