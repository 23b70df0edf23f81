//! Keeps each of the broker's links attached to its shard's leader, on this node or another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Node;
use crate::broker::{Broker, Link};
use crate::cluster::{Frame, Frames, Status, decode, encode};
use crate::ids::{Incarnation, NodeId, QueueId, ShardId};
use crate::queue::Notice;
use crate::shard::protocol::{Body, Call, Reply, Request};

const RETRY: Duration = Duration::from_millis(50);
/// How many requests, or lists of replies, share a frame at most.
const PER_FRAME: usize = 32;

/// Requests, and the newest queue that their sender knows. The leader must know it too, or it would take a queue
/// that is merely new for one that is deleted.
type Requests = (QueueId, Vec<Arc<Request>>);

fn may_name(request: &Request, new: impl Fn(QueueId) -> bool) -> bool {
    match &request.body {
        Body::Batch(batch) => {
            let appended = batch.appends.iter().flat_map(|append| &append.queues);
            batch
                .commands
                .iter()
                .map(|(queue, ..)| queue)
                .chain(appended)
                .any(|queue| new(queue.delays_of().map_or(*queue, |vhost| QueueId(vhost.0))))
        }
        Body::Call(call) => !matches!(call, Call::Sync(_)),
    }
}

impl Node {
    pub(super) async fn keep_links(self: Arc<Self>, broker: Arc<Broker>) {
        let (mut replanned, mut stays) = (self.shards.replanned.subscribe(), broker.stays());
        let (mut tasks, mut drivers, mut driven) = (JoinSet::new(), BTreeMap::new(), None);
        let mut second = tokio::time::interval(Duration::from_secs(1));
        second.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let (topology, incarnation) = (self.topology.current(), stays.borrow_and_update().incarnation);
            if driven.replace(incarnation) != Some(incarnation) {
                tasks.shutdown().await;
                drivers.clear();
            }
            for shard in topology.shards.keys().copied() {
                let drive = || tasks.spawn(self.clone().drive_link(shard, broker.link(shard), incarnation));
                drivers.entry(shard).or_insert_with(drive);
            }
            for (shard, driver) in drivers.extract_if(.., |shard, _| !topology.shards.contains_key(shard)) {
                driver.abort();
                self.cluster.forget_shard(shard);
                broker.abandon_link(shard);
            }
            tokio::select! {
                _ = replanned.changed() => {}
                _ = second.tick() => broker.check_links(),
                Some(_) = tasks.join_next() => {}
                _ = stays.changed() => {}
            }
        }
    }

    async fn drive_link(self: Arc<Self>, shard: ShardId, link: Arc<Link>, incarnation: Incarnation) {
        let mut leaders = self.cluster.leaders();
        loop {
            let leader = leaders.borrow_and_update().get(&shard).copied();
            let carry = async {
                match leader.map(|leader| leader.node) {
                    Some(node) if node == self.cluster.node => self.carry_locally(shard, &link, incarnation).await,
                    Some(node) => _ = self.carry_to(node, shard, &link, incarnation).await,
                    None => std::future::pending().await,
                }
                link.detach();
                sleep(RETRY).await;
            };
            tokio::select! {
                () = carry => {}
                _ = leaders.wait_for(|leaders| leaders.get(&shard).copied() != leader) => link.detach(),
            }
        }
    }

    async fn carry_locally(&self, shard: ShardId, link: &Arc<Link>, node: Incarnation) {
        let mut leading = self.shards.leading.subscribe();
        let Some(handle) = leading.borrow().get(&shard).cloned() else { return };
        let route = handle.clone();
        link.attach(node, |port| {
            handle.attach(node, port);
            Box::new(move |request| route.send(node, request))
        });
        _ = leading.wait_for(|leading| leading.get(&shard) != Some(&handle)).await;
    }

    async fn carry_to(
        &self,
        leader: NodeId,
        shard: ShardId,
        link: &Arc<Link>,
        node: Incarnation,
    ) -> Result<(), Status> {
        // Bounded by the publishers' credit, as the link's own list of unanswered requests is.
        let (sender, receiver) = mpsc::unbounded_channel();
        let topology = self.topology.clone();
        let requests = UnboundedReceiverStream::new(receiver).ready_chunks(PER_FRAME);
        let requests = requests.map(move |requests| encode(&(topology.current().newest_queue(), requests)));
        let mut frames = self.cluster.link(leader, shard, node, requests).await?;
        let mut port = None;
        link.attach(node, |given| {
            port = Some(given);
            Box::new(move |request| _ = sender.send(request))
        });
        while let (Some(port), Some(frame)) = (&mut port, frames.next().await) {
            decode::<Vec<Vec<Reply>>>(&frame)?.into_iter().for_each(port);
        }
        Ok(())
    }

    /// The replies end when this node ceases to lead, or the peer links again.
    pub(super) fn accept_link(
        &self,
        shard: ShardId,
        node: Incarnation,
        mut frames: Frames,
    ) -> Result<BoxStream<'static, Frame>, Status> {
        let handle = self.shards.leading.borrow().get(&shard).cloned();
        let handle = handle.ok_or_else(|| Status::unavailable("this node does not lead the shard"))?;
        // Bounded by the consumers' windows, and by the requests that were made.
        let (sender, receiver) = mpsc::unbounded_channel();
        let (accepted, topology, number) = (self.shards.accepted.clone(), self.topology.clone(), rand::random());
        {
            let mut accepted = accepted.lock();
            accepted.insert((shard, node), number);
            handle.attach(node, Box::new(move |replies| _ = sender.send(replies)));
        }
        let (mut leading, led) = (self.shards.leading.subscribe(), Some(handle.clone()));
        let deposed = async move { _ = leading.wait_for(|leading| leading.get(&shard) != led.as_ref()).await };
        tokio::spawn(async move {
            while let Some(frame) = frames.next().await {
                let (newest, requests): Requests =
                    decode(&frame).inspect_err(|error| tracing::warn!("{error}")).ok()?;
                let known = topology.current().newest_queue();
                if known < newest
                    && requests.iter().any(|request| may_name(request, |queue| known < queue && queue <= newest))
                {
                    topology.wait_until(|topology| topology.newest_queue() >= newest).await;
                }
                let accepted = accepted.lock();
                accepted.get(&(shard, node)).filter(|latest| **latest == number)?;
                requests.into_iter().for_each(|request| handle.send(node, request));
            }
            Some(())
        });
        let replies = UnboundedReceiverStream::new(receiver).map(|mut replies| {
            for reply in &mut replies {
                if let Reply::Notice(_, _, Notice::Deliver(delivery)) = reply {
                    delivery.trim();
                }
            }
            replies
        });
        Ok(replies.ready_chunks(PER_FRAME).map(|replies| encode(&replies)).take_until(deposed).boxed())
    }
}
