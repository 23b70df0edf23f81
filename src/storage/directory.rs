//! The data directory: who may use it, and what it holds.
//!
//! ```text
//! node.json       the identity
//! db/             RocksDB, and a spare node.json
//! damaged-N/db/   a database that was found damaged; its folder is a data directory in its own right
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use parking_lot::Mutex;

use super::identity::{self, Identity};
use super::{Damage, damage};

const DATABASE: &str = "db";
const DAMAGED: &str = "damaged-";

pub struct Directory {
    pub path: PathBuf,
    /// Blank if `identity_lost`.
    identity: Mutex<Identity>,
    identity_lost: bool,
    /// Locked for as long as the process runs.
    handle: File,
}

impl Directory {
    pub fn exists(path: &Path) -> bool {
        path.join(identity::FILE).exists() || path.join(DATABASE).join("CURRENT").exists()
    }

    /// Opens a directory for a node to start on, making it if need be. A damaged one is left as it is.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // Messages and password hashes are for the broker's own user only.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.with_context(|| format!("cannot use the data directory {}", path.display()))?;
        let directory = Self::inspect(path)?;
        if directory.identity().removed || directory.check().is_ok() {
            directory.prepare().with_context(|| format!("cannot write to the data directory {}", path.display()))?;
        }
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
        let mut identity = Identity::read(path)?;
        if identity.is_none() {
            identity = Identity::read(&path.join(DATABASE))?;
            identity.inspect(|_| tracing::warn!("node.json is missing or damaged in {shown}: using its spare copy"));
        }
        let identity_lost = identity.is_none() && Self::exists(path);
        Ok(Self { path: path.into(), identity: identity.unwrap_or_else(Identity::blank).into(), identity_lost, handle })
    }

    /// Finds the damage that shows without opening the database.
    pub(super) fn check(&self) -> Result<(), Damage> {
        if self.identity_lost {
            return Err(Damage("neither node.json nor its spare copy can be read".into()));
        }
        // A node that has lost its database has forgotten its votes, so it must not start under its id.
        if self.identity().starts > 0 && !self.database().join("CURRENT").exists() {
            return Err(Damage("the file db/CURRENT is missing".into()));
        }
        damage::check(&self.database())
    }

    fn prepare(&self) -> anyhow::Result<()> {
        let old = self.identity();
        if old.removed && self.has_data() {
            let aside = self.path.join(format!("removed-{}", old.id));
            fs::rename(self.database(), &aside)?;
            tracing::warn!(
                "this node was removed from its cluster, and starts as a new one; {} can be deleted",
                aside.display()
            );
        }
        self.update(|identity| *identity = if old.removed { Identity::blank() } else { old })?;
        // The parent may be closed to this user, in which case somebody else made the directory.
        if let Ok(parent) = File::open(self.path.join("..")) {
            _ = parent.sync_all();
        }
        Ok(())
    }

    /// The database has been opened for a node to serve from.
    pub fn begin_serving(&self) -> anyhow::Result<()> {
        damage::start_over_on_damage(self.database());
        self.update(|identity| identity.starts += 1)
    }

    pub fn identity(&self) -> Identity {
        *self.identity.lock()
    }

    /// The spare copy comes first, so that it is never the older of the two.
    pub fn update(&self, change: impl FnOnce(&mut Identity)) -> anyhow::Result<()> {
        let mut identity = self.identity.lock();
        change(&mut identity);
        fs::create_dir_all(self.database())?;
        identity.write(&self.database())?;
        Ok(identity.write(&self.path)?)
    }

    pub(super) fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub fn has_data(&self) -> bool {
        let mut files = fs::read_dir(self.database()).into_iter().flatten().flatten();
        files.any(|file| !file.file_name().to_string_lossy().starts_with(identity::FILE))
    }

    /// The folders of [`Self::set_aside`], the oldest first.
    pub fn damaged_copies(&self) -> io::Result<Vec<(u32, PathBuf)>> {
        let numbered = |entry: fs::DirEntry| {
            Some((entry.file_name().to_str()?.strip_prefix(DAMAGED)?.parse().ok()?, entry.path()))
        };
        let mut copies: Vec<_> = fs::read_dir(&self.path)?.flatten().filter_map(numbered).collect();
        copies.sort();
        Ok(copies)
    }

    /// Moves the database to a new folder, and returns that. The directory counts as damaged until it has
    /// another database, or another identity.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        let last = self.damaged_copies()?.last().map_or(0, |(number, _)| *number);
        let aside = self.path.join(format!("{DAMAGED}{}", last.wrapping_add(1)));
        fs::create_dir(&aside)?;
        fs::rename(self.database(), aside.join(DATABASE))?;
        File::open(&aside)?.sync_all()?;
        self.handle.sync_all()?;
        Ok(aside)
    }

    /// Takes over the identity and the closed database of another directory. Returns where its own is now.
    pub fn replace_with(&self, other: &Self) -> io::Result<PathBuf> {
        let aside = self.set_aside()?;
        other.identity().write(&self.path)?;
        fs::rename(other.database(), self.database())?;
        self.handle.sync_all()?;
        Ok(aside)
    }
}
