//! Shovels: the relay inside the cluster, defined by RabbitMQ's `shovel` parameters.

mod definition;
mod host;
mod route;
mod uri;

pub use definition::Definition;
pub use host::host;

pub const COMPONENT: &str = "shovel";
