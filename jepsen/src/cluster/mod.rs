//! The nodes under test, as real processes.

mod api;
mod machine;
mod network;
mod node;

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::distr::{Alphanumeric, SampleString};
use tokio::time::{Instant, sleep};

use crate::history::{Action, History, Outcome, Process};
use crate::options::Options;
pub use api::Api;
pub use machine::Disk;
pub use network::Network;
use node::Launch;
pub use node::{Node, NodeId};

const FORMATION_PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster<'a> {
    pub api: Api,
    launch: Rc<Launch>,
    /// Every node that there has been.
    nodes: RefCell<Vec<Rc<Node>>>,
    history: &'a History,
    /// Removed at the end.
    scratch: Option<PathBuf>,
}

impl<'a> Cluster<'a> {
    pub fn new(options: &Options, folder: &Path, history: &'a History) -> Result<Self> {
        let binary = options.leveret.canonicalize();
        let binary = binary.with_context(|| format!("no broker at {}: run make build", options.leveret.display()))?;
        let (secret, disks) = (Alphanumeric.sample_string(&mut rand::rng(), 32), folder.join("data"));
        fs::create_dir(&disks)?;
        let launch = Launch { binary, secret, logs: folder.into(), disks: disks.clone(), members: RefCell::default() };
        Ok(Self {
            api: Api::new(&launch.secret),
            launch: Rc::new(launch),
            nodes: RefCell::default(),
            history,
            scratch: (!options.keep_data).then_some(disks),
        })
    }

    pub fn amqp_url(&self, node: NodeId) -> String {
        format!("amqp://admin:{}@{}:5672/%2f?heartbeat=15", self.launch.secret, node.address())
    }

    pub fn members(&self) -> Vec<NodeId> {
        self.launch.members.borrow().clone()
    }

    pub fn node(&self, id: NodeId) -> Rc<Node> {
        self.nodes.borrow().iter().find(|node| node.id == id).expect("ids come from this cluster").clone()
    }

    /// Makes a blank node a member, without starting it.
    pub fn add(&self) -> Result<Rc<Node>> {
        let id = NodeId(self.nodes.borrow().len() as u16 + 1);
        let node = Rc::new(Node::new(id, self.launch.clone())?);
        self.nodes.borrow_mut().push(node.clone());
        self.launch.members.borrow_mut().push(id);
        Ok(node)
    }

    /// The newest member takes its place, and so its clients.
    pub fn retire(&self, id: NodeId) {
        let place = self.members().iter().position(|&member| member == id).expect("only a member retires");
        self.launch.members.borrow_mut().swap_remove(place);
        self.node(id).kill();
    }

    /// Returns once every node is ready and every replicated shard has its replicas.
    pub async fn form(&self, size: u8) -> Result<()> {
        let nodes: Vec<_> = (0..size).map(|_| self.add()).collect::<Result<_>>()?;
        nodes.iter().try_for_each(|node| node.start())?;
        let deadline = Instant::now() + FORMATION_PATIENCE;
        for node in nodes {
            while !(self.api.is_ready(node.id).await && (size < 3 || self.api.is_replicated(node.id).await)) {
                ensure!(Instant::now() < deadline, "the cluster did not form; {} said: {}", node.id, node.last_words());
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Restarts nodes that end by themselves, as systemd or Kubernetes would.
    pub async fn supervise(&self) -> anyhow::Error {
        loop {
            sleep(Duration::from_secs(1)).await;
            for node in self.nodes.borrow().iter() {
                let Some(status) = node.take_exit() else { continue };
                let words = format!("{status}: {}", node.last_words());
                self.history.say(format_args!("{} ended with {words}", node.id));
                self.record_crash(node.id, node.machine.take_excuse(), words);
                if let Err(error) = node.start() {
                    return error;
                }
            }
        }
    }

    /// In a development build, a panic ends only its task.
    pub fn record_panics(&self) {
        for node in self.nodes.borrow().iter() {
            node.panics().into_iter().for_each(|words| self.record_crash(node.id, false, words));
        }
    }

    fn record_crash(&self, node: NodeId, excused: bool, words: String) {
        let process = Process { id: 0, node };
        self.history.record(self.history.now(), process, Action::Crash { excused }, Outcome::Fail(words));
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.nodes.borrow().iter().for_each(|node| node.kill());
        if let Some(scratch) = &self.scratch {
            _ = fs::remove_dir_all(scratch);
        }
    }
}
