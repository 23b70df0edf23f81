//! The HAProxy configuration of `deploy/`, as it is shipped.

use std::collections::BTreeSet;
use std::process::{Child, Command};

use crate::support::*;

struct Balancer(Child);

impl Drop for Balancer {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs haproxy: make test-haproxy"]
fn clients_of_haproxy_go_on_while_a_node_is_killed() {
    let front = Endpoint::clone(&Node::new());
    let nodes = [(); 3].map(|()| Node::new().setting("PROXY_FROM", &front.host));
    let mut cluster = Cluster::of(nodes.into(), &[]);
    cluster.iter_mut().for_each(Node::spawn);
    cluster.await_ready();
    let mut haproxy = Command::new("haproxy");
    haproxy.args(["-db", "-f", "deploy/haproxy.cfg"]).env("BALANCER_IP", &front.host);
    haproxy.envs(cluster.iter().zip(1..).map(|(node, number)| (format!("NODE_{number}"), &node.host)));
    let log = tempfile::NamedTempFile::new().unwrap();
    let _balancer = Balancer(haproxy.stdout(log.reopen().unwrap()).spawn().expect("haproxy is on the path"));
    wait_until("the balancer serves", || front.is_ready());

    // The nodes see the clients' address, and the one that they dialled.
    let reached = |count: usize| {
        let wires: Vec<_> = (0..count).map(|_| front.wire()).collect();
        let (names, listed): (Vec<_>, _) = (wires.iter().map(Wire::name).collect(), front.api("connections"));
        let own: Vec<_> =
            listed.as_array().unwrap().iter().filter(|each| names.iter().any(|name| each["name"] == *name)).collect();
        assert_eq!(own.len(), count, "{names:?} in {listed}");
        own.iter().map(|each| each["node"].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>()
    };
    settles_at(3, || reached(6).len());

    let mut subscriber = front.subscriber(hello(V5, "s"), "t", 1);
    let web = front.web_socket(front.socket(WEB_PORTS).1, &[]).unwrap();
    front.knock_on(Box::new(web), hello(V5, "p")).publish(publication("t", "forwarded", 1));
    assert_eq!(subscriber.take(1), ["forwarded"]);
    subscriber.leave();

    for queue in ["consumed", "kept", "orders"] {
        front.wire().call(declare(queue).durable());
    }
    let load = Load::start(&front, &front, "consumed", "kept");
    front.wire().store("orders", &numbered(100));
    let victim = || {
        let listed = front.api("connections");
        let is_used = |node: &Node| listed.as_array().unwrap().iter().any(|each| each["node"] == node.name());
        cluster.iter().position(|node| !is_used(node))
    };
    wait_until("only the load is connected", || victim().is_some());
    let victim = victim().unwrap();
    let mut stranded = None;
    wait_until("a client is on that node", || {
        let path =
            format!("connections/{}", stranded.insert(front.wire()).name().replace(' ', "%20").replace('>', "%3E"));
        front.api(&path)["node"] == cluster[victim].name()
    });

    cluster[victim].kill();
    stranded.unwrap().expect_hang_up();
    // At once, and so before a health check has failed.
    (0..6).for_each(|_| front.wire().close());
    assert_eq!(front.wire().sweep("orders", 100), numbered(100));
    load.await_progress(500);

    let has_said = |state: &str| {
        let log = std::fs::read_to_string(&log).unwrap();
        ["amqp", "http", "mqtt", "websocket"].iter().all(|protocol| {
            let last = log.rsplit_once(&format!("{protocol}/leveret-{} is ", victim + 1));
            last.is_some_and(|(_, rest)| rest.starts_with(state))
        })
    };
    wait_until("the balancer has missed the node", || has_said("DOWN"));
    cluster[victim].restart(|_| {});
    wait_until("the balancer has found it again", || has_said("UP"));
    settles_at(3, || reached(9).len());
    cluster.must(&["drain", &cluster[victim].name()]);
    wait_until("the balancer has heeded /readyz", || has_said("DOWN"));
    settles_at(2, || reached(9).len());
    load.finish();
}
