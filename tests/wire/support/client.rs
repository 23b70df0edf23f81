//! lapin, a client that shares no code with the broker, behind blocking calls that have a deadline.

use std::sync::LazyLock;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ExchangeKind};
use tokio::runtime::Runtime;

use super::PATIENCE;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
pub fn run<T>(calls: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, calls).await }).expect("the broker did not answer")
}

/// Waits for a call to lapin, which must succeed.
#[track_caller]
pub fn done<T>(call: impl Future<Output = lapin::Result<T>>) -> T {
    run(call).unwrap()
}

pub fn fields<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

pub fn string(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn headers<const N: usize>(entries: [(&str, AMQPValue); N]) -> BasicProperties {
    BasicProperties::default().with_headers(fields(entries))
}

pub fn text(delivery: &Delivery) -> String {
    String::from_utf8_lossy(&delivery.data).into()
}

pub struct Client {
    connection: Connection,
    pub channel: Channel,
}

impl Client {
    pub(super) fn connect(url: &str) -> Self {
        let connection = done(Connection::connect(url, ConnectionProperties::default()));
        let channel = done(connection.create_channel());
        done(channel.confirm_select(ConfirmSelectOptions::default()));
        Self { connection, channel }
    }

    pub fn close(self) {
        done(self.connection.close(200, "bye".into()));
    }

    /// Declares a durable queue.
    pub fn queue(&self, queue: &str) -> &Self {
        self.queue_with(queue, QueueDeclareOptions::durable(), fields([]))
    }

    pub fn queue_with(&self, queue: &str, options: QueueDeclareOptions, arguments: FieldTable) -> &Self {
        done(self.channel.queue_declare(queue.into(), options, arguments));
        self
    }

    /// Declares a durable exchange.
    pub fn exchange(&self, exchange: &str, kind: &str) -> &Self {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        done(self.channel.exchange_declare(exchange.into(), ExchangeKind::Custom(kind.into()), options, fields([])));
        self
    }

    /// Declares a durable queue, and binds it.
    pub fn bind(&self, queue: &str, exchange: &str, key: &str) -> &Self {
        self.bind_with(queue, exchange, key, fields([]))
    }

    pub fn bind_with(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) -> &Self {
        self.queue(queue);
        done(self.channel.queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), arguments));
        self
    }

    pub fn unbind(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        done(self.channel.queue_unbind(queue.into(), exchange.into(), key.into(), arguments));
    }

    pub fn bind_exchange(&self, destination: &str, source: &str, key: &str) -> &Self {
        let options = ExchangeBindOptions::default();
        done(self.channel.exchange_bind(destination.into(), source.into(), key.into(), options, fields([])));
        self
    }

    /// Publishes a persistent message, and waits for its confirm.
    pub fn publish(&self, exchange: &str, key: &str, body: impl AsRef<[u8]>) -> &Self {
        self.publish_with(exchange, key, body, BasicProperties::default().with_delivery_mode(2))
    }

    pub fn publish_with(&self, exchange: &str, key: &str, body: impl AsRef<[u8]>, with: BasicProperties) -> &Self {
        let options = BasicPublishOptions::default();
        let confirm = done(self.channel.basic_publish(exchange.into(), key.into(), options, body.as_ref(), with));
        assert_eq!(done(confirm), Confirmation::Ack(None));
        self
    }

    /// Removes the first message of a queue.
    pub fn get(&self, queue: &str) -> Option<Delivery> {
        done(self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true })).map(|message| message.delivery)
    }

    /// Empties a queue, and returns the bodies.
    pub fn drain(&self, queue: &str) -> Vec<String> {
        std::iter::from_fn(|| self.get(queue)).map(|delivery| text(&delivery)).collect()
    }

    pub fn consume(&self, queue: &str) -> Consumer {
        self.consume_with(queue, BasicConsumeOptions::default(), fields([]))
    }

    pub fn consume_with(&self, queue: &str, options: BasicConsumeOptions, arguments: FieldTable) -> Consumer {
        Consumer(done(self.channel.basic_consume(queue.into(), "".into(), options, arguments)))
    }
}

pub struct Consumer(lapin::Consumer);

impl Consumer {
    /// `None` once the broker has cancelled the consumer.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Delivery> {
        done(async { self.0.next().await.transpose() })
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Delivery {
        self.receive().expect("the consumer was cancelled")
    }

    /// The bodies of the next deliveries, which stay unacknowledged.
    pub fn take(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| text(&self.delivery())).collect()
    }
}
