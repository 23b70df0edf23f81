mod bridges;
mod messages;
mod queues;
mod refusals;
mod retained;
mod sessions;
