//! Checks for a publisher that names its destination before it publishes.

use super::{Session, reply_to, router};
use crate::error::{Result, refuse};
use crate::ids::Name;
use crate::topology::Described;

impl Session<'_> {
    /// Whether the client may publish to the exchange. Each publish is still checked.
    pub fn check_exchange(&self, name: &str) -> Result<()> {
        let topology = self.broker().topology.current();
        router::enter(topology.vhost(&self.shared.vhost)?, &self.shared.principal, name).map(drop)
    }

    /// Whether the default exchange knows the name, whoever owns the queue.
    pub fn check_queue_exists(&self, name: &str) -> Result<()> {
        let (topology, vhost) = (self.broker().topology.current(), &self.shared.vhost);
        if !topology.vhost(vhost)?.queues.contains_key(name) && reply_to::resolve(name, &topology).is_none() {
            refuse!(NotFound, "no {}", Described("queue", name, vhost));
        }
        Ok(())
    }

    /// What others publish to, if the session consumes from direct reply-to.
    pub fn reply_address(&self) -> Option<Name> {
        self.state.reply_to.clone()
    }
}
