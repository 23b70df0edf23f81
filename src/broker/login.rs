//! Logins, and the admission of a connection to a vhost.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::clients::{Contact, Usage};
use super::{Broker, Client, Principal};
use crate::auth::{GUEST, Permission, Role, User, audit};
use crate::error::{Result, refusal, refuse};
use crate::ids::Name;
use crate::topology::Command;

/// Where a client is. Behind a listed balancer, these are the addresses of its PROXY header.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// The client is certainly on this machine.
    pub is_local: bool,
    pub tls: Option<Box<Tls>>,
    /// The client is a part of this process, which knows whom it acts for.
    #[serde(skip)]
    pub vouched: Option<Box<Principal>>,
}

impl Origin {
    pub fn admits(&self, user: &str) -> bool {
        self.is_local || user != GUEST
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tls {
    pub version: String,
    pub cipher: String,
    /// Of the client's certificate, which has been verified.
    pub subject: Option<String>,
    pub issuer: Option<String>,
    pub user: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// With a token for a password, the name does not count.
    Password(&'a str, &'a [u8]),
    Token(&'a [u8]),
    Certificate,
    Anonymous,
}

impl<'a> Credentials<'a> {
    /// Reads the response to a standard SASL mechanism.
    pub fn of_sasl(mechanism: &str, response: &'a [u8]) -> Option<Self> {
        match (mechanism, &response.splitn(3, |byte| *byte == 0).collect::<Vec<_>>()[..]) {
            ("PLAIN", [_, user, password]) => Some(Self::Password(str::from_utf8(user).ok()?, password)),
            ("ANONYMOUS", _) => Some(Self::Anonymous),
            ("EXTERNAL", _) => Some(Self::Certificate),
            _ => None,
        }
    }
}

impl Broker {
    /// A client learns only that it was refused. The audit line says why.
    pub async fn log_in(&self, protocol: &str, credentials: Credentials<'_>, origin: &Origin) -> Option<Principal> {
        let (principal, peer) = (self.authenticate(credentials, origin).await, origin.peer);
        principal.map_err(|(user, reason)| audit!("login refused", protocol, %peer, user, reason)).ok()
    }

    /// An error has the user's name, where that cannot be a secret, and the reason.
    async fn authenticate(&self, credentials: Credentials<'_>, origin: &Origin) -> Result<Principal, (String, String)> {
        if let Some(principal) = &origin.vouched {
            return Ok(Principal::clone(principal));
        }
        if let (Some(keys), Credentials::Password(_, secret) | Credentials::Token(secret)) = (&self.tokens, credentials)
            && let Some(token) = keys.verify(secret).await
        {
            let token = token.map_err(|why| (String::new(), why))?;
            return Ok(Principal::new(token.user.clone(), Some(token)));
        }
        let certified = origin.tls.as_ref().and_then(|tls| tls.user.as_deref());
        let (name, password) = match (credentials, certified) {
            (Credentials::Password(name, password), _) => (name, Some(password)),
            (Credentials::Anonymous, _) => (GUEST, Some(GUEST.as_bytes())),
            (Credentials::Certificate, Some(name)) => (name, None),
            (Credentials::Certificate, None) => return Err((String::new(), "no certificate names a user".into())),
            (Credentials::Token(_), _) => return Err((String::new(), "not a token that this node takes".into())),
        };
        // A longer name is no user's, and may be a token in the wrong field.
        let refused = |why: &str| (if name.len() > 255 { String::new() } else { name.into() }, why.into());
        if !origin.admits(name) {
            return Err(refused("this user can only connect via localhost"));
        }
        // RabbitMQ refuses it too, so its users for certificates often have the hash of one.
        if password.is_some_and(<[u8]>::is_empty) {
            return Err(refused("a blank password never logs in"));
        }
        let user = self.topology.current().users.get(name).cloned().ok_or_else(|| refused("invalid credentials"))?;
        let is_right = match (password, &user.password) {
            (Some(given), Some(stored)) => self.passwords.verify(&user.name, stored, given, origin.peer.ip()).await,
            (given, _) => given.is_none(),
        };
        is_right.then(|| Principal::new(user.name.clone(), None)).ok_or_else(|| refused("invalid credentials"))
    }

    /// Admits a connection, if its user may enter the vhost and no limit is reached.
    pub async fn connect(self: &Arc<Self>, principal: Principal, vhost: &str, contact: Contact) -> Result<Client> {
        let (user, protocol, peer) = (principal.name.clone(), contact.protocol.clone(), contact.origin.peer);
        let elsewhere = match self.connection_limits(&principal, vhost) {
            [None, None] => Usage::default(),
            _ => self.usage_elsewhere(&user, vhost).await,
        };
        let refused = |reason: &str| audit!("login refused", protocol = &*protocol, %peer, user = &*user, reason);
        self.admit(principal, vhost, Some((contact, elsewhere))).inspect_err(|error| refused(&error.text))
    }

    fn connection_limits(&self, principal: &Principal, vhost: &str) -> [Option<u64>; 2] {
        let topology = self.topology.current();
        let of_user = topology.users.get(&principal.name).and_then(|user| user.limits.connections);
        [of_user, topology.vhosts.get(vhost).and_then(|vhost| vhost.def.limits.connections)]
    }

    /// Without a contact it is no connection, and no limit counts it.
    pub(super) fn admit(
        self: &Arc<Self>,
        principal: Principal,
        vhost: &str,
        connection: Option<(Contact, Usage)>,
    ) -> Result<Client> {
        // Held throughout, so that whoever closes clients for one of these reasons also finds this one.
        let mut clients = self.clients.lock();
        let (topology, user) = (self.topology.current(), &principal.name);
        let vhost = topology.vhost(vhost)?;
        let (name, refusal) =
            (&vhost.def.name, format!("access to vhost '{}' refused for user '{user}'", vhost.def.name));
        if !principal.may_enter(vhost) {
            refuse!(NotAllowed, "{refusal}");
        }
        if self.is_stopping() {
            return Err(super::shutting_down());
        }
        if let Some((_, elsewhere)) = &connection {
            let (usage, max) = (clients.usage(user, name) + *elsewhere, self.settings.max_connections);
            match self.connection_limits(&principal, name) {
                _ if clients.connections() >= max as usize => {
                    refuse!(NotAllowed, "connection refused: node connection limit ({max}) is reached")
                }
                [_, Some(limit)] if usage.vhost_connections >= limit => {
                    refuse!(NotAllowed, "{refusal}: connection limit ({limit}) is reached")
                }
                [Some(limit), _] if usage.user_connections >= limit => {
                    refuse!(
                        NotAllowed,
                        "connection refused for user '{user}': user connection limit ({limit}) is reached"
                    )
                }
                _ => {}
            }
        }
        let contact = connection.map(|(contact, _)| contact);
        let entry = clients.add(self.incarnation(), &principal, name.clone(), contact, self.uptime_millis());
        Ok(Client::new(self.clone(), principal, entry))
    }

    /// Checks the secret with which an open connection wants to go on. It must be the same user's.
    pub(super) async fn renew_login(&self, old: &Principal, secret: &[u8], contact: &Contact) -> Result<Principal> {
        let new = self.log_in(&contact.protocol, Credentials::Password(&old.name, secret), &contact.origin).await;
        let new = new.filter(|new| new.name == old.name && new.token.is_some() == old.token.is_some());
        new.ok_or_else(|| refusal!(NotAllowed, "New secret was refused by one of the backends"))
    }

    /// Makes the administrator of the settings one, with that password. A new one may use every vhost.
    pub async fn ensure_administrator(&self) -> Result<()> {
        let Some(password) = &self.settings.admin_password else { return Ok(()) };
        let (topology, name) = (self.topology.current(), Name::from(&*self.settings.admin_user));
        let known = topology.users.get(&name);
        let hash = self.passwords.hash(&name, password.as_bytes(), known.and_then(|user| user.password.as_ref())).await;
        let mut user = User::administrator(&name, hash);
        if let Some(known) = known.filter(|known| Role::Administrator.is_granted_by(&known.tags)) {
            user.tags.clone_from(&known.tags);
        }
        let vhosts = topology.vhosts.keys().filter(|_| known.is_none());
        let permissions =
            vhosts.map(|vhost| Command::PutPermission(Permission::full(vhost.clone(), name.clone()).into()));
        let command = Command::all([Command::PutUser(user)].into_iter().chain(permissions));
        if !topology.after(command.clone())?.1.is_empty() {
            self.topology.propose(&command).await?;
            audit!("administrator set from the settings", user = &*name);
        }
        Ok(())
    }
}
