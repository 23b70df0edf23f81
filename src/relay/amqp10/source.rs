//! Receives from one address.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::{CreditMode, ReceiverAttachError, RecvError};
use fe2o3_amqp_types::messaging::message::__private::Serializable;
use fe2o3_amqp_types::messaging::{self, Body};
use futures_util::FutureExt;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::lazy::LazyValue;

use super::{Session, Whole, of_session, refusal, unique};
use crate::message::amqp10::{Sections, subject};
use crate::message::{ChunkBuilder, Message};
use crate::relay::{
    Arrival, Break, Kind, Numbers, Peer, SETTLE_PATIENCE, Settlement, Source, Subscription, in_time, too_large,
};

const SELECTOR: &str = "apache.org:selector-filter:string";

pub struct Receiver {
    session: Session,
    link: fe2o3_amqp::Receiver,
    subscription: Subscription,
    unsettled: BTreeMap<u64, DeliveryInfo>,
    received: u64,
    credit: usize,
    /// The library buffers whatever the credit allows, so credit is given for messages of this size.
    expected_bytes: usize,
    is_cancelled: bool,
}

impl Receiver {
    pub async fn open(peer: &Peer, name: &str, subscription: &Subscription) -> Result<Self> {
        let mut session = Session::open(peer, name).await?;
        let mut source = messaging::Source::builder().address(&*subscription.queue);
        if let Some(selector) = &subscription.selector {
            let filter = Described { descriptor: Descriptor::Name(SELECTOR.into()), value: selector.clone().into() };
            source = source.add_to_filter("jms-selector", filter);
        }
        let builder = fe2o3_amqp::Receiver::builder().name(unique(name)).source(source.build());
        let attached =
            in_time(peer.patience, builder.credit_mode(CreditMode::Manual).attach(&mut session.handle)).await?;
        let link = attached.map_err(|error| match error {
            ReceiverAttachError::SessionStopped(reason) => of_session(&reason),
            ReceiverAttachError::RemoteClosedWithError(error) => refusal(&error, Kind::Configuration),
            ReceiverAttachError::IncomingSourceIsNone => Kind::Configuration.fault("there is no such address").into(),
            ReceiverAttachError::DesiredFilterNotSupported(_) => {
                Kind::Configuration.fault("the broker does not apply the selector to this address").into()
            }
            other => anyhow!("{other}"),
        })?;
        Ok(Self {
            session,
            link,
            subscription: subscription.clone(),
            unsettled: BTreeMap::new(),
            received: 0,
            credit: 0,
            expected_bytes: subscription.buffer_bytes / 8,
            is_cancelled: false,
        })
    }

    async fn grant(&mut self) -> Result<()> {
        let fitting = self.subscription.buffer_bytes / self.expected_bytes.max(1);
        let wanted = fitting.clamp(1, self.subscription.prefetch.into()).saturating_sub(self.unsettled.len());
        if wanted > self.credit * 2 {
            self.link.set_credit(wanted as u32).await?;
            self.credit = wanted;
        }
        Ok(())
    }

    fn store(&self, message: Whole, chunk: &mut ChunkBuilder) -> Result<Option<Break>> {
        let (encoded, mut properties) = (serde_amqp::to_vec(&Serializable(message))?, Vec::new());
        let stored = Sections::parse(&encoded)?.store(&mut properties)?;
        let (properties, body, limit) = (stored.properties, &*stored.body, self.subscription.max_message_bytes);
        if body.len() > limit {
            return Ok(Some(too_large(body.len(), limit)));
        }
        chunk.push(&Message { exchange: b"", routing_key: subject(properties).unwrap_or_default(), properties, body });
        Ok(None)
    }
}

impl Source for Receiver {
    async fn receive(&mut self) -> Result<Arrival> {
        if self.is_cancelled {
            // What is still on its way is sent again, once the link has closed.
            return Ok(Arrival { then: Some(Break::End), ..Arrival::default() });
        }
        self.grant().await?;
        let mut next = Some(self.link.recv::<Body<LazyValue>>().await);
        let (mut arrival, mut largest) = (Arrival::default(), 0);
        while let Some(delivery) = next {
            let (delivery, message) = match delivery {
                Ok(delivery) => {
                    let (delivery, message) = delivery.into_parts();
                    (delivery, Ok(message))
                }
                Err(RecvError::MessageDecode(error)) => (error.info, Err(error.source.into())),
                Err(error) => return Err(anyhow!("{error}")),
            };
            self.unsettled.insert(self.received, delivery);
            (self.received, self.credit) = (self.received + 1, self.credit.saturating_sub(1));
            let before = arrival.messages.size();
            let stored = message.and_then(|message| self.store(message, &mut arrival.messages));
            arrival.then = stored.unwrap_or_else(|why| Some(Break::Unfit(format!("it is malformed: {why}"))));
            largest = largest.max(arrival.messages.size() - before);
            next = arrival.has_room().then(|| self.link.recv().now_or_never()).flatten();
        }
        if arrival.then.is_none() {
            self.expected_bytes = largest.max(self.expected_bytes / 4);
        }
        Ok(arrival)
    }

    async fn settle(&mut self, numbers: Numbers, settlement: Settlement) -> Result<()> {
        let deliveries = Vec::from_iter(self.unsettled.extract_if(numbers, |_, _| true).map(|(_, delivery)| delivery));
        Ok(match settlement {
            Settlement::Accept { .. } => self.link.accept_all(deliveries).await,
            Settlement::Reject => self.link.reject_all(deliveries, None).await,
        }?)
    }

    fn cancel(&mut self) {
        self.is_cancelled = true;
    }

    async fn close(self) -> Result<()> {
        let detached = in_time(SETTLE_PATIENCE, self.link.close()).await;
        self.session.close().await;
        Ok(detached??)
    }
}
