//! What every protocol shares: logins, routing, flow control and acknowledgements. Front ends only translate.
//!
//! A connection is a [`Client`], and each of its channels a [`Session`].

mod access;
mod admin;
mod alarms;
mod census;
mod client;
mod clients;
mod device;
mod directives;
mod errand;
mod fence;
mod follow;
mod forward;
mod inquiry;
mod inspect;
mod link;
mod login;
mod outbox;
mod packer;
pub mod reports;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub use access::Principal;
pub use alarms::Alarm;
use alarms::Alarms;
pub use census::Census;
use client::Happening;
pub use client::{Client, Completion, Event, Output};
use clients::Clients;
pub use clients::{Churn, Contact, Traffic, TrafficReadings};
pub use device::{Exchanges, Resumed, RetainedPage, Source, Subscription, Will};
pub use directives::Directives;
pub use inquiry::{Depth, Inquiry, Selection};
pub use inspect::{Cursor, Moved};
pub use link::Link;
pub use login::{Credentials, Origin, Tls};
pub use session::{Consume, Flags, REPLY_TO, Session};

use crate::auth::{Passwords, TokenKeys};
use crate::error::{Error, Result, refusal};
use crate::ids::{Incarnation, Name, ShardId};
use crate::message::Chunk;
use crate::meter::Histogram;
use crate::settings::Settings;
use crate::topology::{Replica, ShovelKey, Stay};

/// How the node's memory limit is divided.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub limit: usize,
    /// RocksDB's buffers and caches.
    pub storage: usize,
    /// Messages that queues keep at hand.
    pub cache: usize,
    /// All messages in memory, beyond which publishers go one small batch at a time.
    pub messages: usize,
    /// Large messages that have only partly arrived.
    pub uploads: usize,
}

impl Budget {
    /// Buffers beyond a few hundred MiB gain nothing, so the first two shares stop growing there.
    pub fn of(limit: usize) -> Self {
        let cache = (limit / 8).clamp(4 << 20, 128 << 20);
        Self {
            limit,
            storage: (limit / 3).clamp(16 << 20, 256 << 20),
            cache,
            messages: cache + limit / 8,
            uploads: limit / 8,
        }
    }
}

pub struct Broker {
    pub settings: Settings,
    pub budget: Budget,
    pub topology: Arc<Replica>,
    pub name: Name,
    stay: watch::Sender<Stay>,
    links: Mutex<HashMap<ShardId, Arc<Link>>>,
    pub passwords: Passwords,
    tokens: Option<Arc<TokenKeys>>,
    /// Of published bodies. Those of one chunk count as its mean, so that a message costs nothing.
    pub sizes: Histogram<9>,
    /// Those that run on this node.
    pub shovels: Mutex<HashMap<ShovelKey, reports::ShovelReport>>,
    started: Instant,
    clients: Mutex<Clients>,
    holders: Mutex<device::Holders>,
    /// A record of a queue up to this one is no new queue.
    newest_queue: AtomicU64,
    alarms: Alarms,
    caught_up: AtomicBool,
    stopping: AtomicBool,
    /// Counts KiB.
    uploads: Arc<Semaphore>,
}

impl Broker {
    pub fn new(
        settings: Settings,
        budget: Budget,
        topology: Arc<Replica>,
        name: Name,
        stay: Stay,
        tokens: Option<Arc<TokenKeys>>,
    ) -> Arc<Self> {
        let broker = Arc::new(Self {
            passwords: Passwords::new(settings.password_hashing),
            tokens,
            // RabbitMQ's bounds, which its dashboard names.
            sizes: Histogram::new([
                100,
                1000,
                10_000,
                100_000,
                1_000_000,
                10_000_000,
                50_000_000,
                100_000_000,
                u64::MAX,
            ]),
            shovels: Mutex::default(),
            started: Instant::now(),
            newest_queue: topology.current().newest_queue().0.into(),
            settings,
            budget,
            topology,
            name,
            stay: watch::Sender::new(stay),
            links: Mutex::default(),
            clients: Mutex::default(),
            holders: Mutex::default(),
            alarms: Alarms::default(),
            caught_up: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            uploads: Arc::new(Semaphore::new(budget.uploads >> 10)),
        });
        broker.check_lease();
        broker
    }

    pub fn incarnation(&self) -> Incarnation {
        self.stay.borrow().incarnation
    }

    pub fn stays(&self) -> watch::Receiver<Stay> {
        self.stay.subscribe()
    }

    fn transient_shard(&self) -> ShardId {
        self.stay.borrow().transient
    }

    /// Goes on as a new incarnation. Clients that held claims are closed, and the others subscribe again.
    pub fn reincarnate(&self, stay: Stay) {
        let (clients, links) = (self.clients.lock(), self.links.lock());
        clients.all().for_each(|client| client.mailbox.post(Event(Happening::Reincarnated(stay.incarnation))));
        links.values().for_each(|link| link.start_over(stay.incarnation));
        self.stay.send_replace(stay);
    }

    pub fn link(&self, shard: ShardId) -> Arc<Link> {
        self.links.lock().entry(shard).or_insert_with(|| Link::new(shard, self.incarnation())).clone()
    }

    /// Says that the shard has left the topology.
    pub fn abandon_link(&self, shard: ShardId) {
        self.link(shard).check(true);
    }

    /// Call once a second. It fails the requests that have waited too long.
    pub fn check_links(&self) {
        let topology = self.topology.current();
        self.links.lock().retain(|shard, link| {
            let gone = topology.has_deleted_shard(*shard);
            link.check(gone);
            !gone
        });
    }

    pub fn connections(&self) -> usize {
        self.clients.lock().connections()
    }

    fn uptime_millis(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub fn count_churn(&self, counter: Churn, amount: u64) {
        if amount > 0 {
            self.clients.lock().churn.add(self.uptime_millis(), counter as usize, amount);
        }
    }

    pub fn set_caught_up(&self) {
        self.caught_up.store(true, Relaxed);
    }

    /// Whether a load balancer should send clients here, or else why not.
    pub fn readiness(&self) -> Result<(), &'static str> {
        let draining = self.topology.current().nodes.get(&self.topology.cluster.node).is_none_or(|node| node.draining);
        let obstacles = [
            (self.is_stopping(), "stopping"),
            (!self.check_lease(), Alarm::CutOff.reason()),
            (!self.caught_up.load(Relaxed), "catching up"),
            (draining, "drained"),
        ];
        obstacles.into_iter().find(|(present, _)| *present).map_or(Ok(()), |(_, why)| Err(why))
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Closes every client, and takes no new ones.
    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.clients.lock().all().for_each(|client| client.mailbox.post(Event::close(shutting_down())));
    }

    /// Why nothing may be published now, if that is so. Call [`Self::check_lease`] once a batch before it.
    #[inline]
    pub fn alarm(&self) -> Option<Alarm> {
        self.alarms.gravest()
    }

    pub fn set_alarm(&self, alarm: Alarm, raised: bool) {
        self.update_alarm(alarm, || raised);
    }

    fn update_alarm(&self, alarm: Alarm, raised: impl FnOnce() -> bool) -> bool {
        let clients = self.clients.lock();
        let raised = raised();
        // A publisher that waits for confirms sends nothing more, so it has to be told unasked.
        if self.alarms.set(alarm, raised) && (!raised || alarm == Alarm::CutOff) {
            let news = || Event(Happening::Told(if raised { Output::Blocked(alarm) } else { Output::Unblocked }));
            clients.all().for_each(|client| client.mailbox.post(news()));
        }
        raised
    }

    /// Returns whether the node has its lease. It reads the clock, since no timer runs while a process is paused.
    #[inline]
    pub fn check_lease(&self) -> bool {
        let lease = &self.topology.cluster.lease;
        lease.is_valid() && self.alarm() != Some(Alarm::CutOff)
            || !self.update_alarm(Alarm::CutOff, || !lease.is_valid())
    }

    pub fn is_short_of_memory(&self) -> bool {
        Chunk::total_weight() > self.budget.messages
    }

    /// Waits for room to receive a large message. One that exceeds the whole budget gets the whole of it.
    pub fn admit_upload(&self, bytes: usize) -> impl Future<Output = OwnedSemaphorePermit> + use<> {
        let permits = self.uploads.clone().acquire_many_owned((bytes.min(self.budget.uploads) >> 10) as u32);
        async { permits.await.expect("the semaphore is never closed") }
    }
}

fn shutting_down() -> Error {
    refusal!(ConnectionForced, "broker forced connection closure with reason 'shutdown'")
}
