//! The value of a `shovel` parameter. Each key is enforced or refused.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::uri::Uri;
use crate::message::Table;
use crate::message::json::{from_json, object_of, properties_from_json};
use crate::relay::Subscription;
use crate::relay::amqp091::{Destination, Exchange, Presence};

const MAX_URIS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

pub struct Definition {
    /// Of the source, and of the destination. Each end takes any of its own.
    pub(super) uris: [Vec<Uri>; 2],
    pub(super) subscription: Subscription,
    pub(super) destination: Destination,
    pub(super) delete_after: DeleteAfter,
    pub(super) reconnect_delay: Duration,
    pub(super) adds_forward_headers: bool,
    pub(super) adds_timestamp: bool,
    /// Encoded.
    pub(super) properties: Option<Vec<u8>>,
    /// The queues, exchanges and keys of both ends, under their keys.
    pub(super) endpoints: Vec<(&'static str, String)>,
}

/// The keys that have not been read yet.
struct Keys {
    rest: Map<String, Value>,
    endpoints: Vec<(&'static str, String)>,
}

impl Keys {
    /// Any further name is an older one, and the first that is given counts.
    fn take<T>(&mut self, names: &[&str], read: impl Fn(Value) -> Result<T>) -> Result<Option<T>> {
        let given = names.iter().filter_map(|name| self.rest.remove_entry(*name)).filter(|(_, value)| !value.is_null());
        let all = given.map(|(name, value)| read(value).context(name)).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().next())
    }

    fn name(&mut self, key: &str) -> Result<Option<String>> {
        let read = |value: Value| value.as_str().filter(|name| name.len() <= 255).map(String::from);
        self.take(&[key], |value| read(value).context("expected a string of at most 255 bytes"))
    }

    fn endpoint(&mut self, key: &'static str) -> Result<Option<String>> {
        let name = self.name(key)?;
        self.endpoints.extend(name.clone().map(|name| (key, name)));
        Ok(name)
    }

    fn flag(&mut self, names: &[&str]) -> Result<bool> {
        Ok(self.take(names, |value| value.as_bool().context("expected true or false"))?.unwrap_or(false))
    }

    fn table(&mut self, key: &str) -> Result<Table> {
        Ok(self.take(&[key], |value| Ok(from_json(&object(value)?)?))?.unwrap_or_default())
    }

    fn uris(&mut self, end: &str) -> Result<Vec<Uri>> {
        let key = format!("{end}-uri");
        let uris = self.take(&[&key], |value| {
            let texts = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            ensure!((1..=MAX_URIS).contains(&texts.len()), "expected 1 to {MAX_URIS} URIs");
            texts.iter().map(|text| Uri::parse(text.as_str().context("expected a URI")?)).collect::<Result<Vec<_>>>()
        })?;
        let uris = uris.with_context(|| format!("{key} is missing"))?;
        self.take(&[&format!("{end}-protocol")], |value| match value.as_str() {
            Some("amqp091") => Ok(()),
            Some("local") if uris.iter().all(|uri| uri.address.is_none()) => Ok(()),
            _ => bail!("expected amqp091, or local with a URI that has no host; `leveret collect` speaks AMQP 1.0"),
        })?;
        Ok(uris)
    }

    fn presence(&mut self, end: &str) -> Result<(bool, Table)> {
        let is_predeclared = self.flag(&[&format!("{end}-predeclared")])?;
        let arguments = self.table(&format!("{end}-queue-args"))?;
        ensure!(!is_predeclared || arguments == Table::default(), "{end}-queue-args goes without {end}-predeclared");
        Ok((is_predeclared, arguments))
    }

    fn subscription(&mut self) -> Result<Subscription> {
        let count = |value: Value| u16::deserialize(value).ok().context("expected 0 to 65535");
        let prefetch = self.take(&["src-prefetch-count", "prefetch-count"], count)?.unwrap_or(1000);
        let common = Subscription {
            prefetch: if prefetch == 0 { u16::MAX } else { prefetch },
            arguments: self.table("src-consumer-args")?,
            tag: self.name("src-consumer-name")?.unwrap_or_default(),
            ..Subscription::default()
        };
        let ((is_predeclared, arguments), key) = (self.presence("src")?, self.endpoint("src-exchange-key")?);
        Ok(match (self.endpoint("src-queue")?, self.endpoint("src-exchange")?) {
            (Some(queue), None) if !queue.is_empty() => {
                ensure!(key.is_none_or(|key| key.is_empty()), "src-exchange-key needs src-exchange");
                let presence = if is_predeclared { Presence::Existing } else { Presence::IfMissing(arguments) };
                Subscription { queue, presence, ..common }
            }
            (None, Some(exchange)) => Subscription {
                exchange: Some(Exchange::existing(exchange)),
                keys: vec![key.unwrap_or_default()],
                presence: Presence::Exclusive(arguments),
                ..common
            },
            _ => bail!("expected either src-queue or src-exchange"),
        })
    }

    fn destination(&mut self) -> Result<Destination> {
        let ((is_predeclared, arguments), routing_key) = (self.presence("dest")?, self.endpoint("dest-exchange-key")?);
        match (self.endpoint("dest-queue")?, self.endpoint("dest-exchange")?) {
            (Some(queue), None) if !queue.is_empty() && routing_key.as_ref().is_none_or(String::is_empty) => {
                let presence = if is_predeclared { Presence::Existing } else { Presence::IfMissing(arguments) };
                Ok(Destination::queue(queue, presence))
            }
            (Some(_), _) => bail!("dest-queue must be a name, and goes without dest-exchange and dest-exchange-key"),
            (None, _) if arguments != Table::default() => bail!("dest-queue-args needs dest-queue"),
            (None, exchange) => {
                // An exchange that was asked for may route a message nowhere, as for any publisher.
                let mandatory = exchange.as_ref().is_none_or(String::is_empty);
                Ok(Destination { exchange, routing_key, queue: None, mandatory })
            }
        }
    }
}

fn object(value: Value) -> Result<Map<String, Value>> {
    object_of(value).context("expected an object")
}

fn delete_after(value: Value) -> Result<DeleteAfter> {
    match (value.as_str(), value.as_u64()) {
        (Some("never"), _) => Ok(DeleteAfter::Never),
        (Some("queue-length"), _) => Ok(DeleteAfter::QueueLength),
        (_, count) => count.map(DeleteAfter::Count).context("expected never, queue-length or a number"),
    }
}

impl Definition {
    pub fn parse(value: Value) -> Result<Self> {
        let mut keys = Keys { rest: object(value)?, endpoints: Vec::new() };
        keys.take(&["ack-mode"], |mode| {
            (mode == "on-confirm").then_some(()).context("expected on-confirm, since the other modes lose messages")
        })?;
        let seconds = |value: Value| {
            let seconds = value.as_f64().filter(|seconds| *seconds == 0.0 || (0.1..=86_400.0).contains(seconds));
            seconds.map(Duration::from_secs_f64).context("expected 0, or 0.1 to 86400 seconds")
        };
        let properties = |value| Ok(properties_from_json(&object(value)?)?);
        let definition = Self {
            uris: [keys.uris("src")?, keys.uris("dest")?],
            subscription: keys.subscription()?,
            destination: keys.destination()?,
            delete_after: keys.take(&["src-delete-after", "delete-after"], delete_after)?.unwrap_or(DeleteAfter::Never),
            reconnect_delay: keys.take(&["reconnect-delay"], seconds)?.unwrap_or(Duration::from_secs(5)),
            adds_forward_headers: keys.flag(&["dest-add-forward-headers", "add-forward-headers"])?,
            adds_timestamp: keys.flag(&["dest-add-timestamp-header", "add-timestamp-header"])?,
            properties: keys.take(&["dest-publish-properties", "publish-properties"], properties)?,
            endpoints: keys.endpoints,
        };
        match keys.rest.keys().next() {
            Some(key) => bail!("a shovel does not have the key {key:?}"),
            None => Ok(definition),
        }
    }

    /// `name` is the definer's, if that is a stored user.
    pub fn check_rights(
        &self,
        name: Option<&str>,
        is_administrator: bool,
        may_enter: impl Fn(&str) -> bool,
    ) -> Result<()> {
        for uri in self.uris.iter().flatten() {
            let acts_as_definer = uri.address.is_none() && uri.user.is_none() && uri.password.is_none();
            ensure!(name.is_some() || !acts_as_definer, "a token expires, so the URI must name a user");
            if let Some(privilege) = uri.privilege(name).filter(|_| !is_administrator) {
                bail!("only an administrator's shovel may {privilege}");
            }
            ensure!(
                uri.address.is_some() || may_enter(&uri.vhost),
                "the user may not connect to vhost {:?}",
                uri.vhost
            );
        }
        Ok(())
    }

    /// The keys that RabbitMQ's status has, and that hold no secret.
    pub fn describe(&self) -> Map<String, Value> {
        let mut all = Map::from_iter(self.endpoints.iter().map(|(key, name)| (key.to_string(), name.clone().into())));
        for (end, uris) in ["src", "dest"].into_iter().zip(&self.uris) {
            all.insert(format!("{end}-uri"), uris[0].shown().into());
            all.insert(format!("{end}-protocol"), "amqp091".into());
        }
        all
    }
}
