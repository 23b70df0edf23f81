//! Publishes with confirms.

use anyhow::{Error, Result, anyhow};
use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use lapin::options::BasicPublishOptions;
use lapin::protocol::basic::parse_properties;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation, Event};

use super::connection::{Connection, Exchange, Presence, explain, lost};
use crate::message::{Message, Properties};
use crate::relay::{Shipment, Target};

const BATCH_BYTES: usize = 2 << 20;
/// Lapin goes through all awaited confirms for each that arrives.
const BATCH_MESSAGES: usize = 2000;

/// What it leaves out is taken from each message.
#[derive(Clone, Default)]
pub struct Destination {
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    /// The routing key names a queue, which comes to be in this way.
    pub queue: Option<Presence>,
    /// A message that reaches no queue counts as refused.
    pub mandatory: bool,
}

impl Destination {
    pub fn queue(name: String, presence: Presence) -> Self {
        Self { exchange: Some(String::new()), routing_key: Some(name), queue: Some(presence), mandatory: true }
    }
}

pub struct Publisher {
    connection: Connection,
    events: BoxStream<'static, Event>,
    destination: Destination,
    batch: Vec<Publish>,
    bytes: usize,
}

struct Publish {
    exchange: ShortString,
    routing_key: ShortString,
    properties: BasicProperties,
    body: Vec<u8>,
}

impl Publisher {
    pub async fn open(mut connection: Connection, destination: Destination) -> Result<Self> {
        match &destination {
            Destination { routing_key: Some(queue), queue: Some(presence), .. } => {
                connection.declare_queue(queue, presence).await?;
            }
            Destination { exchange: Some(name), .. } if !name.is_empty() => {
                connection.declare_exchange(&Exchange::existing(name.clone())).await?;
            }
            _ => {}
        }
        let events = connection.inner.events_listener().boxed();
        connection.call(connection.channel.confirm_select(Default::default())).await?;
        Ok(Self { connection, events, destination, batch: Vec::new(), bytes: 0 })
    }
}

async fn publish(channel: Channel, batch: Vec<Publish>, mandatory: bool) -> Result<Vec<usize>> {
    let (channel, options) = (&channel, BasicPublishOptions { mandatory, immediate: false });
    // Each is queued when it is first polled, which is in this order.
    let confirms = join_all(batch.iter().map(|Publish { exchange, routing_key, properties, body }| async move {
        channel.basic_publish(exchange.clone(), routing_key.clone(), options, body, properties.clone()).await?.await
    }));
    let confirms = confirms.await.into_iter().collect::<Result<Vec<_>, _>>().map_err(explain)?;
    // A return names no publish, and lapin hands it to whichever confirm comes next. So every message that looks like
    // a returned one counts as refused.
    let returned = HashSet::from_iter(confirms.iter().filter_map(|confirm| match confirm {
        Confirmation::Ack(Some(it)) | Confirmation::Nack(Some(it)) => Some((&it.routing_key, &it.data)),
        _ => None,
    }));
    let is_stored =
        |place: usize| confirms[place].is_ack() && !returned.contains(&(&batch[place].routing_key, &batch[place].body));
    Ok((0..batch.len()).filter(|place| !is_stored(*place)).collect())
}

impl Target for Publisher {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        let name = |fixed: &Option<String>, own| {
            let name = fixed.as_deref().or_else(|| str::from_utf8(own).ok());
            name.and_then(|name| ShortString::try_new(name).ok()).ok_or("its routing key is not UTF-8")
        };
        let properties = parse_properties(Properties::split(message.properties).1);
        self.batch.push(Publish {
            exchange: name(&self.destination.exchange, message.exchange)?,
            routing_key: name(&self.destination.routing_key, message.routing_key)?,
            properties: properties.map_err(|_| "one of its properties is not UTF-8")?.1,
            body: message.body.into(),
        });
        self.bytes += message.stored_size();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.batch.len() >= BATCH_MESSAGES
    }

    fn ship(&mut self) -> Shipment {
        let (valve, batch) = (self.connection.valve.0.clone(), std::mem::take(&mut self.batch));
        // All of it may be returned.
        valve.expect(std::mem::take(&mut self.bytes));
        let published = publish(self.connection.channel.clone(), batch, self.destination.mandatory);
        Box::pin(async move {
            tokio::select! {
                refused = published => refused,
                () = valve.abandoned() => Err(lost()),
            }
        })
    }

    async fn failure(&mut self) -> Error {
        loop {
            match self.events.next().await {
                // Nothing is under way, so any cause may be tried again.
                Some(Event::Error(error)) => return anyhow!("{}", explain(error)),
                Some(_) => {}
                None => return lost(),
            }
        }
    }

    async fn close(self) {
        self.connection.close().await;
    }
}
