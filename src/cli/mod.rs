//! The command line.

mod api;
mod backup;
mod cluster;
mod collect;
mod definitions;
mod drain;
mod endpoint;
mod interrupts;
mod migrate;
mod peek;
mod perf;
mod policies;
mod progress;
mod publish;
mod queues;
mod redrive;
mod repair;
mod restore;
mod serve;
mod status;
mod table;
mod users;
mod vhosts;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

#[derive(Parser)]
#[command(name = "leveret", version, about)]
enum Command {
    /// Run a broker node
    Serve(serve::Options),
    /// Show the nodes, clients, backlog and rates
    Status(status::Options),
    /// List, declare, purge and delete queues
    Queues(queues::Options),
    /// Publish one persistent message
    Publish(publish::Options),
    /// Show messages without consuming them
    Peek(peek::Options),
    /// Send dead letters back to where they died, or move messages to another queue
    Redrive(redrive::Options),
    /// Save the definitions and messages of a running cluster to a file
    Backup(backup::Options),
    /// Load a backup into a new cluster
    Restore(restore::Options),
    /// Consume queues of any AMQP broker into files, HTTP endpoints or other brokers
    Collect(collect::Options),
    /// Move the definitions and messages of a running RabbitMQ in
    Migrate(migrate::Options),
    /// List, add and delete users, and set their permissions
    Users(users::Options),
    /// Export and import definitions
    Definitions(definitions::Options),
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
    /// Print a shell's completions for these commands
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Serve(options)) => serve::run(options),
        Ok(Command::Status(options)) => status::run(options),
        Ok(Command::Queues(options)) => queues::run(options),
        Ok(Command::Publish(options)) => publish::run(options),
        Ok(Command::Peek(options)) => peek::run(options),
        Ok(Command::Redrive(options)) => redrive::run(options),
        Ok(Command::Backup(options)) => backup::run(options),
        Ok(Command::Restore(options)) => restore::run(options),
        Ok(Command::Collect(options)) => collect::run(options),
        Ok(Command::Migrate(options)) => migrate::run(options),
        Ok(Command::Users(options)) => users::run(options),
        Ok(Command::Definitions(options)) => definitions::run(options),
        Ok(Command::Completions { shell }) => complete(shell),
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
    let status = |error: &anyhow::Error| error.downcast_ref().map_or(1, api::Failure::status);
    outcome.map_or_else(|error| fail(&format!("{error:#}"), status(&error)), |()| ExitCode::SUCCESS)
}

fn complete(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "leveret", &mut script);
    Ok(print(String::from_utf8(script)?)?)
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
        Command::command().debug_assert();
    }

    #[test]
    fn a_misspelt_flag_gets_a_suggestion_and_no_usage() {
        let error = Command::try_parse_from(["leveret", "serve", "--bnd"]).err().unwrap();
        let text = without_usage(&error);
        assert!(text.contains("'--bnd'") && text.contains("'--bind'") && !text.contains("Usage"), "{text}");
    }
}
