//! Publishing: checks, routing, and the hand-over to the turn's batch.

use std::borrow::Cow;

use super::{Mode, Router, Session, reply_to};
use crate::broker::Output;
use crate::broker::packer::Class;
use crate::error::{Result, refusal, refuse};
use crate::message::{Malformed, Message, Properties, Property, TableBuilder, TableRef};
use crate::topology::Target;

/// Collects the further routing keys in `CC` and `BCC`. Returns whether there is a `BCC`.
#[inline]
fn find_copies<'a>(headers: TableRef<'a>, keys: &mut Vec<&'a str>) -> Result<bool> {
    let mut blind = false;
    for (name, field) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
        let Some(items) = field.as_array() else {
            let (name, kind) = (name.escape_ascii(), field.type_name());
            refuse!(PreconditionFailed, "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}");
        };
        keys.extend(items.filter_map(|item| item.as_str()).filter(|key| key.len() <= 255));
        blind |= name == b"BCC";
    }
    keys.sort_unstable();
    keys.dedup();
    Ok(blind)
}

fn check_expiration(expiration: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(expiration);
    match text.parse::<i64>() {
        Ok(0..) => Ok(()),
        Ok(negative) => refuse!(PreconditionFailed, "invalid expiration '{text}': {{value_negative,{negative}}}"),
        Err(_) => refuse!(PreconditionFailed, "invalid expiration '{text}': no_integer"),
    }
}

fn malformed(cause: Malformed) -> crate::error::Error {
    refusal!(FrameError, "cannot decode the properties of a message: {cause}")
}

impl Session<'_> {
    /// It has no completion. A refusal by a queue shows in the confirm.
    #[inline]
    pub fn publish(&mut self, message: Message<'_>, mandatory: bool) -> Result<()> {
        let properties = Properties::parse(message.properties).map_err(malformed)?;
        if let Some(claimed) = properties.user_id.filter(|claimed| *claimed != self.shared.user.as_bytes()) {
            let (claimed, user) = (String::from_utf8_lossy(claimed), &self.shared.user);
            refuse!(PreconditionFailed, "user_id property set to '{claimed}' but authenticated user was '{user}'");
        }
        properties.expiration.map_or(Ok(()), check_expiration)?;
        let mut copies = Vec::new();
        let blind = find_copies(properties.headers, &mut copies)?;
        let encoded = match blind || properties.reply_to == Some(reply_to::NAME.as_bytes()) {
            true => Cow::Owned(self.rewrite(message.properties, &properties, blind)?),
            false => Cow::Borrowed(message.properties),
        };
        let message = Message { properties: &encoded, ..message };

        let class = Class { persistent: properties.persistent, priority: properties.priority };
        let shared = &mut *self.shared;
        let router = match &mut shared.router {
            Some(router) => router,
            none => none.insert(Router::new(shared.outbox.broker.topology.current(), &shared.vhost)?),
        };
        let same_route = router.route(&message, properties.headers, &copies)?;
        let targets: &[Target] = &router.route.targets;
        match &mut self.state.mode {
            Mode::Transaction(transaction) => {
                // The packer has not seen this route.
                router.reusable = false;
                return transaction.publish(&message, class, mandatory, targets);
            }
            Mode::Confirm => self.state.confirms.expect(self.id, &mut shared.outbox),
            Mode::Plain => {}
        }
        shared.outbox.gathered().packer.add(&message, class, targets, same_route);
        if mandatory && targets.is_empty() {
            shared.outputs.push_back(Output::Return(self.id, [message].into_iter().collect()));
        }
        Ok(())
    }

    /// Removes `BCC`, and puts the session's own address in place of the direct reply-to name.
    fn rewrite(&self, encoded: &[u8], properties: &Properties<'_>, blind: bool) -> Result<Vec<u8>> {
        let headers = properties.headers.iter().filter(|(name, _)| *name != b"BCC").collect::<TableBuilder>().finish();
        let mut changes = Vec::from_iter(blind.then(|| (Property::Headers, Some(headers.view().entries()))));
        if properties.reply_to == Some(reply_to::NAME.as_bytes()) {
            let address = self.state.reply_to.as_ref();
            let address = address.ok_or_else(|| refusal!(PreconditionFailed, "fast reply consumer does not exist"))?;
            changes.push((Property::ReplyTo, Some(address.as_bytes())));
        }
        Properties::rewrite(encoded, &changes).map_err(malformed)
    }
}
