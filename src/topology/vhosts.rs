//! Adding and deleting vhosts.

use std::sync::Arc;

use super::commands::DEFAULT_VHOST;
use super::records::{Draft, Record};
use super::{ExchangeDef, ExchangeKind, QueueDeclaration, QueueDef, Vhost, VhostDef};
use crate::error::{Result, refuse};
use crate::ids::VhostId;
use crate::queue::QueueType;

pub const QUEUE_TYPE: &str = "x-queue-type";

impl Vhost {
    /// Like [`VhostDef::give_type`], but a classic queue from before the default was set, or one that an address
    /// has made, can still be redeclared without a type.
    pub fn give_type(&self, queue: &mut QueueDeclaration) {
        let is_typed =
            |known: &Arc<QueueDef>| known.arguments.get(QUEUE_TYPE).is_some() && !known.declared().is_work_queue();
        if self.queues.get(&queue.name).is_none_or(is_typed) {
            self.def.give_type(queue);
        }
    }
}

impl VhostDef {
    /// Gives a new queue the default type, unless it asks for another or cannot be of this one.
    pub fn give_type(&self, queue: &mut QueueDeclaration) {
        let lasting = queue.durable && !queue.exclusive && !queue.auto_delete;
        if self.default_queue_type != QueueType::Classic && lasting && queue.arguments.get(QUEUE_TYPE).is_none() {
            let others = queue.arguments.view().without(&[]);
            queue.arguments = others.string(QUEUE_TYPE, self.default_queue_type.name()).finish();
        }
    }
}

impl Draft {
    pub(super) fn put_vhost(&mut self, mut def: VhostDef) {
        (def.id, def.limits) = match self.vhosts.get(&def.name) {
            Some(known) => (known.def.id, known.def.limits),
            None => (VhostId(self.count(|counters| counters.queues += 1).queues), def.limits),
        };
        let (vhost, known) = (def.name.clone(), self.vhosts.get(&def.name).map(|known| *known.def == def));
        if known != Some(true) {
            self.put(Record::Vhost(def.into()));
        }
        if known.is_some() {
            return;
        }
        let standard = [
            ("", ExchangeKind::Direct),
            ("amq.direct", ExchangeKind::Direct),
            ("amq.fanout", ExchangeKind::Fanout),
            ("amq.topic", ExchangeKind::Topic),
            ("amq.headers", ExchangeKind::Headers),
            ("amq.match", ExchangeKind::Headers),
            ("amq.rabbitmq.trace", ExchangeKind::Topic),
        ];
        let log = (&*vhost == DEFAULT_VHOST).then_some(("amq.rabbitmq.log", ExchangeKind::Topic));
        for (name, kind) in standard.into_iter().chain(log) {
            let def = ExchangeDef {
                internal: name.starts_with("amq.rabbitmq."),
                ..ExchangeDef::new(vhost.clone(), name.into(), kind)
            };
            self.put(Record::Exchange(def.into()));
        }
    }

    pub(super) fn delete_vhost(&mut self, name: &str) -> Result<()> {
        let vhost = self.vhost(name)?.clone();
        if vhost.def.protected_from_deletion {
            refuse!(PreconditionFailed, "vhost '{name}' is protected from deletion");
        }
        let permissions = vhost.permissions.values().cloned().map(Record::Permission);
        let topics = vhost.topic_permissions.values().cloned().map(Record::TopicPermission);
        permissions.chain(topics).for_each(|record| self.remove(record));
        let bindings = vhost.exchanges.values().flat_map(|exchange| exchange.bindings()).cloned().map(Record::Binding);
        let queues = vhost.queues.values().cloned().map(Record::Queue);
        let exchanges = vhost.exchanges.values().map(|exchange| Record::Exchange(exchange.def.clone()));
        let policies = vhost.policies.values().cloned().map(Record::Policy);
        bindings.chain(queues).chain(exchanges).chain(policies).for_each(|record| self.remove(record));
        let shovels = Vec::from_iter(self.shovels_in(&vhost.def.name).cloned());
        shovels.into_iter().for_each(|shovel| self.remove(Record::Shovel(shovel)));
        self.remove(Record::Vhost(vhost.def));
        Ok(())
    }
}
