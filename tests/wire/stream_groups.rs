//! Consumer groups and single active consumers of streams.

use serde_json::json;

use crate::support::*;

fn node_with(count: usize) -> Node {
    let node = Node::start();
    node.wire().declare_with("s", stream()).store("s", &numbered(count));
    node
}

#[test]
fn each_group_sees_every_message_and_its_members_share_them() {
    let node = node_with(0);
    let [mut a, mut b, mut other] = ["g", "g", "other"].map(|name| node.reader("s", 0, group(name)));
    node.wire().store("s", &numbered(6));
    assert_eq!([a.take_exactly(3), b.take_exactly(3)], [["0", "2", "4"], ["1", "3", "5"]]);
    assert_eq!(other.take_exactly(6), numbered(6));
    assert_eq!(node.reader("s", 0, group("late")).take_exactly(6), numbered(6));
    assert_eq!(node.reader("s", 0, group("later").int("x-stream-offset", 4)).take_exactly(2), ["4", "5"]);

    a.send(ack(1)).send(reject(2));
    a.close();
    assert_eq!(b.take_exactly(1), ["4 again"]);
    assert_eq!(b.send(nack(1).requeue()).take_exactly(1), ["1 again"]);
}

#[test]
fn a_group_resumes_at_its_first_unacknowledged_message_whatever_offset_it_names() {
    let mut node = node_with(6);
    let mut member = node.reader("s", 4, group("g"));
    member.entries(4);
    member.call(cancel("reader"));
    member.send(ack(1)).send(ack(3)).call(CLOSE_CHANNEL);
    node.restart(Node::stop);
    let mut member = node.reader("s", 9, group("g").string("x-stream-offset", "first"));
    assert_eq!(member.take_exactly(4), ["1 again", "3 again", "4", "5"]);
    member.send(ack(2).multiple()).call(CLOSE_CHANNEL);
    node.restart(Node::kill);
    assert_eq!(node.reader("s", 9, group("g")).take_exactly(2), ["4 again", "5 again"]);
}

#[test]
fn without_auto_commit_only_a_commit_moves_the_position() {
    let mut node = node_with(5);
    let manual = || group("g").bool("x-auto-commit", false);
    let mut member = node.reader("s", 9, manual());
    member.entries(5);
    assert!(member.send(ack(5).multiple()).commit("s", "g", 2));
    assert_eq!([member.commit("s", "g", 6), member.commit("s", "nobody", 1)], [false, false]);
    let mut wire = node.wire();
    assert!(wire.refusal(consume("s", "c").arguments(&group("g").finish())).contains("another x-auto-commit"));
    let no_headers = wire.send_content(publish("", "$queue/s/$commit"), PERSISTENT, "").channel_error();
    assert!(no_headers.starts_with("406") && no_headers.contains("x-group-id"));
    member.close();
    assert_eq!(node.reader("s", 9, manual()).entries(3), entries(2..5));

    assert!(wire.commit("s", "g", 4));
    node.restart(Node::kill);
    assert_eq!(node.reader("s", 9, manual()).take_exactly(1), ["4 again"]);
    assert_eq!(node.wire().counts("s").0, 5);
}

#[test]
fn a_standby_goes_on_where_the_single_active_consumer_stopped() {
    let node = node_with(0);
    let (mut wire, single) = (node.wire(), "x-single-active-consumer");
    wire.declare_with("single", stream().bool(single, true));
    for (stream, on_consumer) in [("single", false), ("s", true)] {
        let [mut active, mut standby] =
            [(); 2].map(|()| node.reader(stream, 9, from("first").bool(single, on_consumer)));
        wire.store(stream, &numbered(3));
        assert_eq!((active.take_exactly(3), standby.take_exactly(0)), (numbered(3), vec![]));
        let listed = node.api("consumers");
        let own = listed.as_array().unwrap().iter().filter(|each| each["queue"]["name"] == stream);
        let mut statuses = Vec::from_iter(own.map(|each| each["activity_status"].as_str().unwrap()));
        statuses.sort_unstable();
        assert_eq!(statuses, ["single_active", "waiting"]);
        active.send(ack(1));
        active.close();
        assert_eq!(standby.take_exactly(2), ["1 again", "2 again"]);
    }
}

#[test]
fn a_member_that_is_exclusive_or_too_slow_affects_only_its_group() {
    let node = node_with(1);
    let (mut first, slow) = (node.wire(), group("g").int("x-consumer-timeout", 50).finish());
    let mut exclusive = node.wire();
    exclusive.call(consume("s", "c").exclusive().arguments(&group("mine").finish()));
    assert!(first.refusal(consume("s", "c").arguments(&group("mine").finish())).starts_with("403"));
    first.call(consume("s", "c").arguments(&slow));
    first.expect(BasicCancel { tag: "c", no_wait: true });
    assert_eq!(node.reader("s", 0, group("g")).take_exactly(1), ["0 again"]);
    assert_eq!(exclusive.take_exactly(1), ["0"]);
}

#[test]
fn the_api_lists_groups_and_deletes_those_without_consumers() {
    let node = node_with(5);
    let (mut member, path) = (node.reader("s", 2, group("g")), node.path_of("queues", "s"));
    member.entries(2);
    member.send(ack(1)).entries(1);
    let shown = json!({"id": "g", "selector": null, "offset": 1, "lag": 2, "unacknowledged": 2, "missed": 0,
        "consumers": 1, "auto_commit": true, "single_active": false});
    assert_eq!(node.groups("s"), json!({"first_offset": 0, "next_offset": 5, "groups": [shown]}));
    let delete_as = |user: &Endpoint| user.http("DELETE", &format!("{path}/groups/g")).0;
    assert_eq!(delete_as(&node), 400);
    member.close();

    assert_eq!(node.send("PATCH", &format!("{path}/arguments"), &json!({"x-max-length-bytes": 1})).0, 200);
    settles_at(json!(3), || node.groups("s")["groups"][0]["missed"].clone());
    let stranger = node.add_user("stranger", "management", ["^$"; 3]);
    assert_eq!([delete_as(&stranger), stranger.http("GET", &format!("{path}/groups")).0], [401, 401]);
    assert_eq!([delete_as(&node), delete_as(&node)], [204, 404]);
}
