//! AMQP 0-9-1 frame by frame, for what a client library hides or refuses to send.

use std::collections::VecDeque;
use std::fmt;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use leveret::frontend::amqp091::codec::Method::{self, *};
use leveret::frontend::amqp091::codec::{self, BODY, ContentHeader, FRAME_END, Frame, HEADER, HEARTBEAT, METHOD};

use super::{AMQP_PORT, AMQPS_PORT, Endpoint, PATIENCE};

pub const FRAME_MAX: u32 = 131_072;

/// The time spent watching for something that must not happen.
const QUIET: Duration = Duration::from_millis(100);

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Frame { kind, channel, payload }.write(&mut out);
    out
}

pub fn method_frame(channel: u16, method: Method) -> Vec<u8> {
    let mut out = Vec::new();
    codec::put_method(&mut out, channel, &method);
    out
}

pub fn header_frame(channel: u16, properties: &[u8], body_size: usize) -> Vec<u8> {
    let mut out = Vec::new();
    codec::put_content_header(&mut out, channel, properties, body_size);
    out
}

/// A method from the broker, with its content if it has any.
#[derive(Default)]
pub struct Received {
    pub channel: u16,
    payload: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Received {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.payload).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn delivery_tag(&self) -> u64 {
        match self.method() {
            BasicDeliver { delivery_tag, .. } | BasicGetOk { delivery_tag, .. } => delivery_tag,
            other => panic!("{other:?} is not a delivery"),
        }
    }

    pub fn redelivered(&self) -> bool {
        matches!(self.method(), BasicDeliver { redelivered: true, .. } | BasicGetOk { redelivered: true, .. })
    }

    /// The body, followed by " again" if the message is flagged as redelivered.
    pub fn summary(&self) -> String {
        self.text() + if self.redelivered() { " again" } else { "" }
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on channel {}", self.method(), self.channel)
    }
}

pub trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

pub struct Wire {
    pub(super) endpoint: Endpoint,
    tcp: TcpStream,
    socket: BufReader<Box<dyn Stream>>,
    /// The channel that methods are sent and expected on.
    pub(super) channel: u16,
    pub(super) frame_max: usize,
    /// Deliveries that arrived ahead of a reply.
    deliveries: VecDeque<Received>,
    pub heartbeats_received: usize,
}

impl Wire {
    pub(super) fn dial(endpoint: Endpoint) -> Self {
        Self::over(endpoint.socket([AMQP_PORT, AMQPS_PORT]), endpoint)
    }

    pub fn over((tcp, socket): (TcpStream, Box<dyn Stream>), endpoint: Endpoint) -> Self {
        let (socket, frame_max) = (BufReader::new(socket), FRAME_MAX as usize);
        Self { endpoint, tcp, socket, channel: 0, frame_max, deliveries: VecDeque::new(), heartbeats_received: 0 }
    }

    /// As the management API names the connection.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.tcp.local_addr().unwrap(), self.tcp.peer_addr().unwrap())
    }

    /// Switches to another channel, from now on.
    pub fn on(&mut self, channel: u16) -> &mut Self {
        self.channel = channel;
        self
    }

    /// A broker that has hung up is noticed by the next read, which may still find its reason.
    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        if let Err(error) = self.socket.get_mut().write_all(bytes) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the broker stopped reading");
        }
        self
    }

    pub fn send(&mut self, method: Method) -> &mut Self {
        self.write(&method_frame(self.channel, method))
    }

    pub fn send_content(&mut self, method: Method, properties: &[u8], body: impl AsRef<[u8]>) -> &mut Self {
        let mut out = method_frame(self.channel, method);
        codec::put_content(&mut out, self.channel, properties, body.as_ref(), self.frame_max);
        self.write(&out)
    }

    /// `None` once the broker has hung up.
    #[track_caller]
    pub fn read(&mut self, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        match self.socket.read_exact(&mut bytes) {
            Ok(()) => Some(bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the broker sent nothing"),
            Err(_) => None,
        }
    }

    /// The kind, channel and payload of the next frame that is not a heartbeat.
    #[track_caller]
    fn read_frame(&mut self) -> Option<(u8, u16, Vec<u8>)> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let head = self.read(7)?;
            let size = u32::from_be_bytes(head[3..].try_into().unwrap()) as usize;
            assert!(size + codec::FRAME_OVERHEAD <= self.frame_max, "a payload of {size} bytes exceeds frame_max");
            let mut payload = self.read(size + 1)?;
            assert_eq!(payload.pop(), Some(FRAME_END));
            if head[0] != HEARTBEAT {
                return Some((head[0], u16::from_be_bytes([head[1], head[2]]), payload));
            }
            self.heartbeats_received += 1;
            assert!(Instant::now() < deadline, "the broker sent only heartbeats");
        }
    }

    #[track_caller]
    fn read_method(&mut self) -> Option<Received> {
        let (kind, channel, payload) = self.read_frame()?;
        assert_eq!(kind, METHOD);
        let mut received = Received { channel, payload, ..Received::default() };
        if matches!(received.method(), BasicDeliver { .. } | BasicGetOk { .. } | BasicReturn { .. }) {
            let (kind, on, header) = self.read_frame()?;
            assert_eq!((kind, on), (HEADER, channel));
            let header = ContentHeader::decode(&header).unwrap();
            received.properties = header.properties.into();
            while received.body.len() < header.body_size as usize {
                let (kind, on, piece) = self.read_frame()?;
                assert_eq!((kind, on), (BODY, channel));
                received.body.extend_from_slice(&piece);
            }
        }
        Some(received)
    }

    /// The next method of any kind, or `None` once the broker has hung up.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Received> {
        match self.deliveries.pop_front() {
            None => self.read_method(),
            waiting => waiting,
        }
    }

    /// The next method that is not a delivery.
    #[track_caller]
    pub fn reply(&mut self) -> Received {
        loop {
            let received = self.read_method().expect("the broker hung up");
            match received.method() {
                BasicDeliver { .. } => self.deliveries.push_back(received),
                _ => return received,
            }
        }
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Received {
        let received = self.receive().expect("the broker hung up");
        assert!(matches!(received.method(), BasicDeliver { .. }), "expected a delivery, got {received:?}");
        received
    }

    #[track_caller]
    pub fn expect(&mut self, method: Method) -> Received {
        let received = self.reply();
        assert_eq!((received.method(), received.channel), (method, self.channel));
        received
    }

    #[track_caller]
    pub fn expect_hang_up(&mut self) {
        let received = self.receive();
        assert!(received.is_none(), "expected the broker to hang up, got {received:?}");
    }

    #[track_caller]
    pub fn expect_silence(&mut self) {
        self.tcp.set_read_timeout(Some(QUIET)).unwrap();
        let silent = self.socket.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(silent && self.deliveries.is_empty(), "expected silence, got {:?}", self.receive());
    }
}
