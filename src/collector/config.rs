//! The file of devices.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::body::Encoding;
use super::connection::{self, Protocol};
use super::http::Endpoint;
use super::yaml::{self, Fields, Item};
use crate::message::Table;
use crate::message::json::{from_json, to_json};
use crate::relay::amqp091::{Destination, Exchange, Presence};
use crate::relay::{BackOff, Login, Peer, Subscription, Terms};

const MAX_KEYS: usize = 64;
const NUMERIC_ARGUMENTS: [&str; 11] = [
    "x-consumer-timeout",
    "x-delivery-limit",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-priority",
    "x-quorum-initial-group-size",
    "x-stream-max-segment-size-bytes",
    "x-stream-offset",
];
/// No broker that is known takes a larger message.
const MAX_ARRIVAL_BYTES: usize = 512 << 20;
const GIB: u64 = 1 << 30;

pub struct Device {
    pub(super) id: i64,
    pub(super) name: String,
    pub(super) is_enabled: bool,
    pub(super) parses_json: bool,
    pub(super) protocol: Protocol,
    pub(super) peer: Peer,
    pub(super) subscription: Subscription,
    pub(super) workers: usize,
    pub(super) terms: Terms,
    pub(super) encoding: Encoding,
    pub(super) max_decompression_bytes: usize,
    pub(super) outlet: Outlet,
}

pub enum Outlet {
    Stdout,
    File(PathBuf),
    Http(Arc<Endpoint>),
    Amqp091(Peer, Destination),
    Amqp10(Peer, String),
}

/// Reads a list of devices, which may stand under the key `devices`. Paths begin at `root`.
pub fn read(text: &str, root: &Path) -> Result<Vec<Device>> {
    let (mut devices, mut ids) = (Vec::new(), HashSet::new());
    for mut list in yaml::documents(text)? {
        if !list.is_list() {
            let mut top = list.fields().map_err(|_| list.error("expected a list of devices"))?;
            list = top.get("devices").ok_or_else(|| list.error("expected a list of devices, each begun by a dash"))?;
            top.finish()?;
        }
        for item in list.items() {
            let device = device(item.fields()?, root)?;
            ensure!(ids.insert(device.id), item.error(format!("another device has the id {}", device.id)));
            devices.push(device);
        }
    }
    ensure!(!devices.is_empty(), "the file has no devices");
    Ok(devices)
}

fn device(mut fields: Fields, root: &Path) -> Result<Device> {
    let (id, name) = (fields.required("id")?.integer()?, fields.required("name")?.short_text()?);
    fields.required("type")?.choice(&[("rabbitmq", ()), ("amqp", ())])?;
    // These two are for people.
    _ = ["description", "tags"].map(|key| fields.get(key));
    let (is_enabled, pipelines) = (fields.switch("status", true)?, fields.filled("pipelines"));
    for pipeline in pipelines.iter().flat_map(Item::items) {
        pipeline.choice(&[("json_parser", ())])?;
    }
    let mut properties = fields.required("properties")?.fields()?;
    let (protocol, peer) = connection::read(&mut properties, root)?;
    let buffer_bytes = size(properties.get("max_buffer_size"), 1024..=2 * GIB, 128 << 20)?;
    let subscription = subscription(&mut properties, protocol, buffer_bytes)?;
    let workers = clamped(properties.get("workers"), 4, 1, 64)?;
    let threads = if properties.switch("reuse", true)? { std::thread::available_parallelism()?.get() } else { workers };
    let encodings = [("identity", Encoding::Identity), ("gzip", Encoding::Gzip), ("auto", Encoding::Auto)];
    let encoding = properties.choice("content_encoding", &encodings)?;
    let max_decompression_bytes = size(properties.get("max_decompression_size"), 1024..=GIB, 64 << 20)?;
    let longest = Duration::from_secs(properties.number("max_reconnect_interval", 1..=3600, 30)?);
    properties.finish()?;
    let outlet = outlet(fields.required("target")?.fields()?, root)?;
    fields.finish()?;
    if let (Some(pipelines), Outlet::Amqp091(..) | Outlet::Amqp10(..)) = (&pipelines, &outlet) {
        bail!(pipelines.error("they shape records, and a broker gets each message as it is"));
    }
    let back_off = BackOff { first: Duration::from_secs(1), longest };
    Ok(Device {
        id,
        name,
        is_enabled,
        parses_json: pipelines.is_some(),
        protocol,
        peer,
        subscription,
        workers: workers.min(threads),
        terms: Terms { buffer_bytes, back_off, persists: false, rejects: true },
        encoding,
        max_decompression_bytes,
        outlet,
    })
}

/// A number beyond the limits is read as a near one, with a warning.
fn clamped(item: Option<Item>, default: usize, if_negative: usize, max: usize) -> Result<usize> {
    let Some(item) = item else { return Ok(default) };
    let given = item.integer()?;
    let taken = usize::try_from(given).map_or(if_negative, |given| if given == 0 { default } else { given.min(max) });
    if taken as i64 != given {
        item.warn(&format!("{given} is read as {taken}"));
    }
    Ok(taken)
}

/// `32MB` and `32MiB` are the same.
fn size(item: Option<Item>, range: RangeInclusive<u64>, default: usize) -> Result<usize> {
    let read = |text: &str| {
        let unit = text.trim().trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
        let shift = match &*unit.trim().to_ascii_lowercase() {
            "" | "b" => Some(0),
            "k" | "kb" | "kib" => Some(10),
            "m" | "mb" | "mib" => Some(20),
            "g" | "gb" | "gib" => Some(30),
            _ => None,
        };
        let number = text.trim().strip_suffix(unit).and_then(|number| number.parse::<f64>().ok());
        let bytes = number.zip(shift).map(|(number, shift)| (number * f64::from(1 << shift)) as u64);
        let bytes = bytes.with_context(|| format!("expected a size such as 64MB, not {text:?}"))?;
        ensure!(range.contains(&bytes), "expected 1KB to {}GB, not {text:?}", range.end() / GIB);
        Ok(bytes as usize)
    };
    item.map_or(Ok(default), |item| item.parse(read))
}

fn table(item: Option<Item>) -> Result<Table> {
    let Some(item) = item else { return Ok(Table::default()) };
    let read = |(name, value): (String, Item)| {
        // Where the broker takes one type only, quotes do not decide it.
        let value = match &*name {
            "x-dead-letter-exchange" | "x-dead-letter-routing-key" | "alternate-exchange" if !value.is_blank() => {
                value.text()?.into()
            }
            _ if NUMERIC_ARGUMENTS.contains(&&*name) => value.integer().map(Value::from).or_else(|_| value.json())?,
            _ => value.json()?,
        };
        Ok((name, value))
    };
    let entries = item.fields()?.rest().map(read).collect::<Result<_>>()?;
    from_json(&entries).map_err(|error| item.error(error.text))
}

fn subscription(properties: &mut Fields, protocol: Protocol, buffer_bytes: usize) -> Result<Subscription> {
    let (mut exchange, mut queue) = (properties.fields("exchange")?, properties.fields("queue")?);
    let (name, selector) = (queue.required("name")?, properties.filled("selector"));
    let prefetch = clamped(properties.get("prefetch_count"), 10_000, 10_000, u16::MAX.into())? as u16;
    let common = Subscription {
        prefetch,
        buffer_bytes,
        max_message_bytes: buffer_bytes,
        max_arrival_bytes: buffer_bytes.max(MAX_ARRIVAL_BYTES),
        ..Subscription::default()
    };
    if protocol == Protocol::Amqp10 {
        if let Some((_, item)) = exchange.rest().chain(queue.rest()).find(|(_, item)| !item.is_blank()) {
            bail!(item.error("AMQP 1.0 declares and binds nothing, and takes only queue.name"));
        }
        let selector = selector.map(|item| item.text()).transpose()?;
        return Ok(Subscription { queue: name.text()?, selector, ..common });
    }
    if let Some(selector) = selector {
        bail!(selector.error("it needs protocol: \"1.0\""));
    }
    let kind = exchange.filled("type").map_or(Ok("topic".into()), |item| item.short_text())?;
    let declared = Exchange {
        name: exchange.filled("name").map_or(Ok(String::new()), |item| item.short_text())?,
        kind: if kind == "header" { "headers".into() } else { kind },
        durable: exchange.switch("durable", true)?,
        passive: exchange.switch("passive", false)?,
        arguments: table(exchange.get("arguments"))?,
    };
    let key = queue.get("key");
    let keys = key.iter().flat_map(Item::items).map(|key| key.short_text()).collect::<Result<Vec<_>>>()?;
    match &key {
        Some(key) if keys.len() > MAX_KEYS => bail!(key.error(format!("expected at most {MAX_KEYS} keys"))),
        Some(key) if declared.name.is_empty() => key.warn("nothing is bound, since there is no exchange.name"),
        _ if keys.is_empty() && !declared.name.is_empty() => name.warn("nothing is bound, since there is no queue.key"),
        _ => {}
    }
    let (durable, arguments) = (queue.switch("durable", true)?, table(queue.get("arguments"))?);
    let consume_arguments = table(queue.get("consume_arguments"))?;
    let is_stream = arguments.get("x-queue-type").is_some_and(|kind| kind.as_str() == Some("stream"));
    if is_stream || consume_arguments.get("x-stream-offset").is_some() {
        name.warn("each worker reads the whole of a stream, from x-stream-offset at every connect");
    }
    let presence =
        if queue.switch("passive", false)? { Presence::Existing } else { Presence::Declared { durable, arguments } };
    exchange.finish().and(queue.finish())?;
    let exchange = Some(declared).filter(|exchange| !exchange.name.is_empty());
    Ok(Subscription { exchange, keys, queue: name.short_text()?, presence, arguments: consume_arguments, ..common })
}

fn outlet(mut fields: Fields, root: &Path) -> Result<Outlet> {
    let kinds = ["stdout", "file", "http", "rabbitmq", "amqp"].map(|name| (name, name));
    let outlet = match fields.required("type")?.choice(&kinds)? {
        "stdout" => Outlet::Stdout,
        "file" => Outlet::File(std::path::absolute(root.join(fields.required("path")?.text()?))?),
        "http" => Outlet::Http(Endpoint::read(&mut fields, root)?.into()),
        _ => match connection::read(&mut fields, root)? {
            (Protocol::Amqp10, peer) => Outlet::Amqp10(peer, fields.required("queue")?.text()?),
            (Protocol::Amqp091, peer) => Outlet::Amqp091(peer, destination(&mut fields)?),
        },
    };
    fields.finish().map(|()| outlet)
}

fn destination(fields: &mut Fields) -> Result<Destination> {
    let [queue, exchange, key] = [fields.filled("queue"), fields.filled("exchange"), fields.get("key")];
    match (queue, exchange, key.map(|key| key.short_text()).transpose()?) {
        (Some(queue), None, None) => Ok(Destination::queue(queue.short_text()?, Presence::IfMissing(Table::default()))),
        (None, Some(exchange), routing_key) => {
            Ok(Destination { exchange: Some(exchange.short_text()?), routing_key, queue: None, mandatory: true })
        }
        _ => Err(fields.owner.error("expected either queue, or exchange and perhaps key")),
    }
}

fn describe_peer(protocol: Protocol, peer: &Peer) -> Value {
    let (authentication, user) = match &peer.login {
        Login::Plain(user, _) => ("plain", Some(user)),
        Login::AmqPlain(user, _) => ("amqplain", Some(user)),
        Login::External => ("external", None),
        Login::Anonymous => ("anonymous", None),
    };
    json!({
        "protocol": if protocol == Protocol::Amqp10 { "1.0" } else { "0-9-1" },
        "address": Vec::from_iter(peer.addresses.iter().map(ToString::to_string)),
        "vhost": peer.vhost, "authentication": authentication, "username": user, "tls": peer.security.is_some(),
        "connect_timeout": peer.patience.as_secs(), "heartbeat": peer.heartbeat_seconds,
    })
}

impl Device {
    /// With its defaults filled in, and without its secrets.
    pub fn describe(&self) -> Value {
        let Subscription { exchange, keys, queue, presence, arguments, selector, prefetch, .. } = &self.subscription;
        let exchange = exchange.as_ref().map(|Exchange { name, kind, durable, passive, arguments }| {
            json!({ "name": name, "type": kind, "durable": durable, "passive": passive, "arguments": to_json(arguments.view()) })
        });
        let declared = match presence {
            Presence::Declared { durable, arguments } => {
                json!({ "durable": durable, "arguments": to_json(arguments.view()) })
            }
            _ => Value::Null,
        };
        let target = match &self.outlet {
            Outlet::Stdout => json!({ "type": "stdout" }),
            Outlet::File(path) => json!({ "type": "file", "path": path.to_string_lossy() }),
            Outlet::Http(http) => json!({ "type": "http", "origin": http.origin, "batch_size": http.batch_size }),
            Outlet::Amqp091(peer, Destination { exchange, routing_key, .. }) => json!({
                "type": "amqp", "broker": describe_peer(Protocol::Amqp091, peer), "exchange": exchange, "key": routing_key,
            }),
            Outlet::Amqp10(peer, address) => {
                json!({ "type": "amqp", "broker": describe_peer(Protocol::Amqp10, peer), "queue": address })
            }
        };
        json!({
            "id": self.id, "name": self.name, "status": self.is_enabled, "json_parser": self.parses_json,
            "broker": describe_peer(self.protocol, &self.peer), "exchange": exchange, "selector": selector,
            "queue": { "name": queue, "key": keys, "declared": declared, "consume_arguments": to_json(arguments.view()) },
            "prefetch_count": prefetch, "workers": self.workers, "max_buffer_size": self.terms.buffer_bytes,
            "content_encoding": format!("{:?}", self.encoding).to_lowercase(),
            "max_decompression_size": self.max_decompression_bytes,
            "max_reconnect_interval": self.terms.back_off.longest.as_secs(), "target": target,
        })
    }
}
