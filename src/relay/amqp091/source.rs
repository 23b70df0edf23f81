//! Consumes one queue.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use lapin::protocol::basic::gen_properties;

use super::connection::{Connection, explain, fields, lost, short};
use super::pipe::Valve;
use crate::message::{ChunkBuilder, Message, Properties};
use crate::relay::{Arrival, Break, Numbers, SETTLE_PATIENCE, Settlement, Source, Subscription, in_time, too_large};

/// Lapin's thread wakes a waiting consumer for each message, which costs more than reading it. So one whose prefetch
/// lets a batch gather looks again after this long, before it waits.
const LINGER: Duration = Duration::from_millis(1);

pub struct Consumer {
    connection: Connection,
    deliveries: lapin::Consumer,
    delivered: u64,
    /// A buffer to encode them in.
    properties: Vec<u8>,
    max_message_bytes: usize,
    max_arrival_bytes: usize,
    lingers: bool,
    is_cancelled: bool,
    /// How many were ready when it began.
    pub backlog: u32,
}

/// While nothing has arrived the valve is open, since the next message may be of any size.
struct Waiting<'a>(&'a Valve);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.limit(0);
    }
}

impl Consumer {
    pub async fn open(mut connection: Connection, subscription: &Subscription) -> Result<Self> {
        let Subscription { exchange, keys, queue, presence, arguments, tag, prefetch, .. } = subscription;
        if let Some(exchange) = exchange {
            connection.declare_exchange(exchange).await?;
        }
        let queue = connection.declare_queue(queue, presence).await?;
        let (channel, name) = (&connection.channel, || queue.name().clone());
        if let Some(exchange) = exchange {
            for key in keys {
                let (exchange, key) = (short(&exchange.name)?, short(key)?);
                connection
                    .call(channel.queue_bind(name(), exchange, key, Default::default(), Default::default()))
                    .await?;
            }
        }
        connection.call(channel.basic_qos(*prefetch, Default::default())).await?;
        connection.valve.0.limit(0);
        connection.valve.0.expect(subscription.max_arrival_bytes);
        let consume = channel.basic_consume(name(), short(tag)?, Default::default(), fields(arguments)?);
        Ok(Self {
            deliveries: connection.call(consume).await?,
            connection,
            delivered: 0,
            properties: Vec::new(),
            max_message_bytes: subscription.max_message_bytes,
            max_arrival_bytes: subscription.max_arrival_bytes,
            lingers: *prefetch >= 1000,
            is_cancelled: false,
            backlog: queue.message_count(),
        })
    }

    /// Returns what has to be told in place of a message.
    fn store(&mut self, delivery: Option<lapin::Result<Delivery>>, chunk: &mut ChunkBuilder) -> Result<Option<Break>> {
        let Delivery { delivery_tag, exchange, routing_key, properties, data, .. } = match delivery {
            Some(delivery) => delivery.map_err(explain)?,
            None if self.is_cancelled => return Ok(Some(Break::End)),
            None => bail!("the broker cancelled the consumer"),
        };
        // A settlement names a message by its number.
        self.delivered += 1;
        ensure!(delivery_tag == self.delivered, "the broker's delivery tags do not count up from 1");
        if data.len() > self.max_message_bytes {
            return Ok(Some(too_large(data.len(), self.max_message_bytes)));
        }
        self.properties.clear();
        let encoded = gen_properties(&properties)(std::mem::take(&mut self.properties).into());
        self.properties = encoded.map_err(|why| anyhow!("cannot encode properties: {why}"))?.into_inner().0;
        if let Err(why) = Properties::parse(&self.properties) {
            return Ok(Some(Break::Unfit(format!("its properties are malformed: {why}"))));
        }
        let (exchange, routing_key) = (exchange.as_str().as_bytes(), routing_key.as_str().as_bytes());
        chunk.push(&Message { exchange, routing_key, properties: &self.properties, body: &data });
        Ok(None)
    }
}

impl Source for Consumer {
    async fn receive(&mut self) -> Result<Arrival> {
        let mut next = self.deliveries.next().now_or_never();
        if next.is_none() && self.lingers {
            tokio::time::sleep(LINGER).await;
            next = self.deliveries.next().now_or_never();
        }
        if next.is_none() {
            let waiting = Waiting(&self.connection.valve.0);
            waiting.0.open();
            next = Some(tokio::select! {
                delivery = self.deliveries.next() => delivery,
                () = waiting.0.abandoned() => return Err(lost()),
            });
        }
        let mut arrival = Arrival::default();
        while let Some(delivery) = next {
            arrival.then = self.store(delivery, &mut arrival.messages)?;
            next = arrival.has_room().then(|| self.deliveries.next().now_or_never()).flatten();
        }
        self.connection.valve.0.limit(arrival.messages.size());
        self.connection.valve.0.expect(self.max_arrival_bytes);
        Ok(arrival)
    }

    async fn settle(&mut self, numbers: Numbers, settlement: Settlement) -> Result<()> {
        let (channel, multiple) = (&self.connection.channel, settlement == Settlement::Accept { is_oldest: true });
        let settle = |tag| async move {
            match settlement {
                Settlement::Accept { .. } => channel.basic_ack(tag, BasicAckOptions { multiple }).await,
                Settlement::Reject => channel.basic_reject(tag, BasicRejectOptions { requeue: false }).await,
            }
        };
        let tags = if multiple { numbers.end } else { numbers.start + 1 }..=numbers.end;
        let settled = self.connection.call(try_join_all(tags.map(settle))).await;
        // Why the channel has closed comes behind the last delivery.
        let mut rest = std::iter::from_fn(|| self.deliveries.next().now_or_never().flatten());
        settled.map(drop).map_err(|error| rest.find_map(Result::err).map_or(error, explain))
    }

    fn cancel(&mut self) {
        let (channel, tag) = (self.connection.channel.clone(), self.deliveries.tag());
        tokio::spawn(async move { channel.basic_cancel(tag, Default::default()).await });
        self.is_cancelled = true;
    }

    async fn close(mut self) -> Result<()> {
        // The answer comes behind whatever is still being delivered.
        self.connection.valve.0.open();
        let discard = async {
            while self.deliveries.next().await.is_some_and(|delivery| delivery.is_ok()) {
                self.connection.valve.0.expect(self.max_arrival_bytes);
            }
            std::future::pending().await
        };
        let closed = tokio::select! {
            closed = in_time(SETTLE_PATIENCE, self.connection.channel.close(200, "done".into())) => closed,
            never = discard => never,
        };
        self.connection.close().await;
        closed?.map_err(explain).context("cannot close the channel")
    }
}
