//! A node's settings. Adding one takes an entry in the table below, and its row in `docs/configuration.md`.

mod sources;
#[cfg(test)]
mod tests;
mod value;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use bytesize::ByteSize;
pub use sources::{Assignment, from_environment, from_file, from_flags};
use value::{Value, at_least, between, long_enough};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr $(, $check:expr)?;)+) => {
        #[derive(Clone, PartialEq, Eq)]
        pub struct Settings {
            $($(#[$doc])* pub $name: $type),+
        }

        const NAMES: &[&str] = &[$(stringify!($name)),+];

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default),+ }
            }
        }

        impl Settings {
            /// An error says what the value must be.
            fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
                $(if name == stringify!($name) {
                    self.$name = Value::parse(text)?;
                    $($check(&self.$name)?;)?
                })+
                Ok(())
            }
        }

        impl fmt::Debug for Settings {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct("Settings")
                    $(.field(stringify!($name), if is_secret(stringify!($name)) { &"hidden" } else { &self.$name }))+
                    .finish()
            }
        }
    };
}

// name: type = default, check;
settings! {
    /// The address of every listener, and the source address of connections to peers.
    bind: IpAddr = Ipv4Addr::LOCALHOST.into();
    data_dir: PathBuf = "./leveret-data".into();
    amqp_port: u16 = 5672;
    http_port: u16 = 15672;
    cluster_port: u16 = 25672;
    peers: Vec<String> = Vec::new();
    /// `None` stands for the bind address.
    advertise: Option<String> = None;
    /// Present whenever there are peers.
    cluster_secret: Option<String> = None, long_enough(32);
    admin_user: String = "admin".into();
    admin_password: Option<String> = None;
    log_format: LogFormat = LogFormat::Text;
    log_level: tracing::Level = tracing::Level::INFO;
    /// `None` leaves it to the broker, which derives it from the cgroup.
    memory_limit: Option<ByteSize> = None;
    disk_free_limit: ByteSize = ByteSize::gib(1);
    disk_timeout_seconds: u16 = 20, at_least(2);
    max_message_size: ByteSize = ByteSize::mib(128), between(ByteSize::b(1), ByteSize::mib(512));
    max_connections: u32 = 100_000, at_least(1);
    channel_max: u16 = 2047, at_least(1);
    frame_max: u32 = 131_072, at_least(4096);
    heartbeat_seconds: u16 = 60;
    handshake_timeout_seconds: u16 = 10, at_least(1);
    node_timeout_seconds: u16 = 5, at_least(2);
    replica_log_entries: u32 = 100_000, at_least(100);
}

/// Going by the name keeps a new secret out of errors and `Debug` without anyone having to mark it.
fn is_secret(name: &str) -> bool {
    name.ends_with("_secret") || name.ends_with("_password")
}

impl Settings {
    /// Applies the assignments to the defaults. Of two for one setting, the later wins.
    pub fn load(assignments: impl IntoIterator<Item = Assignment>) -> Result<Self> {
        let mut settings = Self::default();
        for Assignment { name, text, origin } in assignments {
            settings.set(name, &text).map_err(|expected| match is_secret(name) {
                true => anyhow!("{origin} must be {expected}"),
                false => anyhow!("{origin} must be {expected}, not {text:?}"),
            })?;
        }
        if !settings.peers.is_empty() && settings.cluster_secret.is_none() {
            bail!(
                "peers needs a cluster_secret: set LEVERET_CLUSTER_SECRET to the same 32 random characters on every node"
            );
        }
        Ok(settings)
    }
}
