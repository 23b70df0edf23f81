//! The HTTP port: probes, metrics, the web console, and the management API under RabbitMQ's paths.

mod arguments;
mod assets;
mod attention;
mod backup;
mod bindings;
mod bridge;
mod claims;
mod cluster;
mod connections;
mod definitions;
mod exchanges;
mod groups;
mod health;
mod limits;
mod listing;
mod login;
mod messages;
mod metrics;
mod nodes;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod publish;
mod queue_view;
mod queues;
mod reply;
mod route;
mod session;
mod shovels;
mod statistics;
mod users;
mod vhosts;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Request, StatusCode};
use axum::routing::{get, post};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Notify;

use super::transport::Arrival;
use crate::broker::Broker;
use login::Client;
use reply::Refusal;

/// How long a socket may sit without sending a request's headers.
const HEADER_PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 2_000_000;

/// Empty while the node starts, which must not fail its liveness probe.
pub type Started = Arc<OnceLock<Arc<Broker>>>;

pub fn routes(broker: Started) -> Router {
    let api = [
        arguments::routes(),
        attention::routes(),
        backup::routes(),
        bindings::routes(),
        claims::routes(),
        cluster::routes(),
        connections::routes(),
        definitions::routes(),
        exchanges::routes(),
        groups::routes(),
        health::routes(),
        limits::routes(),
        messages::routes(),
        nodes::routes(),
        overview::routes(),
        parameters::routes(),
        permissions::routes(),
        policies::routes(),
        publish::routes(),
        queues::routes(),
        route::routes(),
        session::routes(),
        shovels::routes(),
        users::routes(),
        vhosts::routes(),
    ];
    let api = api.into_iter().fold(Router::new(), Router::merge).fallback(async || Refusal::not_found());
    Router::new()
        .nest("/api", api)
        .route("/metrics/per-object", get(metrics::of_queues))
        .layer(axum::middleware::from_fn_with_state(broker.clone(), login::require))
        // Only what is added below needs no login, or checks its own.
        .route("/publish", post(bridge::publish).layer(DefaultBodyLimit::max(bridge::MAX_BODY_BYTES)))
        .route("/", get(assets::serve))
        .route("/console/{*path}", get(assets::serve))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::of_node))
        .fallback(async || Refusal::not_found())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(broker)
}

pub async fn converse(Arrival { socket, origin, unannounced }: Arrival, routes: Router) {
    let (routes, eviction) = (TowerToHyperService::new(routes), socket.eviction());
    let client = Arc::new(Client { origin, unannounced, logged_in: Notify::new() });
    let service = service_fn(|mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(client.clone());
        // RabbitMQ ignores a slash at the end of a path, and NServiceBus sends one.
        if let Some(path) = request.uri().path().strip_suffix('/').filter(|path| !path.is_empty())
            && let Ok(uri) = format!("{path}?{}", request.uri().query().unwrap_or_default()).parse()
        {
            *request.uri_mut() = uri;
        }
        routes.call(request)
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
    let mut connection = std::pin::pin!(server.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = client.logged_in.notified() => {}
        () = eviction => return,
    }
    _ = connection.await;
}

async fn ready(State(broker): State<Started>) -> (StatusCode, String) {
    match broker.get().map_or(Err("starting"), |broker| broker.readiness()) {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
