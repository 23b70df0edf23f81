//! The data directory: who may use it, and which format it has.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::record::FORMAT;
use crate::ids::NodeId;

const IDENTITY: &str = "node.json";

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u8,
    #[serde(default)]
    id: NodeId,
}

pub struct Directory {
    pub path: PathBuf,
    pub node_id: NodeId,
    /// Locked for as long as the process runs.
    _handle: File,
}

impl Directory {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        // Messages and password hashes are for the broker's own user only.
        let handle = fs::DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| File::open(path));
        let handle = handle.with_context(|| format!("cannot use the data directory {shown}"))?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("the data directory {shown} is in use by another process"),
            locked => locked.with_context(|| format!("cannot lock the data directory {shown}"))?,
        }
        let identity: Identity = match fs::read(path.join(IDENTITY)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.join("db").exists() => {
                create_identity(path).with_context(|| format!("cannot write to the data directory {shown}"))?
            }
            read => (|| anyhow::Ok(serde_json::from_slice(&read?)?))()
                .with_context(|| format!("cannot read {}", path.join(IDENTITY).display()))?,
        };
        if identity.format != FORMAT {
            bail!("the data directory {shown} has format {}, but this release reads format {FORMAT}", identity.format);
        }
        Ok(Self { path: path.into(), node_id: identity.id, _handle: handle })
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("db")
    }
}

/// Survives a power cut whole or not at all, as does the directory itself.
fn create_identity(directory: &Path) -> anyhow::Result<Identity> {
    let identity = Identity { format: FORMAT, id: rand::random_range(1..1 << 53) };
    let draft = directory.join("node.json.new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec(&identity)?)?;
    file.sync_all()?;
    fs::rename(draft, directory.join(IDENTITY))?;
    File::open(directory)?.sync_all()?;
    fs::create_dir(directory.join("db"))?;
    File::open(directory)?.sync_all()?;
    // The parent may be closed to this user, in which case somebody else made the directory.
    if let Ok(parent) = File::open(directory.join("..")) {
        _ = parent.sync_all();
    }
    Ok(identity)
}
