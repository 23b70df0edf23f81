//! Sends to one address.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use fe2o3_amqp::link::SenderAttachError;
use fe2o3_amqp_types::messaging::message::__private::Deserializable;
use tokio::sync::Mutex;

use super::{Session, Whole, of_session, refusal, unique};
use crate::message::Message;
use crate::message::amqp10::{Handling, encode};
use crate::relay::{Kind, Peer, Shipment, Target, in_time};

const BATCH_BYTES: usize = 2 << 20;

pub struct Sender {
    session: Session,
    link: Arc<Mutex<fe2o3_amqp::Sender>>,
    batch: Vec<Whole>,
    bytes: usize,
}

impl Sender {
    pub async fn open(peer: &Peer, name: &str, address: &str) -> Result<Self> {
        let mut session = Session::open(peer, name).await?;
        let attach = fe2o3_amqp::Sender::attach(&mut session.handle, unique(name), address);
        let link = in_time(peer.patience, attach).await?.map_err(|error| match error {
            SenderAttachError::SessionStopped(reason) => of_session(&reason),
            SenderAttachError::RemoteClosedWithError(error) => refusal(&error, Kind::Configuration),
            SenderAttachError::IncomingTargetIsNone => Kind::Configuration.fault("there is no such address").into(),
            other => anyhow!("{other}"),
        })?;
        Ok(Self { session, link: Arc::new(link.into()), batch: Vec::new(), bytes: 0 })
    }
}

impl Target for Sender {
    fn pack(&mut self, message: Message<'_>) -> Result<(), String> {
        let mut encoded = Vec::new();
        let rest = encode(&mut encoded, &message, Handling { first_acquirer: true, ..Handling::default() });
        rest.iter().for_each(|part| encoded.extend_from_slice(part));
        let Deserializable(whole) =
            serde_amqp::from_slice(&encoded).map_err(|why| format!("it is malformed: {why}"))?;
        self.batch.push(whole);
        self.bytes += encoded.len();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    fn ship(&mut self) -> Shipment {
        let (link, batch) = (self.link.clone(), std::mem::take(&mut self.batch));
        self.bytes = 0;
        Box::pin(async move {
            let (mut link, mut outcomes, mut refused) = (link.lock().await, Vec::new(), Vec::new());
            for message in batch {
                outcomes.push(link.send_batchable(message).await?);
            }
            for (place, outcome) in outcomes.into_iter().enumerate() {
                refused.extend((!outcome.await?.is_accepted()).then_some(place));
            }
            Ok(refused)
        })
    }

    async fn failure(&mut self) -> Error {
        anyhow!("{}", self.link.lock().await.on_detach().await)
    }

    async fn close(self) {
        drop(self.link);
        self.session.close().await;
    }
}
