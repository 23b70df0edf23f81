//! The data directory: who may use it, which format it has, and which node it is.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::record::FORMAT;
use crate::ids::NodeId;

const IDENTITY: &str = "node.json";
const DATABASE: &str = "db";

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    format: u8,
    pub id: NodeId,
    /// 0 until the node has founded or joined one.
    pub cluster: u64,
    pub starts: u64,
    /// Its cluster has removed the node, so it starts next as a new one.
    pub removed: bool,
}

impl Identity {
    fn blank() -> Self {
        // Small enough for the numbers of JSON.
        Self { format: FORMAT, id: rand::random_range(1..1 << 53), ..Self::default() }
    }
}

pub struct Directory {
    pub path: PathBuf,
    identity: Mutex<Identity>,
    /// Locked for as long as the process runs.
    handle: File,
}

impl Directory {
    pub fn exists(path: &Path) -> bool {
        path.join(IDENTITY).exists()
    }

    /// Opens a directory for a node to start on, making it if need be.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // Messages and password hashes are for the broker's own user only.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.with_context(|| format!("cannot use the data directory {}", path.display()))?;
        let directory = Self::inspect(path)?;
        directory.prepare().with_context(|| format!("cannot write to the data directory {}", path.display()))?;
        Ok(directory)
    }

    /// Locks a directory, and changes nothing in it.
    pub fn inspect(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let handle = File::open(path).with_context(|| format!("cannot use the data directory {shown}"))?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("the data directory {shown} is in use by another process"),
            locked => locked.with_context(|| format!("cannot lock the data directory {shown}"))?,
        }
        let identity: Identity = match fs::read(path.join(IDENTITY)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.join(DATABASE).exists() => Identity::blank(),
            read => (|| anyhow::Ok(serde_json::from_slice(&read?)?))()
                .with_context(|| format!("cannot read {}", path.join(IDENTITY).display()))?,
        };
        if identity.format != FORMAT {
            bail!("the data directory {shown} has format {}, but this release reads format {FORMAT}", identity.format);
        }
        Ok(Self { path: path.into(), identity: identity.into(), handle })
    }

    fn prepare(&self) -> anyhow::Result<()> {
        let old = self.identity();
        if old.removed && self.database().exists() {
            let aside = self.path.join(format!("removed-{}", old.id));
            fs::rename(self.database(), &aside)?;
            tracing::warn!(
                "this node was removed from its cluster, and starts as a new one; {} can be deleted",
                aside.display()
            );
        }
        // A node that has lost its database has forgotten its votes, so it must not keep its id.
        let blank = old.removed || old.cluster != 0 && !self.database().join("CURRENT").exists();
        self.update(|identity| {
            *identity = if blank { Identity::blank() } else { Identity { starts: old.starts + 1, ..old } }
        })?;
        fs::create_dir_all(self.database())?;
        self.handle.sync_all()?;
        // The parent may be closed to this user, in which case somebody else made the directory.
        if let Ok(parent) = File::open(self.path.join("..")) {
            _ = parent.sync_all();
        }
        Ok(())
    }

    pub fn identity(&self) -> Identity {
        *self.identity.lock()
    }

    /// The change survives a power cut whole, or not at all.
    pub fn update(&self, change: impl FnOnce(&mut Identity)) -> anyhow::Result<()> {
        let (mut identity, draft) = (self.identity.lock(), self.path.join("node.json.new"));
        change(&mut identity);
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&*identity)?)?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(IDENTITY))?;
        Ok(self.handle.sync_all()?)
    }

    pub(super) fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }
}
