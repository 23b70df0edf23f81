//! `leveret migrate`: moves a live RabbitMQ in.

mod brokers;
mod definitions;
mod messages;
mod queues;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::watch;

use super::backup::{MESSAGES, progress_bar};
use super::interrupts::run_until_stopped;
use super::print;
use super::table::{table_of, text};
use brokers::Brokers;
use definitions::Definitions;
use queues::{Key, Survey};

/// Queues that are moved at the same time.
const ABREAST: usize = 4;
/// Further rounds catch what was dead-lettered or requeued behind the first.
const ROUNDS: usize = 3;
const FOLLOW_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "The steps of a migration are in docs/migrating.md.")]
pub struct Options {
    /// RabbitMQ's management API, with an administrator: http://user:password@host:15672
    #[arg(long, value_name = "URL")]
    from: String,
    /// Leveret's HTTP API, with an administrator
    #[arg(long, value_name = "URL")]
    to: String,
    /// RabbitMQ's AMQP port, as a URL with a login [default: the host and login of --from]
    #[arg(long, value_name = "URL")]
    from_amqp: Option<String>,
    /// A PEM file of the authorities to trust for TLS [default: the public ones]
    #[arg(long, env = "LEVERET_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Change nothing, and report what would not carry over
    #[arg(long)]
    dry_run: bool,
    /// Go on although some things do not carry over
    #[arg(long)]
    skip_unsupported: bool,
    /// Keep moving new messages, until none has come for this long
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "60", conflicts_with = "dry_run")]
    follow: Option<u32>,
    /// Give classic queues one copy, as in RabbitMQ, instead of replicating them
    #[arg(long)]
    keep_classic: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<()> {
    let brokers = Brokers::reach(&options)?;
    run_until_stopped(async |stop| migrate(&options, &brokers, stop).await)
}

async fn migrate(options: &Options, brokers: &Brokers, stop: watch::Receiver<bool>) -> Result<()> {
    let (definitions, survey) = (Definitions::fetch(brokers, options.keep_classic)?, Survey::take(brokers).await?);
    let problems = [definitions.refusals(brokers)?, survey.problems.clone()].concat();
    let notes = [&definitions.notes[..], &survey.notes].concat();
    let lines = |label, all: &[String]| Vec::from_iter(all.iter().map(|it| format!("{label}: {}", text(&json!(it)))));
    let findings = [lines("does not carry over", &problems), lines("note", &notes)].concat();
    if options.dry_run {
        let (counts, messages) =
            (definitions.counts(), survey.queues.values().map(|queue| queue.messages).sum::<u64>());
        let summary = Vec::from_iter(counts.iter().map(|(section, count)| format!("{count} {section}"))).join(", ");
        print(match options.json {
            true => format!(
                "{:#}",
                json!({ "definitions": counts, "messages": messages, "problems": problems, "notes": notes })
            ),
            false => [vec![format!("would move {summary} and {messages} messages")], findings].concat().join("\n"),
        })?;
        ensure!(problems.is_empty() || options.skip_unsupported, "not everything would carry over");
        return Ok(());
    }
    findings.iter().for_each(|line| eprintln!("{line}"));
    ensure!(
        problems.is_empty() || options.skip_unsupported,
        "nothing was changed, since not everything carries over (see --skip-unsupported)"
    );
    definitions.import_first(brokers)?;
    let mut moved = BTreeMap::new();
    let outcome = move_messages(options, brokers, survey, &mut moved, &stop).await;
    let left = report(options, brokers, &moved).await;
    let left = outcome.and(left)?;
    if *stop.borrow() {
        bail!("interrupted: run the same command again to go on");
    }
    ensure!(left == 0, "{left} messages are still to be moved: run the same command again, or use --follow");
    Definitions::fetch(brokers, options.keep_classic)?.import_last(brokers)
}

async fn move_messages(
    options: &Options,
    brokers: &Brokers,
    mut survey: Survey,
    moved: &mut BTreeMap<Key, u64>,
    stop: &watch::Receiver<bool>,
) -> Result<()> {
    let (progress, mut last_message) = (progress_bar("moving", 0, MESSAGES)?, Instant::now());
    for round in 1.. {
        let (present, before) = (queues::depths(&brokers.to)?, progress.position());
        let mut work = Vec::new();
        for (key, queue) in survey.queues.iter().filter(|(key, _)| present.contains_key(key)) {
            let left = messages::left_in(brokers, key, queue)?;
            // RabbitMQ's count of a stream lags.
            work.extend(
                (left > 0 || queue.is_stream && (round == 1 || options.follow.is_some())).then_some((key, queue, left)),
            );
        }
        progress.set_length(before + work.iter().map(|(.., left)| left).sum::<u64>());
        let moves = stream::iter(work).map(|(key, queue, _)| messages::move_all(brokers, key, queue, &progress, stop));
        for (key, count) in moves.buffer_unordered(ABREAST).try_collect::<Vec<_>>().await? {
            *moved.entry(key).or_default() += count;
        }
        let has_moved = progress.position() > before;
        if has_moved {
            last_message = Instant::now();
        }
        let is_over = match options.follow {
            Some(quiet) => !has_moved && last_message.elapsed().as_secs() >= quiet.into(),
            None => !has_moved || round == ROUNDS,
        };
        if is_over || *stop.borrow() {
            break;
        }
        if !has_moved {
            tokio::time::sleep(FOLLOW_PAUSE).await;
        }
        let earlier = std::mem::replace(&mut survey, Survey::take(brokers).await?);
        if survey.queues.keys().any(|key| !earlier.queues.contains_key(key)) {
            Definitions::fetch(brokers, options.keep_classic)?.import_first(brokers)?;
        }
    }
    Ok(())
}

/// Prints the counts on both sides, and returns how many messages are still to be moved.
async fn report(options: &Options, brokers: &Brokers, moved: &BTreeMap<Key, u64>) -> Result<u64> {
    let (survey, present) = (Survey::take(brokers).await?, queues::depths(&brokers.to)?);
    let (mut rows, mut left) = (Vec::new(), 0);
    for (key, queue) in &survey.queues {
        if present.contains_key(key) {
            left += messages::left_in(brokers, key, queue)?;
        }
        rows.push(json!({
            "vhost": key.0, "queue": key.1, "moved": moved.get(key).unwrap_or(&0),
            "rabbitmq": queue.messages, "leveret": present.get(key),
        }));
    }
    let sum = |column: &str| rows.iter().filter_map(|row| row[column].as_u64()).sum::<u64>();
    let total = json!({ "vhost": "", "queue": "total", "moved": sum("moved"), "rabbitmq": sum("rabbitmq"), "leveret": sum("leveret") });
    let columns = [
        ("VHOST", "/vhost"),
        ("QUEUE", "/queue"),
        ("MOVED", "/moved"),
        ("IN RABBITMQ", "/rabbitmq"),
        ("IN LEVERET", "/leveret"),
    ];
    print(match options.json {
        true => format!("{:#}", json!({ "queues": rows, "moved": total["moved"], "left": left })),
        false => table_of(rows.iter().chain([&total]), &columns),
    })?;
    Ok(left)
}
