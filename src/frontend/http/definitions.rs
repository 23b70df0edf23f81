//! `/api/definitions`.

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;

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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Manner {
    partial: bool,
    dry_run: bool,
}

async fn import(
    caller: Admin,
    only: Option<Path<Name>>,
    Query(manner): Query<Manner>,
    body: Bytes,
) -> Result<Response> {
    let (only, importer) = (only.as_deref(), caller.stored_user());
    only.map(|name| caller.vhost(name)).transpose()?;
    if manner.partial || manner.dry_run {
        let refused = definitions::import_what_fits(&caller.broker, &body, (only, importer), manner.dry_run).await?;
        return Ok(Json(json!({ "refused": refused })).into_response());
    }
    definitions::import(&caller.broker, &body, only, importer).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
