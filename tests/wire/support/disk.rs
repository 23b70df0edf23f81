//! Harm to the data directory of a stopped node.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use super::*;

impl Node {
    /// The database's files with this in their names, the newest last.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.data_dir().join("db")).unwrap().map(|entry| entry.unwrap().path());
        let mut paths = Vec::from_iter(paths.filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part)));
        paths.sort();
        paths
    }

    /// Flips a bit wherever files of this kind hold `text`.
    #[track_caller]
    pub fn spoil(&self, part: &str, text: &str) {
        let spoil = |path: &PathBuf| {
            change(path, |bytes| {
                let place = bytes.windows(text.len()).position(|window| window == text.as_bytes());
                place.inspect(|&place| bytes[place] ^= 1).is_some()
            })
        };
        assert!(self.files(part).iter().filter(|path| spoil(path)).count() > 0, "no {part} holds {text}");
    }

    pub fn damaged_copies(&self) -> Vec<String> {
        let names = fs::read_dir(self.data_dir()).unwrap().map(|entry| entry.unwrap().file_name().into_string());
        let mut names = Vec::from_iter(names.flatten().filter(|name| name.starts_with("damaged-")));
        names.sort();
        names
    }
}

pub fn change<T>(path: &Path, change: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut bytes = fs::read(path).unwrap();
    let outcome = change(&mut bytes);
    fs::write(path, bytes).unwrap();
    outcome
}

pub fn try_repair(data_dir: &Path, options: &[&str]) -> Output {
    leveret().arg("repair").arg("--data-dir").arg(data_dir).args(options).output().unwrap()
}

/// Returns the report.
#[track_caller]
pub fn repair(data_dir: &Path, options: &[&str]) -> String {
    let output = try_repair(data_dir, options);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
