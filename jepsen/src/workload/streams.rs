//! Publishers on every node fill streams. Readers start wherever they like, and the members of a group come and go.
//! At the end each stream is read whole, and its group is left to finish.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use lapin::Consumer;
use lapin::types::AMQPValue;
use tokio::time::Instant;

use super::client::{Client, Clients, patiently, receive};
use super::messages::{self, Route, SILENCE};
use crate::history::{Action, Op, Outcome, Reader};

pub const STREAMS: [&str; 3] = ["stream-1", "stream-2", "stream-3"];
/// A reader starts up to this far before where the last one stopped, so that they can disagree.
const OVERLAP: u64 = 100;

pub async fn set_up(client: &Client<'_>) -> Result<()> {
    for stream in STREAMS {
        client.declare(stream, &[("x-queue-type", AMQPValue::LongString("stream".into()))]).await?;
    }
    Ok(())
}

pub async fn run(clients: &Clients<'_>) {
    let route = || Route::to(clients.choose(&STREAMS));
    let follow = async |stream| {
        let reached = Cell::new(0u64);
        let alone = || Reader::From(reached.get().saturating_sub(clients.draw(0..OVERLAP)));
        tokio::join!(
            read(clients, stream, alone, |offset| reached.set(offset)),
            join_all([(); 2].map(|()| read(clients, stream, || Reader::Group, drop))),
        );
    };
    tokio::join!(
        clients.on_every_node(async |client| messages::publish(clients, client, 240, route).await),
        join_all(STREAMS.map(follow)),
    );
}

/// Reads on one node after another. Each session ends with a message that it has not acknowledged.
async fn read(clients: &Clients<'_>, stream: &'static str, reader: impl Fn() -> Reader, reached: impl Fn(u64)) {
    let session = async |client: &mut Client<'_>| {
        let mut reading = Reading::begin(client, stream, reader()).await?;
        let end = Instant::now() + clients.draw_millis(500..15_000);
        while Instant::now() < end {
            reading.take(true).await?.into_iter().for_each(|(offset, _)| reached(offset));
        }
        reading.take(false).await.map(drop)
    };
    clients.repeat(|| clients.any_node(), session).await;
}

pub async fn finish(clients: &Clients<'_>) {
    let finish =
        async |stream| messages::drain_with(clients, stream, async |client| read_whole(client, stream).await).await;
    join_all(STREAMS.map(finish)).await;
}

/// A last message marks the end. What the group does not get before a long silence, it has skipped.
async fn read_whole(client: &Client<'_>, stream: &'static str) -> Result<()> {
    messages::send(client, Route::to(stream)).await?.await?;
    let own = |op: &Op| match op.action {
        Action::Publish { id, .. } if op.process == client.process => Some(id),
        _ => None,
    };
    let last = client.history.ops().iter().rev().find_map(own);
    let (mut reading, mut left) = (Reading::begin(client, stream, Reader::From(0)).await?, HashSet::new());
    loop {
        let Some((offset, id)) = reading.take(true).await? else { continue };
        client.begin(Action::Deliver { queue: stream, id, redelivered: false }).complete(Outcome::Ok);
        left.insert(offset);
        if id == last {
            break;
        }
    }
    for op in client.history.ops().iter() {
        if let Action::Read { stream: read, reader: Reader::Group, offset, acknowledged: true, .. } = op.action
            && read == stream
        {
            left.remove(&offset);
        }
    }
    let (mut reading, mut heard) = (Reading::begin(client, stream, Reader::Group).await?, Instant::now());
    while !left.is_empty() && heard.elapsed() < SILENCE {
        if let Some((offset, _)) = reading.take(true).await? {
            left.remove(&offset);
            heard = Instant::now();
        }
    }
    Ok(())
}

struct Reading<'a> {
    client: &'a Client<'a>,
    stream: &'static str,
    reader: Reader,
    consumer: Consumer,
}

impl<'a> Reading<'a> {
    async fn begin(client: &'a Client<'a>, stream: &'static str, reader: Reader) -> Result<Self> {
        let argument = match reader {
            Reader::From(offset) => ("x-stream-offset", AMQPValue::LongLongInt(offset.try_into()?)),
            Reader::Group => ("x-consumer-group", AMQPValue::LongString("group".into())),
        };
        Ok(Self { client, stream, reader, consumer: client.consume_with(stream, false, &[argument]).await? })
    }

    /// Records the next message, if one comes soon, and returns its offset and its id.
    async fn take(&mut self, acknowledged: bool) -> Result<Option<(u64, Option<u64>)>> {
        let Some(delivery) = receive(&mut self.consumer, Duration::from_millis(500)).await? else { return Ok(None) };
        let header = delivery.properties.headers().as_ref().and_then(|all| all.inner().get("x-stream-offset"));
        let offset = header.and_then(AMQPValue::as_long_long_int).context("a delivery has no offset")?.try_into()?;
        let (stream, reader, id) = (self.stream, self.reader, messages::id_of(&delivery.data));
        let action = Action::Read { stream, reader, offset, id, redelivered: delivery.redelivered, acknowledged };
        self.client.begin(action).complete(Outcome::Ok);
        if acknowledged {
            patiently(delivery.ack(Default::default())).await?;
        }
        Ok(Some((offset, id)))
    }
}
