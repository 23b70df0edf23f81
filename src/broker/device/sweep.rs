//! Looks after the sessions that have no connection: delayed wills, expiry, and those whose node has died.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

use super::tenure::{Record, Tenure};
use crate::broker::Broker;
use crate::error::Result;
use crate::queue::Millis;
use crate::shard::shelf::{DUE, HELD, ShelfCall, ShelfKey, shelf_key, subject_of};
use crate::shard::wall_clock;

const TICK: Duration = Duration::from_millis(500);
/// RocksDB steps over each deleted key, so the indexes are read from their start only this rarely.
const TICKS_PER_ROUND: u32 = 60;
/// Between rounds, this allows for the clocks of other nodes, and for slow writes.
const LOOK_BACK: Millis = 5000;
const AT_ONCE: usize = 64;

impl Broker {
    /// Runs for ever, and works on the node that leads the shelf's shard.
    pub async fn sweep_sessions(self: Arc<Self>) {
        let (mut tick, mut swept, mut living, mut untidy) = (0, 0, Vec::new(), None);
        loop {
            tokio::time::sleep(TICK).await;
            let (topology, cluster, now) = (self.topology.current(), &self.topology.cluster, wall_clock());
            let leads = cluster.leader_of(topology.shelf_shard()) == Some(cluster.node);
            if !leads || self.is_stopping() || self.check_publishing().is_err() {
                tick = 0;
                continue;
            }
            let stays = topology.nodes.values().filter_map(|node| Some(u64::from(node.stay?.incarnation.0)));
            let mut now_living = Vec::from_iter(stays);
            now_living.sort_unstable();
            let mut ranges = vec![(DUE, if tick == 0 { 0 } else { swept.min(now) - LOOK_BACK }, now + 1)];
            if tick == 0 || living != now_living {
                let (starts, ends) = (now_living.iter().map(|each| each + 1), now_living.iter().copied());
                ranges.extend(
                    [0].into_iter().chain(starts).zip(ends.chain([u64::MAX])).map(|(from, to)| (HELD, from, to)),
                );
            }
            let mut failed = false;
            for (kind, from, to) in ranges.into_iter().filter(|(_, from, to)| from < to) {
                failed |= self.sweep(shelf_key(kind, &[from], &[]), shelf_key(kind, &[to], &[])).await.is_err();
            }
            if let Some(from) = untidy.take().or((tick == 0).then(ShelfKey::new)) {
                untidy = self.use_shelf(ShelfCall::Tidy { from }).await.ok().flatten().and_then(|page| page.next);
            }
            (tick, swept, living) = (if failed { 0 } else { (tick + 1) % TICKS_PER_ROUND }, now, now_living);
        }
    }

    async fn sweep(self: &Arc<Self>, from: ShelfKey, to: ShelfKey) -> Result<()> {
        let mut next = Some(from);
        while let Some(from) = next {
            let page =
                self.use_shelf(ShelfCall::Read { from, to: to.clone(), filter: None }).await?.unwrap_or_default();
            let visits = futures_util::stream::iter(page.values).map(|(key, _)| self.clone().visit(key));
            visits.buffer_unordered(AT_ONCE).fold(Ok(()), |all, each| std::future::ready(all.and(each))).await?;
            next = page.next;
        }
        Ok(())
    }

    async fn visit(self: Arc<Self>, index: ShelfKey) -> Result<()> {
        let topology = self.topology.current();
        let subject = subject_of(&index).and_then(|(vhost, client)| Some((topology.vhost_by_id(vhost)?, client)));
        let Some((vhost, client_id)) = subject else { return Ok(()) };
        let mut tenure = Tenure::new(self.clone(), &vhost.def, client_id.into(), None);
        let read = ShelfCall::Read { from: tenure.key(), to: [tenure.key(), vec![0]].concat(), filter: None };
        let Some((_, value)) = self.use_shelf(read).await?.and_then(|mut page| page.values.pop()) else {
            return Ok(());
        };
        let record = Record::read(&value);
        let needs_care = match record.holder {
            Some(holder) => topology.has_ended(holder.incarnation()),
            None => record.due().is_some_and(|due| due <= wall_clock()),
        };
        if needs_care {
            tenure.adopt(&value);
            tenure.release().await;
        }
        Ok(())
    }
}
