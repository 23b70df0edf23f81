//! The fixture, two clients, and ways to wait.

mod arguments;
mod browsing;
mod certificates;
mod client;
mod cluster;
mod device;
mod disk;
mod endpoint;
mod load;
mod methods;
mod node;
mod streams;
mod tables;
mod wire;
mod wire_steps;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use arguments::*;
pub use browsing::*;
pub use certificates::*;
pub use client::*;
pub use cluster::*;
pub use device::*;
pub use disk::*;
pub use endpoint::*;
pub use leveret::frontend::amqp091::codec::Method::{self, *};
pub use load::*;
pub use methods::*;
pub use node::*;
pub use streams::*;
pub use tables::*;
pub use wire::*;

/// The time allowed for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// Patterns that let a user do everything.
pub const EVERYTHING: [&str; 3] = [".*"; 3];

/// An empty list of bodies, for comparisons.
pub const NOTHING: [&str; 0] = [];

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, condition), "gave up waiting until {what}");
}

#[track_caller]
pub fn settles_at<T: PartialEq + Debug>(expected: T, mut probe: impl FnMut() -> T) {
    if !holds_within(PATIENCE, || probe() == expected) {
        assert_eq!(probe(), expected);
    }
}

pub fn holds_within(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// The bodies "0", "1" and so on.
pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Bytes that do not compress.
pub fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    rand::fill(&mut bytes[..]);
    bytes
}
