//! Loads any broker over MQTT 3.1.1, as `guest`. It needs no crate: `rustc --edition 2024 -O tests/load/mqtt.rs`.
//!
//! ```text
//! mqtt HOST rate BYTES SECONDS    QoS 1 messages a second, from one publisher to one persistent session
//! mqtt HOST idle COUNT PID        the memory that the broker's process takes for each idle subscriber
//! ```

use std::io::{BufReader, BufWriter, Read, Result, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// The most messages that are published and not yet acknowledged, or not yet received.
const WINDOW: u64 = 1000;

fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (body, mut out) = (parts.concat(), vec![first]);
    let mut length = body.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    [out, vec![length as u8], body].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// Returns the packet's first byte.
fn receive(socket: &mut impl Read, body: &mut Vec<u8>) -> Result<u8> {
    let mut next = || {
        let mut byte = [0];
        socket.read_exact(&mut byte).map(|()| byte[0])
    };
    let (first, mut length) = (next()?, 0);
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            break;
        }
    }
    body.resize(length, 0);
    socket.read_exact(body).map(|()| first)
}

fn connect(host: &str, id: &str, clean: bool, filter: Option<&str>) -> Result<TcpStream> {
    let (mut socket, mut body) = (TcpStream::connect((host, 1883))?, Vec::new());
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    let (flags, guest) = ([4, 0xC0 | u8::from(clean) << 1, 0, 0], text("guest"));
    socket.write_all(&packet(0x10, &[&text("MQTT"), &flags, &text(id), &guest, &guest]))?;
    assert_eq!((receive(&mut socket, &mut body)?, body[1]), (0x20, 0), "CONNECT was refused");
    if let Some(filter) = filter {
        socket.write_all(&packet(0x82, &[&[0, 1], &text(filter), &[1]]))?;
        assert_eq!((receive(&mut socket, &mut body)?, body[2]), (0x90, 1), "SUBSCRIBE was refused");
    }
    Ok(socket)
}

fn rate(host: &str, bytes: usize, seconds: u64) -> Result<()> {
    connect(host, "load-in", true, None)?;
    let (subscriber, publisher) =
        (connect(host, "load-in", false, Some("load"))?, connect(host, "load-out", true, None)?);
    let [mut deliveries, mut receipts] = [&subscriber, &publisher].map(|it| BufReader::with_capacity(1 << 18, it));
    let [mut acks, mut publishes] = [&subscriber, &publisher].map(|it| BufWriter::with_capacity(1 << 18, it));
    let mut message = packet(0x32, &[&text("load"), &[0, 0], &vec![b'x'; bytes]]);
    let (id_at, began, mut body) = (message.len() - bytes - 2, Instant::now(), Vec::new());
    let (mut sent, mut confirmed, mut received) = (0_u64, 0, 0);
    // A message counts once it is both confirmed and delivered.
    while began.elapsed().as_secs() < seconds {
        while sent < confirmed.min(received) + WINDOW {
            message[id_at..id_at + 2].copy_from_slice(&((sent % 65_535) as u16 + 1).to_be_bytes());
            publishes.write_all(&message)?;
            sent += 1;
        }
        publishes.flush()?;
        while received < sent - WINDOW / 2 {
            if deliveries.buffer().len() < message.len() {
                acks.flush()?;
            }
            assert_eq!(receive(&mut deliveries, &mut body)? & 0xF6, 0x32);
            acks.write_all(&[0x40, 2, body[6], body[7]])?;
            received += 1;
        }
        acks.flush()?;
        while confirmed < received {
            assert_eq!(receive(&mut receipts, &mut body)?, 0x40);
            confirmed += 1;
        }
    }
    println!("{:.0} messages a second", confirmed as f64 / began.elapsed().as_secs_f64());
    connect(host, "load-in", true, None).map(drop)
}

fn idle(host: &str, count: usize, process: &str) -> Result<()> {
    let resident = || -> Result<f64> {
        std::thread::sleep(Duration::from_secs(10));
        let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")?.trim().parse().ok());
        Ok(kib.expect("Linux reports it"))
    };
    let (before, began) = (resident()?, Instant::now());
    let subscribe =
        |number| connect(host, &format!("idle-{number}"), true, Some(&format!("devices/{number}/commands")));
    let sockets = std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || (first..count).step_by(20).map(subscribe).collect::<Result<Vec<_>>>());
        let threads = Vec::from_iter((0..20).map(share));
        threads.into_iter().map(|thread| thread.join().expect("it was served")).collect::<Result<Vec<_>>>()
    })?;
    let pace = count as f64 / began.elapsed().as_secs_f64();
    println!("{:.1} KiB each, {pace:.0} subscribed a second", (resident()? - before) / count as f64);
    drop(sockets);
    Ok(())
}

fn main() -> Result<()> {
    let number = |text: &str| text.parse::<usize>().expect("expected a number");
    match &Vec::from_iter(std::env::args().skip(1)).iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [host, "rate", bytes, seconds] => rate(host, number(bytes), number(seconds) as u64),
        [host, "idle", count, process] => idle(host, number(count), process),
        _ => Err(std::io::Error::other("usage: mqtt HOST rate BYTES SECONDS, or mqtt HOST idle COUNT PID")),
    }
}
