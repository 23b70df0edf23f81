//! Policies: arguments that an administrator gives, by a pattern, to queues and exchanges that may already exist.
//!
//! What applies to a queue or an exchange is stored in its own record, so nothing else ever matches a pattern.

mod definition;

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{Draft, Record};
use super::{ExchangeDef, QueueDef, Vhost};
use crate::error::{Error, Result, refusal};
use crate::ids::Name;
use crate::message::{Field, Table};
use crate::pattern::Pattern;
use crate::queue::{Config, QueueType};
pub(super) use definition::ALTERNATE_EXCHANGE;

/// An operator policy is matched apart from the others, and caps what they and the arguments ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PolicyKind {
    User,
    Operator,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

impl ApplyTo {
    const ALL: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    pub fn name(self) -> &'static str {
        ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"][self as usize]
    }

    fn parse(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|each| each.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join("', '");
            invalid(format!("apply-to '{name}' unrecognised; should be one of: '{names}'"))
        })
    }
}

/// What a policy may apply to.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Exchange,
    Queue(QueueType),
    /// A stream that also has dead letters.
    WorkQueue,
}

impl Subject {
    pub fn of(config: &Config) -> Self {
        if config.is_work_queue() { Self::WorkQueue } else { Self::Queue(config.kind) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub vhost: Name,
    pub kind: PolicyKind,
    pub name: Name,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: f64,
    pub definition: Table,
}

fn invalid(why: String) -> Error {
    refusal!(PreconditionFailed, "Validation failed\n\n{why}\n")
}

impl Policy {
    /// The checks are made here, before the log, so that a later release can tighten them.
    pub fn new(
        (vhost, kind, name): (Name, PolicyKind, Name),
        pattern: &str,
        apply_to: &str,
        priority: f64,
        definition: &Table,
    ) -> Result<Self> {
        if name.len() > 255 {
            return Err(invalid("a policy's name has at most 255 bytes".into()));
        }
        let pattern = Pattern::new(pattern)
            .map_err(|why| invalid(format!("pattern should be regular expression but is invalid: {why}")))?;
        let (apply_to, definition) = (ApplyTo::parse(apply_to)?, definition.view().sorted());
        definition::check(&definition, kind == PolicyKind::Operator).map_err(invalid)?;
        Ok(Self { vhost, kind, name, pattern, apply_to, priority, definition })
    }

    fn matches(&self, subject: Subject, name: &str) -> bool {
        let applies = match (self.apply_to, subject) {
            (ApplyTo::All | ApplyTo::Exchanges, Subject::Exchange) => true,
            // A broad policy skips the queues that it skips in RabbitMQ. One that names their type is obeyed,
            // if they can.
            (ApplyTo::All | ApplyTo::Queues, Subject::Queue(kind)) => definition::suits(&self.definition, kind),
            (ApplyTo::ClassicQueues, Subject::Queue(QueueType::Classic))
            | (ApplyTo::QuorumQueues, Subject::Queue(QueueType::Quorum)) => definition::suits_queues(&self.definition),
            (ApplyTo::Streams, Subject::Queue(kind @ QueueType::Stream)) => definition::suits(&self.definition, kind),
            (ApplyTo::All | ApplyTo::Queues | ApplyTo::Streams, Subject::WorkQueue) => {
                definition::suits_work_queues(&self.definition)
            }
            _ => false,
        };
        applies && self.pattern.matches(name)
    }

    /// The highest priority comes first, and then the first name.
    fn precedence(&self, other: &Self) -> Ordering {
        other.priority.total_cmp(&self.priority).then_with(|| self.name.cmp(&other.name))
    }
}

/// The policies that apply to one queue or exchange, and their combined definition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effective {
    pub policy: Option<Name>,
    pub operator_policy: Option<Name>,
    pub definition: Table,
}

/// What a queue's arguments ask for, together with its policies.
pub(super) fn configure(arguments: &Table, policy: Option<&Effective>) -> Config {
    let parse = |table: &Table| Config::parse_each(table.view(), &"").expect("arguments and policies were checked");
    let declared = parse(arguments);
    match policy {
        Some(policy) => parse(&definition::merge(arguments, &policy.definition, declared.kind)),
        None => declared,
    }
}

/// An argument, as a queue obeys it.
pub struct InEffect<'a> {
    pub name: &'a [u8],
    pub value: Field<'a>,
    /// `None` if the queue was declared with this value.
    pub policy: Option<&'a Arc<Policy>>,
}

impl Vhost {
    /// Describes each argument that a queue has from its declare or from its policies.
    pub fn arguments_in_effect<T>(&self, queue: &QueueDef, describe: impl Fn(InEffect<'_>) -> T) -> Vec<T> {
        let (mut merged, mut policies) = (queue.arguments.clone(), Vec::new());
        if let Some(Effective { policy, operator_policy, definition }) = queue.policy.as_deref() {
            merged = definition::merge(&queue.arguments, definition, queue.declared().kind);
            let named = [(PolicyKind::Operator, operator_policy), (PolicyKind::User, policy)];
            policies.extend(named.into_iter().filter_map(|(kind, name)| self.policy(kind, name.as_ref()?).ok()));
        }
        let sorted = merged.view().sorted();
        let traced = sorted.view().iter().map(|(name, value)| {
            let gives = |table: &Table, key: &[u8]| table.get(key).is_some_and(|given| given.equivalent(value));
            let key = name.strip_prefix(b"x-").filter(|_| !gives(&queue.arguments, name));
            let policy = key.and_then(|key| policies.iter().copied().find(|policy| gives(&policy.definition, key)));
            describe(InEffect { name, value, policy })
        });
        traced.collect()
    }

    pub fn policies(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.values().filter(move |policy| policy.kind == kind)
    }

    pub fn policy(&self, kind: PolicyKind, name: &str) -> Result<&Arc<Policy>> {
        self.policies.get(&(kind, Name::from(name))).ok_or_else(|| refusal!(NotFound, "no policy '{name}'"))
    }

    pub(super) fn effective_policy(&self, subject: Subject, name: &str) -> Option<Arc<Effective>> {
        let [user, operator] = [PolicyKind::User, PolicyKind::Operator].map(|kind| {
            self.policies(kind).filter(|policy| policy.matches(subject, name)).min_by(|a, b| a.precedence(b))
        });
        user.or(operator)?;
        Some(Arc::new(Effective {
            policy: user.map(|policy| policy.name.clone()),
            operator_policy: operator.map(|policy| policy.name.clone()),
            definition: definition::combine(user.map(|each| &each.definition), operator.map(|each| &each.definition)),
        }))
    }
}

impl Draft {
    pub(super) fn put_policy(&mut self, policy: Arc<Policy>) -> Result<()> {
        let current = self.vhost(&policy.vhost)?.policy(policy.kind, &policy.name).ok().cloned();
        if current.as_ref() != Some(&policy) {
            self.put(Record::Policy(policy.clone()));
            self.match_again(&policy.vhost, &Vec::from_iter(current.iter().chain([&policy])));
        }
        Ok(())
    }

    pub(super) fn delete_policy(&mut self, vhost: &str, kind: PolicyKind, name: &str) -> Result<()> {
        let policy = self.vhost(vhost)?.policy(kind, name)?.clone();
        self.remove(Record::Policy(policy.clone()));
        self.match_again(vhost, &[&policy]);
        Ok(())
    }

    /// Only what a changed policy matches, or used to match, is compared with the other policies.
    fn match_again(&mut self, vhost: &str, changed: &[&Arc<Policy>]) {
        let vhost = self.vhosts[vhost].clone();
        let anew = |subject, name: &str, current: &Option<Arc<Effective>>| {
            let affected = changed.iter().any(|policy| policy.matches(subject, name));
            affected.then(|| vhost.effective_policy(subject, name)).filter(|policy| policy != current)
        };
        for queue in vhost.queues.values() {
            if let Some(policy) = anew(Subject::of(&queue.declared()), &queue.name, &queue.policy) {
                self.put(Record::Queue(QueueDef { policy, ..QueueDef::clone(queue) }.into()));
            }
        }
        for exchange in vhost.exchanges.values().map(|exchange| &exchange.def) {
            if let Some(policy) = anew(Subject::Exchange, &exchange.name, &exchange.policy) {
                self.put(Record::Exchange(ExchangeDef { policy, ..ExchangeDef::clone(exchange) }.into()));
            }
        }
    }
}
