//! What clients and operators can see, tested against the real binary.
//!
//! Every test starts a process of its own, on an address of its own in 127.0.0.0/8. With `TEST_BROKER_HOST` set, the
//! tests that begin with `Broker::start` use the broker at that host instead, each in a scratch vhost. That is how
//! their reply codes and texts are checked against RabbitMQ. Tests that begin with `Node` hold for Leveret alone.

mod support;

mod access;
mod acks;
mod addresses;
mod admin_commands;
mod amqp10;
mod arguments;
mod backlog;
mod backup;
mod browsing;
mod channels;
mod cluster;
mod collector;
mod command_line;
mod console;
mod consumers;
mod content;
mod crashes;
mod damage;
mod dead_letters;
mod deduplication;
mod definitions;
mod delays;
mod exchange_types;
mod exchanges;
mod expiry;
mod formats;
mod frames;
mod handshake;
mod limits;
mod management;
mod metrics;
mod migrating;
mod moving;
mod mqtt;
mod overflow;
mod permissions;
mod policies;
mod prefetch;
mod proxy;
mod publishing;
mod queue_api;
mod queues;
mod reply_to;
mod restarts;
mod retries;
mod routing;
mod selectors;
mod sessions;
mod shovels;
mod stream_groups;
mod streams;
mod tls;
mod tokens;
mod transactions;
mod users;
mod vhosts;
