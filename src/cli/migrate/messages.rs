//! Moves the messages of one queue.
//!
//! They go in as those of a backup do, not as publishes. So they keep their exchange, routing key and `user_id`, a
//! stream keeps its offsets, and no header routes or delays them a second time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::block_in_place;
use xxhash_rust::xxh3::xxh3_128;

use super::brokers::Brokers;
use super::queues::{Key, Queue};
use crate::archive::{Bundle, Part, Place, VERSION};
use crate::cli::api::{Api, Failure};
use crate::message::{ChunkBuilder, Message, Property, TableBuilder};
use crate::queue::{Label, Stamp};
use crate::relay::amqp091::Consumer;
use crate::relay::{self, BackOff, Kind, Report, Route, Shipment, Subscription, Target, Terms};
use crate::shard::wall_clock;

const OFFSET: &str = "x-stream-offset";
/// What RabbitMQ adds to a delivery.
const ADDED: [&str; 3] = [OFFSET, "x-delivery-count", "x-acquired-count"];
const REQUEST_BYTES: usize = 4 << 20;
const PART_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 64 << 20;
const MAX_MESSAGE_BYTES: usize = 512 << 20;
/// A stream's count lags by what a few seconds bring.
const STREAM_SLACK: u64 = 100_000;

/// How far a stream has been copied, since reading one leaves no trace in it. Leveret keeps it as a global parameter.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Bookmark {
    vhost: String,
    stream: String,
    next_offset: i64,
    copied: u64,
}

fn bookmark_name(brokers: &Brokers, key: &Key) -> String {
    format!("migration-{:032x}", xxh3_128(format!("{:?}", (&brokers.origin, key)).as_bytes()))
}

fn bookmark(brokers: &Brokers, key: &Key) -> Result<Bookmark> {
    let fresh = Bookmark { vhost: key.0.clone(), stream: key.1.clone(), ..Bookmark::default() };
    match brokers.to.get(&["global-parameters", &bookmark_name(brokers, key)]) {
        // The stream may have been deleted, to start over.
        Ok(_) if brokers.to.get(&["queues", &key.0, &key.1])?["messages"] == 0 => Ok(fresh),
        Ok(mut found) => Ok(serde_json::from_value(found["value"].take())?),
        Err(error) if matches!(error.downcast_ref(), Some(Failure::NotFound(_))) => Ok(fresh),
        Err(error) => Err(error),
    }
}

/// Of a stream it is an estimate, since RabbitMQ's count lags, and includes entries that are not messages.
pub fn left_in(brokers: &Brokers, key: &Key, queue: &Queue) -> Result<u64> {
    Ok(queue.messages.saturating_sub(if queue.is_stream { bookmark(brokers, key)?.copied } else { 0 }))
}

/// Moves what the queue holds now. Returns how many that were, and whether it was read until nothing more came.
pub async fn move_all(
    brokers: &Brokers,
    (key, queue, expected): (&Key, &Queue, u64),
    progress: &ProgressBar,
    stop: &watch::Receiver<bool>,
) -> Result<(Key, u64, bool)> {
    let terms = Terms {
        buffer_bytes: BUFFER_BYTES,
        back_off: BackOff { first: Duration::from_secs(1), longest: Duration::from_secs(10) },
        persists: false,
        rejects: false,
    };
    let route =
        Move { brokers, key, is_stream: queue.is_stream, expected, progress, backlog: 0.into(), moved: 0.into() };
    let outcome = relay::keep_running(&route, &terms, stop.clone()).await;
    outcome.with_context(|| format!("cannot move queue {:?} in vhost {:?}", key.1, key.0))?;
    let moved = route.moved.load(Relaxed);
    Ok((key.clone(), moved, moved < route.remaining() && !*stop.borrow()))
}

struct Move<'a> {
    brokers: &'a Brokers,
    key: &'a Key,
    is_stream: bool,
    expected: u64,
    progress: &'a ProgressBar,
    backlog: AtomicU64,
    moved: AtomicU64,
}

impl Move<'_> {
    fn bookmark(&self) -> Result<Option<Bookmark>> {
        self.is_stream.then(|| block_in_place(|| bookmark(self.brokers, self.key))).transpose()
    }
}

impl Route for Move<'_> {
    type Source = Consumer;
    type Target = Restorer;

    async fn source(&self) -> Result<Consumer> {
        let arguments = match self.bookmark()? {
            Some(Bookmark { copied: 0, .. }) => TableBuilder::default().string(OFFSET, "first"),
            Some(bookmark) => TableBuilder::default().int(OFFSET, bookmark.next_offset),
            None => TableBuilder::default(),
        };
        let subscription = Subscription {
            queue: self.key.1.clone(),
            arguments: arguments.finish(),
            prefetch: 5000,
            max_message_bytes: MAX_MESSAGE_BYTES,
            max_arrival_bytes: MAX_MESSAGE_BYTES,
            ..Subscription::default()
        };
        let consumer = Consumer::open(self.brokers.connect(&self.key.0).await?, &subscription).await?;
        self.backlog.store(consumer.backlog.into(), Relaxed);
        Ok(consumer)
    }

    async fn target(&self) -> Result<Restorer> {
        Ok(Restorer {
            api: self.brokers.to.clone(),
            key: self.key.clone(),
            bookmark: self.bookmark()?.map(|bookmark| (bookmark_name(self.brokers, self.key), bookmark)),
            parts: Vec::new(),
            bytes: 0,
        })
    }

    fn report(&self, report: Report<'_>) {
        match report {
            Report::Moved { confirmed, .. } => {
                self.moved.fetch_add(confirmed, Relaxed);
                self.progress.inc(confirmed);
            }
            Report::Held(fault) | Report::Lost(fault) => {
                self.progress.suspend(|| eprintln!("queue {:?} waits: {}", self.key.1, fault.text.escape_debug()));
            }
            Report::Connected | Report::Rejected(_) => {}
        }
    }

    /// Other consumers may take what was counted, and a stream has no end.
    fn idle(&self) -> Option<Duration> {
        Some(Duration::from_secs(if self.moved.load(Relaxed) < self.expected { 30 } else { 2 }))
    }

    fn remaining(&self) -> u64 {
        self.backlog.load(Relaxed) + if self.is_stream { STREAM_SLACK } else { 0 }
    }
}

/// What the messages of a part share. The last is the offset in a stream, less the place in the part.
type Likeness = (bool, Option<u8>, Option<Vec<u8>>, Option<i64>);

struct Restorer {
    api: Arc<Api>,
    key: Key,
    bookmark: Option<(String, Bookmark)>,
    parts: Vec<(Likeness, ChunkBuilder)>,
    bytes: usize,
}

impl Target for Restorer {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        let properties = message.read_properties();
        let mut offset = None;
        if let Some((_, bookmark)) = &mut self.bookmark {
            let own = properties.headers.get(OFFSET).and_then(|field| field.as_int()).filter(|own| *own >= 0);
            offset = Some(own.ok_or("a message of the stream has no offset")?);
            // It was stored, though the answer was lost.
            if offset < Some(bookmark.next_offset) {
                return Ok(());
            }
            (bookmark.next_offset, bookmark.copied) = (own.unwrap_or(0).saturating_add(1), bookmark.copied + 1);
        }
        let stripped = ADDED.iter().any(|name| properties.headers.get(name).is_some()).then(|| {
            let headers = properties.headers.without(&ADDED);
            message.properties_with(&[(Property::Headers, Some(headers.view().entries()).filter(|it| !it.is_empty()))])
        });
        let message = Message { properties: stripped.as_deref().unwrap_or(message.properties), ..message };
        let likeness = |place: u32| -> Likeness {
            let first = offset.map(|offset| offset - i64::from(place));
            (properties.persistent, properties.priority, properties.expiration.map(Into::into), first)
        };
        if !self.parts.last().is_some_and(|(last, part)| part.size() < PART_BYTES && *last == likeness(part.count())) {
            self.parts.push((likeness(0), ChunkBuilder::default()));
        }
        self.parts.last_mut().expect("there is one").1.push(&message);
        self.bytes += message.stored_size();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.bytes >= REQUEST_BYTES
    }

    fn ship(&mut self) -> Shipment {
        let (api, (vhost, queue), bookmark) = (self.api.clone(), self.key.clone(), self.bookmark.clone());
        let parts = self.parts.drain(..).map(|((durable, .., offset), part)| {
            let stamp = offset.map(|offset| Stamp { offset: offset as u64, stored_at: wall_clock() });
            Part::new(Label { durable, stamp, is_new: true, ..Label::default() }, &part.finish())
        });
        let (vhost, place) = (vhost.into(), Place::Queue(queue.into()));
        let bundle = Bundle { vhost, place, parts: parts.collect(), positions: None };
        self.bytes = 0;
        let store = move || {
            let answer = api.post_bytes(&["restore"], postcard::to_stdvec(&(VERSION, &[bundle][..]))?)?;
            ensure!(answer["skipped"] == 0, "the queue is gone from Leveret");
            let save =
                |(name, bookmark): (String, _)| api.put(&["global-parameters", &name], &json!({ "value": bookmark }));
            bookmark.map(save).transpose().map(drop)
        };
        relay::blocking(move || {
            store().map_err(|error: anyhow::Error| match error.downcast_ref() {
                Some(Failure::Unreachable(_)) => error,
                _ => Kind::Configuration.fault(format!("{error:#}")).into(),
            })
        })
    }
}
