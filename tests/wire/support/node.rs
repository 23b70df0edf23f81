//! A `leveret serve` process.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use tempfile::TempDir;

use super::{AMQP_PORT, Endpoint, wait_until};

/// The binary, without the settings of whoever runs the tests.
pub fn leveret() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LEVERET_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

/// An address that no other node has, so that every node can use the standard ports.
fn fresh_address() -> Ipv4Addr {
    // The random start keeps test runs that overlap apart.
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| rand::random_range(0x7F01_0000..0x7FF0_0000).into());
    (0..100)
        .map(|_| Ipv4Addr::from(NEXT.fetch_add(1, Ordering::Relaxed)))
        .find(|&address| TcpListener::bind((address, AMQP_PORT)).is_ok())
        .expect("port 5672 is taken on every loopback address, or this system does not route 127.0.0.0/8")
}

/// An address, a data directory and a log, which outlast restarts of the process.
///
/// For a cluster, make every node with [`Node::new`], give each `.option("--peers", ..)` with the hosts of all,
/// [`Node::spawn`] them all, and only then [`Node::await_ready`].
pub struct Node {
    endpoint: Endpoint,
    home: TempDir,
    options: Vec<(String, String)>,
    settings: Vec<(String, String)>,
    max_open_files: Option<u64>,
    process: Option<Child>,
}

impl Node {
    /// A node that is not running yet.
    pub fn new() -> Self {
        let home = TempDir::with_prefix_in("node-", env!("CARGO_TARGET_TMPDIR")).unwrap();
        let endpoint = Endpoint::new(fresh_address().to_string());
        let (host, data_dir) = (endpoint.host.clone(), home.path().join("data"));
        Self { endpoint, home, options: Vec::new(), settings: Vec::new(), max_open_files: None, process: None }
            .option("--bind", &host)
            .option("--data-dir", data_dir.to_str().unwrap())
    }

    pub fn start() -> Self {
        Self::new().started()
    }

    /// Adds or replaces an option of `leveret serve`.
    pub fn option(mut self, name: &str, value: &str) -> Self {
        self.options.retain(|(other, _)| other != name);
        self.options.push((name.into(), value.into()));
        self
    }

    /// Sets the variable `LEVERET_<name>`.
    pub fn setting(self, name: &str, value: &str) -> Self {
        self.variable(&format!("LEVERET_{name}"), value)
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    pub fn max_open_files(mut self, limit: u64) -> Self {
        self.max_open_files = Some(limit);
        self
    }

    pub fn started(mut self) -> Self {
        self.spawn();
        self.await_ready();
        self
    }

    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "the node is running");
        let log = File::options().create(true).append(true).open(self.home.path().join("log")).unwrap();
        let mut command = leveret();
        command.arg("serve").args(self.options.iter().flat_map(|(name, value)| [name, value]));
        command.envs(self.settings.clone()).stdout(log.try_clone().unwrap()).stderr(log);
        if let limit @ Some(_) = self.max_open_files {
            let limit = Rlimit { current: limit, maximum: limit };
            // SAFETY: the closure makes one system call.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        }
        self.process = Some(command.spawn().unwrap());
    }

    pub fn await_ready(&mut self) {
        wait_until("the node is ready", || {
            assert_eq!(self.process().try_wait().unwrap(), None, "the node has ended");
            self.is_ready()
        });
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        wait_until("the node has ended", || self.process().try_wait().unwrap().is_some());
        self.process.take().unwrap().wait().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.process()), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        assert_eq!(self.process().try_wait().unwrap(), None, "the node ended by itself");
        self.signal(Signal::KILL);
        self.await_exit();
    }

    /// SIGTERM, which must end in success.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.await_exit();
        assert!(status.success(), "{status}");
    }

    /// Ends the process with [`Node::kill`] or [`Node::stop`], and starts another.
    pub fn restart(&mut self, end: fn(&mut Self)) {
        end(self);
        self.spawn();
        self.await_ready();
    }

    /// Freezes the process until it is resumed.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Kills the process, and empties its disk.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub fn name(&self) -> String {
        format!("leveret@{}", self.host)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The output of every run so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    pub fn disk_bytes(&self) -> usize {
        allocated_bytes(&self.data_dir()) as usize
    }

    /// Resident memory, without the pages of the binary and of other files.
    pub fn memory_bytes(&mut self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process().id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")).unwrap();
        kib.trim().parse::<usize>().unwrap() * 1024
    }

    fn process(&mut self) -> &mut Child {
        self.process.as_mut().expect("the node is not running")
    }
}

/// Files may vanish while they are counted.
fn allocated_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| allocated_bytes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}

impl Deref for Node {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("---- log of the node at {} ----\n{log}", self.host);
        } else {
            // A task can panic without the test's own client noticing.
            assert!(!log.contains("panicked at"), "the node panicked:\n{log}");
        }
    }
}
