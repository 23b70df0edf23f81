//! A shard: one task that owns many queues.
//!
//! Only the leader runs queues. It journals their effects, and the other replicas merely store them, so taking
//! over is the same as starting: load the queues from disk.

mod census;
mod effects;
mod entries;
mod execute;
mod inspect;
mod leader;
mod lifecycle;
mod machine;
mod outcomes;
pub mod protocol;
mod salvage;
pub mod shelf;
mod spool;
mod store;

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub use effects::wall_clock;
pub use machine::ShardMachine;
use protocol::{Reply, Request};
pub use salvage::{Messages, replay, salvage};
pub use spool::{Forward, Forwarded, Spool, Spooled};
pub use store::forget_runs_without_chunks;

use crate::ids::{ClientId, Incarnation, QueueId};
use crate::journal::{Group, Keyspace, Term};
use crate::mailbox::Mailbox;
use crate::message::Chunk;
use crate::queue::MessageId;
use crate::topology::Replica;
pub use census::{Figures, Passage};

/// Takes the replies for one node. It is called on the shard's task, so it must not block.
pub type Port = Box<dyn FnMut(Vec<Reply>) + Send + Sync>;

enum Input {
    Attach(Incarnation, Port),
    Request(Incarnation, Arc<Request>),
    QueueChanged(QueueId),
    /// Anything in the topology may have changed.
    Reconcile,
    NodesChanged,
    AutoDeleted(ClientId),
    Committed(u64),
    Stored(u64),
    /// An entry was refused, so memory may be ahead of the log for good.
    Refused,
    Chunks(QueueId, Vec<(MessageId, Option<Chunk>)>),
    Forwarder(spool::Report),
    CheckBackup(u64),
    Flush(oneshot::Sender<()>),
}

/// The way to a shard's leader, for one load of it.
#[derive(Clone)]
pub struct Handle(Arc<Mailbox<Input>>, Term);

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Handle {
    pub fn term(&self) -> Term {
        self.1
    }

    /// Starts a node's traffic afresh: its consumers lose what they hold, and must subscribe again.
    pub fn attach(&self, node: Incarnation, port: Port) {
        self.0.post(Input::Attach(node, port));
    }

    pub fn send(&self, node: Incarnation, request: Arc<Request>) {
        self.0.post(Input::Request(node, request));
    }

    /// Says that the topology has deleted the queue, or changed its definition.
    pub fn queue_changed(&self, queue: QueueId) {
        self.0.post(Input::QueueChanged(queue));
    }

    pub fn nodes_changed(&self) {
        self.0.post(Input::NodesChanged);
    }

    pub fn reconcile(&self) {
        self.0.post(Input::Reconcile);
    }

    /// Stores everything, with exact `redelivered` marks, as before a shutdown.
    pub async fn flush(&self) {
        let (sender, receiver) = oneshot::channel();
        self.0.post(Input::Flush(sender));
        _ = receiver.await;
    }
}

/// What a shard needs from its node.
#[derive(Clone)]
pub struct Surroundings {
    pub keys: Arc<Keyspace>,
    /// `None` for a shard of transient queues.
    pub group: Option<Group>,
    pub topology: Arc<Replica>,
    /// Beyond this many bytes of chunks in the process, queues keep as little as they can.
    pub cache_bytes: usize,
    pub forward: Forward,
}

/// Runs a shard until its group stops. `leading` gets a handle whenever this node begins to lead it.
pub async fn run(surroundings: Surroundings, leading: impl Fn(Option<Handle>)) {
    while let Ok(claim) = machine::begin_load(surroundings.group.as_ref()).await {
        let handle = Handle(Arc::default(), claim.term);
        // Before the topology is read, so that no news of it falls in between.
        leading(Some(handle.clone()));
        let deposed = async {
            match &surroundings.group {
                Some(group) => group.deposed(claim.term).await,
                None => std::future::pending().await,
            }
        };
        // As a task of its own, so that a turn does not poll the watch.
        let mut leader = JoinSet::new();
        leader.spawn(leader::Leader::load(surroundings.clone(), claim, handle).await.run());
        tokio::select! {
            _ = leader.join_next() => {}
            () = deposed => leader.shutdown().await,
        }
        leading(None);
    }
}
