//! The other nodes: how to reach them, which are there, and who leads which Raft group.

mod failover;
mod frames;
mod gossip;
mod lease;
mod pace;
mod peer;
mod presence;
mod raft;
mod server;
mod snapshots;
mod tls;

mod proto {
    tonic::include_proto!("leveret.cluster");
}

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
pub use tonic::Status;

pub use frames::{Frames, decode, encode};
pub use lease::Lease;
pub use presence::Leader;
pub use proto::{Frame, Greeting};
pub use raft::Network;
pub use tls::Credentials;

use crate::ids::{GroupId, Incarnation, NodeId};
use crate::journal::Group;

/// The calls that the rest of the node answers.
pub trait Host: Send + Sync {
    fn has_removed(&self, node: NodeId) -> bool;
    fn member(self: Arc<Self>, from: NodeId, call: Frame) -> BoxFuture<'static, Result<Frame, Status>>;
    fn inquire(self: Arc<Self>, inquiry: Frame) -> BoxFuture<'static, Result<Frame, Status>>;
    fn link(&self, shard: GroupId, from: Incarnation, requests: Frames) -> Result<BoxStream<'static, Frame>, Status>;
}

pub struct Cluster {
    pub node: NodeId,
    /// Where peers reach this node.
    pub address: String,
    pub lease: Lease,
    /// 0 until the node has founded or joined one.
    id: AtomicU64,
    bind: IpAddr,
    /// A node without them has no peers.
    credentials: Option<Credentials>,
    peers: Mutex<HashMap<NodeId, Arc<peer::Peer>>>,
    groups: Mutex<HashMap<GroupId, Group>>,
    leaders: watch::Sender<BTreeMap<GroupId, Leader>>,
    announcement: watch::Sender<presence::Announcement>,
    /// Those that gossip says are there.
    present: Mutex<BTreeSet<NodeId>>,
    gossip: gossip::Inbox,
    host: OnceLock<Arc<dyn Host>>,
    /// One snapshot leaves at a time, so that the disk still serves clients.
    sending_snapshot: Semaphore,
    warned: Mutex<HashMap<String, Instant>>,
}

impl Cluster {
    pub fn new(
        node: NodeId,
        id: u64,
        bind: IpAddr,
        address: String,
        credentials: Option<Credentials>,
        node_timeout: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            node,
            address,
            lease: Lease::new(node_timeout, credentials.is_none()),
            id: id.into(),
            bind,
            credentials,
            peers: Mutex::default(),
            groups: Mutex::default(),
            leaders: watch::Sender::default(),
            announcement: watch::Sender::default(),
            present: Mutex::default(),
            gossip: gossip::Inbox::default(),
            host: OnceLock::new(),
            sending_snapshot: Semaphore::new(1),
            warned: Mutex::default(),
        })
    }

    pub fn id(&self) -> u64 {
        self.id.load(SeqCst)
    }

    pub fn set_id(&self, id: u64) {
        self.id.store(id, SeqCst);
    }

    /// Lets peers reach a replica.
    pub fn add_group(&self, group: Group) {
        self.groups.lock().insert(group.keys.group, group);
    }

    pub fn remove_group(&self, id: GroupId) {
        self.groups.lock().remove(&id);
    }

    pub fn group(&self, id: GroupId) -> Result<Group, Status> {
        self.groups.lock().get(&id).cloned().ok_or_else(|| Status::unavailable(format!("no replica of group {}", id.0)))
    }

    pub fn is_present(&self, node: NodeId) -> bool {
        node == self.node || self.present.lock().contains(&node)
    }

    /// Logs a line at most twice a minute, since peers try again without end.
    pub fn warn(&self, line: String) {
        let mut warned = self.warned.lock();
        warned.retain(|_, at| at.elapsed() < Duration::from_secs(30));
        if warned.len() < 100 && !warned.contains_key(&line) {
            tracing::warn!("{line}");
            warned.insert(line, Instant::now());
        }
    }
}
