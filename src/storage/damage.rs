//! Data that is not what was written. Unlike other failures, a restart does not cure it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use rocksdb::ErrorKind;

/// In the database's folder, once a running node has found damage. It says what.
const NOTE: &str = "damaged";

static SERVED: OnceLock<PathBuf> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

/// From now on, damage makes the process start over, and then find what [`check`] reports.
pub(super) fn start_over_on_damage(database: PathBuf) {
    _ = SERVED.set(database);
}

pub(super) fn check(database: &Path) -> Result<(), Damage> {
    fs::read(database.join(NOTE)).map_or(Ok(()), |note| Err(Damage(String::from_utf8_lossy(&note).into())))
}

/// Only checksums and RocksDB's other checks count. A record that passes them and still makes no sense is a bug, which every node
/// may share, and no reason to give a disk up.
pub(super) fn is_damage(error: &rocksdb::Error) -> bool {
    error.kind() == ErrorKind::Corruption
}

/// For an error while the database is being opened.
pub(super) fn classify(error: rocksdb::Error) -> anyhow::Error {
    if !is_damage(&error) {
        return error.into();
    }
    // RocksDB names any other file.
    let named = ["sst", "blob", "MANIFEST", "CURRENT", "WAL"].iter().any(|file| error.as_ref().contains(file));
    Damage(if named { error.into_string() } else { format!("{error}, in its write-ahead log") }).into()
}

/// Like [`super::fail`], for an error of RocksDB.
pub(super) fn fail(action: &str, error: rocksdb::Error) -> ! {
    if is_damage(&error) { found(action, error.as_ref()) } else { super::fail(action, error) }
}

pub(super) fn found(action: &str, damage: &str) -> ! {
    if SERVED.get().is_some_and(|database| fs::write(database.join(NOTE), damage).is_ok()) {
        tracing::error!("starting over, because a {action} found damage: {damage}");
        tracing::error!("cannot start over: {}", start_over());
    }
    super::fail(action, damage)
}

/// Replaces the process with a new run of the same command. Returns only if it fails.
pub fn start_over() -> io::Error {
    let run = |program| std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    std::env::current_exe().map_or_else(|error| error, run)
}
