//! Leveret, a message broker. `docs/architecture.md` explains how the modules fit together.

pub mod auth;
pub mod blocking;
pub mod broker;
pub mod cli;
pub mod cluster;
pub mod error;
pub mod frontend;
pub mod ids;
pub mod journal;
pub mod mailbox;
pub mod message;
pub mod node;
pub mod queue;
pub mod settings;
pub mod shard;
pub mod storage;
pub mod topology;
