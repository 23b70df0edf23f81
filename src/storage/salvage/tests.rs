//! Against the files of the real RocksDB, so that a release which changes their format is noticed.

use std::fs;

use rand::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::storage::{Urgency, key};

const FAMILIES: [Family; 3] = [Family::Log, Family::State, Family::Chunks];

type Content = BTreeMap<(usize, Vec<u8>), Vec<u8>>;

fn content(storage: &Storage) -> Content {
    let mut content = Content::new();
    for family in FAMILIES {
        storage.view().scan(family, &[], &[u8::MAX], |key, value| {
            content.insert((family as usize, key.into()), value.into()).is_none()
        });
    }
    content
}

/// Leaves compacted tables, flushed tables, blob files, segments and a log.
async fn filled() -> (TempDir, std::sync::Arc<Storage>) {
    let (home, mut random) = (TempDir::new().unwrap(), StdRng::seed_from_u64(7));
    let storage = Storage::open_offline(Directory::open(home.path()).unwrap()).unwrap();
    for round in 0..3 {
        for _ in 0..900 {
            let (family, number) = (*FAMILIES.choose(&mut random).unwrap(), random.random_range(0..600u32));
            let [start, end] = [number, number + 5].map(|number| key(&[&number.to_be_bytes()]));
            let size = *[0, 20, 200, 200, 200, 5000, 40_000].choose(&mut random).unwrap();
            let op = match random.random_range(0..20) {
                0 => Op::DeleteRange(family, start, end),
                1..4 => Op::Delete(family, start),
                _ => Op::Put(family, start, vec![random.random(); size].into()),
            };
            storage.written(vec![op], Urgency::Now).await;
        }
        for family in FAMILIES.map(|family| family.of(storage.db)).into_iter().filter(|_| round < 2) {
            storage.db.flush_cf(family).unwrap();
            if round == 0 {
                storage.db.compact_range_cf(family, None::<&[u8]>, None::<&[u8]>);
            }
        }
    }
    storage.close().await;
    (home, storage)
}

fn salvaged(storage: &Storage) -> (Content, Vec<String>) {
    let mut remains = Remains::read(&storage.directory).unwrap();
    let newest = std::mem::take(&mut remains.newest).into_iter();
    let read = newest.filter_map(|((family, key), (_, value))| {
        let (family, key, value) = remains.resolve(family, key, value)?;
        Some(((family as usize, key.to_vec()), value.to_vec()))
    });
    (read.collect(), remains.holes.into_keys().collect())
}

#[tokio::test]
async fn sound_files_read_as_rocksdb_reads_them_and_a_flipped_bit_costs_little() {
    let (_home, storage) = filled().await;
    let expected = content(&storage);
    assert!(salvaged(&storage) == (expected.clone(), Vec::new()), "holes: {:?}", salvaged(&storage).1);

    for extension in ["log", "sst", "blob"] {
        let files = files_ending(&storage.directory.database(), extension).unwrap();
        let path = files.iter().max().unwrap();
        let (sound, mut noticed) = (fs::read(path).unwrap(), false);
        for eighth in 1..6 {
            let mut bytes = sound.clone();
            bytes[sound.len() * eighth / 8] ^= 4;
            fs::write(path, bytes).unwrap();
            let (read, holes) = salvaged(&storage);
            noticed |= holes.iter().any(|name| name.ends_with(extension));
            assert!(read.values().all(|value| value.iter().all(|byte| *byte == value[0])), "damage was passed on");
            let lost = expected.iter().filter(|(key, value)| read.get(key) != Some(value)).count();
            assert!(lost * 20 < expected.len(), "{lost} of {} are lost to a bit in a {extension}", expected.len());
        }
        assert!(noticed, "no hole in a {extension}");
        fs::write(path, sound).unwrap();
    }
}
