//! The keys of recent messages, by which a queue knows one that is published again.
//!
//! The keys of durable messages are journalled in the same entry as the messages, as one numbered block.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::{Change, Context, Millis, Queue};
use crate::message::Message;

const DEFAULT_HEADER: &str = "x-deduplication-header";
const DEFAULT_KEYS: u64 = 100_000;
const DEFAULT_TTL: Millis = 300_000;

/// A digest, so that a key takes the same room however long it is.
type Key = [u8; 16];

/// A key, and when it arrived.
pub type Seen = (Key, Millis);

#[derive(Debug, Default)]
pub(super) struct Window {
    /// The blocks that the journal has, or is about to get.
    pub blocks: Range<u64>,
    /// The first block that has not been deleted, and the first that has not been written.
    saved: Range<u64>,
    loaded: bool,
    order: VecDeque<(Seen, bool)>,
    /// How often each is in `order`: twice only while a stored block brings back keys that had left.
    keys: HashMap<Key, u32>,
    /// For each of `blocks`, how many of its keys are still in the window.
    remaining: VecDeque<usize>,
    unsaved: Vec<Seen>,
}

impl Window {
    pub fn stored(blocks: Range<u64>) -> Option<Box<Self>> {
        (!blocks.is_empty()).then(|| Box::new(Self { saved: blocks.clone(), blocks, ..Self::default() }))
    }

    fn push(&mut self, seen: Seen, durable: bool) {
        *self.keys.entry(seen.0).or_default() += 1;
        self.order.push_back((seen, durable));
    }

    /// Returns whether a block has gone.
    fn shrink(&mut self, size: usize, oldest: Millis) -> bool {
        let first = self.blocks.start;
        while let Some(&((key, time), durable)) = self.order.front()
            && (self.order.len() > size || time < oldest)
        {
            self.order.pop_front();
            if let Some(count @ 2..) = self.keys.remove(&key) {
                self.keys.insert(key, count - 1);
            }
            if durable {
                self.remaining[0] -= 1;
                self.blocks.start += u64::from(self.remaining.pop_front_if(|left| *left == 0).is_some());
            }
        }
        if self.blocks.is_empty() {
            self.unsaved.clear();
        }
        self.blocks.start > first
    }

    pub fn take_changes(&mut self, write: &mut impl FnMut(Change<'_>)) {
        (self.saved.start..self.blocks.start.min(self.saved.end)).for_each(|block| write(Change::DeleteSeen(block)));
        if let Some(&live) = self.remaining.back().filter(|_| !self.unsaved.is_empty()) {
            let unsaved = std::mem::take(&mut self.unsaved);
            write(Change::PutSeen(self.blocks.end - 1, &unsaved[unsaved.len() - live..]));
        }
        self.saved = self.blocks.clone();
    }
}

impl Queue {
    pub(super) fn key_of(&self, message: &Message<'_>) -> Option<Key> {
        let header = self.config.deduplication_header.as_deref().unwrap_or(DEFAULT_HEADER);
        let field = message.read_properties().headers.get(header).filter(|field| !field.is_void())?;
        let digest = field.as_int().map_or_else(|| Sha256::digest(field.value()), |n| Sha256::digest(n.to_string()));
        digest.first_chunk().copied()
    }

    pub(super) fn has_seen(&mut self, key: Key, context: &Context) -> bool {
        self.window.get_or_insert_default();
        self.forget_old_keys(context);
        self.window.as_ref().is_some_and(|window| window.keys.contains_key(&key))
    }

    /// Call after [`Self::has_seen`].
    pub(super) fn remember(&mut self, key: Key, durable: bool, context: &Context) {
        let window = self.window.get_or_insert_default();
        window.push((key, context.now), durable);
        if durable {
            if window.unsaved.is_empty() {
                window.blocks.end += 1;
                window.remaining.push_back(0);
            }
            window.unsaved.push((key, context.now));
            *window.remaining.back_mut().expect("a block is open") += 1;
            self.unsaved.start_journalling();
        }
    }

    /// When to give back the memory of a window that nothing is added to.
    pub(super) fn keys_expire(&self) -> Option<Millis> {
        let ((_, newest), _) = self.window.as_ref()?.order.back()?;
        Some(newest + self.config.cache_ttl.unwrap_or(DEFAULT_TTL) + 1)
    }

    pub(super) fn forget_old_keys(&mut self, context: &Context) {
        let Some(window) = &mut self.window else { return };
        if !std::mem::replace(&mut window.loaded, true) {
            for block in window.blocks.clone() {
                let keys = context.disk.seen(self.id, block);
                window.remaining.push_back(keys.len());
                keys.into_iter().for_each(|seen| window.push(seen, true));
            }
        }
        let wanted = self.config.deduplicates && !self.destroyed;
        let size = if wanted { self.config.cache_size.unwrap_or(DEFAULT_KEYS) } else { 0 };
        if window.shrink(size as usize, context.now.saturating_sub(self.config.cache_ttl.unwrap_or(DEFAULT_TTL))) {
            self.unsaved.touch_record();
        }
        if window.order.is_empty() {
            (window.order, window.keys) = Default::default();
        }
    }
}
