//! `leveret collect`.

mod config;
mod crashes;
mod records;
mod states;
mod targets;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const TO_FILE: &str = "{type: file, path: out.jsonl}";

/// A file of one device. `properties` are the entries of a flow mapping.
fn device(properties: &str, target: &str) -> String {
    format!("- id: 1\n  name: test\n  type: rabbitmq\n  properties: {{{properties}}}\n  target: {target}\n")
}

/// The properties for the queue `q` of this broker, with one worker.
fn queue_at(broker: &Endpoint, more: &str) -> String {
    let Endpoint { host, vhost, .. } = broker;
    format!("address: {host}, vhost: '{vhost}', workers: 1, max_reconnect_interval: 1, queue: {{name: q}}, {more}")
}

/// A process with a folder of its own, which outlasts restarts.
struct Collector {
    home: TempDir,
    process: Option<Child>,
}

impl Collector {
    fn new(config: &str) -> Self {
        let home = TempDir::with_prefix_in("collector-", env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(home.path().join("devices.yaml"), config).unwrap();
        Self { home, process: None }
    }

    fn start(config: &str) -> Self {
        let mut collector = Self::new(config);
        collector.spawn();
        collector
    }

    fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    fn command(&self) -> std::process::Command {
        let mut command = leveret();
        command.args(["collect", "--config"]).arg(self.path("devices.yaml")).env("SECRET", "secret");
        command
    }

    fn spawn(&mut self) {
        let [log, out] = ["log", "stdout"].map(|name| File::options().create(true).append(true).open(self.path(name)));
        self.process = Some(self.command().stdout(out.unwrap()).stderr(log.unwrap()).spawn().unwrap());
    }

    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap_or_default()).into()
    }

    /// Waits until this is the latest state.
    #[track_caller]
    fn await_state(&self, state: &str) {
        let latest = || Some(self.read("log").rsplit_once("state=\"")?.1.split_once('"')?.0.to_owned());
        settles_at(Some(state.into()), latest);
    }

    /// The whole lines of the file.
    fn records(&self) -> Vec<Value> {
        let text = self.read("out.jsonl");
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    fn await_records(&self, count: usize) -> Vec<Value> {
        settles_at(count, || self.read("out.jsonl").matches('\n').count());
        self.records()
    }

    #[track_caller]
    fn await_messages(&self, count: usize) -> Vec<Value> {
        self.await_records(count).iter().map(|record| record["message"].clone()).collect()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    #[track_caller]
    fn await_exit(&mut self) -> ExitStatus {
        wait_until("the collector has ended", || self.process.as_mut().unwrap().try_wait().unwrap().is_some());
        self.process.take().unwrap().wait().unwrap()
    }

    #[track_caller]
    fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.await_exit().success());
    }

    /// Waits for a failure that retrying cannot fix.
    #[track_caller]
    fn expect_end(mut self, state: &str, cause: &str) {
        assert_eq!(self.await_exit().code(), Some(1));
        let log = self.read("log");
        let last = log.lines().last().unwrap();
        assert!(last.contains(state) && last.contains(cause), "expected {state} and {cause}");
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill().and_then(|()| process.wait());
        }
        if std::thread::panicking() {
            eprintln!("---- log of the collector ----\n{}", self.read("log"));
        }
    }
}
