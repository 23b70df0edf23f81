//! What the producers, the consumers and the monitor of one run share. They all live on one thread.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::options::Options;

pub struct Run<'a> {
    pub options: &'a Options,
    pub queues: &'a [String],
    pub ledger: RefCell<Ledger>,
    /// Tells the producers to publish no more.
    pub stopped: Cell<bool>,
    /// The broker's reason, while it blocks the producers.
    pub blocked: RefCell<Option<String>>,
    /// The messages that wait in the queues. Only counted when there are no consumers.
    pub stored: Cell<u64>,
    /// The times of the last publish and of the last confirm or delivery.
    pub last_publish: Cell<u64>,
    pub last_arrival: Cell<u64>,
    start: Instant,
}

impl<'a> Run<'a> {
    pub fn start(options: &'a Options, queues: &'a [String]) -> Self {
        Self {
            options,
            queues,
            ledger: Ledger::new(options.producers, options.confirm > 0).into(),
            stopped: false.into(),
            blocked: None.into(),
            stored: 0.into(),
            last_publish: 0.into(),
            last_arrival: 0.into(),
            start: Instant::now(),
        }
    }

    /// Nanoseconds since the start.
    pub fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// Tokio's timers are up to two milliseconds late, which would count as the broker's latency.
    pub async fn sleep_until(&self, time: u64) {
        let (deadline, slack) = (self.start + Duration::from_nanos(time), Duration::from_millis(3));
        let left = move || deadline.saturating_duration_since(Instant::now());
        if left() > slack {
            tokio::time::sleep(left() - slack).await;
        }
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(left())).await;
    }

    pub fn is_publishing(&self) -> bool {
        !self.stopped.get() && Some(self.ledger.borrow().counts.published) != self.options.count
    }

    /// The messages that the broker has accepted, and neither delivered nor shown in its queues.
    pub fn missing(&self) -> u64 {
        self.ledger.borrow().undelivered().saturating_sub(self.stored.get())
    }
}
