//! Puts the messages of a backup back in their places.

use futures_util::future::OptionFuture;

use super::unreachable;
use crate::archive::{Bundle, Place};
use crate::blocking::aside;
use crate::broker::Broker;
use crate::error::{Result, refusal};
use crate::ids::{QueueId, ShardId};
use crate::queue::{Label, MAX_EXPIRY};
use crate::shard::protocol::{Answer, Inspection};
use crate::shard::wall_clock;
use crate::topology::{ShardKind, Topology};

impl Broker {
    /// Returns once the messages are stored, with the number of those whose queue does not exist. Nothing is stored
    /// unless all are well-formed.
    pub async fn restore(&self, bundles: &[Bundle]) -> Result<u64> {
        self.check_publishing()?;
        let (topology, mut skipped) = (self.topology.current(), 0);
        let prepare_all = || bundles.iter().map(|bundle| prepare(&topology, bundle)).collect::<Result<Vec<_>>>();
        let calls = aside(bundles.iter().map(Bundle::size).sum(), prepare_all)?;
        let answers = Vec::from_iter(calls.into_iter().map(|call| call.map(|(shard, call)| self.inspect(shard, call))));
        for (bundle, answer) in bundles.iter().zip(answers) {
            match OptionFuture::from(answer).await {
                Some(Answer::Done) => {}
                Some(Answer::NoQueue) | None => skipped += bundle.messages(),
                _ => return Err(unreachable()),
            }
        }
        Ok(skipped)
    }
}

fn prepare(
    topology: &Topology,
    Bundle { vhost, place, parts, positions }: &Bundle,
) -> Result<Option<(ShardId, Inspection)>> {
    let Some(vhost) = topology.vhosts.get(vhost) else { return Ok(None) };
    let (shard, kind, owner) = match place {
        Place::Queue(queue) | Place::Waiting(queue) | Place::Held(queue) => {
            let Some(target) = vhost.queues.get(queue).map(|queue| queue.target) else { return Ok(None) };
            (target.shard, target.kind, target.queue)
        }
        // All in one shard, which keeps their order.
        Place::Due | Place::Delayed => {
            let shard =
                topology.shards.values().find(|shard| shard.kind == ShardKind::Replicated).ok_or_else(unreachable)?;
            (shard.id, shard.kind, QueueId::delays(vhost.def.id))
        }
        Place::Retained => (topology.shelf_shard(), ShardKind::Replicated, QueueId::retained(vhost.def.id)),
    };
    let queue = match place {
        Place::Queue(_) | Place::Delayed | Place::Retained => owner,
        Place::Waiting(_) => owner.waiting_room(),
        Place::Held(_) | Place::Due => owner.spool(),
    };
    let now = wall_clock();
    let parcels = parts.iter().map(|part| {
        let chunk = part.to_chunk().map_err(|why| refusal!(PreconditionFailed, "a message is malformed: {why}"))?;
        let durable = kind == ShardKind::Replicated || kind == ShardKind::OneCopy && part.label.durable;
        let deadline = part.label.deadline.map(|time| time.min(now + 2 * MAX_EXPIRY));
        let bare = Label { durable, sender: part.label.sender, ..Label::default() };
        let label = match place {
            Place::Queue(name) if part.label.is_new => {
                let own = chunk.all().next().and_then(|first| first.read_properties().priority);
                Label { durable, priority: vhost.queues[name].target.lane(own), ..part.label }
            }
            Place::Queue(_) => Label { durable, deadline, ..part.label },
            Place::Waiting(_) => Label { priority: part.label.priority, blind: part.label.blind, ..bare },
            Place::Held(_) | Place::Due | Place::Retained => bare,
            Place::Delayed => Label { deadline: deadline.or(Some(now)), ..bare },
        };
        Ok((label, chunk))
    });
    Ok(Some((shard, Inspection::Restore(queue, vhost.def.id, parcels.collect::<Result<_>>()?, positions.clone()))))
}
