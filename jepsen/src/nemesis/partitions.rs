//! Faults of the network between the nodes.

use std::time::Duration;

use anyhow::{Context, Result};
use rand::prelude::*;
use tokio::time::{Instant, sleep, sleep_until};

use super::faults::list;
use super::{Blow, Fault, Nemesis};
use crate::history::Outcome;

impl Nemesis<'_> {
    pub(super) async fn partition(&self, Blow { fault, mut nodes, hit, length, mut rng, .. }: Blow) -> Result<()> {
        let network = self.network.context("network faults need a namespace")?;
        let half = nodes.len() / 2;
        let (near, far) = match fault {
            Fault::Halves => nodes.split_at(half),
            // The node that is left out still reaches both sides.
            Fault::Bridge => {
                nodes.pop();
                nodes.split_at(half)
            }
            // Aimed at all nodes, this leaves each of them alone.
            _ if hit == nodes.len() => (&nodes[..], &nodes[..]),
            _ => nodes.split_at(hit),
        };
        let (from, to) = if fault == Fault::OneWay && rng.random() { (far, near) } else { (near, far) };
        let mut links: Vec<_> = from.iter().flat_map(|&from| to.iter().map(move |&to| (from, to))).collect();
        links.retain(|(from, to)| if near == far { from < to } else { true });
        if fault != Fault::OneWay {
            links.extend(links.clone().into_iter().map(|(from, to)| (to, from)));
        }
        let percent = if fault == Fault::PacketLoss { rng.random_range(5..=40) } else { 100 };

        let pending = self.announce(fault, format!("{} to {}, {percent}% lost", list(from), list(to)));
        let (name, end) = (format!("jepsen-{fault}"), Instant::now() + length);
        let mut phase =
            || if fault == Fault::Flapping { Duration::from_millis(rng.random_range(200..1500)) } else { length };
        loop {
            let cut = network.cut(&name, &links, percent)?;
            sleep_until(end.min(Instant::now() + phase())).await;
            drop(cut);
            let calm = phase();
            if Instant::now() + calm >= end {
                pending.complete(Outcome::Ok);
                return Ok(());
            }
            sleep(calm).await;
        }
    }
}
