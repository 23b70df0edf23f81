//! A new node joins, and an old one is drained and removed, while other faults go on.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use super::{Fault, Nemesis};
use crate::cluster::NodeId;
use crate::history::Outcome;

const PATIENCE: Duration = Duration::from_secs(45);

impl Nemesis<'_> {
    pub(super) async fn replace_node(&self, candidates: &[NodeId]) -> Result<()> {
        let leaver = candidates.iter().copied().find(|&node| Some(node) != self.fragile_node());
        let (leaver, joiner) = (leaver.expect("there are three nodes"), self.cluster.add()?);
        let pending = self.announce(Fault::Membership, format!("{} replaces {leaver}", joiner.id));
        joiner.start()?;
        let outcome = timeout(PATIENCE, self.hand_over(leaver, joiner.id)).await;
        pending.complete(outcome.map_or(Outcome::Unknown(format!("{leaver} was not replaced")), |()| Outcome::Ok));
        Ok(())
    }

    /// Repeats each step until it succeeds, as an operator would.
    async fn hand_over(&self, leaver: NodeId, joiner: NodeId) {
        let (api, path) = (&self.cluster.api, format!("/api/cluster/nodes/{}", leaver.name()));
        let until = async |done: &dyn Fn(Option<&serde_json::Value>) -> bool, method, path: &str| loop {
            _ = api.call(joiner, method, path).await;
            let status = api.status(joiner).await;
            let nodes = status["nodes"].as_array();
            if nodes.is_some_and(|nodes| done(nodes.iter().find(|node| node["name"] == leaver.name()))) {
                return;
            }
            sleep(Duration::from_millis(300)).await;
        };
        while !api.is_ready(joiner).await {
            sleep(Duration::from_millis(100)).await;
        }
        let is_drained = |node: &serde_json::Value| node["draining"] == true && node["replicas"] == 0;
        until(&|node| node.is_some_and(is_drained), "PUT", &format!("{path}/drain")).await;
        self.cluster.retire(leaver);
        until(&|node| node.is_none(), "DELETE", &path).await;
    }
}
