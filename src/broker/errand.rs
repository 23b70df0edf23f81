//! Publishing and getting for a caller that has no connection, through a client that lasts for one request.

use std::sync::Arc;

use super::{Broker, Client, Completion, Output, Principal, Session};
use crate::error::{Result, refusal, refuse};
use crate::ids::SessionId;
use crate::message::{Chunk, Message};
use crate::queue::{Delivery, Outcome};

const SESSION: SessionId = 1;
/// A get ends early once it has this much.
const MAX_GOTTEN_BYTES: u64 = 64 << 20;

struct Errand(Client);

impl Errand {
    fn session(&mut self) -> Session<'_> {
        self.0.session(SESSION)
    }

    async fn next(&mut self) -> Output {
        loop {
            self.0.flush();
            if let Some(output) = self.0.next_output() {
                return output;
            }
            for event in std::future::poll_fn(|context| self.0.poll_events(context)).await {
                self.0.receive(event);
            }
        }
    }

    /// An operation must end before the next begins, so nothing else cuts the wait short.
    async fn completion(&mut self) -> Result<Completion> {
        loop {
            if let Output::Completed(_, result) = self.next().await {
                return result;
            }
        }
    }

    async fn publish(&mut self, message: Message<'_>) -> Result<bool> {
        if self.session().reach(message.exchange, message.routing_key)? {
            self.completion().await?;
        }
        self.session().select_confirms()?;
        self.session().publish(message, true)?;
        let mut routed = true;
        loop {
            match self.next().await {
                Output::Return(..) => routed = false,
                Output::Confirm { stored: true, .. } => return Ok(routed),
                Output::Confirm { .. } if self.0.shared.outbox.met_outage => {
                    refuse!(InternalError, "a queue cannot be reached, so the message may or may not be stored")
                }
                Output::Confirm { .. } => refuse!(PreconditionFailed, "Unable to publish message. Check queue limits."),
                _ => {}
            }
        }
    }

    async fn get(&mut self, queue: &str, count: u64, outcome: Outcome) -> Result<Vec<Delivery>> {
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        while (deliveries.len() as u64) < count && bytes < MAX_GOTTEN_BYTES {
            self.session().get(queue, false)?;
            let Completion::Got(Some((_, mut delivery))) = self.completion().await? else { break };
            // A small message costs the answer far more than its size.
            bytes += u64::from(delivery.chunk.stored_bytes(delivery.indexes.clone())) + 1024;
            delivery.trim();
            deliveries.push(delivery);
        }
        self.session().settle(0, true, outcome)?;
        Ok(deliveries)
    }

    async fn finish<T>(mut self, result: Result<T>) -> Result<T> {
        self.session().close();
        let closed = self.completion().await;
        result.and_then(|value| closed.map(|_| value))
    }
}

/// In a task of its own, since a caller that goes away must not leave messages held.
async fn detached<T: Send + 'static>(errand: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(errand).await.map_err(|_| refusal!(InternalError, "the node is stopping"))?
}

impl Broker {
    /// Publishes the one message of a chunk, and returns whether it was routed once it is confirmed.
    pub async fn publish(self: &Arc<Self>, principal: Principal, vhost: &str, message: Chunk) -> Result<bool> {
        self.check_publishing()?;
        let mut errand = Errand(self.admit(principal, vhost, None)?);
        detached(async move {
            let routed = errand.publish(message.all().next().expect("the caller put one in")).await;
            errand.finish(routed).await
        })
        .await
    }

    /// Takes up to `count` messages, and settles them all in the same way.
    pub async fn get(
        self: &Arc<Self>,
        principal: Principal,
        (vhost, queue): (&str, &str),
        count: u64,
        outcome: Outcome,
    ) -> Result<Vec<Delivery>> {
        let (mut errand, queue) = (Errand(self.admit(principal, vhost, None)?), queue.to_owned());
        detached(async move {
            let deliveries = errand.get(&queue, count, outcome).await;
            errand.finish(deliveries).await
        })
        .await
    }
}
