//! Transactions. Publishes are routed, and tags checked, at once; both take effect at the commit.

use std::sync::Arc;

use foldhash::HashMap;

use super::unacked::Held;
use super::{Awaited, Mode, Session};
use crate::broker::client::Purpose;
use crate::broker::packer::Class;
use crate::error::{Result, refuse};
use crate::ids::QueueId;
use crate::message::{ChunkBuilder, Message};
use crate::queue::Outcome;
use crate::topology::{QueueDef, Target, Topology};

const MAX_OPERATIONS: usize = 65_536;
const MAX_BODY_BYTES: usize = 128 << 20;
/// Keeps huge properties and routes from getting round the limit on bodies.
const MAX_BYTES: usize = 2 * MAX_BODY_BYTES;

pub struct Publish {
    targets: Arc<[Target]>,
    class: Class,
    mandatory: bool,
}

#[derive(Default)]
pub struct Transaction {
    messages: ChunkBuilder,
    pub publishes: Vec<Publish>,
    /// The targets of the publishes, as they were then.
    queues: HashMap<QueueId, Arc<QueueDef>>,
    pub settled: Vec<(Held, Outcome)>,
    operations: usize,
    body_bytes: usize,
    route_bytes: usize,
}

impl Transaction {
    pub fn count_operation(&mut self) -> Result<()> {
        self.operations += 1;
        if self.operations > MAX_OPERATIONS {
            refuse!(PreconditionFailed, "transaction has more than {MAX_OPERATIONS} operations");
        }
        Ok(())
    }

    pub fn publish(
        &mut self,
        message: &Message<'_>,
        class: Class,
        mandatory: bool,
        targets: &[Target],
        topology: &Topology,
    ) -> Result<()> {
        self.count_operation()?;
        let previous =
            self.publishes.last().map(|previous| &previous.targets).filter(|previous| ***previous == *targets);
        self.route_bytes += previous.map_or(size_of_val(targets), |_| 0);
        self.body_bytes += message.body.len();
        if self.body_bytes > MAX_BODY_BYTES || self.messages.size() + self.route_bytes > MAX_BYTES {
            refuse!(PreconditionFailed, "transaction has more than {MAX_BODY_BYTES} bytes of messages");
        }
        for target in targets.iter().filter(|_| previous.is_none()) {
            self.queues.extend(topology.queues.get(&target.queue).map(|queue| (target.queue, queue.clone())));
        }
        let targets = previous.cloned().unwrap_or_else(|| targets.into());
        self.publishes.push(Publish { targets, class, mandatory });
        self.messages.push(message);
        Ok(())
    }
}

impl Session<'_> {
    pub fn select_transactions(&mut self) -> Result<()> {
        match self.state.mode {
            Mode::Confirm => refuse!(PreconditionFailed, "cannot switch from confirm to tx mode"),
            Mode::Plain => self.state.mode = Mode::Transaction(Box::default()),
            Mode::Transaction(_) => {}
        }
        self.done()
    }

    fn take_transaction(&mut self) -> Result<Transaction> {
        match &mut self.state.mode {
            Mode::Transaction(transaction) => Ok(std::mem::take(transaction)),
            _ => refuse!(PreconditionFailed, "channel is not transactional"),
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        let Transaction { messages, publishes, settled, queues: mut deleted, .. } = self.take_transaction()?;
        let topology = self.broker().topology.current();
        deleted.retain(|id, _| topology.has_deleted(*id));
        for (message, Publish { targets, class, mandatory }) in messages.finish().all().zip(publishes) {
            for queue in targets.iter().filter_map(|target| deleted.get(&target.queue)) {
                if !topology.vhost(&queue.vhost)?.queues.contains_key(&queue.name) {
                    refuse!(ResourceError, "failed to deliver message: no {queue}");
                }
                // Another queue has taken its name.
                self.state.confirms.failed = true;
            }
            self.state.confirms.expect(self.id, &mut self.shared.outbox);
            self.shared.outbox.gathered().packer.add(&message, class, &targets, false);
            if targets.is_empty() {
                self.unroutable(message, mandatory);
            }
        }
        settled.into_iter().for_each(|(held, outcome)| self.let_go(held, outcome));
        self.share_out();
        self.shared.flush();
        self.state.awaited = Some(Awaited::Commit(self.shared.outbox.sync(&[], Purpose::Session(self.id))));
        Ok(())
    }

    /// What was acknowledged is outstanding again, but is not requeued.
    pub fn rollback(&mut self) -> Result<()> {
        for (held, _) in self.take_transaction()?.settled {
            self.state.unacked.insert(held);
        }
        self.done()
    }
}
