//! `leveret backup` and `leveret restore`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use leveret::archive::Reader;
use leveret::message::{Field, Property, TableRef};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const HOUR: i64 = 3_600_000;

/// A name for a file, in a directory that lasts as long as the first value.
fn scratch_file() -> (TempDir, String) {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().join("backup").display().to_string();
    (directory, path)
}

#[track_caller]
fn must(broker: &Endpoint, arguments: &[&str]) -> String {
    let (status, text) = broker.run(arguments);
    assert_eq!(status, 0, "{text}");
    text
}

#[test]
fn messages_of_every_state_come_back_in_their_places_byte_for_byte() {
    let (old, (_directory, file)) = (Node::start(), scratch_file());
    let (mut wire, big) = (old.wire(), noise(5 * MIB));
    let odd =
        with_headers(table().timestamp("when", 7).array("list", [Field::string(b"\xff")]).int("a", 1).int("a", 2));
    for (queue, kind) in ["transient", "one-copy", "replicated"].into_iter().zip(KINDS) {
        wire.declare_as(kind, queue, table().int("x-max-priority", 3).int("x-delivery-limit", 5))
            .enqueue(queue, &["held", "acked"]);
        wire.send_content(publish("", queue), &odd, &big).send_content(publish("", queue), TRANSIENT, "");
        let tags = [(); 2].map(|()| wire.call(get(queue)).delivery_tag());
        wire.send(ack(tags[1])).send(nack(tags[0]).requeue()).hold(queue, 1);
        wire.send_content(publish("", queue), &property(Property::Priority, [2]), "urgent");
    }
    wire.declare_with("full", table().int("x-max-length", 1).string("x-overflow", "reject-publish"));
    wire.declare_with("spills", dead_letters_to("full").int("x-max-length", 0)).enqueue("spills", &["a", "b", "c"]);
    wire.declare_with("holds", table().string("x-dead-letter-exchange", "late").int("x-max-length", 0));
    wire.send_content(publish("", "holds"), &with_headers(table().array("BCC", [Field::string(b"blind")])), "letter");
    wire.send_content(publish("", "full"), &with_headers(table().int("x-delay", HOUR)), "delayed");
    wire.declare_with("expires", table().int("x-message-ttl", HOUR)).store("expires", &["x"]);
    wire.call(declare("private").exclusive());
    wire.store("private", &["gone with its connection"]);
    settles_at(json!(2), || old.dead_letters("full", "waiting"));
    settles_at(json!(0), || old.dead_letters("spills", "held"));
    old.put("/api/users/guest", &json!({"password": "changed", "tags": "administrator"}));
    let old_api = old.as_user("guest", "changed");
    assert!(must(&old_api, &["backup", &file]).contains(" 18 messages"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let mut node = Node::start();
    must(&node, &["restore", &file]);
    let new = node.as_user("guest", "changed");
    assert_eq!(new.http("GET", "/api/definitions").1["queues"], old_api.http("GET", "/api/definitions").1["queues"]);
    assert_eq!((new.delayed(), new.browse("expires", "")), (old_api.delayed(), old_api.browse("expires", "")));
    for queue in ["transient", "one-copy", "replicated"] {
        let mut wire = new.wire();
        let [urgent, held, large, empty] = [(); 4].map(|()| wire.call(get(queue).no_ack()));
        assert_eq!([urgent.summary(), held.summary(), empty.summary()], ["urgent", "held again", ""]);
        assert_eq!((held.delivery_count(), &*empty.properties), (Some(1), TRANSIENT));
        assert!(large.properties == odd && large.body == big);
    }
    node.restart(Node::kill);
    let mut wire = new.wire();
    assert_eq!([(); 3].map(|()| wire.next_from("full").text()), ["a", "b", "c"]);
    wire.queue_with("dead", &[]).call(bind("dead", "amq.direct", "blind"));
    new.send("PATCH", "/api/queues/%2f/holds/arguments", &json!({"x-dead-letter-exchange": "amq.direct"}));
    assert_eq!(wire.next_from("dead").deaths(), ["holds maxlen 1"]);
}

#[test]
fn a_backup_under_load_has_every_confirmed_message_however_it_moves() {
    const CIRCLING: usize = 300;
    let (cluster, (_directory, file)) = (Cluster::start(), scratch_file());
    cluster.await_balance();
    // Messages go round for ever between queues on different nodes: rejected in one, and expiring in the other.
    let mut wire = cluster[0].wire();
    cluster[1].wire().declare_as(Kind::OneCopy, "work", dead_letters_to("wait"));
    cluster[2].wire().declare_as(Kind::OneCopy, "wait", dead_letters_to("work").int("x-message-ttl", 1));
    wire.queue_with("sink", &[]).store("work", &numbered(CIRCLING));
    let (stop, confirmed, rejected) = (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    let mut promised = 0;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut wire = cluster[1].wire();
            wire.call(qos(20));
            wire.call(consume("work", "c"));
            while !stop.load(SeqCst) {
                let tag = wire.delivery().delivery_tag();
                wire.send(reject(tag));
                rejected.fetch_add(1, SeqCst);
            }
        });
        scope.spawn(|| {
            let (mut wire, delayed) = (cluster[2].wire(), with_headers(table().int("x-delay", 20)));
            wire.call(confirm_select());
            for number in (0..).take_while(|_| !stop.load(SeqCst)) {
                wire.send_content(publish("", "sink"), &delayed, format!("d{number}"))
                    .await_confirms(number, number + 1);
                confirmed.fetch_add(1, SeqCst);
            }
        });
        let backups = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for _ in 0..10 {
                let before = (confirmed.load(SeqCst), rejected.load(SeqCst));
                wait_until("the load goes on", || {
                    confirmed.load(SeqCst) > before.0 + 5 && rejected.load(SeqCst) > before.1 + 50
                });
                promised = confirmed.load(SeqCst);
                must(&cluster[0], &["backup", &file, "--force"]);
                let (mut reader, mut saved) = (Reader::open(fs::File::open(&file).unwrap()).unwrap(), BTreeSet::new());
                for part in std::iter::from_fn(|| reader.next_bundle().unwrap()).flat_map(|bundle| bundle.parts) {
                    saved.extend(
                        part.to_chunk()
                            .unwrap()
                            .all()
                            .map(|message| String::from_utf8_lossy(message.body).into_owned()),
                    );
                }
                let expected = numbered(CIRCLING).into_iter().chain((0..promised).map(|number| format!("d{number}")));
                assert_eq!(Vec::from_iter(expected.filter(|body| !saved.contains(body))), NOTHING);
            }
        }));
        stop.store(true, SeqCst);
        backups.unwrap();
    });
    drop(cluster);

    let new = Node::start();
    must(&new, &["restore", &file]);
    let delayed = (0..promised).map(|number| format!("d{number}"));
    for (queue, mut missing) in [("work", BTreeSet::from_iter(numbered(CIRCLING))), ("sink", delayed.collect())] {
        let mut wire = new.wire();
        wire.call(consume(queue, "c").no_ack());
        while !missing.is_empty() {
            missing.remove(&wire.delivery().text());
        }
    }
}

#[test]
fn a_damaged_file_loads_nothing_and_nothing_is_overwritten_or_doubled_unasked() {
    let (old, new, (directory, file)) = (Node::start(), Node::start(), scratch_file());
    old.wire().queue_with("q", &[]).store("q", &numbered(100));
    assert_eq!(old.as_user("guest", "wrong").run(&["backup", &file]).0, 4);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    must(&old, &["backup", &file]);
    assert!(old.run(&["backup", &file]).1.contains("--force"));

    let (whole, copy) = (fs::read(&file).unwrap(), format!("{file}-copy"));
    let changed = |at: usize| [&whole[..at], &[whole[at] ^ 3], &whole[at + 1..]].concat();
    let faults = [
        (whole[..whole.len() - 9].to_vec(), "cut short"),
        (changed(whole.len() - 20), "damaged"),
        (changed(15), "format 2"),
        (b"{}".to_vec(), "not a backup"),
    ];
    for (bytes, complaint) in faults {
        fs::write(&copy, bytes).unwrap();
        let (status, text) = new.run(&["restore", &copy]);
        assert!(status == 1 && text.contains(complaint), "{text}");
    }
    assert!(must(&new, &["restore", &file, "--check"]).contains("100 messages"));
    assert!(!new.wire().has_queue("q"));
    assert_eq!(new.send("POST", "/api/restore", &json!("not messages")).0, 400);

    must(&new, &["restore", &file]);
    assert!(new.run(&["restore", &file]).1.contains("--merge"));
    assert_eq!(new.wire().drain("q", 100), numbered(100));
}

#[test]
fn arguments_that_json_cannot_say_keep_their_types() {
    let (old, new, (_directory, file)) = (Node::start(), Node::start(), scratch_file());
    let decimal = TableRef::parse(b"\x05priceD\x02\0\0\x01\x01").unwrap();
    let odd = || decimal.without(&[]).timestamp("when", 7).string("bytes", b"\xff").int("plain", 1);
    old.wire().queue_with("q", &[]).call(bind("q", "amq.headers", "").arguments(&odd().finish()));
    must(&old, &["backup", &file]);
    must(&new, &["restore", &file]);
    let mut wire = new.wire();
    wire.send_content(publish("amq.headers", ""), &with_headers(odd()), "routed").sync();
    assert_eq!(wire.counts("q"), (1, 0));
}

#[test]
fn a_cluster_that_has_only_delayed_messages_is_not_empty() {
    let (node, (_directory, file)) = (Node::start(), scratch_file());
    let (mut wire, delayed) = (node.wire(), with_headers(table().int("x-delay", HOUR)));
    wire.call(confirm_select());
    wire.send_content(publish("", "q"), &delayed, "later").await_confirms(0, 1);
    must(&node, &["backup", &file]);
    assert!(node.run(&["restore", &file]).1.contains("has 1 messages already"));
}

#[test]
fn retained_messages_come_back_in_their_vhosts() {
    let (old, mut new, (_directory, file)) = (Node::start(), Node::start(), scratch_file());
    let (other, topics) = (old.scratch_vhost(), Vec::from_iter((0..600).map(|number| format!("t/{number:03}.x"))));
    let mut publisher = old.device(hello(V5, "p"));
    topics.iter().for_each(|topic| publisher.send(retained(topic, topic)));
    topics.iter().for_each(|_| assert!(matches!(publisher.reply(), Some(Packet::Puback(_)))));
    let properties = PublishProperties { user_properties: user_properties(&[("k", "v")]), ..Default::default() };
    let large = v5::Publish { properties, ..retained("large", noise(100 * KIB)) };
    other.device(hello(V5, "p")).publish(large.clone());
    must(&old, &["backup", &file]);
    must(&new, &["restore", &file]);
    new.restart(Node::kill);

    assert!(crate::mqtt::retained::greeting(&new, "#").into_iter().eq(topics.iter().cloned().zip(topics.clone())));
    let restored = new.in_vhost(&other.vhost).subscriber(hello(V5, "s"), "#", 1).message();
    assert!(restored == v5::Publish { qos_pid: restored.qos_pid, ..large });
}

#[test]
fn a_queue_whose_node_is_down_fails_the_backup_unless_a_partial_one_is_asked_for() {
    let (mut cluster, (_directory, file)) = (Cluster::start(), scratch_file());
    cluster[1].wire().declare_as(Kind::OneCopy, "away", table()).store("away", &["a"]);
    cluster[0].wire().queue_with("here", &[]).store("here", &["b", "c"]);
    cluster[1].stop();
    let (status, text) = cluster[0].run(&["backup", &file]);
    assert!(status == 3 && text.contains("queue 'away'"), "{text}");
    let text = must(&cluster[0], &["backup", &file, "--partial"]);
    assert!(text.contains(" 2 messages") && text.contains("lacks") && text.contains("queue 'away'"), "{text}");
}

#[test]
fn odd_definitions_that_clients_can_make_do_not_keep_a_backup_from_being_restored() {
    let (old, new, (_directory, file)) = (Node::start(), Node::start(), scratch_file());
    let mut wire = old.wire();
    wire.queue_with("a\0b", &["kept"]).declare_with("q", table().field([0xff; 200], Field::string(b"")));
    let twice = table().string("x-delayed-type", "topic").string("x-delayed-type", "none").finish();
    wire.call(declare_exchange("later", "x-delayed-message").durable().arguments(&twice));
    assert_eq!(old.put("/api/vhost-limits/%2f/max-queues", &json!({ "value": 1 })).0, 204);
    let nested = |levels| format!(r#"{{"value":{}{}}}"#, "[".repeat(levels), "]".repeat(levels));
    assert_eq!([99, 126].map(|levels| old.logged_in("PUT", "/api/global-parameters/p", &nested(levels)).0), [201, 400]);
    must(&old, &["backup", &file]);
    must(&new, &["restore", &file]);
    assert_eq!(new.api("definitions"), old.api("definitions"));
    assert_eq!(new.wire().drain("a\0b", 1), ["kept"]);
}
