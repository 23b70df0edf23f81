//! AMQP 0-9-1.

mod channel;
pub mod codec;
mod connection;
mod content;
mod handshake;
mod outgoing;

pub(super) use handshake::{await_close_ok, open};
