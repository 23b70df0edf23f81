//! Node leases: every node renews its own, and the topology's leader ends the incarnations that do not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use openraft::{ReadPolicy, ServerState};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Node;
use super::host::Call;
use crate::broker::Broker;
use crate::cluster::Status;
use crate::ids::Incarnation;
use crate::journal::Term;
use crate::topology::{Command, Membership};

const RENEW_EVERY: Duration = Duration::from_millis(400);
const RETRY: Duration = Duration::from_millis(25);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// What the topology's leader has granted.
#[derive(Default)]
pub struct Grants(Mutex<Granted>);

#[derive(Default)]
struct Granted {
    at: HashMap<Incarnation, Instant>,
    /// Their end is proposed, and may be committed at any time in this term. So they get no more leases.
    ending: HashSet<(Term, Incarnation)>,
}

impl Node {
    pub(super) fn keep_leases(self: &Arc<Self>, broker: Arc<Broker>) {
        if !self.cluster.lease.is_perpetual() {
            tokio::spawn(self.clone().keep_renewing(broker));
            tokio::spawn(self.clone().end_silent_nodes());
        }
    }

    pub(super) async fn grant(&self, incarnation: Incarnation) -> Result<Option<u64>, Status> {
        let term = self.topology.group.status().vote.leader_id.term;
        {
            let mut granted = self.grants.0.lock();
            if granted.ending.contains(&(term, incarnation)) && !self.topology.current().has_ended(incarnation) {
                return Err(Status::unavailable("the incarnation is being ended"));
            }
            granted.at.insert(incarnation, Instant::now());
        }
        let read = self.topology.group.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        let index = read.map_err(|error| Status::unavailable(error.to_string()))?.index();
        Ok((!self.topology.current().has_ended(incarnation)).then_some(index))
    }

    /// Returns whether the incarnation still stands.
    async fn renew(&self, incarnation: Incarnation) -> anyhow::Result<bool> {
        let group = &self.topology.group;
        let (leader, term) = group.leader().await?;
        let (asked, call) = (Instant::now(), Call::Renew(incarnation));
        let granted: Option<u64> = tokio::select! {
            granted = self.cluster.member(leader, &call) => granted?,
            () = group.superseded(term) => anyhow::bail!("the leader has changed"),
        };
        let Some(index) = granted else { return Ok(false) };
        group.await_applied(index).await?;
        if !*self.stopping.borrow() || self.cluster.lease.is_valid() {
            self.cluster.lease.renew(asked);
        }
        Ok(true)
    }

    async fn keep_renewing(self: Arc<Self>, broker: Arc<Broker>) {
        loop {
            let renewed = timeout(self.cluster.lease.duration() / 2, self.renew(broker.incarnation())).await;
            broker.check_lease();
            match renewed {
                Ok(Ok(true)) => sleep(RENEW_EVERY).await,
                Ok(Ok(false)) if *self.stopping.borrow() => return,
                Ok(Ok(false)) => {
                    tracing::warn!(
                        "the cluster gave this node up for dead: its exclusive and non-durable queues are gone"
                    );
                    self.cluster.lease.give_up();
                    broker.check_lease();
                    match self.register(self.cluster.address.clone()).await {
                        Ok(stay) => broker.reincarnate(stay),
                        Err(error) => return tracing::error!("{error}"),
                    }
                }
                _ => sleep(RETRY).await,
            }
        }
    }

    async fn end_silent_nodes(self: Arc<Self>) -> anyhow::Result<()> {
        let (group, patience) = (&self.topology.group, self.cluster.lease.node_timeout);
        loop {
            let term = group.lead().await?;
            // An earlier leader may have granted leases until this one was elected.
            let (mut since, mut looked) = (Instant::now(), Instant::now());
            while matches!(group.status(), now if now.state == ServerState::Leader && now.vote.leader_id.term == term) {
                if std::mem::replace(&mut looked, Instant::now()).elapsed() > patience / 2 {
                    // It is this node that was away.
                    since = looked;
                }
                self.find_silent_nodes(term, since);
                sleep(LOOK_EVERY).await;
            }
        }
    }

    fn find_silent_nodes(self: &Arc<Self>, term: Term, since: Instant) {
        let patience = self.cluster.lease.node_timeout;
        let topology = self.topology.current();
        let mut granted = self.grants.0.lock();
        granted.at.retain(|incarnation, _| !topology.has_ended(*incarnation));
        granted.ending.retain(|(of, incarnation)| *of == term && !topology.has_ended(*incarnation));
        for (node, stay) in topology
            .nodes
            .values()
            .filter(|node| node.id != self.cluster.node)
            .filter_map(|node| Some((node, node.stay?)))
        {
            // It may have fallen silent just before its next renewal was due.
            let heard = (*granted.at.entry(stay.incarnation).or_insert(Instant::now() - RENEW_EVERY)
                + RENEW_EVERY
                + LOOK_EVERY)
                .max(since);
            // One that gossips but cannot renew gets longer, though not for ever: it cannot use its claims.
            let silent = heard.elapsed() > if self.cluster.is_present(node.id) { 2 * patience } else { patience };
            if silent && granted.ending.insert((term, stay.incarnation)) {
                tracing::warn!("{} has been silent for {patience:?}, and loses its claims", node.name);
                tokio::spawn(self.clone().end(term, stay.incarnation));
            }
        }
    }

    /// Only in the term that found it silent: the next leader counts afresh.
    async fn end(self: Arc<Self>, term: Term, incarnation: Incarnation) {
        let (group, payload) = (&self.topology.group, Command::Membership(Membership::End(incarnation)).into_payload());
        let write = async {
            while group.write(term, payload.clone()).await.is_err() {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            () = write => {}
            () = group.superseded(term) => {}
        }
    }
}
