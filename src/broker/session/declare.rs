//! A session's operations on exchanges, queues and bindings.

use std::sync::Arc;

use super::{Session, generate_name, reply_to};
use crate::auth::Right;
use crate::broker::admin::refused;
use crate::broker::{Broker, Completion};
use crate::error::{Code, Result, refusal};
use crate::ids::Name;
use crate::message::TableRef;
use crate::queue::Status;
use crate::shard::protocol::{Answer, Call};
use crate::topology::{
    Command, Endpoint, ExchangeDef, ExchangeKind, QueueDeclaration, QueueDef, refuse_default_exchange,
};

#[derive(Debug, Clone, Copy)]
pub struct Flags {
    pub durable: bool,
    pub auto_delete: bool,
    /// For an exchange, internal; for a queue, exclusive.
    pub restricted: bool,
}

/// RabbitMQ drops line breaks from the names that are declared, deleted or bound.
fn clean(name: &str) -> Name {
    name.replace(['\r', '\n'], "").into()
}

/// Puts off the queue's expiry. If it is too late for that, the queue is gone when this returns.
async fn redeclare(broker: &Broker, queue: &QueueDef) -> Result<Status> {
    match broker.link(queue.target.shard).call(Call::Declare(queue.target.queue)).await {
        Answer::Status(status) => Ok(status),
        other => {
            if other == Answer::Dying {
                broker.change(Command::DeleteQueues(vec![queue.target.queue])).await?;
            }
            Err(refused(&other, queue))
        }
    }
}

impl Session<'_> {
    fn change(&mut self, command: Command) -> Result<()> {
        self.shared.principal.check_command(&self.broker().topology.current(), &command)?;
        if !self.broker().topology.would_change(&command)? {
            return self.done();
        }
        self.spawn(|broker| async move { broker.topology.change(command).await.map(|()| Completion::Done) })
    }

    pub fn declare_exchange(&mut self, name: &str, kind: &str, flags: Flags, arguments: TableRef<'_>) -> Result<()> {
        let plain = ExchangeDef::new(self.shared.vhost.clone(), clean(name), ExchangeKind::parse(kind)?);
        let (Flags { durable, auto_delete, restricted: internal }, arguments) = (flags, arguments.into());
        self.change(Command::DeclareExchange(ExchangeDef { durable, auto_delete, internal, arguments, ..plain }))
    }

    pub fn find_exchange(&mut self, name: &str) -> Result<()> {
        let name = clean(name);
        if name.is_empty() {
            return refuse_default_exchange();
        }
        self.check_entry()?;
        self.broker().topology.current().vhost(&self.shared.vhost)?.exchange(&name)?;
        self.done()
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<()> {
        self.change(Command::DeleteExchange { vhost: self.shared.vhost.clone(), name: clean(name), if_unused })
    }

    pub fn bind_exchange(
        &mut self,
        bound: bool,
        destination: &str,
        source: &str,
        key: &str,
        arguments: TableRef<'_>,
    ) -> Result<()> {
        self.bind(bound, Endpoint::Exchange(clean(destination)), source, key.into(), arguments)
    }

    pub fn bind_queue(
        &mut self,
        bound: bool,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: TableRef<'_>,
    ) -> Result<()> {
        let name = clean(self.or_last_queue(queue)?);
        let key = if queue.is_empty() && key.is_empty() { name.clone() } else { key.into() };
        self.bind(bound, Endpoint::Queue(name), exchange, key, arguments)
    }

    fn bind(&mut self, bound: bool, to: Endpoint, source: &str, key: Name, arguments: TableRef<'_>) -> Result<()> {
        let (vhost, source, client) = (self.shared.vhost.clone(), clean(source), self.shared.outbox.client);
        self.change(Command::Bind { bound, vhost, source, to, key, arguments: arguments.into(), client })
    }

    /// An empty name asks the broker for one.
    pub fn declare_queue(&mut self, name: &str, flags: Flags, arguments: TableRef<'_>) -> Result<()> {
        let name = clean(name);
        if name.starts_with(reply_to::NAME) {
            return self.find_queue(&name);
        }
        let (server_named, Flags { durable, auto_delete, restricted: exclusive }) = (name.is_empty(), flags);
        self.shared.has_claims |= exclusive;
        let name = if server_named { generate_name("amq.gen") } else { name };
        let declaration = QueueDeclaration {
            vhost: self.shared.vhost.clone(),
            name: name.clone(),
            server_named,
            durable,
            exclusive,
            auto_delete,
            arguments: arguments.into(),
            client: self.shared.outbox.client,
        };
        let command = self.broker().prepare_declaration(&self.shared.principal, declaration)?;
        let (existed, vhost) = (self.queue(&name).is_ok(), self.shared.vhost.clone());
        self.spawn(|broker| async move {
            loop {
                match broker.change(command.clone()).await {
                    Err(error) if error.code == Code::ResourceLocked && broker.topology.expects_release() => {
                        broker.topology.await_release().await;
                        broker.change(command.clone()).await?;
                    }
                    declared => declared?,
                }
                let queue = broker.topology.current().vhost(&vhost)?.queues.get(&name).cloned();
                let Some(queue) = queue.filter(|_| existed) else {
                    return Ok(Completion::Queue(name, Status::default()));
                };
                match redeclare(&broker, &queue).await {
                    // It was deleted meanwhile, so this declares it anew.
                    Err(_) if broker.topology.current().has_deleted(queue.target.queue) => {}
                    status => return Ok(Completion::Queue(name, status?)),
                }
            }
        })
    }

    pub fn find_queue(&mut self, name: &str) -> Result<()> {
        let name = clean(name);
        if name.starts_with(reply_to::NAME) {
            return self.find_reply_address(name);
        }
        self.check_entry()?;
        let queue = self.queue(&name)?;
        self.spawn(|broker| async move { Ok(Completion::Queue(name, redeclare(&broker, &queue).await?)) })
    }

    pub fn purge_queue(&mut self, name: &str) -> Result<()> {
        let queue = self.queue_for(Right::Read, &clean(self.or_last_queue(name)?))?;
        self.spawn(|broker| async move { broker.purge_queue(&queue).await.map(Completion::Messages) })
    }

    pub fn delete_queue(&mut self, name: &str, if_unused: bool, if_empty: bool) -> Result<()> {
        let (name, vhost) = (clean(self.or_last_queue(name)?), self.shared.vhost.clone());
        let queue = match self.queue_for(Right::Configure, &name) {
            Err(error) if error.code == Code::NotFound => {
                return self.spawn(|broker| async move {
                    broker.topology.await_absence(&vhost, &name).await;
                    Ok(Completion::Messages(0))
                });
            }
            queue => queue?,
        };
        self.spawn(
            |broker| async move { broker.delete_queue(queue, if_unused, if_empty).await.map(Completion::Messages) },
        )
    }

    pub fn check_entry(&self) -> Result<()> {
        self.shared.principal.check_entry(self.broker().topology.current().vhost(&self.shared.vhost)?)
    }

    /// The permission comes first, so that a refusal does not tell whether the queue exists.
    pub(super) fn queue_for(&self, right: Right, name: &str) -> Result<Arc<QueueDef>> {
        self.shared.principal.check_queue(self.broker().topology.current().vhost(&self.shared.vhost)?, right, name)?;
        self.queue(name)
    }

    fn queue(&self, name: &str) -> Result<Arc<QueueDef>> {
        self.broker().topology.current().vhost(&self.shared.vhost)?.queue(name, self.shared.outbox.client).cloned()
    }

    /// An empty name means the queue that this session declared last.
    pub(super) fn or_last_queue<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        let name = if name.is_empty() { self.state.last_queue.as_deref() } else { Some(name) };
        name.ok_or_else(|| refusal!(NotFound, "no previously declared queue"))
    }
}
