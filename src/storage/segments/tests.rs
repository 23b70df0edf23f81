use std::time::{Duration, Instant};

use rand::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::storage::{Directory, Op, Storage, Urgency, View};

type Content = BTreeMap<Key, Bytes>;

fn key_of(number: u32) -> Key {
    key(&[&number.to_be_bytes()])
}

fn chunk_of(number: u32) -> Bytes {
    number.to_be_bytes().repeat([10, 300, 2000, 5000][number as usize % 4]).into()
}

fn put(number: u32) -> Op {
    Op::Put(Family::Chunks, key_of(number), chunk_of(number))
}

fn free(number: u32) -> Op {
    Op::Free(Family::Chunks, key_of(number), chunk_of(number).len() as u64)
}

fn content(view: &View) -> Content {
    let mut found = Vec::<(Key, _)>::new();
    view.scan(Family::Chunks, &[], &[u8::MAX], |key, chunk| {
        found.push((key.into(), Bytes::copy_from_slice(chunk)));
        true
    });
    assert!(found.is_sorted_by(|a, b| a.0 < b.0));
    assert!(found.iter().all(|(key, chunk)| view.get(Family::Chunks, key).as_ref() == Some(chunk)));
    found.into_iter().collect()
}

fn open() -> (TempDir, Arc<Storage>) {
    let home = TempDir::new().unwrap();
    let storage = Storage::open_offline(Directory::open(home.path()).unwrap()).unwrap();
    (home, storage)
}

fn bytes_on_disk(storage: &Storage) -> u64 {
    let files = files_ending(&storage.segments.database, EXTENSION).unwrap();
    files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

#[tokio::test]
async fn chunks_read_as_from_a_map_and_snapshots_keep_theirs_while_segments_are_used_again() {
    let ((_home, storage), mut random) = (open(), StdRng::seed_from_u64(12));
    let (mut model, mut snapshots, mut written) = (Content::new(), Vec::new(), 0);
    for round in 0..1200 {
        let mut ops = Vec::new();
        for _ in 0..random.random_range(1..12) {
            let number = round / 2 + random.random_range(0..30);
            let (start, end) = (key_of(number), key_of(number + 4));
            let was_there = model.remove(&start).is_some();
            ops.push(match random.random_range(0..20) {
                0 => {
                    model.extract_if(start.clone()..end.clone(), |_, _| true).for_each(drop);
                    Op::DeleteRange(Family::Chunks, start, end)
                }
                1 => Op::Delete(Family::Chunks, start),
                2 | 3 => {
                    model.extend(was_there.then(|| (start.clone(), chunk_of(number))));
                    Op::Move(start, chunk_of(number))
                }
                4..10 => free(number),
                _ => {
                    model.insert(start, chunk_of(number));
                    written += chunk_of(number).len() as u64;
                    put(number)
                }
            });
        }
        if let Some(old) = (round / 2).checked_sub(20) {
            model.remove(&key_of(old));
            ops.push(free(old));
        }
        storage.written(ops, Urgency::Now).await;
        assert!(round % 10 > 0 || content(&storage.view()) == model, "in round {round}");
        snapshots.extend((round % 500 == 100).then(|| (storage.snapshot(), model.clone())));
    }
    assert!(snapshots.iter().all(|(snapshot, then)| content(snapshot) == *then));
    assert!(bytes_on_disk(&storage) < written / 2, "{} of {written} bytes", bytes_on_disk(&storage));

    // A start counts what the writer has counted.
    storage.close().await;
    let live = |segments: &Segments| {
        Vec::from_iter(segments.census().into_iter().map(|(number, live, _)| (number, live)).filter(|it| it.1 > 0))
    };
    assert_eq!(live(&Segments::open(storage.db, &storage.segments.database).unwrap()), live(&storage.segments));
}

#[tokio::test]
async fn a_few_chunks_that_stay_do_not_pin_their_segments() {
    let (_home, storage) = open();
    storage.written((0..1500).map(put).collect(), Urgency::Now).await;
    let stays = |number: &u32| number % 100 == 3;
    assert!(bytes_on_disk(&storage) > 10 << 20);
    storage.written((0..1500).filter(|number| !stays(number)).map(free).collect(), Urgency::Now).await;
    let began = Instant::now();
    while bytes_on_disk(&storage) > 3 << 20 {
        assert!(began.elapsed() < Duration::from_secs(60), "{} bytes are left", bytes_on_disk(&storage));
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let expected = (0..1500).filter(stays).map(|number| (key_of(number), chunk_of(number)));
    assert!(content(&storage.view()) == expected.collect::<Content>());
    storage.close().await;
}
