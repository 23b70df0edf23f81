//! What the tests of streams share.

use leveret::message::TableBuilder;
use serde_json::Value;

use super::*;

pub fn stream() -> TableBuilder {
    table().string("x-queue-type", "stream")
}

pub fn from(offset: &str) -> TableBuilder {
    table().string("x-stream-offset", offset)
}

pub fn group(name: &str) -> TableBuilder {
    table().string("x-consumer-group", name)
}

impl Received {
    pub fn offset(&self) -> i64 {
        self.headers().get("x-stream-offset").and_then(|offset| offset.as_int()).expect("it has an offset")
    }
}

impl Endpoint {
    /// A connection with one consumer.
    #[track_caller]
    pub fn reader(&self, queue: &str, prefetch: u16, arguments: TableBuilder) -> Wire {
        let mut wire = self.wire();
        wire.call(qos(prefetch));
        wire.call(consume(queue, "reader").arguments(&arguments.finish()));
        wire
    }

    pub fn groups(&self, stream: &str) -> Value {
        self.http("GET", &format!("{}/groups", self.path_of("queues", stream))).1
    }
}

impl Wire {
    /// The offsets and bodies of the next deliveries, which stay unacknowledged.
    #[track_caller]
    pub fn entries(&mut self, count: usize) -> Vec<(i64, String)> {
        (0..count).map(|_| self.delivery()).map(|delivery| (delivery.offset(), delivery.text())).collect()
    }

    /// Returns whether the commit was confirmed. It uses channel 9.
    #[track_caller]
    pub fn commit(&mut self, stream: &str, group: &str, offset: i64) -> bool {
        let headers = with_headers(table().string("x-group-id", group).int("x-offset", offset));
        self.open_channel(9).call(confirm_select());
        let reply = self.send_content(publish("", &format!("$queue/{stream}/$commit")), &headers, "").reply();
        self.call(CLOSE_CHANNEL);
        self.on(1);
        matches!(reply.method(), BasicAck { .. })
    }
}

/// The entries of a stream whose bodies are their offsets.
pub fn entries(offsets: std::ops::Range<i64>) -> Vec<(i64, String)> {
    offsets.map(|offset| (offset, offset.to_string())).collect()
}
