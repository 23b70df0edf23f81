//! Sending the retained messages of new subscriptions. Other messages wait, since they are newer.

use std::collections::BTreeSet;

use super::connection::Connection;
use super::delivering::Outbound;
use super::outgoing::Outgoing;
use super::subscriptions::Grant;
use crate::broker::RetainedPage;
use crate::error::Result;
use crate::ids::Name;
use crate::message::Chunk;
use crate::message::mqtt::View;
use crate::shard::shelf::ShelfKey;

/// More retained messages are read only while less than this waits for the socket.
const GREETING_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Greetings {
    waiting: BTreeSet<Name>,
    current: Option<Name>,
    reading: bool,
    /// With the index of the first message that has not been sent.
    page: Option<(Chunk, u32)>,
    next: Option<ShelfKey>,
}

impl Outbound {
    pub fn greet(&mut self, filter: Name) {
        self.greetings.get_or_insert_default().waiting.insert(filter);
    }

    pub fn cancel_greeting(&mut self, filter: &str) {
        self.greetings.iter_mut().for_each(|greetings| _ = greetings.waiting.remove(filter));
    }

    pub fn add_retained(&mut self, RetainedPage { messages, next }: RetainedPage) {
        if let Some(greetings) = &mut self.greetings {
            (greetings.page, greetings.next, greetings.reading) = (Some((messages, 0)), next, false);
        }
    }
}

impl Connection {
    /// Returns whether all have been sent.
    pub fn send_greetings(&mut self, topic: &mut String) -> Result<bool> {
        let Some(mut greetings) = self.outbound.greetings.take() else { return Ok(true) };
        while !greetings.reading {
            let subscription = greetings.current.as_ref().and_then(|filter| self.subscriptions.own(filter)).cloned();
            if let Some((subscription, (chunk, start))) = subscription.as_ref().zip(greetings.page.as_mut()) {
                for message in chunk.messages(*start..chunk.count()) {
                    let (view, mut grant) = (View::of(message), Grant::default().with(subscription));
                    grant.qos = grant.qos.min(view.qos());
                    if !self.has_room(grant.qos) {
                        break;
                    }
                    *start += 1;
                    if subscription.no_local && view.extras().publisher == Some(&self.terms.client_id) {
                        continue;
                    }
                    topic.clear();
                    view.put_topic(topic);
                    let (id, properties) =
                        (if grant.qos > 0 { self.outbound.flights.free_id() } else { 0 }, self.properties_of(&view));
                    let outgoing =
                        Outgoing { view: &view, chunk, topic, grant, retain: true, dup: false, id, properties };
                    self.send(outgoing, None, None);
                }
                if *start < chunk.count() {
                    break;
                }
            }
            greetings.page = None;
            if subscription.is_none() || greetings.next.is_none() {
                (greetings.current, greetings.next) = (None, None);
                if greetings.waiting.is_empty() {
                    return Ok(true);
                }
            }
            if self.line.out.added() > GREETING_BYTES {
                break;
            }
            greetings.current = greetings.current.take().or_else(|| greetings.waiting.pop_first());
            self.line.client.find_retained(greetings.current.clone().unwrap_or_default(), greetings.next.take())?;
            greetings.reading = true;
        }
        self.outbound.greetings = Some(greetings);
        Ok(false)
    }
}
