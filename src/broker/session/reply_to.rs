//! Direct reply-to. Its consumer gets a private queue, whose address goes out in place of the well-known name.

use super::Session;
use crate::broker::Completion;
use crate::error::{Result, refusal, refuse};
use crate::ids::{GroupId, Name, QueueId};
use crate::queue::Status;
use crate::shard::protocol::{Answer, Call};
use crate::topology::{Described, ShardKind, Target, Topology};

pub const NAME: &str = "amq.rabbitmq.reply-to";

pub fn resolve(address: &str, topology: &Topology) -> Option<Target> {
    let (shard, queue) = address.strip_prefix(NAME)?.strip_prefix('.')?.split_once('.')?;
    let shard =
        topology.shards.get(&GroupId(shard.parse().ok()?)).filter(|shard| shard.kind == ShardKind::Transient)?;
    Some(Target {
        shard: shard.id,
        kind: shard.kind,
        priorities: Default::default(),
        queue: QueueId::private(u64::from_str_radix(queue, 16).ok()?),
    })
}

impl Session<'_> {
    pub(super) fn open_reply_address(&mut self, no_ack: bool) -> Result<Target> {
        if self.state.reply_to.is_some() {
            refuse!(PreconditionFailed, "reply consumer already set");
        }
        if !no_ack {
            refuse!(PreconditionFailed, "reply consumer cannot acknowledge");
        }
        let (shard, queue) = (self.broker().transient_shard(), QueueId::private(rand::random()));
        self.state.reply_to = Some(format!("{NAME}.{}.{:x}", shard.0, queue.0).into());
        Ok(Target { shard, kind: ShardKind::Transient, priorities: Default::default(), queue })
    }

    /// Servers declare an address to learn whether its client is still there.
    pub(super) fn find_reply_address(&mut self, name: Name) -> Result<()> {
        let missing = refusal!(NotFound, "no {}", Described("queue", &name, &self.shared.vhost));
        self.spawn(|broker| async move {
            if &*name != NAME {
                let target = resolve(&name, &broker.topology.current()).ok_or_else(|| missing.clone())?;
                let Answer::Status(_) = broker.link(target.shard).call(Call::Status(target.queue)).await else {
                    return Err(missing);
                };
            }
            Ok(Completion::Queue(name, Status { consumers: 1, ..Status::default() }))
        })
    }
}
