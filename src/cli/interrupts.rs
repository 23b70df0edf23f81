//! The signals that ask a command to stop.

use std::io;

use anyhow::{Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

/// Ctrl-C, SIGTERM and a closed terminal.
pub struct Interrupts([Signal; 3]);

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// The first signal tells `work` to stop in order, and a second one ends it at once.
pub fn run_until_stopped<T>(work: impl AsyncFnOnce(watch::Receiver<bool>) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (mut interrupts, stop) = (Interrupts::listen()?, watch::Sender::new(false));
        let twice = async {
            interrupts.next().await;
            stop.send_replace(true);
            interrupts.next().await;
        };
        tokio::select! {
            outcome = work(stop.subscribe()) => outcome,
            () = twice => bail!("interrupted again: what was not acknowledged stays with its broker"),
        }
    });
    runtime.shutdown_background();
    outcome
}
