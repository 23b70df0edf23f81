//! The broker's outputs, as frames.

use super::channel::Waiting;
use super::codec::{
    BODY, FRAME_END, FRAME_OVERHEAD, Frame, Long, METHOD, Method, frame_start, put_content, put_content_header,
};
use super::connection::{Connection, Fault};
use crate::broker::{Completion, Output};
use crate::error::Result;
use crate::frontend::line::Ending;
use crate::frontend::output::SPLICE_BYTES;
use crate::message::{Chunk, Message, Offsets, Properties};
use crate::queue::Delivery;

fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Connection {
    pub fn tell(&mut self, output: Output) {
        match output {
            Output::Deliver { session, consumer, first_tag, delivery } => {
                self.deliver(session, &consumer, first_tag, &delivery)
            }
            Output::Return(channel, chunk) => {
                for message @ Message { exchange, routing_key, .. } in chunk.all() {
                    self.send(channel, Method::BasicReturn { code: 312, text: "NO_ROUTE", exchange, routing_key });
                    self.send_content(channel, &message, &chunk);
                }
            }
            Output::Confirm { session, tag: delivery_tag, count, stored } => {
                let multiple = count > 1;
                let nack = Method::BasicNack { delivery_tag, multiple, requeue: false };
                self.send(session, if stored { Method::BasicAck { delivery_tag, multiple } } else { nack });
            }
            Output::Cancelled(channel, tag) if self.terms.hears_of_cancels => {
                self.send(channel, Method::BasicCancel { tag: &tag, no_wait: true });
            }
            Output::Cancelled(..) | Output::Drained(_) | Output::Retained(_) => {}
            Output::Completed(channel, result) => self.completed(channel, result),
            Output::Close(error) => self.line.fail(error),
            Output::LoginRenewed => self.send(0, Method::ConnectionUpdateSecretOk),
            Output::Blocked(alarm) => self.tell_blocked(alarm),
            Output::Unblocked => {
                for (number, channel) in &mut self.channels {
                    self.line
                        .woken
                        .extend(channel.waiting.take_if(|waiting| matches!(waiting, Waiting::Alarm)).map(|_| *number));
                }
                if self.line.client.broker().alarm().is_none()
                    && std::mem::take(&mut self.blocked)
                    && self.terms.hears_of_blocks
                {
                    self.send(0, Method::ConnectionUnblocked);
                }
            }
        }
    }

    fn deliver(&mut self, channel: u16, consumer: &str, first_tag: u64, delivery: &Delivery) {
        let (Delivery { chunk, indexes, redelivered, .. }, before) = (delivery, self.line.out.added());
        let mut offsets = Offsets::from(delivery.offset());
        for (delivery_tag, message) in (first_tag..).zip(chunk.messages(indexes.clone())) {
            let (tag, Message { exchange, routing_key, .. }) = (consumer.as_bytes(), message);
            self.send(
                channel,
                Method::BasicDeliver { tag, delivery_tag, redelivered: *redelivered, exchange, routing_key },
            );
            self.send_content(channel, &offsets.add_to(message), chunk);
        }
        self.line.delivered_bytes += self.line.out.added() - before;
    }

    /// `message` lies in `chunk`.
    #[inline]
    fn send_content(&mut self, channel: u16, message: &Message<'_>, chunk: &Chunk) {
        let (_, properties) = Properties::split(message.properties);
        if message.body.len() < SPLICE_BYTES {
            return put_content(self.line.out.tail(), channel, properties, message.body, self.terms.frame_max);
        }
        put_content_header(self.line.out.tail(), channel, properties, message.body.len());
        for piece in message.body.chunks(self.terms.frame_max - FRAME_OVERHEAD) {
            self.line.out.tail().extend_from_slice(&frame_start(BODY, channel, piece.len()));
            self.line.out.splice(chunk.bytes().slice_ref(piece));
            self.line.out.tail().push(FRAME_END);
        }
    }

    fn completed(&mut self, number: u16, result: Result<Completion>) {
        let Some(channel) = self.channels.get_mut(&number) else { return };
        self.line.woken.push(number);
        match (channel.waiting.take(), result) {
            (Some(Waiting::Reply { method, .. }), Err(error)) => {
                if let Err(fault) = self.channel_fault(number, Fault { error, method }) {
                    self.line.fail(fault);
                }
            }
            (Some(Waiting::Reply { method, no_wait: false }), Ok(completion)) => self.reply(number, method, completion),
            (Some(Waiting::Close(fault)), _) => {
                channel.closed = true;
                fault.put_close(self.line.out.tail(), number);
            }
            // A close-ok would promise that everything is stored.
            (Some(waiting @ (Waiting::CloseOk | Waiting::Abandoned)), Err(error)) => {
                self.channels.remove(&number);
                if matches!((waiting, &self.line.ending), (Waiting::CloseOk, _) | (_, Some(Ending::Asked))) {
                    self.line.fail(error);
                }
            }
            (Some(Waiting::CloseOk), _) => {
                self.channels.remove(&number);
                self.send(number, Method::ChannelCloseOk);
            }
            (Some(Waiting::Abandoned), _) => _ = self.channels.remove(&number),
            _ => {}
        }
    }

    fn reply(&mut self, channel: u16, method: (u16, u16), completion: Completion) {
        let reply = match (method, &completion) {
            (_, Completion::Queue(queue, status)) => {
                Method::QueueDeclareOk { queue, messages: count(status.ready), consumers: status.consumers }
            }
            ((50, 30), Completion::Messages(purged)) => Method::QueuePurgeOk { messages: count(*purged) },
            (_, Completion::Messages(deleted)) => Method::QueueDeleteOk { messages: count(*deleted) },
            ((60, 20), Completion::ConsumerTag(tag)) => Method::BasicConsumeOk { tag },
            (_, Completion::ConsumerTag(tag)) => Method::BasicCancelOk { tag },
            (_, Completion::Got(None)) => Method::BasicGetEmpty { reserved: "" },
            (_, &Completion::Got(Some((delivery_tag, ref delivery)))) => {
                let &Delivery { ref chunk, ref indexes, redelivered, remaining, .. } = delivery;
                for message @ Message { exchange, routing_key, .. } in chunk.messages(indexes.clone()) {
                    self.send(
                        channel,
                        Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, messages: remaining },
                    );
                    self.send_content(channel, &Offsets::from(delivery.offset()).add_to(message), chunk);
                }
                return;
            }
            ((20, 10), Completion::Done) => Method::ChannelOpenOk { reserved: Long::default() },
            ((40, 40), Completion::Done) => Method::ExchangeUnbindOk,
            // Every other reply without arguments has the number after its request's.
            ((class, id), Completion::Done) => {
                let ids = (u32::from(class) << 16 | u32::from(id + 1)).to_be_bytes();
                return Frame { kind: METHOD, channel, payload: &ids }.write(self.line.out.tail());
            }
        };
        self.send(channel, reply);
    }
}
