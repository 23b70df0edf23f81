//! RocksDB's write-ahead log.
//!
//! ```text
//! log    = blocks of 32 KiB, each of pieces and then fewer than 7 zeros
//! piece  = checksum:u32 size:u16 kind:u8 bytes
//! batch  = sequence:u64 count:u32 write*          the bytes of a whole piece, or from a first to a last one
//! write  = tag:u8 family:varint key value?
//! ```

use std::path::Path;

use bytes::Bytes;

use super::{Remains, Value, masked_crc, read_at, varint, word};

const BLOCK: usize = 32 << 10;
const HEADER: usize = 7;

const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;

const DELETE: u8 = 0x4;
const PUT: u8 = 0x5;
const DELETE_RANGE: u8 = 0xE;

pub fn read(path: &Path, remains: &mut Remains) -> Option<()> {
    let length = path.metadata().ok()?.len();
    let (mut batch, mut in_hole) = (None::<Vec<u8>>, false);
    for offset in (0..length).step_by(BLOCK) {
        let size = BLOCK.min((length - offset) as usize);
        let block = read_at(path, offset, size).unwrap_or_else(|| vec![0; size].into());
        let mut rest = &block[..];
        while rest.len() >= HEADER {
            let Some((kind, bytes)) = piece(rest) else {
                if !std::mem::replace(&mut in_hole, true) {
                    remains.hole(path);
                }
                // The next sound piece may begin anywhere.
                (batch, rest) = (None, &rest[1..]);
                continue;
            };
            rest = &rest[HEADER + bytes.len()..];
            if matches!(kind, WHOLE | FIRST) {
                (batch, in_hole) = (Some(Vec::new()), false);
            }
            batch.iter_mut().for_each(|batch| batch.extend_from_slice(bytes));
            if let Some(whole) = batch.take_if(|_| matches!(kind, WHOLE | LAST)) {
                read_batch(&whole.into(), remains).unwrap_or_else(|| remains.hole(path));
            }
        }
    }
    batch.is_none().then_some(())
}

fn piece(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let (size, kind) = (usize::from(u16::from_le_bytes([bytes[4], bytes[5]])), bytes[6]);
    let checked = bytes.get(HEADER - 1..HEADER + size).filter(|_| (WHOLE..=LAST).contains(&kind))?;
    (word(bytes, 0)? == masked_crc(checked)).then(|| (kind, &checked[1..]))
}

fn read_batch(batch: &Bytes, remains: &mut Remains) -> Option<()> {
    let (mut sequence, mut rest) = (u64::from_le_bytes(*batch.first_chunk()?), batch.get(12..)?);
    while let Some(&tag) = rest.split_off_first() {
        let (family, key) = (varint(&mut rest)?, sized(&mut rest)?);
        match tag {
            PUT => remains.note(family, key, sequence, Value::Read(batch.slice_ref(sized(&mut rest)?))),
            DELETE => remains.note(family, key, sequence, Value::Deleted),
            DELETE_RANGE => remains.deleted_ranges.push((family, key.into(), sized(&mut rest)?.into(), sequence)),
            _ => return None,
        }
        sequence += 1;
    }
    Some(())
}

fn sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = varint(bytes)? as usize;
    bytes.split_off(..size)
}
