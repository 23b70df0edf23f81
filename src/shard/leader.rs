//! The loop of a shard's leader: take everything that waits, run the queues that it touched, write one entry.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep_until};

use super::entries::Entries;
use super::machine::{Claim, Position};
use super::protocol::{ANY_EPOCH, Reply};
use super::store::{self, Store};
use super::{Handle, Input, Port, Surroundings};
use crate::ids::{ClientId, Incarnation, QueueId};
use crate::mailbox::let_others_run;
use crate::message::{Chunk, ChunkId};
use crate::queue::{Config, Context, Effect, Medium, MessageId, Notice, Queue};
use crate::storage;

const TICK: Duration = Duration::from_secs(1);

/// A request, and the node to answer.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub node: Incarnation,
    pub number: u64,
}

/// A queue, and which of the leader's lists it is on.
pub struct Slot {
    pub queue: Queue,
    /// Its last consumer has left, and the topology has been asked to delete it.
    pub dying: bool,
    touched: bool,
    pub unsaved: bool,
    awake: bool,
}

pub struct Attached {
    pub port: Port,
    pub replies: Vec<Reply>,
}

pub struct Leader {
    pub surroundings: Surroundings,
    pub handle: Handle,
    pub claim: Claim,
    pub position: Position,
    pub last_chunk: u64,
    pub queues: HashMap<QueueId, Box<Slot>>,
    pub nodes: HashMap<Incarnation, Attached>,
    /// For each client, how many queues are being auto-deleted after it left them, and what waits for that.
    pub auto_deletes: HashMap<ClientId, (u32, Vec<Ticket>)>,
    pub context: Context,
    pub store: Store,
    pub entries: Entries,
    /// Queues to dispatch at the end of this turn.
    touched: Vec<QueueId>,
    /// Queues that are not at rest, and so get ticks.
    awake: Vec<QueueId>,
    next_tick: Instant,
}

impl Leader {
    pub async fn load(surroundings: Surroundings, claim: Claim, handle: Handle) -> Self {
        let keys = surroundings.keys.clone();
        let read = tokio::task::spawn_blocking(move || (Position::stored(&keys), store::read_queues(&keys)));
        let (position, records) = read.await.expect("reading ends the process rather than panic");
        let mut leader = Self {
            store: Store::new(surroundings.keys.clone()),
            context: Context { has_journal: surroundings.group.is_some(), ..Context::default() },
            surroundings,
            handle,
            claim,
            position: Position { load: claim.load, entry: 0, ..position },
            last_chunk: 0,
            queues: HashMap::default(),
            nodes: HashMap::default(),
            auto_deletes: HashMap::default(),
            entries: Entries::default(),
            touched: Vec::new(),
            awake: Vec::new(),
            next_tick: Instant::now(),
        };
        let topology = leader.surroundings.topology.current();
        for (id, record) in records {
            let def = topology.queues.get(&id);
            let queue = Queue::load(def.map_or_else(Config::default, |def| def.config()), record);
            let unfinished = queue.is_purging();
            leader.add(id, queue);
            if unfinished {
                leader.touch(id);
            }
        }
        leader.reconcile();
        leader
    }

    /// Returns when this node may no longer lead.
    pub async fn run(mut self) {
        let mailbox = self.handle.0.clone();
        let mut timer = std::pin::pin!(sleep_until(Instant::now()));
        loop {
            let tick = (!self.awake.is_empty()).then_some(self.next_tick);
            let deadline = [tick, self.entries.deadline()].into_iter().flatten().min();
            // A timer that fires early only costs an empty turn, which is cheaper than moving it every time.
            if let Some(deadline) = deadline.filter(|deadline| timer.is_elapsed() || *deadline < timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            let inputs = tokio::select! {
                biased;
                inputs = mailbox.take() => inputs,
                () = &mut timer, if deadline.is_some() => Vec::new(),
            };
            if self.turn(inputs).await.is_err() {
                return;
            }
            if !mailbox.is_empty() {
                let_others_run().await;
            }
        }
    }

    async fn turn(&mut self, inputs: Vec<Input>) -> anyhow::Result<()> {
        self.context.sole_voter = self.surroundings.keys.is_alone();
        self.context.short_of_memory = Chunk::total_weight() > self.surroundings.cache_bytes;
        let now = Instant::now();
        for input in inputs {
            match input {
                Input::Attach(node, port) => self.attach(node, port),
                Input::Request(node, request) => self.execute(node, &request),
                Input::QueueChanged(queue) => self.follow_topology(queue),
                Input::Reconcile => self.reconcile(),
                Input::NodesChanged => self.release_ended_nodes(),
                Input::AutoDeleted(client) => self.auto_deleted(client),
                Input::Committed(entry) => self.progress(entry, false),
                Input::Stored(entry) => self.progress(entry, true),
                Input::Refused => anyhow::bail!("the log refused an entry"),
                Input::Chunks(queue, chunks) => self.chunks_loaded(queue, chunks),
                Input::Flush(done) => self.entries.flushes.push(done),
            }
            if self.entries.is_full() {
                self.dispatch_touched();
                self.write_entry().await?;
            }
        }
        if now >= self.next_tick {
            self.tick(now);
        }
        if !self.entries.flushes.is_empty() {
            self.come_to_rest();
        }
        self.dispatch_touched();
        for Attached { port, replies } in self.nodes.values_mut().filter(|node| !node.replies.is_empty()) {
            port(std::mem::take(replies));
        }
        if self.entries.is_due(now, self.context.sole_voter) {
            self.write_entry().await?;
        }
        Ok(())
    }

    pub fn add(&mut self, id: QueueId, queue: Queue) {
        let slot = Slot { queue, dying: false, touched: false, unsaved: false, awake: false };
        self.queues.insert(id, Box::new(slot));
    }

    /// Gives a queue to change, and has it dispatched at the end of the turn.
    pub fn touch(&mut self, id: QueueId) -> Option<(&mut Slot, &mut Context)> {
        let slot = self.queues.get_mut(&id)?;
        if !std::mem::replace(&mut slot.touched, true) {
            self.touched.push(id);
        }
        if !std::mem::replace(&mut slot.awake, true) {
            self.awake.push(id);
        }
        Some((slot, &mut self.context))
    }

    fn dispatch_touched(&mut self) {
        let mut touched = std::mem::take(&mut self.touched);
        for id in touched.drain(..) {
            self.dispatch(id);
            let Some(slot) = self.queues.get_mut(&id) else { continue };
            slot.touched = false;
            if slot.queue.is_gone() {
                self.queues.remove(&id);
            }
        }
        self.touched = touched;
    }

    /// Runs a queue until it has nothing more to do, and carries out its effects.
    pub fn dispatch(&mut self, id: QueueId) {
        let Some(slot) = self.queues.get_mut(&id) else { return };
        let mut again = true;
        while std::mem::take(&mut again) {
            slot.queue.dispatch(&mut self.context);
            for effect in self.context.effects.drain(..) {
                match effect {
                    Effect::Notify(consumer, notice) => {
                        let settled = matches!(&notice, Notice::Deliver(delivery) if delivery.committed);
                        let epoch = if settled { ANY_EPOCH } else { self.claim.load };
                        if let Some(node) = self.nodes.get_mut(&consumer.client.incarnation()) {
                            node.replies.push(Reply::Notice(consumer, epoch, notice));
                        }
                    }
                    Effect::LoadRuns(ids) => {
                        let (ids, runs) = self.store.read_runs(id, ids);
                        slot.queue.runs_loaded(ids, runs);
                        again = true;
                    }
                    Effect::LoadChunks(chunks) => load_chunks(&self.surroundings, &self.handle, id, chunks),
                }
            }
        }
        if slot.queue.has_changes() {
            self.entries.include(id, slot);
        }
    }

    fn chunks_loaded(&mut self, id: QueueId, chunks: Vec<(MessageId, Option<Chunk>)>) {
        let Some((slot, _)) = self.touch(id) else { return };
        for (first, chunk) in chunks {
            if !slot.queue.chunk_loaded(first, chunk) {
                storage::fail("read", "a chunk of messages is missing");
            }
        }
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        self.store.release_memory(self.entries.last_stored());
        self.awake.retain(|id| {
            let Some(slot) = self.queues.get_mut(id) else { return false };
            slot.awake = slot.queue.tick(&self.context);
            if slot.queue.has_changes() {
                self.entries.include(*id, slot);
            }
            slot.awake
        });
        self.awake.shrink_to_fit();
    }

    fn come_to_rest(&mut self) {
        for id in &self.awake {
            if let Some(slot) = self.queues.get_mut(id) {
                slot.queue.rest();
                if slot.queue.has_changes() {
                    self.entries.include(*id, slot);
                }
            }
        }
        self.entries.hurry();
        if self.entries.is_idle() {
            self.entries.flushes.clear();
        }
    }
}

/// Reads on another thread, and reports in pieces so that delivery starts before all is read.
fn load_chunks(
    surroundings: &Surroundings,
    handle: &Handle,
    queue: QueueId,
    wanted: Vec<(MessageId, Medium, ChunkId)>,
) {
    const PIECE_BYTES: usize = 512 << 10;
    let (keys, handle) = (surroundings.keys.clone(), handle.clone());
    tokio::task::spawn_blocking(move || {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        for (first, medium, id) in wanted {
            if bytes >= PIECE_BYTES {
                handle.0.post(Input::Chunks(queue, std::mem::take(&mut piece)));
                bytes = 0;
            }
            let chunk = store::read_chunk(&keys, medium, id);
            bytes += chunk.as_ref().map_or(0, |chunk| Chunk::weight(chunk.size()));
            piece.push((first, chunk));
        }
        handle.0.post(Input::Chunks(queue, piece));
    });
}
