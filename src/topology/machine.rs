//! Applies the entries of the topology's Raft group.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::records::Change;
use super::tickets::{Answers, Ticket};
use super::{Command, Topology};
use crate::blocking::aside;
use crate::error::Result;
use crate::journal::{Keyspace, Machine, Proposal};
use crate::storage::{Op, record};

/// A command without a ticket is one that may act twice.
pub(super) type Entry = (Option<Ticket>, Command);

impl Command {
    /// For a proposer that writes to the log itself, in one term.
    pub fn into_payload(self) -> Bytes {
        record::encode(&(None::<Ticket>, self))
    }
}

/// News for the rest of the node, sent once the new topology can be read.
pub enum Applied {
    Changes(Vec<Change>),
    /// Anything may have changed.
    Loaded,
}

#[derive(Default)]
pub(super) struct Shared {
    pub current: ArcSwap<Topology>,
    /// The log index of the last change.
    pub changed: watch::Sender<u64>,
}

pub(super) struct TopologyMachine {
    shared: Arc<Shared>,
    news: mpsc::UnboundedSender<Applied>,
    answers: Answers,
}

impl TopologyMachine {
    pub fn new(shared: Arc<Shared>, news: mpsc::UnboundedSender<Applied>) -> Self {
        Self { shared, news, answers: Answers::default() }
    }

    fn publish(&self, topology: Topology, news: Applied) {
        let index = topology.index;
        self.shared.current.store(topology.into());
        self.shared.changed.send_replace(index);
        _ = self.news.send(news);
    }
}

impl Topology {
    pub fn stored(keys: &Keyspace) -> Self {
        let mut topology = Self { index: keys.last_applied().map_or(0, |id| id.index), ..Self::default() };
        keys.scan(&[], &[u8::MAX], |_, value| {
            topology.put(record::decode(value));
            true
        });
        topology
    }
}

impl Machine for TopologyMachine {
    fn load(&mut self, keys: &Keyspace) {
        self.answers = Answers::stored(keys);
        self.publish(Topology::stored(keys), Applied::Loaded);
    }

    fn apply(&mut self, index: u64, proposal: Proposal, keys: &Keyspace, ops: &mut Vec<Op>) -> Bytes {
        let (ticket, command): Entry = aside(proposal.payload.len(), || record::decode(&proposal.payload));
        if let Some(answer) = ticket.and_then(|ticket| self.answers.earlier(ticket)) {
            return answer;
        }
        let outcome = aside(command.weight(), || {
            let (topology, changes) = self.shared.current.load().after(command)?;
            ops.extend(changes.iter().map(|change| match change {
                Change::Put(record) => keys.put(&record.key(), record::encode(record)),
                Change::Remove(record) => keys.delete(&record.key()),
            }));
            self.publish(Topology { index, ..topology }, Applied::Changes(changes));
            Result::<()>::Ok(())
        });
        let answer = record::encode(&outcome);
        if let Some(ticket) = ticket {
            self.answers.keep(ticket, answer.clone(), keys, ops);
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::GroupId;
    use crate::storage::{Directory, Storage, Urgency};
    use crate::topology::VhostDef;
    use crate::topology::tickets::Tickets;

    /// Each entry goes to a machine that has just been loaded, as after a restart or a snapshot.
    async fn apply(keys: &Keyspace, ticket: Ticket, command: &Command) -> Bytes {
        let (mut machine, mut ops) = (TopologyMachine::new(Arc::default(), mpsc::unbounded_channel().0), Vec::new());
        machine.load(keys);
        let proposal = Proposal::new(record::encode(&(Some(ticket), command)), Vec::new());
        let answer = machine.apply(1, proposal, keys, &mut ops);
        keys.storage.written(ops, Urgency::Now).await;
        answer
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_repeated_command_gets_its_first_answer_and_undoes_nothing() {
        let home = tempfile::tempdir().unwrap();
        let storage = Storage::open_offline(Directory::open(home.path()).unwrap()).unwrap();
        let keys = Keyspace::open(storage, GroupId::TOPOLOGY);
        let put = Command::PutVhost(VhostDef { name: "shop".into(), ..VhostDef::default() });
        let (delete, done) = (Command::DeleteVhost("shop".into()), record::encode(&Result::<()>::Ok(())));
        let exists = || Topology::stored(&keys).vhosts.contains_key("shop");
        let (one, other) = (Tickets::new(1), Tickets::new(2));

        let (creation, deletion) = (one.draw(), other.draw());
        for _ in 0..2 {
            assert_eq!(apply(&keys, creation.ticket, &put).await, done);
            assert_eq!(apply(&keys, deletion.ticket, &delete).await, done);
        }
        assert_eq!(apply(&keys, one.draw().ticket, &put).await, done);
        assert_eq!(apply(&keys, deletion.ticket, &delete).await, done);
        assert!(exists());

        // Its answer is forgotten once its node has moved on, and it still does not act again.
        let stale = creation.ticket;
        drop(creation);
        assert_eq!(apply(&keys, one.draw().ticket, &delete).await, done);
        assert_eq!(apply(&keys, stale, &put).await, Bytes::new());
        assert!(!exists());

        // A restarted node's numbers are new, and only the last answer of each node is left.
        assert_eq!(apply(&keys, Tickets::new(1).draw().ticket, &put).await, done);
        assert!(exists());
        let mut kept = 0;
        keys.scan(&[u8::MAX], &[u8::MAX; 2], |_, _| {
            kept += 1;
            true
        });
        assert_eq!(kept, 2);
        keys.storage.close().await;
    }
}
