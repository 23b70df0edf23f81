//! Calling another node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::Stream;
use parking_lot::Mutex;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use super::Cluster;
use super::frames::{Frames, Outgoing, decode, encode, frames};
use super::presence::Signal;
use super::proto::cluster_client::ClusterClient;
use super::proto::{Envelope, Frame, Greeting};
use crate::ids::{GroupId, Incarnation, NodeId};

pub(super) const ENVELOPE: &str = "leveret-bin";
pub(super) const STREAM_WINDOW: u32 = 4 << 20;
pub(super) const CONNECTION_WINDOW: u32 = 64 << 20;
pub(super) const HTTP2_FRAME: u32 = 1 << 20;
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(3);

type Client = ClusterClient<Channel>;

pub(super) struct Peer {
    pub address: String,
    pub control: Client,
    pub data: Client,
    pub snapshots: Client,
    /// Dropping it ends the peer's presence task.
    pub signals: mpsc::Sender<Signal>,
    /// When it last said that it can take over as a leader.
    pub willing: Mutex<Option<Instant>>,
}

impl Cluster {
    fn connect(&self, to: Option<NodeId>, address: &str) -> Result<Client, Status> {
        let credentials =
            self.credentials.as_ref().ok_or_else(|| Status::unavailable("this node has no cluster secret"))?;
        let endpoint = Endpoint::from_shared(format!("https://{address}"))
            .and_then(|endpoint| endpoint.tls_config(credentials.client(to)))
            .map_err(|error| Status::invalid_argument(format!("{address:?} is no address: {error}")))?
            .local_address(Some(self.bind).filter(|bind| !bind.is_unspecified()))
            .connect_timeout(Duration::from_secs(1))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(HTTP2_FRAME)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        // A frame is as large as the messages in it, which have their own limits.
        Ok(ClusterClient::new(endpoint.connect_lazy()).max_decoding_message_size(usize::MAX))
    }

    /// Notes where a node is. What it says itself is `current`, and replaces what was known.
    pub fn learn_address(self: &Arc<Self>, node: NodeId, address: &str, current: bool) {
        let mut peers = self.peers.lock();
        if node == self.node || peers.get(&node).is_some_and(|peer| !current || peer.address == address) {
            return;
        }
        if let [Ok(control), Ok(data), Ok(snapshots)] = [(); 3].map(|()| self.connect(Some(node), address)) {
            let (signals, outgoing) = mpsc::channel(16);
            let peer = Peer { address: address.into(), control, data, snapshots, signals, willing: Mutex::new(None) };
            peers.insert(node, Arc::new(peer));
            tokio::spawn(self.clone().keep_in_touch(node, outgoing));
        }
    }

    pub fn forget(&self, node: NodeId) {
        self.peers.lock().remove(&node);
    }

    pub(super) fn peer(&self, node: NodeId) -> Result<Arc<Peer>, Status> {
        self.peers.lock().get(&node).cloned().ok_or_else(|| Status::unavailable("the node's address is not known"))
    }

    pub(super) fn request<T>(&self, to: NodeId, group: GroupId, body: T) -> Request<T> {
        self.request_as(Incarnation::default(), to, group, body)
    }

    fn request_as<T>(
        &self,
        Incarnation(incarnation): Incarnation,
        to: NodeId,
        GroupId(group): GroupId,
        body: T,
    ) -> Request<T> {
        let envelope = Envelope {
            cluster: self.id(),
            from: self.node,
            from_address: self.address.clone(),
            to,
            group,
            incarnation,
        };
        let mut request = Request::new(body);
        request.metadata_mut().insert_bin(ENVELOPE, MetadataValue::from_bytes(&envelope.encode_to_vec()));
        request
    }

    pub(super) fn greeting(&self) -> Greeting {
        Greeting { node: self.node, cluster: self.id(), address: self.address.clone(), removed: false }
    }

    /// Asks who is at an address. A wrong secret or another cluster is logged.
    pub async fn greet(self: &Arc<Self>, address: &str) -> Result<Greeting, Status> {
        let hello = async { self.connect(None, address)?.hello(self.greeting()).await };
        let answer = tokio::time::timeout(PING_TIMEOUT, hello).await.map_err(|_| Status::unavailable("no answer"))?;
        let greeting = answer.inspect_err(|status| self.explain(address, status))?.into_inner();
        if greeting.cluster != 0 && greeting.cluster == self.id() {
            self.learn_address(greeting.node, &greeting.address, true);
        }
        Ok(greeting)
    }

    /// Logs the failures that an operator has to mend.
    pub(super) fn explain(&self, address: &str, status: &Status) {
        let mut causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
        if status.code() == tonic::Code::PermissionDenied {
            self.warn(format!("{address} refuses this node: {}", status.message()));
        } else if causes.any(|cause| cause.downcast_ref().is_some_and(super::server::is_distrust)) {
            self.warn(format!("refusing the node at {address}: it has a different cluster secret"));
        }
    }

    /// Calls [`super::Host::member`] on a node, which may be this one.
    pub async fn member<T: DeserializeOwned>(&self, to: NodeId, call: &impl Serialize) -> Result<T, Status> {
        decode(&match self.host.get().filter(|_| to == self.node) {
            Some(host) => host.clone().member(to, encode(call)).await?,
            None => self
                .peer(to)?
                .control
                .clone()
                .member(self.request(to, GroupId::TOPOLOGY, encode(call)))
                .await?
                .into_inner(),
        })
    }

    /// Calls [`super::Host::inquire`] on a node, which may be this one. An answer may be long, and so keeps clear
    /// of heartbeats and messages.
    pub async fn inquire<T: DeserializeOwned>(&self, to: NodeId, inquiry: &impl Serialize) -> Result<T, Status> {
        let request = self.request(to, GroupId::TOPOLOGY, encode(inquiry));
        decode(&match self.host.get().filter(|_| to == self.node) {
            Some(host) => host.clone().inquire(request.into_inner()).await?,
            None => self.peer(to)?.snapshots.clone().inquire(request).await?.into_inner(),
        })
    }

    /// Calls [`super::Host::link`] on another node.
    pub async fn link(
        &self,
        to: NodeId,
        shard: GroupId,
        from: Incarnation,
        requests: impl Stream<Item = Frame> + Send + 'static,
    ) -> Result<Frames, Status> {
        let mut client = self.peer(to)?.data.clone();
        Ok(frames(client.link(self.request_as(from, to, shard, Outgoing::new(requests))).await?.into_inner()))
    }
}
