//! Publishes dead letters, and delayed messages that are due, from a spool that this node leads.

mod round;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::Broker;
use super::link::Waiter;
use crate::ids::ShardId;
use crate::shard::Spool;
use crate::shard::protocol::{Answer, Append, Batch, Body};
use round::Round;

const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

impl Broker {
    pub fn forward(self: &Arc<Self>, spool: Spool) {
        tokio::spawn(self.clone().keep_forwarding(spool));
    }

    async fn keep_forwarding(self: Arc<Self>, mut spool: Spool) {
        let (mut held, mut storing) = (Vec::new(), FuturesUnordered::new());
        // Only another topology can have a place for what is held.
        let (mut held_by, mut pause, mut retry) = (None, MIN_PAUSE, Instant::now());
        loop {
            let mut delivered = Vec::new();
            tokio::select! {
                1.. = spool.deliveries.recv_many(&mut delivered, usize::MAX) => {}
                Some(forwarded) = storing.next() => {
                    spool.report(forwarded);
                    continue;
                }
                () = sleep_until(retry), if !held.is_empty() => pause = (pause * 2).min(MAX_PAUSE),
                else => return,
            }
            if spool.deliveries.is_closed() {
                return;
            }
            retry = Instant::now() + pause;
            // Low disk does not stop it, since a message that moves on takes no more room.
            if !self.check_lease() {
                held_by = None;
                held.extend(delivered);
                continue;
            }
            let topology = self.topology.current();
            let changed = held_by.as_ref().is_none_or(|earlier| !Arc::ptr_eq(earlier, &topology));
            let mut round = Round::new(&topology, spool.source, spool.vhost);
            let again = if changed { std::mem::take(&mut held) } else { Vec::new() };
            again.into_iter().chain(delivered).for_each(|delivery| round.route(&delivery, &mut held));
            let (batches, groups) = round.finish();
            let stored: Vec<_> =
                batches.into_iter().map(|(shard, appends)| (shard, self.store(shard, appends).shared())).collect();
            for (shards, forwarded) in groups {
                let awaited = stored.iter().filter(|(shard, _)| shards.contains(shard)).map(|(_, done)| done.clone());
                storing.push(futures_util::future::join_all(awaited).map(|_| forwarded));
            }
            held_by = (!held.is_empty()).then_some(topology);
            pause = if held.is_empty() { MIN_PAUSE } else { pause };
        }
    }

    /// Sends at once, and then again for as long as the shard cannot be reached and the queues exist.
    fn store(self: &Arc<Self>, shard: ShardId, mut appends: Vec<Append>) -> impl Future<Output = ()> + use<> {
        let (topology, link) = (self.topology.clone(), self.link(shard));
        let send = move |appends: &[Append]| {
            let (sender, receiver) = oneshot::channel();
            link.send(None, Body::Batch(Batch { appends: appends.to_vec(), ..Batch::default() }), Waiter::Task(sender));
            receiver
        };
        let mut answer = send(&appends);
        async move {
            while answer.await != Ok(Answer::Done) {
                sleep(MAX_PAUSE).await;
                let topology = topology.current();
                appends.retain(|append| append.queues.iter().any(|queue| topology.queues.contains_key(queue)));
                if appends.is_empty() {
                    return;
                }
                answer = send(&appends);
            }
        }
    }
}
