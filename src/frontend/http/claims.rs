//! `/api/claims`: who holds each exclusive queue, exclusive consumer and single active consumer.

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::Monitor;
use super::reply::Result;
use crate::blocking::aside;
use crate::broker::reports::ConnectionReport;
use crate::broker::{Depth, Selection};
use crate::ids::Name;
use crate::topology::QueueDef;

pub fn routes() -> Router<Started> {
    Router::new().route("/claims", get(list))
}

struct Claim<'a> {
    kind: &'static str,
    queue: &'a QueueDef,
    node: &'a Name,
    /// `None` if its node does not answer.
    holder: Option<&'a ConnectionReport>,
    consumer_tag: Option<&'a Name>,
}

fn describe(Claim { kind, queue, node, holder, consumer_tag }: &Claim<'_>) -> Value {
    json!({
        "kind": kind, "vhost": queue.vhost, "queue": queue.name, "node": node, "consumer_tag": consumer_tag,
        "connection": holder.map(|holder| &holder.name), "user": holder.map(|holder| &holder.user),
    })
}

async fn list(caller: Monitor, listing: Listing) -> Result<Response> {
    let (broker, topology) = (&caller.broker, &caller.topology);
    let connections = broker.find_connections(Selection::default(), Depth::Consumers).await;
    let consumers = connections.iter().flat_map(|holder| holder.consumers.iter().map(move |each| (holder, each)));
    let claiming = consumers.filter(|(_, consumer)| consumer.exclusive || consumer.single_active);
    let claiming =
        Vec::from_iter(claiming.filter_map(|(holder, it)| Some((holder, it, topology.queues.get(&it.queue)?))));
    let census = broker.census_of_queues(Vec::from_iter(claiming.iter().map(|(.., queue)| queue.target))).await;
    let of_consumers = claiming.into_iter().filter_map(|(holder, consumer, queue)| {
        let kind = if consumer.exclusive { "exclusive_consumer" } else { "single_active_consumer" };
        let holds = consumer.exclusive || census.of(queue.target)?.active.contains(&consumer.id);
        holds.then_some(Claim {
            kind,
            queue,
            node: &holder.node,
            holder: Some(holder),
            consumer_tag: Some(&consumer.tag),
        })
    });
    let claims = aside((topology.queues.len() + connections.len()) << 8, || {
        // A connection outlives its node's incarnations, and keeps its counter.
        let holders = HashMap::from_iter(connections.iter().map(|each| ((&each.node, each.id.counter()), each)));
        let of_queues = topology.queues.values().filter_map(|queue| {
            let owner = queue.owner?;
            let node = &topology.node_of(owner.incarnation())?.0.name;
            let holder = holders.get(&(node, owner.counter())).copied();
            Some(Claim { kind: "exclusive_queue", queue, node, holder, consumer_tag: None })
        });
        let seen = of_queues.chain(of_consumers).filter(|claim| caller.vhost(&claim.queue.vhost).is_ok());
        let mut claims = Vec::from_iter(seen);
        claims.sort_by_key(|claim| (&claim.queue.vhost, &claim.queue.name, claim.kind, claim.consumer_tag));
        claims
    });
    listing.answer(claims, |claim| &claim.queue.name, describe)
}
