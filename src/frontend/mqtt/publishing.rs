//! The messages that a client publishes, and their acknowledgements.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use mqtt_proto::v5::{DisconnectReasonCode as Reason, PublishProperties};

use super::codec::{Ack, Fault, Publish, code};
use super::connection::{CONFIRMED, Connection, MAX_ALIASES, OWN, RECEIVE_MAXIMUM, Waiting};
use crate::address::{Address, Verb};
use crate::broker::Broker;
use crate::ids::Name;
use crate::message::mqtt::Publication;
use crate::queue::Outcome;
use crate::shard::wall_clock;

/// A PUBACK or a PUBREC that is owed. They go out in the order of the publishes [MQTT-4.6.0-2].
struct Receipt {
    id: u16,
    kind: Ack,
    code: u8,
    awaits_confirm: bool,
}

#[derive(Default)]
pub struct Inbound {
    /// [`CONFIRMED`] is open.
    pub confirms: bool,
    /// The packet ids at QoS 2 that the client has not released.
    pub received: HashSet<u16>,
    receipts: VecDeque<Receipt>,
    aliases: HashMap<u16, Name>,
}

#[inline]
pub fn check_size(payload: &[u8], broker: &Broker) -> Result<(), Fault> {
    let (size, max) = (payload.len() as u64, broker.settings.max_message_size.0);
    if size > max {
        let text = format!("message size {size} is larger than configured max size {max}");
        return Err(Fault::new(Reason::PacketTooLarge, text));
    }
    Ok(())
}

impl Connection {
    /// Returns false if the packet has to wait.
    #[inline]
    pub fn publish(&mut self, publish: Publish<'_>) -> Result<bool, Fault> {
        let Publish { qos, retain, id, topic, alias, properties, payload } = publish;
        let aliased = alias.map(|alias| self.resolve(alias, topic)).transpose()?;
        let (topic, properties) = (aliased.as_deref().unwrap_or(topic), properties.as_deref());
        let kind = if qos == 2 { Ack::Pubrec } else { Ack::Puback };
        let mut receipt = Receipt { id, kind, code: code::SUCCESS, awaits_confirm: false };
        let is_repeat = qos == 2 && self.inbound.received.contains(&id);
        let is_over = qos == 2 && self.dialect.is_v5 && self.inbound.received.len() >= RECEIVE_MAXIMUM.into();
        if is_over && !is_repeat || self.inbound.receipts.len() > u16::MAX.into() {
            return Err(Fault::new(Reason::ReceiveMaximumExceeded, "too many publishes are unacknowledged"));
        }
        match Address::parse(topic).transpose()? {
            _ if is_repeat => {}
            Some(Address { queue, verb: Some(verb @ (Verb::Ack | Verb::Nack | Verb::Reject)), .. }) => {
                receipt.code = self.settle_by_topic(queue, verb, properties)?;
            }
            _ => {
                let publisher = self.subscriptions.has_no_local.then(|| self.terms.client_id.clone());
                let publication =
                    Publication { topic, qos, retain, properties, publisher: publisher.as_deref(), payload };
                let Some(routed) = self.store(&publication)? else { return Ok(false) };
                (receipt.code, receipt.awaits_confirm) =
                    (if routed { code::SUCCESS } else { code::NO_MATCHING_SUBSCRIBERS }, true);
            }
        }
        if qos > 0 {
            self.inbound.received.extend((qos == 2 && receipt.code < code::UNSPECIFIED).then_some(id));
            self.inbound.receipts.push_back(receipt);
            self.confirmed(0, true)?;
        }
        Ok(true)
    }

    fn resolve(&mut self, alias: u16, topic: &str) -> Result<Name, Fault> {
        if !(1..=MAX_ALIASES).contains(&alias) {
            return Err(Fault::new(
                Reason::TopicAliasInvalid,
                format!("the topic alias {alias} is not 1 to {MAX_ALIASES}"),
            ));
        }
        if !topic.is_empty() {
            self.inbound.aliases.insert(alias, topic.into());
        }
        let topic = self.inbound.aliases.get(&alias).cloned();
        topic.ok_or_else(|| Fault::protocol(format!("the topic alias {alias} has not been set")))
    }

    /// Returns whether any queue takes the message, unless it has to wait.
    #[inline]
    fn store(&mut self, publication: &Publication<'_>) -> Result<Option<bool>, Fault> {
        let client = &mut self.line.client;
        check_size(publication.payload, client.broker())?;
        if client.broker().alarm().is_some() {
            self.waiting = Some(Waiting::Alarm);
            return Ok(None);
        }
        let translated = publication.translate(wall_clock)?;
        let message = translated.message();
        if message.exchange.is_empty() && client.session(OWN).reach(message.exchange, message.routing_key)? {
            self.waiting = Some(Waiting::Queue);
            return Ok(None);
        }
        let mut session = client.session(if publication.qos == 0 { OWN } else { CONFIRMED });
        if publication.qos > 0 && !std::mem::replace(&mut self.inbound.confirms, true) {
            session.select_confirms()?;
        }
        crate::blocking::aside(publication.payload.len(), || session.publish(message, false))?;
        Ok(Some(session.has_routed()))
    }

    /// Answers this many publishes that were awaiting their confirms, and those behind them that were not.
    #[inline]
    pub fn confirmed(&mut self, mut count: u64, stored: bool) -> Result<(), Fault> {
        let Inbound { receipts, received, .. } = &mut self.inbound;
        let mut unsaid = false;
        while let Some(Receipt { id, kind, code, awaits_confirm }) =
            receipts.pop_front_if(|it| count > 0 || !it.awaits_confirm)
        {
            count -= u64::from(awaits_confirm);
            if awaits_confirm && !stored && kind == Ack::Pubrec {
                received.remove(&id);
            }
            // A repeat fails with its original.
            let failed = if awaits_confirm { !stored } else { kind == Ack::Pubrec && !received.contains(&id) };
            let code = if failed { code::REFUSED } else { code };
            match code >= code::UNSPECIFIED && !self.dialect.is_v5 {
                true => unsaid = true,
                false => self.dialect.put_ack(self.line.out.tail(), kind, id, code),
            }
        }
        if receipts.is_empty() {
            receipts.shrink_to(16);
        }
        // 3.1.1 cannot say no. A client sends what was not acknowledged again when it has reconnected.
        if unsaid {
            Err(Fault::new(Reason::ImplementationSpecificError, "a queue has refused a message"))
        } else {
            Ok(())
        }
    }

    pub fn release(&mut self, id: u16) {
        let code = if self.inbound.received.remove(&id) { code::SUCCESS } else { code::ID_NOT_FOUND };
        self.dialect.put_ack(self.line.out.tail(), Ack::Pubcomp, id, code);
    }

    /// FluxMQ's `$ack`, `$nack` and `$reject`. Returns the reason code.
    fn settle_by_topic(
        &mut self,
        queue: &str,
        verb: Verb,
        properties: Option<&PublishProperties>,
    ) -> Result<u8, Fault> {
        let find =
            |name: &str| properties?.user_properties.iter().find(|each| *each.name == *name).map(|it| &*it.value);
        let offset = find("message-id").and_then(|id| id.rsplit(':').next()?.parse::<u64>().ok());
        let (Some(offset), Some(group)) = (offset, find("group-id")) else {
            let text = "$ack, $nack and $reject need the user properties message-id and group-id of the delivery";
            return Err(Fault::new(Reason::ImplementationSpecificError, text));
        };
        let held = self.subscriptions.feeds.iter_mut().find_map(|feed| {
            let work = feed.work.as_mut().filter(|work| *work.queue == *queue && *work.group == *group)?;
            Some((feed.session, work.unsettled.as_mut()?.remove(&offset)?))
        });
        let Some((session, tag)) = held else { return Ok(code::REFUSED) };
        let outcome = match verb {
            Verb::Nack => Outcome::Requeue,
            Verb::Reject => Outcome::Reject,
            _ => Outcome::Ack,
        };
        self.line.client.session(session).settle(tag, false, outcome)?;
        Ok(code::SUCCESS)
    }
}
