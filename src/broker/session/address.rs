//! `$queue/` addresses, for every protocol: which queue one stands for, and making it at its first use.

use std::sync::Arc;

use super::{Awaited, Consume, Session};
use crate::address::{Address, PREFIX, Verb};
use crate::auth::Right;
use crate::broker::Completion;
use crate::error::{Result, refuse};
use crate::ids::Name;
use crate::message::{Table, TableBuilder, TableRef};
use crate::queue::{Commit, Config, ConsumerArguments, KEEP_ACKNOWLEDGED, QueueType};
use crate::topology::{Described, QUEUE_TYPE, QueueDeclaration, QueueDef, Target, Vhost};

/// How long a queue that an address has made keeps messages for groups that are still to come.
const KEPT_FOR: &str = "5m";

/// The operation that goes on once its queue has been made.
pub enum Resumption {
    Consume { queue: Name, tag: Name, no_ack: bool, exclusive: bool, arguments: Table },
    Get(Name, bool),
}

impl Resumption {
    pub fn of(Consume { queue, tag, no_ack, exclusive, arguments }: Consume<'_>) -> Self {
        Self::Consume { queue: queue.into(), tag: tag.into(), no_ack, exclusive, arguments: arguments.into() }
    }
}

#[inline]
pub fn is_address(exchange: &[u8], key: &[u8]) -> bool {
    exchange.is_empty() && key.starts_with(PREFIX.as_bytes())
}

/// A queue that has the very name wins.
fn read<'a>(vhost: &Vhost, name: &'a str) -> Result<Option<Address<'a>>> {
    Address::parse(name).filter(|_| !vhost.queues.contains_key(name)).transpose()
}

fn work_queue_arguments() -> Table {
    TableBuilder::default().string(QUEUE_TYPE, QueueType::Stream.name()).string(KEEP_ACKNOWLEDGED, KEPT_FOR).finish()
}

impl Session<'_> {
    /// Call before a publish. Returns true if that has to wait for a completion, because its queue is being made.
    #[inline]
    pub fn reach(&mut self, exchange: &[u8], key: &[u8]) -> Result<bool> {
        if is_address(exchange, key) { self.reach_address(&String::from_utf8_lossy(key)) } else { Ok(false) }
    }

    fn reach_address(&mut self, key: &str) -> Result<bool> {
        let missing = |vhost: &Vhost| -> Result<_> {
            Ok(read(vhost, key)?.filter(|address| address.verb.is_none() && !vhost.queues.contains_key(address.queue)))
        };
        if let Some(router) = &self.shared.router
            && missing(router.topology.vhost(&self.shared.vhost)?)?.is_none()
        {
            return Ok(false);
        }
        // Another client may have made the queue since this turn's router was made.
        self.shared.router = None;
        let topology = self.broker().topology.current();
        let vhost = topology.vhost(&self.shared.vhost)?;
        let Some(address) = missing(vhost)? else { return Ok(false) };
        self.shared.principal.check_exchange(vhost, Right::Write, "")?;
        self.create(address.queue).map(|()| true)
    }

    /// The stream that a message to an address commits on, if that is what it does.
    pub(super) fn commit_target(&self, key: &[u8], headers: TableRef<'_>) -> Result<Option<Target>> {
        let (topology, key) = (self.broker().topology.current(), String::from_utf8_lossy(key));
        let stream = match read(topology.vhost(&self.shared.vhost)?, &key)? {
            Some(Address { queue, verb: Some(Verb::Commit), .. }) => self.queue_for(Right::Read, queue)?,
            Some(Address { verb: Some(_), .. }) => {
                refuse!(PreconditionFailed, "'{key}' cannot be used here: settle the delivery itself")
            }
            _ => return Ok(None),
        };
        if stream.declared().kind != QueueType::Stream {
            refuse!(PreconditionFailed, "cannot commit on {stream}, which is not a stream");
        }
        if Commit::read(headers).is_none() {
            refuse!(PreconditionFailed, "a commit needs a string in the header x-group-id, and an offset in x-offset");
        }
        Ok(Some(stream.target))
    }

    /// The queue to read, with the filter of its address. `None` if it is being made, and the operation goes on later.
    pub(super) fn source(
        &mut self,
        name: &str,
        takes_filter: bool,
        resumption: impl FnOnce() -> Resumption,
    ) -> Result<Option<(Arc<QueueDef>, Option<Name>)>> {
        let topology = self.broker().topology.current();
        let vhost = topology.vhost(&self.shared.vhost)?;
        let Some(address) = read(vhost, name)? else {
            return Ok(Some((self.queue_for(Right::Read, self.or_last_queue(name)?)?, None)));
        };
        let filter = address.filter()?.map(Name::from);
        if let Some(filter) = filter.as_ref().filter(|_| !takes_filter) {
            refuse!(PreconditionFailed, "only a consumer can have a filter, such as '{filter}'");
        }
        if vhost.queues.contains_key(address.queue) {
            return Ok(Some((self.queue_for(Right::Read, address.queue)?, filter)));
        }
        // An operation that is going to be refused makes no queue.
        self.shared.principal.check_queue(vhost, Right::Read, address.queue)?;
        let (resumption, queue) = (resumption(), Described("queue", address.queue, &vhost.def.name));
        if let Resumption::Consume { arguments, .. } = &resumption {
            ConsumerArguments::parse(arguments.view(), &Config::parse(work_queue_arguments().view(), &queue)?, &queue)?;
        }
        self.create(address.queue)?;
        self.state.awaited = Some(Awaited::Creation(resumption.into()));
        Ok(None)
    }

    pub(super) fn resume(&mut self, resumption: Resumption) -> Result<()> {
        match resumption {
            Resumption::Consume { queue, tag, no_ack, exclusive, arguments } => {
                self.consume(Consume { queue: &queue, tag: &tag, no_ack, exclusive, arguments: arguments.view() })
            }
            Resumption::Get(queue, no_ack) => self.get(&queue, no_ack),
        }
    }

    fn create(&mut self, name: &str) -> Result<()> {
        let (vhost, name) = (self.shared.vhost.clone(), Name::from(name));
        let declaration = QueueDeclaration {
            vhost: vhost.clone(),
            name: name.clone(),
            server_named: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments: work_queue_arguments(),
            client: self.shared.outbox.client,
        };
        let command = self.broker().prepare_declaration(&self.shared.principal, declaration)?;
        self.spawn(|broker| async move {
            match broker.change(command).await {
                // Any queue will do that another client has declared meanwhile.
                Err(error) if !broker.topology.current().vhost(&vhost)?.queues.contains_key(&name) => Err(error),
                _ => Ok(Completion::Done),
            }
        })
    }
}
