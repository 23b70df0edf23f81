//! What this node answers when peers call, beyond Raft.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::cluster::{Frame, Frames, Host, Status, decode, encode};
use crate::error::{Result, refuse};
use crate::ids::{GroupId, Incarnation, Name, NodeId, Zone};
use crate::topology::{Command, Membership};

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// To any member. Answered with [`Joined`].
    Join { name: Name, address: String, zone: Zone },
    /// To the topology's leader. Answered with the index to apply, or `None` if the incarnation has ended.
    Renew(Incarnation),
    /// To any member, from a damaged node, which may not know its id. Answered with [`super::rebuild::Leave`].
    Rebuild { node: NodeId, name: Name },
}

pub type Joined = Result<()>;

impl Node {
    async fn admit(&self, node: NodeId, name: Name, address: String, zone: Zone) -> Joined {
        let namesake =
            self.topology.current().nodes.values().find(|known| known.name == name && known.id != node).cloned();
        if let Some(known) = namesake
            && self.cluster.greet(&known.address).await.is_ok_and(|answer| answer.node == known.id)
        {
            refuse!(
                PreconditionFailed,
                "a running node is named {name} already: give this one another with --advertise"
            );
        }
        self.topology.propose(&Command::Membership(Membership::Join { node, name, address, zone })).await
    }
}

impl Host for Node {
    fn has_removed(&self, node: NodeId) -> bool {
        self.topology.current().removed.contains_key(&node)
    }

    fn member(self: Arc<Self>, from: NodeId, call: Frame) -> BoxFuture<'static, Result<Frame, Status>> {
        async move {
            Ok(match decode(&call)? {
                Call::Join { name, address, zone } => encode(&self.admit(from, name, address, zone).await),
                Call::Renew(incarnation) => encode(&self.grant(incarnation).await?),
                Call::Rebuild { node, name } => encode(&self.allow_rebuild(node, name).await),
            })
        }
        .boxed()
    }

    fn inquire(self: Arc<Self>, inquiry: Frame) -> BoxFuture<'static, Result<Frame, Status>> {
        async move {
            let broker = self.broker.get().ok_or_else(|| Status::unavailable("the node is starting"))?;
            Ok(broker.answer(decode(&inquiry)?).await)
        }
        .boxed()
    }

    fn link(&self, shard: GroupId, from: Incarnation, requests: Frames) -> Result<BoxStream<'static, Frame>, Status> {
        self.accept_link(shard, from, requests)
    }
}
