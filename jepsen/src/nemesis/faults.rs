//! What each fault does, and how it ends.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use rand::prelude::*;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use super::{Blow, Fault, Nemesis};
use crate::cluster::{Disk, Node, NodeId};
use crate::history::{Action, Outcome, Pending, Process};

/// How long a rolling restart waits for one node before it takes the next.
const ROLLOUT_PATIENCE: Duration = Duration::from_secs(10);

const DAY: i64 = 86400;

impl Nemesis<'_> {
    /// Returns when the fault is over.
    pub(super) async fn strike(&self, mut blow: Blow) -> Result<()> {
        sleep(blow.delay).await;
        let (fault, targets) = (blow.fault, &blow.nodes[..blow.hit]);
        let nodes: Vec<_> = targets.iter().map(|&id| self.cluster.node(id)).collect();
        let each = |act: &dyn Fn(&Node) -> Result<()>| nodes.iter().try_for_each(|node| act(node));
        let signal = |signal| nodes.iter().for_each(|node| node.signal(signal));
        let hold = async |detail: &str| {
            let pending = self.announce(fault, format!("{} {detail}", list(targets)));
            sleep(blow.length).await;
            pending.complete(Outcome::Ok);
        };
        match fault {
            Fault::Pause => {
                signal(Signal::STOP);
                hold("").await;
                signal(Signal::CONT);
                Ok(())
            }
            Fault::ClockJump => {
                let offset = [2, 30, 3600, DAY][blow.rng.random_range(0..4)] * if blow.rng.random() { 1 } else { -1 };
                each(&|node| node.machine.set_clock_offset(offset))?;
                hold(&format!("by {offset} s")).await;
                each(&|node| node.machine.set_clock_offset(0))
            }
            Fault::FullDisk | Fault::HungDisk => {
                each(&|node| node.machine.set_disk(if fault == Fault::FullDisk { Disk::Full } else { Disk::Hung }))?;
                hold("").await;
                each(&|node| node.machine.set_disk(Disk::Healthy))
            }
            Fault::Kill | Fault::PowerLoss | Fault::Wipe | Fault::BitFlip | Fault::Truncate => {
                if fault == Fault::PowerLoss {
                    // Makes sure that the cut lands inside an fsync, where it has something to take.
                    each(&|node| node.machine.set_disk(Disk::Lagging))?;
                    sleep(Duration::from_millis(blow.rng.random_range(0..300))).await;
                }
                // All at once, so that no node outlives another.
                signal(Signal::KILL);
                hold(&crash(fault, &nodes, &mut blow.rng)?).await;
                each(&Node::start)
            }
            Fault::RollingRestart => self.restart_in_turn(&blow.nodes).await,
            Fault::Membership => self.replace_node(&blow.nodes).await,
            Fault::Isolate | Fault::Halves | Fault::Bridge | Fault::OneWay | Fault::Flapping | Fault::PacketLoss => {
                self.partition(blow).await
            }
        }
    }

    /// A deadline that was set by a clock that ran ahead is still far off. For the last read, all clocks pass it.
    pub async fn past_all_deadlines(&self, read: impl Future) -> Result<()> {
        let mut pending = None;
        if self.options.faults.contains(&Fault::ClockJump) {
            let (members, offset) = (self.cluster.members(), DAY + 60);
            pending = Some(self.announce(Fault::ClockJump, format!("{} by {offset} s", list(&members))));
            members.into_iter().try_for_each(|id| self.cluster.node(id).machine.set_clock_offset(offset))?;
        }
        read.await;
        pending.into_iter().for_each(|pending| pending.complete(Outcome::Ok));
        Ok(())
    }

    /// The fault lasts until the result is completed.
    pub(super) fn announce(&self, fault: Fault, detail: String) -> Pending<'_> {
        let text = format!("{fault} {}", detail.trim_end());
        self.history.say(&text);
        let stamped = format!("{text}, at {:.1} s", crate::history::seconds(self.history.now()));
        self.cluster.members().into_iter().for_each(|id| self.cluster.node(id).note(&stamped));
        self.history.begin(Process::default(), Action::Fault { fault, detail })
    }

    async fn restart_in_turn(&self, order: &[NodeId]) -> Result<()> {
        let pending = self.announce(Fault::RollingRestart, list(order));
        for &id in order {
            let node = self.cluster.node(id);
            node.stop().await;
            node.start()?;
            let deadline = Instant::now() + ROLLOUT_PATIENCE;
            while !self.cluster.api.is_ready(id).await && Instant::now() < deadline {
                sleep(Duration::from_millis(100)).await;
            }
        }
        pending.complete(Outcome::Ok);
        Ok(())
    }
}

/// Ends the nodes, and does to their disks what the fault asks for. Returns the details.
fn crash(fault: Fault, nodes: &[Rc<Node>], rng: &mut StdRng) -> Result<String> {
    let mut detail = String::new();
    for node in nodes {
        node.kill();
        match fault {
            Fault::PowerLoss => node.machine.lose_power(rng)?,
            Fault::Wipe => node.machine.wipe()?,
            Fault::BitFlip => detail += &node.machine.flip_bit(rng)?,
            Fault::Truncate => detail += &node.machine.truncate(rng)?,
            _ => {}
        }
    }
    Ok(detail)
}

pub fn list(nodes: &[NodeId]) -> String {
    nodes.iter().map(NodeId::to_string).collect::<Vec<_>>().join(",")
}
