//! `node.json`: which format a data directory has, and which node it is.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::record::{self, FORMAT};
use crate::ids::NodeId;

pub const FILE: &str = "node.json";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    format: u8,
    pub id: NodeId,
    /// 0 until the node has founded or joined one.
    pub cluster: u64,
    /// Above 0, it has a database.
    pub starts: u64,
    /// Its cluster has removed the node, so it starts next as a new one.
    pub removed: bool,
    checksum: Option<u32>,
}

impl Identity {
    pub fn blank() -> Self {
        // Small enough for the numbers of JSON.
        let id = rand::random_range(1..1 << 53);
        Self { format: FORMAT, id, cluster: 0, starts: 0, removed: false, checksum: None }
    }

    fn sum(&self) -> u32 {
        crc32c::crc32c(&record::encode(&(self.id, self.cluster, self.starts, self.removed)))
    }

    /// `None` if the file is missing or damaged. A newer format is an error, whatever else the file holds.
    pub(super) fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let (format, shown) = (json["format"].as_u64().unwrap_or(0), folder.display());
        ensure!(
            format <= FORMAT.into(),
            "the data directory {shown} has format {format}, but this release reads format {FORMAT}"
        );
        let is_sound = |read: &Self| read.format == FORMAT && read.checksum.is_none_or(|sum| sum == read.sum());
        Ok(serde_json::from_value(json).ok().filter(is_sound))
    }

    /// The file survives a power cut whole, or not at all.
    pub(super) fn write(&self, folder: &Path) -> io::Result<()> {
        let draft = folder.join("node.json.new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&Self { checksum: Some(self.sum()), ..*self })?)?;
        file.sync_all()?;
        fs::rename(draft, folder.join(FILE))?;
        File::open(folder)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_makes_another_identity() {
        let (home, identity) = (tempfile::tempdir().unwrap(), Identity { cluster: 77, starts: 3, ..Identity::blank() });
        identity.write(home.path()).unwrap();
        let sound = fs::read(home.path().join(FILE)).unwrap();
        for bit in 0..sound.len() * 8 {
            let mut bytes = sound.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            fs::write(home.path().join(FILE), bytes).unwrap();
            if let Ok(Some(read)) = Identity::read(home.path()) {
                assert_eq!(Identity { checksum: None, ..read }, identity);
            }
        }
    }
}
