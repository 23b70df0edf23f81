//! This node's copy of the topology, kept by its Raft group.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::sync::mpsc;

use super::records::Change;
use super::{Command, Topology};
use crate::error::{Result, refusal};
use crate::ids::GroupId;
use crate::journal::{Group, Keyspace, Machine, Proposal, Solitary};
use crate::storage::{Op, Storage, record};

/// News for the rest of the node, sent once the new topology can be read.
pub enum Applied {
    Changes(Vec<Change>),
    /// Anything may have changed.
    Loaded,
}

pub struct Replica {
    current: Arc<ArcSwap<Topology>>,
    pub group: Group,
}

impl Replica {
    pub async fn start(storage: Arc<Storage>) -> anyhow::Result<(Arc<Self>, mpsc::UnboundedReceiver<Applied>)> {
        let current = Arc::<ArcSwap<_>>::default();
        // Bounded by the pace of the log: an item costs an fsync to make, and the reader never waits.
        let (news, receiver) = mpsc::unbounded_channel();
        let machine = Box::new(TopologyMachine { current: current.clone(), news });
        let group = Group::start(Keyspace::open(storage, GroupId::TOPOLOGY), machine, Solitary).await?;
        Ok((Arc::new(Self { current, group }), receiver))
    }

    pub fn current(&self) -> Arc<Topology> {
        self.current.load_full()
    }

    /// Whether a command needs the log. One that is refused or changes nothing is answered from this copy.
    pub fn would_change(&self, command: &Command) -> Result<bool> {
        Ok(!self.current.load().after(command.clone())?.1.is_empty())
    }

    /// Returns once the change is durable and this node obeys it.
    pub async fn change(&self, command: Command) -> Result<()> {
        let proposal = Proposal { payload: record::encode(&command), chunks: Vec::new() };
        let written = self.group.raft.client_write(proposal).await;
        record::decode(&written.map_err(|error| refusal!(InternalError, "the change was not stored: {error}"))?.data)
    }
}

struct TopologyMachine {
    current: Arc<ArcSwap<Topology>>,
    news: mpsc::UnboundedSender<Applied>,
}

impl Machine for TopologyMachine {
    fn load(&mut self, keys: &Keyspace) {
        let mut topology = Topology::default();
        keys.scan(&[], &[u8::MAX], |_, value| {
            topology.put(record::decode(value));
            true
        });
        self.current.store(topology.into());
        _ = self.news.send(Applied::Loaded);
    }

    fn apply(&mut self, _: u64, proposal: Proposal, keys: &Keyspace, ops: &mut Vec<Op>) -> Bytes {
        let outcome = self.current.load().after(record::decode(&proposal.payload)).map(|(topology, changes)| {
            ops.extend(changes.iter().map(|change| match change {
                Change::Put(record) => keys.put(&record.key(), record::encode(record)),
                Change::Remove(record) => keys.delete(&record.key()),
            }));
            self.current.store(topology.into());
            _ = self.news.send(Applied::Changes(changes));
        });
        record::encode(&outcome)
    }
}
