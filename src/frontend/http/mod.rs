//! The HTTP port: probes, and the management API under RabbitMQ's paths.

mod cluster;
mod login;
mod policies;
mod queues;
mod reply;
pub mod tables;
mod vhosts;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::Listener as _;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use super::listener::Listener;
use crate::broker::Broker;
use reply::Refusal;

/// How long a socket may sit without sending a request's headers.
const HEADER_PATIENCE: Duration = Duration::from_secs(30);

/// Empty while the node starts, which must not fail its liveness probe.
pub type Started = Arc<OnceLock<Arc<Broker>>>;

pub async fn serve(mut listener: Listener, broker: Started) {
    let api = Router::new()
        .merge(cluster::routes())
        .merge(vhosts::routes())
        .merge(queues::routes())
        .merge(policies::routes())
        .fallback(async || Refusal::not_found());
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .nest("/api", api.layer(axum::middleware::from_fn_with_state(broker.clone(), login::require)))
        .with_state(broker);
    loop {
        let (socket, peer) = listener.accept().await;
        let service = tower_layer::Layer::layer(&axum::Extension(ConnectInfo::<SocketAddr>(peer)), routes.clone());
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
        tokio::spawn(server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)));
    }
}

async fn ready(State(broker): State<Started>) -> (StatusCode, String) {
    match broker.get().map_or(Err("starting"), |broker| broker.readiness()) {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
