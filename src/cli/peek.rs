//! `leveret peek`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use indicatif::HumanDuration;
use serde_json::{Value, json};

use super::api::{Api, ApiOptions};
use super::table::{items, printable, table, text};
use crate::shard::wall_clock;

/// How much of a body a table shows.
const PREVIEW_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Options {
    #[arg(required_unless_present = "delayed", value_parser = NonEmptyStringValueParser::new())]
    queue: Option<String>,
    /// Only these messages, such as 7 or 10-19
    ids: Vec<String>,
    /// Held dead letters have not left the queue yet, and waiting ones wait for room in it [default: ready]
    #[arg(long, value_parser = ["ready", "unacknowledged", "backing-off", "held", "waiting"])]
    state: Option<String>,
    /// Show the delayed messages of the virtual host
    #[arg(long, conflicts_with = "queue")]
    delayed: bool,
    /// How many to show
    #[arg(long, short = 'n', default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    /// Go on where an earlier page ended
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// With --json, give at most this many bytes of each body
    #[arg(long, default_value_t = 50_000, value_name = "BYTES")]
    truncate: u32,
    /// The virtual host
    #[arg(long, default_value = "/", value_parser = NonEmptyStringValueParser::new())]
    vhost: String,
    #[command(flatten)]
    api: ApiOptions,
}

fn notes(message: &Value) -> String {
    let ahead =
        |field: &str| Some(HumanDuration(Duration::from_millis(message[field].as_u64()?.saturating_sub(wall_clock()))));
    let death = message.pointer("/properties/headers/x-death/0");
    let notes = [
        death.map(|death| format!("{} in {}", text(&death["reason"]), text(&death["queue"]))),
        message["delivery_count"].as_u64().filter(|count| *count > 0).map(|count| format!("returned {count}x")),
        ahead("due_at").map(|time| format!("due in {time:#}")),
        ahead("expires_at").map(|time| format!("expires in {time:#}")),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(", ")
}

fn row(message: &Value) -> Vec<String> {
    let body = message["payload"].as_str().filter(|_| message["payload_encoding"] == "string").unwrap_or("(binary)");
    let cut = body.char_indices().nth(PREVIEW_CHARS).map_or(body.into(), |(end, _)| format!("{}...", &body[..end]));
    let cells = ["id", "exchange", "routing_key", "payload_bytes"].map(|field| text(&message[field]));
    cells.into_iter().chain([notes(message), printable(&cut)]).collect()
}

pub fn run(options: Options) -> Result<()> {
    let Options { queue, ids, state, count, mut cursor, truncate, vhost, .. } = options;
    let (api, mut messages) = (Api::new(&options.api)?, Vec::new());
    let (path, subject) = match &queue {
        Some(queue) => (vec!["queues", &vhost, queue, "messages"], format!("queue {queue:?}")),
        None => (vec!["delayed-messages", &vhost], "the delayed messages".into()),
    };
    // A page may be empty although more are to come.
    while messages.is_empty() {
        let (count, truncate, ids) =
            (count.to_string(), truncate.to_string(), Some(ids.join(",")).filter(|ids| !ids.is_empty()));
        let fields = [
            ("count", Some(count)),
            ("truncate", Some(truncate)),
            ("state", state.clone()),
            ("ids", ids),
            ("cursor", cursor),
        ];
        let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let page = api.get_with(&path, &query).with_context(|| format!("cannot read {subject} in vhost {vhost:?}"))?;
        messages.extend(items(&page["items"]).cloned());
        cursor = page["cursor"].as_str().map(String::from);
        if cursor.is_none() {
            break;
        }
    }
    let mut shown = match messages.is_empty() {
        true => "no messages".into(),
        false => table(messages.iter().map(row), &["ID", "EXCHANGE", "KEY", "BYTES", "NOTES", "BODY"]),
    };
    shown.extend(cursor.iter().map(|cursor| format!("\nfor more, add --cursor {}", printable(cursor))));
    options.api.report(&shown, &json!({ "items": messages, "cursor": cursor }))
}
