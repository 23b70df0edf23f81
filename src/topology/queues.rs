//! Declaring and deleting queues.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::commands::{check_same, check_unreserved};
use super::policies::{Subject, configure};
use super::records::{Draft, Record};
use super::{Binding, Described, Destination, QueueDef, ShardKind, Target};
use crate::error::{Result, refuse};
use crate::ids::{ClientId, Name, QueueId};
use crate::message::{Table, TableBuilder};
use crate::queue::{Config, KEEP_ACKNOWLEDGED, QueueType, check_equivalent};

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

/// They decide where a queue lives, or who may consume from it.
const FIXED_ARGUMENTS: [&str; 3] = ["x-queue-type", "x-quorum-initial-group-size", "x-single-active-consumer"];

impl QueueDef {
    /// The arguments, with some set, and those that are void in `changes` removed.
    pub fn arguments_with(&self, changes: &Table) -> Table {
        let changed = HashSet::<_>::from_iter(changes.view().iter().map(|(name, _)| name));
        let kept = self.arguments.view().iter().filter(|(name, _)| !changed.contains(name));
        kept.chain(changes.view().iter().filter(|(_, value)| !value.is_void())).collect::<TableBuilder>().finish()
    }
}

impl Draft {
    pub(super) fn declare_queue(&mut self, new: QueueDeclaration) -> Result<()> {
        let QueueDeclaration { vhost, name, durable, exclusive, auto_delete, arguments, client, .. } = new;
        let owner = exclusive.then_some(client);
        if let Some(current) = self.vhost(&vhost)?.queues.get(&name) {
            if current.owner != owner {
                return Err(current.locked());
            }
            check_same("durable", durable && !exclusive, current.durable, current)?;
            check_same("auto_delete", auto_delete, current.auto_delete, current)?;
            return current.declared().check_redeclare(current.arguments.view(), arguments.view(), current);
        }
        if !new.server_named {
            check_unreserved("queue", &name)?;
        }
        let described = Described("queue", &name, &vhost);
        let config = Config::parse(arguments.view(), &described)?;
        let flags = [(auto_delete, "auto-delete"), (exclusive, "exclusive-owner"), (!durable, "non-durable")];
        if let (QueueType::Quorum | QueueType::Stream, Some((_, flag))) =
            (config.kind, flags.iter().find(|(set, _)| *set))
        {
            refuse!(PreconditionFailed, "invalid property '{flag}' for {described}");
        }
        if new.server_named && config.kind == QueueType::Stream {
            refuse!(PreconditionFailed, "Cannot declare a server-named queue for type rabbit_stream_queue");
        }
        let durable = durable && !exclusive;
        let policy = self.vhosts[&vhost].effective_policy(Subject::of(&config), &name);
        let config = configure(&arguments, policy.as_deref());
        let kind = match (durable, config.one_copy) {
            (false, _) => ShardKind::Transient,
            (true, true) => ShardKind::OneCopy,
            (true, false) => ShardKind::Replicated,
        };
        let queue = QueueId(self.count(|counters| counters.queues += 1).queues);
        let target = Target {
            shard: self.place(kind, queue, client, config.client_local)?,
            kind,
            priorities: config.priorities(),
            queue,
        };
        self.put(Record::Queue(
            QueueDef { vhost, name, target, durable, auto_delete, owner, arguments, policy }.into(),
        ));
        Ok(())
    }

    pub(super) fn change_arguments(&mut self, id: QueueId, changes: &Table) -> Result<()> {
        let Some(queue) = self.queues.get(&id).cloned() else { refuse!(NotFound, "the queue has been deleted") };
        let arguments = queue.arguments_with(changes);
        let priorities = Config::parse(arguments.view(), &queue)?.priorities();
        for name in FIXED_ARGUMENTS {
            if check_equivalent(&[name], queue.arguments.view(), arguments.view(), &queue).is_err() {
                refuse!(PreconditionFailed, "arg '{name}' of {queue} cannot change: move the messages to a new queue");
            }
        }
        if queue.arguments.get(KEEP_ACKNOWLEDGED).is_some() != arguments.get(KEEP_ACKNOWLEDGED).is_some() {
            refuse!(PreconditionFailed, "arg '{KEEP_ACKNOWLEDGED}' of {queue} can change, but not come or go");
        }
        // Bindings carry the target, and so the priorities.
        let target = Target { priorities, ..queue.target };
        let mut bindings = self.vhosts[&queue.vhost].bindings_to(&Destination::Queue(queue.target));
        bindings.retain(|_| target != queue.target);
        bindings.iter().for_each(|binding| self.remove(Record::Binding(binding.clone())));
        self.put(Record::Queue(QueueDef { target, arguments, ..QueueDef::clone(&queue) }.into()));
        for binding in bindings {
            let destination = Destination::Queue(target);
            self.put(Record::Binding(Binding { destination, ..Binding::clone(&binding) }.into()));
        }
        Ok(())
    }

    pub(super) fn delete_unbound(&mut self, vhost: &str, name: &str) {
        let found = self.vhosts.get(vhost).and_then(|vhost| Some((vhost, vhost.queues.get(name)?.target)));
        if let Some((_, target)) = found.filter(|(vhost, it)| vhost.bindings_to(&Destination::Queue(*it)).is_empty()) {
            self.delete_queue(target.queue);
        }
    }

    pub(super) fn delete_queue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get(&id).cloned() {
            self.unbind(self.vhosts[&queue.vhost].bindings_to(&Destination::Queue(queue.target)));
            self.remove(Record::Queue(queue));
        }
    }
}
