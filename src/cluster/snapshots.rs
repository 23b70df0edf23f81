//! Streams a group's state to a replica that is too far behind for the log.

use std::time::Instant;

use futures_util::StreamExt;
use openraft::raft::SnapshotResponse;
use openraft::storage::{Snapshot, SnapshotMeta};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf, VoteOf};
use serde::{Deserialize, Serialize};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::frames::Outgoing;
use super::raft::unavailable;
use super::{Cluster, Frame, Frames, decode, encode};
use crate::ids::{GroupId, NodeId};
use crate::journal::{Group, Image, Incoming, LogId, Page, Types};

#[derive(Serialize, Deserialize)]
enum Piece {
    Page(Page),
    End(VoteOf<Types>, Option<LogId>, StoredMembershipOf<Types>),
}

impl Cluster {
    pub(super) async fn send_snapshot(
        &self,
        to: NodeId,
        group: GroupId,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: SnapshotOf<Types, Image>,
    ) -> Result<SnapshotResponse<Types>, Status> {
        let Image::Outgoing(image) = snapshot else { return Err(Status::internal("the snapshot is not this node's")) };
        let _turn = self.sending_snapshot.acquire().await;
        let (peer, (pieces, stream)) = (self.peer(to)?, tokio::sync::mpsc::channel(2));
        let reading = tokio::task::spawn_blocking(move || {
            let mut began = Instant::now();
            let send = |page| {
                let frame = encode(&Piece::Page(page));
                // Rests as long as it has worked, which leaves clients half of the disk.
                std::thread::sleep(began.elapsed());
                let sent = pieces.blocking_send(frame).is_ok();
                began = Instant::now();
                sent
            };
            if image.read(send) {
                _ = pieces.blocking_send(encode(&Piece::End(vote, meta.last_log_id, meta.last_membership)));
            }
            image
        });
        let answer = peer
            .snapshots
            .clone()
            .snapshot(self.request(to, group, Outgoing::new(ReceiverStream::new(stream))))
            .await?;
        // The image holds the log back, and the replica needs the log from here on.
        drop(reading.await);
        tracing::info!("sent a snapshot of group {} to {}", group.0, peer.address);
        decode(&answer.into_inner())
    }
}

pub(super) async fn receive(group: Group, mut pieces: Frames) -> Result<Frame, Status> {
    let mut incoming = Incoming::begin(group.keys.clone()).await?;
    while let Some(frame) = pieces.next().await {
        match decode(&frame)? {
            Piece::Page(page) => incoming.write(page).await,
            Piece::End(vote, last_log_id, last_membership) => {
                let snapshot = Snapshot {
                    meta: SnapshotMeta { last_log_id, last_membership },
                    snapshot: Image::Incoming(incoming),
                };
                return Ok(encode(&group.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?));
            }
        }
    }
    Err(unavailable("the snapshot broke off"))
}
