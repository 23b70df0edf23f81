//! What MQTT needs beyond a connection: a session that belongs to a client id, and retained messages.
//!
//! A session has one queue, whose bindings are its subscriptions. The rest of it is a record on the
//! [shelf](crate::shard::shelf), which also says who holds the client id.

mod retained;
mod subscriptions;
mod sweep;
mod tenure;

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use retained::RetainedPage;
pub use subscriptions::{Source, Subscription};
pub(super) use tenure::{Holders, Tenure};

use super::{Broker, Client, Credentials, Origin, Principal};
use crate::auth::{ClientName, Right};
use crate::error::{Result, refusal};
use crate::ids::{Name, QueueId};
use crate::message::mqtt;
use crate::queue::MessageId;
use crate::shard::protocol::{Answer, Call};
use crate::shard::shelf::{ShelfCall, Shelved};
use crate::topology::DEFAULT_VHOST;

/// A session with this expiry never ends.
const FOR_EVER: u32 = u32::MAX;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Will {
    pub topic: Name,
    pub qos: u8,
    pub retain: bool,
    /// As [`mqtt::encode`] gives them.
    pub properties: Bytes,
    pub payload: Bytes,
    pub delay_seconds: u32,
}

/// The QoS 2 exchanges that a connection has left unfinished.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exchanges {
    /// The packet ids of messages that the client has published, and not released.
    pub received: Vec<u16>,
    /// Those of messages that the client has received, and not completed.
    pub released: Vec<u16>,
    /// Messages in the session's queue that the client has had.
    pub delivered: Vec<Range<MessageId>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DeviceSession {
    /// How long it outlives its connection.
    pub expiry_seconds: u32,
    pub will: Option<Box<Will>>,
    pub exchanges: Exchanges,
    /// Whose will it is, and whether a token has allowed it. A stored user's rights count when it is published.
    testator: (Name, bool),
    /// The subscriptions that are not bindings of its own queue.
    elsewhere: Vec<Subscription>,
    /// The queue that it had when its last connection ended.
    queue: Option<QueueId>,
}

/// A session that was there already.
pub struct Resumed {
    pub subscriptions: Vec<Subscription>,
    pub exchanges: Exchanges,
    pub has_queue: bool,
}

/// As in RabbitMQ, so that its permissions and policies apply.
fn queue_name(client_id: &str) -> Name {
    format!("mqtt-subscription-{client_id}qos1").into()
}

impl Broker {
    /// Logs in a client whose protocol has no vhosts. As in RabbitMQ, it may put one and a colon before its name.
    pub async fn log_in_device<'a>(
        &self,
        protocol: &str,
        (name, password): (Option<&'a str>, Option<&[u8]>),
        origin: &Origin,
    ) -> Option<(Principal, &'a str)> {
        let (vhost, user) = name.map(|name| name.rsplit_once(':').unwrap_or((DEFAULT_VHOST, name))).unzip();
        let certified = origin.tls.as_ref().and_then(|tls| tls.user.as_deref());
        let credentials = match (user, password) {
            (None | Some(""), None) if certified.is_some() => Credentials::Certificate,
            (None, None) => Credentials::Anonymous,
            (None, Some(token)) => Credentials::Token(token),
            (Some(user), password) => Credentials::Password(user, password.unwrap_or_default()),
        };
        Some((self.log_in(protocol, credentials, origin).await?, vhost.unwrap_or(DEFAULT_VHOST)))
    }

    /// Sends at once, whenever the answer is awaited. That is `None` for a swap that was made.
    pub(super) fn use_shelf(&self, call: ShelfCall) -> impl Future<Output = Result<Option<Box<Shelved>>>> + use<> {
        let answer = self.link(self.topology.current().shelf_shard()).call(Call::Shelf(call.into()));
        async {
            match answer.await {
                Answer::Done => Ok(None),
                Answer::Shelved(found) => Ok(Some(found)),
                _ => {
                    Err(refusal!(InternalError, "the shard with MQTT's sessions and retained messages does not answer"))
                }
            }
        }
    }
}

impl Client {
    /// Takes a client id over, from a connection on any node, and resumes its session unless it is to start `clean`.
    /// Once this has succeeded, the client must be [closed](Self::close).
    pub async fn claim(
        &mut self,
        client_id: Name,
        clean: bool,
        expiry_seconds: u32,
        will: Option<Box<Will>>,
    ) -> Result<Option<Resumed>> {
        let (broker, shared) = (self.broker().clone(), &mut self.shared);
        shared.principal.client = Some(ClientName::new(client_id.clone()));
        let (topology, principal) = (broker.topology.current(), &shared.principal);
        let vhost = topology.vhost(&shared.vhost)?;
        // Nobody may end or read a session that has a queue which is closed to them. A share ends with its last member.
        let check = |queue: Name| {
            let mut rights = [Right::Configure, Right::Read].into_iter().filter(|_| vhost.queues.contains_key(&queue));
            rights.try_for_each(|right| principal.check_queue(vhost, right, &queue))
        };
        let check_shares = |earlier: &DeviceSession| {
            let shares = earlier.elsewhere.iter().filter(|each| matches!(Source::of(&each.filter), Source::Shared(_)));
            shares.map(|share| Source::queue(&share.filter, "")).try_for_each(check)
        };
        check(queue_name(&client_id))?;
        if let Some(will) = will.as_ref().filter(|_| principal.token.is_some()) {
            let exchange = if will.topic.starts_with(crate::address::PREFIX) { "" } else { mqtt::EXCHANGE };
            principal.check_exchange(vhost, Right::Write, exchange)?;
            principal.check_topic(
                vhost,
                Right::Write,
                &vhost.exchange(exchange)?.def,
                &mqtt::routing_key(&will.topic),
            )?;
        }
        let testator = (principal.name.clone(), principal.token.is_some());
        let new = DeviceSession { expiry_seconds, will, testator, ..DeviceSession::default() };
        let mut tenure = Tenure::new(broker, &vhost.def, client_id, Some(shared.outbox.mailbox.clone()));
        shared.has_claims = true;
        let resumed = tenure.begin(new, clean, &check_shares).await;
        match resumed {
            Ok(_) => shared.tenure = Some(tenure),
            Err(_) => _ = tokio::spawn(tenure.release()),
        }
        resumed
    }

    /// What is changed here is stored when the client closes.
    pub fn device_session(&mut self) -> &mut DeviceSession {
        &mut self.shared.tenure.as_mut().expect("the client has claimed its id").record.session
    }
}
