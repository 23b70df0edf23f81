//! The addresses of links and messages.

use std::borrow::Cow;

use super::fault::{Result, fault};
use crate::address::PREFIX;
use crate::message::amqp10::{QUEUES, unquote};
use crate::message::mqtt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address<'a> {
    Queue {
        name: Cow<'a, str>,
        made_if_missing: bool,
    },
    /// Without a key, a message's subject serves as one.
    Exchange {
        name: Cow<'a, str>,
        key: Option<Cow<'a, str>>,
    },
    /// One of FluxMQ's, with its prefix. Where it is `keyed`, a message's subject is added to it.
    Shared {
        address: Cow<'a, str>,
        keyed: bool,
    },
    Management,
}

impl<'a> Address<'a> {
    /// A bare name means what the `capabilities` of its terminus say.
    #[inline]
    pub fn parse(text: &'a str, capabilities: &[&str]) -> Result<Self> {
        Self::read(text, capabilities).ok_or_else(|| {
            fault!(AmqpError::InvalidField, "bad address '{text:.255}': expected /queues/NAME or /exchanges/NAME[/KEY]")
        })
    }

    #[inline]
    fn read(text: &'a str, capabilities: &[&str]) -> Option<Self> {
        let named = |name: &Cow<'_, str>| !name.is_empty();
        if let Some(name) = text.strip_prefix(QUEUES) {
            return Some(Self::Queue { name: unquote(name).filter(named)?, made_if_missing: false });
        }
        if let Some(rest) = text.strip_prefix("/exchanges/") {
            let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
            let name = unquote(name).filter(|name| named(name) && name != "amq.default" && !key.contains('/'))?;
            return Some(Self::Exchange { name, key: Some(unquote(key)?) });
        }
        // RabbitMQ's older forms quote nothing but slashes.
        let plain =
            |part: &str| Some(Cow::Owned(part.replace("%2F", "/"))).filter(|name| named(name) && name.len() <= 255);
        let shared = |address: Cow<'a, str>, keyed| (address.len() <= 255).then_some(Self::Shared { address, keyed });
        Some(match text.splitn(5, '/').collect::<Vec<_>>()[..] {
            ["$queue", _, ..] => shared(text.into(), false)?,
            [first, ..] if !first.is_empty() && capabilities.contains(&"queue") => {
                shared(format!("{PREFIX}{text}").into(), true)?
            }
            [first, ..] if !first.is_empty() && capabilities.contains(&"topic") => {
                Self::Exchange { name: mqtt::EXCHANGE.into(), key: Some(plain(text)?) }
            }
            ["", "management"] => Self::Management,
            ["", "queue"] => Self::Exchange { name: "".into(), key: None },
            [name] | ["", "queue", name] => Self::Queue { name: plain(name)?, made_if_missing: true },
            ["", "amq", "queue", name] => Self::Queue { name: plain(name)?, made_if_missing: false },
            ["", "topic", key] => Self::Exchange { name: mqtt::EXCHANGE.into(), key: Some(plain(key)?) },
            ["", "exchange", name] | ["", "exchange", name, ""] => Self::Exchange { name: plain(name)?, key: None },
            ["", "exchange", name, key] => Self::Exchange { name: plain(name)?, key: Some(plain(key)?) },
            _ => return None,
        })
    }

    pub fn into_owned(self) -> Address<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Queue { name, made_if_missing } => Address::Queue { name: own(name), made_if_missing },
            Self::Exchange { name, key } => Address::Exchange { name: own(name), key: key.map(own) },
            Self::Shared { address, keyed } => Address::Shared { address: own(address), keyed },
            Self::Management => Address::Management,
        }
    }

    /// The exchange and the routing key of a message with this subject.
    #[inline]
    pub fn route<'b>(&'b self, subject: impl FnOnce() -> Result<Option<&'b str>>) -> Result<(&'b str, Cow<'b, str>)> {
        let (exchange, key): (&str, Cow<'_, str>) = match self {
            Self::Queue { name: key, .. } | Self::Shared { address: key, keyed: false } => ("", (&**key).into()),
            Self::Exchange { name, key: Some(key) } => (name, (&**key).into()),
            Self::Exchange { name, key: None } => (name, subject()?.unwrap_or_default().into()),
            Self::Shared { address, keyed: true } => {
                ("", subject()?.map_or((&**address).into(), |subject| format!("{address}/{subject}").into()))
            }
            Self::Management => return Err(fault!(AmqpError::InvalidField, "/management needs a pair of links")),
        };
        match key.len() {
            0..=255 => Ok((exchange, key)),
            length => Err(fault!(
                AmqpError::InvalidField,
                "the subject makes a routing key of {length} bytes, not at most 255"
            )),
        }
    }
}
