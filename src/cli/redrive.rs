//! `leveret redrive`.

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::api::{Api, ApiOptions};

#[derive(clap::Args)]
pub struct Options {
    /// The queue that has the messages now
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    queue: String,
    /// The messages, as `leveret peek` names them: 7, or 10-19
    #[arg(required_unless_present = "all")]
    ids: Vec<String>,
    /// Every message that is ready now
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Move them to this queue, and not to the one that each died in
    #[arg(long, value_name = "QUEUE", value_parser = NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// The virtual host
    #[arg(long, default_value = "/", value_parser = NonEmptyStringValueParser::new())]
    vhost: String,
    #[command(flatten)]
    api: ApiOptions,
}

pub fn run(Options { queue, ids, all, to, vhost, api: options }: Options) -> Result<()> {
    let (api, path) = (Api::new(&options)?, ["queues", &vhost, &queue, if to.is_some() { "move" } else { "redrive" }]);
    let progress =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{human_pos} messages moved, {elapsed}")?);
    let (mut body, mut totals) = (json!({ "to": to, "all": all, "ids": (!all).then_some(&ids) }), [0; 3]);
    loop {
        let answer = api.post(&path, body.to_string());
        let answer = answer
            .with_context(|| format!("stopped after {} messages of queue {queue:?} in vhost {vhost:?}", totals[0]))?;
        for (total, field) in totals.iter_mut().zip(["moved", "refused", "without_origin"]) {
            *total += answer[field].as_u64().unwrap_or(0);
        }
        progress.set_position(totals[0]);
        if answer["cursor"].is_null() {
            break;
        }
        body = json!({ "to": to, "cursor": answer["cursor"] });
    }
    progress.finish_and_clear();
    let [moved, refused, without_origin] = totals;
    let target = to.map_or("back to where they died".into(), |to| format!("to {to:?}"));
    let counts = json!({ "moved": moved, "refused": refused, "without_origin": without_origin });
    options.report(&format!("moved {moved} messages {target}"), &counts)?;
    ensure!(refused == 0, "{refused} messages stay in {queue:?}, because their target is full");
    ensure!(
        without_origin == 0,
        "{without_origin} messages stay in {queue:?}, because they did not die in a queue that exists (see --to)"
    );
    let named = std::collections::BTreeSet::from_iter(ids.iter().filter(|id| !id.contains('-'))).len();
    ensure!(
        moved >= named.max(ids.len().min(1)) as u64,
        "some of those ids are not of ready messages (see leveret peek)"
    );
    Ok(())
}
