//! Publishes numbered messages, each only once, and records where and when they come out.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lapin::Consumer;
use lapin::types::FieldTable;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::{Client, Clients, is_routed, patiently, receive};
use crate::history::{Action, History, Micros, Outcome};

/// The most unconfirmed messages of one publisher.
const WINDOW: usize = 200;
/// A message is missing once a queue that answers has been silent for this long. No delay comes near it.
pub const SILENCE: Duration = Duration::from_secs(15);
const DRAIN_PATIENCE: Duration = Duration::from_secs(120);

pub struct Route {
    pub entrance: &'static str,
    pub destination: &'static str,
    pub delay: Micros,
    pub headers: FieldTable,
}

impl Route {
    pub fn to(queue: &'static str) -> Self {
        Self { entrance: queue, destination: queue, delay: 0, headers: FieldTable::default() }
    }
}

/// Follows from the id, so that any damage shows. A few are large enough for RocksDB's blob files.
fn body(id: u64) -> Vec<u8> {
    // Some go to blob files, and some to segments.
    let large = [(499, 40_000), (37, 4096)].into_iter().find(|(every, _)| id.is_multiple_of(*every));
    id.to_be_bytes().repeat(large.map_or(1 + id as usize % 64, |(_, words)| words))
}

pub fn id_of(received: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*received.first_chunk()?)).filter(|&id| body(id) == received)
}

/// Returns the wait for the confirm.
pub async fn send<'a>(client: &Client<'a>, route: Route) -> Result<impl Future<Output = Result<()>> + use<'a>> {
    let id = client.history.next_id();
    let pending = client.begin(Action::Publish { queue: route.destination, id, delay: route.delay });
    let confirm = client.send("", route.entrance, &body(id), route.headers).await?;
    Ok(async move {
        let routed = is_routed(confirm).await;
        pending.complete(if let Ok(false) = routed { Outcome::Fail("returned".into()) } else { Outcome::of(&routed) });
        routed.map(drop)
    })
}

/// Publishes in small bursts, about this many milliseconds apart, without waiting for the confirms in between.
pub async fn publish(clients: &Clients<'_>, client: &Client<'_>, gap: u64, route: impl Fn() -> Route) -> Result<()> {
    let (mut unconfirmed, mut next) = (FuturesUnordered::new(), Instant::now());
    loop {
        tokio::select! {
            biased;
            Some(confirmed) = unconfirmed.next() => confirmed?,
            () = sleep_until(next), if unconfirmed.len() < WINDOW => {
                for _ in 0..clients.draw(1..6) {
                    unconfirmed.push(send(client, route()).await?);
                }
                next = Instant::now() + clients.draw_millis(0..2 * gap);
            }
        }
    }
}

/// Consumes on one node after another. Each session ends with messages that it has not acknowledged.
pub async fn consume(clients: &Clients<'_>, queue: &'static str) {
    let session = async |client: &mut Client<'_>| {
        let (mut consumer, end) = (subscribe(client, queue).await?, Instant::now() + clients.draw_millis(500..15_000));
        while Instant::now() < end {
            take(client, queue, &mut consumer).await?;
        }
        if let Some(delivery) = receive(&mut consumer, Duration::from_millis(100)).await? {
            record(client, queue, &delivery);
        }
        Ok(())
    };
    clients.repeat(|| clients.any_node(), session).await;
}

/// Consumes until every confirmed message has come, or the queue is empty and stays so.
pub async fn drain(clients: &Clients<'_>, queue: &'static str) {
    drain_with(clients, queue, async |client| drain_through(client, queue).await).await;
}

/// Tries on one node after another.
pub async fn drain_with(clients: &Clients<'_>, queue: &'static str, read: impl AsyncFn(&Client<'_>) -> Result<()>) {
    let pending = clients.history.begin(Default::default(), Action::Drain { queue });
    let mut outcome = Err(anyhow!("no answer"));
    let attempts = async {
        while outcome.is_err() {
            outcome = async { read(&clients.connect(clients.any_node()).await?).await }.await;
            sleep(Duration::from_millis(200)).await;
        }
    };
    _ = timeout(DRAIN_PATIENCE, attempts).await;
    pending.complete(Outcome::of(&outcome));
}

async fn drain_through(client: &Client<'_>, queue: &'static str) -> Result<()> {
    let (mut consumer, mut heard) = (subscribe(client, queue).await?, Instant::now());
    loop {
        if take(client, queue, &mut consumer).await? {
            heard = Instant::now();
        } else if has_everything(client.history, queue) {
            return Ok(());
        } else if heard.elapsed() > SILENCE {
            let status = client.declare(queue, &[]).await?;
            let ready = status.message_count();
            ensure!(status.consumer_count() == 1, "an earlier consumer is still there");
            ensure!(ready == 0, "{ready} messages are ready, but are not delivered");
            if !take(client, queue, &mut consumer).await? {
                return Ok(());
            }
        }
    }
}

fn has_everything(history: &History, wanted: &str) -> bool {
    let mut delivered = HashSet::new();
    history.ops().iter().rev().all(|op| match op.action {
        Action::Deliver { id, .. } => delivered.insert(id) | true,
        Action::Publish { queue, id, .. } if queue == wanted && op.is_ok() => delivered.contains(&Some(id)),
        _ => true,
    })
}

async fn subscribe(client: &Client<'_>, queue: &'static str) -> Result<Consumer> {
    let pending = client.begin(Action::Subscribe { queue });
    let consumer = client.consume(queue, false).await;
    pending.complete(Outcome::of(&consumer));
    consumer
}

/// Records and acknowledges the next message, if one comes soon.
async fn take(client: &Client<'_>, queue: &'static str, consumer: &mut Consumer) -> Result<bool> {
    let Some(delivery) = receive(consumer, Duration::from_millis(500)).await? else { return Ok(false) };
    record(client, queue, &delivery);
    patiently(delivery.ack(Default::default())).await?;
    Ok(true)
}

fn record(client: &Client<'_>, queue: &'static str, delivery: &lapin::message::Delivery) {
    let action = Action::Deliver { queue, id: id_of(&delivery.data), redelivered: delivery.redelivered };
    client.begin(action).complete(Outcome::Ok);
}
