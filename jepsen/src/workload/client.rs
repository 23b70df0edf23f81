//! Connections through lapin, a client library that shares no code with the broker. Every wait has a deadline.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Consumer, ErrorKind, PublisherConfirm};
use rand::prelude::*;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, NodeId};
use crate::history::{Action, History, Outcome, Pending, Process};

/// Longer than any one fault, so that a client is still there when its paused node wakes up.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Clients<'a> {
    pub cluster: &'a Cluster<'a>,
    pub history: &'a History,
    rng: RefCell<StdRng>,
}

/// A connection with a channel in confirm mode.
pub struct Client<'a> {
    pub process: Process,
    pub channel: Channel,
    pub history: &'a History,
    connection: Arc<Connection>,
}

/// lapin leaves a connection open when a call on it was abandoned, and its consumer would keep messages for ever.
impl Drop for Client<'_> {
    fn drop(&mut self) {
        let connection = self.connection.clone();
        tokio::spawn(async move { patiently(connection.close(200, "".into())).await });
    }
}

impl<'a> Clients<'a> {
    pub fn new(cluster: &'a Cluster<'a>, history: &'a History, seed: u64) -> Self {
        Self { cluster, history, rng: StdRng::seed_from_u64(!seed).into() }
    }

    pub fn draw(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().random_range(range)
    }

    pub fn draw_millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.draw(range))
    }

    pub fn choose<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.draw(0..choices.len() as u64) as usize]
    }

    pub fn any_node(&self) -> NodeId {
        self.choose(&self.cluster.members())
    }

    pub async fn connect(&self, node: NodeId) -> Result<Client<'a>> {
        let connection = patiently(Connection::connect(&self.cluster.amqp_url(node), Default::default())).await?;
        let (channel, connection) = (open_channel(&connection).await?, Arc::new(connection));
        Ok(Client { process: Process { id: self.history.next_id(), node }, channel, history: self.history, connection })
    }

    /// Runs one session after another, each on a new connection.
    pub async fn repeat(&self, node: impl Fn() -> NodeId, session: impl AsyncFn(&mut Client<'a>) -> Result<()>) {
        loop {
            if let Ok(mut client) = self.connect(node()).await
                && let outcome @ Err(_) = session(&mut client).await
            {
                self.history.record(self.history.now(), client.process, Action::Disconnect, Outcome::of(&outcome));
            }
            sleep(self.draw_millis(100..400)).await;
        }
    }

    /// Repeats the session on every node at once.
    pub async fn on_every_node(&self, session: impl AsyncFn(&mut Client<'a>) -> Result<()>) {
        let node = |place: usize| {
            let members = self.cluster.members();
            members[place % members.len()]
        };
        join_all((0..self.cluster.members().len()).map(|place| self.repeat(move || node(place), &session))).await;
    }
}

impl<'a> Client<'a> {
    pub fn begin(&self, action: Action) -> Pending<'a> {
        self.history.begin(self.process, action)
    }

    /// Turns a refusal with this reply code into `None`, and replaces the channel that it closed.
    pub async fn unless_refused<T>(&mut self, code: u16, result: Result<T>) -> Result<Option<T>> {
        match result.as_ref().err().and_then(|error| error.downcast_ref::<lapin::Error>()).map(lapin::Error::kind) {
            Some(ErrorKind::ProtocolError(refusal)) if refusal.get_id() == code => {
                self.channel = open_channel(&self.connection).await?;
                Ok(None)
            }
            _ => result.map(Some),
        }
    }

    /// Declares a durable queue.
    pub async fn declare(&self, queue: &str, arguments: &[(&str, AMQPValue)]) -> Result<lapin::Queue> {
        let declare = self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), table(arguments));
        patiently(declare).await
    }

    /// Sends a persistent, mandatory message.
    pub async fn send(&self, exchange: &str, key: &str, body: &[u8], headers: FieldTable) -> Result<PublisherConfirm> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(headers);
        patiently(self.channel.basic_publish(exchange.into(), key.into(), options, body, properties)).await
    }

    /// Returns whether the message was routed.
    pub async fn publish(&self, exchange: &str, key: &str, body: &[u8]) -> Result<bool> {
        is_routed(self.send(exchange, key, body, FieldTable::default()).await?).await
    }

    pub async fn consume(&self, queue: &str, exclusive: bool) -> Result<Consumer> {
        self.consume_with(queue, exclusive, &[]).await
    }

    pub async fn consume_with(
        &self,
        queue: &str,
        exclusive: bool,
        arguments: &[(&str, AMQPValue)],
    ) -> Result<Consumer> {
        patiently(self.channel.basic_qos(100, Default::default())).await?;
        let options = BasicConsumeOptions { exclusive, ..Default::default() };
        patiently(self.channel.basic_consume(queue.into(), "".into(), options, table(arguments))).await
    }
}

async fn open_channel(connection: &Connection) -> Result<Channel> {
    let channel = patiently(connection.create_channel()).await?;
    patiently(channel.confirm_select(Default::default())).await?;
    Ok(channel)
}

pub async fn patiently<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    Ok(timeout(PATIENCE, call).await.map_err(|_| anyhow!("no answer"))??)
}

pub async fn is_routed(confirm: PublisherConfirm) -> Result<bool> {
    match patiently(confirm).await? {
        Confirmation::Ack(returned) => Ok(returned.is_none()),
        _ => bail!("nacked"),
    }
}

/// `None` when nothing comes in that time.
pub async fn receive(consumer: &mut Consumer, within: Duration) -> Result<Option<Delivery>> {
    let Ok(next) = timeout(within, consumer.next()).await else { return Ok(None) };
    Ok(Some(next.context("the consumer was cancelled")??))
}

pub fn table(fields: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    fields.iter().for_each(|(name, value)| _ = table.insert((*name).into(), value.clone()));
    table
}
