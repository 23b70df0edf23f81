//! Chitchat, carried by the presence calls. It tells which nodes any node still hears from.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chitchat::transport::{Socket, Transport};
use chitchat::{ChitchatConfig, ChitchatId, ChitchatMessage, Deserializable, FailureDetectorConfig, Serializable};
use tokio::sync::{Mutex, mpsc};

use super::Cluster;
use super::presence::Signal;
use crate::ids::NodeId;

const INTERVAL: Duration = Duration::from_millis(250);

/// Chitchat wants socket addresses, and nodes may move. This one only spells a node's id, and is never dialled.
fn alias(node: NodeId) -> SocketAddr {
    (Ipv6Addr::from_bits(node.into()), 1).into()
}

fn node_of(alias: SocketAddr) -> NodeId {
    match alias {
        SocketAddr::V6(alias) => alias.ip().to_bits() as NodeId,
        SocketAddr::V4(_) => 0,
    }
}

pub(super) struct Inbox(mpsc::Sender<(NodeId, Bytes)>, Mutex<mpsc::Receiver<(NodeId, Bytes)>>);

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(256);
        Self(sender, receiver.into())
    }
}

impl Inbox {
    pub fn put(&self, from: NodeId, message: Bytes) {
        _ = self.0.try_send((from, message));
    }
}

struct Carrier(Arc<Cluster>);

#[tonic::async_trait]
impl Transport for Carrier {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

#[tonic::async_trait]
impl Socket for Carrier {
    /// It never waits, since one loop gossips with everyone.
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if let Ok(peer) = self.0.peer(node_of(to)) {
            _ = peer.signals.try_send(Signal::Gossip(message.serialize_to_vec().into()));
        }
        Ok(())
    }

    /// An error would end the gossip, so what cannot be read is skipped.
    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        let mut inbox = self.0.gossip.1.lock().await;
        loop {
            if let Some((from, bytes)) = inbox.recv().await
                && let Ok(message) = ChitchatMessage::deserialize(&mut &bytes[..])
            {
                return Ok((alias(from), message));
            }
        }
    }
}

impl Cluster {
    /// `generation` must rise with each start of the node.
    pub async fn gossip(self: Arc<Self>, generation: u64) -> anyhow::Result<()> {
        // With one sample, this makes the detector a plain timeout: five initial intervals, and the last real one.
        let (initial, forget) = (self.lease.node_timeout / 5, Duration::from_secs(600));
        let config = ChitchatConfig {
            chitchat_id: ChitchatId::new(self.node.to_string(), generation, alias(self.node)),
            cluster_id: self.id().to_string(),
            gossip_interval: INTERVAL,
            listen_addr: alias(self.node),
            seed_nodes: Vec::new(),
            failure_detector_config: FailureDetectorConfig::new(6.0, 1, Duration::from_secs(1), initial, forget),
            marked_for_deletion_grace_period: forget,
            catchup_callback: None,
            extra_liveness_predicate: None,
        };
        let chitchat = chitchat::spawn_chitchat(config, Vec::new(), &Carrier(self.clone())).await?;
        loop {
            let live = chitchat
                .with_chitchat(|state| state.live_nodes().map(|id| node_of(id.gossip_advertise_addr)).collect())
                .await;
            *self.present.lock() = live;
            let absent: Vec<_> = self.peers.lock().keys().copied().filter(|node| !self.is_present(*node)).collect();
            absent.into_iter().try_for_each(|node| chitchat.gossip(alias(node)))?;
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
