//! Answering other nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use prost::Message;
use tokio::net::TcpListener;
use tokio_rustls::rustls::{AlertDescription, CertificateError, Error as TlsError};
use tonic::{Request, Response, Status, Streaming};

use super::frames::{Outgoing, frames};
use super::peer::{CONNECTION_WINDOW, ENVELOPE, HTTP2_FRAME, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW};
use super::proto::cluster_server::{self, ClusterServer};
use super::proto::{Envelope, Frame, Greeting};
use super::{Cluster, Host, decode, encode};
use crate::ids::{GroupId, Incarnation};

/// Strangers cannot hold more sockets than this, nor for longer.
const MAX_HANDSHAKES: usize = 64;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(3);

/// Whether a handshake failed because one side's authority did not sign the other's certificate.
pub(super) fn is_distrust(error: &io::Error) -> bool {
    use AlertDescription::{DecryptError, UnknownCA};
    use CertificateError::{BadSignature, UnknownIssuer};
    match error.get_ref() {
        Some(inner) if inner.is::<io::Error>() => inner.downcast_ref().is_some_and(is_distrust),
        inner => matches!(
            inner.and_then(|inner| inner.downcast_ref()),
            Some(
                TlsError::InvalidCertificate(BadSignature | UnknownIssuer)
                    | TlsError::AlertReceived(DecryptError | UnknownCA)
            )
        ),
    }
}

impl Cluster {
    /// Starts to answer: this node itself, and peers if there is a listener.
    pub fn serve(self: &Arc<Self>, host: Arc<dyn Host>, listener: Option<TcpListener>) {
        _ = self.host.set(host);
        let (Some(listener), Some(credentials)) = (listener, &self.credentials) else { return };
        let sockets = futures_util::stream::unfold(listener, async |listener| {
            loop {
                match listener.accept().await {
                    Ok(accepted) => return Some((accepted, listener)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        let (cluster, acceptor) = (self.clone(), credentials.server.clone());
        let handshakes = sockets.map(move |(socket, peer)| {
            let (cluster, handshake) = (cluster.clone(), acceptor.accept(socket));
            async move {
                let outcome = tokio::time::timeout(HANDSHAKE_PATIENCE, handshake).await.ok()?;
                if outcome.as_ref().is_err_and(is_distrust) {
                    cluster.warn(format!("refusing a node at {}: it has a different cluster secret", peer.ip()));
                }
                outcome.ok().map(io::Result::Ok)
            }
        });
        let server = tonic::transport::Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(HTTP2_FRAME)
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            // A process that resumes after a pause finds many calls that their callers have given up.
            .http2_max_pending_accept_reset_streams(Some(10_000))
            .add_service(ClusterServer::new(Service(self.clone())).max_decoding_message_size(usize::MAX));
        tokio::spawn(
            server.serve_with_incoming(handshakes.buffer_unordered(MAX_HANDSHAKES).filter_map(std::future::ready)),
        );
    }

    fn host(&self) -> &Arc<dyn Host> {
        self.host.get().expect("set before the server starts")
    }

    fn check_cluster(&self, theirs: u64, address: &str) -> Result<(), Status> {
        let ours = self.id();
        if ![0, ours].contains(&theirs) && ours != 0 {
            self.warn(format!("refusing the node at {address}: its data directory belongs to another cluster"));
            return Err(Status::permission_denied("the two data directories belong to different clusters"));
        }
        Ok(())
    }
}

struct Service(Arc<Cluster>);

impl Service {
    /// Checks that a call is meant for this node, and comes from one of its cluster.
    fn open<T>(&self, request: Request<T>) -> Result<(Envelope, T), Status> {
        let bytes = request.metadata().get_bin(ENVELOPE).and_then(|value| value.to_bytes().ok());
        let envelope = bytes
            .and_then(|bytes| Envelope::decode(bytes).ok())
            .ok_or_else(|| Status::invalid_argument("no envelope"))?;
        self.0.check_cluster(envelope.cluster, &envelope.from_address)?;
        if envelope.to != self.0.node || envelope.cluster != self.0.id() {
            return Err(Status::unavailable("another node is at this address now"));
        }
        if !self.0.host().has_removed(envelope.from) {
            self.0.learn_address(envelope.from, &envelope.from_address, true);
        }
        Ok((envelope, request.into_inner()))
    }
}

type Answer<T> = Result<Response<T>, Status>;
type Answers = BoxStream<'static, Result<Frame, Status>>;

fn answers(frames: impl Stream<Item = Frame> + Send + 'static) -> Answer<Answers> {
    Ok(Response::new(Outgoing::new(frames).map(Ok).boxed()))
}

#[tonic::async_trait]
impl cluster_server::Cluster for Service {
    type AppendStream = Answers;
    type LinkStream = Answers;

    async fn hello(&self, request: Request<Greeting>) -> Answer<Greeting> {
        let theirs = request.into_inner();
        self.0.check_cluster(theirs.cluster, &theirs.address)?;
        Ok(Response::new(Greeting { removed: self.0.host().has_removed(theirs.node), ..self.0.greeting() }))
    }

    async fn presence(&self, request: Request<Streaming<Frame>>) -> Answer<Frame> {
        let (envelope, mut signals) = self.open(request)?;
        while let Some(frame) = signals.message().await? {
            self.0.hear(envelope.from, decode(&frame)?);
        }
        Ok(Response::new(encode(&())))
    }

    async fn raft(&self, request: Request<Frame>) -> Answer<Frame> {
        let (envelope, frame) = self.open(request)?;
        self.0.answer_raft(GroupId(envelope.group), decode(&frame)?).await.map(Response::new)
    }

    async fn append(&self, request: Request<Streaming<Frame>>) -> Answer<Answers> {
        let (envelope, entries) = self.open(request)?;
        answers(super::raft::follow(&self.0.group(GroupId(envelope.group))?, frames(entries)))
    }

    async fn snapshot(&self, request: Request<Streaming<Frame>>) -> Answer<Frame> {
        let (envelope, pieces) = self.open(request)?;
        super::snapshots::receive(self.0.group(GroupId(envelope.group))?, frames(pieces)).await.map(Response::new)
    }

    async fn member(&self, request: Request<Frame>) -> Answer<Frame> {
        let (envelope, frame) = self.open(request)?;
        self.0.host().clone().member(envelope.from, frame).await.map(Response::new)
    }

    async fn inquire(&self, request: Request<Frame>) -> Answer<Frame> {
        self.0.host().clone().inquire(self.open(request)?.1).await.map(Response::new)
    }

    async fn link(&self, request: Request<Streaming<Frame>>) -> Answer<Answers> {
        let (envelope, requests) = self.open(request)?;
        answers(self.0.host().link(GroupId(envelope.group), Incarnation(envelope.incarnation), frames(requests))?)
    }
}
