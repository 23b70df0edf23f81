//! Definitions in RabbitMQ's JSON: each entity on its own, as the management API has it, and all in one document.

pub mod entries;
pub mod export;
mod import;
mod values;

pub use import::{import, import_file, import_what_fits};
pub use values::{Object, parse};

/// Clients refuse to start below this version.
pub const RABBITMQ_VERSION: &str = "4.2.0";
