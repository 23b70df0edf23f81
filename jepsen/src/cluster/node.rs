//! One `leveret serve` process, over all its restarts.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::machine::Machine;

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(15);

/// Counts from 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct NodeId(pub u16);

impl NodeId {
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Addr::new(127, 0, 40, 0).to_bits() + u32::from(self.0))
    }

    pub fn name(self) -> String {
        format!("leveret@{}", self.address())
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0)
    }
}

/// What all nodes are started with.
pub struct Launch {
    pub binary: PathBuf,
    /// Both the cluster's secret and the administrator's password.
    pub secret: String,
    pub logs: PathBuf,
    pub disks: PathBuf,
    pub members: RefCell<Vec<NodeId>>,
}

pub struct Node {
    pub id: NodeId,
    pub machine: Machine,
    launch: Rc<Launch>,
    log: PathBuf,
    process: RefCell<Option<Child>>,
    /// It was asked to end.
    stopping: Cell<bool>,
}

impl Node {
    pub fn new(id: NodeId, launch: Rc<Launch>) -> Result<Self> {
        TcpListener::bind((id.address(), 5672)).with_context(|| format!("{} is taken", id.address()))?;
        let machine = Machine::new(launch.disks.join(id.to_string()))?;
        Ok(Self {
            id,
            machine,
            log: launch.logs.join(format!("{id}.log")),
            launch,
            process: RefCell::default(),
            stopping: false.into(),
        })
    }

    /// Does nothing to a node that runs, or that has left the cluster.
    pub fn start(&self) -> Result<()> {
        let Launch { binary, secret, members, .. } = &*self.launch;
        let members = members.borrow();
        if self.process.borrow().is_some() || !members.contains(&self.id) {
            return Ok(());
        }
        self.note("start");
        let mut command = Command::new(binary);
        command.args(["serve", "--bind", &self.id.address().to_string(), "--data-dir"]).arg(self.machine.data());
        // Small buffers and a short log make a short run flush tables and send snapshots.
        let mut settings = vec![("MEMORY_LIMIT", "128MiB"), ("DISK_FREE_LIMIT", "64MiB"), ("ADMIN_PASSWORD", secret)];
        // Some hung disks outlast this limit, and others do not.
        settings.push(("DISK_TIMEOUT_SECONDS", "5"));
        let peers = members.iter().map(|member| member.address().to_string()).collect::<Vec<_>>().join(",");
        if members.len() > 1 {
            settings.extend([("PEERS", &*peers), ("CLUSTER_SECRET", secret), ("REPLICA_LOG_ENTRIES", "200")]);
        }
        command.envs(settings.into_iter().map(|(name, value)| (format!("LEVERET_{name}"), value)));
        command.envs(self.machine.environment()).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(self.open_log()?);
        // SAFETY: the closure makes one system call. It ends the node even when the harness is killed.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        self.process.replace(Some(command.spawn().with_context(|| format!("cannot run {}", binary.display()))?));
        Ok(())
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(process) = &*self.process.borrow() {
            _ = kill_process(Pid::from_child(process), signal);
        }
    }

    pub fn kill(&self) {
        self.stopping.set(false);
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    /// SIGTERM, and SIGKILL for a node that takes too long.
    pub async fn stop(&self) {
        self.signal(Signal::TERM);
        self.stopping.set(true);
        let deadline = Instant::now() + SHUTDOWN_PATIENCE;
        let runs = || self.process.borrow_mut().as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)));
        // Another fault may kill and start the node meanwhile.
        while self.stopping.get() {
            if !runs() || Instant::now() > deadline {
                return self.kill();
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// How the process ended, if it did so by itself.
    pub fn take_exit(&self) -> Option<ExitStatus> {
        let status = self.process.borrow_mut().as_mut().filter(|_| !self.stopping.get())?.try_wait().ok()??;
        self.process.take();
        Some(status)
    }

    /// Puts a line among the node's own, to show what was done to it when.
    pub fn note(&self, text: &str) {
        _ = self.open_log().and_then(|mut log| log.write_all(format!("-- jepsen: {text}\n").as_bytes()));
    }

    pub fn last_words(&self) -> String {
        self.read_log().lines().rfind(|line| !line.starts_with("-- ")).unwrap_or_default().into()
    }

    pub fn panics(&self) -> Vec<String> {
        let log = self.read_log();
        let pairs = log.lines().zip(log.lines().skip(1));
        pairs.filter(|(line, _)| line.contains("panicked at")).map(|(place, why)| format!("{place} {why}")).collect()
    }

    fn open_log(&self) -> std::io::Result<File> {
        File::options().create(true).append(true).open(&self.log)
    }

    fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }
}
