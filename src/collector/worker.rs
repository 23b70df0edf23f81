//! One connection to the source, and its own way to the target.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use futures_util::future::Either::{self, Left, Right};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::body::{Decoder, Decoding};
use super::config::{Device, Outlet};
use super::connection::Protocol;
use super::file::{Files, Output};
use super::record::{Lines, Sink};
use super::state::{State, name_of};
use crate::relay::amqp091::{Connection, Consumer, Publisher};
use crate::relay::{self, Fault, Kind, Report, Route, amqp10};

struct Shared {
    device: Arc<Device>,
    state: State,
    output: Option<Arc<Output>>,
    written: AtomicU64,
    rejected: AtomicU64,
}

struct Worker {
    shared: Arc<Shared>,
    number: usize,
}

impl Worker {
    fn name(&self) -> String {
        format!("leveret collect {} {}", self.shared.device.name, self.number + 1)
    }
}

impl Route for Worker {
    type Source = Either<Consumer, amqp10::Receiver>;
    type Target = Either<Lines, Decoding<Either<Publisher, amqp10::Sender>>>;

    async fn source(&self) -> Result<Self::Source> {
        let (Device { protocol, peer, subscription, .. }, name) = (&*self.shared.device, self.name());
        Ok(match protocol {
            Protocol::Amqp091 => Left(Consumer::open(Connection::open(peer, &name).await?, subscription).await?),
            Protocol::Amqp10 => Right(amqp10::Receiver::open(peer, &name, subscription).await?),
        })
    }

    async fn target(&self) -> Result<Self::Target> {
        let (device, name) = (&self.shared.device, self.name());
        let decoder = Decoder::new(device);
        let sink = match &device.outlet {
            Outlet::Stdout | Outlet::File(_) => Sink::File(self.shared.output.clone().expect("it was opened first")),
            Outlet::Http(endpoint) => Sink::Http(endpoint.clone()),
            Outlet::Amqp091(peer, destination) => {
                let publisher = Publisher::open(Connection::open(peer, &name).await?, destination.clone()).await?;
                return Ok(Right(Decoding(decoder, Left(publisher))));
            }
            Outlet::Amqp10(peer, address) => {
                return Ok(Right(Decoding(decoder, Right(amqp10::Sender::open(peer, &name, address).await?))));
            }
        };
        Ok(Left(Lines::new(device, decoder, sink)))
    }

    fn report(&self, report: Report<'_>) {
        let Shared { device, state, written, rejected, .. } = &*self.shared;
        match report {
            Report::Connected => state.connect(self.number),
            Report::Held(fault) | Report::Lost(fault) => state.fail(self.number, fault),
            Report::Moved { confirmed, .. } => _ = written.fetch_add(confirmed, Relaxed),
            Report::Rejected(reason) => {
                // A flood of them must not become one of log lines.
                let so_far = rejected.fetch_add(1, Relaxed) + 1;
                if so_far <= 100 || so_far % 1000 == 0 {
                    tracing::warn!(device = device.name, reason, so_far, "rejected a message");
                }
            }
        }
    }
}

/// Runs a device's workers. The first to fail for good stops the others.
pub async fn run_all(device: Arc<Device>, files: &Files, mut stop: watch::Receiver<bool>) -> Result<(), String> {
    let (name, state) = (device.name.clone(), State::new(&device.name, device.workers));
    let give_up = |fault: Fault| {
        tracing::error!(device = name, state = name_of(fault.kind), reason = fault.text, "the device stops");
        format!("device {name:?}: {}: {}", name_of(fault.kind), fault.text.escape_debug())
    };
    let output = files.open(&device.outlet).map_err(|why| give_up(Kind::Initialization.fault(format!("{why:#}"))))?;
    let shared = Arc::new(Shared { device, state, output, written: 0.into(), rejected: 0.into() });
    let (halt, mut workers, mut failure) = (watch::Sender::new(false), JoinSet::new(), None);
    for number in 0..shared.device.workers {
        let (worker, halt) = (Worker { shared: shared.clone(), number }, halt.subscribe());
        workers.spawn(async move { relay::keep_running(&worker, &worker.shared.device.terms, halt).await });
    }
    while !workers.is_empty() {
        let is_halted = *halt.borrow();
        tokio::select! {
            _ = stop.wait_for(|stop| *stop), if !is_halted => {}
            Some(ended) = workers.join_next() => {
                let fault = ended.unwrap_or_else(|panic| Err(Kind::Initialization.fault(panic.to_string()))).err();
                failure = failure.or_else(|| fault.map(&give_up));
            }
        }
        halt.send_replace(true);
    }
    let (written, rejected) = (shared.written.load(Relaxed), shared.rejected.load(Relaxed));
    tracing::info!(device = name, written, rejected, "stopped");
    failure.map_or(Ok(()), Err)
}
