//! An open connection: it splits the input into packets, keeps their order, and winds down.

use std::time::Duration;

use mqtt_proto::v5::{Disconnect, DisconnectReasonCode as Reason};

use super::codec::{
    self, Ack, Dialect, Fault, MAX_CONTROL_BYTES, MAX_PROPERTY_BYTES, MAX_REMAINING_BYTES, PINGRESP, Packet,
};
use super::delivering::Outbound;
use super::publishing::Inbound;
use super::subscribing::Request;
use super::subscriptions::Subscriptions;
use crate::broker::{Broker, Client, Completion, Exchanges, Output, Resumed};
use crate::error::{Code, Result};
use crate::frontend::line::{Ending, Line, Protocol, Pulse};
use crate::ids::{Name, SessionId};

/// The most unacknowledged messages, in either direction.
pub const RECEIVE_MAXIMUM: u16 = 1024;
pub const MAX_ALIASES: u16 = 64;

/// Consumes from the session's own queue, changes subscriptions, and publishes at QoS 0.
pub const OWN: SessionId = 0;
/// Publishes at QoS 1 and 2. Each later one consumes from a shared subscription, or from a `$queue/` address.
pub const CONFIRMED: SessionId = 1;
/// MQTT has no channels, so all packets that have to wait are held as one's.
const IN_ORDER: u16 = 0;

pub fn max_packet(broker: &Broker) -> usize {
    (broker.settings.max_message_size.0 as usize + MAX_PROPERTY_BYTES + 1024).min(MAX_REMAINING_BYTES)
}

/// What CONNECT agreed.
pub struct Terms {
    pub client_id: Name,
    /// The unacknowledged messages, and the topic aliases, that the client takes.
    pub window: u16,
    pub aliases: u16,
}

/// What holds up the client's further publishes and subscriptions.
pub enum Waiting {
    Alarm,
    /// The queue of a `$queue/` topic is being made.
    Queue,
    Request(Box<Request>),
}

pub struct Connection {
    pub line: Line<Fault>,
    pub dialect: Dialect,
    pub terms: Terms,
    pub waiting: Option<Waiting>,
    pub inbound: Inbound,
    pub outbound: Outbound,
    pub subscriptions: Subscriptions,
    /// The length of a packet that has only partly arrived.
    uploading: usize,
    /// The bytes of such packets that are whole, and held. They keep their share of the node's memory meanwhile.
    held_uploads: usize,
    /// How many of [`OWN`] and [`CONFIRMED`] have yet to close, once they have been told to.
    closing: Option<u8>,
}

impl Protocol for Connection {
    type Fault = Fault;

    #[inline]
    fn line(&mut self) -> &mut Line<Fault> {
        &mut self.line
    }

    fn frame_length(start: &[u8]) -> usize {
        codec::measure(start).ok().flatten().map_or(start.len() + 1, |(_, length)| length)
    }

    fn frames<'a>(&mut self, mut input: &'a [u8]) -> Result<&'a [u8], Fault> {
        while self.line.ending.is_none()
            && let Some(packet) = self.split(&mut input)?
        {
            // Acknowledgements of deliveries, pings and DISCONNECT wait for nothing.
            let waits =
                matches!(packet[0] >> 4, 3 | 6 | 8 | 10) && (self.waiting.is_some() || self.line.holds(IN_ORDER));
            let uploaded = std::mem::take(&mut self.uploading);
            if waits || !self.handle(packet)? {
                self.line.hold(IN_ORDER, packet);
                self.held_uploads += uploaded;
            } else if uploaded > 0 {
                self.line.uploads.finish(uploaded);
            }
        }
        self.carry_out();
        Ok(if self.line.ending.is_none() { input } else { &[] })
    }

    fn resume(&mut self, held: &mut &[u8]) -> Result<bool, Fault> {
        let (packet, rest) = held.split_at(Self::frame_length(held));
        let handled = self.waiting.is_none() && self.handle(packet)?;
        self.carry_out();
        if handled {
            let uploaded = self.held_uploads.min(packet.len());
            self.line.uploads.finish(uploaded);
            (*held, self.held_uploads) = (rest, self.held_uploads - uploaded);
        }
        Ok(handled)
    }

    fn output(&mut self, output: Output) {
        self.take_output(output).unwrap_or_else(|fault| self.line.fail(fault));
    }

    fn carried_out(&mut self) {
        if self.line.ending.is_none() && !matches!(self.waiting, Some(Waiting::Request(_))) {
            self.pump();
            self.close_retired_feeds();
        }
    }

    fn wind_down(&mut self) {
        // A fault may have cut a turn short.
        self.carry_out();
        // The client id must be free for the next connection, however long the alarm lasts.
        if self.waiting.take_if(|waiting| matches!(waiting, Waiting::Alarm)).is_some() {
            self.line.drop_held(IN_ORDER);
        }
        if self.closing.is_some() || self.waiting.is_some() || self.line.holds_any() {
            return;
        }
        self.close_feeds();
        self.line.client.session(OWN).close();
        if self.inbound.confirms {
            self.line.client.session(CONFIRMED).close();
        }
        self.closing = Some(1 + u8::from(self.inbound.confirms));
    }

    fn has_sessions(&self) -> bool {
        self.closing != Some(0) || !self.subscriptions.feeds.is_empty()
    }

    /// Only the client pings.
    fn heartbeat(&mut self) {}

    fn give_up(&mut self) -> Option<Fault> {
        self.dialect.is_v5.then(|| Fault::new(Reason::KeepAliveTimeout, "the client was silent beyond its keep alive"))
    }

    fn put_close(&mut self, fault: Option<&Fault>) {
        fault.into_iter().for_each(|fault| self.dialect.put_disconnect(self.line.out.tail(), fault));
    }

    fn complaint(Fault { reason, text }: &Fault) -> Option<String> {
        let ordinary = [Reason::ServerShuttingDown, Reason::AdministrativeAction, Reason::KeepAliveTimeout];
        (!ordinary.contains(reason)).then(|| text.clone())
    }

    fn sent(&mut self) {
        self.carry_out();
        self.widen_windows();
    }
}

impl Connection {
    pub fn new(client: Client, dialect: Dialect, terms: Terms, keep_alive: u16) -> Box<Self> {
        // The driver may be a sixth early, and the client has one and a half times its keep alive [MQTT-3.1.2-22].
        let patience = (keep_alive > 0).then(|| Duration::from_millis(u64::from(keep_alive) * 1800));
        Box::new(Self {
            line: Line::new(client, Pulse { beat: None, patience }),
            dialect,
            terms,
            waiting: None,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            subscriptions: Subscriptions::default(),
            uploading: 0,
            held_uploads: 0,
            closing: None,
        })
    }

    pub fn resume_session(&mut self, Resumed { subscriptions, exchanges, has_queue }: Resumed) {
        self.inbound.received.extend(exchanges.received);
        self.release_again(&exchanges.released, exchanges.delivered);
        self.subscribe_again(subscriptions, has_queue).unwrap_or_else(|fault| self.line.fail(fault));
        self.carry_out();
        self.end_turn();
    }

    /// Takes off the first packet, if it is whole.
    #[inline]
    fn split<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Fault> {
        let Some((_, length)) = codec::measure(input)? else { return Ok(None) };
        let (line, is_publish) = (&mut self.line, input[0] & 0xF0 == codec::PUBLISH);
        let max = if is_publish { max_packet(line.client.broker()) } else { MAX_CONTROL_BYTES };
        if length > max {
            return Err(Fault::new(
                Reason::PacketTooLarge,
                format!("a packet of {length} bytes exceeds the limit of {max}"),
            ));
        }
        let packet = input.split_off(..length);
        match (packet, self.uploading) {
            (Some(_), _) => {}
            (None, 0) => {
                self.uploading = length;
                line.uploads.add(line.client.broker(), length, length)?;
            }
            (None, _) => line.uploads.progressed = true,
        }
        Ok(packet)
    }

    /// Returns false if the packet has to wait.
    #[inline]
    fn handle(&mut self, packet: &[u8]) -> Result<bool, Fault> {
        match Packet::decode(packet, self.dialect.is_v5)? {
            Packet::Publish(publish) => return self.publish(publish),
            Packet::Ack(Ack::Pubrel, id, _) => self.release(id),
            Packet::Ack(kind, id, code) => self.acknowledged(kind, id, code)?,
            Packet::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Packet::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe)?,
            Packet::Ping => self.line.out.tail().extend_from_slice(&PINGRESP),
            Packet::Disconnect(disconnect) => self.disconnect(disconnect)?,
        }
        Ok(true)
    }

    fn disconnect(&mut self, Disconnect { reason_code, properties }: Disconnect) -> Result<(), Fault> {
        let max = self.line.client.broker().settings.mqtt_max_session_expiry_seconds;
        let session = self.line.client.device_session();
        if let Some(expiry) = properties.session_expiry_interval.map(|asked| asked.min(max)) {
            if expiry > 0 && session.expiry_seconds == 0 {
                return Err(Fault::protocol("DISCONNECT cannot keep a session whose expiry was 0 in CONNECT"));
            }
            session.expiry_seconds = expiry;
        }
        session.will.take_if(|_| reason_code == Reason::NormalDisconnect);
        self.line.end(Ending::Asked);
        Ok(())
    }

    pub fn stop_waiting(&mut self) {
        self.waiting = None;
        self.line.woken.push(IN_ORDER);
    }

    fn take_output(&mut self, output: Output) -> Result<(), Fault> {
        match output {
            Output::Deliver { session, first_tag, delivery, .. } => self.outbound.add(session, first_tag, delivery),
            Output::Confirm { count, stored, .. } => return self.confirmed(count, stored),
            Output::Completed(session, result) => return self.completed(session, result),
            Output::Retained(page) => self.outbound.add_retained(page),
            Output::Unblocked if matches!(self.waiting, Some(Waiting::Alarm)) => self.stop_waiting(),
            // What a connection that is ending has sent still takes effect.
            Output::Close(_) | Output::Cancelled(..) if self.line.ending.is_some() => {}
            Output::Close(error) if error.code == Code::ResourceLocked => {
                return Err(Fault::new(Reason::SessionTakenOver, error.text));
            }
            Output::Close(error) => return Err(error.into()),
            Output::Cancelled(..) => {
                let text =
                    "the queue of a subscription was deleted, may no longer be read, or has timed the client out";
                return Err(Fault::new(Reason::AdministrativeAction, text));
            }
            _ => {}
        }
        Ok(())
    }

    fn completed(&mut self, session: SessionId, result: Result<Completion>) -> Result<(), Fault> {
        match (&mut self.closing, &self.waiting) {
            _ if self.subscriptions.forget_if_closing(session) => {}
            (Some(open), _) => {
                *open -= 1;
                if *open == 0 {
                    let received = self.inbound.received.drain().collect();
                    self.line.client.device_session().exchanges =
                        Exchanges { received, ..self.outbound.flights.unfinished() };
                }
            }
            _ if session == CONFIRMED => {}
            (_, Some(Waiting::Request(_))) => return self.step_completed(result),
            _ => {
                self.stop_waiting();
                result?;
            }
        }
        Ok(())
    }
}
