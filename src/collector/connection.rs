//! The keys that say how to reach a broker, for a device and for its target.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::version::{TLS12, TLS13};

use super::yaml::{Fields, Item};
use crate::relay::{Address, Login, Peer, Security};
use crate::tls::{self, Pem, Trust};

const MAX_ADDRESSES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Amqp091,
    Amqp10,
}

pub fn read(fields: &mut Fields, root: &Path) -> Result<(Protocol, Peer)> {
    let protocol = match fields.filled("protocol") {
        None => Protocol::Amqp091,
        // What a program makes of an unquoted 1.0 when it writes the file again.
        Some(item) if item.is_plain() && item.text()? == "1" => Protocol::Amqp10,
        Some(item) => item.choice(&[("0-9-1", Protocol::Amqp091), ("1.0", Protocol::Amqp10)])?,
    };
    let (security, has_certificate) = security(fields.fields("tls")?, root)?;
    let port = match fields.number("port", 0..=65_535, 0)? as u16 {
        0 if security.is_some() => 5671,
        0 => 5672,
        port => port,
    };
    let peer = Peer {
        addresses: addresses(fields.filled("address"), port)?,
        vhost: fields.filled("vhost").map_or(Ok("/".into()), |item| item.short_text())?,
        login: login(fields, protocol, has_certificate)?,
        security,
        patience: Duration::from_secs(fields.number("connect_timeout", 1..=300, 30)?),
        heartbeat_seconds: fields.number("heartbeat", 0..=3600, 10)? as u16,
    };
    Ok((protocol, peer))
}

fn address(text: &str, port: u16) -> Result<Address> {
    // The text may be a URL with a password.
    ensure!(!text.contains(['/', '@']), "expected host or host:port, not a URL");
    let (host, port) = match text.rsplit_once(':').filter(|_| text.parse::<Ipv6Addr>().is_err() && !text.ends_with(']'))
    {
        Some((host, own)) => (host, own.parse().ok().filter(|own| *own > 0).context("a port is 1 to 65535")?),
        None => (text, port),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    ensure!(ServerName::try_from(host).is_ok(), "{host:?} is neither a host's name nor an IP address");
    Ok(Address { host: host.into(), port })
}

fn addresses(list: Option<Item>, port: u16) -> Result<Vec<Address>> {
    let Some(list) = list else { return Ok(vec![Address { host: "localhost".into(), port }]) };
    let mut all = Vec::new();
    for item in list.items() {
        let parts = |text: &str| -> Result<Vec<_>> {
            text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(|part| address(part, port)).collect()
        };
        all.extend(item.parse(parts)?);
    }
    for address in all.iter_mut().filter(|each| each.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())) {
        list.warn("a wildcard is read as localhost");
        address.host = "localhost".into();
    }
    ensure!((1..=MAX_ADDRESSES).contains(&all.len()), list.error(format!("expected 1 to {MAX_ADDRESSES} brokers")));
    Ok(all)
}

fn login(fields: &mut Fields, protocol: Protocol, has_certificate: bool) -> Result<Login> {
    let (user, password) = (fields.filled("username"), fields.filled("password"));
    let (given, here) = (fields.filled("authentication"), fields.owner.clone());
    let third = if protocol == Protocol::Amqp10 { "anonymous" } else { "amqplain" };
    let choices = ["plain", "external", third].map(|name| (name, name));
    let (method, at) = (given.as_ref().map_or(Ok("plain"), |item| item.choice(&choices))?, given.unwrap_or(here));
    let secret = password.as_ref().map(Item::text).transpose()?;
    let (user, secret) = match (method, user) {
        ("external", _) if has_certificate => return Ok(Login::External),
        ("external", _) => bail!(at.error("external needs tls.status: true, and a client certificate")),
        ("anonymous", user) => {
            user.inspect(|user| user.warn("it is not sent with anonymous"));
            return Ok(Login::Anonymous);
        }
        (_, None) if protocol == Protocol::Amqp10 => {
            at.warn("without a username the login is anonymous");
            return Ok(Login::Anonymous);
        }
        (_, None) => ("guest".into(), secret.unwrap_or("guest".into())),
        (_, Some(user)) => (user.text()?, secret.unwrap_or_default()),
    };
    Ok(if method == "amqplain" { Login::AmqPlain(user, secret) } else { Login::Plain(user, secret) })
}

/// `name` may also be the PEM text itself.
pub fn file_within(root: &Path, name: &str) -> Result<Pem> {
    if name.contains("-----BEGIN") {
        return Ok(Pem { name: "the text".into(), text: name.into() });
    }
    let path = root.join(name);
    let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
    let root = root.canonicalize()?;
    ensure!(real.starts_with(&root), "{} is outside {} (see --root)", path.display(), root.display());
    Pem::read(&path)
}

/// The minor version.
fn version(item: Option<Item>, default: u8) -> Result<u8> {
    let read = |text: &str| match text.trim().to_ascii_lowercase().trim_start_matches("tls") {
        "1.2" | "12" => Ok(2),
        "1.3" | "13" => Ok(3),
        "1.0" | "10" | "1.1" | "11" => bail!("TLS below 1.2 is not safe, and is not offered"),
        _ => bail!("expected tls1.2 or tls1.3, not {text:?}"),
    };
    item.map_or(Ok(default), |item| item.parse(read))
}

/// Also returns whether there is a client certificate.
fn security(mut fields: Fields, root: &Path) -> Result<(Option<Security>, bool)> {
    let (is_on, skips) = (fields.switch("status", false)?, fields.switch("insecure_skip_verify", false)?);
    let wanted = version(fields.filled("min_tls_version"), 2)?..=version(fields.filled("max_tls_version"), 3)?;
    let material = ["cert_name", "key_name", "ca_name", "passphrase", "server_name"].map(|key| fields.filled(key));
    let here = fields.owner.clone();
    fields.finish()?;
    ensure!(!wanted.is_empty(), here.error("min_tls_version is above max_tls_version"));
    if !is_on {
        material.iter().flatten().take(1).for_each(|item| item.warn("TLS is off, since status is not true"));
        return Ok((None, false));
    }
    let [certificate, key, ca, passphrase, server_name] = material;
    let passphrase = passphrase.map(|item| item.text()).transpose()?;
    fn load<T>(item: Option<Item>, here: &Item, default: &str, read: impl Fn(&str) -> Result<T>) -> Result<T> {
        item.map_or_else(|| read(default).map_err(|why| here.error(why)), |item| item.parse(&read))
    }
    let has_defaults = root.join("cert.pem").exists() && root.join("key.pem").exists();
    let identity = match certificate.is_some() || key.is_some() || has_defaults {
        true => Some((
            load(certificate, &here, "cert.pem", |name| file_within(root, name)?.certificates())?,
            load(key, &here, "key.pem", |name| file_within(root, name)?.private_key(passphrase.as_deref()))?,
        )),
        false => None,
    };
    let trust = match ca {
        _ if skips => {
            here.warn("the broker's certificate is not verified, so anyone on the way can pose as the broker");
            Trust::Anyone
        }
        Some(ca) => Trust::Only(ca.parse(|name| file_within(root, name)?.authorities())?),
        None => Trust::Host,
    };
    let versions = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| wanted.contains(minor));
    let (versions, has_certificate) = (Vec::from_iter(versions.map(|(_, version)| version)), identity.is_some());
    let config = tls::client(trust, identity, &versions).map_err(|why| here.error(why))?;
    let check = |name: &str| Ok(ServerName::try_from(name).map(|_| name.to_owned())?);
    let server_name = server_name.map(|item| item.parse(check)).transpose()?;
    Ok((Some(Security { config, server_name }), has_certificate))
}
