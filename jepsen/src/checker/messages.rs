//! What happened to the numbered messages.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Finding;
use crate::history::{Action, Micros, Op, Outcome, seconds};
use crate::nemesis::Fault;

/// The broker counts time in whole milliseconds, at each of a ladder's steps.
const ROUNDING: Micros = 5000;

struct Published<'a> {
    op: &'a Op,
    queue: &'a str,
    delay: Micros,
}

struct Delivered<'a> {
    op: &'a Op,
    queue: &'a str,
    id: Option<u64>,
    redelivered: bool,
    is_first: bool,
}

/// The publishes and deliveries of some queues. Each queue has one consumer at a time, so deliveries have an order.
pub struct Log<'a> {
    ops: &'a [Op],
    queues: &'a [&'a str],
    published: BTreeMap<u64, Published<'a>>,
    delivered: Vec<Delivered<'a>>,
    seen: HashSet<Option<u64>>,
}

impl<'a> Log<'a> {
    pub fn new(ops: &'a [Op], queues: &'a [&'a str]) -> Self {
        let mut log = Self { ops, queues, published: BTreeMap::new(), delivered: Vec::new(), seen: HashSet::new() };
        for op in ops {
            match op.action {
                Action::Publish { queue, id, delay } if queues.contains(&queue) => {
                    log.published.insert(id, Published { op, queue, delay });
                }
                Action::Deliver { queue, id, redelivered } if queues.contains(&queue) => {
                    log.delivered.push(Delivered { op, queue, id, redelivered, is_first: log.seen.insert(id) });
                }
                _ => {}
            }
        }
        log
    }

    fn drain_of(&self, wanted: &str) -> Option<&Op> {
        self.ops.iter().rfind(|op| matches!(op.action, Action::Drain { queue } if queue == wanted))
    }

    fn first_deliveries(&self) -> impl Iterator<Item = (u64, &Published<'a>, &Delivered<'a>)> {
        let firsts = self.delivered.iter().filter(|delivered| delivered.is_first);
        firsts.filter_map(|delivered| Some((delivered.id?, self.published.get(&delivered.id?)?, delivered)))
    }

    pub fn lost(&self) -> Finding {
        let mut finding = Finding::new("nothing confirmed is lost");
        for &queue in self.queues {
            let drain = self.drain_of(queue).map(|op| &op.outcome);
            if drain != Some(&Outcome::Ok) {
                let why = drain.map_or(String::new(), |outcome| format!(": {outcome:?}"));
                finding.doubts.push(format!("{queue} was not read to its end{why}"));
            }
            for (&id, Published { op, .. }) in self.published.iter().filter(|(_, sent)| sent.queue == queue) {
                let (node, time) = (op.process.node, seconds(op.end));
                match op.outcome {
                    Outcome::Ok if drain == Some(&Outcome::Ok) => finding.expect(self.seen.contains(&Some(id)), || {
                        format!("message {id} for {queue}, confirmed by {node} at {time:.3} s, never came")
                    }),
                    Outcome::Fail(_) => finding.expect(false, || format!("{node} knew no {queue} at {time:.3} s")),
                    _ => {}
                }
            }
        }
        finding
    }

    pub fn phantoms(&self) -> Finding {
        let mut finding = Finding::new("nothing is delivered that was not published");
        for Delivered { op, queue, id, .. } in &self.delivered {
            let sent = id.and_then(|id| self.published.get(&id));
            finding.expect(sent.is_some_and(|sent| sent.queue == *queue), || {
                let what = id.map_or("a damaged body".into(), |id| format!("message {id}"));
                format!("{queue} delivered {what} at {:.3} s", seconds(op.end))
            });
        }
        finding
    }

    /// What an earlier consumer held can come back at any time. So for all but a queue's first consumer, only the
    /// messages that are not flagged have an order.
    pub fn order(&self) -> Finding {
        let mut finding = Finding::new("each publisher's order holds");
        let (mut first_consumers, mut latest) = (HashMap::new(), HashMap::new());
        for op in self.ops {
            if let Action::Subscribe { queue } = op.action {
                first_consumers.entry(queue).or_insert(op.process);
            }
        }
        for (id, sent, Delivered { op, queue, redelivered, .. }) in self.first_deliveries() {
            if !redelivered || first_consumers.get(queue) == Some(&op.process) {
                let before = latest.insert((queue, sent.op.process), id).unwrap_or(0);
                finding.expect(before < id, || {
                    format!("{queue} delivered message {id} after {before}, at {:.3} s", seconds(op.end))
                });
            }
        }
        finding
    }

    pub fn repeats(&self) -> Finding {
        let mut finding = Finding::new("every repeat is flagged");
        for Delivered { op, queue, id, redelivered, is_first } in &self.delivered {
            let Some(id) = id else { continue };
            finding.expect(*is_first || *redelivered, || {
                format!("{queue} delivered message {id} again as new, at {:.3} s", seconds(op.end))
            });
        }
        finding
    }

    /// A second copy can pass for a redelivery, but it still adds to the length of its queue.
    pub fn stored_twice(&self) -> Finding {
        let mut finding = Finding::new("no publish is stored twice");
        for op in self.ops {
            if let Action::Count { queue, messages } = op.action
                && self.drain_of(queue).is_some_and(Op::is_ok)
            {
                // The message that follows the count is not part of it.
                let is_counted = |sent: &Published<'_>| sent.queue == queue && sent.op.process != op.process;
                let distinct = self.first_deliveries().filter(|(_, sent, _)| is_counted(sent)).count();
                finding.expect(messages as usize <= distinct, || {
                    format!("{queue} held {messages} messages, but only {distinct} different ones")
                });
            }
        }
        finding
    }

    /// Deadlines are kept by the wall clock, so a message that waited through a jump of it is left out.
    pub fn early(&self) -> Finding {
        let mut finding = Finding::new("nothing comes early");
        let is_jump = |op: &&Op| matches!(op.action, Action::Fault { fault: Fault::ClockJump, .. });
        let jumps: Vec<_> = self.ops.iter().filter(is_jump).collect();
        for (id, sent, Delivered { op, queue, .. }) in self.first_deliveries() {
            if !jumps.iter().any(|jump| jump.start <= op.end && sent.op.start <= jump.end) {
                let (waited, delay) = (op.end - sent.op.start, seconds(sent.delay));
                finding.expect(waited + ROUNDING >= sent.delay, || {
                    let (waited, time) = (seconds(waited), seconds(op.end));
                    format!("message {id} reached {queue} after {waited:.3} s of {delay:.3} s, at {time:.3} s")
                });
            }
        }
        finding
    }
}
