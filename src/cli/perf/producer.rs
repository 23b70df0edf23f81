//! Publishes as fast as the schedule, the confirm window and the socket allow.

use std::convert::Infallible;
use std::pin::pin;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};

use super::connection::{CHANNEL, Connection, Event};
use super::run::Run;
use super::schedule::{Schedule, queues_of};
use super::stamp::Stamp;
use crate::frontend::amqp091::codec::{Method, put_content, put_content_header, put_method};

/// One write takes this many bytes, rounded up to a whole message.
const BATCH_SIZE: usize = 128 << 10;

/// The frames of a publish, encoded once: sending one is two copies and a stamp.
pub struct Template {
    /// One `basic.publish` for each queue.
    methods: Vec<Vec<u8>>,
    content: Vec<u8>,
    stamp_offset: usize,
}

impl Template {
    pub fn new(queues: &[String], size: usize, transient: bool, frame_max: usize) -> Self {
        let methods = queues.iter().map(|queue| {
            let (mut frame, routing_key) = (Vec::new(), queue.as_bytes());
            let publish =
                Method::BasicPublish { reserved: 0, exchange: b"", routing_key, mandatory: false, immediate: false };
            put_method(&mut frame, CHANNEL, &publish);
            frame
        });
        let delivery_mode = [0x10, 0, if transient { 1 } else { 2 }];
        // Random, so that a broker gains nothing by compressing it.
        let mut body = vec![0; size];
        rand::fill(&mut body[..]);
        let (mut header, mut content) = (Vec::new(), Vec::new());
        put_content_header(&mut header, CHANNEL, &delivery_mode, size);
        put_content(&mut content, CHANNEL, &delivery_mode, &body, frame_max);
        // Seven bytes of a frame precede its payload.
        Self { methods: methods.collect(), content, stamp_offset: header.len() + 7 }
    }

    fn write(&self, method: &[u8], stamp: Stamp, output: &mut Vec<u8>) {
        output.extend_from_slice(method);
        let start = output.len() + self.stamp_offset;
        output.extend_from_slice(&self.content);
        output[start..start + Stamp::SIZE].copy_from_slice(&stamp.encode());
    }
}

/// Runs until it fails or is dropped: after its last publish it still takes confirms and heartbeats.
pub async fn produce(
    run: &Run<'_>,
    producer: u16,
    template: &Template,
    connection: &mut Connection,
) -> Result<Infallible> {
    let options = run.options;
    let schedule = Schedule { producer, producers: options.producers, rate: options.rate };
    let count = schedule.share(options.count.unwrap_or(u64::MAX));
    let window = if options.confirm == 0 { usize::MAX } else { options.confirm };
    let methods: Vec<_> = queues_of(producer, options.producers, &template.methods).collect();
    let (mut sequence, mut alarm) = (0, pin!(Fuse::terminated()));
    loop {
        if !run.stopped.get() && connection.output.is_empty() {
            let (now, mut ledger) = (run.now(), run.ledger.borrow_mut());
            while sequence < count && ledger.unanswered(producer) < window && connection.output.len() < BATCH_SIZE {
                // A late message keeps the time when it was due, so a stall counts against all that it held up.
                let due = schedule.due(sequence).unwrap_or(now);
                if due > now {
                    if alarm.is_terminated() {
                        alarm.set(run.sleep_until(due).fuse());
                    }
                    break;
                }
                let method = methods[sequence as usize % methods.len()];
                template.write(method, Stamp { producer, sequence, due }, &mut connection.output);
                ledger.publish(producer, due);
                run.last_publish.set(now);
                sequence += 1;
            }
        }
        tokio::select! {
            biased;
            outcome = connection.transfer() => outcome?,
            () = &mut alarm => {}
        }
        take_answers(run, producer, connection)?;
    }
}

fn take_answers(run: &Run<'_>, producer: u16, connection: &mut Connection) -> Result<()> {
    let (now, mut ledger) = (run.now(), run.ledger.borrow_mut());
    connection.drain(|event, _| {
        match event {
            Event::Method(
                method @ (Method::BasicAck { delivery_tag, multiple }
                | Method::BasicNack { delivery_tag, multiple, .. }),
            ) => {
                ledger.answer(producer, delivery_tag, multiple, matches!(method, Method::BasicAck { .. }), now)?;
                run.last_arrival.set(now);
            }
            Event::Method(Method::ConnectionBlocked { reason }) => *run.blocked.borrow_mut() = Some(reason.into()),
            Event::Method(Method::ConnectionUnblocked) => *run.blocked.borrow_mut() = None,
            _ => {}
        }
        Ok(())
    })
}
