//! The methods of a channel, as operations of its session.

use super::codec::{Frame, METHOD, Method};
use super::connection::{Connection, Fault, decode};
use super::content::Content;
use crate::broker::{Alarm, Consume, Flags};
use crate::error::{Result, refusal, refuse};
use crate::frontend::line::Protocol;
use crate::queue::Outcome;

/// Why a channel takes no frames for now.
#[derive(Debug)]
pub enum Waiting {
    /// For the operation that this method began.
    Reply {
        method: (u16, u16),
        no_wait: bool,
    },
    /// For the end of an alarm.
    Alarm,
    /// For its session to close: at the client's wish, after an error, or with the connection.
    CloseOk,
    Close(Box<Fault>),
    Abandoned,
}

#[derive(Default)]
pub struct Channel {
    pub waiting: Option<Waiting>,
    /// We have sent `channel.close`, and drop everything until the client agrees.
    pub closed: bool,
    pub content: Option<Box<Content>>,
}

impl Connection {
    /// Returns false if the frame has to wait. It may take a publish's content off `rest` as well.
    #[inline]
    pub fn channel_frame(&mut self, frame: Frame<'_>, rest: &mut &[u8]) -> Result<bool, Fault> {
        let number = frame.channel;
        let outcome = match self.channels.get_mut(&number) {
            Some(Channel { waiting: Some(_), .. }) => return Ok(false),
            Some(Channel { closed: true, .. }) => return self.while_closed(frame).map(|()| true),
            Some(Channel { content: content @ Some(_), .. }) => {
                let content = content.take().expect("matched just now");
                self.more_content(content, frame)
            }
            _ if frame.kind != METHOD => {
                return Err(refusal!(UnexpectedFrame, "expected method frame, got non method frame instead").into());
            }
            None => return self.open_channel(number, decode(frame.payload)?).map(|()| true),
            Some(_) => {
                let method = decode(frame.payload)?;
                let outcome = match method {
                    Method::BasicPublish { immediate: true, .. } => Err(refusal!(NotImplemented, "immediate=true")),
                    _ if self.line.client.broker().alarm().is_some_and(|alarm| self.block(number, &method, alarm)) => {
                        return Ok(false);
                    }
                    Method::BasicPublish { exchange, routing_key, mandatory, .. } => {
                        match self.reach(number, &method, exchange, routing_key) {
                            Ok(true) => return Ok(false),
                            reached => {
                                reached.and_then(|_| self.publish(number, exchange, routing_key, mandatory, rest))
                            }
                        }
                    }
                    Method::BasicAck { delivery_tag, multiple } => {
                        self.line.client.session(number).settle(delivery_tag, multiple, Outcome::Ack)
                    }
                    _ => self.operate(number, method),
                };
                outcome.map_err(|error| Fault { error, method: method.id() })
            }
        };
        self.carry_out();
        if let Err(fault) = outcome {
            self.channel_fault(number, fault)?;
        }
        Ok(true)
    }

    /// Closes the channel, or passes on a fault that must close the connection.
    pub fn channel_fault(&mut self, number: u16, fault: Fault) -> Result<(), Fault> {
        let fatal = fault.error.code.is_fatal();
        self.channels.entry(number).or_default().waiting = None;
        if fatal {
            return Err(fault);
        }
        tracing::debug!("closing channel {number}: {:?}", fault.error.to_string());
        self.close_channel(number, Waiting::Close(fault.into()));
        Ok(())
    }

    pub fn close_channel(&mut self, number: u16, then: Waiting) {
        let channel = self.channels.entry(number).or_default();
        channel.waiting = Some(then);
        if let Some(content) = channel.content.take() {
            self.line.uploads.finish(content.size());
        }
        self.line.client.session(number).close();
    }

    fn open_channel(&mut self, number: u16, method: Method<'_>) -> Result<(), Fault> {
        let Method::ChannelOpen { .. } = method else {
            return Err(Fault { error: refusal!(ChannelError, "expected 'channel.open'"), method: method.id() });
        };
        let (open, max) = (self.channels.len(), self.terms.channel_max);
        if open >= max.into() {
            let text = format!("number of channels opened ({open}) has reached the negotiated channel_max ({max})");
            return Err(refusal!(NotAllowed, "{text}").into());
        }
        let waiting = Some(Waiting::Reply { method: method.id(), no_wait: false });
        self.channels.insert(number, Channel { waiting, ..Channel::default() });
        self.line.client.session(number).open();
        self.carry_out();
        Ok(())
    }

    fn while_closed(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        match (frame.kind == METHOD).then(|| decode(frame.payload)).transpose()? {
            Some(Method::ChannelCloseOk) => _ = self.channels.remove(&frame.channel),
            Some(Method::ChannelClose { .. }) => self.send(frame.channel, Method::ChannelCloseOk),
            Some(method @ Method::ChannelOpen { .. }) => {
                return Err(Fault { error: refusal!(ChannelError, "second 'channel.open' seen"), method: method.id() });
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns whether a publish has to wait for the queue of its address to be made.
    #[inline]
    fn reach(&mut self, number: u16, method: &Method<'_>, exchange: &[u8], key: &[u8]) -> Result<bool> {
        let waits = key.first() == Some(&b'$') && self.line.client.session(number).reach(exchange, key)?;
        if waits {
            self.channels.entry(number).or_default().waiting =
                Some(Waiting::Reply { method: method.id(), no_wait: true });
        }
        Ok(waits)
    }

    /// Returns whether the method has to wait for the end of the alarm.
    #[cold]
    fn block(&mut self, number: u16, method: &Method<'_>, alarm: Alarm) -> bool {
        match method {
            Method::BasicPublish { .. } => {}
            Method::BasicAck { .. }
            | Method::BasicNack { .. }
            | Method::BasicReject { .. }
            | Method::ChannelClose { .. } => return false,
            _ if alarm == Alarm::LowDisk => return false,
            _ => {}
        }
        self.channels.entry(number).or_default().waiting = Some(Waiting::Alarm);
        if matches!(method, Method::BasicPublish { .. }) {
            self.tell_blocked(alarm);
        }
        true
    }

    pub fn tell_blocked(&mut self, alarm: Alarm) {
        if !std::mem::replace(&mut self.blocked, true) && self.terms.hears_of_blocks {
            self.send(0, Method::ConnectionBlocked { reason: alarm.reason() });
        }
    }

    fn operate(&mut self, number: u16, method: Method<'_>) -> Result<()> {
        let (literal_qos, mut session) = (self.terms.literal_qos, self.line.client.session(number));
        let refusal = |requeue, outcome| if requeue { outcome } else { Outcome::Reject };
        let (no_wait, begun) = match method {
            Method::BasicReject { delivery_tag, requeue } => {
                return session.settle(delivery_tag, false, refusal(requeue, Outcome::Fail));
            }
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                return session.settle(delivery_tag, multiple, refusal(requeue, Outcome::Requeue));
            }
            Method::BasicRecover { requeue: false } | Method::BasicRecoverAsync { requeue: false } => {
                refuse!(NotImplemented, "requeue=false")
            }
            Method::BasicRecover { .. } => (false, session.recover()),
            Method::BasicRecoverAsync { .. } => (true, session.recover()),
            Method::BasicQos { prefetch_size: size @ 1.., .. } => refuse!(NotImplemented, "prefetch_size!=0 ({size})"),
            Method::BasicQos { prefetch_count, global, .. } if global || literal_qos => {
                (false, session.limit_all(prefetch_count))
            }
            Method::BasicQos { prefetch_count, .. } => (false, session.limit_each(prefetch_count)),
            Method::BasicConsume { queue, tag, no_ack, exclusive, no_wait, arguments, .. } => {
                (no_wait, session.consume(Consume { queue, tag, no_ack, exclusive, arguments }))
            }
            Method::BasicCancel { tag, no_wait } => (no_wait, session.cancel(tag)),
            Method::BasicGet { queue, no_ack, .. } => (false, session.get(queue, no_ack)),

            Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                (no_wait, session.find_exchange(exchange))
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => (
                no_wait,
                session.declare_exchange(
                    exchange,
                    kind,
                    Flags { durable, auto_delete, restricted: internal },
                    arguments,
                ),
            ),
            Method::ExchangeDelete { exchange, if_unused, no_wait, .. } => {
                (no_wait, session.delete_exchange(exchange, if_unused))
            }
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments, .. } => {
                (no_wait, session.bind_exchange(true, destination, source, routing_key, arguments))
            }
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments, .. } => {
                (no_wait, session.bind_exchange(false, destination, source, routing_key, arguments))
            }

            Method::QueueDeclare { queue, passive: true, no_wait, .. } => (no_wait, session.find_queue(queue)),
            Method::QueueDeclare { queue, durable, exclusive, auto_delete, no_wait, arguments, .. } => (
                no_wait,
                session.declare_queue(queue, Flags { durable, auto_delete, restricted: exclusive }, arguments),
            ),
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments, .. } => {
                (no_wait, session.bind_queue(true, queue, exchange, routing_key, arguments))
            }
            Method::QueueUnbind { queue, exchange, routing_key, arguments, .. } => {
                (false, session.bind_queue(false, queue, exchange, routing_key, arguments))
            }
            Method::QueuePurge { queue, no_wait, .. } => (no_wait, session.purge_queue(queue)),
            Method::QueueDelete { queue, if_unused, if_empty, no_wait, .. } => {
                (no_wait, session.delete_queue(queue, if_unused, if_empty))
            }

            Method::ConfirmSelect { no_wait } => (no_wait, session.select_confirms()),
            Method::TxSelect => (false, session.select_transactions()),
            Method::TxCommit => (false, session.commit()),
            Method::TxRollback => (false, session.rollback()),
            other => return self.manage(number, other),
        };
        begun?;
        self.channels.entry(number).or_default().waiting = Some(Waiting::Reply { method: method.id(), no_wait });
        Ok(())
    }

    /// The methods that concern the channel itself.
    fn manage(&mut self, number: u16, method: Method<'_>) -> Result<()> {
        match method {
            Method::ChannelClose { .. } => self.close_channel(number, Waiting::CloseOk),
            Method::ChannelFlow { active: true } => self.send(number, Method::ChannelFlowOk { active: true }),
            Method::ChannelFlow { active: false } => refuse!(NotImplemented, "active=false"),
            Method::AccessRequest { .. } => self.send(number, Method::AccessRequestOk { ticket: 1 }),
            Method::ChannelOpen { .. } => refuse!(ChannelError, "second 'channel.open' seen"),
            _ => refuse!(CommandInvalid, "unimplemented method"),
        }
        Ok(())
    }
}
