//! A publisher and a consumer that run in the background, and must see no error while a test does its worst.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::*;

const WINDOW: u64 = 20;
const END: &str = "end";

pub struct Load {
    endpoint: Endpoint,
    kept: String,
    confirmed: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    publisher: JoinHandle<Duration>,
    consumer: JoinHandle<u64>,
}

impl Load {
    /// Each message goes to two durable queues: `consumed` as it runs, and `kept` to be checked at the end.
    pub fn start(publish_at: &Endpoint, consume_at: &Endpoint, consumed: &str, kept: &str) -> Self {
        let (mut publisher, mut consumer) = (publish_at.wire(), consume_at.wire());
        let exchange = format!("to-{kept}");
        publisher.call(declare_exchange(&exchange, "fanout").durable());
        for queue in [consumed, kept] {
            publisher.call(bind(queue, &exchange, ""));
        }
        publisher.call(confirm_select());
        consumer.call(qos(50));
        consumer.call(consume(consumed, "worker"));
        let (confirmed, stop) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let shared = (confirmed.clone(), stop.clone());
        let publisher = thread::spawn(move || keep_publishing(publisher, &exchange, &shared.0, &shared.1));
        let consumer = thread::spawn(move || keep_consuming(consumer));
        let load = Self { endpoint: publish_at.clone(), kept: kept.into(), confirmed, stop, publisher, consumer };
        load.await_progress(100);
        load
    }

    pub fn await_progress(&self, messages: u64) {
        let goal = self.confirmed.load(Relaxed) + messages;
        wait_until("more is confirmed", || self.confirmed.load(Relaxed) >= goal || self.publisher.is_finished());
    }

    /// Checks that every message was stored once, in order, and consumed. Returns the longest gap in confirms.
    pub fn finish(self) -> Duration {
        self.await_progress(100);
        self.stop.store(true, Relaxed);
        let (gap, consumed) = (self.publisher.join().unwrap(), self.consumer.join().unwrap());
        let mut expected = numbered(self.confirmed.load(Relaxed) as usize);
        assert_eq!(consumed as usize, expected.len());
        expected.push(END.into());
        assert!(self.endpoint.wire().sweep(&self.kept, expected.len()) == expected, "the order has changed");
        gap
    }
}

fn keep_publishing(mut wire: Wire, exchange: &str, confirmed: &AtomicU64, stop: &AtomicBool) -> Duration {
    let (mut sent, mut gap) = (0, Duration::ZERO);
    while !stop.load(Relaxed) {
        let began = Instant::now();
        for number in sent..sent + WINDOW {
            wire.send_content(publish(exchange, ""), PERSISTENT, number.to_string());
        }
        wire.await_confirms(sent, sent + WINDOW);
        (sent, gap) = (sent + WINDOW, gap.max(began.elapsed()));
        confirmed.store(sent, Relaxed);
        thread::sleep(Duration::from_millis(2));
    }
    wire.send_content(publish(exchange, ""), PERSISTENT, END).await_confirms(sent, sent + 1);
    gap
}

/// Returns how many different messages came before the last one.
fn keep_consuming(mut wire: Wire) -> u64 {
    let mut next = 0;
    loop {
        let delivery = wire.delivery();
        wire.send(ack(delivery.delivery_tag()));
        let Ok(number) = delivery.text().parse::<u64>() else { return next };
        assert!(number == next || number < next && delivery.redelivered(), "expected {next}, got {delivery:?}");
        next = next.max(number + 1);
    }
}
