//! The command line.

mod api;
mod cluster;
mod endpoint;
mod perf;
mod policies;
mod repair;
mod serve;
mod vhosts;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

#[derive(Parser)]
#[command(name = "leveret", version, about)]
enum Command {
    /// Run a broker node
    Serve(serve::Options),
    /// Show the cluster, and drain, remove or recover nodes
    Cluster(cluster::Options),
    /// Salvage what can be read in the damaged data directory of a stopped node
    Repair(repair::Options),
    /// List, add and delete virtual hosts
    Vhosts(vhosts::Options),
    /// List, set and delete policies
    Policies(policies::Options),
    /// Measure an AMQP 0-9-1 broker under load, and check that it loses nothing
    Perf(perf::Options),
}

pub fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Serve(options)) => serve::run(options),
        Ok(Command::Cluster(options)) => cluster::run(options),
        Ok(Command::Perf(options)) => perf::run(options),
        Ok(Command::Policies(options)) => policies::run(options),
        Ok(Command::Repair(options)) => repair::run(options),
        Ok(Command::Vhosts(options)) => vhosts::run(options),
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(misuse) => return fail(&without_usage(&misuse), 2),
    };
    outcome.map_or_else(|error| fail(&format!("{error:#}"), 1), |()| ExitCode::SUCCESS)
}

fn without_usage(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let wanted = paragraphs.filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    wanted.collect::<Vec<_>>().join(";\n")
}

fn fail(message: &str, status: u8) -> ExitCode {
    eprintln!("leveret: {}", message.lines().map(str::trim).collect::<Vec<_>>().join(" "));
    status.into()
}

/// Prints a line of results. A reader that has seen enough, such as `head`, is not an error.
fn print(line: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_of_all_commands_are_consistent() {
        <Command as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn a_misspelt_flag_gets_a_suggestion_and_no_usage() {
        let error = Command::try_parse_from(["leveret", "serve", "--bnd"]).err().unwrap();
        let text = without_usage(&error);
        assert!(text.contains("'--bnd'") && text.contains("'--bind'") && !text.contains("Usage"), "{text}");
    }
}
