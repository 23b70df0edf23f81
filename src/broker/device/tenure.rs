//! Holding a client id. Only the holder changes a session, publishes its will, or ends it.
//!
//! The holder is named in the session's record, which changes only by compare-and-swap. A newcomer first has the
//! holder's node end it, or waits until the cluster has given that node up.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::{DeviceSession, FOR_EVER, Resumed, queue_name};
use crate::auth::{ClientName, Token};
use crate::broker::{Broker, Event, Inquiry, Principal};
use crate::error::{Code, Result, refusal};
use crate::ids::{ClientId, Name};
use crate::mailbox::Mailbox;
use crate::message::mqtt::{self, Publication};
use crate::message::{Chunk, Message};
use crate::queue::Millis;
use crate::shard::shelf::{DUE, HELD, SESSION, ShelfCall, ShelfKey, Shelved, digest, shelf_key};
use crate::shard::wall_clock;
use crate::storage::record;
use crate::topology::{Command, QueueDef, VhostDef};

const TAKEOVER_PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub holder: Option<ClientId>,
    /// When its last connection ended, or was found to have.
    left: Option<Millis>,
    pub session: DeviceSession,
}

/// Refuses a newcomer who may not have the session that is there.
type Guard<'a> = &'a (dyn Fn(&DeviceSession) -> Result<()> + Sync);

/// The kind and the number of a record's index key.
type Index = Option<(u8, u64)>;

impl Record {
    pub fn read(value: &Chunk) -> Self {
        record::decode(value.all().next().expect("a record is the body of one message").body)
    }

    fn after(&self, seconds: u32) -> Option<Millis> {
        self.left.filter(|_| seconds != FOR_EVER).map(|left| left + u64::from(seconds) * 1000)
    }

    fn is_over(&self, now: Millis) -> bool {
        self.after(self.session.expiry_seconds).is_some_and(|end| end <= now)
    }

    /// When its will is to be published, or else when it ends.
    pub fn due(&self) -> Option<Millis> {
        let delay = self.session.will.as_ref().map_or(FOR_EVER, |will| will.delay_seconds);
        self.after(delay.min(self.session.expiry_seconds))
    }

    fn is_will_due(&self, now: Millis) -> bool {
        self.session.will.is_some() && self.due().is_some_and(|due| due <= now)
    }

    fn index(&self) -> Index {
        let held = self.holder.map(|holder| (HELD, holder.incarnation().0.into()));
        held.or(self.due().map(|due| (DUE, due)))
    }
}

/// The tenures on this node.
#[derive(Default)]
pub struct Holders {
    last: u64,
    all: HashMap<ClientId, Holder>,
}

struct Holder {
    mailbox: Option<Arc<Mailbox<Event>>>,
    /// They are dropped with it.
    successors: Vec<oneshot::Sender<()>>,
}

impl Broker {
    /// Returns once this node no longer has the holder.
    pub(in crate::broker) async fn evict(&self, id: ClientId) {
        let (sender, gone) = oneshot::channel();
        match self.holders.lock().all.get_mut(&id) {
            Some(Holder { mailbox, successors }) => {
                let news = || Event::close(refusal!(ResourceLocked, "another connection has taken the client id over"));
                mailbox.take().into_iter().for_each(|mailbox| mailbox.post(news()));
                successors.retain(|waiting| !waiting.is_closed());
                successors.push(sender);
            }
            None => return,
        }
        _ = gone.await;
    }

    async fn evict_anywhere(&self, holder: ClientId) {
        let asked = async {
            loop {
                let node = self.topology.current().node_of(holder.incarnation()).map(|(node, _)| node.id);
                if let Some(node) = node
                    && self.topology.cluster.inquire::<()>(node, &Inquiry::Evict(holder)).await.is_ok()
                {
                    return;
                }
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            biased;
            () = self.topology.wait_until(|topology| topology.has_ended(holder.incarnation())) => {}
            () = asked => {}
        }
    }
}

pub struct Tenure {
    pub(super) broker: Arc<Broker>,
    pub(super) vhost: Arc<VhostDef>,
    pub(super) client_id: Name,
    id: ClientId,
    pub(super) record: Record,
    /// The digest and the index of what the shelf is believed to have.
    stored: Option<(u64, Index)>,
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.broker.holders.lock().all.remove(&self.id);
    }
}

impl Tenure {
    /// It holds nothing yet.
    pub(super) fn new(
        broker: Arc<Broker>,
        vhost: &Arc<VhostDef>,
        client_id: Name,
        mailbox: Option<Arc<Mailbox<Event>>>,
    ) -> Box<Self> {
        let mut holders = broker.holders.lock();
        holders.last += 1;
        let id = ClientId::new(broker.incarnation(), holders.last);
        holders.all.insert(id, Holder { mailbox, successors: Vec::new() });
        drop(holders);
        Box::new(Self { broker, vhost: vhost.clone(), client_id, id, record: Record::default(), stored: None })
    }

    pub(super) fn key(&self) -> ShelfKey {
        shelf_key(SESSION, &[self.vhost.id.0], self.client_id.as_bytes())
    }

    /// If the shelf has another record than expected, the answer has that.
    async fn swap(&mut self, keep: bool) -> Result<Option<Box<Shelved>>> {
        let call = self.prepare_swap(keep);
        self.broker.use_shelf(call).await
    }

    /// The call that stores the record, or deletes it. If it is never made, the next swap finds that out.
    pub(super) fn prepare_swap(&mut self, keep: bool) -> ShelfCall {
        let body = &record::encode(&self.record);
        let value =
            keep.then(|| Chunk::from_iter([Message { exchange: b"", routing_key: b"", properties: &[0; 2], body }]));
        let new = value.as_ref().map(|value| (digest(value), self.record.index()));
        let old = std::mem::replace(&mut self.stored, new);
        let index = [old, new].map(|stored| {
            let (kind, number) = stored?.1?;
            Some(shelf_key(kind, &[number, self.vhost.id.0], self.client_id.as_bytes()))
        });
        ShelfCall::Swap { key: self.key(), expected: old.map(|old| old.0), value, index }
    }

    /// Returns false if the client id is no longer this tenure's.
    async fn write(&mut self, keep: bool) -> Result<bool> {
        while let Some(found) = self.swap(keep).await? {
            match found.values.first().map(|(_, value)| (digest(value), Record::read(value))) {
                Some((digest, record)) if record.holder == Some(self.id) => {
                    self.stored = Some((digest, record.index()))
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Prepares to take a record that has no holder any more.
    pub(super) fn adopt(&mut self, value: &Chunk) {
        let record = Record::read(value);
        self.stored = Some((digest(value), record.index()));
        self.record = Record { holder: Some(self.id), left: record.left.or_else(|| Some(wall_clock())), ..record };
    }

    /// Becomes the holder. Returns whether there was a record, which it then has. Otherwise it has stored `new`.
    async fn acquire(&mut self, new: &DeviceSession, guard: Guard<'_>) -> Result<bool> {
        let (deadline, mut earlier) = (Instant::now() + TAKEOVER_PATIENCE, None::<Chunk>);
        loop {
            match &earlier {
                Some(value) => self.adopt(value),
                None => {
                    (self.record, self.stored) =
                        (Record { holder: Some(self.id), left: None, session: new.clone() }, None)
                }
            }
            let Some(mut found) = self.swap(true).await? else { return Ok(earlier.is_some()) };
            earlier = found.values.pop().map(|(_, value)| value);
            let Some(Record { holder, session, .. }) = earlier.as_ref().map(Record::read) else { continue };
            guard(&session)?;
            if let Some(holder) = holder.filter(|it| *it != self.id) {
                let late = |_| refusal!(InternalError, "the connection that has the client id cannot be ended");
                timeout_at(deadline, self.broker.evict_anywhere(holder)).await.map_err(late)?;
            }
        }
    }

    pub(super) async fn begin(&mut self, new: DeviceSession, clean: bool, guard: Guard<'_>) -> Result<Option<Resumed>> {
        let resumed = self.take_over(new, clean, guard).await;
        if resumed.is_err() && self.record.left.is_none() {
            // A client that was refused has no will.
            self.record.session.will = None;
        }
        resumed
    }

    async fn take_over(&mut self, new: DeviceSession, clean: bool, guard: Guard<'_>) -> Result<Option<Resumed>> {
        let (known, now, queue) = (self.acquire(&new, guard).await?, wall_clock(), self.queue());
        let present = match &queue {
            _ if clean || self.record.is_over(now) => false,
            // After a restore from a backup there are queues, and no records.
            Some(queue) => queue.durable,
            // An operator ends a session by deleting its queue.
            None => known && self.record.session.queue.is_none(),
        };
        if known && (!present || self.record.is_will_due(now)) {
            self.publish_will().await;
        }
        if !present {
            self.end().await?;
        }
        let DeviceSession { mut exchanges, elsewhere, queue: last_queue, .. } =
            std::mem::take(&mut self.record.session);
        if last_queue != queue.as_ref().map(|queue| queue.target.queue) {
            exchanges.delivered.clear();
        }
        // Exchanges are not stored again, since after a crash they would be stale, and could swallow a new message.
        (self.record.left, self.record.session) = (None, DeviceSession { elsewhere, ..new });
        if known && !self.write(true).await? {
            return Err(refusal!(InternalError, "this node was cut off from its cluster, and lost the client id"));
        }
        Ok(present.then(|| Resumed { subscriptions: self.subscriptions(), exchanges, has_queue: queue.is_some() }))
    }

    pub(super) fn queue(&self) -> Option<Arc<QueueDef>> {
        self.broker.topology.current().vhosts.get(&self.vhost.name)?.queues.get(&queue_name(&self.client_id)).cloned()
    }

    /// Deletes all that the session has, apart from its will.
    async fn end(&mut self) -> Result<()> {
        let queue = self.queue().map(|queue| Command::DeleteQueues(vec![queue.target.queue]));
        let shares = self.record.session.elsewhere.iter().flat_map(|each| self.leave(&each.filter));
        let commands = Vec::from_iter(queue.into_iter().chain(shares));
        if !commands.is_empty() {
            self.broker.change(Command::all(commands)).await?;
        }
        let session = &mut self.record.session;
        (session.elsewhere, session.exchanges, session.queue) = Default::default();
        Ok(())
    }

    /// Keeps the will only if a later attempt may succeed.
    async fn publish_will(&mut self) {
        let DeviceSession { will: Some(will), testator: (user, by_token), .. } = &self.record.session else { return };
        let mut principal = Principal::new(user.clone(), by_token.then(|| Token::of_writer(user.clone())));
        principal.client = Some(ClientName::new(self.client_id.clone()));
        let (properties, &super::Will { qos, retain, .. }) = (mqtt::decode(&will.properties), &**will);
        let properties = Some(&properties).filter(|_| !will.properties.is_empty());
        let publication =
            Publication { topic: &will.topic, qos, retain, properties, publisher: None, payload: &will.payload };
        let published = match publication.translate(wall_clock).map(|translated| translated.chunk()) {
            Ok(message) => self.broker.publish(principal, &self.vhost.name, message).await,
            Err(error) => Err(error),
        };
        match published {
            Err(error) if matches!(error.code, Code::InternalError | Code::ConnectionForced) => return,
            Err(error) => tracing::warn!("the will of MQTT client {:?} was refused: {:?}", self.client_id, error.text),
            Ok(_) => {}
        }
        self.record.session.will = None;
    }

    /// Does what is due, and gives the client id up. If the node's incarnation ends first, the sweep takes over.
    pub(in crate::broker) async fn release(mut self: Box<Self>) {
        self.record.left.get_or_insert_with(wall_clock);
        while !self.broker.topology.current().has_ended(self.id.incarnation()) && self.try_release().await.is_err() {
            sleep(10 * RETRY).await;
        }
    }

    async fn try_release(&mut self) -> Result<()> {
        if self.broker.topology.current().vhost_by_id(self.vhost.id).is_none() {
            return Ok(());
        }
        let (now, queue) = (wall_clock(), self.queue().map(|queue| queue.target.queue));
        let (over, will_is_due) = (self.record.is_over(now), self.record.is_will_due(now));
        (self.record.holder, self.record.session.queue) = (Some(self.id), queue.or(self.record.session.queue));
        if will_is_due || over && (queue.is_some() || !self.record.session.elsewhere.is_empty()) {
            if !self.write(true).await? {
                return Ok(());
            }
            if will_is_due {
                self.publish_will().await;
            }
            if over {
                self.end().await?;
            }
        }
        self.record.holder = None;
        self.write(!over || self.record.session.will.is_some()).await.map(drop)
    }
}
