//! Transfers from the client, and their outcomes. A message in one frame is taken straight from the read buffer.

use std::cell::RefCell;
use std::collections::VecDeque;

use fe2o3_amqp_types::definitions::AmqpError;

use super::address::Address;
use super::codec::{ACCEPTED, REJECTED, RELEASED, Transfer, put_disposition};
use super::connection::Connection;
use super::fault::{Fault, Result, fault};
use super::link::{Link, LinkId, Phase, Role};
use super::session::{LinkFlow, WINDOW, Wait};
use crate::blocking::aside;
use crate::broker::{self, Alarm};
use crate::frontend::line::Protocol;
use crate::frontend::uploads::Uploads;
use crate::message::amqp10::{Sections, Stored};
use crate::message::{Message, Properties};

/// What a 0-9-1 frame needs around the properties of a message.
const HEADER_FRAME_BYTES: usize = 20;

thread_local! {
    static PROPERTIES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Deliveries with consecutive ids that wait for their confirms.
struct Unconfirmed {
    first: u32,
    count: u32,
    /// One of the two ends has settled them already.
    settled: bool,
}

#[derive(Default)]
pub struct Incoming {
    /// Without one, each message has its own.
    pub address: Option<Address<'static>>,
    /// The name of a management link.
    pub pair: Box<str>,
    pub confirms: bool,
    delivery_count: u32,
    credit: u32,
    /// The first frame of a message that is still arriving, and the message so far.
    upload: Option<Box<(Transfer, Vec<u8>)>>,
    unconfirmed: VecDeque<Unconfirmed>,
}

impl Incoming {
    pub fn new(delivery_count: u32) -> Self {
        Self { delivery_count, ..Self::default() }
    }

    pub fn renew(&mut self, handle: u32) -> LinkFlow {
        self.credit = WINDOW;
        LinkFlow { handle, delivery_count: self.delivery_count, credit: WINDOW, drain: false }
    }

    pub fn drop_upload(&mut self, uploads: &mut Uploads) {
        self.upload.take().into_iter().for_each(|upload| uploads.finish(upload.1.len()));
    }

    #[inline]
    fn expect(&mut self, id: u32, settled: bool) {
        match self.unconfirmed.back_mut() {
            Some(last) if last.settled == settled && (settled || last.first.wrapping_add(last.count) == id) => {
                last.count += 1
            }
            _ => self.unconfirmed.push_back(Unconfirmed { first: id, count: 1, settled }),
        }
    }

    /// Returns false if the message has to wait for a completion.
    #[inline]
    fn publish(
        &self,
        session: &mut broker::Session<'_>,
        message: &[u8],
        settled: bool,
        frame_max: usize,
    ) -> Result<bool> {
        let sections = Sections::parse(message)?;
        let too_large = |size| {
            fault!(LinkError::MessageSizeExceeded, "{size} bytes of properties and annotations exceed {frame_max}")
        };
        if sections.overhead > frame_max {
            return Err(too_large(sections.overhead));
        }
        let own;
        let address = match &self.address {
            Some(address) => address,
            None => {
                let missing =
                    || fault!(AmqpError::PreconditionFailed, "a message on a link without an address needs 'to'");
                own = Address::parse(sections.properties.fields::<3>()?[2].text()?.ok_or_else(missing)?, &[])?;
                &own
            }
        };
        let (exchange, key) = address.route(|| Ok(sections.properties.fields::<4>()?[3].text()?))?;
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        if session.reach(exchange, routing_key)? {
            return Ok(false);
        }
        PROPERTIES.with_borrow_mut(|buffer| {
            let Stored { properties, body } = sections.store(buffer)?;
            let converted = Properties::split(properties).1.len() + HEADER_FRAME_BYTES;
            if converted > frame_max {
                return Err(too_large(converted));
            }
            let wants_to_know = !settled || matches!(self.address, Some(Address::Queue { .. }));
            session.publish(Message { exchange, routing_key, properties, body: &body }, wants_to_know)?;
            Ok(true)
        })
    }
}

impl Connection {
    /// Returns false if the frame has to wait.
    #[inline]
    pub fn transfer(&mut self, channel: u16, transfer: Transfer, payload: &[u8], alarm: Option<Alarm>) -> Result<bool> {
        let session = self.sessions.get_mut(&channel).expect("the caller found the session");
        let id = session.link(transfer.handle)?;
        let link = self.links.get_mut(&id).expect("a handle has its link");
        let (open, Role::Incoming(incoming)) = (link.is_open(), &mut link.role) else {
            return Err(fault!(AmqpError::IllegalState, "a transfer on a link on which the client receives"));
        };
        // An operator must be able to purge and delete while the disk is low.
        if alarm.is_some_and(|alarm| alarm == Alarm::CutOff || incoming.address != Some(Address::Management)) {
            session.wait = Some(Wait::Alarm);
            return Ok(false);
        }
        let is_first = incoming.upload.is_none();
        if open && !self.take_part(id, transfer, payload)? {
            return Ok(false);
        }
        self.carry_out();
        let Some(session) = self.sessions.get_mut(&channel).filter(|session| session.ending.is_none()) else {
            return Ok(true);
        };
        session.next_incoming = session.next_incoming.wrapping_add(1);
        session.incoming_window = session.incoming_window.saturating_sub(1);
        if let Some(Link { role: Role::Incoming(incoming), phase: Phase::Attached | Phase::Managing(_), .. }) =
            self.links.get_mut(&id)
        {
            incoming.delivery_count = incoming.delivery_count.wrapping_add(is_first.into());
            incoming.credit = incoming.credit.saturating_sub(is_first.into());
            // Clients differ on whether a message counts at its first frame or its last.
            if incoming.credit <= WINDOW / 2 && incoming.upload.is_none() {
                session.put_flow(self.line.out.tail(), channel, Some(incoming.renew(transfer.handle)));
            }
        }
        if session.incoming_window < WINDOW / 2 {
            session.put_flow(self.line.out.tail(), channel, None);
        }
        Ok(true)
    }

    #[inline]
    fn take_part(&mut self, id: LinkId, transfer: Transfer, payload: &[u8]) -> Result<bool> {
        let Some(Link { role: Role::Incoming(incoming), .. }) = self.links.get_mut(&id) else { return Ok(true) };
        let (broker, uploads) = (self.line.client.broker(), &mut self.line.uploads);
        let max = broker.settings.max_message_size.0 as usize;
        let size = incoming.upload.as_ref().map_or(0, |upload| upload.1.len()) + payload.len();
        if transfer.aborted {
            incoming.drop_upload(uploads);
            return Ok(true);
        }
        if size > max {
            self.close_link(
                id,
                Some(fault!(
                    LinkError::MessageSizeExceeded,
                    "message size {size} is larger than configured max size {max}"
                )),
            );
            return Ok(true);
        }
        if incoming.upload.is_none() && !transfer.more {
            return self.take_message(id, transfer, payload);
        }
        let mut upload = incoming.upload.take().unwrap_or_else(|| (transfer, Vec::new()).into());
        if transfer.id.is_some_and(|named| Some(named) != upload.0.id) {
            return Err(fault!(AmqpError::InvalidField, "a delivery began before the one before it was complete"));
        }
        let before = upload.1.len();
        upload.0.settled |= transfer.settled;
        upload.1.extend_from_slice(payload);
        uploads.progressed = true;
        if transfer.more {
            incoming.upload = Some(upload);
            // Its size is not announced, so it asks for room for the largest.
            return Ok(uploads.add(broker, payload.len(), max).map(|()| true)?);
        }
        let taken = aside(size, || self.take_message(id, upload.0, &upload.1))?;
        match self.links.get_mut(&id) {
            Some(Link { role: Role::Incoming(incoming), .. }) if !taken => {
                upload.1.truncate(before);
                incoming.upload = Some(upload);
            }
            _ => self.line.uploads.finish(before),
        }
        Ok(taken)
    }

    #[inline]
    fn take_message(&mut self, id: LinkId, transfer: Transfer, message: &[u8]) -> Result<bool> {
        let Some(Link { role: Role::Incoming(incoming), channel, .. }) = self.links.get_mut(&id) else {
            return Ok(true);
        };
        let delivery = transfer.id.ok_or_else(|| fault!(AmqpError::InvalidField, "a delivery has no id"))?;
        let (channel, frame_max) = (*channel, self.line.client.broker().settings.frame_max as usize);
        let published = match incoming.address {
            _ if transfer.format != 0 => Err(fault!(AmqpError::NotImplemented, "message format {}", transfer.format)),
            Some(Address::Management) => {
                if !transfer.settled {
                    put_disposition(self.line.out.tail(), channel, true, [delivery; 2], ACCEPTED, None);
                }
                self.manage(id, message);
                return Ok(true);
            }
            _ if !transfer.settled && !incoming.confirms => Err(fault!(
                AmqpError::InvalidField,
                "the link's sender settle mode is 'settled', but a transfer is not"
            )),
            _ => incoming.publish(&mut self.line.client.session(id), message, transfer.settled, frame_max),
        };
        match published {
            Ok(true) if incoming.confirms => incoming.expect(delivery, transfer.settled),
            Ok(true) => {}
            Ok(false) => {
                self.wait_for(id, Some(Phase::Reaching));
                return Ok(false);
            }
            Err(fault) => {
                // No later message would fare better, or there is no other way to tell the client.
                let hopeless = incoming.address.is_some()
                    && (fault.is(AmqpError::NotFound) || fault.is(AmqpError::UnauthorizedAccess));
                if !transfer.settled {
                    put_disposition(self.line.out.tail(), channel, true, [delivery; 2], REJECTED, Some(&fault));
                }
                if hopeless || transfer.settled {
                    self.close_link(id, Some(fault));
                }
            }
        }
        Ok(true)
    }

    /// The link's latest message went nowhere.
    pub fn unroutable(&mut self, id: LinkId) {
        let Some(Link { role: Role::Incoming(incoming), channel, .. }) = self.links.get_mut(&id) else { return };
        if let Some(last) = incoming.unconfirmed.back_mut().filter(|last| !last.settled) {
            last.count -= 1;
            let delivery = last.first.wrapping_add(last.count);
            incoming.unconfirmed.pop_back_if(|last| last.count == 0);
            incoming.expect(delivery, true);
            put_disposition(self.line.out.tail(), *channel, true, [delivery; 2], RELEASED, None);
        }
        if let Some(Address::Queue { name, .. }) = &incoming.address {
            let fault = fault!(AmqpError::ResourceDeleted, "queue '{name}' has been deleted");
            self.close_link(id, Some(fault));
        }
    }

    pub fn confirm(&mut self, id: LinkId, mut count: u64, stored: bool) {
        let Some(Link { role: Role::Incoming(incoming), channel, .. }) = self.links.get_mut(&id) else { return };
        let fault: Option<Fault> =
            (!stored).then(|| fault!(AmqpError::ResourceLimitExceeded, "a queue is full, or could not be reached"));
        while let Some(oldest) = incoming.unconfirmed.front_mut().filter(|_| count > 0) {
            let taken = count.min(oldest.count.into()) as u32;
            let ids = [oldest.first, oldest.first.wrapping_add(taken - 1)];
            if !oldest.settled {
                let outcome = if stored { ACCEPTED } else { REJECTED };
                put_disposition(self.line.out.tail(), *channel, true, ids, outcome, fault.as_ref());
            }
            (oldest.first, oldest.count, count) =
                (ids[1].wrapping_add(1), oldest.count - taken, count - u64::from(taken));
            incoming.unconfirmed.pop_front_if(|oldest| oldest.count == 0);
        }
        if incoming.unconfirmed.is_empty() {
            incoming.unconfirmed.shrink_to(4);
        }
    }
}
