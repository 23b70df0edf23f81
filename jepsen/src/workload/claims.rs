//! Clients on every node compete for exclusive queues, an exclusive consumer and a single active consumer.
//!
//! Each message carries the time at which it was sent. Whoever receives it held the claim between then and now.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use lapin::Consumer;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::AMQPValue;
use tokio::time::{Instant, sleep};

use super::client::{Client, Clients, patiently, receive};
use crate::history::{Action, Micros, Outcome};

/// Several, so that a node that is cut off is likely to hold one.
const EXCLUSIVE_QUEUES: [&str; 5] = ["exclusive-1", "exclusive-2", "exclusive-3", "exclusive-4", "exclusive-5"];
const EXCLUSIVE_CONSUMER: &str = "exclusive-consumer";
const SINGLE_ACTIVE: &str = "single-active-consumer";

const ACCESS_REFUSED: u16 = 403;
const RESOURCE_LOCKED: u16 = 405;
const PACE: Duration = Duration::from_millis(300);

pub async fn set_up(client: &Client<'_>) -> Result<()> {
    client.declare(EXCLUSIVE_CONSUMER, &[]).await?;
    client.declare(SINGLE_ACTIVE, &[("x-single-active-consumer", AMQPValue::Boolean(true))]).await.map(drop)
}

pub async fn run(clients: &Clients<'_>) {
    // Often long enough to be still holding on when a fault has given the claim to another.
    let tenure = || Instant::now() + clients.draw_millis(200..15_000);
    tokio::join!(
        clients.on_every_node(async |client| feed(client).await),
        join_all(
            EXCLUSIVE_QUEUES
                .map(|queue| clients.on_every_node(async move |client| own_queue(client, queue, tenure).await))
        ),
        clients.on_every_node(async |client| consume_exclusively(client, tenure).await),
        clients.on_every_node(async |client| {
            follow(client, SINGLE_ACTIVE, client.consume(SINGLE_ACTIVE, false).await?, tenure()).await
        }),
    );
}

async fn feed(client: &Client<'_>) -> Result<()> {
    loop {
        for queue in [EXCLUSIVE_CONSUMER, SINGLE_ACTIVE] {
            stamp(client, queue).await?;
        }
        sleep(PACE).await;
    }
}

async fn own_queue(client: &mut Client<'_>, queue: &'static str, tenure: impl Fn() -> Instant) -> Result<()> {
    let declare = async |client: &Client<'_>| {
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        patiently(client.channel.queue_declare(queue.into(), options, Default::default())).await
    };
    acquire(client, queue, RESOURCE_LOCKED, declare).await?;
    let end = tenure();
    while Instant::now() < end {
        stamp(client, queue).await?;
        let get = client.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true });
        if let Some(message) = patiently(get).await? {
            record(client, queue, sent_at(&message.data)?);
        }
        sleep(PACE).await;
    }
    Ok(())
}

async fn consume_exclusively(client: &mut Client<'_>, tenure: impl Fn() -> Instant) -> Result<()> {
    let consume = async |client: &Client<'_>| client.consume(EXCLUSIVE_CONSUMER, true).await;
    let consumer = acquire(client, EXCLUSIVE_CONSUMER, ACCESS_REFUSED, consume).await?;
    follow(client, EXCLUSIVE_CONSUMER, consumer, tenure()).await
}

/// Tries for as long as the answer is this refusal.
async fn acquire<T>(
    client: &mut Client<'_>,
    claim: &'static str,
    refusal: u16,
    attempt: impl AsyncFn(&Client<'_>) -> Result<T>,
) -> Result<T> {
    loop {
        let start = client.history.now();
        let answer = attempt(client).await;
        if let Some(acquired) = client.unless_refused(refusal, answer).await? {
            record(client, claim, start);
            return Ok(acquired);
        }
        sleep(PACE).await;
    }
}

async fn follow(client: &Client<'_>, claim: &'static str, mut consumer: Consumer, end: Instant) -> Result<()> {
    while Instant::now() < end {
        if let Some(delivery) = receive(&mut consumer, PACE).await? {
            record(client, claim, sent_at(&delivery.data)?);
            patiently(delivery.ack(Default::default())).await?;
        }
    }
    Ok(())
}

async fn stamp(client: &Client<'_>, queue: &str) -> Result<bool> {
    client.publish("", queue, &client.history.now().to_be_bytes()).await
}

fn sent_at(body: &[u8]) -> Result<Micros> {
    Ok(Micros::from_be_bytes(body.try_into().context("a damaged message")?))
}

fn record(client: &Client<'_>, claim: &'static str, since: Micros) {
    client.history.record(since, client.process, Action::Hold { claim }, Outcome::Ok);
}
