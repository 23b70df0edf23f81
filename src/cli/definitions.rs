//! `leveret definitions`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api::{Api, ApiOptions};
use super::print;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// Only this virtual host, without users and permissions
    #[arg(long, global = true)]
    vhost: Option<String>,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write users, vhosts, permissions, policies, exchanges, queues and bindings as RabbitMQ's JSON
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
    },
    /// Add what an export of Leveret or RabbitMQ holds: all of it, or nothing
    Import {
        /// A file, or - for standard input
        file: PathBuf,
    },
}

/// Only its owner can read it, since it holds password hashes. An earlier export is replaced only by a whole one.
fn save(path: &Path, definitions: &Value) -> Result<()> {
    if path.exists() && !path.is_file() {
        return Ok(std::fs::write(path, format!("{definitions:#}\n"))?);
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(format!("{definitions:#}\n").as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

pub fn run(options: Options) -> Result<()> {
    let (api, path): (_, Vec<_>) =
        (Api::new(&options.api)?, ["definitions"].into_iter().chain(options.vhost.as_deref()).collect());
    match &options.action {
        Action::Export { file } => {
            let definitions = api.get(&path).context("cannot export the definitions")?;
            let Some(file) = file.as_ref().filter(|file| *file != "-") else {
                return Ok(print(format_args!("{definitions:#}"))?);
            };
            save(file, &definitions).with_context(|| format!("cannot write {}", file.display()))?;
            options.api.report(&format!("exported to {}", file.display()), &json!({ "exported": true }))
        }
        Action::Import { file } => {
            let text = crate::text::read(if file == "-" { Path::new("/dev/stdin") } else { file })?;
            anyhow::ensure!(!text.trim().is_empty(), "{} is empty", file.display());
            api.post(&path, text).with_context(|| format!("cannot import {}", file.display()))?;
            options.api.report(&format!("imported {}", file.display()), &json!({ "imported": true }))
        }
    }
}
