//! A broker's URL, taken apart so that messages can name the broker without its password.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::relay::{Address, Login, Peer, Security};

/// Has the password of a URL that names only a user. It needs no encoding, and so can come straight from a secret.
pub const PASSWORD_VARIABLE: &str = "LEVERET_PASSWORD";
/// Without TLS, and with it.
pub const AMQP_PORTS: [u16; 2] = [5672, 5671];

#[derive(Clone)]
pub struct Endpoint {
    /// `host:port`
    pub address: String,
    /// Without brackets, as a certificate has it.
    pub host: String,
    pub port: u16,
    pub is_secure: bool,
    pub user: String,
    pub password: String,
    /// Still percent-encoded, and without a slash at its end.
    pub path: String,
}

impl Endpoint {
    pub fn amqp(url: &str) -> Result<Self> {
        Self::parse(url, "amqp", AMQP_PORTS)
    }

    pub fn http(url: &str) -> Result<Self> {
        Self::parse(url, "http", [80, 443])
    }

    /// A URL without a user logs in as `guest`. An `s` after the scheme asks for TLS.
    fn parse(text: &str, scheme: &str, [plain_port, secure_port]: [u16; 2]) -> Result<Self> {
        let form =
            || format!("the URL must be {scheme}://user:password@host:port, with special characters percent-encoded");
        let url = Url::parse(text).with_context(form)?;
        let is_secure = url.scheme() == format!("{scheme}s");
        // A stray `/`, `?` or `#` in a password would turn the user into the host.
        let is_plain = !url.path().contains('@') && url.query().is_none() && url.fragment().is_none();
        let host = url.host_str().filter(|_| (url.scheme() == scheme || is_secure) && is_plain).with_context(form)?;
        let (user, password) = match (url.username(), url.password()) {
            ("", None) => ("guest", "guest".into()),
            (user, Some(password)) => (user, decode(password)?),
            (user, None) => (user, std::env::var(PASSWORD_VARIABLE).unwrap_or_default()),
        };
        let port = url.port_or_known_default().unwrap_or(if is_secure { secure_port } else { plain_port });
        Ok(Self {
            address: format!("{host}:{port}"),
            port,
            host: host.trim_matches(['[', ']']).into(),
            is_secure,
            user: decode(user)?,
            password,
            path: url.path().trim_end_matches('/').into(),
        })
    }

    pub fn at_port(&self, port: u16) -> Self {
        Self {
            address: Address { host: self.host.clone(), port }.to_string(),
            port,
            path: String::new(),
            ..self.clone()
        }
    }

    /// The path of an AMQP URL.
    pub fn vhost(&self) -> Result<String> {
        decode(self.path.strip_prefix('/').unwrap_or("/"))
    }

    /// For an AMQP URL.
    pub fn peer(&self, ca: Option<&Path>, patience: Duration) -> Result<Peer> {
        let config = self.is_secure.then(|| crate::tls::for_client(ca)).transpose()?;
        Ok(Peer {
            addresses: vec![Address { host: self.host.clone(), port: self.port }],
            vhost: self.vhost()?,
            login: Login::Plain(self.user.clone(), self.password.clone()),
            security: config.map(|config| Security { config, server_name: None }),
            patience,
            heartbeat_seconds: 0,
        })
    }
}

fn decode(part: &str) -> Result<String> {
    Ok(percent_decode_str(part).decode_utf8().context("the URL is not UTF-8 once decoded")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> Result<[String; 4]> {
        Endpoint::amqp(text).map(|url| [url.address, url.user, url.password, url.path])
    }

    #[test]
    fn credentials_are_decoded_and_missing_parts_get_defaults() {
        assert_eq!(parts("amqp://me:p%40ss@[::1]:1/%2f").unwrap(), ["[::1]:1", "me", "p@ss", "/%2f"]);
        assert_eq!(parts("amqp://localhost/").unwrap(), ["localhost:5672", "guest", "guest", ""]);
        assert_eq!(parts("amqps://localhost").unwrap()[0], "localhost:5671");
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for text in ["me:hunter2@localhost", "ftp://me:hunter2@localhost", "amqp://me:1/hunter2@localhost", "hunter2"] {
            assert!(!format!("{:#}", parts(text).unwrap_err()).contains("hunter2"));
        }
    }
}
