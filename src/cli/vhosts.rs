//! `leveret vhosts`.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::api::{Api, ApiOptions};
use super::table::text;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the virtual hosts
    List,
    /// Add a virtual host, unless it exists
    Add {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Delete a virtual host, with all its queues and messages
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
}

pub fn run(options: Options) -> Result<()> {
    let api = Api::new(&options.api)?;
    let (text, json) = match &options.action {
        Action::List => {
            let vhosts = api.get(&["vhosts"]).context("cannot list the vhosts")?;
            let all = vhosts.as_array().context("the answer is not a list of vhosts")?;
            let mut names = Vec::from_iter(all.iter().map(|vhost| text(&vhost["name"])));
            names.sort_unstable();
            (names.join("\n"), vhosts)
        }
        Action::Add { name } => {
            let created =
                api.put(&["vhosts", name], &json!({})).with_context(|| format!("cannot add vhost {name:?}"))?;
            let text = if created { format!("added vhost {name:?}") } else { format!("vhost {name:?} already exists") };
            (text, json!({ "name": name, "created": created }))
        }
        Action::Delete { name } => {
            api.delete(&["vhosts", name]).with_context(|| format!("cannot delete vhost {name:?}"))?;
            (format!("deleted vhost {name:?}"), json!({ "name": name, "deleted": true }))
        }
    };
    options.api.report(&text, &json)
}
