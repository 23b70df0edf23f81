//! A queue from many senders to one task, which takes everything at once.
//!
//! Unlike a channel, it holds no memory while empty, and a whole batch costs one lock. It has no bound of its
//! own: what is posted is bounded by the credit of publishers and the windows of consumers.

use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

pub struct Mailbox<T>(Mutex<(Vec<T>, Option<Waker>)>);

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(Mutex::new((Vec::new(), None)))
    }
}

impl<T> Mailbox<T> {
    pub fn post(&self, item: T) {
        let waker = {
            let (items, waker) = &mut *self.0.lock();
            items.push(item);
            waker.take()
        };
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn poll_take(&self, context: &mut Context<'_>) -> Poll<Vec<T>> {
        let (items, waker) = &mut *self.0.lock();
        if items.is_empty() {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(std::mem::take(items))
    }

    /// Adds whatever is there to `taken`.
    pub fn take_more(&self, taken: &mut Vec<T>) {
        taken.extend(std::mem::take(&mut self.0.lock().0));
    }

    /// Cancel-safe.
    pub async fn take(&self) -> Vec<T> {
        std::future::poll_fn(|context| self.poll_take(context)).await
    }
}

/// Goes to the back of the run queue. Tokio's `yield_now` would also wait for a poll of the sockets.
pub async fn let_others_run() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
