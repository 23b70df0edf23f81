//! Operations that take several steps, and need no session.

use std::sync::Arc;

use super::{Broker, Churn, Principal};
use crate::error::{Error, Result, refusal, refuse};
use crate::message::TableBuilder;
use crate::queue::{Declined, MAX_GROUPS, Status};
use crate::shard::protocol::{Answer, Call};
use crate::topology::{Command, QueueDeclaration, QueueDef};

/// The error for an answer that is not the one hoped for.
pub(super) fn refused(answer: &Answer, queue: &QueueDef) -> Error {
    match answer {
        Answer::Declined(Declined::InUse) => refusal!(AccessRefused, "{queue} in exclusive use"),
        Answer::Declined(Declined::OtherManner) => refusal!(
            PreconditionFailed,
            "the group's consumers of {queue} have another x-auto-commit or x-single-active-consumer"
        ),
        Answer::Declined(Declined::TooManyGroups) => {
            refusal!(PreconditionFailed, "{queue} has {MAX_GROUPS} groups already")
        }
        Answer::Unavailable => refusal!(NotFound, "home node of {queue} is down or inaccessible"),
        _ => refusal!(NotFound, "no {queue}"),
    }
}

impl Broker {
    /// Changes the topology, without a write if there is nothing to change.
    pub async fn change(&self, command: Command) -> Result<()> {
        if self.topology.would_change(&command)? { self.topology.change(command).await } else { Ok(()) }
    }

    /// Checks that a client may declare a queue, and applies the vhost's default type.
    pub fn prepare_declaration(&self, principal: &Principal, mut queue: QueueDeclaration) -> Result<Command> {
        let topology = self.topology.current();
        // Or the permissions would be checked for one value of an argument, and the queue would obey another.
        queue.arguments = queue.arguments.view().distinct().collect::<TableBuilder>().finish();
        topology.vhost(&queue.vhost)?.give_type(&mut queue);
        let command = Command::DeclareQueue(queue);
        principal.check_command(&topology, &command)?;
        self.count_churn(Churn::QueueDeclared, 1);
        Ok(command)
    }

    pub async fn purge_queue(&self, queue: &QueueDef) -> Result<u64> {
        if queue.declared().is_log() {
            refuse!(NotImplemented, "queue.purge not supported by stream queues {queue}");
        }
        match self.link(queue.target.shard).call(Call::Purge(queue.target.queue)).await {
            Answer::Purged(messages) => Ok(messages),
            other => Err(refused(&other, queue)),
        }
    }

    /// Returns the number of messages that were ready.
    pub async fn delete_queue(&self, queue: Arc<QueueDef>, if_unused: bool, if_empty: bool) -> Result<u64> {
        let status = match self.link(queue.target.shard).call(Call::Status(queue.target.queue)).await {
            Answer::Status(status) => status,
            Answer::Unavailable if if_unused || if_empty => return Err(refused(&Answer::Unavailable, &queue)),
            _ => Status::default(),
        };
        if if_empty && status.ready > 0 {
            refuse!(PreconditionFailed, "{queue} not empty");
        }
        if if_unused && status.consumers > 0 {
            refuse!(PreconditionFailed, "{queue} in use");
        }
        self.change(Command::DeleteQueues(vec![queue.target.queue])).await.map(|()| status.ready)
    }
}
