//! `leveret publish`.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::api::{Api, ApiOptions};

/// In base64, this just fits a request.
const MAX_BODY_BYTES: u64 = 14_000_000;

#[derive(clap::Args)]
#[command(after_help = "It returns once the message is confirmed, and fails if no queue took it.")]
pub struct Options {
    /// The routing key. Without --exchange, that is a queue's name
    key: String,
    /// The body [default: standard input]
    body: Option<String>,
    #[arg(short, long, default_value = "amq.default")]
    exchange: String,
    /// The virtual host
    #[arg(long, default_value = "/")]
    vhost: String,
    /// A header whose value is text; for other types, use --properties
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// A JSON object, such as '{"content_type": "text/plain", "headers": {"x-delay": 5000}}'
    #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    properties: Map<String, Value>,
    #[command(flatten)]
    api: ApiOptions,
}

fn header(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).context("it must be NAME=VALUE")
}

pub fn run(Options { key, body, exchange, vhost, headers, mut properties, api: options }: Options) -> Result<()> {
    let (api, mut bytes) = (Api::new(&options)?, Vec::new());
    match body {
        Some(body) => bytes = body.into(),
        None => {
            _ = std::io::stdin().take(MAX_BODY_BYTES + 1).read_to_end(&mut bytes).context("cannot read the body")?
        }
    }
    ensure!(bytes.len() as u64 <= MAX_BODY_BYTES, "the body has more than {MAX_BODY_BYTES} bytes: use an AMQP client");
    properties.entry("delivery_mode").or_insert(2.into());
    for (name, value) in headers {
        let all = properties.entry("headers").or_insert(json!({})).as_object_mut();
        all.context("headers in --properties must be an object")?.insert(name, value.into());
    }
    let payload = BASE64_STANDARD.encode(&bytes);
    let message =
        json!({ "routing_key": key, "payload": payload, "payload_encoding": "base64", "properties": properties });
    let exchange = if exchange.is_empty() { "amq.default" } else { &exchange };
    let answer = api.post(&["exchanges", &vhost, exchange, "publish"], message.to_string());
    let answer = answer.with_context(|| format!("cannot publish to exchange {exchange:?} in vhost {vhost:?}"))?;
    ensure!(
        answer["routed"] == true,
        "exchange {exchange:?} routes the key {key:?} to no queue, so the message is dropped"
    );
    options.report(&format!("published {} bytes", bytes.len()), &answer)
}
