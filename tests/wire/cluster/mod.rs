//! Three nodes or more. Times are printed, never asserted; `--nocapture` shows them.

mod addresses;
mod arguments;
mod claims;
mod damage;
mod failover;
mod formation;
mod haproxy;
mod management;
mod scaling;
mod serving;
mod streams;
