//! Moves messages from a source to a target, and acknowledges the source only after the target has confirmed.
//!
//! The collector, shovels and `leveret migrate` each describe a [`Route`], and [`keep_running`] it.

pub mod amqp091;
pub mod amqp10;
mod courier;
mod either;
mod engine;
mod fault;
mod ledger;
mod peer;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures_util::future::BoxFuture;

pub use engine::{BackOff, Terms, keep_running};
pub use fault::{Fault, Kind};
pub use peer::{Address, Login, Peer, Security, Socket};

use crate::message::{ChunkBuilder, Message, Table};

const ARRIVAL_BYTES: usize = 256 << 10;

/// Messages are numbered from 0, in the order in which a source brings them.
pub type Numbers = Range<u64>;

/// What a source has ready at one time.
#[derive(Default)]
pub struct Arrival {
    messages: ChunkBuilder,
    /// What comes behind them, in place of a message.
    then: Option<Break>,
}

enum Break {
    /// Why one message cannot be taken.
    Unfit(String),
    /// Nothing more comes after [`Source::cancel`].
    End,
}

impl Arrival {
    fn has_room(&self) -> bool {
        self.then.is_none() && self.messages.size() < ARRIVAL_BYTES
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    Accept {
        /// Everything before these is settled already.
        is_oldest: bool,
    },
    Reject,
}

pub trait Source: Send {
    /// Waits for one delivery, and takes those that have come behind it. Cancelling it loses nothing.
    /// While it is not called, the broker is held back.
    fn receive(&mut self) -> impl Future<Output = Result<Arrival>> + Send;
    fn settle(&mut self, numbers: Numbers, settlement: Settlement) -> impl Future<Output = Result<()>> + Send;
    /// Asks the broker to stop delivering.
    fn cancel(&mut self);
    /// Fails if it is not certain that the settlements have landed.
    fn close(self) -> impl Future<Output = Result<()>> + Send;
}

/// A batch on its way. It ends with the places, in order, of the messages that were refused. The rest are confirmed.
pub type Shipment = BoxFuture<'static, Result<Vec<usize>>>;

/// A shipment that blocks, and confirms all of its batch or none.
pub fn blocking(ship: impl FnOnce() -> Result<()> + Send + 'static) -> Shipment {
    let task = tokio::task::spawn_blocking(ship);
    Box::pin(async { task.await?.map(|()| Vec::new()) })
}

pub trait Target: Send + Sized {
    /// Adds a message to the batch, or says why it can never be written.
    fn pack(&mut self, message: Message<'_>) -> Result<(), String>;
    fn is_full(&self) -> bool;
    /// Begins a new batch.
    fn ship(&mut self) -> Shipment;

    /// Waits for the target to go away between batches.
    fn failure(&mut self) -> impl Future<Output = Error> + Send {
        std::future::pending()
    }

    fn close(self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub enum Report<'a> {
    /// Messages can flow.
    Connected,
    /// The target refuses messages or is away. The source stays connected.
    Held(&'a Fault),
    /// Both ends are closed, and will be opened again.
    Lost(&'a Fault),
    Rejected(&'a str),
    /// More were confirmed, and so many still wait.
    Moved {
        confirmed: u64,
        pending: u64,
    },
}

pub trait Route: Sync {
    type Source: Source;
    type Target: Target;

    fn source(&self) -> impl Future<Output = Result<Self::Source>> + Send;
    fn target(&self) -> impl Future<Output = Result<Self::Target>> + Send;
    fn report(&self, report: Report<'_>);

    /// How many more messages are to be moved. It is asked once the source is open.
    fn remaining(&self) -> u64 {
        u64::MAX
    }

    /// The run ends when nothing more has come for this long.
    fn idle(&self) -> Option<Duration> {
        None
    }
}

/// What is consumed. AMQP 1.0 has only the queue, which is an address there, the selector and the limits.
#[derive(Clone, Default)]
pub struct Subscription {
    pub exchange: Option<amqp091::Exchange>,
    pub keys: Vec<String>,
    pub queue: String,
    pub presence: amqp091::Presence,
    pub arguments: Table,
    pub tag: String,
    pub selector: Option<String>,
    pub prefetch: u16,
    pub buffer_bytes: usize,
    pub max_message_bytes: usize,
    /// A larger message is not even received, but ends the connection.
    pub max_arrival_bytes: usize,
}

/// How long settlements may take to land at a stop, and then how long a broker may take to say goodbye.
const SETTLE_PATIENCE: Duration = Duration::from_secs(10);
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

fn too_large(size: usize, limit: usize) -> Break {
    Break::Unfit(format!("it has {size} bytes, and the limit is {limit}"))
}

async fn in_time<T>(patience: Duration, answer: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(patience, answer).await.map_err(|_| anyhow!("the broker did not answer in {patience:?}"))
}
