//! Ends the process when a write hangs. Raft's heartbeats do not touch the disk, so no peer would notice.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(500);
/// A disk that takes this much in a second is slow, but alive.
const SLOW_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Watchdog {
    /// Odd during a write.
    steps: AtomicU64,
    bytes: AtomicU64,
}

impl Watchdog {
    pub fn start(limit: Duration) -> std::io::Result<Arc<Self>> {
        let watchdog = Arc::new(Self::default());
        let shared = watchdog.clone();
        std::thread::Builder::new().name("watchdog".into()).spawn(move || shared.run(limit))?;
        Ok(watchdog)
    }

    pub fn begin(&self, bytes: u64) {
        self.bytes.store(bytes, Relaxed);
        self.steps.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        self.steps.fetch_add(1, Relaxed);
    }

    /// It counts ticks and reads no clock, so a process that was frozen has waited for one tick only.
    fn run(&self, limit: Duration) {
        let (mut last_step, mut last_output, mut waited) = (0, 0, Duration::ZERO);
        loop {
            std::thread::sleep(TICK);
            let (step, output) = (self.steps.load(Relaxed), output_bytes());
            // RocksDB holds writes up while its compactions catch up, and those show that the disk works.
            if step.is_multiple_of(2) || step != last_step || output >= last_output + SLOW_BYTES {
                (last_step, last_output, waited) = (step, output, Duration::ZERO);
                continue;
            }
            waited += TICK;
            if waited >= limit + Duration::from_secs(self.bytes.load(Relaxed) / SLOW_BYTES) {
                super::fail("write", format!("it has hung for {waited:?}, beyond disk_timeout_seconds"));
            }
        }
    }
}

/// What all threads of the process have written to files.
fn output_bytes() -> u64 {
    // SAFETY: the structure is plain numbers, and the call only fills it in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_oublock as u64 * 512
}
