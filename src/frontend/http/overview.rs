//! `/api/overview`, and the small answers that tools ask for before anything else.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::{Admin, Caller};
use super::reply::{Refusal, Result};
use super::statistics::{self, Backlog};
use crate::auth::Role;
use crate::broker::Churn;
use crate::broker::reports::{NodeReport, VhostReport};
use crate::definitions::RABBITMQ_VERSION;
use crate::meter::{Reading, add_each};
use crate::topology::{ExchangeKind, Vhost};

/// Clients read these to learn what they may rely on. NServiceBus does not start without `stream_queue`.
const FEATURE_FLAGS: [&str; 11] = [
    "detailed_queues_endpoint",
    "feature_flags_v2",
    "implicit_default_bindings",
    "maintenance_mode_status",
    "quorum_queue",
    "rabbitmq_4.0.0",
    "rabbitmq_4.1.0",
    "rabbitmq_4.2.0",
    "stream_queue",
    "user_limits",
    "virtual_host_metadata",
];

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/overview", get(overview))
        .route("/whoami", get(whoami))
        .route("/version", get(Json(RABBITMQ_VERSION)))
        .route("/feature-flags", get(feature_flags))
        .route("/feature-flags/{name}/enable", put(enable_feature))
        .route("/deprecated-features", get(Json(json!([]))))
        .route("/deprecated-features/used", get(Json(json!([]))))
        .route("/extensions", get(Json(json!([]))))
        // Leaders are spread over the nodes all the time.
        .route("/rebalance/queues", post(async |_: Admin| StatusCode::NO_CONTENT))
}

fn listeners(node: &NodeReport) -> impl Iterator<Item = Value> {
    node.listeners.iter().map(|(protocol, port)| {
        let tls = protocol.ends_with("/ssl") || protocol.starts_with("https");
        json!({ "node": node.name, "protocol": protocol, "ip_address": node.bind, "port": port, "tls": tls })
    })
}

async fn overview(caller: Caller, listing: Listing) -> Json<Value> {
    let (broker, topology, is_monitor) = (&caller.broker, &caller.topology, caller.is(Role::Monitoring));
    let (nodes, backlogs) = tokio::join!(broker.nodes(), Backlog::by_vhost(&caller));
    let vhosts = || topology.vhosts.values().filter(|vhost| caller.monitors(vhost));
    let is_seen = |name: &Option<_>| is_monitor || name.as_deref().is_some_and(|name| caller.vhost(name).is_ok());
    let reports = nodes.iter().flat_map(|node| &node.vhosts).filter(|(name, _)| is_seen(name));
    let clients: VhostReport = reports.map(|(_, report)| report).sum();
    let (mut backlog, mut churn) = (Backlog::default(), [Reading::default(); Churn::COUNT]);
    vhosts().filter_map(|vhost| backlogs.get(&vhost.def.name)).for_each(|more| backlog.add(*more));
    nodes.iter().for_each(|node| add_each(&mut churn, &node.churn));
    let count = |of: fn(&Vhost) -> usize| vhosts().map(of).sum::<usize>();
    let kinds =
        ExchangeKind::ALL.map(|kind| json!({ "name": kind.name(), "description": kind.name(), "enabled": true }));
    let tags = topology.parameters.get("cluster_tags").map(|tags| tags.value()).filter(Value::is_object);
    Json(listing.columns_of(json!({
        "product_name": "Leveret", "product_version": env!("CARGO_PKG_VERSION"),
        "leveret_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": RABBITMQ_VERSION, "management_version": RABBITMQ_VERSION,
        // Typed clients cannot read an overview that lacks these.
        "erlang_version": "none", "erlang_full_version": "none", "statistics_db_event_queue": 0,
        "cluster_name": topology.cluster_name(), "cluster_tags": tags.unwrap_or_else(|| json!({})), "node_tags": {},
        "node": broker.name, "rates_mode": "basic", "disable_stats": false, "enable_queue_totals": false,
        "default_queue_type": "classic", "is_op_policy_updating_enabled": true, "exchange_types": kinds,
        "message_stats": statistics::traffic(&clients.traffic)["message_stats"],
        "churn_rates": statistics::readings(Churn::NAMES.into_iter().zip(churn)),
        "queue_totals": backlog.describe(), "messages_in_transit": backlog.in_transit,
        "object_totals": {
            "connections": clients.connections, "channels": clients.channels, "consumers": clients.consumers,
            "queues": count(|vhost| vhost.queues.len()), "exchanges": count(|vhost| vhost.exchanges.len()),
        },
        "listeners": nodes.iter().filter(|_| is_monitor).flat_map(listeners).collect::<Vec<_>>(),
        "contexts": [],
    })))
}

async fn whoami(caller: Caller) -> Json<Value> {
    let (name, tags) = (&caller.principal.name, caller.principal.tags(&caller.topology));
    Json(json!({ "name": name, "tags": tags, "is_internal_user": caller.stored_user().is_some() }))
}

async fn feature_flags(listing: Listing) -> Result<Response> {
    listing.answer_with(FEATURE_FLAGS.map(|name| {
        json!({ "name": name, "desc": "", "doc_url": "", "state": "enabled", "stability": "stable", "provided_by": "leveret" })
    }))
}

async fn enable_feature(_: Admin, Path(name): Path<String>) -> Result<StatusCode> {
    let known = FEATURE_FLAGS.contains(&&*name).then_some(StatusCode::NO_CONTENT);
    known.ok_or_else(|| Refusal::bad_request("unsupported"))
}
