//! Messages that wait: for an `x-delay`, or down a ladder of two TTLs and a rejection, each of which dead-letters.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use lapin::types::AMQPValue;

use super::client::{Client, Clients, patiently, receive, table};
use super::messages::{self, Route};

const DELAYED: &str = "delayed";
const LADDER_END: &str = "ladder-end";
pub const DESTINATIONS: [&str; 2] = [DELAYED, LADDER_END];

const REJECTED: &str = "ladder-3";
/// Each queue, its TTL in milliseconds, and where its dead letters go.
const LADDER: [(&str, Option<u32>, &str); 3] =
    [("ladder-1", Some(500), "ladder-2"), ("ladder-2", Some(1000), REJECTED), (REJECTED, None, LADDER_END)];

pub async fn set_up(client: &Client<'_>) -> Result<()> {
    let text = |text: &str| AMQPValue::LongString(text.into());
    for (queue, ttl, next) in LADDER {
        let mut arguments = vec![("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(next))];
        arguments.extend(ttl.map(|ttl| ("x-message-ttl", AMQPValue::LongLongInt(ttl.into()))));
        client.declare(queue, &arguments).await?;
    }
    for queue in DESTINATIONS {
        client.declare(queue, &[]).await?;
    }
    Ok(())
}

pub async fn run(clients: &Clients<'_>) {
    let route = || match clients.choose(&DESTINATIONS) {
        DELAYED => {
            let millis = clients.draw(100..4000);
            let headers = table(&[("x-delay", AMQPValue::LongLongInt(millis as i64))]);
            Route { delay: millis * 1000, headers, ..Route::to(DELAYED) }
        }
        _ => {
            let millis: u32 = LADDER.iter().filter_map(|(_, ttl, _)| *ttl).sum();
            Route { entrance: LADDER[0].0, delay: u64::from(millis) * 1000, ..Route::to(LADDER_END) }
        }
    };
    tokio::join!(
        clients.on_every_node(async |client| messages::publish(clients, client, 500, route).await),
        join_all(DESTINATIONS.map(|queue| messages::consume(clients, queue))),
        reject(clients),
    );
}

pub async fn finish(clients: &Clients<'_>) {
    tokio::select! {
        _ = join_all(DESTINATIONS.map(|queue| messages::drain(clients, queue))) => {}
        () = reject(clients) => {}
    }
}

async fn reject(clients: &Clients<'_>) {
    let session = async |client: &mut Client<'_>| {
        let mut consumer = client.consume(REJECTED, false).await?;
        while let Some(delivery) = receive(&mut consumer, Duration::from_secs(10)).await? {
            patiently(delivery.reject(Default::default())).await?;
        }
        Ok(())
    };
    clients.repeat(|| clients.any_node(), session).await;
}
