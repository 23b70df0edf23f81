//! Entities as JSON, and the document that has them all.

use std::sync::Arc;

use base64::prelude::*;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::RABBITMQ_VERSION;
use super::entries::{OPERATOR_POLICY, VHOST_LIMITS};
use crate::auth::{Hashing, PasswordHash, Permission, TopicPermission, User};
use crate::message::json::{inexact, to_json};
use crate::message::{Table, TableBuilder};
use crate::topology::{
    Binding, Destination, ExchangeDef, Limited, Parameter, Policy, PolicyKind, QUEUE_TYPE, QueueDef, ShardKind,
    Topology, Vhost, VhostDef,
};

/// Those that are set.
pub fn limits(topology: &Topology, subject: &Limited) -> serde_json::Map<String, Value> {
    let all = topology.limits(subject).into_iter().flatten();
    all.filter_map(|(name, limit)| Some((name.into(), limit?.into()))).collect()
}

pub fn user(topology: &Topology, User { name, password, tags, .. }: &User) -> Value {
    json!({
        "name": name, "tags": tags, "limits": limits(topology, &Limited::User(name.clone())),
        "password_hash": password.as_ref().map(PasswordHash::export).unwrap_or_default(),
        "hashing_algorithm": password.as_ref().map_or(Hashing::Sha256, |hash| hash.hashing).name(),
    })
}

fn metadata(def: &VhostDef) -> Value {
    let mut metadata = json!({ "description": def.description, "tags": def.tags, "default_queue_type": def.default_queue_type.name() });
    if def.protected_from_deletion {
        metadata["protected_from_deletion"] = true.into();
    }
    metadata
}

pub fn vhost(def: &VhostDef) -> Value {
    json!({ "name": def.name, "description": def.description, "tags": def.tags, "metadata": metadata(def) })
}

pub fn permission(permission: &Arc<Permission>) -> Value {
    let Permission { vhost, user, rules: [configure, write, read] } = &**permission;
    json!({ "user": user, "vhost": vhost, "configure": configure.text, "write": write.text, "read": read.text })
}

pub fn topic_permission(permission: &Arc<TopicPermission>) -> Value {
    let TopicPermission { vhost, user, exchange, write, read } = &**permission;
    json!({ "user": user, "vhost": vhost, "exchange": exchange, "write": write.text, "read": read.text })
}

pub fn policy(policy: &Arc<Policy>) -> Value {
    let whole = policy.priority as i64;
    json!({
        "vhost": policy.vhost, "name": policy.name, "pattern": policy.pattern, "apply-to": policy.apply_to.name(),
        "definition": to_json(policy.definition.view()),
        "priority": if whole as f64 == policy.priority { json!(whole) } else { json!(policy.priority) },
    })
}

pub fn global_parameter(parameter: &Parameter) -> Value {
    json!({ "name": parameter.name, "value": parameter.value() })
}

/// RabbitMQ keeps a vhost's limits, operator policies and shovels as parameters.
pub fn parameters(topology: &Topology, vhost: &Vhost) -> Vec<Value> {
    let entry = |component, name: &str, value| json!({ "vhost": vhost.def.name, "component": component, "name": name, "value": value });
    let limits = Some(limits(topology, &Limited::Vhost(vhost.def.name.clone()))).filter(|limits| !limits.is_empty());
    let policies = vhost
        .policies(PolicyKind::Operator)
        .map(|each| entry(OPERATOR_POLICY, &each.name, without(without(policy(each), "vhost"), "name")));
    let shovels = topology.shovels_in(&vhost.def.name).map(|def| {
        let mut shovel = entry(crate::shovel::COMPONENT, &def.key.1, def.value.json());
        def.user.iter().for_each(|user| shovel["user"] = json!(user));
        shovel
    });
    limits
        .map(|limits| entry(VHOST_LIMITS, "limits", limits.into()))
        .into_iter()
        .chain(policies)
        .chain(shovels)
        .collect()
}

pub fn exchange(def: &ExchangeDef) -> Value {
    json!({
        "name": def.name, "vhost": def.vhost, "type": def.kind.name(), "durable": def.durable,
        "auto_delete": def.auto_delete, "internal": def.internal, "arguments": to_json(def.arguments.view()),
    })
}

/// With the type, as RabbitMQ shows them.
pub fn queue_arguments(queue: &QueueDef) -> Table {
    let declared: TableBuilder = queue.arguments.view().without(&[QUEUE_TYPE]);
    declared.string(QUEUE_TYPE, queue.declared().kind.name()).finish()
}

fn queue(queue: &QueueDef) -> Value {
    let mut entry = json!({
        "name": queue.name, "vhost": queue.vhost, "durable": queue.durable, "auto_delete": queue.auto_delete,
        "arguments": to_json(queue_arguments(queue).view()),
    });
    if queue.target.kind == ShardKind::OneCopy {
        entry["one_copy"] = true.into();
    }
    entry
}

pub fn binding(topology: &Topology, binding: &Binding) -> Value {
    let (destination, kind) = match &binding.destination {
        Destination::Queue(target) => (&topology.queues[&target.queue].name, "queue"),
        Destination::Exchange(name) => (name, "exchange"),
    };
    json!({
        "source": binding.source, "vhost": binding.vhost, "destination": destination, "destination_type": kind,
        "routing_key": binding.key, "arguments": to_json(binding.arguments.view()),
    })
}

fn without(mut object: Value, key: &str) -> Value {
    object.as_object_mut().map(|object| object.remove(key));
    object
}

/// RabbitMQ passes over the field, and so gets only what JSON can say.
fn with_exact(mut entry: Value, arguments: &Table) -> Value {
    if let encoded @ [_, ..] = inexact(arguments.view()).view().entries() {
        entry["exact_arguments"] = BASE64_STANDARD.encode(encoded).into();
    }
    entry
}

/// The definitions of the cluster, or of one vhost. Exclusive queues belong to their connections, and are left out.
#[derive(Clone, Copy)]
pub struct Document<'a>(pub &'a Topology, pub Option<&'a Vhost>);

/// Made entry by entry as it is written, so that a large export is never in memory twice.
struct Section<F>(F);

impl<F: Fn() -> I, I: Iterator<Item = Value>> Serialize for Section<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(topology, only), mut map) = (*self, serializer.serialize_map(None)?);
        let vhosts = || topology.vhosts.values().filter(|each| only.is_none_or(|only| only.def.id == each.def.id));
        let local = |entry| if only.is_some() { without(entry, "vhost") } else { entry };
        map.serialize_entry("rabbit_version", RABBITMQ_VERSION)?;
        map.serialize_entry("rabbitmq_version", RABBITMQ_VERSION)?;
        map.serialize_entry("product_name", "Leveret")?;
        map.serialize_entry("product_version", env!("CARGO_PKG_VERSION"))?;
        if let Some(only) = only {
            map.serialize_entry("original_vhost_name", &only.def.name)?;
            map.serialize_entry("metadata", &metadata(&only.def))?;
        } else {
            map.serialize_entry("users", &Section(|| topology.users.values().map(|each| user(topology, each))))?;
            map.serialize_entry("vhosts", &Section(|| vhosts().map(|each| vhost(&each.def))))?;
            let permissions = || vhosts().flat_map(|each| each.permissions.values()).map(permission);
            map.serialize_entry("permissions", &Section(permissions))?;
            let topics = || vhosts().flat_map(|each| each.topic_permissions.values()).map(topic_permission);
            map.serialize_entry("topic_permissions", &Section(topics))?;
            map.serialize_entry("global_parameters", &Section(|| topology.parameters.values().map(global_parameter)))?;
        }
        map.serialize_entry(
            "parameters",
            &Section(|| vhosts().flat_map(|each| parameters(topology, each)).map(local)),
        )?;
        let policies = || vhosts().flat_map(|each| each.policies(PolicyKind::User)).map(policy).map(local);
        map.serialize_entry("policies", &Section(policies))?;
        let shared = || vhosts().flat_map(Vhost::sorted_queues).filter(|each| each.owner.is_none());
        map.serialize_entry(
            "queues",
            &Section(|| shared().map(|each| with_exact(queue(each), &each.arguments)).map(local)),
        )?;
        let exchanges = || vhosts().flat_map(Vhost::sorted_exchanges);
        let declared = || exchanges().filter(|each| !each.def.name.is_empty() && !each.def.name.starts_with("amq."));
        let entries = || declared().map(|each| with_exact(exchange(&each.def), &each.def.arguments));
        map.serialize_entry("exchanges", &Section(|| entries().map(local)))?;
        let lasts = |each: &&Arc<Binding>| match &each.destination {
            Destination::Queue(target) => topology.queues[&target.queue].owner.is_none(),
            Destination::Exchange(_) => true,
        };
        let bindings = || exchanges().flat_map(|each| each.bindings()).filter(lasts);
        let entries = || bindings().map(|each| with_exact(binding(topology, each), &each.arguments));
        map.serialize_entry("bindings", &Section(|| entries().map(local)))?;
        map.end()
    }
}
