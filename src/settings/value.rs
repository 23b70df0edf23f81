//! The types of settings and their checks. Every error completes the sentence "the setting must be ...".
//!
//! Values are parsed from text by the setting's own type, so a password of digits never becomes a number.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;

use bytesize::ByteSize;

use ipnet::IpNet;

use super::{LogFormat, LoginFrom};
use crate::auth::Hashing;
use crate::ids::Zone;

pub trait Value: Sized {
    fn parse(text: &str) -> Result<Self, String>;
}

macro_rules! parsed {
    ($($type:ty: $expected:literal,)+) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                // TOML allows underscores between digits.
                text.trim().replace('_', "").parse().map_err(|_| $expected.into())
            }
        }
    )+};
}

parsed! {
    u16: "a whole number from 0 to 65535",
    u32: "a whole number from 0 to 4294967295",
    IpAddr: "an IP address, such as 0.0.0.0",
    ByteSize: "a size, such as 512MiB or 2GB",
    tracing::Level: "error, warn, info, debug or trace",
}

macro_rules! chosen {
    ($($type:ty: $expected:literal { $($word:pat => $value:expr),+ })+) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().as_str() {
                    $($word => Ok($value),)+
                    _ => Err($expected.into()),
                }
            }
        }
    )+};
}

chosen! {
    bool: "true or false" { "true" => true, "false" => false }
    LogFormat: "text or json" { "text" => Self::Text, "json" => Self::Json }
    Hashing: "argon2id, sha256 or sha512" {
        "argon2id" => Self::Argon2id, "sha256" => Self::Sha256, "sha512" => Self::Sha512
    }
    LoginFrom: "distinguished_name, common_name, dns, email or uri" {
        "distinguished_name" => Self::DistinguishedName, "common_name" => Self::CommonName,
        "dns" => Self::Dns, "email" => Self::Email, "uri" => Self::Uri
    }
}

impl Value for Vec<IpNet> {
    fn parse(text: &str) -> Result<Self, String> {
        let network = |item: &String| item.parse().ok().or_else(|| Some(item.parse::<IpAddr>().ok()?.into()));
        let networks = Vec::<String>::parse(text)?.iter().map(network).collect::<Option<_>>();
        networks.ok_or_else(|| "a list of addresses or networks, such as 10.0.0.0/24".into())
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("at least one character long".into()) } else { Ok(text.into()) }
    }
}

/// It may be empty, since that is what Kubernetes passes for a label that a pod lacks.
impl Value for Zone {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Some(text.trim()).filter(|name| !name.is_empty()).map(Into::into))
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        String::parse(text).map(Self::from)
    }
}

impl Value for Vec<String> {
    fn parse(text: &str) -> Result<Self, String> {
        let items: Self = text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect();
        match items.iter().any(|item| item.contains(char::is_whitespace)) {
            true => Err("a list separated by commas".into()),
            false => Ok(items),
        }
    }
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }
}

fn require(holds: bool, expected: String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(expected) }
}

pub fn at_least<T: Ord + Display>(least: T) -> impl Fn(&T) -> Result<(), String> {
    move |value| require(*value >= least, format!("at least {least}"))
}

pub fn between<T: Ord + Display>(least: T, most: T) -> impl Fn(&T) -> Result<(), String> {
    move |value| require(*value >= least && *value <= most, format!("between {least} and {most}"))
}

pub fn long_enough(least: usize) -> impl Fn(&Option<String>) -> Result<(), String> {
    move |text| {
        require(text.iter().all(|text| text.chars().count() >= least), format!("at least {least} characters long"))
    }
}

/// Keys that came in the clear over a network could be anybody's.
pub fn safe_url(text: &Option<String>) -> Result<(), String> {
    let is_safe = |url: url::Url| {
        let address = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
        let local = url.host_str() == Some("localhost") || address.is_some_and(|address| address.is_loopback());
        url.scheme() == "https" || url.scheme() == "http" && local
    };
    require(text.iter().all(|text| text.parse().is_ok_and(is_safe)), "an https:// address".into())
}
