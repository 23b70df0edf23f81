mod bridges;
mod messages;
mod queues;
mod refusals;
pub mod retained;
mod sessions;
