//! Writes that need not be atomic, and may be more than fit in memory.

use super::{Op, Storage, Urgency};

const PAGE_BYTES: usize = 4 << 20;

pub struct Bulk<'a> {
    storage: &'a Storage,
    ops: Vec<Op>,
    bytes: usize,
}

impl Storage {
    pub fn bulk(&self) -> Bulk<'_> {
        Bulk { storage: self, ops: Vec::new(), bytes: 0 }
    }
}

impl Bulk<'_> {
    pub fn push(&mut self, op: Op) {
        self.bytes += op.size();
        self.ops.push(op);
    }

    /// Writes what has been pushed, if that is enough.
    pub async fn pace(&mut self) {
        if self.bytes > PAGE_BYTES {
            self.finish().await;
        }
    }

    /// Returns once everything can be read.
    pub async fn finish(&mut self) {
        self.bytes = 0;
        self.storage.written(std::mem::take(&mut self.ops), Urgency::Now).await;
    }
}
