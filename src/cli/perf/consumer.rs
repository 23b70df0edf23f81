//! Takes deliveries, books them and acknowledges them.

use std::convert::Infallible;

use anyhow::{Context, Result, bail};

use super::connection::{CHANNEL, Connection, Event};
use super::options::Options;
use super::run::Run;
use super::stamp::Stamp;
use crate::frontend::amqp091::codec::{ContentHeader, Method, put_method};
use crate::message::TableRef;

pub async fn subscribe(
    connection: &mut Connection,
    options: &Options,
    queues: impl Iterator<Item = &String>,
) -> Result<()> {
    if !options.auto_ack {
        connection
            .call(&Method::BasicQos { prefetch_size: 0, prefetch_count: options.prefetch, global: false })
            .await?;
    }
    for queue in queues {
        let (no_ack, arguments) = (options.auto_ack, TableRef::default());
        let consume = Method::BasicConsume {
            reserved: 0,
            queue,
            tag: "",
            no_local: false,
            no_ack,
            exclusive: false,
            no_wait: false,
            arguments,
        };
        connection.call(&consume).await?;
    }
    Ok(())
}

/// The delivery whose frames are arriving.
#[derive(Default)]
struct Delivery {
    tag: u64,
    redelivered: bool,
    size: usize,
    arrived: usize,
    stamp: [u8; Stamp::SIZE],
}

impl Delivery {
    /// Returns whether the delivery is complete.
    fn take(&mut self, event: Event<'_>) -> Result<bool> {
        match event {
            Event::Method(Method::BasicDeliver { delivery_tag, redelivered, .. }) => {
                *self = Self { tag: delivery_tag, redelivered, ..Self::default() };
                return Ok(false);
            }
            Event::Method(Method::BasicCancel { .. }) => bail!("the broker cancelled a consumer: its queue is gone"),
            Event::Method(_) => return Ok(false),
            Event::Header(payload) => {
                self.size =
                    ContentHeader::decode(payload).context("the broker sent a malformed header")?.body_size as usize;
            }
            Event::Body(bytes) => {
                match bytes.first_chunk() {
                    Some(stamp) if self.arrived == 0 => self.stamp = *stamp,
                    // A broker may split a body anywhere.
                    _ => self.stamp.iter_mut().skip(self.arrived).zip(bytes).for_each(|(place, byte)| *place = *byte),
                }
                self.arrived += bytes.len();
            }
        }
        Ok(self.arrived >= self.size)
    }
}

/// Runs until it fails or is dropped.
pub async fn consume(run: &Run<'_>, connection: &mut Connection) -> Result<Infallible> {
    let (options, ack_every) = (run.options, run.options.ack_every());
    let (mut delivery, mut unacked) = (Delivery::default(), 0);
    loop {
        connection.transfer().await?;
        let (now, mut ledger) = (run.now(), run.ledger.borrow_mut());
        connection.drain(|event, output| {
            if !delivery.take(event)? {
                return Ok(());
            }
            if delivery.arrived == options.size {
                ledger.receive(Stamp::decode(delivery.stamp), delivery.redelivered, now);
            } else {
                ledger.counts.damaged += 1;
            }
            run.last_arrival.set(now);
            unacked += u16::from(!options.auto_ack);
            if unacked == ack_every {
                put_method(output, CHANNEL, &Method::BasicAck { delivery_tag: delivery.tag, multiple: unacked > 1 });
                unacked = 0;
            }
            Ok(())
        })?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::amqp091::codec::put_content_header;

    #[test]
    fn a_stamp_is_read_however_the_body_is_split() {
        let stamp = Stamp { producer: 7, sequence: 1 << 40, due: 99 };
        let (body, mut header) = ([stamp.encode(), [1; 16]].concat(), Vec::new());
        put_content_header(&mut header, CHANNEL, &[0, 0], body.len());
        for cut in 1..body.len() {
            let mut delivery = Delivery::default();
            let events = [Event::Header(&header[7..]), Event::Body(&body[..cut]), Event::Body(&body[cut..])];
            assert_eq!(events.map(|event| delivery.take(event).unwrap()), [false, false, true]);
            assert_eq!(Stamp::decode(delivery.stamp), stamp);
        }
    }
}
