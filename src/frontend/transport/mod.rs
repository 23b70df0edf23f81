//! What lies under every protocol: accepting connections, the PROXY header, TLS and WebSocket.

mod proxy;
mod slots;
mod socket;
mod tls;
mod websocket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use ipnet::IpNet;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::broker::Origin;
use crate::settings::Settings;
use slots::{Slot, Slots};
pub use socket::Socket;
use socket::Stream;

/// Whether an HTTP request has passed a reverse proxy.
pub fn is_forwarded(headers: &hyper::HeaderMap) -> bool {
    ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name))
}

/// An address that is taken, but refuses connections until the node can serve them.
pub struct Port {
    socket: TcpSocket,
    failure: String,
}

impl Port {
    pub fn bind(protocol: &str, address: SocketAddr) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Accepted sockets inherit these.
            socket.set_nodelay(true)?;
            socket.set_keepalive(true)?;
            socket.bind(address).map(|()| socket)
        };
        let failure = format!("cannot listen for {protocol} on {address}");
        Ok(Self { socket: bind().context(failure.clone())?, failure })
    }

    pub fn listen(self) -> anyhow::Result<TcpListener> {
        self.socket.listen(4096).context(self.failure)
    }
}

/// What all of a node's listeners share.
pub struct Transport {
    balancers: Vec<IpNet>,
    patience: Duration,
    tls: Option<Arc<tls::Acceptor>>,
}

/// A connection on which the client's own protocol comes next.
pub struct Arrival {
    pub socket: Socket,
    pub origin: Origin,
    /// It comes from a listed balancer without a PROXY header, so nobody knows who is behind it.
    pub unannounced: bool,
}

impl Arrival {
    /// For the protocols that cannot tell an unannounced client why it is refused.
    pub fn if_announced(self) -> Option<(Socket, Origin)> {
        if self.unannounced {
            super::handshake::log_refusal(self.origin.peer, "a balancer in proxy_from sent no PROXY header");
        }
        (!self.unannounced).then_some((self.socket, self.origin))
    }
}

/// The plain and the TLS port of one protocol, as far as the settings ask for them.
pub struct Ports {
    transport: Arc<Transport>,
    ports: Vec<(Port, bool)>,
    /// When all slots are taken, a client that has not logged in makes room for the next.
    evicts: bool,
}

impl Transport {
    pub fn new(settings: &Settings) -> anyhow::Result<Arc<Self>> {
        let patience = Duration::from_secs(settings.handshake_timeout_seconds.into());
        Ok(Arc::new(Self { balancers: settings.proxy_from.clone(), patience, tls: tls::Acceptor::start(settings)? }))
    }

    /// Takes the names that [`Settings::listeners`] gives the two ports.
    pub fn bind(self: &Arc<Self>, settings: &Settings, [plain, secure]: [&str; 2]) -> anyhow::Result<Ports> {
        let wanted = settings.listeners().filter(|(name, _)| [plain, secure].contains(name));
        let bind = |(name, port): (&str, u16)| {
            Ok((Port::bind(&name.to_uppercase(), SocketAddr::new(settings.bind, port))?, name == secure))
        };
        let ports = wanted.map(bind).collect::<anyhow::Result<_>>()?;
        // HTTP serves clients that never log in, and they must not keep the probes out.
        Ok(Ports { transport: self.clone(), ports, evicts: plain == "http" })
    }

    async fn greet(&self, mut stream: TcpStream, slot: Slot, secure: bool) -> io::Result<Arrival> {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let (peer, local) = (canonical(stream.peer_addr()?), canonical(stream.local_addr()?));
        let (mut origin, mut unannounced) =
            (Origin { peer, local, is_local: peer.ip().is_loopback(), tls: None, vouched: None }, false);
        if self.balancers.iter().any(|network| network.contains(&peer.ip())) {
            let header = proxy::read(&mut stream).await?;
            // A client on the loopback of a balancer elsewhere is not on this machine.
            origin.is_local &= header.flatten().is_some_and(|(client, _)| canonical(client).ip().is_loopback());
            (origin.peer, origin.local) = header.flatten().map_or((peer, local), |(a, b)| (canonical(a), canonical(b)));
            unannounced = header.is_none();
        }
        let stream = match self.tls.as_ref().filter(|_| secure) {
            None => Stream::Plain(stream),
            Some(acceptor) => {
                let (stream, facts) = acceptor.accept(stream).await?;
                origin.tls = Some(facts.into());
                Stream::Secure(stream)
            }
        };
        Ok(Arrival { socket: Socket { stream, slot: Some(slot) }, origin, unannounced })
    }
}

impl Ports {
    /// Listens at once, and accepts for as long as the future runs. Without a free slot, connections wait in the
    /// kernel's backlog.
    pub fn serve<C, F>(self, slots: Arc<Semaphore>, converse: C) -> anyhow::Result<impl Future<Output = ()> + use<C, F>>
    where
        C: Fn(Arrival) -> F + Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let (mut listeners, slots) = (Vec::new(), Slots::new(slots, self.evicts));
        for (port, secure) in self.ports {
            listeners.push(accept(port.listen()?, secure, self.transport.clone(), slots.clone(), converse.clone()));
        }
        Ok(async move {
            futures_util::future::join_all(listeners).await;
            std::future::pending().await
        })
    }
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    secure: bool,
    transport: Arc<Transport>,
    slots: Arc<Slots>,
    converse: impl Fn(Arrival) -> F + Clone + Send + 'static,
) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (slot, transport, converse) = (slots.take().await, transport.clone(), converse.clone());
        tokio::spawn(async move {
            let eviction = slot.eviction();
            let greeted = tokio::select! {
                biased;
                greeted = tokio::time::timeout(transport.patience, transport.greet(stream, slot, secure)) => greeted,
                () = eviction => return,
            };
            match greeted {
                // A task of its own, so that a connection does not carry this one's state for the rest of its life.
                Ok(Ok(arrival)) => _ = tokio::spawn(converse(arrival)),
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!(%peer, "refused a connection: {:?}", error.to_string());
                }
                // Balancers' health checks connect and hang up all day.
                Ok(Err(_)) => {}
                Err(_) => tracing::warn!(%peer, "closing a connection that did not begin in {:?}", transport.patience),
            }
        });
    }
}
