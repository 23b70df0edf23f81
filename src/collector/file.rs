//! A file, or standard output, that workers append to.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

use super::config::Outlet;
use super::record;
use crate::relay::Kind;

/// Devices that name the same file share it.
#[derive(Default)]
pub struct Files(Mutex<HashMap<Option<PathBuf>, Arc<Output>>>);

pub struct Output {
    /// `None` for standard output.
    path: Option<PathBuf>,
    /// After a failed write or fsync, a later fsync proves nothing. So the first failure stays.
    file: Mutex<Result<File, String>>,
}

impl Files {
    pub fn open(&self, outlet: &Outlet) -> Result<Option<Arc<Output>>> {
        let path = match outlet {
            Outlet::Stdout => None,
            Outlet::File(path) => Some(path.clone()),
            _ => return Ok(None),
        };
        let mut files = self.0.lock();
        if !files.contains_key(&path) {
            let file = match &path {
                Some(path) => open(path).with_context(|| format!("cannot open {}", path.display()))?,
                None => io::stdout().as_fd().try_clone_to_owned()?.into(),
            };
            files.insert(path.clone(), Output { path: path.clone(), file: Mutex::new(Ok(file)) }.into());
        }
        Ok(files.get(&path).cloned())
    }
}

fn open(path: &Path) -> Result<File> {
    // A pipe that is also open for reading would take records although nobody reads them.
    let is_plain = fs::metadata(path).map_or(true, |found| found.is_file());
    let file = File::options().read(is_plain).append(true).create(true).mode(0o640).open(path)?;
    if is_plain {
        if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            bail!("another collector writes to it");
        }
        mend(&file)?;
        // A new file's name must last as its records do.
        File::open(path.canonicalize()?.parent().unwrap_or(path))?.sync_all()?;
    }
    Ok(file)
}

/// Removes half a record that a crash has left, which was never acknowledged. Any other text stays.
fn mend(mut file: &File) -> io::Result<()> {
    let (length, mut block) = (file.metadata()?.len(), vec![0; 64 << 10]);
    let mut line = length;
    while line > 0 {
        let size = line.min(block.len() as u64);
        file.read_exact_at(&mut block[..size as usize], line - size)?;
        line -= size;
        if let Some(place) = memchr::memrchr(b'\n', &block[..size as usize]) {
            line += place as u64 + 1;
            break;
        }
    }
    let start = &mut block[..(length - line).min(record::START.len() as u64) as usize];
    file.read_exact_at(start, line)?;
    match start {
        [] => Ok(()),
        // A power cut can leave zeros in place of what was not synced.
        _ if record::START.starts_with(start) || start[0] == 0 => file.set_len(line),
        _ => file.write_all(b"\n"),
    }
}

impl Output {
    /// Returns once the records are on disk, if there is one behind it.
    pub fn write(&self, records: &[u8]) -> Result<()> {
        let mut file = self.file.lock();
        if let Ok(open) = &mut *file
            && let Err(why) = self.append(open, records)
        {
            let name = self.path.as_deref().unwrap_or("standard output".as_ref());
            *file = Err(format!("cannot write to {}: {why:#}", name.display()));
        }
        file.as_ref().map(drop).map_err(|why| Kind::Initialization.fault(why).into())
    }

    fn append(&self, file: &mut File, records: &[u8]) -> Result<()> {
        let own = file.metadata()?;
        // A file that was moved away or deleted, as log rotation does, is begun again.
        if let Some(path) = &self.path
            && !fs::metadata(path).is_ok_and(|named| (named.dev(), named.ino()) == (own.dev(), own.ino()))
        {
            *file = open(path)?;
        }
        file.write_all(records)?;
        if file.metadata()?.is_file() {
            file.sync_data()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_record_is_removed_from_the_end_of_a_file() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let long = format!("one\n{{\"device\":\"{}", "x".repeat(200_000));
        let cases = [("", ""), ("one\n", "one\n"), ("{\"dev", ""), (&long, "one\n"), ("one\ntwo", "one\ntwo\n")];
        for (before, after) in cases {
            fs::write(&path, before).unwrap();
            open(&path).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), after);
        }
    }
}
