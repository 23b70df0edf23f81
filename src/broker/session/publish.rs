//! Publishing: checks, routing, and the hand-over to the turn's batch.

use std::borrow::Cow;

use super::address::is_address;
use super::{Mode, Router, Session, reply_to};
use crate::auth::Role;
use crate::broker::directives::{DELAY, Directives};
use crate::broker::packer::Class;
use crate::broker::{Output, Traffic};
use crate::error::{Result, refusal, refuse};
use crate::ids::QueueId;
use crate::message::mqtt::Extras;
use crate::message::{Malformed, Message, Properties, Property};
use crate::queue::{Priorities, Sender, parse_expiration};
use crate::topology::{ShardKind, Target};

fn malformed(cause: Malformed) -> crate::error::Error {
    refusal!(FrameError, "cannot decode the properties of a message: {cause}")
}

impl Session<'_> {
    /// It has no completion. A refusal by a queue shows in the confirm.
    #[inline]
    pub fn publish(&mut self, message: Message<'_>, mandatory: bool) -> Result<()> {
        let properties = Properties::parse(message.properties).map_err(malformed)?;
        let principal = &self.shared.principal;
        if let Some(claimed) = properties.user_id.filter(|claimed| *claimed != principal.name.as_bytes())
            && !principal.has_role(&self.broker().topology.current(), Role::Impersonator)
        {
            let (claimed, user) = (String::from_utf8_lossy(claimed), &principal.name);
            refuse!(PreconditionFailed, "user_id property set to '{claimed}' but authenticated user was '{user}'");
        }
        let expiration = properties.expiration.map(parse_expiration).transpose()?;
        let directives = Directives::read(properties.headers)?;
        let replies = properties.reply_to == Some(reply_to::NAME.as_bytes());
        let encoded = match directives.delay.is_some() || replies {
            true => Cow::Owned(self.rewrite(message.properties, &properties, &directives)?),
            false => Cow::Borrowed(message.properties),
        };
        let message = Message { properties: &encoded, ..message };

        let (Properties { persistent, priority, .. }, blind) = (properties, directives.blind);
        let (mut class, mut detour) = (Class { persistent, priority, expiration, sender: Sender::Client, blind }, None);
        if let Some(delay @ 1..) = directives.delay {
            // It is routed when it is due. Until then it waits to expire from the queue of delayed messages.
            (class.expiration, class.sender, detour) = (Some(delay), Sender::Delay, Some([self.delays()?]));
            class.blind = false;
        }
        if is_address(message.exchange, message.routing_key)
            && let Some(stream) = self.commit_target(message.routing_key, properties.headers)?
        {
            (class, detour) = (Class { sender: Sender::Committer, ..Class::default() }, Some([stream]));
        }
        let shared = &mut *self.shared;
        let router = match &mut shared.router {
            Some(router) => router,
            none => none.insert(Router::new(shared.outbox.broker.topology.current(), &shared.vhost)?),
        };
        let extras = Extras::of(&message);
        let alias = extras.and_then(|extras| extras.exact_key());
        let same_route =
            router.route(&shared.principal, &message, properties.headers, &directives.copies, alias.as_deref())?;
        let targets: &[Target] = detour.as_ref().map_or(&router.route.targets, |detour| detour);
        match &mut self.state.mode {
            Mode::Transaction(transaction) => {
                // The packer has not seen this route.
                router.reusable = false;
                return transaction.publish(&message, class, mandatory, targets, &router.topology);
            }
            Mode::Confirm => self.state.confirms.expect(self.id, &mut shared.outbox),
            Mode::Plain => {}
        }
        if extras.is_some_and(|extras| extras.retain) {
            shared.outbox.gathered().packer.add(&message, class, &[targets, &[router.retained()]].concat(), false);
            router.reusable = false;
            return Ok(());
        }
        shared.outbox.gathered().packer.add(&message, class, targets, same_route);
        if targets.is_empty() {
            self.unroutable(message, mandatory);
        }
        Ok(())
    }

    /// Whether the message that was published just now was routed to any queue.
    #[inline]
    pub fn has_routed(&self) -> bool {
        self.shared.router.as_ref().is_some_and(|router| !router.route.targets.is_empty())
    }

    pub(super) fn unroutable(&mut self, message: Message<'_>, mandatory: bool) {
        self.shared.outbox.count(if mandatory { Traffic::ReturnUnroutable } else { Traffic::DropUnroutable }, 1);
        if mandatory {
            self.shared.outputs.push_back(Output::Return(self.id, message.returned()));
        }
    }

    fn delays(&mut self) -> Result<Target> {
        if let Some(target) = self.shared.delays {
            return Ok(target);
        }
        let (topology, kind) = (self.broker().topology.current(), ShardKind::Replicated);
        let queue = QueueId::delays(topology.vhost(&self.shared.vhost)?.def.id);
        let shards: Vec<_> = topology.shards.values().filter(|shard| shard.kind == kind).collect();
        let shard = shards[self.shared.outbox.client.counter() as usize % shards.len()].id;
        Ok(*self.shared.delays.insert(Target { shard, kind, priorities: Priorities::Ignored, queue }))
    }

    /// Removes the delay, and puts the session's own address in place of the direct
    /// reply-to name.
    fn rewrite(&self, encoded: &[u8], properties: &Properties<'_>, directives: &Directives<'_>) -> Result<Vec<u8>> {
        let headers = properties.headers.without(if directives.delay.is_some() { &[DELAY] } else { &[] });
        let changed = headers.view() != properties.headers;
        let mut changes = Vec::from_iter(changed.then(|| (Property::Headers, Some(headers.view().entries()))));
        if properties.reply_to == Some(reply_to::NAME.as_bytes()) {
            let address = self.state.reply_to.as_ref();
            let address = address.ok_or_else(|| refusal!(PreconditionFailed, "fast reply consumer does not exist"))?;
            changes.push((Property::ReplyTo, Some(address.as_bytes())));
        }
        Properties::rewrite(encoded, &changes).map_err(malformed)
    }
}
