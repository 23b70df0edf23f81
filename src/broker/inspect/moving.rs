//! Moving ready messages to other queues. They are kept from consumers, published, and removed once confirmed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use serde::Serialize;

use super::{Cursor, unreachable};
use crate::broker::Broker;
use crate::broker::packer::{Class, Packer};
use crate::error::{Result, refuse};
use crate::ids::{ClientId, ConsumerId};
use crate::message::{Message, Origin};
use crate::queue::{MessageId, Parcel, QueueType, Selection, Sender, State};
use crate::shard::protocol::{ANY_EPOCH, Answer, Batch, Body, Epoch, Inspection};
use crate::topology::{QueueDef, Target};

const MESSAGES_PER_STEP: u32 = 10_000;
/// A request begins no further step after this long.
const REQUEST_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Serialize)]
pub struct Moved {
    pub moved: u64,
    /// Their target was full or gone, so they are where they were.
    pub refused: u64,
    /// They are no dead letters, or died in a queue that does not exist.
    pub without_origin: u64,
}

impl Broker {
    /// Moves messages for a while, without a target each to the queue that it last died in. The future must be run
    /// to its end, or messages stay out of the consumers' reach.
    pub async fn move_messages(
        self: &Arc<Self>,
        source: &QueueDef,
        target: Option<Target>,
        Cursor { mut ids, .. }: Cursor,
    ) -> Result<(Moved, Option<Cursor>)> {
        static LAST_HOLDER: AtomicU32 = AtomicU32::new(0);
        if source.declared().kind == QueueType::Stream {
            refuse!(PreconditionFailed, "messages cannot be moved out of {source}, since it is a stream");
        }
        let (Target { shard, queue, .. }, began, mut moved) = (source.target, Instant::now(), Moved::default());
        while !ids.is_empty() && began.elapsed() < REQUEST_TIME {
            self.check_publishing()?;
            let (client, number) = (ClientId::of_api(self.incarnation()), LAST_HOLDER.fetch_add(1, Relaxed));
            let (holder, mut removed) = (ConsumerId { client, session: 1, number }, Vec::new());
            let selection = Selection { ids, state: Some(State::Ready), most: MESSAGES_PER_STEP };
            let step = async {
                let (page, epoch) = self.page(shard, queue, selection, Some(holder)).await?;
                self.copy(source, target, (&page.parcels, epoch), &mut removed, &mut moved).await.map(|()| page.rest)
            };
            let rest = step.await;
            loop {
                match self.inspect(shard, Inspection::Done(queue, holder, removed.clone())).await {
                    Answer::Done => break,
                    Answer::InUse => tokio::time::sleep(Duration::from_millis(20)).await,
                    _ => return Err(unreachable()),
                }
            }
            ids = rest?;
        }
        Ok((moved, (!ids.is_empty()).then(|| Cursor::over(ids))))
    }

    pub(in crate::broker) fn check_publishing(&self) -> Result<()> {
        self.check_lease();
        match self.alarm() {
            Some(alarm) => refuse!(InternalError, "publishers are blocked: the node is {}", alarm.reason()),
            None => Ok(()),
        }
    }

    /// Publishes messages, and adds those that are confirmed to `removed`.
    async fn copy(
        &self,
        source: &QueueDef,
        target: Option<Target>,
        (parcels, epoch): (&[Parcel], Epoch),
        removed: &mut Vec<(Range<MessageId>, Epoch)>,
        moved: &mut Moved,
    ) -> Result<()> {
        let (topology, mut packer, mut sent) = (self.topology.current(), Packer::default(), Vec::new());
        let queues = &topology.vhost(&source.vhost)?.queues;
        for parcel in parcels {
            // A history that a client wrote could name a queue that the client may not reach.
            let has_died = matches!(parcel.label.sender, Sender::DeadLetter { .. } | Sender::Operator);
            for (id, message) in parcel.ids().zip(parcel.chunk.all()) {
                let back = || {
                    let Origin { queue, exchange, routing_key } = Origin::of(&message).filter(|_| has_died)?;
                    let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
                    Some((queues.get(queue)?.target, Message { exchange, routing_key, ..message }))
                };
                let Some((target, message)) = target.map(|target| (target, message)).or_else(back) else {
                    moved.without_origin += 1;
                    continue;
                };
                packer.add(&message, Class::of(&message, Sender::Operator), &[target], false);
                sent.push((id, if parcel.label.durable { ANY_EPOCH } else { epoch }));
            }
        }
        let mut batches = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        packer
            .finish()
            .for_each(|(append, source)| batches.entry(source.shard).or_default().extend([(append, source)]));
        let answers = batches.into_iter().map(|(shard, (appends, sources))| {
            (self.link(shard).ask(Body::Batch(Batch { appends, urgent: true, ..Batch::default() })), sources)
        });
        let (mut confirmed, mut outcome) = (RangeSet::new(), Ok(()));
        for (answer, sources) in answers.collect::<Vec<_>>() {
            let refused = match answer.await {
                Answer::Done => Vec::new(),
                Answer::Refused(refused) => refused,
                _ => {
                    outcome = Err(unreachable());
                    continue;
                }
            };
            confirmed.extend(sources.iter().flat_map(|source| source.places(0..source.count)));
            for (append, indexes) in refused {
                moved.refused += indexes.len() as u64;
                sources[append as usize].places(indexes).for_each(|places| confirmed.remove(places));
            }
        }
        for (id, epoch) in confirmed.into_iter().flatten().map(|place| sent[place as usize]) {
            moved.moved += 1;
            match removed.last_mut().filter(|(ids, last)| (ids.end, *last) == (id, epoch)) {
                Some((ids, _)) => ids.end += 1,
                None => removed.push((id..id + 1, epoch)),
            }
        }
        outcome
    }
}
