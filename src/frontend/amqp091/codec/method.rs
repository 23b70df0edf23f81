//! Every method of AMQP 0-9-1 with RabbitMQ's extensions, as one table.

use bytes::BufMut;

use crate::message::{Malformed, Reader, TableRef, put_long, put_short};

/// A long string.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Long<'a>(pub &'a [u8]);

/// The type of an argument. Consecutive flags share an octet, so `bit` counts those just before this argument.
trait Argument<'a>: Sized {
    const IS_FLAG: bool = false;
    fn read(reader: &mut Reader<'a>, bit: u8, flags: &mut u8) -> Result<Self, Malformed>;
    fn write(&self, out: &mut Vec<u8>, bit: u8);
}

macro_rules! arguments {
    ($($type:ty: |$reader:ident| $read:expr, |$value:ident, $out:ident| $write:expr;)+) => {$(
        impl<'a> Argument<'a> for $type {
            #[inline]
            fn read($reader: &mut Reader<'a>, _: u8, _: &mut u8) -> Result<Self, Malformed> {
                $read
            }
            #[inline]
            fn write(&self, $out: &mut Vec<u8>, _: u8) {
                let $value = *self;
                $write
            }
        }
    )+};
}

// Names are `&str`. The methods that carry content take any bytes, as RabbitMQ's do.
arguments! {
    u8: |reader| reader.u8(), |value, out| out.push(value);
    u16: |reader| reader.u16(), |value, out| out.extend_from_slice(&value.to_be_bytes());
    u32: |reader| reader.u32(), |value, out| out.extend_from_slice(&value.to_be_bytes());
    u64: |reader| reader.u64(), |value, out| out.extend_from_slice(&value.to_be_bytes());
    &'a [u8]: |reader| reader.short(), |value, out| put_short(out, value);
    &'a str: |reader| str::from_utf8(reader.short()?).map_err(|_| Malformed::NotUtf8),
        |value, out| put_short(out, &value.as_bytes()[..value.floor_char_boundary(255)]);
    Long<'a>: |reader| reader.long().map(Long), |value, out| put_long(out, value.0);
    TableRef<'a>: |reader| TableRef::parse(reader.long()?), |value, out| put_long(out, value.entries());
}

impl Argument<'_> for bool {
    const IS_FLAG: bool = true;

    #[inline]
    fn read(reader: &mut Reader<'_>, bit: u8, flags: &mut u8) -> Result<Self, Malformed> {
        if bit == 0 {
            *flags = reader.u8()?;
        }
        Ok(*flags >> bit & 1 == 1)
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>, bit: u8) {
        match out.last_mut() {
            Some(flags) if bit > 0 => *flags |= u8::from(*self) << bit,
            _ => out.push((*self).into()),
        }
    }
}

/// The number of flags that directly precede the argument of type `T`.
#[inline]
fn next_bit<'a, T: Argument<'a>>(count: &mut u8) -> u8 {
    std::mem::replace(count, if T::IS_FLAG { *count + 1 } else { 0 })
}

macro_rules! methods {
    ($($class:literal $id:literal $name:literal $variant:ident $({ $($field:ident: $type:ty),+ })?)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Method<'a> {
            $($variant $({ $($field: $type),+ })?),+
        }

        impl<'a> Method<'a> {
            #[inline(always)]
            pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
                let (mut reader, mut bits, mut flags) = (Reader(payload), 0, 0);
                let method = match (reader.u16()?, reader.u16()?) {
                    $(($class, $id) => Self::$variant $({
                        $($field: Argument::read(&mut reader, next_bit::<$type>(&mut bits), &mut flags)?),+
                    })?,)+
                    (class, id) => return Err(Malformed::UnknownMethod(class, id)),
                };
                reader.finish().map(|()| method)
            }

            #[inline(always)]
            pub fn encode(&self, out: &mut Vec<u8>) {
                let ((class, id), mut bits) = (self.id(), 0);
                out.put_u32(u32::from(class) << 16 | u32::from(id));
                match self {
                    $(Self::$variant $({ $($field),+ })? => {
                        $($(Argument::write($field, out, next_bit::<$type>(&mut bits));)+)?
                    })+
                }
            }

            /// The numbers of the class and of the method.
            #[inline]
            pub fn id(&self) -> (u16, u16) {
                match self {
                    $(Self::$variant { .. } => ($class, $id)),+
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name),+
                }
            }
        }

        #[cfg(test)]
        const IDS: &[(u16, u16)] = &[$(($class, $id)),+];
    };
}

methods! {
    10 10 "connection.start" ConnectionStart {
        major: u8, minor: u8, properties: TableRef<'a>, mechanisms: Long<'a>, locales: Long<'a>
    }
    10 11 "connection.start_ok" ConnectionStartOk {
        properties: TableRef<'a>, mechanism: &'a str, response: Long<'a>, locale: &'a str
    }
    10 20 "connection.secure" ConnectionSecure { challenge: Long<'a> }
    10 21 "connection.secure_ok" ConnectionSecureOk { response: Long<'a> }
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 31 "connection.tune_ok" ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 40 "connection.open" ConnectionOpen { vhost: &'a str, reserved: &'a str, insist: bool }
    10 41 "connection.open_ok" ConnectionOpenOk { reserved: &'a str }
    10 50 "connection.close" ConnectionClose { code: u16, text: &'a str, class: u16, method: u16 }
    10 51 "connection.close_ok" ConnectionCloseOk
    10 60 "connection.blocked" ConnectionBlocked { reason: &'a str }
    10 61 "connection.unblocked" ConnectionUnblocked
    10 70 "connection.update_secret" ConnectionUpdateSecret { secret: Long<'a>, reason: &'a str }
    10 71 "connection.update_secret_ok" ConnectionUpdateSecretOk

    20 10 "channel.open" ChannelOpen { reserved: &'a str }
    20 11 "channel.open_ok" ChannelOpenOk { reserved: Long<'a> }
    20 20 "channel.flow" ChannelFlow { active: bool }
    20 21 "channel.flow_ok" ChannelFlowOk { active: bool }
    20 40 "channel.close" ChannelClose { code: u16, text: &'a str, class: u16, method: u16 }
    20 41 "channel.close_ok" ChannelCloseOk

    30 10 "access.request" AccessRequest { realm: &'a str, flags: u8 }
    30 11 "access.request_ok" AccessRequestOk { ticket: u16 }

    40 10 "exchange.declare" ExchangeDeclare {
        reserved: u16, exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool,
        internal: bool, no_wait: bool, arguments: TableRef<'a>
    }
    40 11 "exchange.declare_ok" ExchangeDeclareOk
    40 20 "exchange.delete" ExchangeDelete { reserved: u16, exchange: &'a str, if_unused: bool, no_wait: bool }
    40 21 "exchange.delete_ok" ExchangeDeleteOk
    40 30 "exchange.bind" ExchangeBind {
        reserved: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool,
        arguments: TableRef<'a>
    }
    40 31 "exchange.bind_ok" ExchangeBindOk
    40 40 "exchange.unbind" ExchangeUnbind {
        reserved: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool,
        arguments: TableRef<'a>
    }
    40 51 "exchange.unbind_ok" ExchangeUnbindOk

    50 10 "queue.declare" QueueDeclare {
        reserved: u16, queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool,
        no_wait: bool, arguments: TableRef<'a>
    }
    50 11 "queue.declare_ok" QueueDeclareOk { queue: &'a str, messages: u32, consumers: u32 }
    50 20 "queue.bind" QueueBind {
        reserved: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool, arguments: TableRef<'a>
    }
    50 21 "queue.bind_ok" QueueBindOk
    50 30 "queue.purge" QueuePurge { reserved: u16, queue: &'a str, no_wait: bool }
    50 31 "queue.purge_ok" QueuePurgeOk { messages: u32 }
    50 40 "queue.delete" QueueDelete { reserved: u16, queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool }
    50 41 "queue.delete_ok" QueueDeleteOk { messages: u32 }
    50 50 "queue.unbind" QueueUnbind {
        reserved: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: TableRef<'a>
    }
    50 51 "queue.unbind_ok" QueueUnbindOk

    60 10 "basic.qos" BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool }
    60 11 "basic.qos_ok" BasicQosOk
    60 20 "basic.consume" BasicConsume {
        reserved: u16, queue: &'a str, tag: &'a str, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
        arguments: TableRef<'a>
    }
    60 21 "basic.consume_ok" BasicConsumeOk { tag: &'a str }
    60 30 "basic.cancel" BasicCancel { tag: &'a str, no_wait: bool }
    60 31 "basic.cancel_ok" BasicCancelOk { tag: &'a str }
    60 40 "basic.publish" BasicPublish {
        reserved: u16, exchange: &'a [u8], routing_key: &'a [u8], mandatory: bool, immediate: bool
    }
    60 50 "basic.return" BasicReturn { code: u16, text: &'a str, exchange: &'a [u8], routing_key: &'a [u8] }
    60 60 "basic.deliver" BasicDeliver {
        tag: &'a [u8], delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8]
    }
    60 70 "basic.get" BasicGet { reserved: u16, queue: &'a str, no_ack: bool }
    60 71 "basic.get_ok" BasicGetOk {
        delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8], messages: u32
    }
    60 72 "basic.get_empty" BasicGetEmpty { reserved: &'a str }
    60 80 "basic.ack" BasicAck { delivery_tag: u64, multiple: bool }
    60 90 "basic.reject" BasicReject { delivery_tag: u64, requeue: bool }
    60 100 "basic.recover_async" BasicRecoverAsync { requeue: bool }
    60 110 "basic.recover" BasicRecover { requeue: bool }
    60 111 "basic.recover_ok" BasicRecoverOk
    60 120 "basic.nack" BasicNack { delivery_tag: u64, multiple: bool, requeue: bool }

    85 10 "confirm.select" ConfirmSelect { no_wait: bool }
    85 11 "confirm.select_ok" ConfirmSelectOk

    90 10 "tx.select" TxSelect
    90 11 "tx.select_ok" TxSelectOk
    90 20 "tx.commit" TxCommit
    90 21 "tx.commit_ok" TxCommitOk
    90 30 "tx.rollback" TxRollback
    90 31 "tx.rollback_ok" TxRollbackOk
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn flags_share_an_octet_from_its_lowest_bit() {
        let encoded = b"\x00\x32\x00\x28\x00\x00\x01q\x06";
        let method = Method::QueueDelete { reserved: 0, queue: "q", if_unused: false, if_empty: true, no_wait: true };
        assert_eq!(Method::decode(encoded), Ok(method));
    }

    #[test]
    fn every_method_survives_encoding_and_random_bytes_never_panic() {
        let mut random = StdRng::seed_from_u64(4);
        for &(class, id) in IDS {
            let mut decoded = 0;
            for _ in 0..2000 {
                let mut bytes = [class.to_be_bytes(), id.to_be_bytes()].concat();
                let length = random.random_range(0..18);
                bytes
                    .extend((0..length).map(|_| if random.random_bool(0.8) { 0 } else { random.random_range(0..4u8) }));
                if let Ok(method) = Method::decode(&bytes) {
                    let mut again = Vec::new();
                    method.encode(&mut again);
                    assert_eq!((Method::decode(&again), again.len()), (Ok(method), bytes.len()));
                    decoded += 1;
                }
            }
            assert!(decoded > 0, "no input decoded as {class}.{id}");
        }
    }
}
