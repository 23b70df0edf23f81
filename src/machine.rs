//! What the process takes of its machine.

use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Machine {
    pub pid: u32,
    pub processors: usize,
    pub resident_bytes: u64,
    pub cpu_millis: u64,
    pub open_files: u64,
    pub max_open_files: u64,
    pub disk_free: u64,
}

pub fn disk_free(path: &Path) -> u64 {
    rustix::fs::statvfs(path).map_or(0, |disk| disk.f_bavail * disk.f_frsize)
}

fn max_open_files() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The usual soft limit is 1,024. Raises it as far as it goes, and returns what it then is.
pub fn raise_max_open_files() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    max_open_files()
}

impl Machine {
    pub fn read(data_dir: &Path) -> Self {
        let mut machine = Self {
            pid: std::process::id(),
            processors: std::thread::available_parallelism().map_or(1, usize::from),
            max_open_files: max_open_files(),
            disk_free: disk_free(data_dir),
            ..Self::default()
        };
        let (own, wanted) =
            (sysinfo::Pid::from_u32(machine.pid), ProcessRefreshKind::nothing().with_memory().with_cpu());
        if let Ok(mut system) = System::new() {
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted.without_tasks());
            if let Some(process) = system.process(own) {
                (machine.resident_bytes, machine.cpu_millis) = (process.memory(), process.accumulated_cpu_time());
                machine.open_files = process.open_files().unwrap_or(0) as u64;
            }
        }
        machine
    }
}
