//! A node's disk and wall clock, which `shim.c` lets us break for that process alone.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rand::prelude::*;
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const SYNCED: &str = "user.jepsen.synced";
const SECTOR: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Disk {
    Healthy,
    Full,
    Hung,
    /// Takes writes, but finishes no fsync.
    Lagging,
}

pub struct Machine {
    folder: PathBuf,
    controls: File,
    disk: Cell<Disk>,
    /// The disk has failed since the node last ended.
    failed: Cell<bool>,
    /// Damage can lie unnoticed for any time.
    damaged: Cell<bool>,
}

impl Machine {
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder)?;
        fs::write(folder.join("shim.so"), SHIM)?;
        let controls = File::create(folder.join("controls"))?;
        controls.set_len(16)?;
        fsetxattr(&controls, SYNCED, &[], XattrFlags::empty())
            .context("--out must be on a file system with extended attributes")?;
        Ok(Self { folder, controls, disk: Disk::Healthy.into(), failed: false.into(), damaged: false.into() })
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join("disk")
    }

    pub fn environment(&self) -> [(&str, PathBuf); 2] {
        [("LD_PRELOAD", self.folder.join("shim.so")), ("JEPSEN_CONTROLS", self.folder.join("controls"))]
    }

    pub fn set_disk(&self, disk: Disk) -> Result<()> {
        self.disk.set(disk);
        self.failed.update(|failed| failed || matches!(disk, Disk::Full | Disk::Hung));
        Ok(self.controls.write_all_at(&(disk as i64).to_ne_bytes(), 0)?)
    }

    pub fn set_clock_offset(&self, seconds: i64) -> Result<()> {
        Ok(self.controls.write_all_at(&seconds.to_ne_bytes(), 8)?)
    }

    /// Whether the disk gave the node a reason to end.
    pub fn take_excuse(&self) -> bool {
        self.failed.replace(self.disk.get() != Disk::Healthy) || self.damaged.get()
    }

    /// Each file keeps what was fsynced. The rest is gone, cut short, or zeros from some sector on.
    pub fn lose_power(&self, rng: &mut impl Rng) -> Result<()> {
        self.set_disk(Disk::Healthy)?;
        for path in files(&self.data()) {
            let (file, length) = open(&path)?;
            let mut synced = [0; 8];
            _ = fgetxattr(&file, SYNCED, &mut synced);
            let synced = u64::from_ne_bytes(synced);
            if synced < length {
                let tear = rng.random_range(synced..length);
                let (kept, length) = match rng.random_range(0..4) {
                    0 => (tear, tear),
                    1 => ((tear / SECTOR * SECTOR).max(synced), length),
                    _ => (synced, synced),
                };
                file.set_len(kept)?;
                file.set_len(length)?;
                fsetxattr(&file, SYNCED, &length.to_ne_bytes(), XattrFlags::empty())?;
            }
        }
        Ok(())
    }

    pub fn wipe(&self) -> Result<()> {
        self.damaged.set(false);
        if self.data().exists() {
            fs::remove_dir_all(self.data())?;
        }
        Ok(())
    }

    /// Returns what it did.
    pub fn flip_bit(&self, rng: &mut impl Rng) -> Result<String> {
        self.damage(rng, |file, offset| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, offset)?;
            file.write_all_at(&[byte[0] ^ 1 << (offset % 8)], offset)
        })
    }

    /// Returns what it did.
    pub fn truncate(&self, rng: &mut impl Rng) -> Result<String> {
        self.damage(rng, |file, offset| {
            fsetxattr(file, SYNCED, &offset.to_ne_bytes(), XattrFlags::empty())?;
            file.set_len(offset)
        })
    }

    fn damage(&self, rng: &mut impl Rng, harm: impl Fn(&File, u64) -> std::io::Result<()>) -> Result<String> {
        // Larger files are likelier, but the small ones that describe the others get their turn.
        let weight = |path: &PathBuf| match path.file_name().unwrap_or_default().to_string_lossy() {
            name if name.starts_with("LOG") || name.starts_with("OPTIONS") => 0,
            // What the node has set aside is never read again.
            _ if path.strip_prefix(self.data()).is_ok_and(|path| path.to_string_lossy().starts_with("damaged-")) => 0,
            _ => path.metadata().map_or(0, |file| file.len().isqrt()),
        };
        let files = files(&self.data());
        let Ok(path) = files.choose_weighted(rng, weight) else { return Ok("no file".into()) };
        let (file, length) = open(path)?;
        let offset = rng.random_range(0..length);
        harm(&file, offset)?;
        self.damaged.set(true);
        Ok(format!("{} at {offset} of {length}", path.strip_prefix(self.data())?.display()))
    }
}

fn open(path: &Path) -> Result<(File, u64)> {
    Ok((File::options().read(true).write(true).open(path)?, path.metadata()?.len()))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
