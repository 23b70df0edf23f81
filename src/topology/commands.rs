//! The changes that can be asked of the topology, and RabbitMQ's rules for them.
//!
//! Every replica applies the same commands, so nothing here may depend on a clock, randomness or hash order.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{Change, Draft, Record};
use super::{
    Digest, Endpoint, ExchangeDef, Limited, Login, Membership, Parameter, Policy, PolicyKind, QueueDeclaration,
    ShovelChange, ShovelKey, Topology, VhostDef,
};
use crate::auth::{PasswordHash, Permission, TopicPermission, User};
use crate::blocking::aside;
use crate::error::{Code, Error, Result, refuse};
use crate::ids::{ClientId, Name, QueueId};
use crate::message::Table;
use crate::queue::Millis;

pub(super) const RESERVED_PREFIX: &str = "amq.";
pub const DEFAULT_VHOST: &str = "/";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Membership(Membership),
    /// All take effect, or none. A refusal begins with the label of the one at fault, if that has one.
    All(Vec<(String, Command)>),
    PutUser(User),
    DeleteUser(Name),
    PutPermission(Arc<Permission>),
    DeletePermission {
        vhost: Name,
        user: Name,
    },
    PutTopicPermission(Arc<TopicPermission>),
    DeleteTopicPermissions {
        vhost: Name,
        user: Name,
        exchange: Option<Name>,
    },
    SetLimit {
        subject: Limited,
        name: Name,
        value: Option<u64>,
    },
    PutParameter(Parameter),
    DeleteParameter(Name),
    Shovel(ShovelKey, ShovelChange),
    PutVhost(VhostDef),
    DeleteVhost(Name),
    PutPolicy(Arc<Policy>),
    DeletePolicy {
        vhost: Name,
        kind: PolicyKind,
        name: Name,
    },
    DeclareExchange(ExchangeDef),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    /// Sets these arguments, and removes those that are void.
    ChangeArguments(QueueId, Table),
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
    /// Deletes the queue, unless a binding leads to it.
    DeleteUnbound {
        vhost: Name,
        name: Name,
    },
    OpenLogin {
        login: Login,
        password: PasswordHash,
        now: Millis,
    },
    CloseLogin {
        user: Name,
        digest: Digest,
    },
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
        aside(command.weight(), || draft.apply(command))?;
        Ok(draft.finish())
    }
}

impl Command {
    pub fn all(commands: impl IntoIterator<Item = Self>) -> Self {
        Self::All(commands.into_iter().map(|command| (String::new(), command)).collect())
    }

    /// For [`aside`]: as many bytes as could be copied in the time that it takes to apply.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::All(commands) => commands.len() << 14,
            // These may touch every queue.
            Self::DeleteVhost(_) | Self::PutPolicy(_) | Self::DeletePolicy { .. } => usize::MAX,
            _ => 0,
        }
    }
}

impl Draft {
    fn apply(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Membership(command) => self.membership(command)?,
            Command::All(commands) => {
                for (label, command) in commands {
                    self.apply(command).map_err(|error| match label.is_empty() {
                        true => error,
                        false => Error { code: Code::PreconditionFailed, text: format!("{label}: {}", error.text) },
                    })?;
                }
            }
            Command::PutUser(user) => self.put_user(user),
            Command::DeleteUser(name) => self.delete_user(&name)?,
            Command::OpenLogin { login, password, now } => self.open_login(login, &password, now)?,
            Command::CloseLogin { user, digest } => self.close_login(&user, digest),
            Command::PutPermission(permission) => self.put_permission(permission)?,
            Command::DeletePermission { vhost, user } => self.delete_permission(&vhost, &user)?,
            Command::PutTopicPermission(permission) => self.put_topic_permission(permission)?,
            Command::DeleteTopicPermissions { vhost, user, exchange } => {
                self.delete_topic_permissions(&vhost, &user, exchange)?;
            }
            Command::SetLimit { subject, name, value } => self.set_limit(subject, &name, value)?,
            Command::PutParameter(parameter) => self.put_parameter(parameter),
            Command::DeleteParameter(name) => self.remove(Record::Parameter(self.parameter(&name)?.clone())),
            Command::Shovel(key, change) => self.change_shovel(key, change)?,
            Command::PutVhost(vhost) => self.put_vhost(vhost),
            Command::DeleteVhost(name) => self.delete_vhost(&name)?,
            Command::PutPolicy(policy) => self.put_policy(policy)?,
            Command::DeletePolicy { vhost, kind, name } => self.delete_policy(&vhost, kind, &name)?,
            Command::DeclareExchange(exchange) => self.declare_exchange(exchange)?,
            Command::DeleteExchange { vhost, name, if_unused } => self.delete_exchange(&vhost, &name, if_unused)?,
            Command::DeclareQueue(queue) => self.check_room_for(&queue).and_then(|()| self.declare_queue(queue))?,
            Command::ChangeArguments(queue, changes) => self.change_arguments(queue, &changes)?,
            Command::DeleteQueues(queues) => queues.into_iter().for_each(|queue| self.delete_queue(queue)),
            Command::DeleteUnbound { vhost, name } => self.delete_unbound(&vhost, &name),
            Command::Bind { bound, vhost, source, to, key, arguments, client } => {
                self.bind(bound, (vhost, source), to, key, arguments, client)?;
            }
        }
        Ok(())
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
