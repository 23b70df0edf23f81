//! `/api/connections`, `/api/channels` and `/api/consumers`. Only a monitor sees those of other users.

use std::time::SystemTime;

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Started;
use super::listing::Listing;
use super::login::Caller;
use super::reply::{Refusal, Result};
use super::statistics::{self, extend};
use crate::auth::Role;
use crate::broker::reports::{ChannelReport, ConnectionReport, ConsumerReport};
use crate::broker::{Census, Depth, Selection};
use crate::ids::{Name, SessionId};
use crate::message::json::to_json;

pub fn routes() -> Router<Started> {
    Router::new()
        .route("/connections", get(list))
        .route("/vhosts/{vhost}/connections", get(list))
        .route("/connections/username/{user}", get(list).delete(close))
        .route("/connections/{connection}", get(show).delete(close))
        .route("/channels", get(list_channels))
        .route("/vhosts/{vhost}/channels", get(list_channels))
        .route("/connections/{connection}/channels", get(list_channels))
        .route("/channels/{channel}", get(show_channel))
        .route("/consumers", get(list_consumers))
        .route("/consumers/{vhost}", get(list_consumers))
}

#[derive(Default, Deserialize)]
struct Scope {
    vhost: Option<Name>,
    user: Option<Name>,
    connection: Option<String>,
}

/// In the order of their names. Asking for another user's connection needs `role`.
async fn find(caller: &Caller, scope: Scope, role: Role, depth: Depth) -> Result<(Selection, Vec<ConnectionReport>)> {
    let (Scope { vhost, user, connection }, own) = (scope, &caller.principal.name);
    if let Some(vhost) = &vhost {
        if caller.is(Role::Monitoring) {
            caller.topology.vhost(vhost)?
        } else {
            caller.vhost(vhost)?
        };
    }
    if user.as_ref().is_some_and(|user| user != own) {
        caller.require(role)?;
    }
    let user = user.or_else(|| (connection.is_none() && !caller.is(role)).then(|| own.clone()));
    let selection = Selection { name: connection, user, vhost, consuming: None };
    let mut found = caller.broker.find_connections(selection.clone(), depth).await;
    if selection.name.is_some() && found.is_empty() {
        return Err(Refusal::not_found());
    }
    if found.iter().any(|each| each.user != *own) {
        caller.require(role)?;
    }
    found.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok((selection, found))
}

fn describe(connection: &ConnectionReport) -> Value {
    let ConnectionReport { name, node, user, vhost, contact, .. } = connection;
    let (origin, tls) = (&contact.origin, contact.origin.tls.as_deref());
    let since = connection.connected_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let described = json!({
        "name": name, "node": node, "user": user, "vhost": vhost, "type": "network", "protocol": contact.protocol,
        "state": if connection.blocked { "blocked" } else { "running" }, "connected_at": since.as_millis() as u64,
        "host": origin.local.ip(), "port": origin.local.port(), "peer_host": origin.peer.ip(), "peer_port": origin.peer.port(),
        "auth_mechanism": contact.mechanism, "timeout": contact.heartbeat, "frame_max": contact.frame_max,
        "channel_max": contact.channel_max, "channels": connection.channel_count,
        "client_properties": to_json(contact.properties.view()),
        "user_provided_name": contact.properties.get("connection_name").and_then(|name| name.as_str()),
        "ssl": tls.is_some(), "ssl_protocol": tls.map(|tls| &tls.version), "ssl_cipher": tls.map(|tls| &tls.cipher),
        "peer_cert_subject": tls.map(|tls| &tls.subject), "peer_cert_issuer": tls.map(|tls| &tls.issuer),
    });
    extend(described, statistics::traffic(&connection.traffic))
}

async fn list(caller: Caller, listing: Listing, Path(scope): Path<Scope>) -> Result<Response> {
    listing.answer(find(&caller, scope, Role::Monitoring, Depth::Connections).await?.1, |each| &each.name, describe)
}

async fn show(caller: Caller, listing: Listing, Path(scope): Path<Scope>) -> Result<Json<Value>> {
    Ok(Json(listing.columns_of(describe(&find(&caller, scope, Role::Monitoring, Depth::Connections).await?.1[0]))))
}

async fn close(caller: Caller, Path(scope): Path<Scope>, headers: HeaderMap) -> Result<StatusCode> {
    let (mut selection, _) = find(&caller, scope, Role::Administrator, Depth::Connections).await?;
    // Another client may have taken the name meanwhile.
    selection.user =
        selection.user.or_else(|| (!caller.is(Role::Administrator)).then(|| caller.principal.name.clone()));
    let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    caller.broker.close_connections(selection, reason.unwrap_or("Closed via management plugin".into()).into()).await;
    Ok(StatusCode::NO_CONTENT)
}

fn channel_name(connection: &ConnectionReport, number: SessionId) -> String {
    format!("{} ({number})", connection.name)
}

fn describe_channel(connection: &ConnectionReport, channel: &ChannelReport) -> Value {
    let peer = connection.contact.origin.peer;
    json!({
        "name": channel_name(connection, channel.number), "number": channel.number, "state": "running",
        "node": connection.node, "user": connection.user, "vhost": connection.vhost,
        "connection_details": { "name": connection.name, "peer_host": peer.ip(), "peer_port": peer.port() },
        "confirm": channel.confirm, "transactional": channel.transactional, "consumer_count": channel.consumers,
        "prefetch_count": channel.prefetch, "global_prefetch_count": channel.global_prefetch,
        "messages_unacknowledged": channel.unacknowledged, "messages_unconfirmed": channel.unconfirmed,
        "messages_uncommitted": channel.uncommitted_messages, "acks_uncommitted": channel.uncommitted_acks,
    })
}

async fn list_channels(caller: Caller, listing: Listing, Path(scope): Path<Scope>) -> Result<Response> {
    let (_, mut connections) = find(&caller, scope, Role::Monitoring, Depth::Channels).await?;
    connections.iter_mut().for_each(|each| each.channels.sort_unstable_by_key(|channel| channel.number));
    let channels = connections.iter().flat_map(|connection| {
        connection.channels.iter().map(move |channel| (channel_name(connection, channel.number), connection, channel))
    });
    listing.answer(channels.collect(), |row| &row.0, |row| describe_channel(row.1, row.2))
}

async fn show_channel(caller: Caller, listing: Listing, Path(name): Path<String>) -> Result<Json<Value>> {
    let scope =
        Scope { connection: Some(name.rsplit_once(" (").ok_or_else(Refusal::not_found)?.0.into()), ..Scope::default() };
    let mut connection = find(&caller, scope, Role::Monitoring, Depth::Channels).await?.1.swap_remove(0);
    let channel = connection.channels.iter().find(|channel| channel_name(&connection, channel.number) == name);
    let channel = channel.cloned().ok_or_else(Refusal::not_found)?;
    connection.consumers.retain(|consumer| consumer.id.session == channel.number);
    let mut shown = describe_channel(&connection, &channel);
    shown["consumer_details"] = consumers_of(&caller, &[connection]).await.into();
    Ok(Json(listing.columns_of(shown)))
}

/// The census must have the queues that have a single active consumer. Direct reply-to has no queue, and is left out.
pub fn describe_consumers(caller: &Caller, connections: &[ConnectionReport], census: &Census) -> Vec<Value> {
    let describe = |connection: &ConnectionReport, consumer: &ConsumerReport| {
        let (queue, peer) = (caller.topology.queues.get(&consumer.queue)?, connection.contact.origin.peer);
        let config = queue.config();
        let status = match consumer.single_active {
            true if census.of(queue.target).is_some_and(|figures| figures.active.contains(&consumer.id)) => {
                "single_active"
            }
            true => "waiting",
            false => "up",
        };
        Some(json!({
            "consumer_tag": consumer.tag, "queue": { "name": queue.name, "vhost": queue.vhost },
            "active": status != "waiting", "activity_status": status, "ack_required": !consumer.no_ack,
            "exclusive": consumer.exclusive, "prefetch_count": consumer.prefetch,
            "consumer_timeout": consumer.timeout.or(config.consumer_timeout).unwrap_or(0),
            "arguments": to_json(consumer.arguments.view()),
            "channel_details": {
                "name": channel_name(connection, consumer.id.session), "number": consumer.id.session,
                "connection_name": connection.name, "node": connection.node, "user": connection.user,
                "peer_host": peer.ip(), "peer_port": peer.port(),
            },
        }))
    };
    let all =
        connections.iter().flat_map(|each| each.consumers.iter().filter_map(move |consumer| describe(each, consumer)));
    crate::blocking::aside(connections.len() << 12, || all.collect())
}

async fn consumers_of(caller: &Caller, connections: &[ConnectionReport]) -> Vec<Value> {
    let consumers = connections.iter().flat_map(|connection| &connection.consumers);
    let single = consumers.filter(|consumer| consumer.single_active);
    let single =
        Vec::from_iter(single.filter_map(|consumer| Some(caller.topology.queues.get(&consumer.queue)?.target)));
    describe_consumers(caller, connections, &caller.broker.census_of_queues(single).await)
}

async fn list_consumers(caller: Caller, listing: Listing, Path(scope): Path<Scope>) -> Result<Response> {
    let consumers = consumers_of(&caller, &find(&caller, scope, Role::Monitoring, Depth::Consumers).await?.1).await;
    listing.answer(consumers, |each| each["consumer_tag"].as_str().unwrap_or_default(), Value::clone)
}
