//! Measures any broker's AMQP 1.0 rate with one publisher and one consumer, at almost no cost of its own.
//!
//! ```text
//! rustc --edition 2024 -O tests/load/amqp10.rs -o target/amqp10-load
//! target/amqp10-load HOST /queues/NAME BYTES durable|transient SECONDS
//! ```
//!
//! Durable messages are confirmed and accepted, 1,000 at a time. Transient ones are sent and delivered settled.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const WINDOW: u32 = 1000;
/// How far the publisher may run ahead, so that the rate is not that of filling a queue.
const MAX_LEAD: u32 = 20_000;
const WARM_UP: Duration = Duration::from_secs(2);
const LARGE: u32 = i32::MAX as u32;
const NULL: &[u8] = b"\x40";

const FLOW: u8 = 0x13;
const TRANSFER: u8 = 0x14;
const DISPOSITION: u8 = 0x15;

static CONSUMED: AtomicU32 = AtomicU32::new(0);

fn uint(number: u32) -> [u8; 5] {
    let [a, b, c, d] = number.to_be_bytes();
    [0x70, a, b, c, d]
}

fn sized(code: u8, bytes: &[u8]) -> Vec<u8> {
    [&[code][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn list(descriptor: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[0, 0x53, descriptor][..], &sized(0xd0, &[&(fields.len() as u32).to_be_bytes()[..], &fields.concat()].concat())]
        .concat()
}

fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, 0], body].concat()
}

/// The leading numbers, booleans and nulls of a performative, and what follows them.
fn numbers(frame: &[u8]) -> ([Option<u32>; 7], &[u8]) {
    let (mut found, wide) = ([None; 7], frame[11] == 0xd0);
    let (count, mut rest) = if wide { (frame[19], &frame[20..]) } else { (frame[13], &frame[14..]) };
    for number in found.iter_mut().take(count.into()) {
        (*number, rest) = match *rest {
            [0x40, ..] => (None, &rest[1..]),
            [code @ 0x41..=0x43, ..] => (Some((code == 0x41).into()), &rest[1..]),
            [0x52 | 0x56, small, ..] => (Some(small.into()), &rest[2..]),
            [0x70, a, b, c, d, ..] => (Some(u32::from_be_bytes([a, b, c, d])), &rest[5..]),
            _ => break,
        };
    }
    (found, rest)
}

struct Link {
    socket: TcpStream,
    input: Vec<u8>,
    filled: usize,
}

impl Link {
    fn attach(host: &str, address: &str, receives: bool, durable: bool) -> Self {
        let mut link = Self { socket: TcpStream::connect((host, 5672)).unwrap(), input: vec![0; 1 << 20], filled: 0 };
        link.socket.set_nodelay(true).unwrap();
        link.start(b"AMQP\x03\x01\0\0");
        link.call(&frame(1, &list(0x41, &[&sized(0xb3, b"PLAIN"), &sized(0xb0, b"\0guest\0guest")])), 0x44);
        link.start(b"AMQP\0\x01\0\0");
        link.call(&frame(0, &list(0x10, &[&sized(0xb1, b"load"), NULL, &uint(1 << 18)])), 0x10);
        link.call(&frame(0, &list(0x11, &[NULL, &uint(0), &uint(LARGE), &uint(LARGE)])), 0x11);
        let (address, role, mode) =
            (sized(0xb1, address.as_bytes()), [0x42 - u8::from(receives)], [0x50, (!durable).into()]);
        let [source, target] =
            [(0x28, receives), (0x29, !receives)].map(|(kind, far)| list(kind, &[if far { &address } else { NULL }]));
        let fields = [&sized(0xb1, b"load")[..], &uint(0), &role, &mode, NULL, &source, &target, NULL, NULL, &uint(0)];
        link.send(&frame(0, &list(0x12, &fields)));
        link
    }

    fn start(&mut self, header: &[u8; 8]) {
        self.send(header);
        self.socket.read_exact(&mut [0; 8]).unwrap();
    }

    fn send(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    fn call(&mut self, request: &[u8], answer: u8) {
        self.send(request);
        let mut answered = false;
        while !answered {
            self.receive(|kind, _| answered |= kind == answer);
        }
    }

    /// Reads once, and visits each whole frame.
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8])) {
        let read = self.socket.read(&mut self.input[self.filled..]).unwrap();
        assert!(read > 0, "the broker hung up");
        let mut rest = &self.input[..self.filled + read];
        while let Some(frame) = rest.first_chunk().and_then(|size| rest.split_off(..u32::from_be_bytes(*size) as usize))
        {
            if let Some(&kind) = frame.get(10) {
                assert!(!(0x16..=0x18).contains(&kind), "the broker closed: {}", frame.escape_ascii());
                visit(kind, frame);
            }
        }
        let (end, left) = (self.filled + read, rest.len());
        self.input.copy_within(end - left..end, 0);
        self.filled = left;
    }
}

fn publish(mut link: Link, size: usize, durable: bool) {
    let (yes, no) = (&[0x42 - u8::from(durable)], &[0x41 + u8::from(durable)]);
    let fields = [&uint(0)[..], &uint(0), b"\xa0\x04\0\0\0\0", b"\x43", no];
    let body = [list(TRANSFER, &fields), list(0x70, &[yes]), b"\x00\x53\x75".into(), sized(0xb0, &vec![b'x'; size])];
    let (mut transfer, mut batch) = (frame(0, &body.concat()), Vec::new());
    let (mut sent, mut confirmed, mut session_limit, mut link_limit) = (0u32, 0, 0, 0);
    loop {
        let limit = session_limit.min(link_limit).min(if durable { confirmed + WINDOW } else { LARGE });
        if sent >= limit {
            link.receive(|kind, frame| match (kind, (kind == FLOW || kind == DISPOSITION).then(|| numbers(frame))) {
                (FLOW, Some(([next, window, _, _, _, count, credit], _))) => {
                    session_limit = next.unwrap_or(0) + window.unwrap();
                    link_limit = credit.map_or(link_limit, |credit| count.unwrap() + credit);
                }
                (DISPOSITION, Some(([_, first, last, ..], state))) => {
                    assert_eq!(state[2], 0x24, "a message was not accepted");
                    confirmed += last.or(first).unwrap() - first.unwrap() + 1;
                }
                _ => {}
            });
        } else if sent > CONSUMED.load(Relaxed) + MAX_LEAD {
            std::thread::sleep(Duration::from_micros(200));
        } else {
            batch.clear();
            while sent < limit && batch.len() < 256 << 10 {
                // The id and the tag.
                [26, 32].into_iter().for_each(|at| transfer[at..at + 4].copy_from_slice(&sent.to_be_bytes()));
                batch.extend_from_slice(&transfer);
                sent += 1;
            }
            link.send(&batch);
        }
    }
}

fn consume(mut link: Link, durable: bool) {
    let (credit, mut count, mut ids) = (if durable { WINDOW } else { MAX_LEAD }, 0, None);
    loop {
        let mut answer = ids.take().filter(|_| durable).map_or(Vec::new(), |(first, last)| {
            frame(0, &list(DISPOSITION, &[b"\x41", &uint(first), &uint(last), b"\x41", b"\x00\x53\x24\x45"]))
        });
        let flow = [count, LARGE / 2, 0, LARGE, 0, count, credit].map(uint);
        answer.extend(frame(0, &list(FLOW, &flow.each_ref().map(|field| &field[..]))));
        link.send(&answer);
        while ids.is_none_or(|(first, last): (u32, u32)| last - first < credit / 4) {
            link.receive(|kind, frame| {
                if let Some(id) = (kind == TRANSFER).then(|| numbers(frame).0[1]).flatten() {
                    (ids, count) = (Some((ids.map_or(id, |(first, _)| first), id)), count + 1);
                }
            });
            CONSUMED.store(count, Relaxed);
        }
    }
}

/// The seconds that this process has computed, at the usual 100 ticks a second.
fn cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [host, address, size, mode, seconds] = &arguments[..] else {
        eprintln!("usage: amqp10-load HOST /queues/NAME BYTES durable|transient SECONDS");
        std::process::exit(2);
    };
    let (size, durable) = (size.parse().unwrap(), mode == "durable");
    assert!(size <= 100_000, "a message must fit one frame");
    let [receiver, sender] = [true, false].map(|receives| Link::attach(host, address, receives, durable));
    let threads = [
        std::thread::spawn(move || consume(receiver, durable)),
        std::thread::spawn(move || publish(sender, size, durable)),
    ];
    std::thread::sleep(WARM_UP);
    let (began, before, cpu_before) = (Instant::now(), CONSUMED.load(Relaxed), cpu_seconds());
    std::thread::sleep(Duration::from_secs(seconds.parse().unwrap()));
    let (elapsed, count) = (began.elapsed().as_secs_f64(), CONSUMED.load(Relaxed) - before);
    assert!(!threads.iter().any(|thread| thread.is_finished()));
    let (rate, cores) = (f64::from(count) / elapsed, (cpu_seconds() - cpu_before) / elapsed);
    println!("{rate:.0} messages a second; this client used {cores:.2} cores");
}
