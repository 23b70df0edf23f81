//! `leveret perf`: a load generator for any AMQP 0-9-1 broker. It takes one core, and leaves the rest to the broker.

mod connection;
mod consumer;
mod ledger;
mod monitor;
mod options;
mod producer;
mod queues;
mod report;
mod run;
mod schedule;
mod stamp;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use connection::Connection;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, future};
use monitor::note;
pub use options::Options;
use producer::Template;
use report::Report;
use run::Run;

use super::endpoint::Endpoint;
use super::interrupts::Interrupts;
use super::print;
use crate::frontend::amqp091::codec::Method;

pub fn run(options: Options) -> Result<()> {
    options.check()?;
    let endpoint = Endpoint::amqp(&options.url)?;
    let tls = endpoint.is_secure.then(|| crate::tls::for_client(options.ca.as_deref())).transpose()?.map(Into::into);
    crate::machine::raise_max_open_files();
    let prefix = format!("perf-{:08x}", rand::random::<u32>());
    let queues = (1..=options.queues).map(|number| format!("{prefix}-{number}")).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(Session { options, endpoint, tls, prefix, queues }.run())
}

struct Session {
    options: Options,
    endpoint: Endpoint,
    tls: Option<tokio_rustls::TlsConnector>,
    prefix: String,
    queues: Vec<String>,
}

struct Clients {
    control: Connection,
    producers: Vec<Connection>,
    consumers: Vec<Connection>,
}

impl Session {
    async fn run(&self) -> Result<()> {
        let (mut interrupts, mut declared) = (Interrupts::listen()?, 0);
        let clients = tokio::select! {
            clients = self.set_up(&mut declared) => clients,
            () = interrupts.next() => Err(anyhow!("interrupted")),
        };
        let outcome = async { self.measure(clients?, &mut interrupts).await }.await;
        let cleaned = tokio::select! {
            cleaned = self.clean_up(&self.queues[..declared]) => cleaned,
            () = interrupts.next() => Err(anyhow!("interrupted")),
        };
        match (outcome, cleaned.with_context(|| format!("the queues {}-* may be left behind", self.prefix))) {
            (Err(first), Err(second)) => bail!("{first:#}; {second:#}"),
            (outcome, cleaned) => outcome.and(cleaned),
        }
    }

    async fn connect(&self, role: &str) -> Result<Connection> {
        let patience = Duration::from_secs(self.options.timeout.into());
        Connection::open(&self.endpoint, self.tls.as_ref(), &format!("{} {role}", self.prefix), patience).await
    }

    async fn set_up(&self, declared: &mut usize) -> Result<Clients> {
        let options = &self.options;
        let control = self.connect("control").await?;
        let mut clients = Clients { control, producers: Vec::new(), consumers: Vec::new() };
        let kind = options.queue_type.as_deref();
        queues::declare(&mut clients.control, &self.queues, kind, declared).await.context("cannot declare a queue")?;
        for number in 0..options.consumers {
            let mut connection = self.connect("consumer").await?;
            let queues = schedule::queues_of(number, options.consumers, &self.queues);
            consumer::subscribe(&mut connection, options, queues).await.context("cannot consume")?;
            clients.consumers.push(connection);
        }
        for _ in 0..options.producers {
            let mut connection = self.connect("producer").await?;
            if options.confirm > 0 {
                connection.call(&Method::ConfirmSelect { no_wait: false }).await.context("cannot turn confirms on")?;
            }
            clients.producers.push(connection);
        }
        Ok(clients)
    }

    async fn measure(&self, clients: Clients, interrupts: &mut Interrupts) -> Result<()> {
        let (options, Clients { mut control, mut producers, mut consumers }) = (&self.options, clients);
        let template = &Template::new(&self.queues, options.size, options.transient, control.frame_max);
        note(format_args!("{}: queues {}-*, {}-byte messages", self.endpoint.address, self.prefix, options.size));
        let run = &Run::start(options, &self.queues);
        let mut tasks = FuturesUnordered::new();
        tasks.push(queues::count(run, &mut control).boxed_local());
        tasks.extend(consumers.iter_mut().map(|connection| consumer::consume(run, connection).boxed_local()));
        let numbered = producers.iter_mut().zip(0..=u16::MAX);
        tasks.extend(
            numbered.map(|(connection, number)| producer::produce(run, number, template, connection).boxed_local()),
        );
        let ending = tokio::select! {
            ending = monitor::watch(run, interrupts) => ending,
            Some(Err(error)) = tasks.next() => Err(error),
        };
        drop(tasks);
        let report = Report::new(run, ending);
        print(if options.json { serde_json::to_string_pretty(&report)? } else { report.to_string() })?;
        future::join_all(producers.into_iter().chain(consumers).chain([control]).map(Connection::close)).await;
        report.error.map_or(Ok(()), |error| Err(anyhow!(error)))
    }

    /// Takes a new connection, because any of the others may be broken or blocked.
    async fn clean_up(&self, queues: &[String]) -> Result<()> {
        if !queues.is_empty() {
            let mut connection = self.connect("clean-up").await?;
            queues::delete(&mut connection, queues).await?;
            connection.close().await;
        }
        Ok(())
    }
}
