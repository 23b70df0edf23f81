//! Declaring, binding and deleting exchanges.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::commands::{RESERVED_PREFIX, check_same, check_unreserved};
use super::policies::{ALTERNATE_EXCHANGE, Subject};
use super::records::{Draft, Record};
use super::{Binding, Described, Destination, Exchange, ExchangeDef};
use crate::error::{Code, Result, refuse};
use crate::ids::{ClientId, Name};
use crate::message::Table;
use crate::queue::check_equivalent;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Endpoint {
    Queue(Name),
    Exchange(Name),
}

pub fn refuse_default_exchange<T>() -> Result<T> {
    refuse!(AccessRefused, "operation not permitted on the default exchange")
}

impl Draft {
    pub(super) fn declare_exchange(&mut self, new: ExchangeDef) -> Result<()> {
        if new.name.is_empty() {
            return refuse_default_exchange();
        }
        if let Some(current) = self.vhost(&new.vhost)?.exchanges.get(&new.name).map(|exchange| &*exchange.def) {
            check_same("type", new.kind.name(), current.kind.name(), current)?;
            check_same("durable", new.durable, current.durable, current)?;
            check_same("auto_delete", new.auto_delete, current.auto_delete, current)?;
            check_same("internal", new.internal, current.internal, current)?;
            return check_equivalent(&[ALTERNATE_EXCHANGE], current.arguments.view(), new.arguments.view(), current);
        }
        check_unreserved("exchange", &new.name)?;
        let policy = self.vhosts[&new.vhost].effective_policy(Subject::Exchange, &new.name);
        self.put(Record::Exchange(Exchange::new(ExchangeDef { policy, ..new }.into())?.def));
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
        if name.is_empty() {
            return refuse_default_exchange();
        }
        if name.starts_with(RESERVED_PREFIX) {
            refuse!(AccessRefused, "deletion of system {} not allowed", Described("exchange", name, vhost));
        }
        let Some(exchange) = self.vhost(vhost)?.exchanges.get(name) else { return Ok(()) };
        if if_unused && exchange.has_bindings() {
            refuse!(PreconditionFailed, "{} in use", exchange.def);
        }
        self.drop_exchange(exchange.def.clone());
        Ok(())
    }

    pub(super) fn drop_exchange(&mut self, exchange: Arc<ExchangeDef>) {
        let inbound = self.detach(exchange);
        self.unbind(inbound);
    }

    /// Removes an exchange and the bindings from it. Returns those that still lead to it.
    fn detach(&mut self, def: Arc<ExchangeDef>) -> Vec<Arc<Binding>> {
        let Some(exchange) = self.vhosts[&def.vhost].exchanges.get(&def.name).cloned() else { return Vec::new() };
        exchange.bindings().for_each(|binding| self.remove(Record::Binding(binding.clone())));
        self.remove(Record::Exchange(def.clone()));
        self.vhosts[&def.vhost].bindings_to(&Destination::Exchange(def.name.clone()))
    }

    /// Removes bindings, and every auto-delete exchange that loses its last one, down a chain of any length.
    pub(super) fn unbind(&mut self, mut bindings: Vec<Arc<Binding>>) {
        while let Some(binding) = bindings.pop() {
            let source = |draft: &Self| draft.vhosts[&binding.vhost].exchanges.get(&binding.source).cloned();
            if source(self).is_some_and(|source| source.has(&binding)) {
                self.remove(Record::Binding(binding.clone()));
                if let Some(source) = source(self).filter(|source| source.def.auto_delete && !source.has_bindings()) {
                    bindings.extend(self.detach(source.def.clone()));
                }
            }
        }
    }

    /// Adds a binding, or removes it unless `bound`.
    pub(super) fn bind(
        &mut self,
        bound: bool,
        (vhost, source): (Name, Name),
        to: Endpoint,
        key: Name,
        arguments: Table,
        client: ClientId,
    ) -> Result<()> {
        if source.is_empty() || matches!(&to, Endpoint::Exchange(name) if name.is_empty()) {
            return refuse_default_exchange();
        }
        let found = self.vhost(&vhost).and_then(|vhost| {
            let exchange = vhost.exchange(&source)?.clone();
            match to {
                Endpoint::Exchange(name) => vhost.exchange(&name).map(|_| (exchange, Destination::Exchange(name))),
                Endpoint::Queue(name) => {
                    // As in RabbitMQ, anybody may unbind an exclusive queue.
                    let owner = vhost.queues.get(&name).and_then(|queue| queue.owner).filter(|_| !bound);
                    Ok((exchange, Destination::Queue(vhost.queue(&name, owner.unwrap_or(client))?.target)))
                }
            }
        });
        let (exchange, destination) = match found {
            Err(error) if !bound && error.code == Code::NotFound => return Ok(()),
            found => found?,
        };
        let binding = Arc::new(Binding { key, destination, arguments: arguments.view().sorted(), source, vhost });
        if !bound {
            self.unbind(vec![binding]);
        } else if !exchange.has(&binding) {
            exchange.check(&binding)?;
            self.put(Record::Binding(binding));
        }
        Ok(())
    }
}
