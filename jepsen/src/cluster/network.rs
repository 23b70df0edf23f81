//! A network namespace of our own, with nothing in it but loopback. It vanishes with the harness, rules and all.

use std::io;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::NodeId;

/// Exists only inside the namespace, so the machine's own firewall is out of its reach.
pub struct Network(());

impl Network {
    /// The inner error says why there can be no network faults here.
    pub fn enter() -> Result<Result<Self, String>> {
        if let Some(tool) = ["ip", "nft"].into_iter().find(|tool| Command::new(tool).arg("-V").output().is_err()) {
            return Ok(Err(format!("it needs the {tool} command, from the packages iproute2 and nftables")));
        }
        // A container may allow a namespace and no firewall in it, so a thread tries both before the process commits.
        let trial = || Self::isolate_thread()?.cut("trial", &[(NodeId(1), NodeId(2))], 50).map(drop);
        match std::thread::spawn(trial).join().expect("the trial does not panic") {
            Ok(()) => Self::isolate_thread().map(Ok),
            Err(error) => Ok(Err(format!("{error:#}").trim_end().into())),
        }
    }

    /// Threads and processes that this one starts afterwards are inside too.
    fn isolate_thread() -> Result<Self> {
        // SAFETY: a new network namespace changes nothing in this process's memory or open files.
        let entered = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        ensure!(entered, "it needs root, for a network namespace: {}", io::Error::last_os_error());
        run("ip", &["link", "set", "lo", "up", "mtu", "1500", "gso_max_segs", "1"]).map(|()| Self(()))
    }

    /// Drops this share of the packets that go from the first node of a link to the second. Clients are not affected.
    /// Packets are dropped as they arrive, so that the sender hears nothing of it.
    pub fn cut(&self, name: &str, links: &[(NodeId, NodeId)], percent: u8) -> Result<Cut> {
        let mut script = format!("table ip {name} {{\nchain input {{\ntype filter hook input priority 0\n");
        for (from, to) in links {
            let (from, to) = (from.address(), to.address());
            script += &format!("ip saddr {from} ip daddr {to} numgen random mod 100 <= {} drop\n", percent - 1);
        }
        run("nft", &[&(script + "}\n}")]).map(|()| Cut(name.into()))
    }
}

/// Heals when it is dropped.
pub struct Cut(String);

impl Drop for Cut {
    fn drop(&mut self) {
        run("nft", &["delete", "table", "ip", &self.0]).expect("a table that was added can be deleted");
    }
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
