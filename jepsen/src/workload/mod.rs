//! What the clients do while the faults go on.

mod claims;
mod client;
pub mod liveness;
mod messages;
mod queue;
mod streams;
mod timers;
mod topology;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

pub use client::Clients;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    Queue,
    Claims,
    Topology,
    Timers,
    Streams,
}

impl Workload {
    pub async fn set_up(self, clients: &Clients<'_>) -> Result<()> {
        let client = clients.connect(clients.any_node()).await?;
        match self {
            Self::Queue => queue::set_up(&client).await,
            Self::Claims => claims::set_up(&client).await,
            Self::Topology => topology::set_up(&client).await,
            Self::Timers => timers::set_up(&client).await,
            Self::Streams => streams::set_up(&client).await,
        }
    }

    /// Goes on until it is dropped.
    pub async fn run(self, clients: &Clients<'_>) {
        match self {
            Self::Queue => queue::run(clients).await,
            Self::Claims => claims::run(clients).await,
            Self::Topology => topology::run(clients).await,
            Self::Timers => timers::run(clients).await,
            Self::Streams => streams::run(clients).await,
        }
    }

    /// Reads what is left, on a healed cluster.
    pub async fn finish(self, clients: &Clients<'_>) {
        match self {
            Self::Queue => queue::finish(clients).await,
            Self::Timers => timers::finish(clients).await,
            Self::Streams => streams::finish(clients).await,
            Self::Claims | Self::Topology => {}
        }
    }

    /// The queues at which its messages must arrive.
    pub fn destinations(self) -> &'static [&'static str] {
        match self {
            Self::Queue => &queue::QUEUES,
            Self::Timers => &timers::DESTINATIONS,
            Self::Streams => &streams::STREAMS,
            Self::Claims | Self::Topology => &[],
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no workload is hidden").get_name())
    }
}
