//! Queue arguments, for a client of another node than the leader, and across that leader's death.

use crate::support::*;

#[test]
fn counts_keys_deadlines_and_late_settlements_carry_over_to_the_next_leader() {
    let mut cluster = Cluster::start();
    cluster.await_balance();
    let arguments = dead_letters_to("dead").int("x-delivery-limit", 9).bool("x-message-deduplication", true);
    let queue = &cluster.queue_led_by(1, "q", &arguments.finish());
    let (mut wire, keyed) = (cluster[0].wire(), with_headers(table().int("x-deduplication-header", 7)));
    wire.queue_with("dead", &[]).send_content(publish("", queue), &keyed, "returned");
    wire.enqueue(queue, &["acked", "rejected"]).send_content(publish("", queue), &expiring(3000), "expired");
    wire.hold(queue, 1).reopen().hold(queue, 3);
    cluster[1].kill();
    // Answered only by the next leader, which has requeued everything.
    wire.counts(queue);
    wire.send(reject(1).requeue()).send(ack(2)).send(reject(3));
    wire.send_content(publish("", queue), &keyed, "duplicate").reopen();

    let mut dead = std::collections::BTreeSet::new();
    while dead.len() < 2 {
        dead.insert(wire.next_from("dead").text());
    }
    assert_eq!(Vec::from_iter(dead), ["expired", "rejected"]);
    assert_eq!(wire.counts(queue), (1, 0));
    let message = wire.call(get(queue));
    assert_eq!((message.text(), message.delivery_count()), ("returned".into(), Some(2)));
}

#[test]
fn publishes_that_are_sent_again_are_confirmed_or_refused_as_they_were_the_first_time() {
    const PAIRS: usize = 3000;
    let mut cluster = Cluster::start();
    cluster.await_balance();
    let arguments = table().int("x-max-length-bytes", 1).string("x-overflow", "reject-publish");
    let queue = &cluster.queue_led_by(1, "q", &arguments.finish());
    let mut wire = cluster[0].wire();
    wire.call(confirm_select());
    for pair in 0..PAIRS {
        wire.enqueue(queue, &["", "too long"]);
        if pair == PAIRS / 2 {
            cluster[1].kill();
        }
    }
    assert_eq!(wire.outcomes(2 * PAIRS), [[true, false].repeat(PAIRS)]);
    assert_eq!(wire.counts(queue), (PAIRS, 0));
}

#[test]
fn delayed_messages_outlive_the_node_that_took_them() {
    let mut cluster = Cluster::start();
    cluster.await_balance();
    // Each connection uses one shard, so these reach shards of every leader.
    for body in numbered(6) {
        let mut wire = cluster[1].wire();
        wire.call(declare("q").durable());
        wire.send_content(publish("", "q"), &with_headers(table().int("x-delay", 2000)), body).reopen();
    }
    cluster[1].kill();
    let (mut wire, mut arrived) = (cluster[0].wire(), std::collections::BTreeSet::new());
    while arrived.len() < 6 {
        arrived.insert(wire.next_from("q").text());
    }
    assert_eq!(Vec::from_iter(arrived), numbered(6));
}

#[test]
fn a_target_that_is_down_holds_up_no_other_and_gets_everything_in_order_later() {
    let mut cluster = Cluster::start();
    for (node, queue) in [(1, "down"), (0, "up")] {
        cluster[node].wire().declare_as(Kind::OneCopy, queue, table()).call(bind(queue, "amq.fanout", ""));
    }
    cluster[1].stop();
    let mut wire = cluster[0].wire();
    wire.declare_as(Kind::OneCopy, "q", table().string("x-dead-letter-exchange", "amq.fanout").int("x-max-length", 0));
    let bodies = Vec::from_iter((0..200).map(|number| format!("{number:<20000}")));
    bodies.iter().for_each(|body| _ = wire.send_content(publish("", "q"), PERSISTENT, body));
    assert!(wire.drain("up", 200) == bodies);
    cluster[1].spawn();
    cluster[1].await_ready();
    assert!(cluster[1].wire().sweep("down", 200) == bodies);
    assert_eq!(wire.counts("up"), (0, 0));
}

#[test]
fn a_failover_counts_a_return_only_against_the_consumers_that_died_with_the_leader() {
    let mut cluster = Cluster::start();
    cluster.await_balance();
    let queue = &cluster.queue_led_by(1, "q", &table().int("x-delivery-limit", 9).finish());
    let (mut dying, mut surviving) = (cluster[1].wire(), cluster[0].wire());
    dying.store(queue, &["lost", "kept"]).hold(queue, 1);
    surviving.hold(queue, 1);
    cluster[1].kill();
    surviving.await_depth(queue, 2);
    let messages = [(); 2].map(|()| surviving.call(get(queue))).map(|each| (each.text(), each.delivery_count()));
    assert_eq!(messages, [("lost".into(), Some(1)), ("kept".into(), None)]);
}
