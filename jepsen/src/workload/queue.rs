//! Publishers on every node fill durable queues. Some are consumed all along; the others keep their backlog to the
//! end, when their length and their order show exactly what was stored.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::client::{Client, Clients};
use super::messages::{self, Route};
use crate::history::{Action, Outcome};

pub const QUEUES: [&str; 6] = ["live-1", "live-2", "live-3", "backlog-1", "backlog-2", "backlog-3"];
const LIVE: usize = 3;

pub async fn set_up(client: &Client<'_>) -> Result<()> {
    for queue in QUEUES {
        client.declare(queue, &[]).await?;
    }
    Ok(())
}

pub async fn run(clients: &Clients<'_>) {
    let route = || Route::to(clients.choose(&QUEUES));
    tokio::join!(
        clients.on_every_node(async |client| messages::publish(clients, client, 120, route).await),
        join_all(QUEUES[..LIVE].iter().map(|queue| messages::consume(clients, queue))),
    );
}

pub async fn finish(clients: &Clients<'_>) {
    let read = async |(place, queue)| {
        for _ in 0..if place < LIVE { 0 } else { 5 } {
            match count(clients, queue).await {
                Ok(()) => break,
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        messages::drain(clients, queue).await;
    };
    join_all(QUEUES.into_iter().enumerate().map(read)).await;
}

/// A last message follows the count, so that a reader who has it has all that were counted.
async fn count(clients: &Clients<'_>, queue: &'static str) -> Result<()> {
    let client = clients.connect(clients.any_node()).await?;
    let messages = client.declare(queue, &[]).await?.message_count();
    messages::send(&client, Route::to(queue)).await?.await?;
    client.begin(Action::Count { queue, messages }).complete(Outcome::Ok);
    Ok(())
}
