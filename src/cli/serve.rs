//! `leveret serve`: loads the settings, starts logging and runs the node.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::auth::AUDIT;
use crate::settings::{self, LogFormat, Settings};

#[derive(clap::Args)]
#[command(after_help = "Every setting can be given in the file or as a LEVERET_* variable: see docs/configuration.md.")]
pub struct Options {
    /// The address of every listener [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind: Option<String>,
    /// Where the node keeps its data [default: ./leveret-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "LEVERET_CONFIG")]
    config: Option<PathBuf>,
    /// The DNS names or addresses of the cluster's nodes
    #[arg(long, value_name = "A,B,C")]
    peers: Option<String>,
    /// The name under which other nodes reach this one [default: the bind address]
    #[arg(long, value_name = "NAME")]
    advertise: Option<String>,
}

pub fn run(Options { bind, data_dir, config, peers, advertise }: Options) -> Result<()> {
    let file = config.map(|path| settings::from_file(&path)).transpose()?.unwrap_or_default();
    let others = [variables_of(&super::Command::command()), vec![super::endpoint::PASSWORD_VARIABLE.into()]].concat();
    let environment = settings::from_environment(std::env::vars_os(), &others)?;
    let flags =
        settings::from_flags([("bind", bind), ("data_dir", data_dir), ("peers", peers), ("advertise", advertise)]);
    let settings = Settings::load(file.into_iter().chain(environment).chain(flags))?;
    start_logging(&settings);
    crate::node::serve(settings)
}

/// The variables that stand in for flags, in any command. One shell often serves both the node and its clients.
fn variables_of(command: &clap::Command) -> Vec<String> {
    let own = command.get_arguments().filter_map(|argument| Some(argument.get_env()?.to_str()?.to_owned()));
    own.chain(command.get_subcommands().flat_map(variables_of)).collect()
}

fn start_logging(settings: &Settings) {
    let level = settings.log_level;
    // openraft reports routine elections and unreachable peers as warnings and errors.
    let raft_level = if level >= Level::DEBUG { level.into() } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(level).with_target("openraft", raft_level).with_target(AUDIT, Level::INFO);
    // A shovel logs its own failures, with its name.
    let filter = filter.with_target("lapin", LevelFilter::OFF);
    let output = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let output = match settings.log_format {
        LogFormat::Json => output.json().flatten_event(true).boxed(),
        LogFormat::Text if io::stderr().is_terminal() => output.with_target(false).boxed(),
        LogFormat::Text => output.with_target(false).with_ansi(false).boxed(),
    };
    tracing_subscriber::registry().with(output).with(filter).init();
}
