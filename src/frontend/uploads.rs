//! The memory of a connection's unfinished messages.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use crate::broker::Broker;
use crate::error::{Result, refuse};

/// A connection that has begun more than this must wait for a share of the node's memory.
const FREE_UPLOAD_BYTES: usize = 1 << 20;

enum Admission {
    Waiting(BoxFuture<'static, OwnedSemaphorePermit>),
    Granted { _permit: OwnedSemaphorePermit },
}

#[derive(Default)]
pub struct Uploads {
    bytes: usize,
    /// One at most: a connection that waited while it held one could wait for itself.
    admission: Option<Admission>,
    /// The front end sets it with each part that arrives.
    pub progressed: bool,
}

impl Uploads {
    pub fn is_waiting(&self) -> bool {
        matches!(self.admission, Some(Admission::Waiting(_)))
    }

    pub fn poll(&mut self, context: &mut Context<'_>) {
        if let Some(Admission::Waiting(permit)) = &mut self.admission
            && let Poll::Ready(_permit) = permit.poll_unpin(context)
        {
            (self.admission, self.progressed) = (Some(Admission::Granted { _permit }), true);
        }
    }

    /// Whether it holds memory that others may wait for, and has sent nothing more since the last call.
    pub fn is_stalled(&mut self) -> bool {
        !std::mem::take(&mut self.progressed) && matches!(self.admission, Some(Admission::Granted { .. }))
    }

    /// Counts bytes of a message that may grow to `at_most`. They count even if it fails.
    pub fn add(&mut self, broker: &Broker, bytes: usize, at_most: usize) -> Result<()> {
        let max = broker.budget.uploads.max(2 * broker.settings.max_message_size.0 as usize).max(64 << 20);
        self.bytes += bytes;
        if self.bytes > max {
            refuse!(ResourceError, "the unfinished messages of this connection exceed {max} bytes");
        }
        if self.bytes > FREE_UPLOAD_BYTES && self.admission.is_none() {
            self.admission = Some(Admission::Waiting(broker.admit_upload(self.bytes.max(at_most)).boxed()));
        }
        Ok(())
    }

    pub fn finish(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if self.bytes <= FREE_UPLOAD_BYTES {
            self.admission = None;
        }
    }
}
