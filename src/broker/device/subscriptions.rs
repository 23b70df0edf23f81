//! Subscriptions, as queues and bindings.
//!
//! A shared subscription is a queue with a binding for each member, so that it can end with the last of them.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Tenure, queue_name};
use crate::address::{self, Address};
use crate::auth::Right;
use crate::broker::{Completion, Session};
use crate::error::{Result, refusal, refuse};
use crate::ids::{ClientId, Name};
use crate::message::mqtt::{self, EXCHANGE, MAX_TOPIC_BYTES};
use crate::message::{Table, TableBuilder};
use crate::queue::QueueType;
use crate::topology::{Binding, Command, Destination, Endpoint, QueueDeclaration};

const SHARE_PREFIX: &str = "$share/";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub filter: Name,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub identifier: Option<u32>,
    /// Those of its consumer, for a `$queue/` filter.
    pub arguments: Table,
}

/// Where the messages of a subscription come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source<'a> {
    /// The session's own queue.
    Own,
    /// With the filter that follows the name of the share.
    Shared(&'a str),
    Queue,
}

impl<'a> Source<'a> {
    pub fn of(filter: &'a str) -> Self {
        match filter.strip_prefix(SHARE_PREFIX).and_then(|rest| rest.split_once('/')) {
            Some((_, filter)) => Self::Shared(filter),
            None if filter.starts_with(address::PREFIX) => Self::Queue,
            None => Self::Own,
        }
    }

    /// What a consumer of the filter's messages names as its queue.
    pub fn queue(filter: &str, client_id: &str) -> Name {
        match Source::of(filter) {
            Source::Own => queue_name(client_id),
            Source::Shared(_) => format!("mqtt-share-{}", &filter[SHARE_PREFIX.len()..]).into(),
            Source::Queue => filter.into(),
        }
    }
}

impl Subscription {
    /// Only what differs from a binding that was made by hand, so that an idle subscriber stays small.
    fn binding_arguments(&self) -> Table {
        let mut table = TableBuilder::default().int("x-mqtt-qos", self.qos.into());
        if self.filter.contains('*') {
            table = table.string("x-mqtt-filter", &*self.filter);
        }
        let flags = [("x-mqtt-no-local", self.no_local), ("x-mqtt-retain-as-published", self.retain_as_published)];
        let table = flags.into_iter().filter(|(_, set)| *set).fold(table, |table, (name, _)| table.bool(name, true));
        self.identifier.into_iter().fold(table, |table, id| table.int("x-mqtt-identifier", id.into())).finish()
    }

    fn of(Binding { key, arguments, .. }: &Binding) -> Self {
        let number = |name| arguments.get(name)?.as_int();
        let flag = |name| arguments.get(name).and_then(|field| field.as_bool()) == Some(true);
        let filter = arguments.get("x-mqtt-filter").and_then(|field| field.as_str());
        Self {
            filter: filter.map_or_else(|| mqtt::filter_of(key).into(), Name::from),
            qos: number("x-mqtt-qos").map_or(1, |qos| qos.clamp(0, 2) as u8),
            no_local: flag("x-mqtt-no-local"),
            retain_as_published: flag("x-mqtt-retain-as-published"),
            identifier: number("x-mqtt-identifier").filter(|id| (1..1 << 28).contains(id)).map(|id| id as u32),
            arguments: Table::default(),
        }
    }
}

impl Tenure {
    fn bindings(&self) -> Vec<std::sync::Arc<Binding>> {
        let topology = self.broker.topology.current();
        let found = topology.vhosts.get(&self.vhost.name).zip(self.queue());
        let all = found.map(|(vhost, queue)| vhost.bindings_to(&Destination::Queue(queue.target)));
        all.into_iter().flatten().filter(|binding| *binding.source == *EXCHANGE).collect()
    }

    pub(super) fn subscriptions(&self) -> Vec<Subscription> {
        let own = self.bindings().into_iter().map(|binding| Subscription::of(&binding));
        own.filter(|each| Source::of(&each.filter) == Source::Own)
            .chain(self.record.session.elsewhere.clone())
            .collect()
    }

    fn bind(&self, bound: bool, filter: &str, key: Name, arguments: Table, client: ClientId) -> Command {
        let to = Endpoint::Queue(Source::queue(filter, &self.client_id));
        Command::Bind { bound, vhost: self.vhost.name.clone(), source: EXCHANGE.into(), to, key, arguments, client }
    }

    fn membership(&self, bound: bool, filter: &str) -> Option<Command> {
        let Source::Shared(inner) = Source::of(filter) else { return None };
        let arguments = TableBuilder::default().string("x-mqtt-client-id", &*self.client_id).finish();
        Some(self.bind(bound, filter, mqtt::exact_key(inner).into(), arguments, ClientId::default()))
    }

    /// The commands that take the session out of a shared subscription.
    pub(super) fn leave(&self, filter: &str) -> Vec<Command> {
        let delete = || Command::DeleteUnbound { vhost: self.vhost.name.clone(), name: Source::queue(filter, "") };
        self.membership(false, filter).map_or_else(Vec::new, |unbind| vec![unbind, delete()])
    }
}

impl Session<'_> {
    fn tenure(&self) -> &Tenure {
        self.shared.tenure.as_ref().expect("the client has claimed its id")
    }

    /// Checks the form of a filter, and RabbitMQ's permissions for it. A consumer of `$queue/` checks its own.
    pub fn check_filter(&self, filter: &str) -> Result<()> {
        let (source, queue) = (Source::of(filter), Source::queue(filter, &self.tenure().client_id));
        let inner = if let Source::Shared(inner) = source { inner } else { filter };
        if filter.len().max(queue.len()) > MAX_TOPIC_BYTES {
            refuse!(SyntaxError, "the filter is too long");
        }
        if filter.contains(mqtt::is_disallowed) {
            refuse!(SyntaxError, "the filter has a control character");
        }
        if inner.split('/').any(|level| level.len() > 1 && level.contains(['+', '#'])) {
            refuse!(SyntaxError, "in the filter '{filter}', a wildcard is not a whole level");
        }
        if source == Source::Queue {
            return Ok(());
        }
        if inner.starts_with(address::PREFIX) {
            refuse!(SyntaxError, "a $queue/ filter cannot be shared: give a consumer-group");
        }
        let (topology, principal) = (self.shared.outbox.broker.topology.current(), &self.shared.principal);
        let vhost = topology.vhost(&self.shared.vhost)?;
        Right::ALL.into_iter().try_for_each(|right| principal.check_queue(vhost, right, &queue))?;
        principal.check_exchange(vhost, Right::Read, EXCHANGE)?;
        principal.check_topic(vhost, Right::Read, &vhost.exchange(EXCHANGE)?.def, &mqtt::routing_key(inner))
    }

    /// Whether a `$queue/` filter names a stream, or a queue that it is going to make.
    pub fn has_groups(&self, filter: &str) -> bool {
        let (topology, address) = (self.shared.outbox.broker.topology.current(), Address::parse(filter));
        let queues = topology.vhosts.get(&self.shared.vhost).map(|vhost| &vhost.queues);
        let queue = queues.and_then(|queues| queues.get(filter).or_else(|| queues.get(address?.ok()?.queue)));
        queue.is_none_or(|queue| queue.declared().kind == QueueType::Stream)
    }

    fn declaration(&self, filter: &str) -> Result<Command> {
        let (tenure, own) = (self.tenure(), Source::of(filter) == Source::Own);
        let durable = !own || tenure.record.session.expiry_seconds > 0;
        // The next connection then gets nothing until the last has given back what it held, so the order is kept.
        let single = (own && durable).then(|| TableBuilder::default().bool("x-single-active-consumer", true).finish());
        let declaration = QueueDeclaration {
            vhost: self.shared.vhost.clone(),
            name: Source::queue(filter, &tenure.client_id),
            server_named: false,
            durable,
            exclusive: !durable,
            auto_delete: false,
            arguments: single.unwrap_or_default(),
            client: self.shared.outbox.client,
        };
        tenure.broker.prepare_declaration(&self.shared.principal, declaration)
    }

    /// Removes subscriptions from the client's session and adds others, whose filters have been checked. The
    /// topology changes once for all of them. It starts no consumer.
    pub fn change_subscriptions(&mut self, removed: &[Name], added: &[Subscription]) -> Result<()> {
        let (tenure, client, mut commands) = (self.tenure(), self.shared.outbox.client, Vec::new());
        let (removed, mut has_queue) = (HashSet::from_iter(removed.iter().map(|it| &**it)), tenure.queue().is_some());
        for binding in if removed.is_empty() { Vec::new() } else { tenure.bindings() } {
            if removed.contains(&*Subscription::of(&binding).filter) {
                commands.push(tenure.bind(false, "", binding.key.clone(), binding.arguments.clone(), client));
            }
        }
        let (mut elsewhere, is_added) =
            (tenure.record.session.elsewhere.clone(), |filter: &Name| added.iter().any(|new| new.filter == *filter));
        let mut leaves = false;
        for old in elsewhere.extract_if(.., |old| removed.contains(&*old.filter) || is_added(&old.filter)) {
            if !is_added(&old.filter) {
                commands.extend(tenure.leave(&old.filter));
                leaves = true;
            }
        }
        for new @ Subscription { filter, .. } in added {
            if Source::of(filter) == Source::Own {
                if !std::mem::replace(&mut has_queue, true) {
                    commands.push(self.declaration(filter)?);
                }
                commands.push(tenure.bind(
                    true,
                    filter,
                    mqtt::exact_key(filter).into(),
                    new.binding_arguments(),
                    client,
                ));
                continue;
            }
            if let Some(join) = tenure.membership(true, filter) {
                commands.extend([self.declaration(filter)?, join]);
            }
            elsewhere.push(new.clone());
        }
        // Whoever ends the session must find every share that it is in. So the record gains one before the topology
        // does, and loses one afterwards.
        let (changed, joins) = (elsewhere != tenure.record.session.elsewhere, !leaves);
        let tenure = self.shared.tenure.as_mut().expect("it was there just now");
        tenure.record.session.elsewhere = elsewhere;
        let write = changed.then(|| tenure.prepare_swap(true));
        self.spawn(|broker| async move {
            let mut write = write;
            let store = async |call| match broker.use_shelf(call).await? {
                None => Ok(()),
                Some(_) => Err(refusal!(InternalError, "the session is no longer this connection's")),
            };
            if let Some(call) = write.take_if(|_| joins) {
                store(call).await?;
            }
            if !commands.is_empty() {
                broker.change(Command::all(commands)).await?;
            }
            if let Some(call) = write {
                store(call).await?;
            }
            Ok(Completion::Done)
        })
    }
}
