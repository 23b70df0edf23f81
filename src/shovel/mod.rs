//! Shovels: the relay inside the cluster, defined by RabbitMQ's `shovel` parameters.

mod definition;
mod host;
mod route;
mod uri;

use std::sync::Arc;

use tokio::io::DuplexStream;

use crate::broker::{Broker, Origin};
pub use definition::Definition;
pub use host::host;

/// Opens a socket to this node's own front end, which checks permissions as for any client.
type Entrance = fn(Origin, Arc<Broker>) -> DuplexStream;

pub const COMPONENT: &str = "shovel";
