//! Leveret, a message broker. `docs/architecture.md` explains how the modules fit together.

pub mod cli;
pub mod error;
pub mod frontend;
pub mod message;
pub mod node;
pub mod settings;
