//! Clients on every node race to declare, bind, unbind and delete one queue, and publish to see what is in force.

use anyhow::Result;
use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::FieldTable;
use tokio::time::sleep;

use super::client::{Client, Clients, patiently};
use crate::history::{Action, Outcome, SECOND, Step};

const EXCHANGE: &str = "topology";
const NOT_FOUND: u16 = 404;
const CHANGES: [Step; 6] = [Step::Declare, Step::Declare, Step::Bind, Step::Bind, Step::Unbind, Step::Delete];
const PUBLISHES: [Step; 2] = [Step::PublishToQueue, Step::PublishToBinding];

pub async fn set_up(client: &Client<'_>) -> Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    patiently(client.channel.exchange_declare(EXCHANGE.into(), ExchangeKind::Direct, options, Default::default())).await
}

/// Publishers are apart from the rest, so that they go on while a change waits for a silent node.
pub async fn run(clients: &Clients<'_>) {
    tokio::join!(
        clients.on_every_node(async |client| take_steps(clients, client, &CHANGES, 800).await),
        clients.on_every_node(async |client| take_steps(clients, client, &PUBLISHES, 300).await),
    );
}

async fn take_steps(clients: &Clients<'_>, client: &mut Client<'_>, steps: &[Step], longest_gap: u64) -> Result<()> {
    loop {
        // A change with an unknown outcome excuses much on its queue, so the clients move on to a new one now and
        // then. They look back at the last, where a change that took long has its effect.
        let newest = clients.history.now() / (8 * SECOND);
        let (key, step) = (newest.saturating_sub(clients.draw(0..3) / 2), clients.choose(steps));
        let pending = client.begin(Action::Topology { key, step });
        let answer = take(client, &format!("topology-{key}"), step).await;
        let answer = if step == Step::Bind { client.unless_refused(NOT_FOUND, answer).await } else { answer.map(Some) };
        pending.complete(match answer {
            Ok(None) => Outcome::Fail("not found".into()),
            Ok(Some(false)) => Outcome::Fail("returned".into()),
            _ => Outcome::of(&answer),
        });
        answer?;
        sleep(clients.draw_millis(0..longest_gap)).await;
    }
}

/// False for a publish that is returned.
async fn take(client: &Client<'_>, queue: &str, step: Step) -> Result<bool> {
    let (channel, none) = (&client.channel, FieldTable::default());
    let (name, exchange, key) = (queue.into(), EXCHANGE.into(), queue.into());
    match step {
        Step::PublishToQueue => return client.publish("", queue, b"").await,
        Step::PublishToBinding => return client.publish(EXCHANGE, queue, b"").await,
        Step::Declare => _ = client.declare(queue, &[]).await?,
        Step::Delete => _ = patiently(channel.queue_delete(name, Default::default())).await?,
        Step::Bind => patiently(channel.queue_bind(name, exchange, key, Default::default(), none)).await?,
        Step::Unbind => patiently(channel.queue_unbind(name, exchange, key, none)).await?,
    }
    Ok(true)
}
