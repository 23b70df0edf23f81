//! Streams through a change of leader.

use crate::support::*;

#[test]
fn readers_go_on_at_their_offsets_and_a_group_keeps_what_it_acknowledged() {
    let mut cluster = Cluster::start();
    let name = cluster.queue_led_by(2, "s", &stream().finish());
    let mut wire = cluster[0].wire();
    wire.store(&name, &numbered(5));
    let [mut reader, mut idle] = ["first", "next"].map(|offset| cluster[1].reader(&name, 3, from(offset)));
    let mut member = cluster[1].reader(&name, 3, group("g"));
    assert_eq!([reader.entries(3), member.entries(3)], [entries(0..3), entries(0..3)]);
    member.call(cancel("reader"));

    cluster[2].kill();
    member.send(ack(1)).send(ack(3)).call(CLOSE_CHANNEL);
    wire.store(&name, &["5"]);
    assert_eq!(reader.send(ack(3).multiple()).entries(3), entries(3..6));
    assert_eq!(idle.entries(1), entries(5..6));
    assert_eq!(cluster[0].reader(&name, 9, group("g")).entries(4), [entries(1..2), entries(3..6)].concat());
}

#[test]
fn the_single_active_consumer_stays_so_under_a_new_leader() {
    let mut cluster = Cluster::start();
    let name = cluster.queue_led_by(2, "s", &stream().bool("x-single-active-consumer", true).finish());
    let [mut active, mut standby] = [1, 0].map(|place| cluster[place].reader(&name, 9, table()));
    cluster[2].kill();
    cluster[0].wire().store(&name, &numbered(2));
    assert_eq!(active.entries(2), entries(0..2));
    standby.take_exactly(0);
    active.send(ack(1));
    active.close();
    assert_eq!(standby.entries(1), entries(1..2));
}

#[test]
fn a_node_with_an_empty_disk_gets_a_stream_and_its_groups_back() {
    let mut cluster = Cluster::start();
    let name = cluster.queue_led_by(2, "s", &stream().finish());
    cluster[0].wire().store(&name, &numbered(5));
    let mut member = cluster[0].reader(&name, 9, group("g"));
    member.entries(5);
    member.send(ack(2).multiple());
    member.close();
    for place in [2, 1, 0] {
        cluster[place].wipe();
        cluster[place].spawn();
        cluster.await_ready();
        cluster.await_balance();
    }
    assert_eq!(cluster[0].reader(&name, 9, group("g")).entries(3), entries(2..5));
    assert_eq!(cluster[1].reader(&name, 9, from("1h")).entries(5), entries(0..5));
}
