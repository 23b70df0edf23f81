//! AMQP 1.0, through the `fe2o3-amqp` client where that can show a behaviour, and frame by frame where it cannot.

mod addresses;
pub mod client;
mod filters;
mod frames;
mod links;
mod logins;
mod management;
mod messages;
pub mod peer;
