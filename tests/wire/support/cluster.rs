//! Several nodes that know each other.

use std::ops::{Deref, DerefMut};
use std::process::Output;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::*;

pub const SECRET: &str = "a secret of thirty-two characters or more";

/// Unoptimised nodes spend much of a core on heartbeats alone, so several clusters would starve each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub struct Cluster {
    nodes: Vec<Node>,
    settings: Vec<(&'static str, &'static str)>,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(settings: &[(&'static str, &'static str)]) -> Self {
        let mut cluster = Self::of(vec![Node::new(), Node::new(), Node::new()], settings);
        cluster.iter_mut().for_each(Node::spawn);
        cluster.await_ready();
        cluster
    }

    /// Lists the nodes as each other's peers, from their next start.
    pub fn of(nodes: Vec<Node>, settings: &[(&'static str, &'static str)]) -> Self {
        let peers = nodes.iter().map(|node| node.host.clone()).collect::<Vec<_>>().join(",");
        let mut cluster = Self { nodes: Vec::new(), settings: settings.to_vec(), _turn: ONE_AT_A_TIME.lock() };
        cluster.nodes = nodes.into_iter().map(|node| cluster.configure(node, &peers)).collect();
        cluster
    }

    fn configure(&self, node: Node, peers: &str) -> Node {
        let node = node.option("--peers", peers).setting("CLUSTER_SECRET", SECRET);
        self.settings.iter().fold(node, |node, (name, value)| node.setting(name, value))
    }

    /// Starts a node that no list of peers names.
    pub fn add_node(&mut self) {
        let node = self.configure(Node::new(), &self.nodes[0].host);
        self.nodes.push(node.started());
    }

    pub fn remove_node(&mut self, place: usize) -> Node {
        self.nodes.remove(place)
    }

    pub fn await_ready(&mut self) {
        self.iter_mut().for_each(Node::await_ready);
    }

    pub fn status(&self) -> Value {
        self.nodes[0].http("GET", "/api/cluster").1
    }

    /// Waits until every replica is where it should be, and every node leads something.
    pub fn await_balance(&self) {
        wait_until("the cluster is balanced", || {
            let status = self.status();
            let [nodes, shards] = ["nodes", "shards"].map(|list| status[list].as_array().cloned().unwrap_or_default());
            nodes.len() == self.len()
                && nodes.iter().all(|node| node["leaders"].as_u64() >= Some(1))
                && shards.iter().all(|shard| shard["moving"] == false && shard["leader"].is_string())
        });
    }

    /// Declares a durable queue that this node leads. It is named `name`, with a number.
    pub fn queue_led_by(&self, place: usize, name: &str, arguments: &leveret::message::Table) -> String {
        let (mut wire, mut number) = (self.nodes[place].wire(), 0);
        wait_until("the node leads a queue", || {
            number += 1;
            let queue = format!("{name}-{number}");
            wire.call(declare(&queue).durable().arguments(arguments));
            self.leader_of(&queue) == self.nodes[place].name()
        });
        format!("{name}-{number}")
    }

    pub fn leader_of(&self, queue: &str) -> Value {
        self.nodes[0].http("GET", &self.nodes[0].path_of("queues", queue)).1["leader"].clone()
    }

    /// Runs `leveret cluster` against the first node.
    pub fn command(&self, arguments: &[&str]) -> Output {
        leveret().arg("cluster").args(arguments).args(["--url", &self.nodes[0].http_url()]).output().unwrap()
    }

    #[track_caller]
    pub fn must(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Deref for Cluster {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.nodes
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }
}

impl Wire {
    /// Publishes persistent messages, and returns once they are confirmed. It uses channel 9.
    #[track_caller]
    pub fn store(&mut self, queue: &str, bodies: &[impl AsRef<[u8]>]) -> &mut Self {
        self.open_channel(9).call(confirm_select());
        for body in bodies {
            self.send_content(publish("", queue), PERSISTENT, body);
        }
        self.await_confirms(0, bodies.len() as u64);
        self.call(CLOSE_CHANNEL);
        self.on(1)
    }

    /// Waits for the queue to hold `count` ready messages, and consumes them for good. It uses channel 9.
    #[track_caller]
    pub fn sweep(&mut self, queue: &str, count: usize) -> Vec<String> {
        self.await_depth(queue, count);
        self.open_channel(9).call(consume(queue, "sweeper").no_ack());
        let mut seen = std::collections::HashSet::new();
        let mut bodies = Vec::new();
        while bodies.len() < count {
            let delivery = self.delivery();
            // The lead may move meanwhile, which brings the latest deliveries again.
            if seen.insert(delivery.text()) || !delivery.redelivered() {
                bodies.push(delivery.text());
            }
        }
        self.send(CLOSE_CHANNEL);
        while self.receive().expect("the channel closes").method() != ChannelCloseOk {}
        self.on(1);
        bodies
    }
}
