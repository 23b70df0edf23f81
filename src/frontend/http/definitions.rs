//! `/api/definitions`.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;

use super::Started;
use super::login::Admin;
use super::reply::{Result, json_bytes};
use crate::blocking::aside;
use crate::definitions::{self, export::Document};
use crate::ids::Name;

/// About a million queues.
const MAX_BODY_BYTES: usize = 128 << 20;

pub fn routes() -> Router<Started> {
    let both = || get(export).post(import).put(import).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Router::new().route("/definitions", both()).route("/definitions/{vhost}", both())
}

async fn export(caller: Admin, only: Option<Path<Name>>) -> Result<Response> {
    let document = Document(&caller.topology, only.as_deref().map(|name| caller.vhost(name)).transpose()?);
    Ok(json_bytes(aside(usize::MAX, || serde_json::to_vec(&document)).expect("every key is a string")))
}

async fn import(caller: Admin, only: Option<Path<Name>>, body: Bytes) -> Result<StatusCode> {
    only.as_deref().map(|name| caller.vhost(name)).transpose()?;
    definitions::import(&caller.broker, &body, only.as_deref(), caller.stored_user()).await?;
    Ok(StatusCode::NO_CONTENT)
}
