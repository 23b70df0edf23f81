//! `leveret collect`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::interrupts::run_until_stopped;
use super::print;
use crate::collector::{self, Device};

#[derive(clap::Args)]
#[command(after_help = "The file is described in docs/collector.md.")]
pub struct Options {
    /// A YAML list of devices, each with a queue to consume and a target
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The folder of certificates and of relative paths [default: that of the file]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print the devices as they are understood, and connect to nothing
    #[arg(long)]
    check: bool,
}

pub fn run(Options { config, root, check }: Options) -> Result<()> {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    let only_ours = tracing_subscriber::filter::Targets::new().with_target("leveret", tracing::Level::INFO);
    tracing::subscriber::set_global_default(tracing_subscriber::layer::SubscriberExt::with(
        log.with_target(false).finish(),
        only_ours,
    ))?;
    let folder = config.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let devices = collector::read(&crate::text::read(&config)?, root.as_deref().unwrap_or(folder));
    let devices = devices.with_context(|| format!("Configuration error in {}", config.display()))?;
    if check {
        return Ok(print(serde_json::to_string_pretty(&Vec::from_iter(devices.iter().map(Device::describe)))?)?);
    }
    run_until_stopped(async |stop| collector::run(devices, stop).await)
}
