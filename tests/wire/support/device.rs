//! An MQTT client that sends only what it is told to. It speaks in MQTT 5's packets, also over 3.1.1.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use bytes::Bytes;
pub use mqtt_proto::v5::{self, DisconnectReasonCode as Reason, Packet, PublishProperties, SubscriptionOptions};
use mqtt_proto::{Pid, Protocol, QoS, QosPid, v3};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use super::{Endpoint, Stream};

pub const MQTT_PORTS: [u16; 2] = [1883, 8883];
pub const WEB_PORTS: [u16; 2] = [15675, 15676];
pub const V3: Protocol = Protocol::V311;
pub const V5: Protocol = Protocol::V500;

pub fn at_qos(level: u8) -> QoS {
    QoS::from_u8(level).unwrap()
}

/// For a clean session.
pub fn hello(protocol: Protocol, client_id: &str) -> v5::Connect {
    v5::Connect { protocol, ..v5::Connect::new(client_id.into(), 0) }
}

/// For a session that outlives the connection.
pub fn lasting(protocol: Protocol, client_id: &str, seconds: u32) -> v5::Connect {
    let properties = v5::ConnectProperties { session_expiry_interval: Some(seconds), ..Default::default() };
    v5::Connect { clean_start: false, properties, ..hello(protocol, client_id) }
}

pub fn with_will(connect: v5::Connect, topic: &str, payload: &str, delay: u32) -> v5::Connect {
    let mut will = v5::LastWill::new(at_qos(1), topic.try_into().unwrap(), payload.to_owned().into());
    will.properties.delay_interval = Some(delay);
    v5::Connect { last_will: Some(will), ..connect }
}

pub fn publication(topic: &str, payload: impl AsRef<[u8]>, level: u8) -> v5::Publish {
    let id = [QosPid::Level0, QosPid::Level1(Pid::default()), QosPid::Level2(Pid::default())][usize::from(level)];
    v5::Publish::new(id, topic.try_into().unwrap(), Bytes::copy_from_slice(payload.as_ref()))
}

pub fn retained(topic: &str, payload: impl AsRef<[u8]>) -> v5::Publish {
    v5::Publish { retain: true, ..publication(topic, payload, 1) }
}

pub fn options(level: u8) -> SubscriptionOptions {
    SubscriptionOptions { retain_as_published: false, ..SubscriptionOptions::new(at_qos(level)) }
}

pub fn user_properties(pairs: &[(&str, &str)]) -> Vec<v5::UserProperty> {
    pairs.iter().map(|&(name, value)| v5::UserProperty { name: name.into(), value: value.into() }).collect()
}

pub fn payload(publish: &v5::Publish) -> String {
    String::from_utf8_lossy(&publish.payload).into()
}

/// Each write is one message.
pub struct Web(pub WebSocket<Box<dyn Stream>>, Bytes);

impl Read for Web {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty() {
            match self.0.read() {
                Ok(Message::Binary(bytes)) => self.1 = bytes,
                Ok(Message::Pong(_)) => {}
                Err(tungstenite::Error::Io(error)) => return Err(error),
                _ => return Ok(0),
            }
        }
        (&self.1.split_to(buffer.len().min(self.1.len()))[..]).read(buffer)
    }
}

impl Write for Web {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(1 << 20)];
        self.0.send(Message::binary(piece.to_vec())).map(|()| piece.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Device {
    socket: Box<dyn Stream>,
    is_v5: bool,
    pub connack: v5::Connack,
    /// Messages that came while something else was awaited.
    early: VecDeque<v5::Publish>,
}

impl Endpoint {
    pub fn web_socket(&self, socket: Box<dyn Stream>, headers: &[(&'static str, &str)]) -> Option<Web> {
        let mut request = format!("ws://{}/ws", self.host).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        Some(Web(tungstenite::client(request, socket).ok()?.0, Bytes::new()))
    }

    /// It may have been refused.
    pub fn knock(&self, connect: v5::Connect) -> Device {
        self.knock_on(self.socket(MQTT_PORTS).1, connect)
    }

    pub fn knock_on(&self, socket: Box<dyn Stream>, mut connect: v5::Connect) -> Device {
        let name = if self.vhost == "/" { self.user.clone() } else { format!("{}:{}", self.vhost, self.user) };
        if !self.user.is_empty() {
            (connect.username, connect.password) = (Some(name.into()), Some(self.password.clone().into()));
        }
        let connack = v5::Connack::new(false, v5::ConnectReasonCode::UnspecifiedError);
        let mut device = Device { socket, is_v5: connect.protocol == V5, connack, early: VecDeque::new() };
        device.send(connect);
        let Some(Packet::Connack(connack)) = device.receive() else { panic!("no CONNACK") };
        Device { connack, ..device }
    }

    #[track_caller]
    pub fn device(&self, connect: v5::Connect) -> Device {
        let device = self.knock(connect);
        assert_eq!(device.verdict(), 0, "{:?}", device.connack);
        device
    }

    #[track_caller]
    pub fn subscriber(&self, connect: v5::Connect, filter: &str, level: u8) -> Device {
        let mut device = self.device(connect);
        assert_eq!(device.subscribe(filter, options(level)), level);
        device
    }
}

fn to_v3(packet: Packet) -> v3::Packet {
    match packet {
        Packet::Connect(v5::Connect {
            protocol,
            clean_start,
            keep_alive,
            client_id,
            last_will,
            username,
            password,
            ..
        }) => {
            let last_will = last_will.map(|it| v3::LastWill {
                qos: it.qos,
                retain: it.retain,
                topic_name: it.topic_name,
                message: it.payload,
            });
            v3::Connect { protocol, clean_session: clean_start, keep_alive, client_id, last_will, username, password }
                .into()
        }
        Packet::Publish(v5::Publish { dup, retain, qos_pid, topic_name, payload, .. }) => {
            v3::Publish { dup, retain, qos_pid, topic_name, payload }.into()
        }
        Packet::Subscribe(v5::Subscribe { pid, topics, .. }) => {
            v3::Subscribe { pid, topics: topics.into_iter().map(|(filter, it)| (filter, it.max_qos)).collect() }.into()
        }
        Packet::Unsubscribe(v5::Unsubscribe { pid, topics, .. }) => v3::Unsubscribe { pid, topics }.into(),
        Packet::Pingreq => v3::Packet::Pingreq,
        Packet::Disconnect(_) => v3::Packet::Disconnect,
        other => panic!("{other:?}"),
    }
}

fn from_v3(bytes: &[u8]) -> Packet {
    match v3::Packet::decode(bytes).unwrap().unwrap() {
        v3::Packet::Connack(v3::Connack { session_present, code }) => {
            let code = v5::ConnectReasonCode::from_u8([0, 0x84, 0x85, 0x88, 0x86, 0x87][code as usize]);
            v5::Connack::new(session_present, code.unwrap()).into()
        }
        v3::Packet::Publish(v3::Publish { dup, retain, qos_pid, topic_name, payload }) => {
            v5::Publish { dup, retain, ..v5::Publish::new(qos_pid, topic_name, payload) }.into()
        }
        v3::Packet::Suback(v3::Suback { pid, .. }) => v5::Suback::new(
            pid,
            bytes[4..].iter().map(|code| v5::SubscribeReasonCode::from_u8(*code).unwrap()).collect(),
        )
        .into(),
        v3::Packet::Unsuback(pid) => v5::Unsuback::new(pid, vec![v5::UnsubscribeReasonCode::Success]).into(),
        // The rest are the same in both.
        _ => Packet::decode(bytes).unwrap().unwrap(),
    }
}

impl Device {
    pub fn verdict(&self) -> u8 {
        self.connack.reason_code as u8
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).and_then(|()| self.socket.flush()).unwrap();
    }

    pub fn send(&mut self, packet: impl Into<Packet>) {
        let encoded = if self.is_v5 { packet.into().encode() } else { to_v3(packet.into()).encode() };
        self.write(encoded.unwrap().as_ref());
    }

    /// PUBACK is 0x40, PUBREC 0x50, PUBREL 0x62 and PUBCOMP 0x70.
    pub fn send_ack(&mut self, first: u8, id: Pid) {
        self.write(&[[first, 2], id.value().to_be_bytes()].concat());
    }

    /// `None` once the broker has hung up.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Packet> {
        let mut bytes = Vec::new();
        let (start, length) = loop {
            let mut byte = [0];
            match self.socket.read_exact(&mut byte) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("nothing came"),
                read => read.ok()?,
            }
            bytes.extend(byte);
            if let Some(lengths) = leveret::frontend::mqtt::codec::measure(&bytes).unwrap() {
                break lengths;
            }
        };
        bytes.resize(length, 0);
        self.socket.read_exact(&mut bytes[start..]).ok()?;
        Some(if self.is_v5 { Packet::decode(&bytes).unwrap().unwrap() } else { from_v3(&bytes) })
    }

    /// The next packet that is not a message.
    #[track_caller]
    pub fn reply(&mut self) -> Option<Packet> {
        loop {
            match self.receive()? {
                Packet::Publish(publish) => self.early.push_back(publish),
                other => return Some(other),
            }
        }
    }

    /// Goes through the whole exchange, and returns the reason code.
    #[track_caller]
    pub fn publish(&mut self, publish: v5::Publish) -> u8 {
        let id = publish.qos_pid.pid();
        self.send(publish);
        match id.map(|_| self.reply()) {
            None => 0,
            Some(Some(Packet::Puback(ack))) => ack.reason_code as u8,
            Some(Some(Packet::Pubrec(ack))) => {
                self.send_ack(0x62, ack.pid);
                assert!(matches!(self.reply(), Some(Packet::Pubcomp(_))));
                ack.reason_code as u8
            }
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: SubscriptionOptions) -> u8 {
        self.subscribe_with(filter, options, Default::default())
    }

    #[track_caller]
    pub fn subscribe_with(
        &mut self,
        filter: &str,
        options: SubscriptionOptions,
        properties: v5::SubscribeProperties,
    ) -> u8 {
        self.send(v5::Subscribe {
            pid: Pid::default(),
            properties,
            topics: vec![(filter.try_into().unwrap(), options)],
        });
        match self.reply() {
            Some(Packet::Suback(ack)) => ack.topics[0] as u8,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> u8 {
        self.send(v5::Unsubscribe::new(Pid::default(), vec![filter.try_into().unwrap()]));
        let Some(Packet::Unsuback(ack)) = self.reply() else { panic!("no UNSUBACK") };
        ack.topics[0] as u8
    }

    /// The next message, unacknowledged.
    #[track_caller]
    pub fn peek(&mut self) -> v5::Publish {
        match self.early.pop_front().map(Packet::Publish).or_else(|| self.receive()) {
            Some(Packet::Publish(publish)) => publish,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn acknowledge(&mut self, publish: &v5::Publish) {
        match publish.qos_pid {
            QosPid::Level0 => {}
            QosPid::Level1(id) => self.send_ack(0x40, id),
            QosPid::Level2(id) => {
                self.send_ack(0x50, id);
                assert!(matches!(self.reply(), Some(Packet::Pubrel(_))));
                self.send_ack(0x70, id);
            }
        }
    }

    #[track_caller]
    pub fn message(&mut self) -> v5::Publish {
        let publish = self.peek();
        self.acknowledge(&publish);
        publish
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| payload(&self.message())).collect()
    }

    /// How many messages have come and not been taken, by the time that a ping is answered.
    #[track_caller]
    pub fn untaken(&mut self) -> usize {
        self.send(Packet::Pingreq);
        assert_eq!(self.reply(), Some(Packet::Pingresp));
        self.early.len()
    }

    /// Waits for the broker to hang up, and returns the reason that it gave.
    #[track_caller]
    pub fn end(&mut self) -> Option<Reason> {
        let Packet::Disconnect(disconnect) = self.reply()? else { panic!("the connection goes on") };
        assert_eq!(self.receive(), None);
        Some(disconnect.reason_code)
    }

    #[track_caller]
    pub fn leave(mut self) {
        self.send(v5::Disconnect::new_normal());
        assert_eq!(self.end(), None);
    }
}
