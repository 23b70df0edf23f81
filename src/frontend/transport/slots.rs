//! The sockets that ports may have open, so that clients never use up the file descriptors that storage needs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

/// How long a connection is safe from eviction, so that a burst of clients wait for each other.
const GRACE: Duration = Duration::from_millis(500);

pub(super) struct Slots {
    free: Arc<Semaphore>,
    evicts: bool,
    /// It wakes the connection that has waited on it for longest.
    wanted: Notify,
}

/// The right to keep one socket open.
pub(super) struct Slot {
    slots: Arc<Slots>,
    _permit: OwnedSemaphorePermit,
}

impl Slots {
    pub fn new(free: Arc<Semaphore>, evicts: bool) -> Arc<Self> {
        Arc::new(Self { free, evicts, wanted: Notify::new() })
    }

    pub async fn take(self: &Arc<Self>) -> Slot {
        loop {
            if self.evicts && self.is_full() {
                self.wanted.notify_one();
            }
            // It asks again, since another port may have got the slot that it asked for.
            if let Ok(permit) = timeout(GRACE, self.free.clone().acquire_owned()).await {
                return Slot { slots: self.clone(), _permit: permit.expect("the semaphore is never closed") };
            }
        }
    }

    fn is_full(&self) -> bool {
        self.free.available_permits() == 0
    }
}

impl Slot {
    /// Offers the slot to newcomers for as long as the future runs. It ends when the connection has to make room.
    pub fn eviction(&self) -> impl Future<Output = ()> + use<> {
        let slots = self.slots.clone();
        async move {
            sleep(GRACE).await;
            slots.wanted.notified().await;
            while !slots.is_full() {
                slots.wanted.notified().await;
            }
        }
    }
}
