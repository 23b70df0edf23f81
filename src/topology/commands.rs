//! The changes that can be asked of the topology, and RabbitMQ's rules for them.
//!
//! Every replica applies the same commands, so nothing here may depend on a clock, randomness or hash order.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{Change, Draft, Record};
use super::{Endpoint, ExchangeDef, Membership, Policy, PolicyKind, QueueDeclaration, Topology, VhostDef};
use crate::auth::User;
use crate::error::{Result, refuse};
use crate::ids::{ClientId, Name, QueueId};
use crate::message::Table;

pub(super) const RESERVED_PREFIX: &str = "amq.";
pub(super) const DEFAULT_VHOST: &str = "/";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Membership(Membership),
    PutUser(User),
    PutVhost(VhostDef),
    DeleteVhost(Name),
    PutPolicy(Arc<Policy>),
    DeletePolicy { vhost: Name, kind: PolicyKind, name: Name },
    DeclareExchange(ExchangeDef),
    DeleteExchange { vhost: Name, name: Name, if_unused: bool },
    DeclareQueue(QueueDeclaration),
    DeleteQueues(Vec<QueueId>),
    Bind { bound: bool, vhost: Name, source: Name, to: Endpoint, key: Name, arguments: Table, client: ClientId },
}

impl Topology {
    /// Whether what a command is about has not been touched since an `earlier` topology. Being equal is not
    /// enough: it may have been deleted and declared again, and another node may have seen only the first.
    pub(super) fn has_same_subject(&self, earlier: &Self, command: &Command) -> bool {
        fn same<T>([now, then]: [Option<&Arc<T>>; 2]) -> bool {
            now.zip(then).is_some_and(|(now, then)| Arc::ptr_eq(now, then))
        }
        let both = [self, earlier];
        let exchange = |vhost: &Name, name: &Name| both.map(|each| each.vhosts.get(vhost)?.exchanges.get(name));
        match command {
            Command::DeclareQueue(new) => same(both.map(|each| each.vhosts.get(&new.vhost)?.queues.get(&new.name))),
            Command::DeclareExchange(new) => same(exchange(&new.vhost, &new.name).map(|each| Some(&each?.def))),
            Command::Bind { vhost, source, .. } => same(exchange(vhost, source)),
            Command::DeleteQueues(queues) => queues.is_empty(),
            _ => false,
        }
    }

    /// The topology after a command, and what changed. A refused command changes nothing.
    pub fn after(&self, command: Command) -> Result<(Self, Vec<Change>)> {
        let mut draft = Draft::of(self);
        match command {
            Command::Membership(command) => draft.membership(command)?,
            Command::PutUser(user) => draft.put(Record::User(user.into())),
            Command::PutVhost(vhost) => draft.put_vhost(vhost),
            Command::DeleteVhost(name) => draft.delete_vhost(&name)?,
            Command::PutPolicy(policy) => draft.put_policy(policy)?,
            Command::DeletePolicy { vhost, kind, name } => draft.delete_policy(&vhost, kind, &name)?,
            Command::DeclareExchange(exchange) => draft.declare_exchange(exchange)?,
            Command::DeleteExchange { vhost, name, if_unused } => draft.delete_exchange(&vhost, &name, if_unused)?,
            Command::DeclareQueue(queue) => draft.declare_queue(queue)?,
            Command::DeleteQueues(queues) => queues.into_iter().for_each(|queue| draft.delete_queue(queue)),
            Command::Bind { bound, vhost, source, to, key, arguments, client } => {
                draft.bind(bound, (vhost, source), to, key, arguments, client)?;
            }
        }
        Ok(draft.finish())
    }
}

pub(super) fn check_same<T: PartialEq + Display>(
    name: &str,
    received: T,
    current: T,
    subject: &dyn Display,
) -> Result<()> {
    if received != current {
        refuse!(
            PreconditionFailed,
            "inequivalent arg '{name}' for {subject}: received '{received}' but current is '{current}'"
        );
    }
    Ok(())
}

pub(super) fn check_unreserved(kind: &str, name: &str) -> Result<()> {
    if name.starts_with(RESERVED_PREFIX) {
        refuse!(AccessRefused, "{kind} name '{name}' contains reserved prefix 'amq.*'");
    }
    Ok(())
}
