//! The JSON of each entity, and the command that it asks for.
//!
//! In a document an entry says which entity it is. In a request the path does, so those fields are optional.

use serde::Deserialize;
use serde_json::Value;

use super::values::{Encoded, Flag, Object, Secret, Tags};
use crate::auth::{PasswordHash, Permission, TopicPermission, User, UserLimits};
use crate::broker::Broker;
use crate::error::{Error, Result, refusal, refuse};
use crate::ids::{ClientId, Name};
use crate::message::json;
use crate::queue::QueueType;
use crate::shovel;
use crate::topology::{
    CLUSTER_NAME, Command, Endpoint, ExchangeDef, ExchangeKind, Limited, Parameter, Policy, PolicyKind,
    QueueDeclaration, ShovelChange, ShovelValue, Topology, VhostDef,
};

pub const VHOST_LIMITS: &str = "vhost-limits";
pub const OPERATOR_POLICY: &str = "operator_policy";
const MAX_PARAMETER_BYTES: usize = 64 << 10;

fn invalid(why: String) -> Error {
    refusal!(PreconditionFailed, "{why}")
}

/// AMQP could not name it otherwise.
fn check_name(kind: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 255 || name.contains(['\r', '\n']) {
        refuse!(PreconditionFailed, "{kind}'s name has at most 255 bytes, at least one, and no line break");
    }
    Ok(())
}

fn check_size(value: &Value) -> Result<()> {
    if value.to_string().len() > MAX_PARAMETER_BYTES {
        refuse!(PreconditionFailed, "a parameter's value has at most {MAX_PARAMETER_BYTES} bytes");
    }
    Ok(())
}

/// That of the default exchange is empty.
fn check_exchange_name(name: &str) -> Result<()> {
    if name.is_empty() { Ok(()) } else { check_name("an exchange", name) }
}

fn is_set(flag: Option<Flag>) -> bool {
    flag.is_some_and(|flag| flag.0)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UserEntry {
    pub name: Option<Name>,
    password: Option<Secret>,
    password_hash: Option<Secret>,
    hashing_algorithm: Option<String>,
    pub(super) tags: Option<Tags>,
    limits: Object,
}

impl UserEntry {
    /// As in RabbitMQ, a user that is put without a password has none afterwards.
    pub async fn command(self, name: Name, broker: &Broker) -> Result<Command> {
        check_name("a user", &name)?;
        let tags = self.tags.ok_or_else(|| invalid("tags_not_present".into()))?.0;
        let given = |secret: Option<Secret>| secret.map(|secret| secret.0).filter(|text| !text.is_empty());
        let current = broker.topology.current().users.get(&name).and_then(|user| user.password.clone());
        let password = match (given(self.password), given(self.password_hash)) {
            (Some(_), Some(_)) => refuse!(PreconditionFailed, "both_password_and_password_hash_are_provided"),
            (Some(password), None) => Some(broker.passwords.hash(&name, password.as_bytes(), current.as_ref()).await),
            (None, Some(hash)) => {
                let algorithm = self.hashing_algorithm.as_deref().filter(|name| !name.is_empty());
                Some(PasswordHash::import(&hash, algorithm).map_err(invalid)?)
            }
            (None, None) => None,
        };
        let limits = limits(&Limited::User(name.clone()), &self.limits)?;
        Ok(Command::all([Command::PutUser(User { name, password, tags, limits: UserLimits::default() }), limits]))
    }
}

/// A negative value means no limit.
pub fn limit(subject: &Limited, name: &str, value: &Value) -> Result<Command> {
    let Some(number) = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok()) else {
        refuse!(PreconditionFailed, "the limit '{name}' must be a whole number");
    };
    Ok(Command::SetLimit { subject: subject.clone(), name: name.into(), value: number.try_into().ok() })
}

pub(super) fn limits(subject: &Limited, limits: &Object) -> Result<Command> {
    limits.0.iter().map(|(name, value)| limit(subject, name, value)).collect::<Result<Vec<_>>>().map(Command::all)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VhostEntry {
    pub name: Option<Name>,
    description: Option<String>,
    tags: Option<Tags>,
    tracing: Option<Flag>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    protected_from_deletion: Option<Flag>,
    /// Exports have the same fields again in here.
    pub(super) metadata: Option<Box<VhostEntry>>,
    pub(super) limits: Object,
}

impl VhostEntry {
    /// What the entry leaves out stays as it is.
    pub(super) fn def(&self, name: Name, topology: &Topology) -> Result<VhostDef> {
        check_name("a vhost", &name)?;
        let current = topology.vhosts.get(&name).map(|vhost| VhostDef::clone(&vhost.def));
        let mut def = current.unwrap_or(VhostDef { name, ..VhostDef::default() });
        for entry in self.metadata.as_deref().into_iter().chain([self]) {
            if entry.tracing.as_ref().is_some_and(|flag| flag.0) {
                refuse!(PreconditionFailed, "tracing is not supported");
            }
            def.description = entry.description.clone().unwrap_or(def.description);
            def.tags = entry.tags.as_ref().map_or(def.tags, |tags| tags.0.clone());
            def.protected_from_deletion =
                entry.protected_from_deletion.as_ref().map_or(def.protected_from_deletion, |flag| flag.0);
            def.default_queue_type = match entry.default_queue_type.as_deref() {
                None | Some("" | "undefined") => def.default_queue_type,
                Some("classic") => QueueType::Classic,
                Some("quorum") => QueueType::Quorum,
                Some("stream") => QueueType::Stream,
                Some(other) => refuse!(PreconditionFailed, "default_queue_type '{other}' is not supported"),
            };
        }
        Ok(def)
    }

    /// As in RabbitMQ, a stored user who creates a vhost may do everything in it.
    pub fn command(&self, name: Name, topology: &Topology, creator: Option<&Name>) -> Result<Command> {
        let creator = creator.filter(|_| !topology.vhosts.contains_key(&name));
        let grant = creator.map(|user| Command::PutPermission(Permission::full(name.clone(), user.clone()).into()));
        let limits = limits(&Limited::Vhost(name.clone()), &self.limits)?;
        Ok(Command::all([Command::PutVhost(self.def(name, topology)?), limits].into_iter().chain(grant)))
    }
}

#[derive(Deserialize)]
pub struct PermissionEntry {
    pub vhost: Option<Name>,
    pub user: Option<Name>,
    configure: String,
    write: String,
    read: String,
}

impl PermissionEntry {
    pub fn command(self, vhost: Name, user: Name) -> Result<Command> {
        let permission = Permission::new(vhost, user, [self.configure, self.write, self.read]);
        Ok(Command::PutPermission(permission.map_err(invalid)?.into()))
    }
}

#[derive(Deserialize)]
pub struct TopicPermissionEntry {
    pub vhost: Option<Name>,
    pub user: Option<Name>,
    pub exchange: Name,
    write: String,
    read: String,
}

impl TopicPermissionEntry {
    pub fn command(self, vhost: Name, user: Name) -> Result<Command> {
        check_exchange_name(&self.exchange)?;
        let permission = TopicPermission::new(vhost, user, self.exchange, [self.write, self.read]);
        Ok(Command::PutTopicPermission(permission.map_err(invalid)?.into()))
    }
}

#[derive(Deserialize)]
pub struct PolicyEntry {
    pub vhost: Option<Name>,
    pub name: Option<Name>,
    pattern: String,
    pub(super) definition: Object,
    priority: Option<f64>,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
}

impl PolicyEntry {
    pub fn command(self, identity: (Name, PolicyKind, Name)) -> Result<Command> {
        let apply_to = self.apply_to.as_deref().filter(|name| !name.is_empty()).unwrap_or("all");
        let (priority, definition) = (self.priority.unwrap_or(0.0), json::from_json(&self.definition.0)?);
        Ok(Command::PutPolicy(Policy::new(identity, &self.pattern, apply_to, priority, &definition)?.into()))
    }
}

#[derive(Deserialize)]
pub struct ParameterEntry {
    pub vhost: Option<Name>,
    pub component: Option<Name>,
    pub name: Option<Name>,
    pub value: Value,
    /// Leveret's own exports say whose permissions a shovel has.
    pub user: Option<Name>,
}

impl ParameterEntry {
    pub fn command(self, vhost: Name, component: &str, name: Name) -> Result<Command> {
        let unreadable = |error: serde_json::Error| invalid(format!("value: {error}"));
        match component {
            VHOST_LIMITS => limits(&Limited::Vhost(vhost), &serde_json::from_value(self.value).map_err(unreadable)?),
            OPERATOR_POLICY => {
                let policy: PolicyEntry = serde_json::from_value(self.value).map_err(unreadable)?;
                policy.command((vhost, PolicyKind::Operator, name))
            }
            shovel::COMPONENT => {
                check_name("a shovel", &name)?;
                check_size(&self.value)?;
                let value = ShovelValue::new(&self.value);
                shovel::Definition::parse(self.value).map_err(|why| invalid(format!("{why:#}")))?;
                Ok(Command::Shovel((vhost, name), ShovelChange::Put(value, self.user)))
            }
            // Its value stays out of the text, since it holds the passwords of other brokers.
            _ => refuse!(PreconditionFailed, "Leveret does not have the component '{component}'"),
        }
    }

    pub fn global_command(self, name: Name) -> Result<Command> {
        check_name("a parameter", &name)?;
        if *name == *CLUSTER_NAME && self.value.as_str().is_none_or(|name| check_name("", name).is_err()) {
            refuse!(PreconditionFailed, "a cluster's name is a string of 1 to 255 bytes");
        }
        check_size(&self.value)?;
        Ok(Command::PutParameter(Parameter::new(name, &self.value)))
    }

    pub fn of(value: Value) -> Self {
        Self { vhost: None, component: None, name: None, value, user: None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QueueEntry {
    pub vhost: Option<Name>,
    pub name: Option<Name>,
    pub(super) durable: Option<Flag>,
    auto_delete: Option<Flag>,
    pub(super) arguments: Object,
    exact_arguments: Encoded,
    pub(super) r#type: Option<String>,
    /// Leveret's own exports say so, since `x-queue-type: classic` does not.
    pub(super) one_copy: bool,
}

impl QueueEntry {
    pub fn declaration(mut self, vhost: Name, name: Name, client: ClientId) -> Result<QueueDeclaration> {
        check_name("a queue", &name)?;
        if let Some(kind) = self.r#type.filter(|kind| !["", "classic"].contains(&&**kind)) {
            self.arguments.0.entry(crate::topology::QUEUE_TYPE).or_insert(kind.into());
        }
        let (durable, auto_delete, arguments) = (
            is_set(self.durable),
            is_set(self.auto_delete),
            json::from_json_and(self.arguments.0, self.exact_arguments.0.view())?,
        );
        Ok(QueueDeclaration {
            vhost,
            name,
            server_named: false,
            durable,
            exclusive: false,
            auto_delete,
            arguments,
            client,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExchangeEntry {
    pub vhost: Option<Name>,
    pub name: Option<Name>,
    r#type: Option<String>,
    pub(super) durable: Option<Flag>,
    auto_delete: Option<Flag>,
    internal: Option<Flag>,
    arguments: Object,
    exact_arguments: Encoded,
}

impl ExchangeEntry {
    pub fn command(self, vhost: Name, name: Name) -> Result<Command> {
        check_exchange_name(&name)?;
        let kind = ExchangeKind::parse(self.r#type.as_deref().unwrap_or("direct"))?;
        let [durable, auto_delete, internal] = [self.durable, self.auto_delete, self.internal].map(is_set);
        let (arguments, plain) = (
            json::from_json_and(self.arguments.0, self.exact_arguments.0.view())?,
            ExchangeDef::new(vhost, name, kind),
        );
        Ok(Command::DeclareExchange(ExchangeDef { durable, auto_delete, internal, arguments, ..plain }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BindingEntry {
    pub vhost: Option<Name>,
    pub source: Option<Name>,
    pub destination: Option<Name>,
    pub destination_type: Option<String>,
    routing_key: Option<Name>,
    arguments: Object,
    exact_arguments: Encoded,
}

impl BindingEntry {
    pub fn command(self, vhost: Name, source: Name, to: Endpoint, client: ClientId) -> Result<Command> {
        let (key, arguments) = (
            self.routing_key.unwrap_or_default(),
            json::from_json_and(self.arguments.0, self.exact_arguments.0.view())?,
        );
        if key.len() > 255 {
            refuse!(PreconditionFailed, "a routing key has at most 255 bytes");
        }
        Ok(Command::Bind { bound: true, vhost, source, to, key, arguments, client })
    }
}
