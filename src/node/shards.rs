//! Runs this node's shards, connects the broker to them, and tells both what changes in the topology.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use crate::broker::Broker;
use crate::ids::ShardId;
use crate::journal::{Group, Keyspace, Solitary};
use crate::shard::{self, Handle, ShardMachine, Surroundings};
use crate::storage::Storage;
use crate::topology::{Applied, Change, Record, ShardKind};

pub struct Shards(BTreeMap<ShardId, watch::Receiver<Option<Handle>>>);

impl Shards {
    /// Returns once every shard serves.
    pub async fn start(
        broker: Arc<Broker>,
        storage: Arc<Storage>,
        news: mpsc::UnboundedReceiver<Applied>,
    ) -> anyhow::Result<Arc<Self>> {
        let mut shards = BTreeMap::new();
        for def in broker.topology.current().shards.values() {
            let (keys, mut group) = (Keyspace::open(storage.clone(), def.id), None);
            if def.kind != ShardKind::Transient {
                group
                    .insert(Group::start(keys.clone(), Box::<ShardMachine>::default(), Solitary).await?)
                    .found()
                    .await?;
            }
            let leading = shard::start(Surroundings {
                keys,
                group,
                topology: broker.topology.clone(),
                cache_bytes: broker.budget.cache,
            });
            tokio::spawn(keep_linked(broker.clone(), def.id, leading.clone()));
            shards.insert(def.id, leading);
        }
        for leading in shards.values_mut() {
            leading.wait_for(Option::is_some).await?;
        }
        let shards = Arc::new(Self(shards));
        tokio::spawn(shards.clone().follow(broker, news));
        Ok(shards)
    }

    fn leaders(&self) -> impl Iterator<Item = Handle> {
        self.0.values().filter_map(|leading| leading.borrow().clone())
    }

    pub async fn flush(&self) {
        futures_util::future::join_all(self.leaders().map(async |handle| handle.flush().await)).await;
    }

    async fn follow(self: Arc<Self>, broker: Arc<Broker>, mut news: mpsc::UnboundedReceiver<Applied>) {
        // Clients have only just been let in, so what happened before concerns the shards alone.
        while news.try_recv().is_ok() {}
        self.leaders().for_each(|handle| handle.reconcile());
        while let Some(applied) = news.recv().await {
            let Applied::Changes(changes) = applied else {
                let topology = broker.topology.current();
                broker.close_vhosts(|vhost| !topology.vhosts.contains_key(vhost));
                self.leaders().for_each(|handle| handle.reconcile());
                continue;
            };
            // In reverse, so that the clients of a deleted vhost hear of that, and not of each queue.
            for change in changes.iter().rev() {
                match change {
                    Change::Remove(Record::Vhost(vhost)) => broker.close_vhosts(|name| *name == *vhost.name),
                    Change::Put(Record::Queue(queue)) | Change::Remove(Record::Queue(queue)) => {
                        if let Some(handle) =
                            self.0.get(&queue.target.shard).and_then(|leading| leading.borrow().clone())
                        {
                            handle.queue_changed(queue.target.queue);
                        }
                    }
                    _ => {}
                }
            }
        }
    }
}

async fn keep_linked(broker: Arc<Broker>, shard: ShardId, mut leading: watch::Receiver<Option<Handle>>) {
    let (link, node) = (broker.link(shard), broker.incarnation);
    loop {
        match leading.borrow_and_update().clone() {
            Some(handle) => link.attach(shard, |port| {
                handle.attach(node, port);
                Box::new(move |request| handle.send(node, request))
            }),
            None => link.detach(),
        }
        if leading.changed().await.is_err() {
            return link.detach();
        }
    }
}
