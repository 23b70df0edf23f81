//! Claims this node's share of the shovels, and runs those that it holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::{Entrance, route};
use crate::broker::Broker;
use crate::broker::reports::ShovelReport;
use crate::ids::Incarnation;
use crate::shard::wall_clock;
use crate::topology::{Command, ShovelChange, ShovelDef, ShovelKey, Topology};

/// Well within the time between the end of a lease and the end of its claims.
const TICK: Duration = Duration::from_millis(100);
/// How long a shovel that is to stop may wait for its last confirms.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

struct Running {
    def: ShovelDef,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

/// Every node comes to the same answer, so that claims rarely compete.
fn chosen_for(topology: &Topology, (vhost, name): &ShovelKey) -> Option<Incarnation> {
    let present = topology.nodes.values().filter(|node| node.stay.is_some());
    let chosen =
        present.max_by_key(|node| (!node.draining, xxh3_64(format!("{} {vhost} {name}", node.name).as_bytes())));
    Some(chosen?.stay?.incarnation)
}

fn start(broker: &Arc<Broker>, entrance: Entrance, def: &ShovelDef) -> Running {
    let report = ShovelReport { key: def.key.clone(), since: wall_clock(), ..ShovelReport::default() };
    broker.shovels.lock().insert(def.key.clone(), report);
    let ((stop, mut stopped), broker, own) = (watch::channel(false), broker.clone(), def.clone());
    let task = tokio::spawn(async move {
        let stop = stopped.clone();
        let work = async {
            let is_through = route::run(&broker, entrance, &own, stop.clone()).await && !*stop.borrow();
            let finish = Command::Shovel(own.key.clone(), ShovelChange::Finish(broker.incarnation(), own.revision));
            // It must not look as if it had never been started, until the topology no longer has it.
            while is_through && broker.topology.propose(&finish).await.is_err() {
                sleep(TICK).await;
            }
            _ = stop.clone().wait_for(|stop| *stop).await;
        };
        let patience = async {
            _ = stopped.wait_for(|stop| *stop).await;
            sleep(STOP_PATIENCE).await;
        };
        tokio::select! {
            () = work => {}
            () = patience => {}
        }
    });
    Running { def: def.clone(), stop, task }
}

/// Returns once the node is stopping, and its shovels have stopped.
pub async fn host(broker: Arc<Broker>, entrance: Entrance, stopping: watch::Receiver<bool>) {
    let (mut running, mut changes) = (BTreeMap::<ShovelKey, Running>::new(), broker.topology.watch());
    let mut claiming: Option<JoinHandle<_>> = None;
    loop {
        changes.mark_unchanged();
        let (topology, own, is_stopping) = (broker.topology.current(), broker.incarnation(), *stopping.borrow());
        let has_lease = broker.check_lease();
        running.retain(|key, Running { def, stop, task }| {
            if !has_lease || def.holder != Some(own) {
                task.abort();
            } else if is_stopping || topology.shovels.get(key) != Some(def) {
                stop.send_replace(true);
            }
            !task.is_finished() || broker.shovels.lock().remove(key).is_none()
        });
        let mut claims = Vec::new();
        for (key, def) in topology.shovels.iter().filter(|_| has_lease && !is_stopping) {
            if def.holder == Some(own) {
                running.entry(key.clone()).or_insert_with(|| start(&broker, entrance, def));
            } else if def.holder.is_none_or(|old| topology.has_ended(old)) && chosen_for(&topology, key) == Some(own) {
                claims.push(Command::Shovel(key.clone(), ShovelChange::Claim(own)));
            }
        }
        if !claims.is_empty() && claiming.as_ref().is_none_or(JoinHandle::is_finished) {
            let replica = broker.topology.clone();
            claiming = Some(tokio::spawn(async move { replica.propose(&Command::all(claims)).await }));
        }
        let is_idle = running.is_empty() && topology.shovels.is_empty();
        drop(topology);
        if running.is_empty() && is_stopping || is_idle && changes.changed().await.is_err() {
            return;
        }
        sleep(TICK).await;
    }
}
