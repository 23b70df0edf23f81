//! Publishes dead letters, and delayed messages that are due, from a spool that this node leads.

mod flights;
mod held;
mod round;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::Broker;
use crate::ids::ShardId;
use crate::shard::protocol::{Answer, Append, Batch, Body};
use crate::shard::{Spool, Spooled};
use flights::Flights;
use held::Held;
use round::Round;

const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

impl Broker {
    pub fn forward(self: &Arc<Self>, spool: Spool) {
        tokio::spawn(self.clone().keep_forwarding(spool));
    }

    async fn keep_forwarding(self: Arc<Self>, mut spool: Spool) {
        let (mut flights, mut held, mut storing) = (Flights::default(), Held::default(), FuturesUnordered::new());
        let (mut delivered, mut pause, mut retry) = (Vec::new(), MIN_PAUSE, Instant::now());
        loop {
            let (late_at, polls) = (flights.late_at(), held.lacks_routes() || !delivered.is_empty());
            tokio::select! {
                _ = spool.deliveries.recv_many(&mut delivered, usize::MAX) => {}
                Some((round, shard)) = storing.next() => {
                    for (owed, forwarded) in flights.stored(round, shard) {
                        forwarded.ids.first().into_iter().for_each(|first| held.owe(&owed, first.start));
                        spool.report(forwarded);
                    }
                }
                () = sleep_until(late_at.unwrap_or(retry)), if late_at.is_some() => spool.report(flights.give_up_waiting()),
                () = sleep_until(retry), if polls => pause = (pause * 2).min(MAX_PAUSE),
            }
            if spool.deliveries.is_closed() {
                return;
            }
            pause = if polls { pause } else { MIN_PAUSE };
            retry = Instant::now() + pause;
            // Low disk does not stop it, since a message that moves on takes no more room.
            if !self.check_lease() {
                continue;
            }
            let topology = self.topology.current();
            let mut round = Round::new(&topology, spool.source, spool.vhost);
            held.reconsider(&topology, &flights, |exchange, key| round.would_hold(exchange, key));
            // What was held goes before anything later, and only once its fate is not in the air.
            if held.may_go() {
                delivered.clear();
                if let Some(from) = held.take_rewind(flights.late_at().is_none()) {
                    spool.rewind(from, flights.ids()).await;
                }
                continue;
            }
            for spooled in delivered.drain(..) {
                if let Spooled::Messages(delivery, served) = spooled {
                    round.route(&delivery, &served, &flights, &mut held);
                }
            }
            let (batches, groups) = round.finish();
            let number = flights.begin(groups, |done| spool.report(done));
            for (shard, appends) in batches {
                storing.push(self.store(shard, appends).map(move |()| (number, shard)));
            }
        }
    }

    /// Sends at once, and then again for as long as the shard cannot be reached and the queues exist.
    fn store(self: &Arc<Self>, shard: ShardId, mut appends: Vec<Append>) -> impl Future<Output = ()> + use<> {
        let (topology, link) = (self.topology.clone(), self.link(shard));
        let send =
            move |appends: &[Append]| link.ask(Body::Batch(Batch { appends: appends.to_vec(), ..Batch::default() }));
        let mut answer = send(&appends);
        async move {
            while answer.await != Answer::Done {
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
