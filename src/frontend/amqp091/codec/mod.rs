//! AMQP 0-9-1 frames and methods, in both directions. Decoding borrows, and allocates nothing.

mod frame;
mod method;

pub use frame::*;
pub use method::{Long, Method};
