//! A client that sends and receives single frames, in one session on channel 0.

use std::io::{Read, Write};

pub use fe2o3_amqp_types::definitions::{Role, SenderSettleMode};
pub use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
pub use fe2o3_amqp_types::messaging::{
    Accepted, ApplicationProperties, Body, DeliveryState, Header, Message, MessageAnnotations, Modified, Properties,
    Rejected, Released, Source, Target, TargetArchetype,
};
pub use fe2o3_amqp_types::performatives::*;
pub use fe2o3_amqp_types::primitives::{Binary, Symbol, Value};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use leveret::frontend::amqp10::codec::{self, AMQP, Frame, HEADER, SASL, SASL_HEADER};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use serde_amqp::described::Described;
pub use serde_amqp::descriptor::Descriptor;

use crate::support::{AMQP_PORT, AMQPS_PORT, Endpoint, Stream};

pub type AnyMessage = Message<Body<Value>>;

pub const ACCEPTED: DeliveryState = DeliveryState::Accepted(Accepted {});
pub const RELEASED: DeliveryState = DeliveryState::Released(Released {});
pub const REJECTED: DeliveryState = DeliveryState::Rejected(Rejected { error: None });

pub struct Peer {
    socket: Box<dyn Stream>,
    endpoint: Endpoint,
    sent: u32,
    next_delivery: u32,
    received: u32,
    /// What each flow gives the broker.
    pub window: u32,
}

pub struct Delivered {
    pub id: u32,
    pub bytes: Vec<u8>,
}

impl Delivered {
    pub fn message(&self) -> AnyMessage {
        serde_amqp::from_slice::<Deserializable<AnyMessage>>(&self.bytes).unwrap().0
    }

    pub fn text(&self) -> String {
        let Body::Data(sections) = self.message().body else { panic!("no data in {:?}", self.message()) };
        sections.iter().map(|data| str::from_utf8(&data.0).unwrap()).collect()
    }

    pub fn annotation(&self, name: &str) -> Option<Value> {
        self.message().message_annotations?.0.get(&OwnedKey::from(name)).cloned()
    }
}

pub fn data(text: &str) -> AnyMessage {
    let body = Body::Data(vec![fe2o3_amqp_types::messaging::Data(text.as_bytes().to_vec().into())].into());
    Message::builder().body(body).build()
}

pub fn encoded(message: &AnyMessage) -> Vec<u8> {
    serde_amqp::to_vec(&Serializable(message)).unwrap()
}

pub fn described(name: &str, value: impl Into<Value>) -> Value {
    Value::Described(Described { descriptor: Descriptor::Name(name.into()), value: value.into() }.into())
}

fn link(handle: u32, role: Role) -> Attach {
    Attach {
        name: format!("link-{handle}"),
        handle: handle.into(),
        initial_delivery_count: (role == Role::Sender).then_some(0),
        role,
        snd_settle_mode: SenderSettleMode::Mixed,
        rcv_settle_mode: Default::default(),
        source: Some(Box::default()),
        target: Some(Box::new(Target::default().into())),
        unsettled: None,
        incomplete_unsettled: false,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub fn sender(handle: u32, target: impl Into<Target>) -> Attach {
    Attach { target: Some(Box::new(TargetArchetype::Target(target.into()))), ..link(handle, Role::Sender) }
}

pub fn receiver(handle: u32, source: impl Into<Source>) -> Attach {
    Attach { source: Some(Box::new(source.into())), ..link(handle, Role::Receiver) }
}

pub fn transfer(handle: u32, id: u32) -> Transfer {
    Transfer {
        handle: handle.into(),
        delivery_id: Some(id),
        delivery_tag: Some(id.to_be_bytes().to_vec().into()),
        message_format: Some(0),
        settled: None,
        more: false,
        rcv_settle_mode: None,
        state: None,
        resume: false,
        aborted: false,
        batchable: false,
    }
}

/// The condition of an error, without its `amqp:`.
pub fn condition(error: Option<fe2o3_amqp_types::definitions::Error>) -> String {
    let Some(error) = error else { return String::new() };
    serde_amqp::from_slice::<Symbol>(&serde_amqp::to_vec(&error.condition).unwrap()).unwrap().0.replacen("amqp:", "", 1)
}

/// Takes the next frame, which must be of that kind.
macro_rules! next {
    ($peer:expr, $kind:ident) => {
        match $peer.next().0 {
            Performative::$kind(performative) => performative,
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}

pub(super) use next;

impl Peer {
    pub fn dial(endpoint: &Endpoint) -> Self {
        let (socket, endpoint) = (endpoint.socket([AMQP_PORT, AMQPS_PORT]).1, endpoint.clone());
        Self { socket, endpoint, sent: 0, next_delivery: 0, received: 0, window: 100_000 }
    }

    pub fn connect(endpoint: &Endpoint) -> Self {
        Self::connect_with(endpoint, |_| {})
    }

    pub fn connect_with(endpoint: &Endpoint, change: impl FnOnce(&mut Open)) -> Self {
        let mut peer = Self::dial(endpoint);
        assert!(peer.log_in());
        peer.open(change);
        peer.begin();
        peer
    }

    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        self.socket.write_all(bytes).and_then(|()| self.socket.flush()).unwrap();
        self
    }

    pub fn read(&mut self, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        match self.socket.read_exact(&mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("the broker did not answer"),
            read => read.ok().map(|()| bytes),
        }
    }

    pub fn frame(&mut self) -> Option<Vec<u8>> {
        let size = self.read(4)?;
        Some([size.clone(), self.read(Frame::length(&size) - 4)?].concat())
    }

    pub fn send_bytes(&mut self, kind: u8, body: &[u8]) -> &mut Self {
        self.write(&[&(body.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, 0], body].concat())
    }

    pub fn send(&mut self, performative: impl Serialize) -> &mut Self {
        self.send_bytes(AMQP, &serde_amqp::to_vec(&performative).unwrap())
    }

    fn sasl<T: DeserializeOwned>(&mut self) -> T {
        serde_amqp::from_slice(&self.frame().unwrap()[8..]).unwrap()
    }

    pub fn log_in(&mut self) -> bool {
        self.log_in_with("PLAIN", format!("\0{}\0{}", self.endpoint.user, self.endpoint.password).as_bytes())
    }

    pub fn log_in_with(&mut self, mechanism: &str, response: &[u8]) -> bool {
        assert_eq!(self.write(SASL_HEADER).read(8).unwrap(), SASL_HEADER);
        self.sasl::<SaslMechanisms>();
        let init =
            SaslInit { mechanism: mechanism.into(), initial_response: Some(response.to_vec().into()), hostname: None };
        self.send_bytes(SASL, &serde_amqp::to_vec(&init).unwrap()).sasl::<SaslOutcome>().code == SaslCode::Ok
    }

    pub fn open(&mut self, change: impl FnOnce(&mut Open)) -> Open {
        let mut open = Open {
            container_id: "peer".into(),
            hostname: Some(format!("vhost:{}", self.endpoint.vhost)),
            max_frame_size: Default::default(),
            channel_max: Default::default(),
            idle_time_out: None,
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        change(&mut open);
        assert_eq!(self.write(HEADER).send(open).read(8).unwrap(), HEADER);
        next!(self, Open)
    }

    pub fn begin(&mut self) {
        (self.sent, self.next_delivery, self.received) = (0, 0, 0);
        self.send(Begin {
            remote_channel: None,
            next_outgoing_id: 0,
            incoming_window: self.window,
            outgoing_window: u32::MAX,
            handle_max: Default::default(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        });
        next!(self, Begin);
    }

    /// The next frame that is no heartbeat, with its payload.
    pub fn next(&mut self) -> (Performative, Vec<u8>) {
        let bytes =
            std::iter::repeat_with(|| self.frame().expect("the broker hung up")).find(|frame| frame.len() > 8).unwrap();
        let frame = Frame::split(&mut &bytes[..], usize::MAX).unwrap().unwrap();
        self.received += u32::from(frame.performative.descriptor() == Some(codec::TRANSFER));
        (serde_amqp::from_slice(&bytes[8..bytes.len() - frame.payload.len()]).unwrap(), frame.payload.into())
    }

    /// Returns the broker's answer, after any credit that it gives.
    pub fn attach(&mut self, attach: Attach) -> Attach {
        let answer = next!(self.send(attach), Attach);
        if answer.role == Role::Receiver {
            next!(self, Flow);
        } else {
            assert!(answer.source.is_some(), "{:?}", self.next());
        }
        answer
    }

    /// The condition with which the link is refused.
    pub fn refusal(&mut self, attach: Attach) -> String {
        let answer = next!(self.send(attach), Attach);
        assert!(if answer.role == Role::Receiver { answer.target.is_none() } else { answer.source.is_none() });
        self.link_error()
    }

    pub fn link_error(&mut self) -> String {
        let Detach { handle, error, .. } = next!(self, Detach);
        self.send(Detach { handle, closed: true, error: None });
        condition(error)
    }

    pub fn connection_error(&mut self) -> String {
        let error = next!(self, Close).error;
        assert_eq!(self.frame(), None);
        condition(error)
    }

    pub fn detach(&mut self, handle: u32) {
        assert_eq!(next!(self.send(Detach { handle: handle.into(), closed: true, error: None }), Detach).error, None);
    }

    pub fn session_flow(&self) -> Flow {
        Flow {
            next_incoming_id: Some(self.received),
            incoming_window: self.window,
            next_outgoing_id: self.sent,
            outgoing_window: u32::MAX,
            handle: None,
            delivery_count: None,
            link_credit: None,
            available: None,
            drain: false,
            echo: false,
            properties: None,
        }
    }

    pub fn flow(&self, handle: u32, count: u32, credit: u32) -> Flow {
        Flow {
            handle: Some(handle.into()),
            delivery_count: Some(count),
            link_credit: Some(credit),
            ..self.session_flow()
        }
    }

    pub fn credit(&mut self, handle: u32, count: u32, credit: u32) -> &mut Self {
        self.send(self.flow(handle, count, credit))
    }

    /// Whatever is there for the link, up to the credit, and the broker's count after it.
    pub fn drain(&mut self, handle: u32, count: u32, credit: u32) -> Vec<Delivered> {
        self.send(Flow { drain: true, ..self.flow(handle, count, credit) });
        let mut all = Vec::new();
        loop {
            match self.next() {
                (Performative::Transfer(transfer), bytes) => {
                    all.push(Delivered { id: transfer.delivery_id.unwrap(), bytes })
                }
                (Performative::Flow(flow), _) => {
                    assert_eq!(
                        (flow.delivery_count, flow.link_credit, flow.drain),
                        (Some(count + credit), Some(0), true)
                    );
                    return all;
                }
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn delivery(&mut self) -> Delivered {
        let mut bytes = Vec::new();
        loop {
            let (Performative::Transfer(transfer), part) = self.next() else { panic!("expected a transfer") };
            bytes.extend(part);
            if !transfer.more {
                return Delivered { id: transfer.delivery_id.unwrap(), bytes };
            }
        }
    }

    pub fn settle(&mut self, first: u32, last: u32, state: DeliveryState) -> &mut Self {
        self.send(Disposition {
            role: Role::Receiver,
            first,
            last: Some(last),
            settled: true,
            state: Some(state),
            batchable: false,
        })
    }

    pub fn send_part(&mut self, transfer: Transfer, payload: &[u8]) -> &mut Self {
        self.sent += 1;
        self.next_delivery += u32::from(!transfer.more || transfer.aborted);
        self.send_bytes(AMQP, &[&serde_amqp::to_vec(&transfer).unwrap(), payload].concat())
    }

    pub fn post(&mut self, handle: u32, message: &[u8], settled: bool) -> &mut Self {
        self.send_part(Transfer { settled: Some(settled), ..transfer(handle, self.next_delivery) }, message)
    }

    pub fn publish(&mut self, handle: u32, message: &AnyMessage) -> String {
        self.post(handle, &encoded(message), false).outcomes(1).remove(0)
    }

    /// Of the latest deliveries, in the order of their ids: `accepted`, `released`, or the condition of a rejection.
    pub fn outcomes(&mut self, count: usize) -> Vec<String> {
        let mut found = std::collections::BTreeMap::new();
        while found.len() < count {
            let Disposition { first, last, state, settled, .. } = next!(self, Disposition);
            let outcome = match state.unwrap() {
                DeliveryState::Rejected(rejected) => condition(rejected.error),
                other => if other == ACCEPTED { "accepted" } else { "released" }.into(),
            };
            assert!(settled && (first..=last.unwrap_or(first)).all(|id| found.insert(id, outcome.clone()).is_none()));
        }
        assert!(found.keys().copied().eq(self.next_delivery - count as u32..self.next_delivery));
        found.into_values().collect()
    }
}

pub fn texts(deliveries: &[Delivered]) -> Vec<String> {
    deliveries.iter().map(Delivered::text).collect()
}
