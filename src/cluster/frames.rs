//! Records as frames. A large one travels in pieces, since tonic copies each frame without a pause.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Status, Streaming};

use super::proto::Frame;
use crate::blocking::aside;
use crate::storage::record;

const PIECE_BYTES: usize = 2 << 20;

/// Whole records. It ends when the call does, for whatever reason.
pub type Frames = BoxStream<'static, Frame>;

pub fn encode(value: &impl Serialize) -> Frame {
    let size = postcard::experimental::serialized_size(value).unwrap_or(0);
    Frame { record: aside(size, || record::encode(value)), remaining: 0 }
}

pub fn decode<T: DeserializeOwned>(frame: &Frame) -> Result<T, Status> {
    let decoded = aside(frame.record.len(), || record::try_decode(&frame.record));
    decoded.map_err(|error| Status::invalid_argument(format!("cannot read a frame: {error}")))
}

/// Joins the pieces that arrive.
pub(super) fn frames(stream: Streaming<Frame>) -> Frames {
    let mut record = Vec::new();
    let join = move |piece: Frame| {
        if piece.remaining == 0 && record.is_empty() {
            return Some(piece);
        }
        record.reserve_exact(piece.record.len() + piece.remaining as usize);
        record.extend_from_slice(&piece.record);
        (piece.remaining == 0).then(|| Frame { record: std::mem::take(&mut record).into(), remaining: 0 })
    };
    tokio_stream::StreamExt::filter_map(tokio_stream::StreamExt::map_while(stream, Result::ok), join).boxed()
}

/// The pieces to send. It also hides the `dyn` of its stream, over which rustc cannot prove tonic's calls `Send`.
pub(super) struct Outgoing {
    records: Frames,
    rest: bytes::Bytes,
}

impl Outgoing {
    pub fn new(records: impl Stream<Item = Frame> + Send + 'static) -> Self {
        Self { records: records.boxed(), rest: bytes::Bytes::new() }
    }
}

impl Stream for Outgoing {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        if self.rest.is_empty() {
            let Some(whole) = std::task::ready!(self.records.poll_next_unpin(context)) else {
                return Poll::Ready(None);
            };
            self.rest = whole.record;
        }
        let length = self.rest.len().min(PIECE_BYTES);
        let record = self.rest.split_to(length);
        Poll::Ready(Some(Frame { record, remaining: self.rest.len() as u64 }))
    }
}
