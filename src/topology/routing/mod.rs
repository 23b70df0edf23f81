//! From an exchange, a routing key and headers to queues.

mod headers;
mod topic;

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashSet;
use imbl::OrdSet;

use super::{Binding, Destination, ExchangeDef, ExchangeKind, Target, Vhost};
use crate::error::Result;
use crate::message::TableRef;

#[derive(Clone)]
pub struct Exchange {
    pub def: Arc<ExchangeDef>,
    bindings: OrdSet<Arc<Binding>>,
    patterns: topic::Patterns,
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

pub(super) fn check_binding(kind: ExchangeKind, binding: &Binding) -> Result<()> {
    if kind == ExchangeKind::Headers { headers::check(binding.arguments.view()) } else { Ok(()) }
}

impl Exchange {
    pub(super) fn new(def: Arc<ExchangeDef>) -> Self {
        Self { def, bindings: OrdSet::new(), patterns: topic::Patterns::default() }
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.iter()
    }

    pub(super) fn has_bindings(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub(super) fn has(&self, binding: &Arc<Binding>) -> bool {
        self.bindings.contains(binding)
    }

    pub(super) fn bind(&mut self, binding: Arc<Binding>) {
        if self.def.kind == ExchangeKind::Topic {
            self.patterns.add(&binding.key);
        }
        self.bindings.insert(binding);
    }

    pub(super) fn unbind(&mut self, binding: &Arc<Binding>) {
        self.bindings.remove(binding);
        if self.def.kind == ExchangeKind::Topic {
            self.patterns.remove(&binding.key);
        }
    }

    fn with_key<'a>(&'a self, key: &str, visit: &mut impl FnMut(&'a Arc<Binding>)) {
        self.bindings.range(FirstWithKey(key)..).take_while(|binding| *binding.key == *key).for_each(visit);
    }

    fn matching<'a>(&'a self, keys: &[&str], headers: TableRef<'_>, mut visit: impl FnMut(&'a Arc<Binding>)) {
        match self.def.kind {
            ExchangeKind::Direct => keys.iter().for_each(|key| self.with_key(key, &mut visit)),
            ExchangeKind::Fanout => self.bindings().for_each(visit),
            ExchangeKind::Topic => {
                keys.iter().for_each(|key| self.patterns.matching(key, |pattern| self.with_key(pattern, &mut visit)));
            }
            ExchangeKind::Headers => {
                self.bindings().filter(|binding| headers::matches(binding.arguments.view(), headers)).for_each(visit);
            }
        }
    }
}

/// Where a message goes. It is reused, so that routing does not allocate.
#[derive(Debug, Default)]
pub struct Route {
    /// Sorted, and each once.
    pub targets: Vec<Target>,
    /// The same exchange and key may lead elsewhere with other headers.
    pub used_headers: bool,
}

impl Route {
    pub fn add(&mut self, target: Target) {
        if let Err(place) = self.targets.binary_search(&target) {
            self.targets.insert(place, target);
        }
    }
}

impl Vhost {
    /// `keys` are the routing key, and those from the `CC` and `BCC` headers.
    pub fn route(&self, exchange: &Exchange, keys: &[&str], headers: TableRef<'_>, route: &mut Route) {
        route.targets.clear();
        route.used_headers = false;
        if exchange.def.name.is_empty() {
            route.targets.extend(keys.iter().filter_map(|key| self.queues.get(*key)).map(|queue| queue.target));
        } else {
            let (mut next, mut waiting, mut seen) = (Some(exchange), Vec::new(), HashSet::default());
            while let Some(current) = next {
                route.used_headers |= current.def.kind == ExchangeKind::Headers;
                current.matching(keys, headers, |binding| match &binding.destination {
                    Destination::Queue(target) => route.targets.push(*target),
                    Destination::Exchange(name) if *name == exchange.def.name || !seen.insert(name) => {}
                    Destination::Exchange(name) => waiting.extend(self.exchanges.get(name).map(Arc::as_ref)),
                });
                next = waiting.pop();
            }
        }
        route.targets.sort_unstable();
        route.targets.dedup();
    }
}
