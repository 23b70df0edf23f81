//! The nodes' HTTP API.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

use super::NodeId;

pub struct Api {
    agent: Agent,
    login: String,
}

impl Api {
    pub fn new(password: &str) -> Self {
        let config = Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(3))).build();
        Self { agent: config.into(), login: format!("Basic {}", BASE64_STANDARD.encode(format!("admin:{password}"))) }
    }

    pub async fn call(&self, node: NodeId, method: &str, path: &str) -> Result<Value> {
        let request = Request::builder().method(method).uri(format!("http://{}:15672{path}", node.address()));
        let (agent, request) = (self.agent.clone(), request.header("authorization", &self.login).body("")?);
        let send = move || Ok(agent.run(request)?.body_mut().read_json().unwrap_or_default());
        tokio::task::spawn_blocking(send).await?
    }

    pub async fn is_ready(&self, node: NodeId) -> bool {
        self.call(node, "GET", "/readyz").await.is_ok()
    }

    /// Null when the node does not answer.
    pub async fn status(&self, node: NodeId) -> Value {
        self.call(node, "GET", "/api/cluster").await.unwrap_or_default()
    }

    /// Whether there are replicated shards, and each has settled on three voters.
    pub async fn is_replicated(&self, node: NodeId) -> bool {
        let status = self.status(node).await;
        let shards = status["shards"].as_array().into_iter().flatten().filter(|shard| shard["kind"] == "replicated");
        let voters = |shard: &Value| shard["voters"].as_array().map_or(0, Vec::len);
        shards.map(|shard| voters(shard) >= 3 && shard["moving"] != true).min() == Some(true)
    }
}
