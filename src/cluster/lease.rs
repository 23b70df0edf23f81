//! The node's lease: while it runs, no change of the topology is acknowledged without this node.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub struct Lease {
    /// How long a silent node keeps its claims.
    pub node_timeout: Duration,
    origin: Instant,
    /// Milliseconds from `origin`.
    until: AtomicU64,
    renewed: Notify,
}

impl Lease {
    /// A node that can have no peers needs no renewals.
    pub(super) fn new(node_timeout: Duration, perpetual: bool) -> Self {
        Self {
            node_timeout,
            origin: Instant::now(),
            until: (if perpetual { u64::MAX } else { 0 }).into(),
            renewed: Notify::new(),
        }
    }

    /// Shorter than the timeout, which leaves room for clocks that run at different rates.
    pub fn duration(&self) -> Duration {
        self.node_timeout * 4 / 5
    }

    pub fn is_perpetual(&self) -> bool {
        self.until.load(Relaxed) == u64::MAX
    }

    pub fn is_valid(&self) -> bool {
        self.is_perpetual() || (self.origin.elapsed().as_millis() as u64) < self.until.load(Relaxed)
    }

    /// A lease counts from when it was asked for, since the answer may have been held up.
    pub fn renew(&self, asked: Instant) {
        self.until.fetch_max((asked + self.duration() - self.origin).as_millis() as u64, Relaxed);
        self.renewed.notify_waiters();
    }

    pub fn give_up(&self) {
        self.until.store(0, Relaxed);
    }

    pub async fn wait(&self) {
        loop {
            let renewed = self.renewed.notified();
            if self.is_valid() {
                return;
            }
            renewed.await;
        }
    }
}
