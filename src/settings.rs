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
use ipnet::IpNet;
pub use sources::{Assignment, from_environment, from_file, from_flags};
use value::{Value, at_least, between, long_enough, safe_url};

use crate::auth::{Hashing, Issuer};
use crate::ids::Zone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// The part of a client's certificate that names its user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginFrom {
    DistinguishedName,
    CommonName,
    Dns,
    Email,
    Uri,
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
    amqps_port: u16 = 5671;
    mqtt_port: u16 = 1883;
    mqtts_port: u16 = 8883;
    ws_port: u16 = 15675;
    wss_port: u16 = 15676;
    coap_port: u16 = 0;
    http_port: u16 = 15672;
    https_port: u16 = 15671;
    cluster_port: u16 = 25672;
    peers: Vec<String> = Vec::new();
    /// `None` stands for the bind address.
    advertise: Option<String> = None;
    zone: Zone = None;
    /// Present whenever there are peers.
    cluster_secret: Option<String> = None, long_enough(32);
    admin_user: String = "admin".into();
    admin_password: Option<String> = None;
    password_hashing: Hashing = Hashing::Argon2id;
    definitions_file: Option<PathBuf> = None;
    tls_certificate: Option<PathBuf> = None;
    tls_key: Option<PathBuf> = None;
    tls_client_ca: Option<PathBuf> = None;
    tls_require_client_certificate: bool = false;
    tls_login_from: LoginFrom = LoginFrom::DistinguishedName;
    /// The balancers that begin each connection with a PROXY header.
    proxy_from: Vec<IpNet> = Vec::new();
    jwt_key_file: Option<PathBuf> = None;
    jwt_secret: Option<String> = None, long_enough(32);
    jwt_jwks_url: Option<String> = None, safe_url;
    jwt_jwks_ca: Option<PathBuf> = None;
    /// Present whenever there are keys.
    jwt_issuer: Option<String> = None;
    jwt_audience: String = "rabbitmq".into();
    /// `None` stands for the audience and a dot.
    jwt_scope_prefix: Option<String> = None;
    jwt_scope_claims: Vec<String> = vec!["scope".into()];
    jwt_user_claims: Vec<String> = vec!["sub".into(), "client_id".into()];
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
    login_timeout_seconds: u32 = 28_800, at_least(1);
    mqtt_max_session_expiry_seconds: u32 = 86_400;
    node_timeout_seconds: u16 = 5, at_least(2);
    replica_log_entries: u32 = 100_000, at_least(100);
}

/// Going by the name keeps a new secret out of errors and `Debug` without anyone having to mark it.
fn is_secret(name: &str) -> bool {
    name.ends_with("_secret") || name.ends_with("_password") || name.ends_with("_url")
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
        let (certificate, client_ca) = (settings.tls_certificate.is_some(), settings.tls_client_ca.is_some());
        let needs = [
            (certificate, "tls_certificate", settings.tls_key.is_some(), "tls_key"),
            (settings.tls_key.is_some(), "tls_key", certificate, "tls_certificate"),
            (client_ca, "tls_client_ca", certificate, "tls_certificate"),
            (settings.tls_require_client_certificate, "tls_require_client_certificate", client_ca, "tls_client_ca"),
            (settings.takes_tokens(), "a key for tokens", settings.jwt_issuer.is_some(), "jwt_issuer"),
            (
                settings.jwt_issuer.is_some(),
                "jwt_issuer",
                settings.takes_tokens(),
                "jwt_jwks_url, jwt_key_file or jwt_secret",
            ),
        ];
        if let Some((_, given, _, missing)) = needs.into_iter().find(|(given, _, present, _)| *given && !present) {
            bail!("{given} needs {missing}");
        }
        Ok(settings)
    }

    /// The ports that the node listens on, by RabbitMQ's names for their protocols. Port 0 turns one off.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, u16)> + use<> {
        let tls = self.tls_certificate.is_some();
        let all = [
            ("amqp", self.amqp_port, true),
            ("amqp/ssl", self.amqps_port, tls),
            ("clustering", self.cluster_port, self.cluster_secret.is_some()),
            ("coap", self.coap_port, true),
            ("http", self.http_port, true),
            ("http/web-mqtt", self.ws_port, true),
            ("https", self.https_port, tls),
            ("https/web-mqtt", self.wss_port, tls),
            ("mqtt", self.mqtt_port, true),
            ("mqtt/ssl", self.mqtts_port, tls),
        ];
        all.into_iter().filter(|(_, port, on)| *on && *port != 0).map(|(protocol, port, _)| (protocol, port))
    }

    /// `None` if the node takes no tokens.
    pub fn issuer(&self) -> Option<Issuer> {
        Some(Issuer {
            name: self.jwt_issuer.clone()?,
            secret: self.jwt_secret.clone(),
            key_file: self.jwt_key_file.clone(),
            jwks_url: self.jwt_jwks_url.clone(),
            jwks_ca: self.jwt_jwks_ca.clone(),
            audience: self.jwt_audience.clone(),
            scope_prefix: self.jwt_scope_prefix.clone().unwrap_or_else(|| format!("{}.", self.jwt_audience)),
            scope_claims: self.jwt_scope_claims.clone(),
            user_claims: self.jwt_user_claims.clone(),
        })
    }

    fn takes_tokens(&self) -> bool {
        self.jwt_key_file.is_some() || self.jwt_secret.is_some() || self.jwt_jwks_url.is_some()
    }
}
