//! RocksDB's block-based table, as `options.rs` has it written: uncompressed, with XXH3 checksums.
//!
//! ```text
//! table  = block* footer                          the last block lists the others that hold no data
//! block  = entry* restart:u32* restarts:u32 compression:u8 checksum:u32
//! entry  = shared:varint unshared:varint size:varint key value        an index has no sizes
//! ```

use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{Remains, Value, read_at, varint, word};

const FOOTER: u64 = 53;
const TRAILER: u64 = 5;

const PUT: u8 = 0x1;
const BLOB: u8 = 0x11;

/// A block's offset and size.
type Handle = (u64, u64);

struct Table {
    path: Rc<Path>,
    salt: u32,
}

/// `None` if the blocks cannot be found.
pub fn read(path: &Path, remains: &mut Remains) -> Option<()> {
    let end = path.metadata().ok()?.len().checked_sub(FOOTER)?;
    let footer = read_at(path, end, FOOTER as usize)?;
    let (table, list_size) = (Table { path: path.into(), salt: word(&footer, 9)? }, word(&footer, 13)?.into());
    let list = (end.checked_sub(list_size + TRAILER)?, list_size);
    let named = |name| handle(&mut &table.find(list, name)?[..]);
    let family = varint(&mut &table.find(named("rocksdb.properties")?, "rocksdb.column.family.id")?[..])?;

    let mut blocks = Vec::new();
    table.visit(named("rocksdb.index")?, true, |_, mut value, _| handle(&mut value).map(|block| blocks.push(block)))?;
    for block in blocks {
        let read = table.visit(block, false, |key, value, offset| {
            let (key, sequence, kind) = split_key(key)?;
            let value = match kind {
                PUT => Value::InTable { path: table.path.clone(), offset, size: value.len() },
                BLOB => {
                    let place = &mut value.get(1..)?;
                    Value::InBlob { file: varint(place)?, offset: varint(place)?, size: varint(place)? as usize }
                }
                _ => Value::Deleted,
            };
            remains.note(family, key, sequence, value);
            Some(())
        });
        read.unwrap_or_else(|| remains.hole(path));
    }
    let Some(ranges) = named("rocksdb.range_del") else { return Some(()) };
    table.visit(ranges, false, |start, end, _| {
        let (start, sequence, _) = split_key(start)?;
        remains.deleted_ranges.push((family, start.into(), end.into(), sequence));
        Some(())
    })
}

fn handle(bytes: &mut &[u8]) -> Option<Handle> {
    Some((varint(bytes)?, varint(bytes)?))
}

fn split_key(stored: &[u8]) -> Option<(&[u8], u64, u8)> {
    let (key, suffix) = stored.split_last_chunk()?;
    Some((key, u64::from_le_bytes(*suffix) >> 8, suffix[0]))
}

impl Table {
    fn block(&self, (offset, size): Handle) -> Option<Bytes> {
        let (bytes, size) = (read_at(&self.path, offset, (size + TRAILER) as usize)?, size as usize);
        let place = self.salt ^ (offset as u32).wrapping_add((offset >> 32) as u32);
        let sound = word(&bytes, size + 1)? == (xxh3_64(&bytes[..size]) as u32).wrapping_add(place);
        sound.then(|| bytes.slice(..size))
    }

    /// Visits each key, with its value and the value's offset in the file.
    fn visit(&self, at: Handle, is_index: bool, mut visit: impl FnMut(&[u8], &[u8], u64) -> Option<()>) -> Option<()> {
        let block = self.block(at)?;
        // The highest bits are flags.
        let restarts = word(&block, block.len().checked_sub(4)?)? & 0x0FFF_FFFF;
        let entries = &block[..block.len().checked_sub(4 + 4 * restarts as usize)?];
        let (mut rest, mut key) = (entries, Vec::new());
        while !rest.is_empty() {
            let (shared, unshared) = (varint(&mut rest)?, varint(&mut rest)?);
            let size = if is_index { None } else { Some(varint(&mut rest)? as usize) };
            key.truncate(shared as usize);
            key.extend_from_slice(rest.split_off(..unshared as usize)?);
            let (offset, mut after_handle) = (at.0 + (entries.len() - rest.len()) as u64, rest);
            let size = size.or_else(|| handle(&mut after_handle).map(|_| rest.len() - after_handle.len()))?;
            visit(&key, rest.split_off(..size)?, offset)?;
        }
        Some(())
    }

    fn find(&self, block: Handle, name: &str) -> Option<Vec<u8>> {
        let mut found = None;
        self.visit(block, false, |key, value, _| {
            if key == name.as_bytes() {
                found = Some(value.to_vec());
            }
            Some(())
        })?;
        found
    }
}
