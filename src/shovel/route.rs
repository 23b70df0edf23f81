//! A shovel that runs on this node.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Error, Result, anyhow};
use tokio::sync::watch;

use super::Entrance;
use super::definition::{Definition, DeleteAfter};
use super::uri::Uri;
use crate::auth::Token;
use crate::broker::reports::{ShovelReport, ShovelState};
use crate::broker::{Broker, Origin, Principal};
use crate::message::{Field, Message, Properties, Property, Table, TableBuilder};
use crate::relay::amqp091::{Connection, Consumer, Publisher};
use crate::relay::{self, BackOff, Fault, Kind, Report, Route, Shipment, Subscription, Target, Terms};
use crate::shard::wall_clock;
use crate::topology::ShovelDef;

const BUFFER_BYTES: usize = 16 << 20;
const FORWARDED: &str = "x-shovelled";
const TIMESTAMP: &str = "x-shovelled-timestamp";

struct Shovel<'a> {
    broker: &'a Arc<Broker>,
    entrance: Entrance,
    def: &'a ShovelDef,
    definition: Definition,
}

fn update(broker: &Broker, def: &ShovelDef, change: impl FnOnce(&mut ShovelReport)) {
    broker.shovels.lock().get_mut(&def.key).map(change);
}

fn set_state(broker: &Broker, def: &ShovelDef, state: ShovelState, fault: Option<&Fault>) {
    let ((vhost, name), reason) = (&def.key, fault.map(|fault| fault.text.clone()));
    update(broker, def, |report| {
        if (report.state, &report.reason) != (state, &reason) {
            match &reason {
                Some(reason) => tracing::warn!(vhost = &**vhost, name = &**name, reason, "a shovel moves nothing"),
                None => tracing::info!(vhost = &**vhost, name = &**name, "a shovel runs"),
            }
            (report.state, report.reason, report.since) = (state, reason, wall_clock());
        }
        if state != ShovelState::Blocked {
            report.pending = 0;
        }
    });
}

/// Returns whether it has moved all that it was to move, unless it was stopped.
pub async fn run(broker: &Arc<Broker>, entrance: Entrance, def: &ShovelDef, stop: watch::Receiver<bool>) -> bool {
    let outcome = async {
        let definition = Definition::parse(def.value.json());
        let definition = definition.map_err(|error| Kind::Configuration.fault(format!("{error:#}")))?;
        if let DeleteAfter::Count(count) = definition.delete_after {
            update(broker, def, |report| report.remaining = Some(count));
        }
        let back_off = BackOff { first: definition.reconnect_delay, longest: definition.reconnect_delay };
        let terms = Terms { buffer_bytes: BUFFER_BYTES, back_off, persists: true, rejects: false };
        relay::keep_running(&Shovel { broker, entrance, def, definition }, &terms, stop).await
    };
    outcome.await.inspect_err(|fault| set_state(broker, def, ShovelState::Terminated, Some(fault))).is_ok()
}

impl Shovel<'_> {
    /// Tries each in turn, from a random one.
    async fn connect(&self, uris: &[Uri]) -> Result<Connection> {
        let (name, first) = (format!("Shovel {}", self.def.key.1), rand::random_range(0..uris.len()));
        let mut outcome = Err(anyhow!("there is no URI"));
        for uri in uris.iter().cycle().skip(first).take(uris.len()) {
            let owned = uri.clone();
            outcome = match tokio::task::spawn_blocking(move || owned.peer()).await? {
                Ok(peer) if uri.address.is_some() => Connection::open(&peer, &name).await,
                Ok(peer) => Connection::over(self.enter(uri), &peer, &name).await,
                Err(error) => Err(error),
            };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn enter(&self, uri: &Uri) -> Box<dyn relay::Socket> {
        // A connection's name is made of its addresses, so these are made up to differ from all others.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let peer = SocketAddr::from((Ipv4Addr::UNSPECIFIED, NEXT.fetch_add(1, Relaxed) as u16));
        let local = SocketAddr::from((Ipv4Addr::from(self.broker.incarnation().0 & 0x00ff_ffff), 0));
        let vouched = uri.password.is_none().then(|| match uri.user.as_deref().or(self.def.user.as_deref()) {
            Some(user) => Principal::new(user.into(), None),
            None => Principal::new("shovel".into(), Some(Token::of_operator("shovel".into()))),
        });
        let origin = Origin { peer, local, is_local: true, tls: None, vouched: vouched.map(Box::new) };
        Box::new((self.entrance)(origin, self.broker.clone()))
    }

    /// What RabbitMQ writes into `x-shovelled`.
    fn hop(&self) -> Table {
        let (vhost, name) = &self.def.key;
        let hop = TableBuilder::default()
            .string("shovelled-by", self.broker.topology.current().cluster_name())
            .string("shovel-type", "dynamic")
            .string("shovel-name", &**name)
            .string("shovel-vhost", &**vhost);
        let ends = self.definition.describe().into_iter().filter(|(key, _)| !key.ends_with("-protocol"));
        ends.fold(hop, |hop, (key, value)| hop.string(&key, value.as_str().unwrap_or_default())).finish()
    }
}

impl Route for Shovel<'_> {
    type Source = Consumer;
    type Target = Stamping;

    async fn source(&self) -> Result<Consumer> {
        let max_message_bytes = self.broker.settings.max_message_size.0 as usize;
        let subscription = Subscription {
            max_message_bytes,
            max_arrival_bytes: max_message_bytes,
            ..self.definition.subscription.clone()
        };
        let consumer = Consumer::open(self.connect(&self.definition.uris[0]).await?, &subscription).await?;
        if self.definition.delete_after == DeleteAfter::QueueLength {
            // After a reconnect, what has come since does not count.
            let backlog = u64::from(consumer.backlog);
            update(self.broker, self.def, |report| report.remaining = Some(report.remaining.unwrap_or(backlog)));
        }
        Ok(consumer)
    }

    async fn target(&self) -> Result<Stamping> {
        let Definition { uris, destination, adds_forward_headers, adds_timestamp, properties, .. } = &self.definition;
        Ok(Stamping {
            publisher: Publisher::open(self.connect(&uris[1]).await?, destination.clone()).await?,
            hop: adds_forward_headers.then(|| self.hop()),
            adds_timestamp: *adds_timestamp,
            properties: properties.clone(),
        })
    }

    fn report(&self, report: Report<'_>) {
        let Self { broker, def, .. } = self;
        match report {
            Report::Connected => set_state(broker, def, ShovelState::Running, None),
            Report::Held(fault) => set_state(broker, def, ShovelState::Blocked, Some(fault)),
            Report::Lost(fault) => set_state(broker, def, ShovelState::Terminated, Some(fault)),
            Report::Moved { confirmed, pending } => update(broker, def, |report| {
                (report.forwarded, report.pending) = (report.forwarded + confirmed, pending);
                report.remaining = report.remaining.map(|remaining| remaining.saturating_sub(confirmed));
            }),
            Report::Rejected(_) => {}
        }
    }

    fn remaining(&self) -> u64 {
        self.broker.shovels.lock().get(&self.def.key).and_then(|report| report.remaining).unwrap_or(u64::MAX)
    }
}

/// Sets the properties and headers that the shovel asks for.
pub struct Stamping {
    publisher: Publisher,
    hop: Option<Table>,
    adds_timestamp: bool,
    properties: Option<Vec<u8>>,
}

impl Target for Stamping {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        let overlaid = self.properties.as_ref().map(|ours| Properties::overlay(message.properties, ours)).transpose();
        let overlaid = overlaid.map_err(|why| why.to_string())?;
        let message = Message { properties: overlaid.as_deref().unwrap_or(message.properties), ..message };
        if self.hop.is_none() && !self.adds_timestamp {
            return self.publisher.pack(message);
        }
        let old = message.read_properties().headers;
        let replaced = [self.hop.as_ref().map(|_| FORWARDED), self.adds_timestamp.then_some(TIMESTAMP)];
        let mut headers = old.without(&Vec::from_iter(replaced.into_iter().flatten()));
        if let Some(hop) = &self.hop {
            let earlier = old.get(FORWARDED).and_then(Field::as_array).into_iter().flatten();
            headers = headers.array(FORWARDED, std::iter::once(Field::table(hop.view())).chain(earlier));
        }
        if self.adds_timestamp {
            headers = headers.int(TIMESTAMP, (wall_clock() / 1000) as i64);
        }
        let properties = message.properties_with(&[(Property::Headers, Some(headers.view().entries()))]);
        self.publisher.pack(Message { properties: &properties, ..message })
    }

    fn is_full(&self) -> bool {
        self.publisher.is_full()
    }

    fn ship(&mut self) -> Shipment {
        self.publisher.ship()
    }

    async fn failure(&mut self) -> Error {
        self.publisher.failure().await
    }

    async fn close(self) {
        self.publisher.close().await;
    }
}
