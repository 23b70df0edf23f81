//! The two sides.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Options;
use crate::cli::api::Api;
use crate::cli::endpoint::{AMQP_PORTS, Endpoint};
use crate::cli::table::{items, text};
use crate::relay::Peer;
use crate::relay::amqp091::Connection;

pub struct Brokers {
    pub from: Api,
    pub to: Arc<Api>,
    /// Tells this RabbitMQ from any other that is moved into the same cluster.
    pub origin: String,
    pub to_user: String,
    peer: Peer,
}

/// An AMQP URL stands for the HTTP API on the same host, at its usual port.
fn http_of(url: &str, option: &str) -> Result<Endpoint> {
    let parse = || {
        if !url.starts_with("amqp") {
            return Endpoint::http(url);
        }
        let amqp = Endpoint::amqp(url)?;
        ensure!(amqp.path.is_empty(), "every vhost is moved, so the URL must name none");
        Ok(amqp.at_port(if amqp.is_secure { 15671 } else { 15672 }))
    };
    parse().context(option.to_owned())
}

impl Brokers {
    pub fn reach(options: &Options) -> Result<Self> {
        let (source, target) = (http_of(&options.from, "--from")?, http_of(&options.to, "--to")?);
        ensure!(source.address != target.address, "--from and --to are the same broker");
        let (ca, to_user) = (options.ca.as_deref(), target.user.clone());
        let (from, to) = (Api::at(source.clone(), ca, "--from")?, Api::at(target, ca, "--to")?);
        let overview = from.get(&["overview"])?;
        ensure!(to.get(&["overview"])?["leveret_version"].is_string(), "--to is not a Leveret");
        let amqp = match options.from_amqp.as_ref().or(Some(&options.from).filter(|url| url.starts_with("amqp"))) {
            Some(url) => Endpoint::amqp(url).context("--from-amqp")?,
            None => {
                let protocol = if source.is_secure { "amqp/ssl" } else { "amqp" };
                let listener = items(&overview["listeners"]).find(|listener| listener["protocol"] == protocol);
                let port = listener.and_then(|listener| listener["port"].as_u64()?.try_into().ok());
                source.at_port(port.unwrap_or(AMQP_PORTS[usize::from(source.is_secure)]))
            }
        };
        ensure!(amqp.path.is_empty(), "every vhost is moved, so --from-amqp must name none");
        let id = from.get(&["global-parameters"])?;
        let id = items(&id).find(|parameter| parameter["name"] == "internal_cluster_id").map(|id| &id["value"]);
        let origin = text(id.unwrap_or(&overview["cluster_name"]));
        Ok(Self { from, to: to.into(), origin, to_user, peer: amqp.peer(ca, Duration::from_secs(60))? })
    }

    pub async fn connect(&self, vhost: &str) -> Result<Connection> {
        Connection::open(&Peer { vhost: vhost.into(), ..self.peer.clone() }, "leveret migrate").await
    }
}
