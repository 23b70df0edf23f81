//! The loop of a shard's leader: take everything that waits, run the queues that it touched, write one entry.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::effects::wall_clock;
use super::entries::{Deferred, Entries};
use super::inspect::Backups;
use super::machine::{Claim, Position};
use super::outcomes::Outcomes;
use super::protocol::{Answer, Reply};
use super::shelf::Shelf;
use super::spool::{FORWARDER, Spooled};
use super::store::{self, Reader, Store};
use super::{Handle, Input, Passage, Port, Surroundings};
use crate::ids::{ClientId, Incarnation, QueueId};
use crate::mailbox::let_others_run;
use crate::message::Chunk;
use crate::meter::Meter;
use crate::queue::{Config, Context, Millis, Queue, Subscription, Terms};
use crate::storage::Urgency;

const TICK: Duration = Duration::from_secs(1);
/// Answers that nobody waits for stay behind for this long, or until there are this many, to travel with other replies.
const UNHURRIED: (Duration, usize) = (Duration::from_millis(5), 32);

/// A request, and the node to answer.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub node: Incarnation,
    pub number: u64,
}

/// A queue, and which of the leader's lists it is on.
#[derive(Default)]
pub struct Slot {
    pub queue: Queue,
    /// Until this node's topology has the queue, it must not run: it would not know where its dead letters go.
    pub configured: bool,
    /// It is unused, and the topology has been asked to delete it.
    pub dying: bool,
    /// Its waiting room has messages.
    pub others_wait: bool,
    pub alarm: Option<Millis>,
    /// How many of its notices wait for an entry.
    pub notices: u32,
    /// Of a spool: the way to its forwarder, and what that could not publish.
    pub forwarder: Option<mpsc::UnboundedSender<Spooled>>,
    pub dropped: u64,
    pub cyclic: u64,
    pub passed: Meter<{ Passage::COUNT }>,
    touched: bool,
    pub unsaved: bool,
    awake: bool,
}

pub struct Attached {
    /// Counts the node's attachments.
    pub number: u64,
    pub port: Port,
    pub replies: Vec<Reply>,
    /// How many of the replies nobody waits for.
    pub unhurried: usize,
}

pub struct Leader {
    pub surroundings: Surroundings,
    pub handle: Handle,
    pub claim: Claim,
    pub position: Position,
    pub outcomes: Outcomes,
    pub queues: HashMap<QueueId, Box<Slot>>,
    pub nodes: HashMap<Incarnation, Attached>,
    /// For each client, how many queues are being auto-deleted after it left them, and what waits for that.
    pub auto_deletes: HashMap<ClientId, (u32, Vec<Ticket>)>,
    /// Queues in which clients have given up messages, and the answers that wait for those to be buried.
    pub burying: Vec<QueueId>,
    pub after_burial: Vec<(Ticket, Answer, bool)>,
    /// Deletions of unused queues. They end with this leader, since the next may see the queues used.
    pub expiring: JoinSet<()>,
    pub alarms: BTreeSet<(Millis, QueueId)>,
    pub backups: Backups,
    pub shelf: Shelf,
    pub context: Context,
    pub store: Store,
    pub entries: Entries,
    /// Queues to dispatch at the end of this turn.
    touched: Vec<QueueId>,
    /// Queues that are not at rest, and so get ticks.
    awake: Vec<QueueId>,
    /// When the replies that have stayed behind must go.
    reply_by: Option<Instant>,
    next_tick: Instant,
    turn_began: Instant,
}

impl Leader {
    pub async fn load(surroundings: Surroundings, claim: Claim, handle: Handle) -> Self {
        let keys = surroundings.keys.clone();
        keys.storage.written(vec![store::wipe_scratch(&keys)], Urgency::Now).await;
        let context = Context::new(Box::new(Reader::live(keys.clone())), surroundings.group.is_some(), claim.load);
        let read = move || (Position::stored(&keys), store::read_queues(&keys), store::read_outcomes(&keys));
        let read = tokio::task::spawn_blocking(read).await;
        let (position, records, outcomes) = read.expect("reading ends the process rather than panic");
        let mut leader = Self {
            store: Store::new(surroundings.keys.clone()),
            context: Context { now: wall_clock(), ..context },
            surroundings,
            handle,
            claim,
            position: Position { load: claim.load, entry: 0, ..position },
            outcomes: Outcomes::load(outcomes),
            burying: Vec::new(),
            after_burial: Vec::new(),
            expiring: JoinSet::new(),
            alarms: BTreeSet::new(),
            backups: Backups::default(),
            shelf: Shelf::default(),
            queues: HashMap::default(),
            nodes: HashMap::default(),
            auto_deletes: HashMap::default(),
            entries: Entries::default(),
            touched: Vec::new(),
            awake: Vec::new(),
            reply_by: None,
            next_tick: Instant::now(),
            turn_began: Instant::now(),
        };
        let topology = leader.surroundings.topology.current();
        for (id, record) in records {
            let config = topology.queues.get(&id).map(|def| def.config());
            let configured = config.is_some() || id != id.owner() || id.is_delays();
            let mut queue = Queue::load(id, config, record, &leader.context);
            queue.resume_loans(&leader.context);
            let (unfinished, messages) = (queue.is_purging() || queue.alarm().is_some(), queue.messages());
            leader.add(id, queue).configured = configured;
            if unfinished || id.is_spool() && messages > 0 {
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
        // The load may have left work.
        mailbox.post(Input::NodesChanged);
        loop {
            let tick = (!self.awake.is_empty()).then_some(self.next_tick);
            // At most a tick ahead, since the wall clock may be set meanwhile.
            let wait = |(time, _): &(Millis, _)| Duration::from_millis(time.saturating_sub(self.context.now)).min(TICK);
            let alarm = self.alarms.first().map(|alarm| self.turn_began + wait(alarm));
            let deadline = [tick, alarm, self.entries.deadline(), self.reply_by].into_iter().flatten().min();
            // A timer that fires early only costs an empty turn, which is cheaper than moving it every time.
            if let Some(deadline) = deadline.filter(|deadline| timer.is_elapsed() || *deadline < timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            let mut inputs = tokio::select! {
                biased;
                inputs = mailbox.take() => inputs,
                () = &mut timer, if deadline.is_some() => Vec::new(),
            };
            // A woken task runs next, ahead of the other connections that are ready. This lets them share the turn.
            let_others_run().await;
            mailbox.take_more(&mut inputs);
            if self.turn(inputs).await.is_err() {
                return;
            }
            if self.alarms.first().is_some_and(|(time, _)| *time <= self.context.now + 1) {
                // Timers can keep this task busy for long, and the sockets must still be polled.
                tokio::task::yield_now().await;
            }
        }
    }

    async fn turn(&mut self, inputs: Vec<Input>) -> anyhow::Result<()> {
        self.context.sole_voter = self.surroundings.keys.is_alone();
        self.context.short_of_memory = Chunk::total_weight() > self.surroundings.cache_bytes;
        let now = Instant::now();
        (self.turn_began, self.context.now) = (now, wall_clock());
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
                Input::Forwarder(report) => self.hear_forwarder(report),
                Input::CheckBackup(number) => self.check_backup(number),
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
        self.ring_alarms();
        self.burying.retain(|id| self.queues.get(id).is_some_and(|slot| slot.queue.has_dying()));
        if self.burying.is_empty() {
            for (ticket, answer, urgent) in self.after_burial.drain(..) {
                self.entries.defer(ticket, Deferred::Answer(answer), urgent);
            }
        }
        self.send_replies(now);
        if self.entries.is_due(now, self.context.sole_voter) {
            self.write_entry().await?;
        }
        Ok(())
    }

    fn send_replies(&mut self, now: Instant) {
        let overdue = self.reply_by.take_if(|by| *by <= now).is_some();
        for node in self.nodes.values_mut().filter(|node| !node.replies.is_empty()) {
            if overdue || node.replies.len() > node.unhurried.min(UNHURRIED.1) {
                node.unhurried = 0;
                (node.port)(std::mem::take(&mut node.replies));
            } else {
                self.reply_by.get_or_insert(now + UNHURRIED.0);
            }
        }
    }

    pub fn create(&mut self, id: QueueId, config: Config) {
        self.add(id, Queue::new(id, config));
    }

    fn add(&mut self, id: QueueId, mut queue: Queue) -> &mut Slot {
        let subscription = Subscription::default();
        if id.is_spool() && queue.subscribe(FORWARDER, subscription, &Terms::default(), &mut self.context).is_ok() {
            queue.open(FORWARDER, subscription);
        }
        self.queues.entry(id).insert_entry(Box::new(Slot { queue, configured: true, ..Slot::default() })).into_mut()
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

    /// A queue may touch its spool, and both must then be in the same entry.
    pub fn dispatch_touched(&mut self) {
        let mut done = 0;
        while let Some(&id) = self.touched.get(done) {
            done += 1;
            self.dispatch(id);
            let Some(slot) = self.queues.get_mut(&id) else { continue };
            slot.touched = false;
            if slot.queue.is_gone() {
                slot.alarm.map(|time| self.alarms.remove(&(time, id)));
                self.queues.remove(&id);
            }
        }
        self.touched.clear();
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        self.store.release_memory(self.entries.last_stored());
        self.awake.retain(|id| {
            let Some(slot) = self.queues.get_mut(id) else { return false };
            slot.awake = slot.queue.tick(&self.context);
            slot.forwarder.take_if(|_| !slot.awake && slot.queue.messages() == 0);
            if slot.queue.has_changes() {
                self.entries.include(*id, slot);
            }
            slot.awake
        });
        self.awake.shrink_to_fit();
        while self.expiring.try_join_next().is_some() {}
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
