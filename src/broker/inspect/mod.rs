//! What operators do with stored messages: look at them, move them, back them up and restore them.

mod backup;
mod moving;
mod restore;

use std::collections::VecDeque;
use std::ops::Range;

use base64::prelude::*;
use rangemap::RangeSet;

use super::Broker;
use crate::error::{Error, Result, refusal};
use crate::ids::{ConsumerId, GroupId, QueueId, ShardId};
use crate::queue::{Declined, MessageId, Outline, Page, Parcel, Selection, State};
use crate::shard::protocol::{Answer, Call, Epoch, Inspection};
use crate::topology::QueueDef;
pub use moving::Moved;

/// The bounds of one answer, beyond its count.
const MAX_BYTES: usize = 8 << 20;
const MAX_READS: usize = 64;

/// The messages that are still to be gone through: these ids in this shard, and all in any later one.
#[derive(Debug, Clone, PartialEq)]
pub struct Cursor {
    shard: ShardId,
    ids: RangeSet<MessageId>,
}

impl Cursor {
    pub fn at_start() -> Self {
        Self::over(Selection::everything())
    }

    pub fn over(ids: RangeSet<MessageId>) -> Self {
        Self { shard: ShardId::default(), ids }
    }

    pub fn encode(&self) -> String {
        let fields = (self.shard.0, Vec::from_iter(self.ids.iter()));
        BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(&fields).expect("numbers can be encoded"))
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (shard, ids): (u32, Vec<Range<MessageId>>) =
            postcard::from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
        ids.iter().all(|ids| !ids.is_empty()).then(|| Self { shard: GroupId(shard), ids: ids.into_iter().collect() })
    }
}

fn unreachable() -> Error {
    refusal!(InternalError, "the node that has the messages is down or inaccessible")
}

impl Broker {
    /// Sends at once, whenever the answer is awaited.
    fn inspect(&self, shard: ShardId, inspection: Inspection) -> impl Future<Output = Answer> + use<> {
        self.link(shard).call(Call::Inspect(inspection.into()))
    }

    async fn page(
        &self,
        shard: ShardId,
        queue: QueueId,
        selection: Selection,
        holder: Option<ConsumerId>,
    ) -> Result<(Page, Epoch)> {
        match self.inspect(shard, Inspection::Browse(queue, selection, holder)).await {
            Answer::Page(page, epoch) => Ok((*page, epoch)),
            _ => Err(unreachable()),
        }
    }

    pub async fn outline(&self, stream: &QueueDef) -> Result<Outline> {
        match self.inspect(stream.target.shard, Inspection::Outline(stream.target.queue)).await {
            Answer::Outline(outline) => Ok(outline),
            Answer::Unavailable => Err(unreachable()),
            _ => Err(refusal!(PreconditionFailed, "{stream} is not a stream")),
        }
    }

    pub async fn delete_group(&self, stream: &QueueDef, id: &str) -> Result<()> {
        match self.inspect(stream.target.shard, Inspection::DeleteGroup(stream.target.queue, id.into())).await {
            Answer::Done => Ok(()),
            Answer::Unavailable => Err(unreachable()),
            Answer::Declined(Declined::InUse) => Err(refusal!(PreconditionFailed, "group '{id}' has consumers")),
            _ => Err(refusal!(NotFound, "no group '{id}'")),
        }
    }

    /// Reads up to `most` messages of a queue that may have a part in several shards, which are given in order.
    pub async fn browse(
        &self,
        shards: &[ShardId],
        queue: QueueId,
        state: Option<State>,
        cursor: Cursor,
        mut most: u32,
    ) -> Result<(Vec<Parcel>, Option<Cursor>)> {
        let mut shards = VecDeque::from_iter(shards.iter().copied().filter(|shard| *shard >= cursor.shard));
        let same = cursor.shard == ShardId::default() || shards.front() == Some(&cursor.shard);
        let (mut ids, mut parcels, mut bytes) =
            (if same { cursor.ids } else { Selection::everything() }, Vec::new(), 0);
        for _ in 0..MAX_READS {
            let Some(&shard) = shards.front().filter(|_| most > 0 && bytes < MAX_BYTES) else { break };
            let (page, _) = self.page(shard, queue, Selection { ids, state, most }, None).await?;
            for parcel in &page.parcels {
                (most, bytes) = (most - parcel.chunk.count(), bytes + parcel.chunk.size());
            }
            parcels.extend(page.parcels);
            ids = page.rest;
            if ids.is_empty() {
                shards.pop_front();
                ids = Selection::everything();
            }
        }
        Ok((parcels, shards.front().map(|&shard| Cursor { shard, ids })))
    }
}
