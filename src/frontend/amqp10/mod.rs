//! AMQP 1.0.
//!
//! Each *link* is one session of the broker, with its own confirms, consumer and errors. AMQP's own *sessions* only
//! number and pace frames, so they are kept here.

mod address;
mod attach;
pub mod codec;
mod connection;
mod fault;
mod filters;
mod handshake;
mod incoming;
mod link;
mod management;
mod outgoing;
mod session;

pub(super) use handshake::{open, speaks};
