//! Random sequences, whose outcome does not depend on timing.
//!
//! Two paths into one queue would race. So each queue takes the dead letters of one other at most, and only the queues
//! that take none are bound to the exchanges that spread a publish.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::step::*;

const QUEUES: [Name; 4] = ["q0", "q1", "q2", "q3"];
/// The dead-letter exchange that leads to the queue of the same number.
const INLETS: [Name; 4] = ["to-q0", "to-q1", "to-q2", "to-q3"];
const EXCHANGES: [Name; 3] = ["x0", "x1", "x2"];
const KEYS: [Name; 5] = ["", "a", "b", "a.b", "a.b.c"];
const PATTERNS: [Name; 8] = ["", "a", "b", "a.b", "*", "#", "a.#", "*.b.#"];
const POLICIES: [(Name, Name); 4] =
    [("policies", "p0"), ("policies", "p1"), ("operator-policies", "o0"), ("operator-policies", "o1")];

struct Generator {
    random: StdRng,
    /// The declare of each queue.
    declares: Vec<Step>,
    bindable: Vec<Name>,
    ttls: Vec<u64>,
    /// The share of steps that concern exchanges.
    routing: f64,
    /// All consumers have the same priority, and no prefetch limit.
    equals: bool,
    steps: Vec<Step>,
}

pub fn sequence(seed: u64) -> Vec<Step> {
    let mut random = StdRng::seed_from_u64(seed);
    let ttls = if random.random_bool(0.25) { vec![0, SHORT, SHORT, LONG] } else { vec![0, LONG, LONG] };
    let routing = *[0.0, 0.0, 0.3, 0.7].choose(&mut random).unwrap();
    let equals = random.random_bool(0.2);
    let (declares, bindable, steps) = Default::default();
    let mut generator = Generator { random, declares, bindable, ttls, routing, equals, steps };
    generator.set_up();
    for _ in 0..generator.random.random_range(15..40) {
        if generator.chance(routing) { generator.routing_step() } else { generator.queue_step() }
    }
    generator.wind_up()
}

impl Generator {
    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    /// Each field is present by its own chance, with one of its values.
    fn fields(&mut self, prefix: &str, options: &[(&str, f64, Value)]) -> Fields {
        let chosen = options.iter().filter_map(|(name, probability, values)| {
            self.chance(*probability).then(|| (format!("{prefix}{name}"), self.pick(values.as_array().unwrap())))
        });
        chosen.collect()
    }

    /// An earlier step of some kind, to undo or repeat.
    fn earlier(&mut self, wanted: impl Fn(&Action) -> bool) -> Option<Step> {
        self.steps.iter().filter(|step| wanted(&step.action)).choose(&mut self.random).cloned()
    }

    fn queue(&mut self) -> Name {
        QUEUES[self.random.random_range(0..self.declares.len())]
    }

    fn push(&mut self, channel: u16, action: Action) {
        self.steps.push(Step::new(channel, action));
    }

    fn limits(&mut self, prefix: &str) -> Fields {
        let options = [
            ("max-length", 0.3, json!([0, 1, 2, 3, 5])),
            ("max-length-bytes", 0.15, json!([0, 8, 12, 30])),
            ("overflow", 0.3, json!(["drop-head", "reject-publish", "reject-publish-dlx"])),
            ("message-ttl", 0.25, json!(self.ttls)),
            ("expires", 0.1, json!([LONG])),
        ];
        self.fields(prefix, &options)
    }

    fn set_up(&mut self) {
        let count = self.random.random_range(1..=QUEUES.len());
        let mut targets = Vec::from_iter(0..count);
        targets.shuffle(&mut self.random);
        self.bindable = QUEUES[..count].into();
        let mut bindings = Vec::new();
        for (queue, target) in QUEUES.into_iter().zip(targets) {
            let quorum = self.chance(0.15);
            let mut arguments = self.limits("x-");
            let typed = match quorum {
                true => [("queue-type", 1.0, json!(["quorum"])), ("delivery-limit", 0.6, json!([0, 1, 2]))],
                false => [("queue-type", 0.4, json!(["classic"])), ("max-priority", 0.25, json!([1, 3, 9]))],
            };
            arguments.extend(self.fields("x-", &typed));
            arguments.extend(self.fields("x-", &[("single-active-consumer", 0.15, json!([true, true, false]))]));
            if self.chance(0.7 - self.routing / 2.0) {
                self.bindable.retain(|other| *other != QUEUES[target]);
                arguments.extend(self.dead_lettering(target, &mut bindings));
            }
            let auto_delete = !quorum && self.chance(0.08);
            self.declares.push(Step::new(CONTROL, Action::DeclareQueue { queue, auto_delete }).with(arguments));
        }
        self.steps.extend(self.declares.iter().cloned().chain(bindings));
        if self.routing > 0.0 {
            EXCHANGES.into_iter().for_each(|exchange| self.declare_exchange(exchange));
            (0..4).for_each(|_| self.bind());
        }
    }

    fn dead_lettering(&mut self, target: usize, bindings: &mut Vec<Step>) -> Fields {
        let (queue, inlet) = (QUEUES[target], INLETS[target]);
        let (exchange, key) = match self.random.random_range(0..10) {
            0 => ("missing", None),
            1..5 => ("", Some(queue)),
            _ => {
                let (kind, auto_delete, internal) = (self.pick(&["fanout", "topic"]), false, self.chance(0.2));
                self.push(CONTROL, Action::DeclareExchange { exchange: inlet, kind, auto_delete, internal });
                let (to, key) = (Destination::Queue(queue), self.pick(&["#", "#", "*"]));
                bindings.push(Step::new(CONTROL, Action::Bind { bound: true, source: inlet, to, key }));
                (inlet, self.pick(&[None, None, Some("dead"), Some("dead.end")]))
            }
        };
        let entries = [("x-dead-letter-exchange", Some(exchange)), ("x-dead-letter-routing-key", key)];
        entries.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
    }

    fn queue_step(&mut self) {
        let (queue, consumer) = (self.queue(), self.pick(&CONSUMERS));
        let [yes, rarely, seldom] = [0.5, 0.1, 0.2].map(|probability| self.chance(probability));
        match self.random.random_range(0..100) {
            0..32 => self.publish(PUBLISHER, "", queue),
            32..44 => self.push(GETTER, Action::Get { queue, no_ack: seldom }),
            44..54 => self.consume(consumer, queue),
            54..76 => {
                let holder = self.earlier(|action| matches!(action, Action::Get { .. } | Action::Consume { .. }));
                self.settle(holder.map_or(GETTER, |step| step.channel).max(GETTER));
            }
            76..79 => self.push(consumer, Action::Cancel),
            79..83 => self.push(if yes { GETTER } else { consumer }, Action::CloseChannel),
            83..85 => self.push(if yes { GETTER } else { consumer }, Action::Recover),
            85..87 => self.push(CONTROL, Action::Purge(queue)),
            87..88 => self.push(CONTROL, Action::DeleteQueue { queue, if_unused: rarely, if_empty: seldom }),
            88..92 => self.redeclare(),
            92..95 => self.transaction(queue),
            _ => {
                let (pattern, apply_to) = (
                    self.pick(&[queue, "^q", "[01]$"]),
                    self.pick(&["all", "queues", "classic_queues", "quorum_queues"]),
                );
                let definition = self.limits("");
                self.policy(pattern, apply_to, definition);
            }
        }
    }

    fn headers(&mut self) -> Fields {
        self.fields(
            "",
            &[("h", 0.5, json!([1, 2, "1", null])), ("i", 0.4, json!([true, "v"])), ("x-j", 0.2, json!([1]))],
        )
    }

    fn publish(&mut self, channel: u16, exchange: Name, key: Name) {
        let publish = Publish {
            exchange,
            key,
            count: self.pick(&[1, 1, 1, 2, 3, if self.equals { 70 } else { 6 }]),
            padding: self.pick(&[0, 0, 3, 10]),
            mandatory: self.chance(0.5),
            persistent: self.chance(0.5),
            priority: self.chance(0.4).then(|| self.pick(&[0, 1, 2, 4, 7, 200])),
            expiration: self.chance(0.15).then(|| self.pick(&self.ttls.clone())),
        };
        let mut headers = self.headers();
        headers.extend(self.fields("", &[("CC", 0.1, json!([["a"], ["b", "a.b"]])), ("BCC", 0.1, json!([["b"], []]))]));
        self.steps.push(Step::new(channel, Action::Publish(publish)).with(headers));
    }

    /// Consumers with a prefetch limit differ in priority: RabbitMQ's queue types disagree on whose turn follows an ack.
    fn consume(&mut self, channel: u16, queue: Name) {
        let (prefetch, global) = (self.pick(&[0, 1, 1, 2, 3]), self.chance(0.1));
        let prefetch = if self.equals { 0 } else { prefetch };
        let action =
            Action::Consume { queue, prefetch, global, no_ack: self.chance(0.12), exclusive: self.chance(0.08) };
        let priority = if self.equals { 0 } else { i64::from(channel) - i64::from(CONSUMERS[1]) };
        let arguments = self.fields("x-", &[("priority", if priority == 0 { 0.0 } else { 1.0 }, json!([priority]))]);
        self.steps.push(Step::new(channel, action).with(arguments));
    }

    fn settle(&mut self, channel: u16) {
        let requeue = self.chance(0.5);
        let outcome = self.pick(&[Outcome::Ack, Outcome::Nack { requeue }, Outcome::Reject { requeue }]);
        let (which, multiple) = (self.random.random_range(0..12), self.chance(0.3));
        self.push(channel, Action::Settle { which, multiple, outcome });
    }

    fn transaction(&mut self, queue: Name) {
        if self.chance(0.5) {
            self.publish(TRANSACTIONS, "", queue);
        } else {
            self.push(TRANSACTIONS, Action::Get { queue, no_ack: false });
            self.settle(TRANSACTIONS);
        }
        let end = self.pick(&[Action::Commit, Action::Commit, Action::Rollback]);
        self.push(TRANSACTIONS, end);
    }

    /// The same declare again, one with another limit, or that of a further queue with an argument that may be wrong.
    fn redeclare(&mut self) {
        let mut step = self.pick(&self.declares.clone());
        match self.random.random_range(0..3) {
            0 => {}
            1 => step.fields.extend(self.limits("x-").into_iter().choose(&mut self.random)),
            _ => {
                let names = "message-ttl expires max-length max-length-bytes overflow max-priority single-active-consumer \
                             queue-mode queue-version queue-leader-locator queue-type dead-letter-routing-key unknown";
                let name = names.split(' ').choose(&mut self.random).unwrap();
                let values = json!([-1, LONG, 400_000_000_000u64, "lazy", "drop-head", "balanced", true, null]);
                self.push(CONTROL, Action::DeleteQueue { queue: "spare", if_unused: false, if_empty: false });
                let action = Action::DeclareQueue { queue: "spare", auto_delete: false };
                step = Step::new(CONTROL, action).with(self.fields("x-", &[(name, 1.0, values)]));
            }
        }
        self.steps.push(step);
    }

    /// Policies differ in priority, since RabbitMQ promises no order among equals.
    fn policy(&mut self, pattern: Name, apply_to: Name, definition: Fields) {
        let priority = self.random.random_range(0..POLICIES.len());
        let (collection, name) = POLICIES[priority];
        let step = match self.earlier(|action| matches!(action, Action::SetPolicy { .. })).map(|step| step.action) {
            Some(Action::SetPolicy { collection, name, .. }) if self.chance(0.3) => {
                Step::new(CONTROL, Action::DeletePolicy { collection, name })
            }
            _ => {
                Step::new(CONTROL, Action::SetPolicy { collection, name, pattern, apply_to, priority }).with(definition)
            }
        };
        self.steps.push(step);
    }

    fn routing_step(&mut self) {
        let (exchange, key, if_unused) = (self.pick(&EXCHANGES), self.pick(&KEYS), self.chance(0.5));
        match self.random.random_range(0..100) {
            0..50 => self.publish(PUBLISHER, exchange, key),
            50..75 => self.bind(),
            75..85 => {
                let Some(mut step) = self.earlier(|action| matches!(action, Action::Bind { .. })) else { return };
                if let Action::Bind { bound, .. } = &mut step.action {
                    *bound = !*bound;
                }
                self.steps.push(step);
            }
            85..88 => self.push(CONTROL, Action::DeleteExchange { exchange, if_unused }),
            88..96 => self.declare_exchange(exchange),
            _ => {
                let definition = self.fields("", &[("alternate-exchange", 1.0, json!(EXCHANGES))]);
                let (pattern, apply_to) = (self.pick(&[exchange, "^x"]), self.pick(&["all", "exchanges", "queues"]));
                self.policy(pattern, apply_to, definition);
            }
        }
    }

    fn declare_exchange(&mut self, exchange: Name) {
        let kind = self.pick(&["direct", "fanout", "topic", "headers"]);
        let action =
            Action::DeclareExchange { exchange, kind, auto_delete: self.chance(0.15), internal: self.chance(0.05) };
        let alternates = json!(["x0", "x1", "x2", "x0", "x1", "x2", "missing", "", 5]);
        let arguments = self.fields("", &[("alternate-exchange", 0.4, alternates)]);
        self.steps.push(Step::new(CONTROL, action).with(arguments));
    }

    fn bind(&mut self) {
        let to = match self.bindable.choose(&mut self.random).copied() {
            Some(queue) if self.chance(0.75) => Destination::Queue(queue),
            _ => Destination::Exchange(self.pick(&EXCHANGES)),
        };
        let action = Action::Bind { bound: true, source: self.pick(&EXCHANGES), to, key: self.pick(&PATTERNS) };
        let mut arguments = self.headers();
        arguments.extend(self.fields("x-", &[("match", 0.6, json!(["all", "any", "all-with-x", "any-with-x"]))]));
        self.steps.push(Step::new(CONTROL, action).with(arguments));
    }

    /// Brings every message that is left into view.
    fn wind_up(mut self) -> Vec<Step> {
        for channel in CONSUMERS.into_iter().chain([GETTER, TRANSACTIONS]) {
            if self.steps.iter().any(|step| step.channel == channel) {
                self.push(channel, Action::CloseChannel);
            }
        }
        QUEUES[..self.declares.len()].iter().for_each(|queue| self.push(CONTROL, Action::Drain(queue)));
        self.steps
    }
}
