//! The changes that can be asked of the topology, and RabbitMQ's rules for them.
//!
//! Every replica applies the same commands, so nothing here may depend on a clock, randomness or hash order.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{Change, Draft, Record};
use super::routing::check_binding;
use super::{
    Binding, Described, Destination, ExchangeDef, ExchangeKind, QueueDef, ShardKind, Target, Topology, VhostDef,
};
use crate::auth::User;
use crate::error::{Code, Result, refuse};
use crate::ids::{ClientId, Name, NodeId, QueueId};
use crate::message::Table;
use crate::queue::{Config, QueueType, check_equivalent};

const RESERVED_PREFIX: &str = "amq.";
pub(super) const DEFAULT_VHOST: &str = "/";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// Creates the default vhost, the first user and the replicated shards, once.
    Found(User),
    /// Starts a new incarnation of a node, which ends what belonged to its last.
    Register {
        node: NodeId,
        name: Name,
    },
    PutUser(User),
    PutVhost(VhostDef),
    DeleteVhost(Name),
    DeclareExchange(ExchangeDef),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    DeleteQueues(Vec<QueueId>),
    Bind {
        bound: bool,
        vhost: Name,
        source: Name,
        to: Endpoint,
        key: Name,
        arguments: Table,
        client: ClientId,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Endpoint {
    Queue(Name),
    Exchange(Name),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueueDeclaration {
    pub vhost: Name,
    pub name: Name,
    /// The broker chose the name, so it may have the reserved prefix.
    pub server_named: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
    pub client: ClientId,
}

impl Topology {
    /// The topology after a command, and what changed. A refused command changes nothing.
    pub fn after(&self, command: Command) -> Result<(Self, Vec<Change>)> {
        let mut draft = Draft::of(self);
        match command {
            Command::Found(user) => draft.found(user),
            Command::Register { node, name } => draft.register(node, name),
            Command::PutUser(user) => draft.put(Record::User(user.into())),
            Command::PutVhost(vhost) => draft.put_vhost(vhost),
            Command::DeleteVhost(name) => draft.delete_vhost(&name)?,
            Command::DeclareExchange(exchange) => draft.declare_exchange(exchange)?,
            Command::DeleteExchange { vhost, name, if_unused } => draft.delete_exchange(&vhost, &name, if_unused)?,
            Command::DeclareQueue(queue) => draft.declare_queue(queue)?,
            Command::DeleteQueues(queues) => queues.into_iter().for_each(|queue| draft.delete_queue(queue)),
            Command::Bind { bound, vhost, source, to, key, arguments, client } => {
                if source.is_empty() || matches!(&to, Endpoint::Exchange(name) if name.is_empty()) {
                    return refuse_default_exchange();
                }
                let found = self.vhost(&vhost).and_then(|vhost| {
                    let kind = vhost.exchange(&source)?.def.kind;
                    match to {
                        Endpoint::Exchange(name) => vhost.exchange(&name).map(|_| (kind, Destination::Exchange(name))),
                        Endpoint::Queue(name) => {
                            // As in RabbitMQ, anybody may unbind an exclusive queue.
                            let owner = vhost.queues.get(&name).and_then(|queue| queue.owner).filter(|_| !bound);
                            Ok((kind, Destination::Queue(vhost.queue(&name, owner.unwrap_or(client))?.target)))
                        }
                    }
                });
                match found {
                    Err(error) if !bound && error.code == Code::NotFound => {}
                    found => {
                        let ((kind, destination), arguments) = (found?, arguments.view().sorted());
                        draft.bind(bound, kind, Binding { key, destination, arguments, source, vhost }.into())?;
                    }
                }
            }
        }
        Ok(draft.finish())
    }
}

pub fn refuse_default_exchange<T>() -> Result<T> {
    refuse!(AccessRefused, "operation not permitted on the default exchange")
}

fn check_same<T: PartialEq + Display>(name: &str, received: T, current: T, subject: &dyn Display) -> Result<()> {
    if received != current {
        refuse!(
            PreconditionFailed,
            "inequivalent arg '{name}' for {subject}: received '{received}' but current is '{current}'"
        );
    }
    Ok(())
}

fn check_unreserved(kind: &str, name: &str) -> Result<()> {
    if name.starts_with(RESERVED_PREFIX) {
        refuse!(AccessRefused, "{kind} name '{name}' contains reserved prefix 'amq.*'");
    }
    Ok(())
}

impl Draft {
    pub(super) fn put_vhost(&mut self, def: VhostDef) {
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
            let (vhost, internal, arguments) = (vhost.clone(), name.starts_with("amq.rabbitmq."), Table::default());
            let def =
                ExchangeDef { vhost, name: name.into(), kind, durable: true, auto_delete: false, internal, arguments };
            self.put(Record::Exchange(def.into()));
        }
    }

    fn delete_vhost(&mut self, name: &str) -> Result<()> {
        let vhost = self.vhost(name)?.clone();
        let bindings = vhost.exchanges.values().flat_map(|exchange| exchange.bindings()).cloned().map(Record::Binding);
        let queues = vhost.queues.values().cloned().map(Record::Queue);
        let exchanges = vhost.exchanges.values().map(|exchange| Record::Exchange(exchange.def.clone()));
        bindings.chain(queues).chain(exchanges).for_each(|record| self.remove(record));
        self.remove(Record::Vhost(vhost.def));
        Ok(())
    }

    fn declare_exchange(&mut self, new: ExchangeDef) -> Result<()> {
        if new.name.is_empty() {
            return refuse_default_exchange();
        }
        if let Some(current) = self.vhost(&new.vhost)?.exchanges.get(&new.name).map(|exchange| &*exchange.def) {
            check_same("type", new.kind.name(), current.kind.name(), current)?;
            check_same("durable", new.durable, current.durable, current)?;
            check_same("auto_delete", new.auto_delete, current.auto_delete, current)?;
            check_same("internal", new.internal, current.internal, current)?;
            return check_equivalent(&["alternate-exchange"], current.arguments.view(), new.arguments.view(), current);
        }
        check_unreserved("exchange", &new.name)?;
        if new.arguments.get("alternate-exchange").is_some() {
            refuse!(PreconditionFailed, "invalid arg 'alternate-exchange' for {new}: not supported by this release");
        }
        self.put(Record::Exchange(new.into()));
        Ok(())
    }

    fn delete_exchange(&mut self, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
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
    fn unbind(&mut self, mut bindings: Vec<Arc<Binding>>) {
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

    fn bind(&mut self, bound: bool, kind: ExchangeKind, binding: Arc<Binding>) -> Result<()> {
        if !bound {
            self.unbind(vec![binding]);
        } else if !self.vhosts[&binding.vhost].exchanges[&binding.source].has(&binding) {
            check_binding(kind, &binding)?;
            self.put(Record::Binding(binding));
        }
        Ok(())
    }

    fn declare_queue(&mut self, new: QueueDeclaration) -> Result<()> {
        let QueueDeclaration { vhost, name, durable, exclusive, auto_delete, arguments, client, .. } = new;
        let owner = exclusive.then_some(client);
        if let Some(current) = self.vhost(&vhost)?.queues.get(&name) {
            if current.owner != owner {
                return Err(current.locked());
            }
            check_same("durable", durable && !exclusive, current.durable, current)?;
            check_same("auto_delete", auto_delete, current.auto_delete, current)?;
            return current.config().check_redeclare(current.arguments.view(), arguments.view(), current);
        }
        if !new.server_named {
            check_unreserved("queue", &name)?;
        }
        let described = Described("queue", &name, &vhost);
        let config = Config::parse(arguments.view(), &described)?;
        let flags = [(auto_delete, "auto-delete"), (exclusive, "exclusive-owner"), (!durable, "non-durable")];
        if let (QueueType::Quorum, Some((_, flag))) = (config.kind, flags.iter().find(|(set, _)| *set)) {
            refuse!(PreconditionFailed, "invalid property '{flag}' for {described}");
        }
        let durable = durable && !exclusive;
        let kind = match (durable, config.one_copy) {
            (false, _) => ShardKind::Transient,
            (true, true) => ShardKind::OneCopy,
            (true, false) => ShardKind::Replicated,
        };
        let queue = QueueId(self.count(|counters| counters.queues += 1).queues);
        let target = Target { shard: self.place(kind, queue, client)?, kind, max_priority: config.max_priority, queue };
        self.put(Record::Queue(QueueDef { vhost, name, target, durable, auto_delete, owner, arguments }.into()));
        Ok(())
    }

    pub(super) fn delete_queue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get(&id).cloned() {
            self.unbind(self.vhosts[&queue.vhost].bindings_to(&Destination::Queue(queue.target)));
            self.remove(Record::Queue(queue));
        }
    }
}
