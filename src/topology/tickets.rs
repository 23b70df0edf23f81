//! Lets a command act once, although its node sends it again to each new leader.
//!
//! A repeat is not harmless: between the two, another client may have undone what the command did.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ids::NodeId;
use crate::journal::Keyspace;
use crate::storage::{Key, Op, key, record};

/// After the keys of all records of the topology.
const PREFIX: u8 = u8::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Ticket {
    node: NodeId,
    /// Random, since a restarted node counts afresh.
    process: u64,
    number: u64,
    /// The node waits for no answer to a lower number.
    oldest: u64,
}

/// The tickets that this process has drawn.
pub(super) struct Tickets {
    node: NodeId,
    process: u64,
    /// The last number, and those that wait for an answer.
    open: Mutex<(u64, BTreeSet<u64>)>,
}

/// Dropping it lets the cluster forget the answer.
pub(super) struct Drawn<'a> {
    pub ticket: Ticket,
    from: &'a Tickets,
}

impl Tickets {
    pub fn new(node: NodeId) -> Self {
        Self { node, process: rand::random(), open: Mutex::default() }
    }

    pub fn draw(&self) -> Drawn<'_> {
        let (number, open) = &mut *self.open.lock();
        *number += 1;
        let oldest = open.first().copied().unwrap_or(*number);
        open.insert(*number);
        Drawn { ticket: Ticket { node: self.node, process: self.process, number: *number, oldest }, from: self }
    }
}

impl Drop for Drawn<'_> {
    fn drop(&mut self) {
        self.from.open.lock().1.remove(&self.ticket.number);
    }
}

/// The answers that nodes may still ask for. They are replicated, so that every replica skips the same repeats.
#[derive(Default)]
pub(super) struct Answers(BTreeMap<NodeId, Proposer>);

#[derive(Default)]
struct Proposer {
    process: u64,
    oldest: u64,
    answers: BTreeMap<u64, Bytes>,
}

fn key_of(node: NodeId, number: u64) -> Key {
    key(&[&[PREFIX], &node.to_be_bytes(), &number.to_be_bytes()])
}

impl Answers {
    pub fn stored(keys: &Keyspace) -> Self {
        let mut answers = Self::default();
        keys.scan(&[PREFIX], &key_of(NodeId::MAX, u64::MAX), |_, value| {
            let (ticket, answer) = record::decode(value);
            answers.note(ticket, answer);
            true
        });
        answers
    }

    /// `None` if the command is new. One that its node has given up gets an empty answer, which nobody reads.
    pub fn earlier(&self, ticket: Ticket) -> Option<Bytes> {
        let proposer = self.0.get(&ticket.node).filter(|proposer| proposer.process == ticket.process)?;
        proposer.answers.get(&ticket.number).cloned().or((ticket.number < proposer.oldest).then(Bytes::new))
    }

    pub fn keep(&mut self, ticket: Ticket, answer: Bytes, keys: &Keyspace, ops: &mut Vec<Op>) {
        let stored = record::encode(&(ticket, &answer));
        ops.extend(self.note(ticket, answer).into_keys().map(|number| keys.delete(&key_of(ticket.node, number))));
        ops.push(keys.put(&key_of(ticket.node, ticket.number), stored));
    }

    /// Returns the answers that are no longer needed.
    fn note(&mut self, ticket: Ticket, answer: Bytes) -> BTreeMap<u64, Bytes> {
        let proposer = self.0.entry(ticket.node).or_default();
        let same = std::mem::replace(&mut proposer.process, ticket.process) == ticket.process;
        proposer.oldest = if same { proposer.oldest.max(ticket.oldest) } else { ticket.oldest };
        let mut needed = if same { proposer.answers.split_off(&proposer.oldest) } else { BTreeMap::new() };
        needed.insert(ticket.number, answer);
        std::mem::replace(&mut proposer.answers, needed)
    }
}
