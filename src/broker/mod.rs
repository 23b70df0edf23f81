//! What every protocol shares: logins, routing, flow control and acknowledgements. Front ends only translate.
//!
//! A connection is a [`Client`], and each of its channels a [`Session`].

mod admin;
mod alarms;
mod client;
mod directives;
mod fence;
mod forward;
mod link;
mod outbox;
mod packer;
mod session;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub use alarms::Alarm;
use alarms::Alarms;
use client::Happening;
pub use client::{Client, Completion, Event, Output};
pub use directives::Directives;
pub use link::Link;
pub use session::{Consume, Flags, Session};

use crate::auth::User;
use crate::error::{Error, Result, refusal, refuse};
use crate::ids::{ClientId, Incarnation, Name, ShardId};
use crate::mailbox::Mailbox;
use crate::message::Chunk;
use crate::settings::Settings;
use crate::topology::{Replica, Stay};

/// How the node's memory limit is divided.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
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
        Self { storage: (limit / 3).clamp(16 << 20, 256 << 20), cache, messages: cache + limit / 8, uploads: limit / 8 }
    }
}

struct Registered {
    vhost: Name,
    mailbox: Arc<Mailbox<Event>>,
}

pub struct Broker {
    pub settings: Settings,
    pub budget: Budget,
    pub topology: Arc<Replica>,
    pub name: Name,
    stay: watch::Sender<Stay>,
    links: Mutex<HashMap<ShardId, Arc<Link>>>,
    clients: Mutex<HashMap<u64, Registered>>,
    last_client: AtomicU64,
    alarms: Alarms,
    caught_up: AtomicBool,
    stopping: AtomicBool,
    /// Counts KiB.
    uploads: Arc<Semaphore>,
}

impl Broker {
    pub fn new(settings: Settings, budget: Budget, topology: Arc<Replica>, name: Name, stay: Stay) -> Arc<Self> {
        let broker = Arc::new(Self {
            settings,
            budget,
            topology,
            name,
            stay: watch::Sender::new(stay),
            links: Mutex::default(),
            clients: Mutex::default(),
            last_client: AtomicU64::new(0),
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
        clients.values().for_each(|client| client.mailbox.post(Event(Happening::Reincarnated(stay.incarnation))));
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

    /// The error is for the log only: a client learns no more than that it was refused.
    pub fn authenticate(&self, name: &str, password: &[u8], from: IpAddr) -> Result<Arc<User>, &'static str> {
        let user = self.topology.current().users.get(name).cloned();
        let user = user.filter(|user| user.password.matches(password)).ok_or("invalid credentials")?;
        if user.may_log_in_from(from) { Ok(user) } else { Err("this user can only connect via localhost") }
    }

    pub fn connect(self: &Arc<Self>, user: &User, vhost: &str) -> Result<Client> {
        // Held throughout, so that whoever closes clients for one of these reasons also finds this one.
        let mut clients = self.clients.lock();
        let Ok(vhost) = self.topology.current().vhost(vhost).map(|vhost| vhost.def.name.clone()) else {
            refuse!(NotAllowed, "vhost {vhost} not found");
        };
        if self.is_stopping() {
            return Err(shutting_down());
        }
        if clients.len() >= self.settings.max_connections as usize {
            refuse!(
                NotAllowed,
                "connection refused: node connection limit ({}) is reached",
                self.settings.max_connections
            );
        }
        let id = ClientId::new(self.incarnation(), self.last_client.fetch_add(1, Relaxed));
        let mailbox = Arc::<Mailbox<_>>::default();
        clients.insert(id.counter(), Registered { vhost: vhost.clone(), mailbox: mailbox.clone() });
        Ok(Client::new(self.clone(), id, user.name.clone(), vhost, mailbox))
    }

    pub fn connections(&self) -> usize {
        self.clients.lock().len()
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
        self.clients.lock().values().for_each(|client| client.mailbox.post(Event::close(shutting_down())));
    }

    /// Closes the clients of the vhosts that `deleted` picks.
    pub fn close_vhosts(&self, deleted: impl Fn(&str) -> bool) {
        for client in self.clients.lock().values().filter(|client| deleted(&client.vhost)) {
            client.mailbox.post(Event::close(refusal!(ConnectionForced, "vhost '{}' is deleted", client.vhost)));
        }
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
            clients.values().for_each(|client| client.mailbox.post(news()));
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
