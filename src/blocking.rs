//! Keeps long copies from holding up the other tasks of a thread, among which are Raft's heartbeats.

use tokio::runtime::{Handle, RuntimeFlavor};

const LONG_BYTES: usize = 4 << 20;

/// Runs `work`, which handles about this many bytes. If they are many, another thread takes over meanwhile.
pub fn aside<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let shared = || Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes >= LONG_BYTES && shared() { tokio::task::block_in_place(work) } else { work() }
}
