//! Declaring and deleting queues.

use serde::{Deserialize, Serialize};

use super::commands::{check_same, check_unreserved};
use super::policies::{Subject, configure};
use super::records::{Draft, Record};
use super::{Described, Destination, QueueDef, ShardKind, Target};
use crate::error::{Result, refuse};
use crate::ids::{ClientId, Name, QueueId};
use crate::message::Table;
use crate::queue::{Config, QueueType};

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
        if let (QueueType::Quorum, Some((_, flag))) = (config.kind, flags.iter().find(|(set, _)| *set)) {
            refuse!(PreconditionFailed, "invalid property '{flag}' for {described}");
        }
        let durable = durable && !exclusive;
        let policy = self.vhosts[&vhost].effective_policy(Subject::Queue(config.kind), &name);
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

    pub(super) fn delete_queue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get(&id).cloned() {
            self.unbind(self.vhosts[&queue.vhost].bindings_to(&Destination::Queue(queue.target)));
            self.remove(Record::Queue(queue));
        }
    }
}
