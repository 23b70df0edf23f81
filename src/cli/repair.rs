//! `leveret repair`.

use std::path::PathBuf;

use anyhow::Result;

use super::print;
use super::table::printable;
use crate::node::repair::{Report, repair};
use crate::topology::LOST_AND_FOUND;

#[derive(clap::Args)]
pub struct Options {
    /// The data directory of a stopped node
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR", default_value = "./leveret-data")]
    data_dir: PathBuf,
    /// Make a member of a cluster a cluster of its own, for good
    #[arg(long)]
    alone: bool,
}

pub fn run(Options { data_dir, alone }: Options) -> Result<()> {
    eprintln!("Copying what can be read in {}, which takes as much disk again.", data_dir.display());
    let report = tokio::runtime::Builder::new_current_thread().build()?.block_on(repair(&data_dir, alone))?;
    Ok(describe(&report).iter().try_for_each(|line| print(printable(line)))?)
}

fn describe(report: &Report) -> Vec<String> {
    let mut lines =
        Vec::from_iter(report.holes.iter().map(|(file, parts)| format!("{file}: {parts} unreadable parts")));
    for (queue, messages) in &report.queues {
        if messages.lost > 0 || messages.kept > 0 && queue.ends_with(&format!("vhost '{LOST_AND_FOUND}'")) {
            lines.push(format!("{queue}: kept {} messages, lost {}", messages.kept, messages.lost));
        }
    }
    lines.extend(report.queues_elsewhere.iter().map(|queue| format!("{queue}: no copy here, so it is empty")));
    for (vhost, shovel) in &report.shovels_left_out {
        lines.push(format!("shovel '{shovel}' in vhost '{vhost}': left out, or it could send old messages again"));
    }
    if report.lost_bindings > 0 {
        lines.push(format!("{} bindings or other definitions depended on lost ones.", report.lost_bindings));
    }
    let (kept, lost) = report.queues.values().fold((0, 0), |(kept, lost), each| (kept + each.kept, lost + each.lost));
    lines.push(format!("Kept {kept} messages, all flagged as redelivered. {lost} are known to be lost."));
    if report.lost_newest_writes {
        lines.push("The newest writes are gone, so more may be lost than can be counted.".into());
    } else if !report.holes.is_empty() {
        lines.push("The unreadable parts may also have held messages, acknowledgements or definitions.".into());
    }
    if !report.has_users {
        lines.push("No user is left: start the node with LEVERET_ADMIN_PASSWORD.".into());
    }
    lines.push(format!(
        "The node can be started. The original is in {}, until you delete it.",
        report.original.display()
    ));
    lines
}
