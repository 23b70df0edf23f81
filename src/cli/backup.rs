//! `leveret backup`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use indicatif::HumanBytes;
use serde_json::json;
use tempfile::NamedTempFile;

use super::api::{Api, ApiOptions, Failure, TIMEOUT};
use super::progress::{MESSAGES, progress_bar};
use super::table::printable;
use crate::archive::{Interrupted, Reader, Summary};

const ATTEMPTS: u32 = 3;
const PIECE_BYTES: u64 = 256 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// The file to write. Only its owner can read it
    file: PathBuf,
    /// Replace the file if it exists, once the new backup is whole
    #[arg(long)]
    force: bool,
    /// Leave out the queues of nodes that are down, in place of failing
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    api: ApiOptions,
}

/// The backup as it arrives, which goes to the file as it is read. A thread of its own waits on the socket, so that
/// a broker that falls silent is noticed however long the whole takes.
struct Download<'a> {
    pieces: mpsc::Receiver<Result<Bytes>>,
    piece: Bytes,
    file: &'a mut NamedTempFile,
}

impl<'a> Download<'a> {
    fn begin(options: &Options, file: &'a mut NamedTempFile) -> Result<Self> {
        let (api, query) = (Api::new(&options.api)?, format!("partial={}", options.partial));
        let (sender, pieces) = mpsc::sync_channel(8);
        std::thread::spawn(move || {
            let relay = || {
                let mut body = api.download(&["backup"], &query)?;
                loop {
                    let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
                    let read = (&mut body).take(PIECE_BYTES).read_to_end(&mut piece);
                    let read = read.map_err(|why| Failure::Unreachable(format!("the connection broke: {why}")))?;
                    if read == 0 || sender.send(Ok(piece.into())).is_err() {
                        return Ok(());
                    }
                }
            };
            _ = relay().map_err(|error| sender.send(Err(error)));
        });
        let mut download = Self { pieces, piece: Bytes::new(), file };
        // Here a refusal keeps its kind, and so its exit status.
        download.advance()?;
        Ok(download)
    }

    fn advance(&mut self) -> Result<()> {
        self.piece = match self.pieces.recv_timeout(TIMEOUT) {
            Ok(piece) => piece?,
            Err(RecvTimeoutError::Disconnected) => Bytes::new(),
            Err(RecvTimeoutError::Timeout) => Err(Failure::Unreachable("the broker has fallen silent".into()))?,
        };
        Ok(self.file.write_all(&self.piece)?)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() {
            self.advance().map_err(io::Error::other)?;
        }
        (&mut self.piece).reader().read(out)
    }
}

/// Returns a checked backup, in a file that has yet to get its name.
fn fetch(options: &Options, directory: &Path) -> Result<(NamedTempFile, Summary, u64)> {
    // It is made with mode 600.
    let mut file = NamedTempFile::with_prefix_in(".leveret-backup-", directory)?;
    let mut reader = Reader::open(Download::begin(options, &mut file)?)?;
    let progress = progress_bar("saving", reader.summary.messages, MESSAGES)?;
    while let Some(bundle) = reader.next_bundle()? {
        progress.inc(bundle.messages());
    }
    let (bytes, summary) = (reader.bytes_read(), reader.summary);
    Ok((file, summary, bytes))
}

fn save(options: &Options) -> Result<(Summary, u64)> {
    let path = &options.file;
    let existing = path.symlink_metadata().ok();
    ensure!(existing.as_ref().is_none_or(|existing| existing.is_file()), "it is not a plain file");
    ensure!(options.force || existing.is_none(), "it exists (see --force)");
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut attempt = 1;
    let (file, summary, bytes) = loop {
        match fetch(options, directory) {
            Err(error) if error.is::<Interrupted>() && attempt < ATTEMPTS => {
                eprintln!("leveret: {}; starting again", printable(&error.to_string()));
                std::thread::sleep(Duration::from_secs(2));
                attempt += 1;
            }
            outcome => break outcome?,
        }
    };
    file.as_file().sync_all()?;
    if options.force { file.persist(path) } else { file.persist_noclobber(path) }?;
    std::fs::File::open(directory)?.sync_all()?;
    Ok((summary, bytes))
}

pub fn warn_of_missing(summary: &Summary) {
    summary.missing.iter().for_each(|missing| eprintln!("leveret: the backup lacks {}", printable(missing)));
}

pub fn run(options: Options) -> Result<()> {
    let file = options.file.display().to_string();
    let (summary, bytes) = save(&options).with_context(|| format!("cannot back up to {file}"))?;
    warn_of_missing(&summary);
    let Summary { messages, missing, .. } = summary;
    options.api.report(
        &format!("saved the definitions and {messages} messages to {file} ({})", HumanBytes(bytes)),
        &json!({ "file": file, "messages": messages, "bytes": bytes, "missing": missing }),
    )
}
