//! A lone node whose disk is damaged, or hangs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::support::*;

/// Large enough for a blob file.
fn body(number: usize) -> String {
    format!("<message {number}>{}", ".".repeat(5 * KIB))
}

/// A killed node with ten messages in `q`, each in a write of its own. They are in the log, or else in tables.
fn stocked(in_tables: bool) -> Node {
    let mut node = Node::start();
    let mut wire = node.wire();
    wire.call(declare("q").durable());
    node.connect().bind("q", "amq.direct", "key");
    (0..10).for_each(|number| _ = wire.store("q", &[body(number)]));
    if in_tables {
        node.restart(Node::stop);
    }
    node.kill();
    node
}

#[track_caller]
fn refuses_to_start(node: &mut Node, why: &str) {
    node.spawn();
    assert!(!node.await_exit().success());
    let last = node.log().lines().last().unwrap().to_owned();
    assert!(last.contains(why) && last.contains("leveret repair --data-dir"), "{last}");
}

/// The node starts, ends once a consumer of `q` reaches the damage, and then refuses to start.
#[track_caller]
fn ends_when_read(node: &mut Node, why: &str) {
    node.restart(|_| {});
    let mut wire = node.wire();
    wire.send(consume("q", "reader"));
    while wire.receive().is_some() {}
    assert!(!node.await_exit().success());
    refuses_to_start(node, why);
}

/// Starts the node, and checks that `q` holds these messages, and is still bound.
#[track_caller]
fn holds(node: &mut Node, numbers: impl Iterator<Item = usize>) {
    node.restart(|_| {});
    node.connect().publish("amq.direct", "key", "new");
    node.restart(Node::stop);
    assert!(node.connect().drain("q") == Vec::from_iter(numbers.map(body).chain(["new".into()])));
}

#[test]
fn a_flipped_bit_in_the_log_stops_the_node_and_a_repair_loses_only_that_message() {
    let mut node = stocked(false);
    node.spoil(".log", "<message 3>");
    let log = node.files(".log").pop().unwrap();
    let damaged = fs::read(&log).unwrap();
    refuses_to_start(&mut node, "checksum mismatch, in its write-ahead log");

    let report = repair(&node.data_dir(), &[]);
    assert!(report.contains("queue 'q' in vhost '/': kept 9 messages, lost 1"), "{report}");
    assert!(fs::read(node.data_dir().join("damaged-1/db").join(log.file_name().unwrap())).unwrap() == damaged);
    holds(&mut node, (0..10).filter(|number| *number != 3));
}

#[test]
fn a_repair_reads_on_past_a_damaged_length_that_rocksdb_took_for_the_end_of_the_log() {
    let mut node = stocked(true);
    node.restart(|_| {});
    node.wire().store("q", &[body(10)]);
    node.kill();
    change(&node.files(".log").pop().unwrap(), |log| log[5] = 0x7F);
    refuses_to_start(&mut node, "has lost writes that had been synced");
    repair(&node.data_dir(), &[]);
    holds(&mut node, 0..11);
}

#[test]
fn a_repair_of_a_log_without_its_end_says_that_it_cannot_count_the_loss() {
    let mut node = stocked(false);
    change(&node.files(".log").pop().unwrap(), |log| {
        log.truncate(log.windows(11).position(|window| window == b"<message 5>").unwrap());
    });
    refuses_to_start(&mut node, "has lost writes that had been synced");
    assert!(repair(&node.data_dir(), &[]).contains("The newest writes are gone"));
    holds(&mut node, 0..5);
}

#[test]
fn the_loss_of_a_write_that_was_confirmed_a_moment_ago_is_noticed() {
    let mut node = stocked(false);
    change(&node.files(".log").pop().unwrap(), |log| {
        log.truncate(log.windows(11).position(|window| window == b"<message 9>").unwrap());
    });
    refuses_to_start(&mut node, "has lost writes that had been synced");
}

#[test]
fn damage_that_a_read_finds_stops_the_node_until_it_is_repaired() {
    let mut node = stocked(true);
    node.spoil(".blob", "<message 4>");
    ends_when_read(&mut node, "Corruption");

    assert!(repair(&node.data_dir(), &[]).contains("kept 9 messages, lost 1"));
    holds(&mut node, (0..10).filter(|number| *number != 4));
}

/// A stopped node with three messages in `q`, which share a segment.
fn stocked_in_a_segment() -> (Node, [String; 3]) {
    let (mut node, bodies) = (Node::start(), [0, 1, 2].map(|number| body(number) + &"-".repeat(300 * KIB)));
    let mut wire = node.wire();
    wire.call(declare("q").durable());
    bodies.iter().for_each(|body| _ = wire.store("q", &[body]));
    node.stop();
    (node, bodies)
}

#[test]
fn a_flipped_bit_in_a_segment_is_never_delivered_and_a_repair_loses_only_that_message() {
    let (mut node, [first, _, last]) = stocked_in_a_segment();
    node.spoil(".seg", "<message 1>");
    ends_when_read(&mut node, "a chunk fails its checksum");

    assert!(repair(&node.data_dir(), &[]).contains("kept 2 messages, lost 1"));
    node.restart(|_| {});
    assert!(node.connect().drain("q") == [first, last]);
}

#[test]
fn a_segment_without_its_end_stops_the_node_from_starting() {
    let (mut node, bodies) = stocked_in_a_segment();
    change(&node.files(".seg")[0], Vec::pop);
    refuses_to_start(&mut node, "000001.seg has lost chunks");
    assert!(repair(&node.data_dir(), &[]).contains("kept 2 messages, lost 1"));
    node.restart(|_| {});
    assert!(node.connect().drain("q") == bodies[..2]);
}

#[test]
fn a_repair_loses_nothing_to_damage_in_the_files_that_describe_the_others() {
    let harms: [fn(&Node); 4] = [
        |node| change(&node.files("MANIFEST").pop().unwrap(), |bytes| bytes.truncate(bytes.len() / 2)),
        |node| change(&node.files("CURRENT")[0], |bytes| bytes[10] ^= 1),
        |node| fs::remove_file(&node.files("CURRENT")[0]).unwrap(),
        |node| ["node.json", "db/node.json"].iter().for_each(|file| fs::write(node.data_dir().join(file), "").unwrap()),
    ];
    let mut node = stocked(true);
    for (harm, why) in harms.into_iter().zip(["manifest", "CURRENT", "CURRENT", "node.json"]) {
        harm(&node);
        refuses_to_start(&mut node, why);
        assert!(repair(&node.data_dir(), &[]).contains("Kept 10 messages, all flagged as redelivered. 0 are known"));
    }
    holds(&mut node, 0..10);
}

#[test]
fn messages_whose_queue_is_not_known_any_more_go_to_lost_and_found() {
    let node = stocked(true);
    // Leaves the chunks, and nothing that says whose they are.
    for table in node.files(".sst") {
        change(&table, |bytes| {
            bytes.truncate(if bytes.windows(6).any(|name| name == b"chunks") { usize::MAX } else { 9 })
        });
    }
    node.files(".log").iter().for_each(|log| change(log, Vec::clear));
    let report = repair(&node.data_dir(), &[]);
    assert!(
        report.contains("in vhost 'lost+found': kept 10 messages") && report.contains("No user is left"),
        "{report}"
    );

    let node = node.setting("ADMIN_PASSWORD", "secret").started();
    let queue = report.split('\'').nth(1).unwrap();
    let found = node.as_user("admin", "secret").in_vhost("lost+found").connect().drain(queue);
    assert!(found == Vec::from_iter((0..10).map(body)));
}

#[test]
fn a_damaged_node_json_is_mended_from_its_spare() {
    let mut node = stocked(true);
    change(&node.data_dir().join("node.json"), |json| json[20] ^= 1);
    holds(&mut node, 0..10);
    assert_eq!(node.log().matches("using its spare copy").count(), 1);
}

#[test]
fn a_newer_format_is_neither_opened_nor_repaired() {
    let mut node = stocked(true);
    fs::write(node.data_dir().join("node.json"), r#"{"format": 2}"#).unwrap();
    let files = node.files("");
    node.spawn();
    assert!(!node.await_exit().success() && node.log().contains("has format 2"));
    assert!(!try_repair(&node.data_dir(), &[]).status.success());
    assert_eq!(node.files(""), files);
}

/// A node whose fsyncs each take 300 ms while the folder has a file `slow`, and hang while it has one named `hung`.
/// A hung one leaves a file `waiting`.
fn on_a_bad_disk() -> (Node, TempDir) {
    const SHIM: &str = r#"
        #include <fcntl.h>
        #include <unistd.h>
        int fdatasync(int file) {
            if (!access(HOME "/slow", F_OK)) usleep(300000);
            for (; !access(HOME "/hung", F_OK); usleep(10000)) close(creat(HOME "/waiting", 0600));
            return fsync(file);
        }"#;
    let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(home.path().join("shim.c"), format!("#define HOME {:?}\n{SHIM}", home.path())).unwrap();
    let compile = Command::new("cc").args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"]).current_dir(&home).status();
    assert!(compile.unwrap().success());
    let node = Node::new().variable("LD_PRELOAD", home.path().join("shim.so").to_str().unwrap());
    let node = node.setting("DISK_TIMEOUT_SECONDS", "4").started();
    node.wire().call(declare("q").durable());
    (node, home)
}

#[test]
#[cfg(target_os = "linux")]
fn a_hung_fsync_ends_the_process() {
    let (mut node, disk) = on_a_bad_disk();
    let mut wire = node.wire();
    wire.call(confirm_select());
    fs::write(disk.path().join("hung"), "").unwrap();
    wire.enqueue("q", &["never confirmed"]);
    assert!(wire.receive().is_none());
    assert!(!node.await_exit().success() && node.log().contains("disk_timeout_seconds"));
}

#[test]
#[cfg(target_os = "linux")]
fn neither_a_slow_disk_nor_being_frozen_in_an_fsync_ends_the_process() {
    let (mut node, disk) = on_a_bad_disk();
    let mut wire = node.wire();
    fs::write(disk.path().join("slow"), "").unwrap();
    numbered(16).iter().for_each(|body| _ = wire.store("q", &[body]));

    wire.call(confirm_select());
    fs::write(disk.path().join("hung"), "").unwrap();
    wire.enqueue("q", &["16"]);
    wait_until("it is in the fsync", || disk.path().join("waiting").exists());
    node.pause();
    std::thread::sleep(Duration::from_secs(5));
    // The fsync outlasts the first look that the watchdog takes afterwards.
    node.resume();
    std::thread::sleep(Duration::from_millis(600));
    fs::remove_file(disk.path().join("hung")).unwrap();
    wire.await_confirms(0, 1);
}
