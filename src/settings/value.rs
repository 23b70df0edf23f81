//! The types of settings and their checks. Every error completes the sentence "the setting must be ...".
//!
//! Values are parsed from text by the setting's own type, so a password of digits never becomes a number.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;

use bytesize::ByteSize;

use super::LogFormat;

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

impl Value for LogFormat {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("text or json".into()),
        }
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("at least one character long".into()) } else { Ok(text.into()) }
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
