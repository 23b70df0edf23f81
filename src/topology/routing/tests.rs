use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use super::*;
use crate::auth::User;
use crate::ids::{ClientId, Incarnation, Name};
use crate::message::{Table, TableBuilder};
use crate::topology::{
    Binding, Change, Command, Endpoint, ExchangeDef, ExchangeKind, Membership, QueueDeclaration, Record, Topology,
};

/// A topology, and the records that a node would have on disk for it.
#[derive(Clone, Default)]
struct Bench {
    topology: Topology,
    records: BTreeMap<bytes::Bytes, Record>,
}

impl Bench {
    fn new() -> Self {
        let mut bench = Self::default();
        let (node, name, address) = (1, Name::from("node"), String::new());
        let start = [
            Membership::Found { user: User::guest(), nodes: 1 },
            Membership::Join { node, name: name.clone(), address: address.clone(), zone: None },
            Membership::Register { node, name, address, zone: None },
        ];
        start.into_iter().for_each(|step| bench.apply(Command::Membership(step)));
        for shard in bench.topology.shards.clone().values() {
            bench.apply(Command::Membership(Membership::Placed { shard: shard.id, version: shard.version }));
        }
        bench
    }

    /// A refused command changes nothing.
    fn apply(&mut self, command: Command) {
        let Ok((topology, changes)) = self.topology.after(command) else { return };
        self.topology = topology;
        for change in changes {
            match change {
                Change::Put(record) => self.records.insert(record.key(), record),
                Change::Remove(record) => self.records.remove(&record.key()),
            };
        }
    }

    fn reload(&mut self) {
        self.topology = Topology::default();
        self.records.values().for_each(|record| self.topology.put(record.clone()));
    }

    fn vhost(&self) -> &Vhost {
        &self.topology.vhosts["/"]
    }

    fn declare_exchange(&mut self, name: &str, kind: ExchangeKind, arguments: Table) {
        self.apply(Command::DeclareExchange(ExchangeDef {
            arguments,
            ..ExchangeDef::new("/".into(), name.into(), kind)
        }));
    }

    fn bind(&mut self, bound: bool, source: &str, to: Endpoint, key: &str, arguments: Table) {
        let (vhost, client) = (Name::from("/"), ClientId::new(Incarnation(1), 0));
        if let Endpoint::Queue(name) = &to {
            self.apply(Command::DeclareQueue(QueueDeclaration {
                vhost: vhost.clone(),
                name: name.clone(),
                server_named: false,
                durable: true,
                exclusive: false,
                auto_delete: false,
                arguments: Table::default(),
                client,
            }));
        }
        self.apply(Command::Bind { bound, vhost, source: source.into(), to, key: key.into(), arguments, client });
    }

    fn delete_queue(&mut self, name: &str) {
        let queues = self.vhost().queues.get(name).map(|queue| queue.target.queue);
        self.apply(Command::DeleteQueues(queues.into_iter().collect()));
    }

    fn route(&self, exchange: &str, keys: &[&str], headers: &Table) -> Route {
        let (mut route, message) = (Route::default(), Envelope { keys, headers: headers.view(), properties: b"\0\0" });
        self.vhost().route(&self.vhost().exchanges[exchange], &message, &mut route);
        route
    }

    /// Every queue that the rules lead to, by a look at every stored record.
    fn model(&self, exchange: &str, keys: &[&str], headers: &Table, seen: &mut BTreeSet<String>) -> BTreeSet<Target> {
        let def = self.records.values().find_map(|record| match record {
            Record::Exchange(def) if *def.name == *exchange => Some(def),
            _ => None,
        });
        let Some(def) = def.filter(|_| seen.insert(exchange.into())) else { return BTreeSet::new() };
        let kind = def.arguments.get("x-delayed-type").map_or(def.kind.name(), |kind| kind.as_str().unwrap());
        let matches = |binding: &Binding| match kind {
            "direct" => keys.contains(&&*binding.key),
            "topic" => keys.iter().any(|key| topic::tests::is_match(&binding.key, key)),
            "headers" => headers::matches(binding, headers.view()),
            _ => true,
        };
        let matched = self.records.values().filter_map(|record| match record {
            Record::Binding(binding) if binding.source == def.name && matches(binding) => Some(&binding.destination),
            _ => None,
        });
        let mut matched: Vec<_> = matched.cloned().collect();
        if let Some(alternate) = def.arguments.get("alternate-exchange").filter(|_| matched.is_empty()) {
            matched.push(Destination::Exchange(alternate.to_string().into()));
        }
        let reached = matched.into_iter().flat_map(|destination| match destination {
            Destination::Queue(target) => BTreeSet::from([target]),
            Destination::Exchange(name) => self.model(&name, keys, headers, seen),
        });
        reached.collect()
    }

    /// The queue that the exchange `hash` picks for each of many keys.
    fn spread(&self) -> Vec<Name> {
        let pick = |key: usize| match self.route("hash", &[&key.to_string()], &Table::default()).targets[..] {
            [target] => self.topology.queues[&target.queue].name.clone(),
            ref targets => panic!("{targets:?}"),
        };
        (0..4000).map(pick).collect()
    }
}

fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(random).unwrap()
}

/// Integers of two widths, a float, a string, the same as bytes, and void.
fn random_table(random: &mut StdRng) -> TableBuilder {
    let values = b"\x01ab\x01\x01aI\0\0\0\x01\x01af\x3f\x80\0\0\x01aS\0\0\0\x01v\x01ax\0\0\0\x01v\x01aV";
    let values = TableRef::parse(values).unwrap();
    (0..random.random_range(0..4)).fold(TableBuilder::default(), |table, _| {
        table.field(pick(random, &["a", "b", "x-c"]), values.iter().choose(random).unwrap().1)
    })
}

#[test]
fn routing_agrees_with_a_naive_model_through_changes_and_reloads() {
    const EXCHANGES: [&str; 5] = ["e0", "e1", "e2", "e3", "e4"];
    const KEYS: [&str; 6] = ["", "a", "a.b", "*", "#.b", "#"];
    let (random, mut bench, mut routed) = (&mut StdRng::seed_from_u64(7), Bench::new(), 0);
    let mut bound = Vec::new();
    for _ in 0..4000 {
        let (exchange, other) = (pick(random, &EXCHANGES), pick(random, &EXCHANGES));
        let queue = pick(random, &["q0", "q1", "q2", "q3", "q4", "q5"]);
        match random.random_range(0..20) {
            0..4 => {
                let mut kind = ExchangeKind::parse(pick(random, &["direct", "fanout", "topic", "headers"])).unwrap();
                let mut arguments = TableBuilder::default();
                if random.random_bool(0.6) {
                    arguments = arguments.string("alternate-exchange", other);
                }
                if random.random_bool(0.2) {
                    (arguments, kind) = (arguments.string("x-delayed-type", kind.name()), ExchangeKind::Delayed);
                }
                bench.declare_exchange(exchange, kind, arguments.finish());
            }
            4..14 => {
                let to = if random.random_bool(0.3) {
                    Endpoint::Exchange(other.into())
                } else {
                    Endpoint::Queue(queue.into())
                };
                let mode = pick(random, &["all", "any", "all-with-x", "any-with-x"]);
                let (key, arguments) = (pick(random, &KEYS), random_table(random).string("x-match", mode).finish());
                bench.bind(true, exchange, to.clone(), key, arguments.clone());
                bound.push((exchange, to, key, arguments));
            }
            14..17 if bound.len() > 10 => {
                let (exchange, to, key, arguments) = bound.remove(bound.len() - random.random_range(1..10));
                bench.bind(false, exchange, to, key, arguments);
            }
            17 => bench.apply(Command::DeleteExchange { vhost: "/".into(), name: exchange.into(), if_unused: false }),
            18 => bench.delete_queue(queue),
            _ => bench.reload(),
        }
        if bench.vhost().exchanges.contains_key(other) {
            let keys = [pick(random, &KEYS), pick(random, &KEYS)];
            let (keys, headers) = (&keys[..random.random_range(1..3)], random_table(random).finish());
            let route = bench.route(other, keys, &headers);
            assert_eq!(route.targets, Vec::from_iter(bench.model(other, keys, &headers, &mut BTreeSet::new())));
            routed += usize::from(!route.targets.is_empty());
            let alike = match route.decided_by {
                DecidedBy::Exchange => &["other"],
                DecidedBy::Key => keys,
                DecidedBy::Message => continue,
            };
            assert_eq!(bench.route(other, alike, &Table::default()).targets, route.targets);
        }
    }
    assert!(routed > 1000, "only {routed} messages reached a queue");
}

fn hash_bench(kind: ExchangeKind, weights: &[(&str, &str)]) -> Bench {
    let mut bench = Bench::new();
    bench.declare_exchange("hash", kind, Table::default());
    for (queue, weight) in weights {
        bench.bind(true, "hash", Endpoint::Queue((*queue).into()), weight, Table::default());
    }
    bench
}

#[test]
fn a_consistent_hash_shares_keys_by_weight() {
    let weights = [("a", "1"), ("b", "1"), ("c", "2"), ("d", "6")];
    let spread = hash_bench(ExchangeKind::ConsistentHash, &weights).spread();
    for (queue, weight) in weights {
        let (share, due) =
            (spread.iter().filter(|each| ***each == *queue).count(), 400 * weight.parse::<usize>().unwrap());
        assert!(share.abs_diff(due) < due / 6, "{queue} got {share}");
    }
}

#[test]
fn a_consistent_hash_moves_only_the_keys_of_the_queue_that_comes_or_goes() {
    let mut bench = hash_bench(ExchangeKind::ConsistentHash, &[("a", "1"), ("b", "3"), ("c", "1"), ("d", "2")]);
    let before = bench.spread();
    bench.delete_queue("b");
    let after = bench.spread();
    assert!(before.iter().zip(&after).all(|(was, is)| &**is != "b" && (was == is || &**was == "b")));
    bench.bind(true, "hash", Endpoint::Queue("b".into()), "3", Table::default());
    assert!(bench.spread() == before);
    bench.bind(false, "hash", Endpoint::Queue("b".into()), "3", Table::default());
    assert!(bench.spread() == after);
}

#[test]
fn hashes_depend_on_neither_the_order_of_binds_nor_the_release() {
    let firsts = [ExchangeKind::ConsistentHash, ExchangeKind::ModulusHash].map(|kind| {
        let spread = hash_bench(kind, &[("a", "1"), ("b", "2"), ("c", "1")]).spread();
        let mut reversed = hash_bench(kind, &[("c", "1"), ("b", "2"), ("a", "1")]);
        assert!(reversed.spread() == spread);
        reversed.reload();
        assert!(reversed.spread() == spread);
        spread[..20].concat()
    });
    assert_eq!(firsts, ["aaabbbbbcbbbabcbccab", "ccbabaccccbbbabcaaac"]);
}
