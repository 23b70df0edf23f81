//! Headers that a consumer adds to a message as it gives it back. Chunks never change, so the run keeps them.

use std::ops::Range;

use super::run::RunRecord;
use super::{MessageId, Queue, run_at};
use crate::ids::ConsumerId;
use crate::message::{Chunk, ChunkBuilder, Message, Property, Table};

/// For one message. They are part of the run's record, which is written whole.
pub const MAX_ANNOTATION_BYTES: usize = 1024;

impl Queue {
    /// Earlier annotations stay, unless they have the same name or leave no room.
    pub fn annotate(&mut self, consumer: ConsumerId, ids: Range<MessageId>, headers: &Table) {
        for id in self.consumers.held(consumer, &ids).into_iter().flatten() {
            let run = run_at(&mut self.runs, id).expect("a run with messages out is in memory");
            let place = run.indexes(&(id..id + 1));
            let merged = run.record.annotations.get(&place.start).map(|old| old.view().with(headers.view()).finish());
            let merged = merged.filter(|merged| merged.view().entries().len() <= MAX_ANNOTATION_BYTES);
            run.record.annotations.insert(place, merged.unwrap_or_else(|| headers.clone()));
            self.unsaved.touch(run);
        }
    }
}

impl RunRecord {
    /// These messages of the run's chunk with their annotations, if any has some.
    pub(super) fn annotated(&self, chunk: &Chunk, indexes: &Range<u32>) -> Option<Chunk> {
        self.annotations.overlaps(indexes).then(|| {
            let mut annotated = ChunkBuilder::default();
            for (index, message) in indexes.clone().zip(chunk.messages(indexes.clone())) {
                let properties = self.annotations.get(&index).map(|added| {
                    let headers = message.read_properties().headers.with(added.view());
                    message.properties_with(&[(Property::Headers, Some(headers.view().entries()))])
                });
                annotated.push(&Message { properties: properties.as_deref().unwrap_or(message.properties), ..message });
            }
            annotated.finish()
        })
    }
}
