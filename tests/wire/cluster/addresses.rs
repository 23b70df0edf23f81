//! Names that lead to the wrong node for a while, as stale DNS answers do when pods swap their addresses.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::support::*;

/// Passes each connection to the node that is the target when it arrives.
struct Alias {
    target: Mutex<String>,
}

impl Alias {
    fn serve(&self, listener: &TcpListener) {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect((self.target.lock().as_str(), 25672)) else { continue };
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                _ = to.set_nodelay(true);
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    }
}

#[test]
fn a_node_is_found_again_after_its_name_has_led_to_another() {
    let (listener, third) = (TcpListener::bind("127.0.0.1:0").unwrap(), Node::new());
    let alias = Arc::new(Alias { target: third.host.clone().into() });
    let third = third.option("--advertise", &listener.local_addr().unwrap().to_string());
    let serving = alias.clone();
    thread::spawn(move || serving.serve(&listener));
    let mut cluster = Cluster::of(vec![Node::new(), Node::new(), third], &[("NODE_TIMEOUT_SECONDS", "3")]);
    cluster.iter_mut().for_each(Node::spawn);
    cluster.await_ready();

    *alias.target.lock() = cluster[0].host.clone();
    cluster[2].kill();
    wait_until("its peers have tried for a while", || {
        cluster.iter().any(|node| node.log().contains("has been silent"))
    });
    *alias.target.lock() = cluster[2].host.clone();

    cluster[2].restart(|_| {});
    cluster.await_balance();
    assert!(cluster.iter().all(|node| !node.log().contains("different cluster secret")));
}
