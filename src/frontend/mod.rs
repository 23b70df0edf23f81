//! The protocols that clients speak. Each only translates, to and from the broker.

pub mod amqp;
pub mod amqp091;
mod driver;
pub mod http;
mod line;
mod output;
pub mod transport;
mod uploads;
