//! Workloads in which each client waits for an answer before it goes on. The rate counts messages, or else rounds.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use crate::wire::{BODY, Client, FRAME_MAX, Fields, HEADER, METHOD, be64, fail, method_id, put_frame};
use crate::{BUFFER, Options, declare, delete};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const PERSISTENT: [u8; 3] = [0x10, 0, 2];

impl Client {
    /// `properties` begin with their flags.
    fn publish(&mut self, queue: &str, properties: &[u8], body: &[u8]) {
        self.send(1, Fields::method(60, 40).u16(0).short("").short(queue).u8(0));
        put_frame(&mut self.out, HEADER, 1, &Fields::method(60, 0).u64(body.len() as u64).raw(properties).0);
        body.chunks(FRAME_MAX - 8).for_each(|part| put_frame(&mut self.out, BODY, 1, part));
    }

    /// Reads up to the end of a message, and returns its properties.
    fn content(&mut self) -> Vec<u8> {
        self.flush();
        let (mut properties, mut remaining) = (Vec::new(), 0);
        loop {
            while let Some((kind, payload)) = self.buffered_frame() {
                match kind {
                    HEADER => (properties, remaining) = (payload[12..].to_vec(), be64(&payload[4..]) as usize),
                    BODY if payload.len() == remaining => return properties,
                    BODY => remaining -= payload.len(),
                    METHOD if method_id(payload) == (60, 72) => fail("the queue is empty"),
                    _ => {}
                }
            }
            self.fill_or_fail();
        }
    }

    fn consume(&mut self, queue: &str) {
        self.call(Fields::method(60, 20).u16(0).short(queue).short("").u8(2).u32(0));
    }
}

/// Returns how much it did in the time that it was given.
fn rounds(options: &Options, number: u64, start: &Barrier) -> u64 {
    let (mut client, mode) = (Client::connect(options.text("host"), BUFFER), options.text("mode"));
    let (queue, body) = (options.queue(number % options.number("queues")), vec![7; options.number("size") as usize]);
    let (count, mut server) = (options.number("count"), None);
    match mode {
        "get" => {
            client.call(Fields::method(90, 10));
            (0..count).for_each(|_| client.publish(&queue, &PERSISTENT, &body));
            client.call(Fields::method(90, 20));
            std::mem::replace(&mut client, Client::connect(options.host("consume_host"), BUFFER)).close();
        }
        "tx" => _ = client.call(Fields::method(90, 10)),
        "rpc" => {
            server.insert(Client::connect(options.host("consume_host"), BUFFER)).consume(&queue);
            client.consume(REPLY_TO);
        }
        _ => {}
    }
    start.wait();
    let (end, mut done) = (Instant::now() + Duration::from_secs(options.number("seconds")), 0);
    while Instant::now() < end && (mode != "get" || done < count) {
        match (mode, &mut server) {
            ("get", _) => {
                client.send(1, Fields::method(60, 70).u16(0).short(&queue).u8(0));
                client.content();
                client.send(1, Fields::method(60, 80).u64(done + 1).u8(0));
            }
            ("tx", _) => {
                (0..count).for_each(|_| client.publish(&queue, &PERSISTENT, &body));
                client.call(Fields::method(90, 20));
                done += count - 1;
            }
            ("rpc", Some(server)) => {
                client.publish(&queue, &Fields::default().u16(0x0200).short(REPLY_TO).0, &body);
                client.flush();
                let properties = server.content();
                server.publish(&String::from_utf8_lossy(&properties[3..][..properties[2].into()]), &[0, 0], &body);
                server.flush();
                client.content();
            }
            ("connect", _) => Client::connect(options.text("host"), 4096).close(),
            ("exclusive", _) => {
                let mut owner = Client::connect(options.text("host"), 4096);
                owner.call(Fields::method(50, 10).u16(0).short("").u8(4).u32(0));
                owner.call(Fields::method(50, 20).u16(0).short("").short("amq.fanout").short("").u8(0).u32(0));
                owner.consume("");
                owner.close();
            }
            _ => fail(format!("unknown mode {mode}")),
        }
        done += 1;
    }
    start.wait();
    server.into_iter().chain([client]).for_each(Client::close);
    done
}

pub fn run(options: &Options) -> String {
    delete(options);
    declare(options, &mut Client::connect(options.host("declare_host"), BUFFER));
    let clients = options.number("producers");
    let start = &Barrier::new(clients as usize + 1);
    let (done, seconds, cpu) = std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..clients).map(|number| scope.spawn(move || rounds(options, number, start))));
        start.wait();
        let (origin, cpu) = (Instant::now(), options.broker_cpu_seconds());
        start.wait();
        let (seconds, cpu) = (origin.elapsed().as_secs_f64(), options.broker_cpu_seconds() - cpu);
        (clients.into_iter().map(|client| client.join().unwrap()).sum::<u64>() as f64, seconds, cpu)
    });
    delete(options);
    format!(r#""rate": {:.0}, "cpu_us": {:.2}"#, done / seconds, cpu * 1e6 / done)
}
