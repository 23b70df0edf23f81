//! A standing call to each peer. It carries gossip and who leads what, and its end is the first sign of a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;

use super::{Cluster, encode};
use crate::ids::{GroupId, NodeId};
use crate::journal::Term;

const REPEAT: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub term: Term,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Announcement {
    leading: BTreeMap<GroupId, Term>,
    /// The node serves, and is not about to stop.
    willing: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Signal {
    Announce(Announcement),
    Gossip(Bytes),
}

impl Cluster {
    /// The latest leader of each shard that has announced itself.
    pub fn leaders(&self) -> watch::Receiver<BTreeMap<GroupId, Leader>> {
        self.leaders.subscribe()
    }

    pub fn leader_of(&self, shard: GroupId) -> Option<NodeId> {
        self.leaders.borrow().get(&shard).map(|leader| leader.node)
    }

    /// Tells every node that this one has begun, or ceased, to run a shard's queues.
    pub fn announce(&self, shard: GroupId, term: Option<Term>) {
        self.announcement.send_modify(|own| match term {
            Some(term) => _ = own.leading.insert(shard, term),
            None => _ = own.leading.remove(&shard),
        });
        self.note_leaders(self.node, &self.announcement.borrow().leading);
    }

    pub fn forget_shard(&self, shard: GroupId) {
        self.leaders.send_if_modified(|leaders| leaders.remove(&shard).is_some());
    }

    pub fn set_willing(&self, willing: bool) {
        self.announcement.send_modify(|own| own.willing = willing);
    }

    /// Whether leadership can be handed to a node.
    pub fn is_willing(&self, node: NodeId) -> bool {
        match self.peer(node) {
            Ok(peer) => peer.willing.lock().is_some_and(|said| said.elapsed() < 3 * REPEAT),
            Err(_) => node == self.node && self.announcement.borrow().willing,
        }
    }

    /// Whether a node has crashed, is stopping or has long been silent. A short silence does not count.
    pub fn is_gone(&self, node: NodeId) -> bool {
        self.peer(node).is_ok_and(|peer| peer.willing.lock().is_none())
    }

    fn note_leaders(&self, node: NodeId, leading: &BTreeMap<GroupId, Term>) {
        self.leaders.send_if_modified(|leaders| {
            let newer =
                leading.iter().filter(|(shard, term)| leaders.get(shard).is_none_or(|known| known.term < **term));
            let newer: Vec<_> = newer.map(|(shard, term)| (*shard, Leader { node, term: *term })).collect();
            leaders.extend(newer.iter().copied());
            !newer.is_empty()
        });
    }

    pub(super) fn hear(&self, from: NodeId, signal: Signal) {
        let Ok(peer) = self.peer(from) else { return };
        match signal {
            Signal::Gossip(message) => self.gossip.put(from, message),
            Signal::Announce(Announcement { leading, willing }) => {
                *peer.willing.lock() = willing.then(Instant::now);
                self.note_leaders(from, &leading);
            }
        }
    }

    /// Runs until the peer is forgotten, or moves.
    pub(super) async fn keep_in_touch(self: Arc<Self>, node: NodeId, mut signals: mpsc::Receiver<Signal>) {
        let mut announcement = self.announcement.subscribe();
        while !signals.is_closed()
            && let Ok((mut client, address)) = self.peer(node).map(|peer| (peer.control.clone(), peer.address.clone()))
        {
            let (frames, stream) = mpsc::channel(16);
            let feed = async {
                let mut repeat = tokio::time::interval(REPEAT);
                repeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
                loop {
                    let signal = tokio::select! {
                        signal = signals.recv() => Some(signal?),
                        _ = announcement.changed() => None,
                        _ = repeat.tick() => None,
                    };
                    let signal = signal.unwrap_or_else(|| {
                        let own = announcement.borrow().clone();
                        Signal::Announce(Announcement { willing: own.willing && self.lease.is_valid(), ..own })
                    });
                    // Everything here is sent again, so what does not fit can be dropped.
                    _ = frames.try_send(encode(&signal));
                }
            };
            tokio::select! {
                Err(status) = client.presence(self.request(node, GroupId::TOPOLOGY, ReceiverStream::new(stream))) => self.explain(&address, &status),
                None::<()> = feed => return,
            }
            if let Ok(peer) = self.peer(node) {
                *peer.willing.lock() = None;
            }
            self.replace_if_crashed(node).await;
            tokio::time::sleep(RECONNECT).await;
        }
    }
}
