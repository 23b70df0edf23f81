//! Any series of declarations, bindings and policies is accepted or refused, and messages are routed by the result.
//! That covers arguments, policy patterns and definitions, topic keys, header conditions and hash weights.
#![no_main]

use std::sync::LazyLock;

use leveret::auth::User;
use leveret::ids::{ClientId, Incarnation, Name};
use leveret::message::{Properties, Property, Table, TableBuilder, TableRef};
use leveret::queue::ConsumerArguments;
use leveret::storage::record;
use leveret::topology::{
    Command, Endpoint, Envelope, ExchangeDef, ExchangeKind, Membership, Policy, PolicyKind, QueueDeclaration, Route,
    Topology,
};
use libfuzzer_sys::arbitrary::{self, Arbitrary};

/// Words that the broker knows, and that the fuzzer would be slow to spell. A name may get `x-` before it.
const WORDS: &str = "queue-type quorum-initial-group-size queue-leader-locator single-active-consumer max-priority \
    message-ttl expires max-length max-length-bytes overflow dead-letter-exchange dead-letter-routing-key \
    dead-letter-strategy delivery-limit delayed-retry-type delayed-retry-min delayed-retry-max consumer-timeout \
    message-deduplication deduplication-header cache-size cache-ttl queue-mode queue-version priority match \
    alternate-exchange delayed-type hash-header hash-property message_id timestamp classic quorum reject-publish \
    at-least-once all any all-with-x any-with-x topic headers x-consistent-hash 0 1 2";

#[derive(Debug, Arbitrary)]
enum Value<'a> {
    Number(i64),
    Small(i8),
    Flag(bool),
    Word(u8),
    Text(&'a [u8]),
}

#[derive(Debug, Arbitrary)]
enum Fields<'a> {
    Known(Vec<(bool, u8, Value<'a>)>),
    Encoded(&'a [u8]),
}

#[derive(Debug, Arbitrary)]
enum Step<'a> {
    Exchange { exchange: u8, kind: u8, arguments: Fields<'a> },
    Queue { name: Option<&'a str>, arguments: Fields<'a> },
    Consume(Fields<'a>),
    Policy { operator: bool, pattern: &'a str, definition: Fields<'a> },
    Bind { bound: bool, exchange: u8, to: Option<u8>, key: &'a str, arguments: Fields<'a> },
    Publish { exchange: u8, key: &'a str, headers: Fields<'a> },
}

fn word(place: u8) -> &'static str {
    WORDS.split(' ').cycle().nth(place.into()).expect("a cycle has no end")
}

impl Fields<'_> {
    fn table(&self) -> Table {
        let entries = match self {
            Self::Known(entries) => entries,
            Self::Encoded(bytes) => return TableRef::parse(bytes).map(Table::from).unwrap_or_default(),
        };
        let table = entries.iter().fold(TableBuilder::default(), |table, (prefixed, name, value)| {
            let name = format!("{}{}", if *prefixed { "x-" } else { "" }, word(*name));
            match *value {
                Value::Number(number) => table.int(&name, number),
                Value::Small(number) => table.int(&name, number.into()),
                Value::Flag(flag) => table.bool(&name, flag),
                Value::Word(place) => table.string(&name, word(place)),
                Value::Text(text) => table.string(&name, text),
            }
        });
        table.finish()
    }
}

fn exchange_name(number: u8) -> Name {
    ["0", "1", "2", "amq.topic", "amq.headers", ""][usize::from(number) % 6].into()
}

static FORMED: LazyLock<Topology> = LazyLock::new(|| {
    let apply = |topology: Topology, step| topology.after(Command::Membership(step)).expect("it is valid").0;
    let (node, name, address) = (1, Name::from("node"), String::new());
    let start = [
        Membership::Found { user: User::guest(), nodes: 1 },
        Membership::Join { node, name: name.clone(), address: address.clone(), zone: None },
        Membership::Register { node, name, address, zone: None },
    ];
    let topology = start.into_iter().fold(Topology::default(), apply);
    let placed = topology.shards.values().map(|shard| Membership::Placed { shard: shard.id, version: shard.version });
    placed.fold(topology.clone(), apply)
});

fn take(step: Step<'_>, topology: &Topology) -> Option<Command> {
    let (vhost, client) = (Name::from("/"), ClientId::new(Incarnation(1), 0));
    Some(match step {
        Step::Exchange { exchange, kind, arguments } => {
            let kind = ExchangeKind::ALL[usize::from(kind) % ExchangeKind::ALL.len()];
            let plain = ExchangeDef::new(vhost, exchange_name(exchange), kind);
            Command::DeclareExchange(ExchangeDef { arguments: arguments.table(), ..plain })
        }
        Step::Queue { name, arguments } => Command::DeclareQueue(QueueDeclaration {
            vhost,
            name: name.unwrap_or("q").into(),
            server_named: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments: arguments.table(),
            client,
        }),
        Step::Consume(arguments) => {
            let config = topology.vhosts[&vhost].queues.get("q")?.config();
            return ConsumerArguments::parse(arguments.table().view(), &config, &"q").ok().and(None);
        }
        Step::Policy { operator, pattern, definition } => {
            let name = (vhost, if operator { PolicyKind::Operator } else { PolicyKind::User }, "policy".into());
            Command::PutPolicy(Policy::new(name, pattern, "all", 0.0, &definition.table()).ok()?.into())
        }
        Step::Bind { bound, exchange, to, key, arguments } => {
            let to = to.map_or(Endpoint::Queue("q".into()), |other| Endpoint::Exchange(exchange_name(other)));
            let (source, arguments) = (exchange_name(exchange), arguments.table());
            Command::Bind { bound, vhost, source, to, key: key.into(), arguments, client }
        }
        Step::Publish { exchange, key, headers } => {
            let (vhost, headers, mut route) = (&topology.vhosts[&vhost], headers.table(), Route::default());
            let properties = Properties::rewrite(&[0, 0], &[(Property::Headers, Some(headers.view().entries()))]);
            let message = Envelope { keys: &[key], headers: headers.view(), properties: &properties.ok()? };
            vhost.route(vhost.exchanges.get(&exchange_name(exchange))?, &message, &mut route);
            assert!(route.targets.iter().all(|target| topology.queues.contains_key(&target.queue)));
            return None;
        }
    })
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<'_>>| {
    let mut topology = FORMED.clone();
    for step in steps {
        let Some(command) = take(step, &topology) else { continue };
        // As it reaches a replica.
        let command = record::try_decode(&record::encode(&command)).expect("a command can be read back");
        if let Ok((after, _)) = topology.after(command) {
            after.queues.values().for_each(|queue| _ = queue.config());
            topology = after;
        }
    }
});
