//! `leveret policies`.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Map, Value, json};

use super::api::{Api, ApiOptions};
use super::table::text;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// The virtual host
    #[arg(long, global = true, default_value = "/", value_parser = NonEmptyStringValueParser::new())]
    vhost: String,
    /// Act on operator policies, which cap what policies and arguments ask for
    #[arg(long, global = true)]
    operator: bool,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the policies: name, pattern, what it applies to, priority and definition
    List,
    /// Add a policy, or replace the one of this name
    Set {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// A regular expression for the names of queues or exchanges
        pattern: String,
        /// A JSON object, such as '{"max-length": 1000}'
        #[arg(value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
        definition: Map<String, Value>,
        /// Of the policies that match, the one with the highest priority applies
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
        /// all, exchanges, queues, classic_queues, quorum_queues or streams
        #[arg(long, default_value = "all")]
        apply_to: String,
    },
    /// Delete a policy
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
}

fn row(policy: &Value) -> String {
    ["name", "pattern", "apply-to", "priority", "definition"].map(|key| text(&policy[key])).join("\t")
}

pub fn run(options: Options) -> Result<()> {
    let (api, vhost) = (Api::new(&options.api)?, &options.vhost);
    let (path, noun) = if options.operator { ("operator-policies", "operator policy") } else { ("policies", "policy") };
    let (text, json) = match &options.action {
        Action::List => {
            let policies = api.get(&[path, vhost]).with_context(|| format!("cannot list the policies of {vhost:?}"))?;
            let rows = policies.as_array().context("the answer is not a list of policies")?.iter().map(row);
            (rows.collect::<Vec<_>>().join("\n"), policies)
        }
        Action::Set { name, pattern, definition, priority, apply_to } => {
            let body =
                json!({ "pattern": pattern, "definition": definition, "priority": priority, "apply-to": apply_to });
            let created = api.put(&[path, vhost, name], &body);
            let created = created.with_context(|| format!("cannot set {noun} {name:?} in vhost {vhost:?}"))?;
            let verb = if created { "added" } else { "replaced" };
            (format!("{verb} {noun} {name:?}"), json!({ "name": name, "created": created }))
        }
        Action::Delete { name } => {
            let deleted = api.delete(&[path, vhost, name]);
            deleted.with_context(|| format!("cannot delete {noun} {name:?} in vhost {vhost:?}"))?;
            (format!("deleted {noun} {name:?}"), json!({ "name": name, "deleted": true }))
        }
    };
    options.api.report(&text, &json)
}
