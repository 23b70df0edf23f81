//! Replaces a crashed leader at once. A silent one is left to Raft's election timeout.
//!
//! Where a majority of a group's voters find the leader's port closed, the one with the longest log is told to
//! take over, as the leader itself would tell it. Nothing reads under Raft's leader lease, so this is safe even if
//! the leader lives.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::raft::Call;
use crate::ids::{GroupId, NodeId};
use crate::journal::{LogId, Types};

const PATIENCE: Duration = Duration::from_millis(100);

/// The end of each log that a witness holds.
type Testimony = HashMap<GroupId, Option<LogId>>;

impl Cluster {
    /// Connects from the same address as every other call does, so that it meets the same firewall rules.
    async fn knock(&self, address: &str) -> io::Result<TcpStream> {
        if self.bind.is_unspecified() {
            return TcpStream::connect(address).await;
        }
        let target = lookup_host(address).await?.find(|target| target.is_ipv4() == self.bind.is_ipv4());
        let socket = if self.bind.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind((self.bind, 0).into())?;
        socket.connect(target.ok_or(ErrorKind::NotFound)?).await
    }

    async fn refuses_connections(&self, node: NodeId) -> bool {
        let Ok(peer) = self.peer(node) else { return false };
        // A dying process closes its sockets one by one, and its listener may be the last.
        for _ in 0..4 {
            match timeout(PATIENCE, self.knock(&peer.address)).await {
                Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return true,
                Ok(_) => sleep(Duration::from_millis(3)).await,
                Err(_) => break,
            }
        }
        false
    }

    pub(super) async fn witness(&self, suspect: NodeId) -> Testimony {
        let refused = self.refuses_connections(suspect).await;
        self.groups.lock().iter().filter(|_| refused).map(|(id, group)| (*id, group.last_log_id())).collect()
    }

    pub(super) async fn replace_if_crashed(self: &Arc<Self>, suspect: NodeId) {
        let groups: Vec<_> = self.groups.lock().values().map(|group| (group.keys.group, group.status())).collect();
        let led: Vec<_> = groups.into_iter().filter(|(_, status)| status.current_leader == Some(suspect)).collect();
        if led.is_empty() {
            return;
        }
        let others: Vec<_> =
            self.peers.lock().keys().copied().filter(|node| *node != suspect).chain([self.node]).collect();
        let ask = async |node| {
            (node, timeout(PATIENCE, self.call::<Testimony>(node, GroupId::TOPOLOGY, Call::Witness(suspect))).await)
        };
        let answers = join_all(others.into_iter().map(ask)).await;
        let testimonies: HashMap<_, _> =
            answers.into_iter().filter_map(|(node, answer)| Some((node, answer.ok()?.ok()?))).collect();

        for (group, status) in led {
            let voters: Vec<_> = status.membership_config.voter_ids().collect();
            let mut witnesses: Vec<_> =
                voters.iter().filter_map(|node| Some((*testimonies.get(node)?.get(&group)?, *node))).collect();
            if witnesses.len() * 2 <= voters.len() {
                continue;
            }
            // Among equal logs the groups take turns, and every witness picks the same successor.
            witnesses.rotate_left(group.0 as usize % voters.len().div_ceil(2));
            let Some(&(_, successor)) = witnesses.iter().max_by_key(|(last, _)| *last) else { continue };
            for (_, node) in witnesses {
                let (cluster, call) =
                    (self.clone(), Call::TransferLeader(TransferLeaderRequest::new(status.vote, successor, None)));
                tokio::spawn(
                    async move { cluster.call_briefly::<TransferLeaderResponse<Types>>(node, group, call).await },
                );
            }
        }
    }
}
