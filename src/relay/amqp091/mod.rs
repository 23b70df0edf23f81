//! AMQP 0-9-1, through `lapin`.

mod connection;
mod pipe;
mod source;
mod target;

pub use connection::{Connection, Exchange, Presence};
pub use source::Consumer;
pub use target::{Destination, Publisher};
