//! One exchange: its bindings, indexed as its type needs them.

use std::cmp::Ordering;
use std::sync::Arc;

use imbl::OrdSet;

use super::hashing::{HashOn, Members, parse_weight};
use super::headers::{self, Conditions};
use super::topic::Patterns;
use super::{DecidedBy, Envelope};
use crate::error::{Result, refuse};
use crate::ids::Name;
use crate::topology::policies::ALTERNATE_EXCHANGE;
use crate::topology::{Binding, Destination, ExchangeDef, ExchangeKind};

#[derive(Clone)]
pub struct Exchange {
    pub def: Arc<ExchangeDef>,
    /// Takes the messages that no binding matches.
    pub(super) alternate: Option<Name>,
    bindings: OrdSet<Arc<Binding>>,
    index: Index,
}

#[derive(Clone)]
enum Index {
    Direct,
    Fanout,
    Topic(Patterns),
    Headers(Conditions),
    ConsistentHash(Members, HashOn),
    ModulusHash(Members),
    Random(Members),
}

impl Index {
    fn new(kind: ExchangeKind, def: &ExchangeDef) -> Result<Self> {
        Ok(match kind {
            ExchangeKind::Direct => Self::Direct,
            ExchangeKind::Fanout => Self::Fanout,
            ExchangeKind::Topic => Self::Topic(Patterns::default()),
            ExchangeKind::Headers => Self::Headers(Conditions::default()),
            ExchangeKind::ConsistentHash => {
                Self::ConsistentHash(Members::default(), HashOn::parse(def.arguments.view())?)
            }
            ExchangeKind::ModulusHash => Self::ModulusHash(Members::default()),
            ExchangeKind::Random => Self::Random(Members::default()),
            // `x-delay` works on every exchange, so this type adds nothing to the one that it names.
            ExchangeKind::Delayed => {
                match def.arguments.get("x-delayed-type").and_then(|kind| ExchangeKind::parse(kind.as_str()?).ok()) {
                    Some(ExchangeKind::Delayed) => refuse!(
                        PreconditionFailed,
                        "Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'"
                    ),
                    Some(kind) => Self::new(kind, def)?,
                    None => refuse!(
                        PreconditionFailed,
                        "Invalid argument, 'x-delayed-type' must be an existing exchange type"
                    ),
                }
            }
        })
    }
}

/// Sorts just before the bindings with this key.
struct FirstWithKey<'a>(&'a str);

impl equivalent::Equivalent<Arc<Binding>> for FirstWithKey<'_> {
    fn equivalent(&self, _: &Arc<Binding>) -> bool {
        false
    }
}

impl equivalent::Comparable<Arc<Binding>> for FirstWithKey<'_> {
    fn compare(&self, binding: &Arc<Binding>) -> Ordering {
        self.0.cmp(&binding.key).then(Ordering::Less)
    }
}

impl Exchange {
    /// Refuses wrong arguments.
    pub(in crate::topology) fn new(def: Arc<ExchangeDef>) -> Result<Self> {
        if let Some(wrong) = def.arguments.get(ALTERNATE_EXCHANGE).filter(|name| name.as_bytes().is_none()) {
            refuse!(PreconditionFailed, "invalid type '{}' for arg 'alternate-exchange' in {def}", wrong.type_name());
        }
        Ok(Self { index: Index::new(def.kind, &def)?, alternate: def.alternate(), bindings: OrdSet::new(), def })
    }

    /// Only the policy may differ.
    pub(in crate::topology) fn redefine(&mut self, def: Arc<ExchangeDef>) {
        (self.alternate, self.def) = (def.alternate(), def);
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.iter()
    }

    pub(in crate::topology) fn has_bindings(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub(in crate::topology) fn has(&self, binding: &Arc<Binding>) -> bool {
        self.bindings.contains(binding)
    }

    pub(in crate::topology) fn check(&self, binding: &Binding) -> Result<()> {
        match self.index {
            Index::Headers(_) => headers::check(binding.arguments.view()),
            Index::ConsistentHash(..) => parse_weight(&binding.key).map(drop),
            _ => Ok(()),
        }
    }

    pub(in crate::topology) fn bind(&mut self, binding: Arc<Binding>, destination_name: &str) {
        match &mut self.index {
            Index::Direct | Index::Fanout => {}
            Index::Topic(patterns) => patterns.add(&binding.key),
            Index::Headers(conditions) => conditions.add(&binding),
            Index::ConsistentHash(members, _) => {
                members.add(&binding, destination_name, parse_weight(&binding.key).expect("the binding was checked"));
            }
            Index::ModulusHash(members) | Index::Random(members) => members.add(&binding, destination_name, 1),
        }
        self.bindings.insert(binding);
    }

    pub(in crate::topology) fn unbind(&mut self, binding: &Arc<Binding>) {
        match &mut self.index {
            Index::Direct | Index::Fanout => {}
            Index::Topic(patterns) => patterns.remove(&binding.key),
            Index::Headers(conditions) => conditions.remove(binding),
            Index::ConsistentHash(members, _) | Index::ModulusHash(members) | Index::Random(members) => {
                members.remove(binding);
            }
        }
        self.bindings.remove(binding);
    }

    pub(super) fn decided_by(&self) -> DecidedBy {
        match self.index {
            Index::Fanout => DecidedBy::Exchange,
            Index::Direct | Index::Topic(_) | Index::ModulusHash(_) | Index::ConsistentHash(_, HashOn::RoutingKey) => {
                DecidedBy::Key
            }
            Index::Headers(_) | Index::ConsistentHash(..) | Index::Random(_) => DecidedBy::Message,
        }
    }

    fn with_key<'a>(&'a self, key: &str, visit: &mut impl FnMut(&'a Destination)) {
        let bindings = self.bindings.range(FirstWithKey(key)..).take_while(|binding| *binding.key == *key);
        bindings.for_each(|binding| visit(&binding.destination));
    }

    pub(super) fn matching<'a>(&'a self, message: &Envelope<'_>, mut visit: impl FnMut(&'a Destination)) {
        let keys = message.keys.iter();
        match &self.index {
            Index::Direct => keys.for_each(|key| self.with_key(key, &mut visit)),
            Index::Fanout => self.bindings().for_each(|binding| visit(&binding.destination)),
            Index::Topic(patterns) => {
                keys.for_each(|key| patterns.matching(key, |pattern| self.with_key(pattern, &mut visit)));
            }
            Index::Headers(conditions) => conditions.matching(message.headers, |binding| visit(&binding.destination)),
            Index::ConsistentHash(members, on) => members.by_rendezvous(on.hash(message)).into_iter().for_each(visit),
            Index::ModulusHash(members) => {
                members.by_remainder(HashOn::RoutingKey.hash(message)).into_iter().for_each(visit);
            }
            Index::Random(members) => members.by_remainder(rand::random()).into_iter().for_each(visit),
        }
    }
}
