//! Adding and deleting vhosts.

use super::commands::DEFAULT_VHOST;
use super::records::{Draft, Record};
use super::{ExchangeDef, ExchangeKind, VhostDef};
use crate::error::Result;
use crate::ids::VhostId;

impl Draft {
    pub(super) fn put_vhost(&mut self, mut def: VhostDef) {
        let id = self.vhosts.get(&def.name).map(|known| known.def.id);
        def.id = id.unwrap_or_else(|| VhostId(self.count(|counters| counters.queues += 1).queues));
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
        let bindings = vhost.exchanges.values().flat_map(|exchange| exchange.bindings()).cloned().map(Record::Binding);
        let queues = vhost.queues.values().cloned().map(Record::Queue);
        let exchanges = vhost.exchanges.values().map(|exchange| Record::Exchange(exchange.def.clone()));
        let policies = vhost.policies.values().cloned().map(Record::Policy);
        bindings.chain(queues).chain(exchanges).chain(policies).for_each(|record| self.remove(record));
        self.remove(Record::Vhost(vhost.def));
        Ok(())
    }
}
