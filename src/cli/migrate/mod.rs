//! `leveret migrate`: moves a live RabbitMQ in.

mod brokers;
mod definitions;
mod messages;
mod queues;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::watch;

use super::interrupts::run_until_stopped;
use super::print;
use super::progress::{MESSAGES, progress_bar};
use super::table::{printable, table_of};
use brokers::Brokers;
use definitions::Definitions;
use queues::{Key, Queue, Survey};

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
    // In this order, every queue that is counted has its definition.
    let (survey, definitions) = (Survey::take(brokers).await?, Definitions::fetch(brokers, options.keep_classic)?);
    let problems = [definitions.refusals(brokers)?, survey.problems.clone()].concat();
    let notes = [&definitions.notes[..], &survey.notes].concat();
    let lines = |label, all: &[String]| Vec::from_iter(all.iter().map(|it| format!("{label}: {}", printable(it))));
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
    let refused = definitions.import_first(brokers, None)?;
    let (moved, caught_up, problems) = Default::default();
    let mut migration = Migration { options, brokers, definitions, survey, moved, caught_up, problems };
    migration.tell(refused)?;
    migration.move_messages(&stop).await?;
    let left = report(&migration)?;
    if *stop.borrow() {
        bail!("interrupted: run the same command again to go on");
    }
    ensure!(left == 0, "{left} messages are still to be moved: run the same command again, or use --follow");
    let refused = migration.definitions.import_last(brokers)?;
    migration.tell(refused)
}

struct Migration<'a> {
    options: &'a Options,
    brokers: &'a Brokers,
    /// These two are as they were after the last round.
    definitions: Definitions,
    survey: Survey,
    moved: BTreeMap<Key, u64>,
    /// Those that were read until nothing more came.
    caught_up: BTreeSet<Key>,
    problems: BTreeSet<String>,
}

impl Migration<'_> {
    /// What has turned up since the start is waived only by the same option.
    fn tell(&mut self, problems: Vec<String>) -> Result<()> {
        for problem in problems.into_iter().filter(|problem| self.problems.insert(problem.clone())) {
            ensure!(self.options.skip_unsupported, "does not carry over: {problem} (see --skip-unsupported)");
            eprintln!("left behind: {}", printable(&problem));
        }
        Ok(())
    }

    fn left_in(&self, key: &Key, queue: &Queue) -> Result<u64> {
        match queue.is_stream && self.caught_up.contains(key) {
            true => Ok(0),
            false => messages::left_in(self.brokers, key, queue),
        }
    }

    async fn move_messages(&mut self, stop: &watch::Receiver<bool>) -> Result<()> {
        let Self { options, brokers, .. } = *self;
        let (progress, mut last_message) = (progress_bar("moving", 0, MESSAGES)?, Instant::now());
        for round in 1.. {
            let (present, before) = (queues::depths(&brokers.to)?, progress.position());
            let mut work = Vec::new();
            for (key, queue) in self.survey.queues.iter().filter(|(key, _)| present.contains_key(key)) {
                let left = self.left_in(key, queue)?;
                let may_have_more = queue.is_stream && (!self.caught_up.contains(key) || options.follow.is_some());
                work.extend((left > 0 || may_have_more).then_some((key, queue, left)));
            }
            progress.set_length(before + work.iter().map(|(.., left)| left).sum::<u64>());
            let moves = stream::iter(work).map(|work| messages::move_all(brokers, work, &progress, stop));
            let outcomes = moves.buffer_unordered(ABREAST).try_collect::<Vec<_>>().await?;
            for (key, count, is_caught_up) in outcomes {
                *self.moved.entry(key.clone()).or_default() += count;
                _ = if is_caught_up { self.caught_up.insert(key) } else { self.caught_up.remove(&key) };
            }
            let has_moved = progress.position() > before;
            if has_moved {
                last_message = Instant::now();
            } else if options.follow.is_some() {
                tokio::time::sleep(FOLLOW_PAUSE).await;
            }
            self.survey = Survey::take(brokers).await?;
            let earlier = std::mem::replace(&mut self.definitions, Definitions::fetch(brokers, options.keep_classic)?);
            let refused = self.definitions.import_first(brokers, Some(&earlier))?;
            self.tell([refused, self.survey.problems.clone()].concat())?;
            let is_over = match options.follow {
                Some(quiet) => !has_moved && last_message.elapsed().as_secs() >= quiet.into(),
                None => !has_moved || round == ROUNDS,
            };
            if is_over || *stop.borrow() {
                break;
            }
        }
        Ok(())
    }
}

/// Prints the counts on both sides, and returns how many messages are still to be moved.
fn report(migration: &Migration<'_>) -> Result<u64> {
    let Migration { options, brokers, survey, moved, caught_up, .. } = migration;
    let (present, mut rows, mut left) = (queues::depths(&brokers.to)?, Vec::new(), 0);
    for (key, queue) in &survey.queues {
        left += match present.contains_key(key) {
            true => migration.left_in(key, queue)?.max((queue.is_stream && !caught_up.contains(key)).into()),
            false if options.skip_unsupported => 0,
            false => queue.messages,
        };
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
