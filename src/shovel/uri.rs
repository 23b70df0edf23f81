//! RabbitMQ's AMQP URIs. No error repeats one, since it may hold a password.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::DEFAULT_VERSIONS;

use crate::auth::GUEST;
use crate::message::amqp10::quote;
use crate::relay::{Address, Login, Peer, Security};
use crate::tls::{self, Trust};

const FORM: &str = "expected amqp://user:password@host:port/vhost, with special characters percent-encoded";

#[derive(Clone, Default)]
pub struct Uri {
    /// `None` for this cluster.
    pub address: Option<Address>,
    pub vhost: String,
    pub user: Option<String>,
    pub password: Option<String>,
    is_secure: bool,
    mechanism: Option<String>,
    heartbeat_seconds: Option<u16>,
    timeout_millis: Option<u32>,
    skips_verification: bool,
    server_name: Option<String>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

fn decode(part: &str) -> Result<String> {
    Ok(percent_decode_str(part).decode_utf8().ok().context(FORM)?.into())
}

impl Uri {
    pub fn parse(text: &str) -> Result<Self> {
        // The URL parser takes no login without a host.
        let (scheme, rest) = text.trim().split_once("://").context(FORM)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let is_local = authority.is_empty() || authority.ends_with('@');
        let url = url::Url::parse(&format!("{scheme}://{authority}{}{rest}", if is_local { "here" } else { "" }));
        // A stray `/`, `?` or `#` in a password would turn the user into the host.
        let url = url.ok().filter(|url| ["amqp", "amqps"].contains(&url.scheme()) && !rest.contains(['@', '#']));
        let url = url.context(FORM)?;
        let (is_secure, path) = (url.scheme() == "amqps", url.path().strip_prefix('/').unwrap_or_default());
        let host = url.host_str().filter(|_| !path.contains('/')).context(FORM)?.trim_matches(['[', ']']).into();
        let mut uri = Self {
            address: (!is_local).then(|| Address { host, port: url.port().unwrap_or(5672 - u16::from(is_secure)) }),
            vhost: if path.is_empty() { "/".into() } else { decode(path)? },
            user: Some(decode(url.username())?).filter(|user| !user.is_empty()),
            password: url.password().map(decode).transpose()?,
            is_secure,
            ..Self::default()
        };
        ensure!(uri.vhost.len() <= 255, "a vhost's name has at most 255 bytes");
        ensure!(!is_local || !is_secure && url.query().is_none(), "a URI without a host takes neither TLS nor options");
        url.query_pairs().try_for_each(|(name, value)| uri.set(&name, &value))?;
        ensure!(uri.certificate.is_some() == uri.key.is_some(), "certfile and keyfile go together");
        Ok(uri)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let number = || format!("{name} must be a whole number");
        match (name, &*value.to_ascii_lowercase()) {
            ("heartbeat", _) => self.heartbeat_seconds = Some(value.parse().ok().with_context(number)?),
            ("connection_timeout", _) => self.timeout_millis = Some(value.parse().ok().with_context(number)?),
            ("auth_mechanism", known @ ("plain" | "amqplain" | "external")) => self.mechanism = Some(known.into()),
            _ if !self.is_secure => bail!("amqp:// takes heartbeat, connection_timeout and auth_mechanism"),
            ("verify", mode @ ("verify_peer" | "verify_none")) => self.skips_verification = mode == "verify_none",
            ("server_name_indication", name) if name != "disable" => self.server_name = Some(name.into()),
            ("cacertfile", _) => self.ca = Some(value.into()),
            ("certfile", _) => self.certificate = Some(value.into()),
            ("keyfile", _) => self.key = Some(value.into()),
            _ => bail!(
                "amqps:// takes heartbeat, connection_timeout, auth_mechanism, verify, server_name_indication, \
                 cacertfile, certfile and keyfile"
            ),
        }
        Ok(())
    }

    /// What it does that only an administrator may ask for.
    pub fn privilege(&self, definer: Option<&str>) -> Option<&'static str> {
        let user = self.user.as_deref();
        match &self.address {
            _ if self.ca.is_some() || self.key.is_some() => Some("read a node's files"),
            None if self.password.is_none() => {
                (definer.is_none() || user.is_some() && user != definer).then_some("log in without a password")
            }
            // It is for those who are on the machine.
            _ => user.is_none_or(|user| user == GUEST).then_some("log in as guest"),
        }
    }

    /// It reads files.
    pub fn peer(&self) -> Result<Peer> {
        let [user, password] = [&self.user, &self.password].map(|given| given.clone().unwrap_or(GUEST.into()));
        Ok(Peer {
            addresses: self.address.iter().cloned().collect(),
            vhost: self.vhost.clone(),
            login: match self.mechanism.as_deref() {
                Some("external") => Login::External,
                Some("amqplain") => Login::AmqPlain(user, password),
                _ => Login::Plain(user, password),
            },
            security: self.is_secure.then(|| self.security()).transpose()?,
            patience: Duration::from_millis(self.timeout_millis.filter(|millis| *millis > 0).unwrap_or(30_000).into()),
            heartbeat_seconds: self.heartbeat_seconds.unwrap_or(10),
        })
    }

    fn security(&self) -> Result<Security> {
        let trust = match &self.ca {
            _ if self.skips_verification => Trust::Anyone,
            Some(ca) => Trust::Only(tls::authorities(ca)?),
            None => Trust::Host,
        };
        let read = |(certificate, key): (&PathBuf, &PathBuf)| {
            anyhow::Ok((tls::certificates(certificate)?, tls::private_key(key)?))
        };
        let identity = self.certificate.as_ref().zip(self.key.as_ref()).map(read).transpose()?;
        Ok(Security { config: tls::client(trust, identity, DEFAULT_VERSIONS)?, server_name: self.server_name.clone() })
    }

    /// Without the login and the query.
    pub fn shown(&self) -> String {
        let address = self.address.as_ref().map(ToString::to_string).unwrap_or_default();
        let vhost = if self.vhost == "/" { String::new() } else { format!("/{}", quote(&self.vhost)) };
        format!("amqp{}://{address}{vhost}", if self.is_secure { "s" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_shown_without_its_login() {
        let cases = [
            ("amqp://", "amqp://"),
            ("amqp://me:hunter2@/a%20b", "amqp:///a%20b"),
            ("amqps://me:hunter2@[::1]/%2f?verify=verify_peer", "amqps://[::1]:5671"),
        ];
        for (text, shown) in cases {
            assert_eq!(Uri::parse(text).unwrap().shown(), shown);
        }
    }

    #[test]
    fn a_bad_uri_is_refused_without_showing_its_password() {
        for text in ["hunter2", "http://me:hunter2@host", "amqp://me:1/hunter2@host", "amqp://host?hunter2=hunter2"] {
            assert!(!format!("{:#}", Uri::parse(text).err().unwrap()).contains("hunter2"));
        }
    }
}
