//! Another broker: where it is, and how to get in.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use super::{Fault, Kind, in_time};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

#[derive(Clone)]
pub struct Address {
    /// Without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

impl Address {
    pub(super) async fn dial(&self) -> Result<TcpStream> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

#[derive(Clone)]
pub enum Login {
    Plain(String, String),
    AmqPlain(String, String),
    External,
    Anonymous,
}

#[derive(Clone)]
pub struct Security {
    pub config: Arc<ClientConfig>,
    /// What the certificate must name, if not the host.
    pub server_name: Option<String>,
}

impl Security {
    pub(super) fn connector<'a>(&'a self, address: &'a Address) -> (TlsConnector, &'a str) {
        (self.config.clone().into(), self.server_name.as_ref().unwrap_or(&address.host))
    }
}

#[derive(Clone)]
pub struct Peer {
    /// Nodes of one cluster.
    pub addresses: Vec<Address>,
    pub vhost: String,
    pub login: Login,
    pub security: Option<Security>,
    /// For the handshakes, and for each answer.
    pub patience: Duration,
    /// 0 leaves it to the broker.
    pub heartbeat_seconds: u16,
}

impl Peer {
    /// Tries each address in turn, from a random one. A refusal ends the attempt, since every node would repeat it.
    pub(super) async fn reach<'a, T, F>(&'a self, open: impl Fn(&'a Address) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (count, mut faults) = (self.addresses.len(), Vec::new());
        let first = rand::random_range(0..count.max(1));
        for address in self.addresses.iter().cycle().skip(first).take(count) {
            let outcome = in_time(self.patience, open(address)).await.flatten();
            match outcome.with_context(|| format!("cannot connect to {address}")).map_err(|error| Fault::of(&error)) {
                Ok(opened) => return Ok(opened),
                Err(fault) if matches!(fault.kind, Kind::Connection | Kind::Certificate) => faults.push(fault),
                Err(refusal) => return Err(refusal.into()),
            }
        }
        // In one order, so that a repeat of the same failure reads the same.
        faults.sort_by(|a, b| a.text.cmp(&b.text));
        let untrusted = faults.iter().filter(|fault| fault.kind == Kind::Certificate).count();
        Err(Fault {
            kind: if untrusted > 0 { Kind::Certificate } else { Kind::Connection },
            is_permanent: untrusted == count,
            text: Vec::from_iter(faults.into_iter().map(|fault| fault.text)).join("; "),
        }
        .into())
    }
}
