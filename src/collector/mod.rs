//! The collector: *devices* that each consume a queue with several workers, and write to a target.

mod body;
mod config;
mod connection;
mod file;
mod http;
mod record;
mod state;
mod worker;
mod yaml;

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::sync::watch;

pub use config::{Device, read};

/// Runs the devices until `stop`, or until each has met a refusal that retrying cannot fix.
pub async fn run(mut devices: Vec<Device>, stop: watch::Receiver<bool>) -> Result<()> {
    devices.retain(|device| device.is_enabled);
    ensure!(!devices.is_empty(), "no device is enabled");
    let files = file::Files::default();
    let outcomes = join_all(devices.into_iter().map(|device| worker::run_all(Arc::new(device), &files, stop.clone())));
    let failures = Vec::from_iter(outcomes.await.into_iter().filter_map(|outcome| outcome.err()));
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}
