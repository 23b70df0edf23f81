//! One holder: exclusive queues, exclusive consumers and single active consumers.

use std::time::{Duration, Instant};

use crate::support::*;

const NODE_TIMEOUT: Duration = Duration::from_secs(5);

fn single_active() -> leveret::message::Table {
    table().bool("x-single-active-consumer", true).finish()
}

/// Sends a method that may be refused, and says whether it was accepted.
fn attempt(wire: &mut Wire, method: Method) -> bool {
    let refused = matches!(wire.send(method).reply().method(), ChannelClose { code: 403 | 405, .. });
    if refused {
        wire.send(ChannelCloseOk).call(OPEN_CHANNEL);
    }
    !refused
}

#[test]
fn of_three_nodes_that_race_for_an_exclusive_name_one_wins() {
    let cluster = Cluster::start();
    let mut wires = [0, 1, 2].map(|place| cluster[place].wire());
    for name in numbered(30) {
        let winners = std::thread::scope(|scope| {
            let racers = wires.each_mut().map(|wire| scope.spawn(|| attempt(wire, declare(&name).exclusive())));
            racers.into_iter().map(|racer| racer.join().unwrap()).filter(|won| *won).count()
        });
        assert_eq!(winners, 1, "for {name}");
    }
}

#[test]
fn an_exclusive_queue_is_freed_from_a_silent_node_but_not_before_its_time() {
    let mut cluster = Cluster::start();
    let (mut owner, mut bystander, mut rival) = (cluster[2].wire(), cluster[2].wire(), cluster[0].wire());
    owner.call(declare("lock").exclusive());
    bystander.call(declare("plain").durable());
    bystander.call(consume("plain", "bystander"));

    let began = Instant::now();
    cluster[2].pause();
    wait_until("the name is free", || attempt(&mut rival, declare("lock").exclusive()));
    println!("exclusive queue freed from a stopped node: {:?}", began.elapsed());
    assert!(began.elapsed() >= NODE_TIMEOUT);

    cluster[2].resume();
    assert_eq!(owner.connection_error_code(), 320);
    rival.store("plain", &["goes on"]);
    assert_eq!(bystander.delivery().text(), "goes on");
}

#[test]
fn the_clients_of_a_crashed_node_wait_for_their_claims_and_are_not_refused() {
    let mut cluster = Cluster::start();
    let (mut owner, mut inbox, mut worker) = (cluster[2].wire(), cluster[0].wire(), cluster[1].wire());
    owner.call(declare("inbox").exclusive());
    owner.call(declare("jobs").durable());
    owner.call(consume("jobs", "only").exclusive());
    let moved = cluster.queue_led_by(2, "moved", &table().finish());

    let began = Instant::now();
    cluster[2].kill();
    // A failover shows that the crash has been noticed.
    for survivor in [&mut inbox, &mut worker] {
        survivor.store(&moved, &["noticed"]);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(attempt(&mut inbox, declare("inbox").exclusive()) && began.elapsed() >= NODE_TIMEOUT));
        assert!(attempt(&mut worker, consume("jobs", "only").exclusive()) && began.elapsed() >= NODE_TIMEOUT);
    });
}

#[test]
fn a_single_active_consumer_is_taken_over_from_a_silent_node_in_order() {
    let mut cluster = Cluster::start();
    let queue = cluster.queue_led_by(0, "jobs", &single_active());
    let [mut first, mut second, mut third] = [2, 1, 0].map(|place| cluster[place].wire());
    for wire in [&mut first, &mut second, &mut third] {
        wire.call(consume(&queue, "worker"));
    }
    cluster[0].wire().store(&queue, &["held"]);
    assert_eq!(first.delivery().text(), "held");

    let began = Instant::now();
    cluster[2].pause();
    cluster[0].wire().store(&queue, &["in flight"]);
    let again = second.delivery();
    println!("single active consumer taken over from a stopped node: {:?}", began.elapsed());
    assert!(again.text() == "held" && again.redelivered() && began.elapsed() >= NODE_TIMEOUT);

    // The old holder gets nothing more, and its acknowledgement does not count.
    first.send(ack(1));
    cluster[2].resume();
    assert_eq!(first.connection_error_code(), 320);
    drop(second);
    assert_eq!([third.delivery().text(), third.delivery().text()], ["held", "in flight"]);
}

#[test]
fn claims_outlive_a_change_of_their_queues_leader() {
    let mut cluster = Cluster::start();
    let (single, exclusive) =
        (cluster.queue_led_by(2, "single", &single_active()), cluster.queue_led_by(2, "exclusive", &table().finish()));
    let (mut holder, mut standby) = (cluster[1].wire(), cluster[0].wire());
    holder.call(consume(&single, "active"));
    holder.call(consume(&exclusive, "only").exclusive());
    standby.call(consume(&single, "standby"));

    cluster[2].kill();
    assert!(!attempt(&mut cluster[0].wire(), consume(&exclusive, "rival")));
    for queue in [&single, &exclusive] {
        cluster[0].wire().store(queue, &[queue]);
        assert_eq!(holder.delivery().text(), *queue);
    }
    standby.sync();
    standby.expect_silence();
}

#[test]
fn the_highest_priority_takes_over_first() {
    let cluster = Cluster::start();
    let queue = cluster.queue_led_by(0, "jobs", &single_active());
    let [mut active, mut low, mut high] = [0, 1, 2].map(|place| cluster[place].wire());
    for (wire, priority) in [(&mut active, 9), (&mut low, 1), (&mut high, 5)] {
        wire.call(consume(&queue, "worker").arguments(&table().int("x-priority", priority).finish()));
    }
    active.call(cancel("worker"));
    active.store(&queue, &["job"]);
    assert_eq!(high.delivery().text(), "job");
}
