//! The permission checks of every protocol. Each reads the topology as it is now, so a change needs no reconnect.

use std::sync::Arc;

use crate::auth::{ClientName, Right, Role, Token};
use crate::error::{Result, refuse};
use crate::ids::Name;
use crate::message::Table;
use crate::topology::{Command, Described, Endpoint, ExchangeDef, ExchangeKind, Topology, Vhost};

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

/// The exchange that an argument names, unless the `current` arguments name it too. That an entity exists is not
/// enough to skip a check, since it may be deleted before the declare is carried out.
fn newly_named<'a>(argument: &str, arguments: &'a Table, current: Option<&'a Table>) -> Option<&'a str> {
    let named = |table: &'a Table| table.get(argument)?.as_str();
    named(arguments).filter(|exchange| current.and_then(named) != Some(exchange))
}

/// Somebody who has logged in.
#[derive(Debug, Clone)]
pub struct Principal {
    pub name: Name,
    /// What grants its rights, unless it is a stored user.
    pub token: Option<Arc<Token>>,
    /// Over MQTT.
    pub client: Option<Arc<ClientName>>,
}

impl Principal {
    pub fn new(name: Name, token: Option<Token>) -> Self {
        Self { name, token: token.map(Arc::new), client: None }
    }

    pub fn tags<'a>(&'a self, topology: &'a Topology) -> &'a [String] {
        match &self.token {
            Some(token) => &token.tags,
            None => topology.users.get(&self.name).map_or(&[], |user| &user.tags),
        }
    }

    pub fn has_role(&self, topology: &Topology, role: Role) -> bool {
        role.is_granted_by(self.tags(topology))
    }

    pub fn may_enter(&self, vhost: &Vhost) -> bool {
        match &self.token {
            Some(token) => token.reaches(&vhost.def.name),
            None => vhost.permissions.contains_key(&self.name),
        }
    }

    /// For what needs no right. A connection stays open when its user's permission is taken away.
    pub fn check_entry(&self, vhost: &Vhost) -> Result<()> {
        if !self.may_enter(vhost) {
            refuse!(AccessRefused, "access to vhost '{}' refused for user '{}'", vhost.def.name, self.name);
        }
        Ok(())
    }

    pub fn check_queue(&self, vhost: &Vhost, right: Right, name: &str) -> Result<()> {
        self.check(vhost, right, "queue", name)
    }

    pub fn check_exchange(&self, vhost: &Vhost, right: Right, name: &str) -> Result<()> {
        self.check(vhost, right, "exchange", if name.is_empty() { "amq.default" } else { name })
    }

    fn check(&self, vhost: &Vhost, right: Right, kind: &'static str, name: &str) -> Result<()> {
        let allowed = match &self.token {
            Some(token) => token.allows(right, &vhost.def.name, name, None),
            None => vhost.permissions.get(&self.name).is_some_and(|own| own.rules[right as usize].allows(name)),
        };
        if !allowed {
            let (right, subject) = (right.name(), Described(kind, name, &vhost.def.name));
            refuse!(AccessRefused, "{right} access to {subject} refused for user '{}'", self.name);
        }
        Ok(())
    }

    /// A stored user may use any key where it has no topic permission.
    #[inline]
    pub fn check_topic(&self, vhost: &Vhost, right: Right, exchange: &ExchangeDef, key: &str) -> Result<()> {
        let allowed = match &self.token {
            _ if exchange.kind != ExchangeKind::Topic => true,
            Some(token) => token.allows(right, &vhost.def.name, &exchange.name, Some(key)),
            None if vhost.topic_permissions.is_empty() => true,
            None => (vhost.topic_permissions.get(&(self.name.clone(), exchange.name.clone())))
                .is_none_or(|own| own.allows(right, key, self.client.as_deref())),
        };
        if !allowed {
            let right = right.name();
            refuse!(AccessRefused, "{right} access to topic '{key}' in {exchange} refused for user '{}'", self.name);
        }
        Ok(())
    }

    /// Whoever sends a queue's dead letters to an exchange must be able to do the same by hand.
    pub fn check_queue_arguments(&self, vhost: &Vhost, queue: &str, arguments: &Table) -> Result<()> {
        let Some(exchange) = newly_named(DEAD_LETTER_EXCHANGE, arguments, None) else { return Ok(()) };
        self.check_queue(vhost, Right::Read, queue)?;
        self.check_exchange(vhost, Right::Write, exchange)
    }

    /// Checks a change of exchanges, queues or bindings. Any other command is refused.
    pub fn check_command(&self, topology: &Topology, command: &Command) -> Result<()> {
        match command {
            Command::DeclareExchange(ExchangeDef { vhost, name, arguments, .. }) => {
                let vhost = topology.vhost(vhost)?;
                self.check_exchange(vhost, Right::Configure, name)?;
                let current = vhost.exchanges.get(name).map(|current| &current.def.arguments);
                newly_named("alternate-exchange", arguments, current).map_or(Ok(()), |alternate| {
                    self.check_exchange(vhost, Right::Read, name)?;
                    self.check_exchange(vhost, Right::Write, alternate)
                })
            }
            Command::DeleteExchange { vhost, name, .. } => {
                self.check_exchange(topology.vhost(vhost)?, Right::Configure, name)
            }
            Command::DeclareQueue(queue) => {
                let vhost = topology.vhost(&queue.vhost)?;
                self.check_queue(vhost, Right::Configure, &queue.name)?;
                let current = vhost.queues.get(&queue.name).map(|current| &current.arguments);
                let new = newly_named(DEAD_LETTER_EXCHANGE, &queue.arguments, current);
                new.map_or(Ok(()), |_| self.check_queue_arguments(vhost, &queue.name, &queue.arguments))
            }
            Command::Bind { vhost, source, to, key, .. } => {
                let vhost = topology.vhost(vhost)?;
                match to {
                    Endpoint::Queue(name) => self.check_queue(vhost, Right::Write, name)?,
                    Endpoint::Exchange(name) => self.check_exchange(vhost, Right::Write, name)?,
                }
                self.check_exchange(vhost, Right::Read, source)?;
                let source = vhost.exchanges.get(source);
                source.map_or(Ok(()), |source| self.check_topic(vhost, Right::Read, &source.def, key))
            }
            _ => refuse!(AccessRefused, "the change is not one that permissions can allow"),
        }
    }
}
