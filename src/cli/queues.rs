//! `leveret queues`.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Map, Value, json};

use super::api::{Api, ApiOptions};
use super::table::{items, table, table_of, text};

const COLUMNS: [(&str, &str); 9] = [
    ("VHOST", "/vhost"),
    ("NAME", "/name"),
    ("TYPE", "/type"),
    ("STATE", "/state"),
    ("READY", "/messages_ready"),
    ("UNACKED", "/messages_unacknowledged"),
    ("CONSUMERS", "/consumers"),
    ("IN/S", "/message_stats/publish_details/rate"),
    ("OUT/S", "/message_stats/deliver_get_details/rate"),
];

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    /// The virtual host [default: / for one queue, and all for a list]
    #[arg(long, global = true, value_parser = NonEmptyStringValueParser::new())]
    vhost: Option<String>,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(clap::Args)]
struct Queue {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
}

#[derive(Default, clap::Args)]
struct Filter {
    /// A regular expression for the names
    pattern: Option<String>,
    /// Put those with the most messages first
    #[arg(long)]
    longest: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the queues, which is also what no subcommand does
    List(Filter),
    /// Show one queue
    Show(Queue),
    /// Declare a durable queue, unless it exists
    Declare {
        #[command(flatten)]
        queue: Queue,
        /// A JSON object, such as '{"x-max-length": 1000}'
        #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
        arguments: Map<String, Value>,
    },
    /// Drop a queue's ready messages
    Purge(Queue),
    /// Delete a queue, which must be empty
    Delete {
        #[command(flatten)]
        queue: Queue,
        /// Delete it with its messages
        #[arg(long)]
        force: bool,
    },
}

fn list(api: &Api, vhost: Option<&str>, Filter { pattern, longest }: &Filter) -> Result<(String, Value)> {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(pattern.iter().flat_map(|pattern| [("name", &**pattern), ("use_regex", "true")]));
    query.extend_pairs([("sort", "messages"), ("sort_reverse", "true")].into_iter().filter(|_| *longest));
    let path: Vec<_> = ["queues"].into_iter().chain(vhost).collect();
    let queues = api.get_with(&path, &query.finish()).context("cannot list the queues")?;
    Ok((table_of(items(&queues), &COLUMNS), queues))
}

pub fn run(options: Options) -> Result<()> {
    let (api, vhost) = (Api::new(&options.api)?, options.vhost.as_deref().unwrap_or("/"));
    let failed = |verb: &str, name: &str| format!("cannot {verb} queue {name:?} in vhost {vhost:?}");
    let (text, json) = match options.action.as_ref().unwrap_or(&Action::List(Filter::default())) {
        Action::List(filter) => list(&api, options.vhost.as_deref(), filter)?,
        Action::Show(Queue { name }) => {
            let queue = api.get(&["queues", vhost, name]).with_context(|| failed("find", name))?;
            let fields = queue.as_object().into_iter().flatten().filter(|(key, _)| !key.ends_with("_details"));
            (table(fields.map(|(key, value)| vec![key.clone(), text(value)]), &["FIELD", "VALUE"]), queue)
        }
        Action::Declare { queue: Queue { name }, arguments } => {
            let created = api.put(&["queues", vhost, name], &json!({ "durable": true, "arguments": arguments }));
            let created = created.with_context(|| failed("declare", name))?;
            let text =
                if created { format!("declared queue {name:?}") } else { format!("queue {name:?} already exists") };
            (text, json!({ "name": name, "created": created }))
        }
        Action::Purge(Queue { name }) => {
            api.delete(&["queues", vhost, name, "contents"]).with_context(|| failed("purge", name))?;
            (format!("purged queue {name:?}"), json!({ "name": name, "purged": true }))
        }
        Action::Delete { queue: Queue { name }, force } => {
            let query = if *force { "" } else { "if-empty=true" };
            api.delete_with(&["queues", vhost, name], query).with_context(|| failed("delete", name))?;
            (format!("deleted queue {name:?}"), json!({ "name": name, "deleted": true }))
        }
    };
    options.api.report(&text, &json)
}
