//! Turns a document into one command, so that all of it takes effect or none.

use std::path::Path;

use anyhow::Context;
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::entries::*;
use super::values::{Flag, Object, Tags, parse};
use crate::auth::audit;
use crate::blocking::aside;
use crate::broker::Broker;
use crate::error::{Result, refusal, refuse};
use crate::ids::{ClientId, Name};
use crate::text::is_like;
use crate::topology::{Command, Endpoint, Limited, PolicyKind, QUEUE_TYPE, Topology, VhostDef};

/// What an export says about itself.
const PREAMBLE: [&str; 10] = [
    "rabbit_version",
    "rabbitmq_version",
    "leveret_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
];

/// Tools add statistics and the like to entries, which mean nothing here. A slip in one of these must not pass so.
const FIELDS: [&str; 16] = [
    "arguments",
    "auto_delete",
    "durable",
    "internal",
    "type",
    "routing_key",
    "password",
    "password_hash",
    "hashing_algorithm",
    "tags",
    "limits",
    "priority",
    "apply-to",
    "metadata",
    "description",
    "default_queue_type",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    users: Option<Vec<UserEntry>>,
    vhosts: Option<Vec<VhostEntry>>,
    permissions: Option<Vec<PermissionEntry>>,
    topic_permissions: Option<Vec<TopicPermissionEntry>>,
    global_parameters: Option<Vec<ParameterEntry>>,
    parameters: Option<Vec<ParameterEntry>>,
    policies: Option<Vec<PolicyEntry>>,
    exchanges: Option<Vec<ExchangeEntry>>,
    queues: Option<Vec<QueueEntry>>,
    bindings: Option<Vec<BindingEntry>>,
    /// These two are in the export of one vhost.
    metadata: Option<Box<VhostEntry>>,
    limits: Object,
}

fn read(bytes: &[u8]) -> Result<Document> {
    let mut fault = None;
    // serde would read a list as the sections in their order.
    if bytes.trim_ascii_start().starts_with(b"[") {
        refuse!(PreconditionFailed, "definitions are an object, not a list");
    }
    let document = parse(bytes, |path| {
        let serde_ignored::Path::Map { parent, key } = &path else { return };
        let found = match parent {
            serde_ignored::Path::Root if PREAMBLE.contains(&&**key) || key.starts_with(['_', '$']) => None,
            serde_ignored::Path::Root => Some(format!("Leveret does not have the section {key:?}")),
            _ if FIELDS.contains(&&**key) => None,
            _ => FIELDS.into_iter().find(|field| is_like(key, field)).map(|field| {
                format!("{}: unknown field {key:?}; did you mean {field}?", parent.to_string().replace(".?", ""))
            }),
        };
        fault = fault.take().or(found);
    })?;
    fault.map_or(Ok(document), |fault| Err(refusal!(PreconditionFailed, "{fault}")))
}

fn required(field: &str, value: &Option<Name>) -> Result<Name> {
    value.clone().ok_or_else(|| refusal!(PreconditionFailed, "it has no {field}"))
}

/// RabbitMQ 3 asks for mirrors by these keys of a policy, and every durable queue is replicated here.
fn drop_mirroring(policy: &str, definition: &mut Map<String, Value>) {
    let keys = definition.len();
    definition.retain(|key, _| !key.starts_with("ha-"));
    if definition.len() < keys {
        tracing::info!("policy {policy:?} comes in without its ha- keys, since durable queues are replicated");
        // It stays, so that the policies that it overrides still do not apply. This key changes nothing.
        definition.extend(definition.is_empty().then(|| ("queue-version".into(), 2.into())));
    }
}

/// A vhost whose limit was lowered has more queues than that. So `command` lifts the limit, and `later` sets it.
fn postpone_queue_limits(command: &mut Command, later: &mut Vec<Command>) {
    match command {
        Command::All(commands) => commands.iter_mut().for_each(|(_, command)| postpone_queue_limits(command, later)),
        Command::SetLimit { subject: subject @ Limited::Vhost(_), name, value } if &**name == "max-queues" => {
            later.push(Command::SetLimit { subject: subject.clone(), name: name.clone(), value: value.take() });
        }
        _ => {}
    }
}

struct Plan<'a> {
    topology: &'a Topology,
    /// The one vhost that everything goes to.
    only: Option<&'a Name>,
    client: ClientId,
    /// The vhosts as they will be.
    vhosts: HashMap<Name, VhostDef>,
    commands: Vec<(String, Command)>,
    /// Each with the label of its entry.
    refusals: Vec<String>,
}

impl Plan<'_> {
    /// `make` may find that the entry asks for nothing.
    fn add<T>(
        &mut self,
        (section, entries): (&str, Option<Vec<T>>),
        name: impl Fn(&T) -> &Option<Name>,
        mut make: impl FnMut(&mut Self, T) -> Result<Option<Command>>,
    ) {
        for (place, entry) in entries.into_iter().flatten().enumerate() {
            let label = label(section, place, name(&entry));
            match make(self, entry) {
                Ok(command) => self.commands.extend(command.map(|command| (label, command))),
                Err(error) => self.refusals.push(format!("{label}: {}", error.text)),
            }
        }
    }

    fn vhost(&self, own: &Option<Name>) -> Result<Name> {
        let advice = "it has no vhost; the export of one vhost is imported into a vhost that you name";
        self.only.or(own.as_ref()).cloned().ok_or_else(|| refusal!(PreconditionFailed, "{advice}"))
    }

    fn vhost_entry(&mut self, entry: &VhostEntry, name: Name, importer: Option<&Name>) -> Result<Option<Command>> {
        self.vhosts.insert(name.clone(), entry.def(name.clone(), self.topology)?);
        entry.command(name, self.topology, importer).map(Some)
    }

    fn policy(&mut self, mut entry: PolicyEntry) -> Result<Option<Command>> {
        let identity = (self.vhost(&entry.vhost)?, PolicyKind::User, required("name", &entry.name)?);
        drop_mirroring(&identity.2, &mut entry.definition.0);
        entry.command(identity).map(Some)
    }

    fn parameter(&mut self, mut entry: ParameterEntry) -> Result<Option<Command>> {
        let (vhost, component) = (self.vhost(&entry.vhost)?, required("component", &entry.component)?);
        let name = required("name", &entry.name)?;
        if let (OPERATOR_POLICY, Some(Value::Object(definition))) = (&*component, entry.value.get_mut("definition")) {
            drop_mirroring(&name, definition);
        }
        entry.command(vhost, &component, name).map(Some)
    }

    fn exchange(&mut self, mut entry: ExchangeEntry) -> Result<Option<Command>> {
        let (vhost, name) = (self.vhost(&entry.vhost)?, required("name", &entry.name)?);
        entry.durable.get_or_insert(Flag(true));
        let standard = |vhost: &crate::topology::Vhost| vhost.exchanges.contains_key(&name);
        let is_standard = name.is_empty() || name.starts_with("amq.") && self.topology.vhosts.values().any(standard);
        (!is_standard).then(|| entry.command(vhost, name)).transpose()
    }

    fn queue(&mut self, mut entry: QueueEntry) -> Result<Option<Command>> {
        let (vhost, name) = (self.vhost(&entry.vhost)?, required("name", &entry.name)?);
        entry.durable.get_or_insert(Flag(true));
        // RabbitMQ writes this for every queue that asked for no type, and here it would ask for one copy.
        let arguments = &mut entry.arguments.0;
        let says_classic = arguments.get(QUEUE_TYPE).is_some_and(|kind| kind == "classic" || kind == "undefined");
        if says_classic && !entry.one_copy {
            arguments.remove(QUEUE_TYPE);
        }
        let is_typed = says_classic || entry.r#type.is_some();
        let mut queue = entry.declaration(vhost.clone(), name, self.client)?;
        queue.server_named = queue.name.starts_with("amq.gen-");
        let known = self.topology.vhosts.get(&vhost);
        let def = self.vhosts.get(&vhost).or(known.map(|known| &*known.def));
        let is_untyped = |queue: &std::sync::Arc<crate::topology::QueueDef>| queue.arguments.get(QUEUE_TYPE).is_none();
        if !is_typed && !known.and_then(|known| known.queues.get(&queue.name)).is_some_and(is_untyped) {
            def.inspect(|def| def.give_type(&mut queue));
        }
        Ok(Some(Command::DeclareQueue(queue)))
    }

    fn binding(&mut self, entry: BindingEntry) -> Result<Option<Command>> {
        let (vhost, source) = (self.vhost(&entry.vhost)?, required("source", &entry.source)?);
        let destination = required("destination", &entry.destination)?;
        let to = match entry.destination_type.as_deref() {
            Some("queue") => Endpoint::Queue(destination),
            Some("exchange") => Endpoint::Exchange(destination),
            _ => refuse!(PreconditionFailed, "destination_type must be queue or exchange"),
        };
        // Every queue has its binding to the default exchange already.
        (!source.is_empty()).then(|| entry.command(vhost, source, to, self.client)).transpose()
    }

    /// In an order in which each entry finds what it needs.
    fn add_all(&mut self, document: Document, importer: Option<&Name>) {
        let Document { vhosts, permissions, topic_permissions, global_parameters, parameters, .. } = document;
        self.add(
            ("vhosts", vhosts),
            |entry| &entry.name,
            |plan, entry| plan.vhost_entry(&entry, required("name", &entry.name)?, importer),
        );
        if let Some(name) = self.only {
            let mut own = VhostEntry::default();
            (own.metadata, own.limits) = (document.metadata, document.limits);
            self.add(
                ("metadata", Some(vec![own])),
                |own| &own.name,
                |plan, own| plan.vhost_entry(&own, name.clone(), None),
            );
        }
        self.add(
            ("permissions", permissions),
            |entry| &entry.user,
            |plan, entry| {
                let (vhost, user) = (plan.vhost(&entry.vhost)?, required("user", &entry.user)?);
                entry.command(vhost, user).map(Some)
            },
        );
        self.add(
            ("topic_permissions", topic_permissions),
            |entry| &entry.user,
            |plan, entry| {
                let (vhost, user) = (plan.vhost(&entry.vhost)?, required("user", &entry.user)?);
                entry.command(vhost, user).map(Some)
            },
        );
        self.add(
            ("global_parameters", global_parameters),
            |entry| &entry.name,
            |_, entry| {
                // These describe the cluster that was exported, and RabbitMQ does not import them either.
                let name = required("name", &entry.name)?;
                let is_own = ["internal_cluster_id", "imported_definition_hash"].contains(&&*name);
                (!is_own).then(|| entry.global_command(name)).transpose()
            },
        );
        self.add(("policies", document.policies), |entry| &entry.name, Self::policy);
        self.add(("exchanges", document.exchanges), |entry| &entry.name, Self::exchange);
        self.add(("parameters", parameters), |entry| &entry.name, Self::parameter);
        let mut limits = Vec::new();
        self.commands.iter_mut().for_each(|(_, command)| postpone_queue_limits(command, &mut limits));
        self.add(("queues", document.queues), |entry| &entry.name, Self::queue);
        self.commands.push((String::new(), Command::all(limits)));
        self.add(("bindings", document.bindings), |entry| &entry.source, Self::binding);
    }
}

fn label(section: &str, place: usize, name: &Option<Name>) -> String {
    format!("{section}[{place}]{}", name.as_ref().map_or_else(String::new, |name| format!(" '{name}'")))
}

/// Each command comes with the label of its entry.
type Commands = Vec<(String, Command)>;

async fn plan(broker: &Broker, bytes: &[u8], only: Option<&Name>, importer: Option<&Name>) -> Result<Commands> {
    let (commands, refusals) = plan_what_fits(broker, bytes, only, importer).await?;
    refusals.first().map_or(Ok(commands), |first| Err(refusal!(PreconditionFailed, "{first}")))
}

/// Also returns why each other entry is refused.
async fn plan_what_fits(
    broker: &Broker,
    bytes: &[u8],
    only: Option<&Name>,
    importer: Option<&Name>,
) -> Result<(Commands, Vec<String>)> {
    let mut document = aside(bytes.len() << 4, || read(bytes))?;
    fn has<T>(section: &Option<Vec<T>>) -> bool {
        section.as_ref().is_some_and(|entries| !entries.is_empty())
    }
    if only.is_some() && (has(&document.users) || has(&document.vhosts) || has(&document.global_parameters)) {
        refuse!(PreconditionFailed, "users, vhosts and global_parameters cannot be imported into one vhost");
    }
    let (mut commands, mut refusals) = (Vec::new(), Vec::new());
    for (place, mut user) in document.users.take().into_iter().flatten().enumerate() {
        let label = label("users", place, &user.name);
        user.tags.get_or_insert_with(Tags::default);
        let command = async {
            let name = required("name", &user.name)?;
            user.command(name, broker).await
        };
        match command.await {
            Ok(command) => commands.push((label, command)),
            Err(error) => refusals.push(format!("{label}: {}", error.text)),
        }
    }
    let (topology, client) = (broker.topology.current(), ClientId::of_api(broker.incarnation()));
    let mut plan = Plan { topology: &topology, only, client, vhosts: HashMap::default(), commands, refusals };
    aside(bytes.len() << 4, || plan.add_all(document, importer));
    Ok((plan.commands, plan.refusals))
}

/// Adds what is missing and updates what can change. Nothing is deleted. `importer` is a stored user, if it is one.
pub async fn import(broker: &Broker, bytes: &[u8], only: Option<&Name>, importer: Option<&Name>) -> Result<()> {
    broker.topology.change(Command::All(plan(broker, bytes, only, importer).await?)).await
}

/// Like [`import`], but leaves out the entries that are refused, and returns why. A `dry_run` changes nothing.
pub async fn import_what_fits(
    broker: &Broker,
    bytes: &[u8],
    (only, importer): (Option<&Name>, Option<&Name>),
    dry_run: bool,
) -> Result<Vec<String>> {
    let (mut commands, mut refusals) = plan_what_fits(broker, bytes, only, importer).await?;
    let mut topology = Topology::clone(&broker.topology.current());
    let fits = |(label, command): &(String, Command)| {
        let after = topology.after(command.clone()).map(|(after, _)| topology = after);
        after.map_err(|error| refusals.push(format!("{label}: {}", error.text))).is_ok()
    };
    aside(bytes.len() << 4, || commands.retain(fits));
    if !dry_run {
        broker.topology.change(Command::All(commands)).await?;
    }
    Ok(refusals)
}

/// How a queue or exchange that exists differs from the one that `command` declares, if it does.
fn difference(topology: &Topology, command: &Command) -> Option<String> {
    let exists = match command {
        Command::DeclareQueue(queue) => topology.vhosts.get(&queue.vhost)?.queues.contains_key(&queue.name),
        Command::DeclareExchange(def) => topology.vhosts.get(&def.vhost)?.exchanges.contains_key(&def.name),
        _ => false,
    };
    Some(exists.then(|| topology.after(command.clone()))?.err()?.text)
}

/// A queue or exchange that has been changed since the last start stays as it is, or any client could keep every
/// node from starting.
pub async fn import_file(broker: &Broker, path: &Path) -> anyhow::Result<()> {
    let text = crate::text::read(path)?;
    let import = async {
        let (mut commands, topology) = (plan(broker, text.as_bytes(), None, None).await?, broker.topology.current());
        let fits = |(label, command): &(String, Command)| {
            let warn = |why: &String| tracing::warn!(entry = label, why, "keeping what differs from definitions_file");
            difference(&topology, command).inspect(warn).is_none()
        };
        aside(text.len() << 4, || commands.retain(fits));
        broker.topology.change(Command::All(commands)).await
    };
    let imported = import.await.map_err(|error| anyhow::anyhow!(error.text));
    imported.with_context(|| format!("cannot import {}", path.display()))?;
    audit!("definitions imported", file = ?path);
    Ok(())
}
