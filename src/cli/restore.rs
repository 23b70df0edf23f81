//! `leveret restore`.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::api::{Api, ApiOptions};
use super::backup::warn_of_missing;
use super::progress::{MESSAGES, progress_bar};
use crate::archive::{Bundle, Reader, Summary, VERSION};

const REQUEST_BYTES: usize = 4 << 20;
/// They come last, since they may change the password that the restore logs in with.
const LOGINS: [&str; 3] = ["users", "permissions", "topic_permissions"];

#[derive(clap::Args)]
pub struct Options {
    /// A file from `leveret backup`
    file: PathBuf,
    /// Only check that the file is whole
    #[arg(long)]
    check: bool,
    /// Go on although the cluster has messages. Those of the backup are added behind them
    #[arg(long, conflicts_with = "check")]
    merge: bool,
    #[command(flatten)]
    api: ApiOptions,
}

fn check(file: &File) -> Result<Summary> {
    ensure!(file.metadata()?.is_file(), "it is not a plain file, and has to be read twice");
    let progress = progress_bar("checking", file.metadata()?.len(), "{bytes}/{total_bytes}")?;
    let mut reader = Reader::open(BufReader::new(file))?;
    while reader.next_bundle()?.is_some() {
        progress.set_position(reader.bytes_read());
    }
    Ok(reader.summary)
}

/// The body of the next request, and the number of its messages.
fn next_request(reader: &mut Reader<BufReader<&File>>, ended: &mut bool) -> Result<(Vec<u8>, u64)> {
    let (mut bundles, mut bytes) = (Vec::new(), 0);
    while bytes < REQUEST_BYTES && !*ended {
        let bundle = reader.next_bundle()?;
        (*ended, bytes) = (bundle.is_none(), bytes + bundle.as_ref().map_or(0, Bundle::size));
        bundles.extend(bundle);
    }
    Ok((postcard::to_stdvec(&(VERSION, &bundles))?, bundles.iter().map(Bundle::messages).sum()))
}

/// Returns the number of messages whose queue was gone.
fn load_messages(api: &Api, mut reader: Reader<BufReader<&File>>) -> Result<u64> {
    let progress = progress_bar("restoring", reader.summary.messages, MESSAGES)?;
    std::thread::scope(|scope| {
        // One request at a time keeps the order. The next is read meanwhile.
        let ((sender, requests), mut ended, mut skipped) = (mpsc::sync_channel(0), false, 0);
        scope.spawn(move || while !ended && sender.send(next_request(&mut reader, &mut ended)).is_ok() {});
        for request in requests {
            let (body, messages) = request?;
            let answer = api.post_bytes(&["restore"], body);
            let answer = answer.with_context(|| format!("stopped after {} messages", progress.position()))?;
            skipped += answer["skipped"].as_u64().context("the answer is not Leveret's")?;
            progress.inc(messages);
        }
        Ok(skipped)
    })
}

fn load(options: &Options, mut file: &File) -> Result<u64> {
    let api = Api::new(&options.api)?;
    let overview = api.get(&["overview"])?;
    let counts = [&overview["queue_totals"]["messages"], &overview["messages_in_transit"]];
    let present: u64 = counts.into_iter().filter_map(Value::as_u64).sum();
    ensure!(options.merge || present == 0, "the cluster has {present} messages already (see --merge)");
    file.rewind()?;
    let reader = Reader::open(BufReader::new(file))?;
    let mut definitions: Map<String, Value> = serde_json::from_slice(&reader.definitions)?;
    let logins: Map<_, _> = LOGINS.into_iter().filter_map(|section| definitions.remove_entry(section)).collect();
    api.post(&["definitions"], Value::from(definitions).to_string()).context("its definitions were not taken")?;
    let skipped = load_messages(&api, reader)?;
    api.post(&["definitions"], Value::from(logins).to_string())
        .context("its messages are restored, but its users are not")?;
    Ok(skipped)
}

pub fn run(options: Options) -> Result<()> {
    let name = options.file.display();
    let file = File::open(&options.file).with_context(|| format!("cannot read {name}"))?;
    let summary = check(&file).with_context(|| format!("cannot use {name}"))?;
    warn_of_missing(&summary);
    if options.check {
        let Summary { messages, taken_at, leveret_version, missing } = summary;
        let json = json!({ "messages": messages, "taken_at": taken_at, "leveret_version": leveret_version, "missing": missing });
        return options.api.report(&format!("{name} is whole, and has {messages} messages"), &json);
    }
    let skipped = load(&options, &file).with_context(|| format!("cannot restore {name}"))?;
    let messages = summary.messages.saturating_sub(skipped);
    let json = json!({ "messages": messages, "skipped": skipped });
    options.api.report(&format!("restored the definitions and {messages} messages"), &json)?;
    ensure!(skipped == 0, "{skipped} messages were left out, because their queues expired or were deleted meanwhile");
    Ok(())
}
