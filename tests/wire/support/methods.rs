//! Short ways to write methods: `declare("orders").durable().exclusive()`.

use leveret::frontend::amqp091::codec::Method::{self, *};
use leveret::message::Table;

pub const CLOSE_CHANNEL: Method = ChannelClose { code: 200, text: "bye", class: 0, method: 0 };
pub const CLOSE_CONNECTION: Method = ConnectionClose { code: 200, text: "bye", class: 0, method: 0 };
pub const OPEN_CHANNEL: Method = ChannelOpen { reserved: "" };

/// Defines constructors that leave the listed fields at their defaults.
macro_rules! constructors {
    ($($name:ident($($given:ident: $type:ty),*) = $variant:ident($($default:ident),*);)+) => {$(
        pub fn $name<'a>($($given: $type),*) -> Method<'a> {
            $variant { $($given,)* $($default: Default::default()),* }
        }
    )+};
}

constructors! {
    declare(queue: &'a str) = QueueDeclare(reserved, passive, durable, exclusive, auto_delete, no_wait, arguments);
    delete(queue: &'a str) = QueueDelete(reserved, if_unused, if_empty, no_wait);
    purge(queue: &'a str) = QueuePurge(reserved, no_wait);
    bind(queue: &'a str, exchange: &'a str, routing_key: &'a str) = QueueBind(reserved, no_wait, arguments);
    unbind(queue: &'a str, exchange: &'a str, routing_key: &'a str) = QueueUnbind(reserved, arguments);
    declare_exchange(exchange: &'a str, kind: &'a str) =
        ExchangeDeclare(reserved, passive, durable, auto_delete, internal, no_wait, arguments);
    delete_exchange(exchange: &'a str) = ExchangeDelete(reserved, if_unused, no_wait);
    bind_exchange(destination: &'a str, source: &'a str) = ExchangeBind(reserved, routing_key, no_wait, arguments);
    unbind_exchange(destination: &'a str, source: &'a str) = ExchangeUnbind(reserved, routing_key, no_wait, arguments);
    qos(prefetch_count: u16) = BasicQos(prefetch_size, global);
    consume(queue: &'a str, tag: &'a str) = BasicConsume(reserved, no_local, no_ack, exclusive, no_wait, arguments);
    cancel(tag: &'a str) = BasicCancel(no_wait);
    get(queue: &'a str) = BasicGet(reserved, no_ack);
    ack(delivery_tag: u64) = BasicAck(multiple);
    nack(delivery_tag: u64) = BasicNack(multiple, requeue);
    reject(delivery_tag: u64) = BasicReject(requeue);
    confirm_select() = ConfirmSelect(no_wait);
}

pub fn publish<'a>(exchange: &'a str, routing_key: &'a str) -> Method<'a> {
    let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
    BasicPublish { reserved: 0, exchange, routing_key, mandatory: false, immediate: false }
}

macro_rules! options {
    ($($flag:ident: $($variant:ident)|+;)+) => {
        /// Each method sets the flag of its name.
        pub trait Options<'a> {
            $(fn $flag(self) -> Self;)+
            fn arguments(self, table: &'a Table) -> Self;
        }

        impl<'a> Options<'a> for Method<'a> {
            $(fn $flag(mut self) -> Self {
                match &mut self {
                    $($variant { $flag, .. })|+ => *$flag = true,
                    other => panic!("{other:?} has no such flag"),
                }
                self
            })+

            fn arguments(mut self, table: &'a Table) -> Self {
                match &mut self {
                    QueueDeclare { arguments, .. }
                    | QueueBind { arguments, .. }
                    | QueueUnbind { arguments, .. }
                    | ExchangeDeclare { arguments, .. }
                    | BasicConsume { arguments, .. } => *arguments = table.view(),
                    other => panic!("{other:?} has no arguments"),
                }
                self
            }
        }
    };
}

options! {
    passive: QueueDeclare | ExchangeDeclare;
    durable: QueueDeclare | ExchangeDeclare;
    auto_delete: QueueDeclare | ExchangeDeclare;
    exclusive: QueueDeclare | BasicConsume;
    internal: ExchangeDeclare;
    if_unused: QueueDelete | ExchangeDelete;
    if_empty: QueueDelete;
    global: BasicQos;
    no_ack: BasicConsume | BasicGet;
    mandatory: BasicPublish;
    immediate: BasicPublish;
    multiple: BasicAck | BasicNack;
    requeue: BasicNack | BasicReject;
    no_wait: QueueDeclare | QueueDelete | QueuePurge | QueueBind | ExchangeDeclare | ExchangeDelete | ExchangeBind
        | ExchangeUnbind | BasicConsume | BasicCancel | ConfirmSelect;
}
