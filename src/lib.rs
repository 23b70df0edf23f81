//! Leveret, a message broker. `docs/architecture.md` explains how the modules fit together.

pub mod address;
pub mod archive;
pub mod auth;
pub mod blocking;
pub mod broker;
pub mod cli;
pub mod cluster;
pub mod definitions;
pub mod error;
pub mod frontend;
pub mod ids;
pub mod journal;
pub mod machine;
pub mod mailbox;
pub mod message;
pub mod meter;
pub mod node;
pub mod pattern;
pub mod queue;
pub mod settings;
pub mod shard;
pub mod storage;
pub mod text;
pub mod tls;
pub mod topology;
