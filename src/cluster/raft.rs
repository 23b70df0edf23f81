//! Raft's calls between nodes, from both ends.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::network::v2::RaftNetworkV2;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, ReadPolicy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::frames::Outgoing;
use super::pace::Pace;
use super::{Cluster, Frame, Frames, decode, encode};
use crate::ids::{GroupId, NodeId};
use crate::journal::{Group, Image, LogId, Progress, Term, Types};

/// One heartbeat that hangs would stop all later ones.
const CALL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Heartbeat(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Write(Term, Bytes),
    AwaitApplied(u64),
    Members,
    /// For any group: does this node refuse connections for the callee too?
    Witness(NodeId),
    ConfirmLeader,
}

type Appended = Result<Option<LogId>, StreamAppendError<Types>>;

pub(super) fn unavailable(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

fn unreachable<E: From<Unreachable<Types>>>(status: Status) -> E {
    Unreachable::new(&status).into()
}

impl Cluster {
    /// Calls a replica, which may be this node's own.
    pub(super) async fn call<T: DeserializeOwned>(
        self: &Arc<Self>,
        to: NodeId,
        group: GroupId,
        call: Call,
    ) -> Result<T, Status> {
        decode(&match to == self.node {
            true => self.answer_raft(group, call).await?,
            false => self.peer(to)?.control.clone().raft(self.request(to, group, encode(&call))).await?.into_inner(),
        })
    }

    pub(super) async fn call_briefly<T: DeserializeOwned>(
        self: &Arc<Self>,
        to: NodeId,
        group: GroupId,
        call: Call,
    ) -> Result<T, Status> {
        tokio::time::timeout(CALL_PATIENCE, self.call(to, group, call)).await.map_err(unavailable)?
    }

    /// Writes an entry through the leader of `term`. Returns its index and the machine's answer.
    pub async fn write(
        self: &Arc<Self>,
        leader: NodeId,
        group: GroupId,
        term: Term,
        payload: Bytes,
    ) -> Result<(u64, Bytes), Status> {
        self.call(leader, group, Call::Write(term, payload)).await
    }

    pub async fn await_applied(self: &Arc<Self>, node: NodeId, group: GroupId, index: u64) -> Result<(), Status> {
        self.call(node, group, Call::AwaitApplied(index)).await
    }

    /// Asks a leader how each replica keeps up.
    pub async fn members(self: &Arc<Self>, leader: NodeId, group: GroupId) -> Result<Vec<(NodeId, Progress)>, Status> {
        self.call_briefly(leader, group, Call::Members).await
    }

    /// Succeeds if a majority of the group follows this node now. Returns an index that covers all that is committed.
    pub async fn confirm_leader(self: &Arc<Self>, leader: NodeId, group: GroupId) -> Result<u64, Status> {
        self.call_briefly(leader, group, Call::ConfirmLeader).await
    }

    pub(super) async fn answer_raft(self: &Arc<Self>, group: GroupId, call: Call) -> Result<Frame, Status> {
        let group = self.group(group)?;
        let raft = &group.raft;
        Ok(match call {
            Call::Heartbeat(request) => {
                encode(&Appended::from(raft.append_entries(request).await.map_err(unavailable)?.map_err(Into::into)))
            }
            Call::Vote(request) | Call::PreVote(request) if request.last_log_id < group.keys.erased_at() => {
                return Err(unavailable("this replica once held a longer log"));
            }
            Call::Vote(request) => encode(&raft.vote(request).await.map_err(unavailable)?),
            Call::PreVote(request) => encode(&raft.pre_vote(request).await.map_err(unavailable)?),
            Call::TransferLeader(request) => encode(&raft.handle_transfer_leader(request).await.map_err(unavailable)?),
            Call::Write(term, payload) => encode(&group.write(term, payload).await.map_err(unavailable)?),
            Call::AwaitApplied(index) => encode(&group.await_applied(index).await.map_err(unavailable)?),
            Call::Members => encode(&Vec::from_iter(group.progress())),
            Call::Witness(node) => encode(&self.witness(node).await),
            Call::ConfirmLeader => {
                encode(&raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(unavailable)?.index())
            }
        })
    }
}

/// Feeds a leader's entries to a replica, and yields its answers.
pub(super) fn follow(group: &Group, entries: Frames) -> Frames {
    use tokio_stream::StreamExt as Until;
    let appended = group.raft.stream_append(Until::map_while(entries, |frame| decode(&frame).ok()));
    Until::map_while(appended, |outcome| Some(encode(&Appended::from(outcome.ok()?.map_err(Into::into))))).boxed()
}

/// How one group reaches its other replicas.
pub struct Network {
    cluster: Arc<Cluster>,
    group: GroupId,
    pace: Arc<Pace>,
}

impl Network {
    pub fn new(cluster: Arc<Cluster>, group: GroupId) -> Self {
        Self { cluster, group, pace: Arc::default() }
    }
}

pub struct Replica {
    cluster: Arc<Cluster>,
    group: GroupId,
    pace: Arc<Pace>,
    node: NodeId,
    heartbeats: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Replica;

    async fn new_client(&mut self, node: NodeId, _: &EmptyNode) -> Replica {
        Replica { cluster: self.cluster.clone(), group: self.group, pace: self.pace.clone(), node, heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, node: NodeId, address: &EmptyNode) -> Replica {
        Replica { heartbeats: true, ..self.new_client(node, address).await }
    }
}

impl Replica {
    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, RPCError<Types>> {
        self.cluster.call_briefly(self.node, self.group, call).await.map_err(unreachable)
    }

    async fn heartbeat(&self, request: AppendEntriesRequest<Types>) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.call::<Appended>(Call::Heartbeat(request)).await?.map_err(Into::into))
    }
}

type Outcomes<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

impl RaftNetworkV2<Types> for Replica {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.heartbeat(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<Outcomes<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let this = &*self;
        Box::pin(async move {
            if this.heartbeats {
                return Ok(requests.then(|request| this.heartbeat(request)).boxed());
            }
            // Nobody waits for a shard's replica to apply, so a commit can ride with the next entry or heartbeat.
            // openraft matches answers by their log ids, and so misses none.
            let (prompt, mut first) = (this.group == GroupId::TOPOLOGY, true);
            let requests = requests
                .filter(move |request| ready(std::mem::take(&mut first) || prompt || !request.entries.is_empty()));
            let node = this.node;
            let start = (requests, this.pace.clone(), usize::MAX);
            let frames = futures_util::stream::unfold(start, move |(mut requests, pace, sent)| async move {
                pace.pause(node, sent).await;
                let frame = encode(&requests.next().await?);
                let sent = frame.record.len();
                Some((frame, (requests, pace, sent)))
            });
            let mut client = this.cluster.peer(node).map_err(unreachable::<RPCError<_>>)?.data.clone();
            let request = this.cluster.request(node, this.group, Outgoing::new(frames));
            let answers = client.append(request).await.map_err(unreachable::<RPCError<_>>)?.into_inner();
            let outcomes = answers.map(move |frame| {
                let appended: Appended = decode(&frame?)?;
                // A change of the topology waits for every node, so its group is never paced.
                if let (Ok(Some(entry)), false) = (&appended, prompt) {
                    this.pace.stored(node, *entry);
                }
                Ok(appended.map_err(Into::into))
            });
            Ok(outcomes.map(|outcome| outcome.map_err(unreachable)).boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.cluster.send_snapshot(self.node, self.group, vote, snapshot) => sent.map_err(unreachable),
            closed = cancel => Err(closed.into()),
        }
    }
}
