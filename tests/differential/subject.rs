//! One broker under test: it takes steps, and notes all that a client sees of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::differences::{comparable_error, declares_quorum};
use crate::encoding::{describe_message, encode_properties, encode_table};
use crate::step::*;
use crate::support::*;

/// What was seen since the last step began.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct View {
    pub replies: Vec<String>,
    /// By channel.
    pub deliveries: BTreeMap<u16, Vec<String>>,
    /// The ready messages and the consumers of each queue that exists.
    pub queues: BTreeMap<Name, (u32, u32)>,
}

impl View {
    pub fn lines(&self) -> Vec<String> {
        let deliveries =
            self.deliveries.iter().flat_map(|(on, all)| all.iter().map(move |one| format!("on {on}: {one}")));
        let queues = format!("ready and consumers: {:?}", self.queues);
        self.replies.iter().cloned().chain(deliveries).chain([queues]).collect()
    }
}

#[derive(Default)]
struct Channel {
    unacknowledged: Vec<u64>,
    /// Settled in a transaction that is still open.
    uncommitted: Vec<u64>,
    /// The queue and `no_ack`, while there is a consumer.
    consumer: Option<(Name, bool)>,
    /// By publish; true for an ack.
    confirms: Vec<Option<bool>>,
}

pub struct Subject<'a> {
    endpoint: &'a Endpoint,
    wire: Wire,
    channels: BTreeMap<u16, Channel>,
    short_ttl: u64,
    published: usize,
    quorum_queues: BTreeSet<Name>,
    exchanges: BTreeSet<Name>,
    policies: BTreeSet<String>,
    pub view: View,
}

impl<'a> Subject<'a> {
    pub fn connect(endpoint: &'a Endpoint, short_ttl: u64) -> Self {
        let (wire, channels) = (endpoint.wire(), BTreeMap::from([(OBSERVER, Channel::default())]));
        let (published, quorum_queues, exchanges, policies, view) = Default::default();
        Self { endpoint, wire, channels, short_ttl, published, quorum_queues, exchanges, policies, view }
    }

    /// Leaves the vhost empty for the next sequence.
    pub fn clean_up(mut self) {
        self.wire.on(0).send(CLOSE_CONNECTION);
        while self.wire.receive().is_some_and(|received| received.channel != 0) {}
        let mut wire = self.endpoint.wire();
        self.view.queues.keys().for_each(|queue| _ = wire.call(delete(queue)));
        self.exchanges.iter().for_each(|exchange| _ = wire.call(delete_exchange(exchange)));
        self.policies.iter().for_each(|path| _ = self.endpoint.http("DELETE", path));
        wire.close();
    }

    pub fn take(&mut self, step: &Step) {
        (self.view.replies, self.view.deliveries) = Default::default();
        let (mut fields, on) = (step.fields.clone(), step.channel);
        fields.values_mut().filter(|value| **value == SHORT).for_each(|value| *value = self.short_ttl.into());
        let table = encode_table(&fields);
        let (reserved, passive, no_wait, durable, arguments) = (0, false, false, true, table.view());
        let channel = self.open(on);
        let method = match step.action {
            Action::DeclareQueue { queue, auto_delete } => {
                self.view.queues.entry(queue).or_default();
                self.quorum_queues.extend(declares_quorum(step).then_some(queue));
                QueueDeclare { reserved, queue, passive, durable, exclusive: false, auto_delete, no_wait, arguments }
            }
            Action::DeleteQueue { queue, if_unused, if_empty } => {
                QueueDelete { reserved, queue, if_unused, if_empty, no_wait }
            }
            Action::Purge(queue) => purge(queue),
            Action::DeclareExchange { exchange, kind, auto_delete, internal } => {
                self.exchanges.insert(exchange);
                ExchangeDeclare {
                    reserved,
                    exchange,
                    kind,
                    passive,
                    durable,
                    auto_delete,
                    internal,
                    no_wait,
                    arguments,
                }
            }
            Action::DeleteExchange { exchange, if_unused } => ExchangeDelete { reserved, exchange, if_unused, no_wait },
            Action::Bind { bound, source, to, key: routing_key } => match (to, bound) {
                (Destination::Queue(queue), true) => bind(queue, source, routing_key).arguments(&table),
                (Destination::Queue(queue), false) => unbind(queue, source, routing_key).arguments(&table),
                (Destination::Exchange(destination), true) => {
                    ExchangeBind { reserved, destination, source, routing_key, no_wait, arguments }
                }
                (Destination::Exchange(destination), false) => {
                    ExchangeUnbind { reserved, destination, source, routing_key, no_wait, arguments }
                }
            },
            Action::SetPolicy { collection, name, pattern, apply_to, priority } => {
                let path = self.endpoint.path_of(collection, name);
                let body =
                    json!({"pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": fields});
                let (status, answer) = self.endpoint.put(&path, &body);
                self.policies.insert(path);
                return self.view.replies.push(format!("{status} {answer}"));
            }
            Action::DeletePolicy { collection, name } => {
                let (status, _) = self.endpoint.http("DELETE", &self.endpoint.path_of(collection, name));
                return self.view.replies.push(status.to_string());
            }
            Action::Publish(publish) => return self.publish(on, publish, &table),
            Action::Get { queue, no_ack } => {
                self.get(on, queue, no_ack);
                return;
            }
            Action::Drain(queue) => return (0..1000).take_while(|_| self.get(on, queue, true)).for_each(drop),
            Action::Consume { .. } if channel.consumer.is_some() => return,
            Action::Consume { queue, prefetch, global, no_ack, exclusive } => {
                channel.consumer = Some((queue, no_ack));
                self.wire.send(BasicQos { prefetch_size: 0, prefetch_count: prefetch, global });
                BasicConsume { reserved, queue, tag: "tag", no_local: false, no_ack, exclusive, no_wait, arguments }
            }
            Action::Cancel => cancel("tag"),
            Action::Settle { .. } if channel.unacknowledged.is_empty() => return,
            Action::Settle { which, multiple, outcome } => {
                let last = which % channel.unacknowledged.len();
                let first = if multiple && !matches!(outcome, Outcome::Reject { .. }) { 0 } else { last };
                let delivery_tag = channel.unacknowledged[last];
                channel.uncommitted.extend(channel.unacknowledged.drain(first..=last));
                match outcome {
                    Outcome::Ack => BasicAck { delivery_tag, multiple },
                    Outcome::Nack { requeue } => BasicNack { delivery_tag, multiple, requeue },
                    Outcome::Reject { requeue } => BasicReject { delivery_tag, requeue },
                }
            }
            Action::Recover => {
                channel.unacknowledged.clear();
                BasicRecover { requeue: true }
            }
            Action::Commit => {
                channel.uncommitted.clear();
                // RabbitMQ takes no other method before it has answered.
                self.wire.send(TxCommit);
                return self.read_until(on, |_, method| method == TxCommitOk);
            }
            Action::Rollback => {
                channel.unacknowledged.append(&mut channel.uncommitted);
                channel.unacknowledged.sort_unstable();
                TxRollback
            }
            Action::CloseChannel => {
                self.wire.send(CLOSE_CHANNEL);
                return self.read_until(on, |_, _| false);
            }
        };
        self.wire.send(method);
        self.sync(on);
    }

    pub fn held(&self) -> BTreeMap<u16, usize> {
        self.channels.iter().map(|(on, channel)| (*on, channel.unacknowledged.len())).collect()
    }

    /// Counts the messages of every queue, and takes in the deliveries that have come.
    pub fn observe(&mut self) {
        for queue in Vec::from_iter(std::mem::take(&mut self.view.queues).into_keys()) {
            self.open(OBSERVER);
            self.wire.send(declare(queue).passive());
            self.read_until(OBSERVER, |subject, method| {
                let QueueDeclareOk { messages, consumers, .. } = method else { return false };
                // RabbitMQ's quorum queues count channels that hold a message as consumers, and standbys not at all.
                let own =
                    subject.channels.values().filter(|channel| channel.consumer.is_some_and(|(of, _)| of == queue));
                let consumers = if subject.quorum_queues.contains(queue) {
                    consumers.min(own.take(1).count() as u32)
                } else {
                    consumers
                };
                subject.view.queues.insert(queue, (messages, consumers)).is_none()
            });
        }
    }

    /// Switches to a channel, which is opened if need be.
    fn open(&mut self, on: u16) -> &mut Channel {
        self.wire.on(on);
        self.channels.entry(on).or_insert_with(|| {
            self.wire.send(OPEN_CHANNEL);
            match on {
                PUBLISHER => _ = self.wire.send(confirm_select()),
                TRANSACTIONS => _ = self.wire.send(TxSelect),
                _ => {}
            }
            Channel::default()
        })
    }

    fn publish(&mut self, on: u16, mut message: Publish, headers: &leveret::message::Table) {
        message.expiration = message.expiration.map(|ms| if ms == SHORT { self.short_ttl } else { ms });
        let (method, properties) = (publish(message.exchange, message.key), encode_properties(&message, headers));
        let (method, mut frames) = (if message.mandatory { method.mandatory() } else { method }, Vec::new());
        for _ in 0..message.count {
            self.published += 1;
            let body = format!("m{:03}{}", self.published, "_".repeat(message.padding));
            frames.extend([method_frame(on, method), header_frame(on, &properties, body.len())]);
            frames.push(frame(leveret::frontend::amqp091::codec::BODY, on, body.as_bytes()));
        }
        self.wire.write(&frames.concat());
        if on != PUBLISHER {
            return self.sync(on);
        }
        self.open(on).confirms.extend(vec![None; message.count]);
        self.read_until(on, |subject, _| !subject.channels[&on].confirms.contains(&None));
        if let Some(Channel { confirms, .. }) = self.channels.get(&on) {
            self.view.replies.push(format!("confirms {:?}", &confirms[confirms.len() - message.count..]));
        }
    }

    /// Returns whether there was a message.
    fn get(&mut self, on: u16, queue: Name, no_ack: bool) -> bool {
        let mut found = None;
        self.wire.send(BasicGet { reserved: 0, queue, no_ack });
        self.read_until(on, |_, method| {
            if let BasicGetOk { delivery_tag, .. } = method {
                found = Some(delivery_tag);
            }
            matches!(method, BasicGetOk { .. } | BasicGetEmpty { .. })
        });
        self.channels.entry(on).and_modify(|channel| channel.unacknowledged.extend(found.filter(|_| !no_ack)));
        found.is_some()
    }

    /// Waits until the channel has handled all that it was sent. No step sends `channel.flow`.
    fn sync(&mut self, on: u16) {
        self.wire.send(ChannelFlow { active: true });
        self.read_until(on, |_, method| matches!(method, ChannelFlowOk { .. }));
    }

    /// Reads until `done` is true of a method on this channel, or until the channel is closed.
    fn read_until(&mut self, on: u16, mut done: impl FnMut(&mut Self, Method) -> bool) {
        loop {
            let received = self.wire.receive().expect("the broker hung up");
            self.note(&received);
            if !self.channels.contains_key(&on) || received.channel == on && done(self, received.method()) {
                return;
            }
        }
    }

    fn note(&mut self, received: &Received) {
        let (on, method) = (received.channel, received.method());
        let channel = self.channels.get_mut(&on).unwrap_or_else(|| panic!("unexpected {received:?}"));
        let reply = match method {
            BasicDeliver { delivery_tag, .. } => {
                channel.unacknowledged.extend((!matches!(channel.consumer, Some((_, true)))).then_some(delivery_tag));
                return self.view.deliveries.entry(on).or_default().push(describe_message(received));
            }
            BasicCancel { .. } | BasicCancelOk { .. } => {
                channel.consumer = None;
                return self.view.deliveries.entry(on).or_default().push(method.name().into());
            }
            BasicAck { delivery_tag, multiple } | BasicNack { delivery_tag, multiple, .. } => {
                let covered =
                    &mut channel.confirms[if multiple { 0 } else { delivery_tag as usize - 1 }..delivery_tag as usize];
                return covered.iter_mut().for_each(|each| _ = each.get_or_insert(matches!(method, BasicAck { .. })));
            }
            ChannelCloseOk => return drop(self.channels.remove(&on)),
            ChannelClose { code, text, .. } => {
                self.channels.remove(&on);
                self.wire.write(&method_frame(on, ChannelCloseOk));
                format!("{code} {}", comparable_error(text))
            }
            BasicGetOk { .. } | BasicReturn { .. } => describe_message(received),
            ChannelOpenOk { .. } | ChannelFlowOk { .. } | ConfirmSelectOk | TxSelectOk | BasicQosOk => return,
            QueueDeclareOk { messages, .. } => format!("declared, with {messages} messages"),
            other => format!("{other:?}"),
        };
        self.view.replies.extend((on != OBSERVER).then_some(reply));
    }
}
