//! A connection's side of the batched path: what one turn gathers for the shards, and what is still under way.

use std::collections::VecDeque;
use std::sync::Arc;

use rangemap::RangeSet;
use smallvec::SmallVec;

use super::client::{Event, Happening, Purpose};
use super::clients::{Entry, Traffic};
use super::link::Waiter;
use super::packer::{Packer, Source};
use super::{Broker, Link};
use crate::ids::{ClientId, ConsumerId, SessionId, ShardId};
use crate::mailbox::Mailbox;
use crate::queue::{Flow, Outcome};
use crate::shard::protocol::{Answer, Append, Batch, Body, Call, Command};
use crate::topology::Target;

/// The bytes that a connection may have published but not yet stored. A slow disk slows it through this.
const WINDOW_BYTES: usize = 4 << 20;

/// It exists only during a turn, so an idle connection holds none of it.
#[derive(Default)]
pub struct Gathered {
    pub packer: Packer,
    /// The sessions that wait for this batch to be stored.
    pub sessions: SmallVec<[SessionId; 4]>,
    batches: Vec<(ShardId, Batch)>,
}

impl Gathered {
    fn batch(&mut self, shard: ShardId) -> &mut Batch {
        let place = self.batches.iter().rposition(|(each, _)| *each == shard).unwrap_or_else(|| {
            self.batches.push((shard, Batch::default()));
            self.batches.len() - 1
        });
        &mut self.batches[place].1
    }
}

/// The publishes of one turn.
pub struct Flight {
    pub number: u64,
    pub sessions: SmallVec<[SessionId; 4]>,
    /// The places in the turn of the messages that were not stored.
    pub refused: RangeSet<u32>,
    sources: SmallVec<[Source; 1]>,
    bytes: usize,
    shards: u32,
}

pub struct Outbox {
    pub broker: Arc<Broker>,
    pub client: ClientId,
    pub mailbox: Arc<Mailbox<Event>>,
    pub entry: Arc<Entry>,
    /// What this turn has yet to add to the entry's meter.
    traffic: [u64; Traffic::COUNT],
    gathered: Option<Box<Gathered>>,
    links: Vec<(ShardId, Arc<Link>)>,
    flights: VecDeque<Flight>,
    flight_bytes: usize,
    /// The number that the publishes of this turn will fly under.
    pub next_flight: u64,
    /// A publish has been refused because its shard could not be reached.
    pub met_outage: bool,
}

impl Outbox {
    pub fn new(broker: Arc<Broker>, entry: Arc<Entry>) -> Self {
        Self {
            broker,
            client: entry.id,
            mailbox: entry.mailbox.clone(),
            entry,
            traffic: [0; Traffic::COUNT],
            gathered: None,
            links: Vec::new(),
            flights: VecDeque::new(),
            flight_bytes: 0,
            next_flight: 0,
            met_outage: false,
        }
    }

    #[inline]
    pub fn gathered(&mut self) -> &mut Gathered {
        self.gathered.get_or_insert_default()
    }

    pub fn link(&mut self, shard: ShardId) -> &Arc<Link> {
        let place = self.links.iter().position(|(each, _)| *each == shard).unwrap_or_else(|| {
            self.links.push((shard, self.broker.link(shard)));
            self.links.len() - 1
        });
        &self.links[place].1
    }

    /// Has the shard's notices for this client sent to it.
    pub fn listen(&mut self, shard: ShardId) {
        let (client, mailbox) = (self.client, self.mailbox.clone());
        self.link(shard).listen(client, &mailbox);
    }

    /// Settling message after message in order makes one command.
    #[inline]
    pub fn command(&mut self, target: Target, consumer: ConsumerId, command: Command) {
        let commands = &mut self.gathered().batch(target.shard).commands;
        match (commands.last_mut().filter(|last| last.1 == consumer).map(|last| &mut last.2), command) {
            (
                Some(Command::Settle { ids, epoch, outcome, .. }),
                Command::Settle { ids: more, epoch: e, outcome: o, .. },
            ) if (ids.end, *epoch, *outcome) == (more.start, e, o) => {
                ids.end = more.end;
            }
            (_, command) => commands.push((target.queue, consumer, command)),
        }
    }

    pub fn flow(&mut self, target: Target, consumer: ConsumerId, flow: Flow) {
        self.command(target, consumer, Command::Flow(flow));
    }

    /// Sends a call behind everything gathered so far. Its answer comes as an event.
    pub fn call(&mut self, shard: ShardId, call: Call, purpose: Purpose) {
        self.flush();
        let (client, waiter) = (self.client, Waiter::Client(self.mailbox.clone(), purpose));
        self.link(shard).send(Some(client), Body::Call(call), waiter);
    }

    /// Asks `also`, and every shard that still owes this client an answer, to make all of it durable. Returns the
    /// number of answers to expect. They come after those for earlier publishes, and there is at least one.
    pub fn sync(&mut self, also: &[ShardId], purpose: Purpose) -> u32 {
        self.flush();
        let owing = self.links.iter().filter(|(shard, link)| also.contains(shard) || link.owes(self.client));
        let shards: SmallVec<[_; 8]> = owing.map(|(shard, _)| *shard).collect();
        shards.iter().for_each(|shard| self.call(*shard, Call::Sync(self.client), purpose));
        self.mailbox.post(Event(Happening::Answer(purpose, Answer::Done)));
        shards.len() as u32 + 1
    }

    #[inline]
    pub fn count(&mut self, counter: Traffic, amount: u64) {
        self.traffic[counter as usize] += amount;
    }

    pub fn flush(&mut self) {
        if let Some(gathered) = self.gathered.take() {
            self.send(gathered);
        }
        if self.traffic != [0; Traffic::COUNT] {
            let (now, mut traffic) = (self.broker.uptime_millis(), std::mem::take(&mut self.traffic));
            // The session acknowledges these itself, in the turn that delivers them.
            let unasked = traffic[Traffic::DeliverNoAck as usize] + traffic[Traffic::GetNoAck as usize];
            traffic[Traffic::Ack as usize] = traffic[Traffic::Ack as usize].saturating_sub(unasked);
            let meter = &mut self.entry.activity.lock().traffic;
            traffic.into_iter().enumerate().for_each(|(counter, amount)| meter.add(now, counter, amount));
        }
    }

    fn count_batches(&mut self, published: u32, batches: &[(ShardId, Batch)]) {
        let appends = || batches.iter().flat_map(|(_, batch)| &batch.appends);
        self.count(Traffic::Publish, published.into());
        self.count(
            Traffic::Routed,
            appends().map(|each| u64::from(each.chunk.count()) * each.queues.len() as u64).sum(),
        );
        // A message for several shards is in several chunks.
        let mut unmeasured = published;
        for Append { chunk, .. } in appends() {
            let count = chunk.count().min(unmeasured);
            self.broker.sizes.add(chunk.body_bytes(0..count).into(), count.into());
            unmeasured -= count;
        }
        for (.., command) in batches.iter().flat_map(|(_, batch)| &batch.commands) {
            if let Command::Settle { ids, outcome: Outcome::Ack, .. } = command {
                self.count(Traffic::Ack, ids.end - ids.start);
            }
        }
    }

    fn send(&mut self, mut gathered: Box<Gathered>) {
        let published = gathered.packer.count;
        let sessions = std::mem::take(&mut gathered.sessions);
        let (number, refused, sources) = (self.next_flight, RangeSet::new(), SmallVec::new());
        let mut flight = Flight { number, sessions, refused, sources, bytes: 0, shards: 0 };
        for (append, source) in std::mem::take(&mut gathered.packer).finish() {
            flight.bytes += append.chunk.size();
            gathered.batch(source.shard).appends.push(append);
            flight.sources.extend((!flight.sessions.is_empty()).then_some(source));
        }
        self.count_batches(published, &gathered.batches);
        let client = self.client;
        for (shard, mut batch) in gathered.batches {
            let purpose = Purpose::Flight(number, shard);
            let mut waiter = Waiter::Nobody;
            if !batch.appends.is_empty() {
                waiter = Waiter::Client(self.mailbox.clone(), purpose);
                // Short of memory, the connection reads no more until this is answered.
                batch.urgent = !flight.sessions.is_empty() || self.broker.is_short_of_memory();
                flight.shards += 1;
            }
            self.link(shard).send(Some(client), Body::Batch(batch), waiter);
        }
        if flight.shards == 0 && !flight.sessions.is_empty() {
            // What was routed nowhere is confirmed like any other publish.
            self.mailbox.post(Event(Happening::Answer(Purpose::Flight(number, ShardId::default()), Answer::Done)));
            flight.shards = 1;
        }
        if flight.shards > 0 {
            self.flight_bytes += flight.bytes;
            self.next_flight += 1;
            self.flights.push_back(flight);
        }
    }

    /// Takes a shard's answer for a flight, and returns the flight once all have answered.
    pub fn land(&mut self, number: u64, shard: ShardId, answer: Answer) -> Option<Flight> {
        let place = self.flights.binary_search_by_key(&number, |flight| flight.number).ok()?;
        let flight = &mut self.flights[place];
        self.met_outage |= answer == Answer::Unavailable;
        if answer != Answer::Done {
            let sources: Vec<_> = flight.sources.iter().filter(|source| source.shard == shard).collect();
            let refused = match answer {
                Answer::Refused(refused) => refused,
                _ => (0..).zip(&sources).map(|(place, source)| (place, 0..source.count)).collect(),
            };
            for (place, indexes) in refused {
                flight
                    .refused
                    .extend(sources.get(place as usize).into_iter().flat_map(|source| source.places(indexes.clone())));
            }
        }
        flight.shards -= 1;
        let flight = (flight.shards == 0).then(|| self.flights.remove(place))??;
        self.flight_bytes -= flight.bytes;
        if self.flights.is_empty() {
            self.flights.shrink_to(4);
        }
        Some(flight)
    }

    /// Whether every publish has been answered.
    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    pub fn has_credit(&self) -> bool {
        // A flight costs about this much, however little it carries.
        let weight = self.flight_bytes + self.flights.len() * 1024;
        // However large a message is, the next may arrive while it is being stored.
        self.flights.is_empty()
            || (weight < WINDOW_BYTES || self.flights.len() == 1) && !self.broker.is_short_of_memory()
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.links.iter().for_each(|(_, link)| link.forget(self.client));
        let vhost_exists = self.broker.topology.current().vhosts.contains_key(&self.entry.vhost);
        self.broker.clients.lock().remove(&self.entry, vhost_exists, self.broker.uptime_millis());
    }
}
