//! The protocols that clients speak. Each only translates, to and from the broker.

pub mod amqp091;
pub mod http;
mod output;
pub mod transport;
