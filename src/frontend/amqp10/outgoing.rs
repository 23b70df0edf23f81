//! Transfers to the client: their credit, their frames, and their settlement.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use fe2o3_amqp_types::performatives::Flow;
use rangemap::RangeMap;

use super::codec::*;
use super::connection::Connection;
use super::fault::{Result, fault};
use super::link::{Link, LinkId, Role};
use super::session::LinkFlow;
use crate::frontend::output::{OutputBuffer, SPLICE_BYTES};
use crate::ids::Name;
use crate::message::amqp10::{Handling, code, encode, to_table};
use crate::message::{Chunk, Table};
use crate::queue::{Delivery, Outcome};

/// The answers that a management link keeps for a client that does not take them.
const MAX_REPLIES: usize = 256;

pub struct Outgoing {
    pub queue: Name,
    /// The name of a management link.
    pub pair: Option<Box<str>>,
    pub presettled: bool,
    pub max_size: u64,
    /// For a delivery that is settled without one.
    pub default_outcome: Outcome,
    /// Its parcels in the session's backlog.
    pub queued: usize,
    /// These two count a message as it enters the backlog.
    delivery_count: u32,
    credit: u32,
    drain: bool,
    /// The queue has yet to say that it sends no more.
    stopping: bool,
    /// A `flow` goes out behind its backlog.
    owes_flow: bool,
    replies: VecDeque<Bytes>,
}

impl Default for Outgoing {
    fn default() -> Self {
        Self {
            queue: Name::default(),
            pair: None,
            presettled: false,
            max_size: u64::MAX,
            default_outcome: Outcome::Requeue,
            queued: 0,
            delivery_count: 0,
            credit: 0,
            drain: false,
            stopping: false,
            owes_flow: false,
            replies: VecDeque::new(),
        }
    }
}

impl Outgoing {
    fn spend(&mut self, messages: u32) {
        (self.delivery_count, self.credit) =
            (self.delivery_count.wrapping_add(messages), self.credit.saturating_sub(messages));
    }
}

enum Parcel {
    /// With the first one's tag.
    Messages(u64, Delivery),
    /// What is left of a message that takes several frames, with its id once it has one.
    Pieces(Option<u32>, VecDeque<Bytes>),
}

/// What a session has for the client, and what the client has yet to settle.
#[derive(Default)]
pub struct Backlog {
    pub next_transfer: u32,
    /// The frames that the client has room for.
    pub window: u32,
    parcels: VecDeque<(LinkId, Parcel)>,
    /// Ids wrap on the wire, but not here.
    next_delivery: u64,
    /// By id: the link, and what to add to get the tag.
    unsettled: RangeMap<u64, (LinkId, u64)>,
}

/// Where a link's frames go.
struct Way {
    id: LinkId,
    channel: u16,
    handle: u32,
    presettled: bool,
    frame_max: usize,
    max_size: u64,
}

pub fn modified(failed: bool, undeliverable: bool) -> Outcome {
    match (failed, undeliverable) {
        (_, true) => Outcome::Reject,
        (true, _) => Outcome::Fail,
        _ => Outcome::Requeue,
    }
}

#[inline]
fn put_shared(out: &mut OutputBuffer, bytes: &[u8], owner: &Bytes) {
    if bytes.len() < SPLICE_BYTES { out.tail().extend_from_slice(bytes) } else { out.splice(owner.slice_ref(bytes)) }
}

impl Backlog {
    pub fn forget(&mut self, id: LinkId) {
        self.parcels.retain(|(link, _)| *link != id);
        self.unsettled = std::mem::take(&mut self.unsettled).into_iter().filter(|(_, (link, _))| *link != id).collect();
    }

    #[inline]
    fn count_frame(&mut self) {
        (self.next_transfer, self.window) = (self.next_transfer.wrapping_add(1), self.window - 1);
    }

    /// Writes messages while the window has room. It stops at one that takes several frames, and returns that.
    fn put_messages(
        &mut self,
        out: &mut OutputBuffer,
        way: &Way,
        tag: &mut u64,
        delivery: &mut Delivery,
    ) -> Result<Option<Parcel>> {
        let (first_id, first_acquirer) =
            (self.next_delivery, !delivery.redelivered && !delivery.sender.is_dead_letter());
        let mut handling = Handling { first_acquirer, failures: delivery.failures, offset: delivery.offset() };
        let (chunk, mut rest): (&Chunk, _) = (&delivery.chunk, Ok(None));
        for message in chunk.messages(delivery.indexes.clone()).take(self.window as usize) {
            let (id, buffer) = (self.next_delivery as u32, out.tail());
            let start = begin_transfer(buffer, way.channel, way.handle, id, way.presettled);
            let head = buffer.len();
            let [body, footer] = encode(buffer, &message, handling);
            let (more, max) = (body.len() + footer.len(), way.max_size);
            if let size = (buffer.len() - head + more) as u64
                && size > max
            {
                buffer.truncate(start);
                rest = Err(fault!(
                    LinkError::MessageSizeExceeded,
                    "a message of {size} bytes exceeds the link's maximum of {max}"
                ));
                break;
            }
            self.next_delivery += 1;
            handling.offset = handling.offset.map(|offset| offset + 1);
            if buffer.len() - start + more > way.frame_max {
                let pieces =
                    [buffer.split_off(head).into(), chunk.bytes().slice_ref(body), chunk.bytes().slice_ref(footer)];
                buffer.truncate(start);
                rest = Ok(Some(Parcel::Pieces(Some(id), pieces.into())));
                break;
            }
            end_frame(buffer, start, more);
            put_shared(out, body, chunk.bytes());
            out.tail().extend_from_slice(footer);
            self.count_frame();
        }
        let count = self.next_delivery - first_id;
        if count > 0 && !way.presettled {
            self.unsettled.insert(first_id..self.next_delivery, (way.id, tag.wrapping_sub(first_id)));
        }
        (*tag, delivery.first, delivery.indexes.start) =
            (*tag + count, delivery.first + count, delivery.indexes.start + count as u32);
        rest
    }

    fn put_pieces(&mut self, out: &mut OutputBuffer, way: &Way, id: &mut Option<u32>, pieces: &mut VecDeque<Bytes>) {
        let id = *id.get_or_insert_with(|| {
            self.next_delivery += 1;
            (self.next_delivery - 1) as u32
        });
        while self.window > 0 && !pieces.is_empty() {
            let buffer = out.tail();
            let start = begin_transfer(buffer, way.channel, way.handle, id, way.presettled);
            let (left, last): (usize, _) = (pieces.iter().map(Bytes::len).sum(), buffer.len() - 1);
            let mut room = left.min(way.frame_max - (buffer.len() - start));
            if room < left {
                buffer[last] = code::TRUE;
            }
            end_frame(buffer, start, room);
            while let Some(piece) = pieces.front_mut().filter(|piece| room > 0 || piece.is_empty()) {
                let size = room.min(piece.len());
                put_shared(out, &piece[..size], piece);
                piece.advance(size);
                room -= size;
                pieces.pop_front_if(|piece| piece.is_empty());
            }
            self.count_frame();
        }
    }
}

impl Connection {
    fn outgoing(&mut self, id: LinkId) -> Option<(u16, &mut Outgoing)> {
        match self.links.get_mut(&id).filter(|link| link.is_open())? {
            Link { role: Role::Outgoing(outgoing), channel, .. } => Some((*channel, outgoing)),
            _ => None,
        }
    }

    fn enqueue(&mut self, id: LinkId, messages: u32, parcel: Parcel) {
        let Some((channel, outgoing)) = self.outgoing(id) else { return };
        outgoing.spend(messages);
        outgoing.queued += 1;
        self.sessions.entry(channel).and_modify(|session| session.backlog.parcels.push_back((id, parcel)));
        self.pump(channel);
    }

    pub fn deliver(&mut self, id: LinkId, first_tag: u64, delivery: Delivery) {
        self.enqueue(id, delivery.indexes.len() as u32, Parcel::Messages(first_tag, delivery));
    }

    /// Sends the answer of a management link, once that has credit.
    pub fn reply(&mut self, id: LinkId, message: Option<Bytes>) {
        let Some((_, outgoing)) = self.outgoing(id) else { return };
        outgoing.replies.extend(message);
        if outgoing.replies.len() + outgoing.queued > MAX_REPLIES {
            return self.close_link(
                id,
                Some(fault!(AmqpError::ResourceLimitExceeded, "{MAX_REPLIES} answers were not taken")),
            );
        }
        while let Some((_, outgoing)) = self.outgoing(id).filter(|(_, outgoing)| outgoing.credit > 0)
            && let Some(reply) = outgoing.replies.pop_front()
        {
            self.enqueue(id, 1, Parcel::Pieces(None, [reply].into()));
        }
    }

    /// Writes what the session's window has room for.
    pub fn pump(&mut self, channel: u16) {
        while let Some(backlog) = self.sessions.get_mut(&channel).map(|session| &mut session.backlog)
            && let Some((id, mut parcel)) = backlog.parcels.pop_front_if(|_| backlog.window > 0)
            && let Some(Link { role: Role::Outgoing(outgoing), handle, .. }) = self.links.get_mut(&id)
        {
            let (handle, Outgoing { presettled, max_size, .. }) = (*handle, &*outgoing);
            let way = Way {
                id,
                channel,
                handle,
                presettled: *presettled,
                frame_max: self.terms.frame_max,
                max_size: *max_size,
            };
            let (before, out) = (self.line.out.added(), &mut self.line.out);
            let (large, unfinished) = match &mut parcel {
                Parcel::Messages(tag, delivery) => {
                    (backlog.put_messages(out, &way, tag, delivery), !delivery.indexes.is_empty())
                }
                Parcel::Pieces(id, pieces) => {
                    backlog.put_pieces(out, &way, id, pieces);
                    (Ok(None), !pieces.is_empty())
                }
            };
            if outgoing.pair.is_none() {
                self.line.delivered_bytes += out.added() - before;
            }
            outgoing.queued -= 1;
            match large {
                Err(fault) => self.close_link(id, Some(fault)),
                Ok(large) => {
                    for parcel in unfinished.then_some(parcel).into_iter().chain(large) {
                        backlog.parcels.push_front((id, parcel));
                        outgoing.queued += 1;
                    }
                    self.report(id);
                }
            }
        }
    }

    pub fn credit(&mut self, id: LinkId, flow: &Flow) {
        let Some((_, outgoing)) = self.outgoing(id) else { return };
        if let Some(credit) = flow.link_credit {
            let on_their_way = outgoing.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            outgoing.credit = credit.saturating_sub(on_their_way);
        }
        // A client stops a link by asking for an echo without credit, and nothing may follow the answer.
        let awaited = flow.echo || outgoing.stopping && !outgoing.drain;
        (outgoing.drain, outgoing.stopping) = (flow.drain, flow.drain || awaited && outgoing.credit == 0);
        outgoing.owes_flow |= awaited && !outgoing.stopping;
        let (credit, stopping) = (outgoing.credit, outgoing.stopping);
        if outgoing.pair.is_none() {
            self.line.client.session(id).credit(credit, stopping);
        } else {
            self.reply(id, None);
            if stopping {
                self.drained(id);
            }
        }
        self.report(id);
    }

    pub fn drained(&mut self, id: LinkId) {
        let Some((_, outgoing)) = self.outgoing(id) else { return };
        outgoing.spend(outgoing.credit);
        (outgoing.stopping, outgoing.owes_flow) = (false, true);
        self.report(id);
    }

    /// Sends the `flow` that the link owes, unless messages that it counts have yet to go.
    #[inline]
    fn report(&mut self, id: LinkId) {
        let Some((channel, outgoing)) = self.outgoing(id) else { return };
        if outgoing.queued == 0 && !outgoing.stopping && std::mem::take(&mut outgoing.owes_flow) {
            let Outgoing { delivery_count, credit, drain, .. } = *outgoing;
            let flow = LinkFlow { handle: self.links[&id].handle, delivery_count, credit, drain };
            self.sessions
                .entry(channel)
                .and_modify(|session| session.put_flow(self.line.out.tail(), channel, Some(flow)));
        }
    }

    #[inline]
    pub fn disposition(
        &mut self,
        channel: u16,
        Disposition { of_receiver, first, last, settled, state }: Disposition<'_>,
    ) -> Result<()> {
        let (kind, mut annotations) = (state.descriptor(), Table::default());
        let outcome = match kind {
            // We settle what we receive first, so the sender has nothing to add.
            _ if !of_receiver => return Ok(()),
            Some(ACCEPTED) => Some(Outcome::Ack),
            Some(REJECTED) => Some(Outcome::Reject),
            Some(RELEASED) => Some(Outcome::Requeue),
            Some(MODIFIED) => {
                let [failed, undeliverable, added] = state.fields()?;
                annotations = to_table(added)?;
                // Only `x-` headers are annotations to every protocol, and the broker trusts a dead letter's history.
                let barred = |name: &&[u8]| !name.starts_with(b"x-") || *name == b"x-death";
                if let Some(name) = annotations.view().iter().map(|(name, _)| name).find(barred) {
                    let name = name.escape_ascii();
                    return Err(fault!(
                        AmqpError::InvalidField,
                        "'{name}' cannot be annotated: use another name with x-"
                    ));
                }
                Some(modified(failed.flag()?, undeliverable.flag()?))
            }
            None | Some(RECEIVED) if settled => None,
            None | Some(RECEIVED) => return Ok(()),
            Some(other) => {
                return Err(fault!(AmqpError::NotImplemented, "the delivery state {other:#x} is not supported"));
            }
        };
        let backlog = &self.sessions[&channel].backlog;
        let age = u64::from((backlog.next_delivery as u32).wrapping_sub(first));
        let Some(start) = backlog.next_delivery.checked_sub(age) else { return Ok(()) };
        let ids = start..start + u64::from(last.wrapping_sub(first)) + 1;
        while let Some(unsettled) = self.sessions.get_mut(&channel).map(|session| &mut session.backlog.unsettled)
            && let Some((part, (id, shift))) =
                unsettled.overlapping(&ids).next().map(|(part, link)| (part.clone(), *link))
        {
            let part = part.start.max(ids.start)..part.end.min(ids.end);
            unsettled.remove(part.clone());
            let outcome = outcome.or_else(|| Some(self.outgoing(id)?.1.default_outcome)).unwrap_or(Outcome::Requeue);
            let tags = part.start.wrapping_add(shift)..part.end.wrapping_add(shift);
            if let Err(error) = self.line.client.session(id).settle_range(tags, outcome, annotations.view()) {
                self.close_link(id, Some(error.into()));
            }
            if part.end == ids.end {
                break;
            }
        }
        if let Some(kind) = kind.filter(|_| !settled) {
            put_disposition(self.line.out.tail(), channel, false, [first, last], kind, None);
        }
        Ok(())
    }
}
